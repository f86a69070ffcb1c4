"""Assigns blocks to the workers.

MGI's ranks synchronise once per batch, so work proceeds in steps, each with one batch for every
worker. Batches are large and of equal size, and come from blocks on the worker's own node.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from mgi.ray.messages import Piece
from mgi.ray.source import Block

Step = list[list[Piece]]

# Combining pieces copies them, so a piece of at least this fraction of a batch is sent alone.
UNCOPIED_FRACTION = 0.25


class Backlog:
    """The rows that wait for one node's workers."""

    def __init__(self, ranks: list[int]) -> None:
        self.ranks = ranks
        self.blocks: deque[Block] = deque()
        self.start = 0
        self.bytes = 0.0
        self.all_bytes = 0

    def add(self, block: Block) -> None:
        block = block._replace(bytes=max(block.bytes, 1))
        self.blocks.append(block)
        self.bytes += block.bytes
        self.all_bytes += block.bytes

    def assign(self, step: Step, batch_bytes: int) -> None:
        size = max(self.bytes, 1) / len(self.ranks)
        share = size / math.ceil(size / batch_bytes)
        for rank in self.ranks:
            step[rank] = self.take(share, UNCOPIED_FRACTION * batch_bytes)

    def take(self, room: float, uncopied_bytes: float) -> list[Piece]:
        pieces: list[Piece] = []
        while self.blocks and room > 0:
            block = self.blocks[0]
            width = block.bytes / block.rows
            left = block.rows - self.start
            # A slightly large batch is better than a small remainder that needs its own step.
            rows = left if left * width <= 1.25 * room else math.ceil(room / width)
            is_large = rows * width >= uncopied_bytes
            if is_large and pieces:
                break
            pieces.append(Piece(block.ref, self.start, self.start + rows))
            room = 0 if is_large else room - rows * width
            self.bytes -= rows * width
            self.start += rows
            if self.start == block.rows:
                self.blocks.popleft()
                self.start = 0
        return pieces


def steps(
    bundles: Iterable[list[Block]], nodes: Sequence[str], home: str, batch_bytes: int
) -> Iterator[Step]:
    """Yields at least one step. `nodes` has each worker's node, and `home` is the driver's."""
    backlogs = {
        node: Backlog([rank for rank, other in enumerate(nodes) if other == node])
        for node in dict.fromkeys(nodes)
    }

    def assign() -> Step:
        step: Step = [[] for _ in nodes]
        for backlog in backlogs.values():
            backlog.assign(step, batch_bytes)
        return step

    # Empty blocks often have no columns, or made-up types, so they count only if all are empty.
    empties: list[Piece] | None = []
    for bundle in bundles:
        for block in bundle:
            if block.rows:
                empties = None
                backlog = backlogs.get(block.node or home) or min(
                    backlogs.values(), key=lambda each: each.all_bytes / len(each.ranks)
                )
                backlog.add(block)
            elif empties is not None:
                empties.append(Piece(block.ref, 0, 0))
        # Buffer two steps of data, so that most nodes have a full batch of local blocks.
        while sum(each.bytes for each in backlogs.values()) >= 2 * len(nodes) * batch_bytes:
            yield assign()
    while any(each.blocks for each in backlogs.values()):
        yield assign()
    if empties is not None:
        yield [empties[rank :: len(nodes)] for rank in range(len(nodes))]


def rows_of(step: Step) -> int:
    return sum(piece.stop - piece.start for batch in step for piece in batch)

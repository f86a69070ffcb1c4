"""Chooses how much of a graph a picture shows, and places it in rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from statistics import fmean
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mgi.topology import Edge, Vertex

# From the top. PCIe switches take a row for each level.
KINDS = ("nvswitch", "gpu", "pcie_switch", "cpu", "nic", "network")
MAX_OF_A_KIND = 16
MAX_SWITCH_ROWS = 3
GAP = 14.0
BEND_WIDTH = 8.0

Neighbours = Mapping[str, Sequence[str]]


def neighbours_of(edges: Iterable[Edge]) -> Neighbours:
    found: dict[str, list[str]] = defaultdict(list)
    for edge in edges:
        found[edge.source].append(edge.destination)
        found[edge.destination].append(edge.source)
    return found


def distances(starts: Iterable[str], neighbours: Neighbours, among: set[str]) -> dict[str, int]:
    """Returns the hop count from the nearest start to each reachable vertex."""
    found = dict.fromkeys(starts, 0)
    queue = list(found)
    for at in queue:
        for other in neighbours[at]:
            if other in among and other not in found:
                found[other] = found[at] + 1
                queue.append(other)
    return found


def fits(vertices: Sequence[Vertex]) -> bool:
    return all(sum(v.kind == kind for v in vertices) <= MAX_OF_A_KIND for kind in KINDS)


def around_host(vertices: Sequence[Vertex], neighbours: Neighbours, host: str) -> list[Vertex]:
    """A host's devices, and the networks and NVSwitches that they join."""
    near = {other for v in vertices if v.host == host for other in neighbours[v.id]}
    return [
        v
        for v in vertices
        if v.host == host or (v.id in near and v.kind in ("network", "nvswitch"))
    ]


def thin_out(
    vertices: Sequence[Vertex], neighbours: Neighbours, interest: Mapping[str, float]
) -> list[Vertex]:
    """Keeps the most interesting GPUs, and the vertices of other kinds nearest to them."""
    gpus = sorted((v.id for v in vertices if v.kind == "gpu"), key=lambda id: -interest[id])
    near = distances(gpus[:MAX_OF_A_KIND], neighbours, {v.id for v in vertices})
    kept: set[str] = set()
    for kind in KINDS:
        ids = [v.id for v in sorted(vertices, key=lambda v: not v.rdma) if v.kind == kind]
        # Ties are taken round-robin across switches, so that no part of the host looks empty.
        counters: dict[tuple[str, ...], Iterator[int]] = defaultdict(count)
        turns = {id: next(counters[tuple(neighbours[id][:1])]) * (kind != "gpu") for id in ids}
        ids.sort(key=lambda id: (-interest[id], near.get(id, len(vertices)), turns[id]))
        kept.update(ids[:MAX_OF_A_KIND])
    return [v for v in vertices if v.id in kept]


@dataclass(eq=False)
class Node:
    """The position of a vertex, or of a bend in a line that passes through a row."""

    row: int
    width: float
    x: float = 0


class Layout:
    """One row per kind of vertex, with each node as near its neighbours as space allows."""

    def __init__(
        self, vertices: Sequence[Vertex], edges: Sequence[Edge], widths: Mapping[str, float]
    ) -> None:
        rows = _rows_of(vertices, edges)
        self.nodes = {v.id: Node(rows[v.id], widths[v.id]) for v in vertices}
        self.rows: list[list[Node]] = [[] for _ in set(rows.values())]
        for node in self.nodes.values():
            self.rows[node.row].append(node)

        # Both directions of a link share a route, which runs down or, in one row, to the right.
        self._routes: dict[frozenset[str], list[Node]] = {}
        for edge in edges:
            self._add_route(edge)
        self._place(next((rows[v.id] for v in vertices if v.kind == "gpu"), 0))

    def route(self, edge: Edge) -> list[Node]:
        nodes = self._routes[frozenset((edge.source, edge.destination))]
        return sorted(nodes, key=lambda node: (node.row, node.x))

    def _add_route(self, edge: Edge) -> None:
        key = frozenset((edge.source, edge.destination))
        if key not in self._routes:
            top, bottom = sorted((self.nodes[id] for id in sorted(key)), key=lambda node: node.row)
            bends = [Node(row, BEND_WIDTH) for row in range(top.row + 1, bottom.row)]
            for bend in bends:
                self.rows[bend.row].append(bend)
            self._routes[key] = [top, *bends, bottom]

    def _place(self, first: int) -> None:
        """The first row keeps the topology's order, and the others follow it outwards."""
        joined: dict[Node, list[Node]] = defaultdict(list)
        for route in self._routes.values():
            for one, other in pairwise(route):
                joined[one].append(other)
                joined[other].append(one)

        widest = max(sum(node.width + GAP for node in row) for row in self.rows)
        pitch = max(widest / len(self.rows[first]), 80)
        for i, node in enumerate(self.rows[first]):
            node.x = i * pitch
        _spread(self.rows[first])

        for number in [*range(first + 1, len(self.rows)), *reversed(range(first))]:
            before = number - 1 if number > first else number + 1
            row, loose = self.rows[number], []
            for node in row:
                if xs := [other.x for other in joined[node] if other.row == before]:
                    node.x = fmean(xs)
                else:
                    loose.append(node)
            # A node with no neighbour in the previous row goes by its siblings, or at the right.
            placed = set(row) - set(loose)
            for node in loose:
                xs = [far.x for other in joined[node] for far in joined[other] if far in placed]
                node.x = fmean(xs) if xs else max(other.x for other in self.rows[before])
            row.sort(key=lambda node: node.x)
            _spread(row)


def _rows_of(vertices: Sequence[Vertex], edges: Sequence[Edge]) -> dict[str, int]:
    switches = {v.id for v in vertices if v.kind == "pcie_switch"}
    cpus = [v.id for v in vertices if v.kind == "cpu"]
    depths = distances(cpus, neighbours_of(edges), switches)
    levels = {
        v.id: (KINDS.index(v.kind), -min(depths.get(v.id, v.id in switches), MAX_SWITCH_ROWS))
        for v in vertices
    }
    order = sorted(set(levels.values()))
    return {id: order.index(level) for id, level in levels.items()}


def _spread(row: Sequence[Node]) -> None:
    """Moves nodes apart as little as possible, keeping their order (isotonic regression)."""
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + GAP)
    blocks: list[list[float]] = []
    for node, offset in zip(row, offsets, strict=True):
        blocks.append([node.x - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    starts = [fmean(block) for block in blocks for _ in block]
    for node, start, offset in zip(row, starts, offsets, strict=True):
        node.x = start + offset

"""Messages between the driver and its workers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Call(NamedTuple):
    """A method of `mgi.Group`, and its arguments other than the inputs."""

    operator: str
    arguments: dict[str, Any]
    # For each input, the columns that the arguments name, each with a fallback type. An empty
    # Dataset may have no schema, and an all-NULL column has no type.
    named_columns: list[dict[str, Any]]

    @property
    def makes_partitions(self) -> bool:
        return self.operator == "shuffle" and "to" not in self.arguments

    def columns_used(self, side: int) -> list[str] | None:
        """Returns None for all columns. A row count names no column, but still needs one."""
        listing = "columns" if self.operator == "shuffle" else f"{('left', 'right')[side]}_columns"
        is_listed = self.operator == "group_by" or listing in self.arguments
        return (list(self.named_columns[side]) or None) if is_listed else None


class Piece(NamedTuple):
    """A row range of a block. A batch is a list of pieces."""

    block: Any
    start: int
    stop: int


class Sizes(NamedTuple):
    """The target size of output blocks, and the most partition data a worker keeps in memory."""

    block_bytes: int
    held_bytes: float


@dataclass(frozen=True)
class GroupId:
    """Contains the group's token, so it is kept out of logs and tracebacks."""

    text: str = field(repr=False)


class BatchesStarted(NamedTuple):
    """The worker has started this many batches of the first input."""

    batches: int


class BlockHeader(NamedTuple):
    """The next item of the worker's stream is a block of the result."""

    # The block's partition, or else its worker's rank.
    order: int
    rows: int


class Finished(NamedTuple):
    """A worker's final message. The error is a value, since Ray would wrap and log a raise."""

    error: BaseException | None = None


class SchemaError(Exception):
    """A block does not match the schema of the first blocks."""


class BlockLostError(Exception):
    """Ray has lost a block, and cannot reconstruct it."""


class AbandonedError(Exception):
    """The driver has abandoned the job, and already knows the cause."""

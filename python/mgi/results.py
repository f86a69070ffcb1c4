"""Operator results: all rows at once, or a stream of them."""

import functools
import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

from mgi import _native
from mgi._native import Batch, Field
from mgi.connection import Connection
from mgi.errors import InvalidError, TimedOutError
from mgi.tables import BaseTable, Table, host_batches

# An endpoint's batch; and for a shuffle, its first partition and the partition offsets.
Piece = tuple[Batch, int, bytes]
_STRATEGIES = ["", "shuffle", "broadcast", "pre_aggregate"]


class Stats(NamedTuple):
    """An operator's statistics for this process."""

    strategy: str
    peak_bytes: int  # The most of `memory_limit` that any endpoint used.
    sent_bytes: int  # From this process's endpoints to any other.
    hot_keys: int  # Skewed keys that a join spread over all endpoints.
    retries: int  # How often a group-by's hash table had to grow.
    spilled_bytes: int  # To pinned memory or to disk.
    disk_bytes: int  # The part of `spilled_bytes` that went to disk.


def stats_of(counts: tuple[int, ...]) -> Stats:
    return Stats(_STRATEGIES[counts[0]], *counts[1:])


class Result(BaseTable):
    """This process's rows of an operator's output. They stay valid after the group closes."""

    def __init__(
        self,
        schema: Field,
        steps: list[list[Piece]],
        operation: _native.Operation,
        has_bounds: bool,
    ) -> None:
        self._by_endpoint = list(zip(*steps, strict=True))
        self._counts = operation.stats()
        self._bounds = operation.bounds() if has_bounds else None
        super().__init__(schema, [piece[0] for own in self._by_endpoint for piece in own])

    @functools.cached_property
    def parts(self) -> list[Table]:
        """A Table for each of this process's endpoints, without copying."""
        return [Table(self._schema, [piece[0] for piece in own]) for own in self._by_endpoint]

    @functools.cached_property
    def partitions(self) -> dict[int, Table]:
        """This process's partitions of a shuffle, by number, including empty ones."""
        if not self._by_endpoint[0][0][2]:
            raise InvalidError("only a shuffle has partitions; `parts` has each endpoint's rows")
        slices: dict[int, list[Batch]] = {}
        for batch, first, packed in itertools.chain(*self._by_endpoint):
            bounds = itertools.pairwise(memoryview(packed).cast("Q"))
            for number, (start, end) in enumerate(bounds, first):
                slices.setdefault(number, []).append(batch.slice(start, end))
        return {number: Table(self._schema, own) for number, own in slices.items()}

    @property
    def stats(self) -> Stats:
        return stats_of(self._counts)

    @property
    def bounds(self) -> Table:
        """The bounds that `bounds="sample"` chose. Use them to partition another table alike."""
        if not self._bounds:
            raise InvalidError('only a shuffle with bounds="sample" has bounds of its own')
        return Table(self._bounds[0], [self._bounds[1]])

    def _where(self) -> str:
        count = len(self._by_endpoint)
        return f"{count} endpoint{'s' * (count != 1)} ({super()._where()})"


def collect(
    operation: _native.Operation, timeout: float | None = None, has_bounds: bool = False
) -> Result:
    """Runs an operator to its end. The caller holds the group's lock."""
    try:
        steps, began = [], time.monotonic()
        while step := operation.next():
            schema = step[0]
            steps.append(step[1])
            # The library's own timeout applies to each step, not to the total.
            if timeout and len(steps) > 1 and time.monotonic() - began > timeout:
                raise TimedOutError(f"the call did not end within {timeout} s; raise timeout")
        return Result(schema, steps, operation, has_bounds)
    finally:
        operation.close()


class ResultStream(Iterator[Result]):
    """An iterator of Results, which runs the operator as it is read.

    Every process gets the same number of Results, and at least one. Closing the stream early
    cancels the operator in the other processes.
    """

    def __init__(
        self, connection: Connection, operation: _native.Operation, group: object, has_bounds: bool
    ) -> None:
        self._has_bounds = has_bounds
        self._connection = connection
        self._group = group  # Keeps the group alive, since its finaliser closes the connection.
        self._operation: _native.Operation | None = operation
        self._ahead: list[Result] = []
        self._schema: Field | None = None
        self._failure: BaseException | None = None
        connection.streams.add(self)

    def __next__(self) -> Result:
        with self._connection.lock():
            if self._ahead:
                return self._ahead.pop()
            if self._failure:  # Stopping silently would look like a complete result.
                raise self._failure
            if not self._operation:
                raise StopIteration
            try:
                step = self._connection.run_step(self._operation.next)
            except BaseException as error:
                self._stop(error)
                raise
            if not step:
                self._stop(None)
                raise StopIteration
            self._schema = step[0]
            return Result(step[0], [step[1]], self._operation, self._has_bounds)

    def _stop(self, failure: BaseException | None) -> None:
        if self._operation:
            self._operation.close()
            self._operation, self._failure = None, failure

    def close(self) -> None:
        with self._connection.lock(may_be_inherited=True):
            self._stop(
                InvalidError("the stream of results, or its group, was closed before its end")
            )

    def __enter__(self) -> "ResultStream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _find_schema(self) -> Field:
        if not self._schema:
            self._ahead.append(next(self))
        assert self._schema
        return self._schema

    def __arrow_c_schema__(self) -> object:
        return _native.export_schema(self._find_schema())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The results that have not been read yet, in host memory."""
        schema = self._find_schema()
        if not (self._operation or self._ahead or self._failure):
            raise InvalidError("the stream of results has been read; leave out `lazy` to keep it")
        batches = (batch for result in self for batch in result._batches if batch.rows)
        return _native.export_stream(schema, host_batches(schema, batches))

    def __repr__(self) -> str:
        return f"<mgi.ResultStream, {'open' if self._operation else 'ended'}>"

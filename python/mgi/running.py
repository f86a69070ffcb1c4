"""Operators with an id, which run in the background and take and return batches."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Literal, Protocol, TypeVar

from mgi import _native, arguments, inputs, producers, results, schemas
from mgi._native import Batch, Field
from mgi.connection import Connection
from mgi.errors import InvalidError, TimedOutError
from mgi.producers import Target
from mgi.results import Piece, Result, Stats

Value = TypeVar("Value")
Side = Literal["left", "right"] | None

# A wait returns this often, so that signals are handled and close() is noticed.
WAIT_MS = 50


class Owner(Protocol):
    endpoints: range


def _deadline(timeout: float | None) -> float:
    if timeout is None or timeout == 0:
        return math.inf if timeout is None else 0
    return time.monotonic() + arguments.milliseconds(timeout) / 1000


class Operator(Iterator[Result]):
    """An operator that runs on background threads. Its methods are thread-safe.

    A `timeout` is in seconds: 0 does not wait, and None waits without limit. Closing the operator
    early cancels it in the other processes.
    """

    def __init__(
        self,
        connection: Connection,
        operation: _native.Operation,
        given: tuple[inputs.Input, ...],
        target: Target,
        group: Owner,
        has_bounds: bool,
    ) -> None:
        self._connection = connection
        self._operation: _native.Operation | None = operation
        self._schemas = [None if it.sources else it.schemas[0] for it in given]
        self._target = target
        self._group = group  # Keeps the group alive, since its finaliser closes the connection.
        self._has_bounds = has_bounds
        self._round_robin = itertools.count()
        self._taking = threading.Lock()
        self._idle = threading.Condition()
        self._callers = 0
        self._has_ended = False
        connection.streams.add(self)

    @contextlib.contextmanager
    def _open(self) -> Iterator[_native.Operation]:
        with self._idle:
            operation = self._operation
            if not operation:
                raise InvalidError("the operator, or its group, has been closed")
            self._callers += 1
        try:
            yield operation
        finally:
            with self._idle:
                self._callers -= 1
                self._idle.notify_all()

    def _wait(self, attempt: Callable[[_native.Operation, int], Value], deadline: float) -> Value:
        """Retries `attempt` until it returns anything but False, or the deadline passes."""
        while True:
            left_ms = max(deadline - time.monotonic(), 0) * 1000
            with self._open() as operation:
                outcome = attempt(operation, math.ceil(min(left_ms, WAIT_MS)))
            if outcome is not False or left_ms <= WAIT_MS:
                return outcome

    # ---- Input -----------------------------------------------------------------------------

    def _find_side(self, side: Side) -> tuple[int, Field]:
        waiting = [i for i, schema in enumerate(self._schemas) if schema]
        if side is None and len(waiting) == 2:
            raise InvalidError('both sides of the join are inserted; give side="left" or "right"')
        if side is None:
            number = max(waiting, default=0)
        else:
            number = arguments.choice("side", side, {"left": 0, "right": 1})
        schema = self._schemas[number] if number < len(self._schemas) else None
        if not schema:
            raise InvalidError(
                "that input takes no batches; start the operator with a schema there"
            )
        return number, schema

    def _assign_endpoints(
        self, schema: Field, batch: Batch, endpoint: int | None
    ) -> list[tuple[int, Batch]]:
        devices = self._target.devices
        if endpoint is not None:
            own = self._group.endpoints
            index = arguments.integer("endpoint", endpoint, own[0], own[-1]) - own[0]
        elif batch.rows >= len(devices) * inputs.fewest_slice_rows(devices):
            return list(enumerate(inputs.divide(schema, batch, devices)))
        else:
            near = [i for i, device in enumerate(devices) if device == batch.device]
            choices = near or range(len(devices))
            index = choices[next(self._round_robin) % len(choices)]
        return [(index, inputs.place(schema, batch, devices[index]))]

    def insert(
        self,
        table: object,
        side: Side = None,
        *,
        endpoint: int | None = None,
        timeout: float | None = None,
    ) -> bool:
        """Adds rows, which must not be modified until the operator ends.

        Returns False, having added nothing, if there was no room within `timeout`. Once part of the
        table is accepted, the call waits until all of it is. A join accepts few left rows until
        every process has finished its right side.
        """
        deadline = _deadline(timeout)
        number, schema = self._find_side(side)
        source = producers.read(table, self._target)
        schemas.check_alike(schema, source.schema, "the table")
        for batch in source.batches:
            for index, piece in (
                self._assign_endpoints(schema, batch, endpoint) if batch.rows else ()
            ):
                if not self._insert(number, index, piece, deadline):
                    return False
                deadline = math.inf
        return True

    def _insert(self, side: int, index: int, batch: Batch, deadline: float) -> bool:
        return self._wait(lambda it, wait_ms: it.insert(side, index, batch, wait_ms), deadline)

    def finish(self, side: Side = None) -> None:
        """Ends this process's input on `side`, or by default on all sides."""
        numbers = [self._find_side(side)[0]] if side else range(len(self._schemas))
        with self._open() as operation:
            for number in numbers:
                if self._schemas[number]:
                    operation.finish(number)

    # ---- Output ----------------------------------------------------------------------------

    def _take(self, deadline: float) -> tuple[Field, list[Piece]] | None:
        def take(
            operation: _native.Operation, wait_ms: int
        ) -> tuple[Field, list[Piece]] | Literal[False] | None:
            # A batch's partitions are read in a second native call, so take one batch at a time.
            if not self._taking.acquire(timeout=wait_ms / 1000):
                return False
            try:
                return operation.next(wait_ms)
            finally:
                self._taking.release()

        step = self._wait(take, deadline)
        self._has_ended |= step is None
        return step or None

    def _result_of(self, steps: list[tuple[Field, list[Piece]]]) -> Result:
        with self._open() as operation:
            return Result(steps[0][0], [it[1] for it in steps], operation, self._has_bounds)

    def poll(self, timeout: float | None = 0) -> Result | None:
        """Returns the next rows, or None if none are ready in time or the operator is `done`."""
        step = self._take(_deadline(timeout))
        return self._result_of([step]) if step else None

    @property
    def done(self) -> bool:
        """Whether the end of the output has been read."""
        return self._has_ended

    def __next__(self) -> Result:
        result = self.poll(None)
        if result is None:
            raise StopIteration
        return result

    def collect(self, timeout: float | None = None) -> Result:
        """Waits for all remaining rows and returns them. A timeout cancels the operator."""
        deadline, steps = _deadline(timeout), []
        while step := self._take(deadline):
            steps.append(step)
        if not self._has_ended:
            self.cancel()
            raise TimedOutError(f"it did not end within {timeout} s; finish it in every process")
        if not steps:
            raise InvalidError("all of its rows have been taken already")
        return self._result_of(steps)

    def fileno(self) -> int:
        """Returns a file descriptor for select() or an event loop.

        It becomes readable when rows are ready, the operator ends, or there is room to insert.
        poll() clears it.
        """
        with self._open() as operation:
            return operation.descriptor()

    async def __aiter__(self) -> AsyncIterator[Result]:
        import asyncio  # A top-level import would double the import time of mgi.

        loop, descriptor, readable = asyncio.get_running_loop(), self.fileno(), asyncio.Event()
        while not self._has_ended:
            result = self.poll()
            if result is not None:
                yield result
            elif not self._has_ended:
                loop.add_reader(descriptor, readable.set)
                try:
                    await readable.wait()
                finally:
                    loop.remove_reader(descriptor)
                    readable.clear()

    # ---- Statistics and control ------------------------------------------------------------

    @property
    def stats(self) -> Stats:
        with self._open() as operation:
            return results.stats_of(operation.stats())

    def spill(self, timeout: float | None = None) -> bool:
        """Spills all that the operator can. Returns False on timeout. See also `trim_memory`."""
        return self._wait(lambda it, wait_ms: it.spill(wait_ms), _deadline(timeout))

    def cancel(self) -> None:
        """Makes this operator raise CancelledError in all processes. Other operators continue."""
        with self._open() as operation:
            operation.cancel()

    def close(self) -> None:
        if self._connection.is_inherited():
            return
        with self._idle:
            operation, self._operation = self._operation, None
            self._idle.wait_for(lambda: not self._callers)
        if operation:
            operation.close()

    def __enter__(self) -> "Operator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if not self._operation else "done" if self._has_ended else "running"
        return f"<mgi.Operator, {state}>"

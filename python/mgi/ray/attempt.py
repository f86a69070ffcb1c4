"""One attempt at a job: feeds batches to the workers, and collects the result's blocks."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import pyarrow
import ray

import mgi
from mgi.ray import tables
from mgi.ray.messages import (
    AbandonedError,
    BatchesStarted,
    BlockHeader,
    BlockLostError,
    Call,
    Finished,
    SchemaError,
    Sizes,
)
from mgi.ray.pool import LostError, OnWait, Pool
from mgi.ray.progress import Progress
from mgi.ray.schedule import Step, rows_of
from mgi.ray.source import POLL_SECONDS

# Steps that are sent before they are needed, so that the workers never wait for the driver.
STEPS_AHEAD = 2

# How long the other workers have to report after one has failed.
GRACE_SECONDS = 10

numbers = itertools.count(1)


class Attempt:
    def __init__(self, pool: Pool, progress: Progress, on_wait: OnWait) -> None:
        self.pool = pool
        self.progress = progress
        self.on_wait = on_wait
        self.number = next(numbers)
        self.schemas: list[pyarrow.Schema] = []
        # Both map a Ray reference to its worker's rank.
        self.streams: dict[Any, int] = {}
        self.calls: dict[Any, int] = {}
        self.announced: dict[int, BlockHeader] = {}
        self.blocks: list[tuple[BlockHeader, Any]] = []
        self.errors: list[BaseException] = []
        # For the first input: the cumulative rows of the steps sent, and how many steps have begun.
        self.rows_sent = [0]
        self.steps_started = 0

    def begin(self, call: Call, inputs: list[list[Step]]) -> None:
        """Sends each input's first step, and infers the schemas from all the steps in `inputs`."""
        calls = [
            actor.begin.remote(
                self.number, call, [[step[rank] for step in each] for each in inputs]
            )
            for rank, actor in enumerate(self.pool.actors)
        ]
        # If one call fails, abort() must wait for the others.
        self.calls = {ref: rank for rank, ref in enumerate(calls)}
        answers = self.pool.gather(calls, self.on_wait)
        self.calls.clear()
        for named, schemas in zip(call.named_columns, zip(*answers, strict=True), strict=True):
            fallback = pyarrow.schema(dict.fromkeys(named, pyarrow.null()))
            self.schemas.append(tables.unify(schemas) or fallback)
        self.rows_sent.append(rows_of(inputs[0][0]))

    def assign_null_types(self, call: Call) -> None:
        """Assigns each all-NULL column a type that suits its use in the call."""
        for side, named in enumerate(call.named_columns):
            for i, field in enumerate(self.schemas[side]):
                if field.type == pyarrow.null() and field.name in named:
                    typed = field.with_type(named[field.name])
                    self.schemas[side] = self.schemas[side].set(i, typed)

    def run(self, call: Call, inputs: list[Iterator[Step]], sizes: Sizes) -> list[Any]:
        """`inputs` yield the steps after the first. Only input 0 is sent on demand."""
        for rank, actor in enumerate(self.pool.actors):
            self.streams[actor.run.remote(self.number, call, self.schemas, sizes)] = rank
        for side, steps in list(enumerate(inputs))[1:]:
            self.feed(side, dict(enumerate([*steps, None], 1)))

        has_more = True
        while self.streams:
            # The fastest worker sets the pace, since the others may be waiting for it.
            while has_more and len(self.rows_sent) <= self.steps_started + STEPS_AHEAD + 1:
                step = next(inputs[0], None)
                self.feed(0, {len(self.rows_sent) - 1: step})
                self.rows_sent.append(self.rows_sent[-1] + rows_of(step or []))
                has_more = step is not None
            self.on_wait()
            self.poll_workers(POLL_SECONDS)
        if self.errors:
            raise self.errors[0]
        self.blocks.sort(key=lambda each: each[0].order)
        if call.makes_partitions:
            return [block for _, block in self.blocks]
        return [block for header, block in self.blocks if header.rows] or [self.blocks[0][1]]

    def feed(self, side: int, steps: dict[int, Step | None]) -> None:
        for rank, actor in enumerate(self.pool.actors):
            batches = {number: step and step[rank] for number, step in steps.items()}
            self.calls[actor.feed.remote(self.number, side, batches)] = rank

    def poll_workers(self, seconds: float) -> None:
        """Handles all messages from the workers, waiting up to `seconds` for the first."""
        while waiting := [*self.streams, *self.calls]:
            count = 1 if seconds else len(waiting)
            ready, _ = ray.wait(waiting, num_returns=count, timeout=seconds, fetch_local=False)
            if not ready:
                return
            seconds = 0
            for each in ready:
                if each in self.calls:
                    self.pool.get(self.calls.pop(each), each)
                else:
                    self.handle_message(each)

    def handle_message(self, stream: Any) -> None:
        rank = self.streams[stream]
        ref = next(stream, None)
        if ref is None:
            # Ray yields an error in place of the next item, which may have been mistaken for a
            # block.
            self.pool.get(rank, stream.completed())
            raise LostError(f"{self.pool.names[rank]} stopped in mid-job")
        if rank in self.announced:
            header = self.announced.pop(rank)
            self.blocks.append((header, ref))
            self.progress.rows_out += header.rows
            return
        match self.pool.get(rank, ref):
            case BatchesStarted(batches):
                self.steps_started = max(self.steps_started, batches)
                self.progress.rows_in = self.rows_sent[self.steps_started]
            case BlockHeader() as header:
                self.announced[rank] = header
            case Finished(error):
                del self.streams[stream]
                self.errors += [error] if error else []

    def abort(self, error: BaseException) -> BaseException:
        """Stops the workers and returns the root cause. Closes the pool unless all respond."""
        self.pool.is_connected = False
        for rank, actor in enumerate(self.pool.actors):
            self.calls[actor.abandon.remote()] = rank
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            while (self.streams or self.calls) and time.monotonic() < deadline:
                self.poll_workers(POLL_SECONDS)
        except LostError as lost:
            self.errors.append(lost)
        except BaseException:
            self.pool.close()
            raise
        silent = sorted({*self.streams.values(), *self.calls.values()})
        cause = min([error, *self.errors], key=distance_from_cause)
        if isinstance(cause, mgi.PeerError):
            names = ", ".join(self.pool.names[rank] for rank in silent)
            lost_error = LostError(f"{names} fell silent" if silent else str(cause))
            lost_error.__cause__, cause = cause, lost_error
        if silent or isinstance(cause, LostError):
            self.pool.close()
        return cause


def distance_from_cause(error: BaseException) -> int:
    """Ranks errors, root cause first: one worker's failure raises other errors in the rest."""
    if isinstance(error, LostError | BlockLostError | SchemaError):
        return 0 if isinstance(error, LostError) else 1
    if isinstance(error, mgi.CancelledError | AbandonedError):
        return 4
    return 3 if isinstance(error, mgi.PeerError) else 2

"""One operator call, with its retries."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from typing import Any

import pyarrow
import ray
from ray.data import Dataset
from ray.exceptions import ObjectLostError

import mgi
from mgi import arguments
from mgi.ray.attempt import Attempt
from mgi.ray.messages import BlockLostError, Call, SchemaError, Sizes
from mgi.ray.placement import Placement, place
from mgi.ray.pool import BusyError, LostError, Pool, keeper
from mgi.ray.progress import Progress
from mgi.ray.schedule import Step, steps
from mgi.ray.source import POLL_SECONDS, Source

log = logging.getLogger("mgi.ray")

DEVICES = {None: None, "auto": None, "cpu": "cpu", "cuda": "cuda", "gpu": "cuda"}

MIB = 1 << 20
# Keyed by whether large batches help: a GPU needs them, and a group-by merges groups per batch.
BATCH_BYTES = {False: 32 * MIB, True: 256 * MIB}

# An input that yields nothing for this long may be waiting for the workers' GPUs.
STARVED_SECONDS = 20


class Job:
    def __init__(
        self,
        call: Call,
        datasets: list[Dataset],
        workers: int | None,
        device: str | None,
        retries: int,
        timeout: float | None,
    ) -> None:
        for dataset in datasets:
            if not isinstance(dataset, Dataset):
                raise mgi.InvalidTypeError(
                    f"mgi.ray.{call.operator} takes Ray Datasets, not {type(dataset).__name__}; "
                    "make one with ray.data, or use mgi.Group"
                )
        arguments.milliseconds(timeout)
        self.call = call
        self.workers = None if workers is None else arguments.integer("workers", workers)
        self.device = arguments.choice("device", device, DEVICES)
        self.retries = arguments.integer("retries", retries, 0)
        self.timeout = timeout
        self.deadline = time.monotonic() + (timeout or math.inf)
        self.context = datasets[0].context
        # A self-join reads its Dataset once.
        sources = {id(each): Source(each, self.while_reading) for each in datasets}
        self.sources = [sources[id(each)] for each in datasets]
        self.progress = Progress(f"mgi.ray.{call.operator}", self.context.enable_progress_bars)
        self.attempt: Attempt | None = None
        self.reads_all_schemas = False

    def run(self) -> Dataset:
        if not ray.is_initialized():
            ray.init(ignore_reinit_error=True)
        result = None
        try:
            result = self.run_until_done()
            return result
        finally:
            for source in self.sources:
                source.forget()
            self.progress.close(result is not None)

    def run_until_done(self) -> Dataset:
        losses = 0
        while True:
            try:
                return self.dataset_of(self.try_once())
            except SchemaError:
                if self.reads_all_schemas:
                    raise mgi.InvalidError("a Dataset's blocks have no schema in common") from None
                log.info("the first blocks do not show the whole schema; reading all of them")
                self.reads_all_schemas = True
            except BusyError as error:
                if self.sources[0].is_whole:
                    raise mgi.DeviceError(str(error)) from None
                log.info("the input may need the GPUs; reading all of it before the workers start")
                self.sources[0].read_ahead(math.inf)
            except (LostError, BlockLostError, ObjectLostError) as error:
                what = str(error) if isinstance(error, LostError) else "a block was lost"
                losses += 1
                if losses > self.retries:
                    raise mgi.PeerError(
                        f"{what}, and mgi.ray.{self.call.operator} has given up after {losses} "
                        "tries; if memory ran out, set memory_limit or add nodes"
                    ) from error
                log.warning("%s; trying again (%d of %d)", what, losses, self.retries)
                if not isinstance(error, LostError):
                    for source in self.sources:
                        source.forget()

    def try_once(self) -> list[Any]:
        placement = place(self.workers, self.device)
        batch_bytes = self.batch_bytes(placement)
        self.progress.rows_in = self.progress.rows_out = 0

        # Two Datasets running at once could deadlock on each other's resources.
        for source in self.sources[1:]:
            source.read_ahead(math.inf)
        ahead = 2 * len(placement.nodes) * batch_bytes
        self.sources[0].read_ahead(math.inf if self.reads_all_schemas else ahead)

        with keeper.lend(placement, self.check_deadline) as pool:
            attempt = Attempt(pool, self.progress, self.while_working)
            try:
                pool.prepare(self.check_deadline)
                self.attempt = attempt
                return self.work(attempt, self.schedules(pool, batch_bytes))
            except (KeyboardInterrupt, SystemExit, BusyError):
                pool.close()
                raise
            except Exception as error:
                if not self.attempt or isinstance(error, LostError) or self.is_past_deadline():
                    pool.close()
                    raise
                cause = attempt.abort(error)
            finally:
                self.attempt = None
        # A column that is all NULL so far may have a valid type in later blocks.
        pairs = zip(attempt.schemas, self.call.named_columns, strict=False)
        types = [field.type for schema, named in pairs for field in schema if field.name in named]
        is_rejected = isinstance(cause, mgi.InvalidError | mgi.UnsupportedError)
        if is_rejected and pyarrow.null() in types and not self.reads_all_schemas:
            raise SchemaError
        raise cause

    def work(self, attempt: Attempt, schedules: list[Iterator[Step]]) -> list[Any]:
        if self.reads_all_schemas:
            seen = [list(each) for each in schedules]
            schedules = [iter(each[1:]) for each in seen]
        else:
            seen = [[next(each)] for each in schedules]
        attempt.begin(self.call, seen)
        if self.reads_all_schemas:
            attempt.assign_null_types(self.call)
        del seen
        held_bytes = self.call.arguments.get(
            "memory_limit", attempt.pool.placement.memory_bytes / 4
        )
        sizes = Sizes(self.context.target_max_block_size or 1 << 60, held_bytes)
        return attempt.run(self.call, schedules, sizes)

    def dataset_of(self, blocks: list[Any]) -> Dataset:
        """Builds the Dataset on a thread, since Ray waits for a free CPU with no timeout."""
        result: Future[Dataset] = Future()

        def make() -> None:
            try:
                result.set_result(ray.data.from_arrow_refs(blocks))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=make, name="mgi-ray", daemon=True).start()
        while not wait([result], POLL_SECONDS).done:
            self.check_deadline()
        return result.result()

    def batch_bytes(self, placement: Placement) -> int:
        """About five batches for each worker are in the object store at a time."""
        best = BATCH_BYTES[placement.uses_gpus or self.call.operator == "group_by"]
        limit = arguments.integer("memory_limit", self.call.arguments.get("memory_limit", best))
        return max(MIB, min(best, limit, placement.store_bytes // 10))

    def schedules(self, pool: Pool, batch_bytes: int) -> list[Iterator[Step]]:
        home = ray.get_runtime_context().get_node_id()
        keep_bytes = pool.placement.store_bytes * len(pool.nodes) / 4
        return [
            steps(source.blocks(keep_bytes), pool.nodes, home, batch_bytes)
            for source in self.sources
        ]

    def is_past_deadline(self) -> bool:
        return time.monotonic() > self.deadline

    def check_deadline(self) -> None:
        if self.is_past_deadline():
            raise mgi.TimedOutError(
                f"mgi.ray.{self.call.operator} did not end in {self.timeout} s; raise timeout"
            )

    def while_working(self) -> None:
        self.check_deadline()
        self.progress.show(self.sources[0].rows)
        if self.attempt and self.attempt.errors:
            raise self.attempt.errors[0]

    def while_reading(self, waited: float) -> None:
        if not self.attempt:
            self.check_deadline()
            if waited > STARVED_SECONDS:
                keeper.release_idle_gpus()
            return
        self.attempt.poll_workers(0)
        self.while_working()
        if waited > STARVED_SECONDS and self.attempt.pool.placement.uses_gpus:
            raise BusyError

"""The actor that is one rank of the group."""

import itertools
import math
import os
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import ray

import mgi
from mgi.ray import tables
from mgi.ray.messages import (
    AbandonedError,
    BatchesStarted,
    BlockHeader,
    Call,
    Finished,
    GroupId,
    Piece,
    Sizes,
)

# MGI's timeout would include the wait for Ray's readers, so the driver enforces it instead.
NO_LIMIT = math.inf

# How many blocks and reports may wait for Ray to store them.
OUTBOX_LENGTH = 4


Outbox = queue.Queue[BatchesStarted | Finished | tuple[int, pyarrow.Table]]


class Inbox:
    """One input's batches, which Ray's threads deliver in any order."""

    def __init__(self, first: list[Piece], columns: list[str] | None) -> None:
        self.fetcher = tables.Fetcher(columns)
        self.first = self.fetcher.fetch(first)
        self.changed = threading.Condition()
        self.waiting: dict[int, list[Piece] | None] = {}
        self.is_abandoned = False
        self.error: Exception | None = None

    def schema(self, others: list[list[Piece]]) -> pyarrow.Schema:
        batches = itertools.chain([self.first], map(self.fetcher.fetch, others))
        return tables.unify(table.schema for batch in batches for table in batch)

    def put(self, batches: dict[int, list[Piece] | None]) -> None:
        with self.changed:
            self.waiting |= batches
            self.changed.notify_all()

    def abandon(self) -> None:
        self.is_abandoned = True
        self.put({})

    def load(self, number: int, schema: pyarrow.Schema) -> list[pyarrow.RecordBatch] | None:
        if number == 0:
            first, self.first = self.first, []
            return tables.batches_of(first, schema)
        with self.changed:
            self.changed.wait_for(lambda: number in self.waiting or self.is_abandoned)
            if self.is_abandoned:
                raise AbandonedError
            pieces = self.waiting.pop(number)
        return None if pieces is None else tables.batches_of(self.fetcher.fetch(pieces), schema)

    def read(
        self, schema: pyarrow.Schema, loader: ThreadPoolExecutor, outbox: Outbox | None
    ) -> Iterator[pyarrow.RecordBatch]:
        """Loads each batch while MGI works on the one before."""
        try:
            number, batches = 0, self.load(0, schema)
            while batches is not None:
                number += 1
                coming = loader.submit(self.load, number, schema)
                if outbox:
                    outbox.put(BatchesStarted(number))
                yield from batches
                batches = coming.result()
        except Exception as error:
            self.error = error
            raise


NO_JOB: tuple[int, list[Inbox]] = (0, [])


class MgiWorker:
    """Methods run on several threads: feed() is called while run() executes a job."""

    def __init__(self, uses_gpu: bool) -> None:
        self.device = f"cuda:{own_gpu()}" if uses_gpu else "cpu"
        self.group: mgi.Group | None = None
        self.job = NO_JOB

    def identify(self) -> tuple[str, str, int]:
        node = ray.get_runtime_context().get_node_id()
        return node, ray.util.get_node_ip_address(), os.getpid()  # type: ignore[no-untyped-call]

    def make_id(self, address: str | None) -> GroupId | Finished:
        try:
            return GroupId(mgi.group_id(address))
        except mgi.Error as error:
            return Finished(error)

    def connect(self, id: GroupId, rank: int, size: int) -> Finished:
        try:
            if self.group:
                self.group.close()
            self.group = mgi.Group(
                endpoints=1, device=self.device, id=id.text, rank=rank, size=size
            )
        except mgi.Error as error:
            return Finished(error)
        return Finished()

    def begin(
        self, job: int, call: Call, inputs: list[list[list[Piece]]]
    ) -> list[pyarrow.Schema] | Finished:
        """Takes the first batch of each input, and returns each input's unified schema."""
        assert self.group
        try:
            # Detects a frozen or unreachable process in seconds, where Ray takes minutes.
            self.group.barrier()
            inboxes = [Inbox(each[0], call.columns_used(side)) for side, each in enumerate(inputs)]
            self.job = (job, inboxes)
            return [inbox.schema(each[1:]) for inbox, each in zip(inboxes, inputs, strict=True)]
        except Exception as error:
            return Finished(error)

    def feed(self, job: int, side: int, batches: dict[int, list[Piece] | None]) -> None:
        """None in place of a batch ends the input."""
        current, inboxes = self.job
        if job == current:
            inboxes[side].put(batches)

    def abandon(self) -> None:
        (_, inboxes), self.job = self.job, NO_JOB
        for inbox in inboxes:
            inbox.abandon()
        if self.group:
            self.group.cancel()

    def run(
        self, job: int, call: Call, schemas: list[pyarrow.Schema], sizes: Sizes
    ) -> Iterator[object]:
        """Yields the blocks, so that the caller owns them and they outlive the actor."""
        current, inboxes = self.job
        if job != current:
            yield Finished(AbandonedError())
            return
        outbox: Outbox = queue.Queue(OUTBOX_LENGTH)
        arguments = (inboxes, call, schemas, sizes, outbox)
        threading.Thread(target=self.work, args=arguments, daemon=True).start()
        while not isinstance(item := outbox.get(), Finished):
            if isinstance(item, BatchesStarted):
                yield item
            else:
                yield BlockHeader(item[0], item[1].num_rows)
                yield item[1]
        yield item

    def work(
        self,
        inboxes: list[Inbox],
        call: Call,
        schemas: list[pyarrow.Schema],
        sizes: Sizes,
        outbox: Outbox,
    ) -> None:
        assert self.group
        loader = ThreadPoolExecutor(len(inboxes))
        # A stream in a list keeps its empty batches, which keeps the workers in step.
        inputs = [
            [inbox.read(schema, loader, outbox if inbox is inboxes[0] else None)]
            for inbox, schema in zip(inboxes, schemas, strict=True)
        ]
        end = Finished()
        try:
            operator = getattr(self.group, call.operator)
            results = operator(*inputs, **call.arguments, lazy=True, timeout=NO_LIMIT)
            if call.makes_partitions:
                blocks = tables.whole_partitions(results, sizes.held_bytes)
            else:
                even = tables.even_blocks(map(pyarrow.table, results), sizes.block_bytes)
                blocks = ((self.group.rank, block) for block in even)
            for block in blocks:
                outbox.put(block)
            self.group.barrier(timeout=NO_LIMIT)
        except BaseException as error:
            end = Finished(next((inbox.error for inbox in inboxes if inbox.error), error))
        for inbox in inboxes:
            inbox.abandon()
        loader.shutdown(wait=False)
        self.job = NO_JOB
        outbox.put(end)


def own_gpu() -> int:
    """Returns the CUDA ordinal of Ray's GPU id: its position in CUDA_VISIBLE_DEVICES."""
    name = str(ray.get_gpu_ids()[0])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",").index(name) if visible else int(name)

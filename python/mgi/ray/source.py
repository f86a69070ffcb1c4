"""Reads the references to a Dataset's blocks. The rows stay where they are."""

import ctypes
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ray.data import Dataset

POLL_SECONDS = 0.05
STOP_SECONDS = 10


class Block(NamedTuple):
    ref: Any
    rows: int
    bytes: int
    node: str | None


class Reader:
    """Runs a Dataset on a thread, since Ray's iterator blocks with no time limit."""

    def __init__(self, dataset: Dataset) -> None:
        self.results: queue.SimpleQueue[list[Block] | None] = queue.SimpleQueue()
        self.should_continue: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.has_ended = False
        self.error: Exception | None = None
        self.thread = threading.Thread(target=self.run, args=[dataset], name="mgi-ray", daemon=True)
        self.thread.start()

    def run(self, dataset: Dataset) -> None:
        with suppress(KeyboardInterrupt):
            try:
                for bundle in dataset.iter_internal_ref_bundles():
                    pairs = zip(bundle.block_refs, bundle.metadata, strict=True)
                    self.results.put([block_of(*pair) for pair in pairs])
                    if not self.should_continue.get():
                        return
            except Exception as error:
                self.error = error
            self.has_ended = True
            self.results.put(None)
            # Stay alive until close() has used the thread's id, so that the id is not reused.
            while self.should_continue.get():
                pass

    def read(self, on_wait: Callable[[float], None]) -> list[Block] | None:
        """Calls `on_wait` with the seconds waited so far. `on_wait` may raise to stop waiting."""
        start = time.monotonic()
        while not (self.error and self.results.empty()):
            try:
                result = self.results.get(timeout=POLL_SECONDS)
            except queue.Empty:
                on_wait(time.monotonic() - start)
                continue
            if result is not None or not self.error:
                self.should_continue.put(True)
                return result
        raise self.error

    def close(self) -> None:
        # Interrupting the reader is the only way to make Ray stop a Dataset's tasks.
        if not self.has_ended and self.thread.is_alive():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
            )
        self.should_continue.put(False)
        self.thread.join(STOP_SECONDS)


def block_of(ref: object, metadata: Any) -> Block:
    # Newer versions of Ray have this field outside exec_stats.
    node = getattr(metadata, "node_id", None) or getattr(metadata.exec_stats, "node_id", None)
    return Block(ref, metadata.num_rows, metadata.size_bytes, node)


class Source:
    """A Dataset that can be read again. It is re-executed only if it was too large to keep."""

    def __init__(self, dataset: Dataset, on_wait: Callable[[float], None]) -> None:
        self.dataset = dataset
        self.on_wait = on_wait
        self.reader: Reader | None = None
        self.kept: list[Block] | None = []
        self.has_ended = False
        # Known once the Dataset has been read to its end.
        self.rows: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.has_ended and self.kept is not None

    def blocks(self, keep_bytes: float) -> Iterator[list[Block]]:
        """Reads from the start."""
        if self.kept is None:
            self.forget()
        assert self.kept is not None
        size = sum(block.bytes for block in self.kept)
        rows = sum(block.rows for block in self.kept)
        yield list(self.kept)
        while not self.has_ended:
            self.reader = self.reader or Reader(self.dataset)
            blocks = self.reader.read(self.on_wait)
            if blocks is None:
                self.has_ended, self.rows = True, rows
                return
            rows += sum(block.rows for block in blocks)
            size += sum(block.bytes for block in blocks)
            if self.kept is not None and size <= keep_bytes:
                self.kept += blocks
            else:
                self.kept = None
            yield blocks

    def read_ahead(self, least_bytes: float) -> None:
        for blocks in self.blocks(float("inf")):
            self.on_wait(0)
            least_bytes -= sum(block.bytes for block in blocks)
            if least_bytes <= 0:
                return

    def forget(self) -> None:
        reader, self.reader, self.kept, self.has_ended = self.reader, None, [], False
        if reader:
            reader.close()

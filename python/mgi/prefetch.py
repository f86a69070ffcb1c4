"""Reads a list of streams concurrently, so that no producer waits for another."""

import queue
import threading
from collections.abc import Iterator, Sequence, Sized
from typing import Any

from mgi import connection, producers
from mgi._native import Batch
from mgi.producers import Source, Target
from mgi.results import ResultStream

BATCHES_AHEAD = 8


def _produce(
    part: object, target: Target, items: queue.Queue[Any], stop: threading.Event, caller: int
) -> None:
    """Queues the schema, each batch, and finally None or an exception."""
    connection.reading.for_thread = caller
    try:
        source = producers.read(part, target)
        items.put(source.schema)
        for batch in source.batches:
            if stop.is_set():
                return
            items.put(batch)
    except BaseException as error:
        items.put(error)
    else:
        items.put(None)


class _Prefetcher(Iterator[Batch]):
    """Reads ahead on a thread that is never joined, so a hung producer cannot block a cancel."""

    def __init__(self, part: object, target: Target) -> None:
        self._items: queue.Queue[Any] = queue.Queue(BATCHES_AHEAD)
        self._stop = threading.Event()
        arguments = part, target, self._items, self._stop, threading.get_ident()
        threading.Thread(target=_produce, args=arguments, name="mgi-input", daemon=True).start()

    def __next__(self) -> Any:
        item = self._items.get()
        if isinstance(item, BaseException):
            raise item
        if item is None:
            raise StopIteration
        return item

    def __del__(self) -> None:
        self._stop.set()
        while not self._items.empty():
            self._items.get()


def _is_stream(part: object) -> bool:
    return not isinstance(part, Sized | ResultStream) and (
        isinstance(part, Iterator) or hasattr(part, "read_next_batch")
    )


def read_all(parts: Sequence[object], targets: list[Target]) -> list[Source]:
    pairs = list(zip(parts, targets, strict=True))
    streams = {id(part) for part in parts if _is_stream(part)}
    if len(streams) < max(sum(map(_is_stream, parts)), 2):  # Threads cannot share a stream.
        return [producers.read(*pair) for pair in pairs]
    started = [_Prefetcher(*pair) if id(pair[0]) in streams else None for pair in pairs]
    return [
        Source(next(ahead), ahead) if ahead else producers.read(*pair)
        for ahead, pair in zip(started, pairs, strict=True)
    ]

"""Reads an operator's input, and divides it among this process's endpoints."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mgi import _native, dlpack, prefetch, producers, schemas
from mgi._native import Batch, Field
from mgi.arguments import HOST
from mgi.errors import Error, InvalidError
from mgi.producers import Source, Target
from mgi.results import Result
from mgi.tables import move

# Slices start at a multiple of this, so that their values and bitmaps stay aligned.
ALIGNED_ROWS = 64


def fewest_slice_rows(devices: tuple[int, ...]) -> int:
    """The smallest slice to cut from a stream's batch, since each slice has a fixed cost."""
    return 16384 if HOST in devices else 1 << 20


class Schema:
    """A table's columns, without rows. Any Arrow schema is accepted in its place."""

    def __init__(self, table: object) -> None:
        self._field = producers.read(table, producers.NO_TARGET).schema

    def __arrow_c_schema__(self) -> object:
        return _native.export_schema(self._field)


def _is_schema(data: object) -> bool:
    return hasattr(data, "__arrow_c_schema__") and not any(
        hasattr(data, f"__arrow_c_{kind}__")
        for kind in ("stream", "array", "device_array", "device_stream")
    )


class Input(NamedTuple):
    """An input in the form that the C extension takes."""

    schemas: tuple[Field, ...]
    sources: tuple[Batch, ...] | tuple[Iterator[Batch], ...]
    keys: tuple[str, ...]
    columns: tuple[str, ...] | None
    filter: str | None


def _cut(batch: Batch, count: int) -> list[Batch]:
    if count == 1:
        return [batch]
    rows = batch.rows
    unit = ALIGNED_ROWS if rows >= count * 16 * ALIGNED_ROWS else 1
    starts = [rows * i // count // unit * unit for i in range(count)]
    return list(map(batch.slice, starts, [*starts[1:], rows]))


def place(schema: Field, batch: Batch, device: int) -> Batch:
    """Moves a GPU batch to `device`. The library uploads a host batch's used columns itself."""
    return batch if batch.device == HOST else move(schema, batch, device)


def divide(schema: Field, batch: Batch, devices: tuple[int, ...]) -> list[Batch]:
    local_endpoints = devices.count(batch.device)
    if local_endpoints == len(devices) or batch.device == HOST:
        return _cut(batch, len(devices))
    if not local_endpoints:
        return [
            move(schema, it, to) for it, to in zip(_cut(batch, len(devices)), devices, strict=True)
        ]
    slices = iter(_cut(batch, local_endpoints))
    nothing = move(schema, batch.slice(0, 0), HOST)
    return [next(slices) if device == batch.device else nothing for device in devices]


def _distribute(source: Source, devices: tuple[int, ...]) -> tuple[Iterator[Batch], ...]:
    """Returns a stream per endpoint. A stream with an empty queue reads ahead for all."""
    schema, batches = source.schema, iter(source.batches)
    queues: list[deque[Batch]] = [deque() for _ in devices]
    fewest = fewest_slice_rows(devices)
    lock = threading.Lock()  # With an id, each stream is read on its own thread.

    def split_among_queues(batch: Batch, first: int) -> Batch:
        count = min(batch.rows // fewest, len(devices))
        shortest_first = sorted(
            range(len(devices)), key=lambda i: (len(queues[i]), (i - first) % len(devices))
        )
        for receiver, piece in zip(shortest_first, _cut(batch, count), strict=False):
            queues[receiver].append(piece)
        return queues[first].popleft()

    def stream(index: int) -> Iterator[Batch]:
        own, device = queues[index], devices[index]
        while True:
            with lock:
                is_new = not own
                batch = next(batches, None) if is_new else own.popleft()
                if batch is None:
                    return
                if is_new and batch.rows >= 2 * fewest:
                    batch = split_among_queues(batch, index)
            yield place(schema, batch, device)

    return tuple(map(stream, range(len(devices))))


def _placed(schema: Field, batches: Iterable[Batch], device: int) -> Iterator[Batch]:
    return (place(schema, batch, device) for batch in batches)


def _one_batch(source: Source) -> Batch | None:
    batches = source.batches
    return batches[0] if isinstance(batches, list) and len(batches) == 1 else None


def _read_each(
    parts: list[object] | tuple[object, ...], target: Target
) -> tuple[tuple[Field, ...], tuple[Batch, ...] | tuple[Iterator[Batch], ...]]:
    devices = target.devices
    if len(parts) != len(devices):
        raise InvalidError(
            f"it is a list of {len(parts)}, and this process has {len(devices)} endpoints; give"
            " a table for each, or pass iter() of the list to have it divided"
        )
    sources = prefetch.read_all(parts, [Target((device,), target.stream) for device in devices])
    fields = tuple([source.schema for source in sources])
    tables = [batch for batch in map(_one_batch, sources) if batch]
    if len(tables) == len(sources):
        return fields, tuple(map(place, fields, tables, devices))
    return fields, tuple(map(_placed, fields, [source.batches for source in sources], devices))


def _read_whole(
    data: object, target: Target
) -> tuple[tuple[Field, ...], tuple[Batch, ...] | tuple[Iterator[Batch], ...]]:
    source = producers.read(data, target)
    fields = (source.schema,) * len(target.devices)
    batch = _one_batch(source)
    if batch:
        return fields, tuple(divide(source.schema, batch, target.devices))
    return fields, _distribute(source, target.devices)


def _read_schema(
    data: producers.Foreign, has_id: bool
) -> tuple[tuple[Field, ...], tuple[Batch, ...] | tuple[Iterator[Batch], ...]]:
    if not has_id:
        raise InvalidError("it is a schema; pass a table, or give an `id` and insert its batches")
    return (_native.import_schema(data.__arrow_c_schema__()),), ()


def read(
    argument: str,
    data: object,
    target: Target,
    keys: tuple[str, ...],
    columns: tuple[str, ...] | None = None,
    filter: str | None = None,
    has_id: bool = False,
) -> Input:
    if isinstance(data, Result) and len(data.parts) == len(target.devices):
        data = data.parts
    try:
        is_list = isinstance(data, list | tuple)
        if _is_schema(data):
            fields, sources = _read_schema(data, has_id)
        else:
            fields, sources = _read_each(data, target) if is_list else _read_whole(data, target)  # type: ignore[arg-type]
    except Error as error:
        error.args = (f"{argument}: {error}",)
        raise
    schema = fields[0]
    for name in keys:
        dlpack.check_comparable(schema.children[schemas.find(schema, name, argument)])
    if filter is not None:
        schemas.find(schema, filter, argument)
    for name in set(columns or ()).difference(
        [it.name for it in schema.children] if columns else ()
    ):
        schemas.find(schema, name, argument)
    return Input(fields, sources, keys, columns, filter)

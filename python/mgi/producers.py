"""Reads other libraries' tables and arrays as batches, in place."""

import itertools
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

from mgi import _native, arguments, cudf_frames, dlpack, schemas
from mgi._native import Batch, Field
from mgi.errors import Error, InvalidError, InvalidTypeError
from mgi.results import ResultStream
from mgi.tables import BaseTable, Column

Foreign = Any


class Target(NamedTuple):
    """The devices and CUDA stream that will process an input."""

    devices: tuple[int, ...]  # One per endpoint that shares the input.
    stream: int


NO_TARGET = Target((), 0)


class Source(NamedTuple):
    schema: Field
    batches: list[Batch] | Iterator[Batch]  # A list means that all batches are in memory.


def _read_arrow_array(data: Foreign, is_column: bool) -> tuple[Field, Batch] | None:
    export = getattr(data, "__arrow_c_device_array__", None)
    export = export or getattr(data, "__arrow_c_array__", None)
    if not export:
        return None
    schema, array = export()
    field = _native.import_schema(schema)
    if not is_column and field.format != "+s":
        raise _single_column_error(data)
    return field, _native.import_array(array, is_column)


def _single_column_error(data: object) -> Error:
    return InvalidTypeError(
        f"its type is {arguments.kind_of(data)}, which is one column; pass {{'name': column}}"
    )


def _interruptible(batches: Iterator[Batch]) -> Iterator[Batch]:
    try:
        yield from batches
    except Error as error:
        # An Arrow stream passes on only the text of a producer's Python exception.
        if "KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise


def _read_arrow_stream(data: Foreign) -> Source | None:
    export = getattr(data, "__arrow_c_device_stream__", None)
    export = export or getattr(data, "__arrow_c_stream__", None)
    if not export:
        return None
    schema, reader = _native.import_stream(export(), False)
    if schema.format != "+s":
        raise _single_column_error(data)
    batches = _interruptible(reader)
    if not isinstance(data, Sized):
        return Source(schema, batches)
    # A frame is usually one batch, which takes fewer steps as a table than as a stream.
    head = list(itertools.islice(batches, 2))
    return Source(schema, head if len(head) < 2 else itertools.chain(head, batches))


# ---- Dicts of columns ----------------------------------------------------------------------


def _read_chunks(data: Foreign) -> tuple[Field, Batch]:
    field, chunks = _native.import_stream(data.__arrow_c_stream__(), True)
    batches = tuple(chunks)
    if not batches:
        raise InvalidError("it has no chunks; pass an array, or a table")
    if len(batches) == 1:
        return field, batches[0]
    return field, _native.concat(schemas.table_of([field]), batches)


def _read_tensor(name: str, data: Foreign, target: Target) -> tuple[Field, Batch]:
    found = dlpack.read_in_place(name, data, *target)
    if found:
        return found
    gpu = dlpack.gpu_of(data)
    if gpu is None:
        return dlpack.read(name, data, None)
    if gpu in target.devices:
        return dlpack.read(name, data, target.stream or dlpack.LEGACY_STREAM)
    # A copy to another device is not stream-ordered, so concat first waits for the default stream.
    field, batch = dlpack.read(name, data, dlpack.LEGACY_STREAM)
    return field, _native.concat(schemas.table_of([field]), (batch,))


def read_column(name: str, data: Foreign, target: Target) -> tuple[Field, Batch]:
    found: tuple[Field, Batch] | None
    if isinstance(data, Column):
        found = data._schema.children[0], data._whole()
    elif hasattr(data, "__dlpack__") and not hasattr(data, "__arrow_c_array__"):
        return _read_tensor(name, data, target)
    elif cudf_frames.is_cudf(data):
        found = cudf_frames.read_column(data)
    else:
        found = _read_arrow_array(data, True)
    if not found and not hasattr(data, "__arrow_c_stream__"):
        raise InvalidTypeError(
            f"its type is {arguments.kind_of(data)}; pass an array of NumPy, PyTorch, CuPy or Arrow"
        )
    field, batch = found or _read_chunks(data)
    field = schemas.renamed(field, name)
    # A batch has one event for all its columns, so concat waits for this column's event here.
    return field, _native.concat(schemas.table_of([field]), (batch,)) if batch.has_event else batch


def _read_dict(data: Mapping[str, Foreign], target: Target) -> Source:
    fields: list[Field] = []
    columns: list[tuple[Batch, int]] = []
    for name, array in data.items():
        try:
            field, batch = read_column(arguments.text("its name", name), array, target)
        except Error as error:
            raise type(error)(f"column {name!r}: {error}") from None
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidError(f"column {name!r} cannot be exported: {error}") from error
        first = columns[0][0] if columns else batch
        if batch.rows != first.rows or batch.device != first.device:
            ours, theirs = (
                f"{it.rows} rows on {arguments.device_name(it.device)}" for it in (batch, first)
            )
            raise InvalidError(
                f"column {name!r} has {ours}, and column {fields[0].name!r} has {theirs}; give"
                " all as many rows on one device"
            )
        fields.append(field)
        columns.append((batch, 0))
    if not columns:
        raise InvalidError("it is an empty dict; give it a column")
    return Source(schemas.table_of(fields), [_native.pick_columns(columns)])


# ---- Any table -----------------------------------------------------------------------------


def _chain(first: Source, rest: Iterator[Foreign], target: Target) -> Iterator[Batch]:
    schema = first.schema
    yield from first.batches
    del first
    for number, item in enumerate(rest, 2):
        source = read(item, target)
        schemas.check_alike(schema, source.schema, f"table {number} of an iterator")
        yield from source.batches


def _read_iterator(items: Iterator[Foreign], target: Target) -> Source:
    for item in items:
        first = read(item, target)
        return Source(first.schema, _chain(first, items, target))
    raise InvalidError("it is an iterator with no tables; give it an empty one, for the schema")


def _with_named_index(frame: Foreign) -> Foreign:
    """Turns named levels of a pandas or cuDF index into columns, since rows will move."""
    if hasattr(type(frame), "to_frame"):
        raise _single_column_error(frame)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(level=levels) if levels else frame


def read(data: Foreign, target: Target) -> Source:
    if isinstance(data, Mapping):
        return _read_dict(data, target)
    if isinstance(data, BaseTable):
        return Source(data._schema, data._filled())
    is_cudf = cudf_frames.is_cudf(data)
    if hasattr(type(data), "reset_index") and hasattr(type(data), "iloc"):
        data = _with_named_index(data)
        if not is_cudf and type(data.index).__name__ != "RangeIndex":
            data = data.reset_index(drop=True)
    array = cudf_frames.read_table(data) if is_cudf else _read_arrow_array(data, False)
    if array:
        return Source(array[0], [array[1]])
    if isinstance(data, ResultStream):
        return _read_iterator(data, target)  # Its Arrow stream would go through host memory.
    source = _read_arrow_stream(data)
    if source:
        return source
    if isinstance(data, Iterator):
        return _read_iterator(data, target)
    # A lazy frame of Polars, and a dataset or scanner of pyarrow.
    if hasattr(data, "collect_batches"):
        empty = data.clear().collect()
        return _read_iterator(itertools.chain([empty], data.collect_batches()), target)
    if hasattr(data, "scanner") or hasattr(data, "to_reader"):
        return read((data.scanner() if hasattr(data, "scanner") else data).to_reader(), target)
    remedy = "pass a table of pyarrow, Polars, pandas, DuckDB or cuDF, or a dict of arrays"
    if hasattr(data, "__dlpack__"):
        remedy = "pass {'name': array}"
    elif hasattr(data, "map_batches"):
        remedy = "use mgi.ray for Ray's Datasets"
    raise InvalidTypeError(f"its type is {arguments.kind_of(data)}, which is no table; {remedy}")

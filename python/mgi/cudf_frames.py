"""Reads and builds cuDF frames, avoiding their Arrow stream, which goes through host memory.

pylibcudf exports a frame in place, but without names, time zones or categories.
"""

from typing import Any

from mgi import _native, schemas
from mgi._native import Batch, Field

Foreign = Any  # cuDF is optional, and is imported only on use.


def is_cudf(data: object) -> bool:
    return type(data).__module__.partition(".")[0] in ("cudf", "pylibcudf")


def _is_sliced(column: Foreign) -> bool:
    return bool(column.offset()) or any(_is_sliced(child) for child in column.children())


def _export(columns: list[Foreign]) -> tuple[tuple[Field, ...], Batch]:
    import pylibcudf

    # cuDF 26.10 exports wrong strings and NULLs for a column that has an offset.
    table = pylibcudf.Table([it.copy() if _is_sliced(it) else it for it in columns])
    schema, array = table.__arrow_c_device_array__()
    return _native.import_schema(schema).children, _native.import_array(array, False)


def _with_details(column: Field, name: str, dtype: Foreign) -> Field:
    """Adds what only the dtype has: a timestamp's time zone and a struct's field names."""
    format, children = column.format, column.children
    if getattr(dtype, "tz", None) is not None:
        import pyarrow

        format += pyarrow.timestamp("s", dtype.tz).tz
    elif format == "+s" and getattr(dtype, "fields", None):
        pairs = zip(children, dtype.fields.items(), strict=True)
        children = tuple(_with_details(child, *field) for child, field in pairs)
    elif children and hasattr(dtype, "element_type"):
        children = (_with_details(children[0], "item", dtype.element_type),)
    return Field((format, name, column.metadata, column.flags, children, column.dictionary))


def _read_frame(frame: Foreign) -> tuple[Field, Batch]:
    # The public `dtypes` and `to_pylibcudf` each build pandas objects, which takes about 200 us.
    named = dict(frame._column_labels_and_values)
    for name, column in named.items():
        if hasattr(column.dtype, "categories"):  # cuDF cannot decode a slice.
            named[name] = column.copy(deep=True).astype(column.dtype.categories.dtype)
    fields, batch = _export([column.to_pylibcudf() for column in named.values()])
    pairs = zip(fields, named.items(), strict=True)
    return schemas.table_of(_with_details(it, str(k), of.dtype) for it, (k, of) in pairs), batch


def read_table(data: Foreign) -> tuple[Field, Batch]:
    """A pylibcudf.Table has no names, so its columns are called "0", "1" and so on."""
    if hasattr(data, "to_pylibcudf"):
        return _read_frame(data)
    columns, batch = _export((data.tbl if hasattr(data, "tbl") else data).columns())
    names = data.column_names() if hasattr(data, "tbl") else map(str, range(len(columns)))
    return schemas.table_of(map(schemas.renamed, columns, names)), batch


def read_column(data: Foreign) -> tuple[Field, Batch]:
    if hasattr(data, "to_frame"):
        schema, batch = _read_frame(data.to_frame())
        return schema.children[0], batch
    columns, batch = _export([data])
    return columns[0], batch


def _child_names(column: Field) -> dict[str, Any]:
    names = {child.name: _child_names(child) for child in column.children}
    return names if column.format in ("+s", "") else {"offsets": {}, **names} if names else {}


def make_frame(table: Foreign, schema: Field) -> Foreign:
    import cudf
    import pyarrow
    import pylibcudf

    if table.devices == ["cpu"]:
        return cudf.DataFrame.from_arrow(pyarrow.table(table))
    metadata = {"columns": table.column_names, "child_names": _child_names(schema)}
    frame = cudf.DataFrame.from_pylibcudf(pylibcudf.Table.from_arrow(table), metadata)
    for column in schema.children:
        zone = column.format.startswith("ts") and column.format.partition(":")[2]
        if zone:
            frame[column.name] = frame[column.name].dt.tz_localize("UTC").dt.tz_convert(zone)
    return frame

"""Random columns in GPU memory, as Arrow's buffers, which both MGI and cuDF can read in place."""

import functools
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cupy
import numpy

from operators.cases import Input, ListOf, Number, Real, Recipe, Struct, Text

Array = Any  # CuPy's has no annotations.
INTEGERS = {"c": "int8", "s": "int16", "i": "int32", "l": "int64"}


@dataclass
class Column:
    format: str
    rows: int
    data: Array = None
    offsets: Array = None
    validity: Array = None
    null_count: int = 0
    children: dict[str, "Column"] = field(default_factory=dict)

    def bytes(self) -> int:
        own = sum(one.nbytes for one in (self.data, self.offsets, self.validity) if one is not None)
        return int(own) + sum(child.bytes() for child in self.children.values())


Table = dict[str, Column]


@functools.cache
def kernels() -> Any:  # noqa: ANN401
    return cupy.RawModule(code=Path(__file__).with_name("kernels.cu").read_text())


def address(array: Array) -> int:
    return 0 if array is None else int(array.data.ptr)


def launch(name: str, count: int, *arguments: Array) -> None:
    def widened(value: Array) -> object:
        if isinstance(value, float):
            return numpy.float64(value)
        return numpy.uint64(value if isinstance(value, int) else address(value))

    if count:
        blocks = min((count + 255) // 256, 1 << 16)
        kernels().get_function(name)((blocks,), (256,), tuple(map(widened, (count, *arguments))))


def numbers(recipe: Number, seed: int, first: int, rows: int) -> Array:
    out = cupy.empty(rows, "int64")
    how = recipe.high, recipe.distinct, float(recipe.zipf), recipe.sparse
    launch("make_numbers", rows, first, seed, *how, out)
    return out


def offsets_for(values: Array, least: int, most: int, outliers: bool) -> tuple[Array, int]:
    lengths = cupy.zeros(len(values) + 1, "int64")
    launch("make_lengths", len(values), values, least, most, outliers, lengths[1:])
    offsets = cupy.cumsum(lengths)
    total = int(offsets[-1])
    if total >= 2**31:
        raise ValueError(f"a column of {total} bytes or items is too long; lower --rows")
    return offsets.astype("int32"), total


def add_nulls(column: Column, seed: int, first: int) -> None:
    size = (column.rows + 511) // 512 * 64  # cuDF reads whole blocks of 64 bytes.
    column.validity, counts = cupy.empty(size, "uint8"), cupy.empty(size, "uint8")
    launch("make_validity", size, column.rows, first, seed, column.validity, counts)
    column.null_count = int(counts.sum())


def make_column(recipe: Recipe, seed: int, first: int, rows: int) -> Column:
    match recipe:
        case Number():
            values = numbers(recipe, seed, first, rows).astype(INTEGERS[recipe.format], copy=False)
            column = Column(recipe.format, rows, values)
            if recipe.nulls:
                add_nulls(column, seed, first)
        case Real():
            column = Column("g", rows, cupy.empty(rows, "float64"))
            launch("make_reals", rows, first, seed, column.data)
        case Text(number, width, most, outliers):
            values = numbers(number, seed, first, rows)
            offsets, total = offsets_for(values, width, most or width, outliers)
            column = Column("u", rows, cupy.empty(total, "uint8"), offsets)
            launch("make_text", rows, values, offsets, most, column.data)
        case ListOf(item, most):
            offsets, total = offsets_for(numbers(item, seed, first, rows), 0, most, False)
            items = make_column(item, seed + 1, first * most, total)
            column = Column("+l", rows, offsets=offsets, children={"item": items})
        case Struct(fields):
            children = make_table(Input(rows, fields), seed, first, first + rows)
            column = Column("+s", rows, children=children)
    return column


def make_table(table: Input, seed: int, first: int, end: int) -> Table:
    return {
        name: make_column(recipe, zlib.crc32(f"{seed} {name}".encode()), first, end - first)
        for name, recipe in table.columns.items()
    }


def make_inputs(inputs: tuple[Input, ...], parts: int) -> list[list[Table]]:
    """Each input in `parts` tables, which have buffers of their own."""
    made = [
        [make_table(table, side, *bounds) for bounds in table.bounds(parts)]
        for side, table in enumerate(inputs)
    ]
    trim()
    return made


def synchronize() -> None:
    cupy.cuda.runtime.deviceSynchronize()


def trim() -> None:
    """Leaves the GPU's free memory to the pool of whichever library is timed."""
    synchronize()
    cupy.get_default_memory_pool().free_all_blocks()

"""GPU columns to and from the Arrow C Device Data Interface, with no copy."""

import ctypes as c
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from operators import abi
from operators.binding import array_of
from operators.gpu_columns import Column, Table, address

NULLABLE = 2
KEEP = abi.Release(lambda _: None)


class Exported:
    """Tables for MGI to read. They last as long as this does."""

    def __init__(self, parts: Sequence[Table]) -> None:
        self.alive: list[object] = [parts]
        self.tables: list[abi.Table] = []
        for part in parts:
            rows = next(iter(part.values())).rows
            schema, array = self.export("", Column("+s", rows, children=part))
            self.tables.append(abi.Table(schema, abi.DeviceArray(array, 0, abi.ARROW_CUDA)))

    def pointers(self, items: list[int]) -> int:
        self.alive.append(array := array_of(c.c_size_t, items))
        return c.addressof(array)

    def export(self, name: str, column: Column) -> tuple[abi.Schema, abi.Array]:
        children = [self.export(*child) for child in column.children.items()]
        buffers = [column.validity, *(b for b in (column.offsets, column.data) if b is not None)]
        both = {"n_children": len(children), "release": c.cast(KEEP, c.c_void_p)}
        schema = abi.Schema(
            column.format.encode(),
            name.encode(),
            flags=0 if column.validity is None else NULLABLE,
            children=self.pointers([c.addressof(child) for child, _ in children]),
            **both,
        )
        array = abi.Array(
            column.rows,
            column.null_count,
            n_buffers=len(buffers),
            buffers=self.pointers([*map(address, buffers)]),
            children=self.pointers([c.addressof(child) for _, child in children]),
            **both,
        )
        self.alive += [schema, array]
        return schema, array


@dataclass
class View:
    """The addresses of a column that another library owns."""

    format: str
    rows: int
    first: int
    validity: int
    data: int = 0
    offsets: int = 0
    children: Sequence["View"] = ()


def children_of(parent: Any) -> list[Any]:  # noqa: ANN401
    pointers = c.cast(parent.children, c.POINTER(c.POINTER(type(parent))))
    return [pointers[i].contents for i in range(parent.n_children)]


def view_of(schema: abi.Schema, array: abi.Array) -> View:
    buffers = c.cast(array.buffers, c.POINTER(c.c_size_t))[: array.n_buffers]
    # Consumers trust a count of zero, so a wrong one must show in the digest.
    validity = buffers[0] if array.null_count else 0
    view = View(schema.format.decode(), array.length, array.offset, validity)
    view.children = [*map(view_of, children_of(schema), children_of(array))]
    if view.format in ("u", "U", "+l"):
        view.offsets = buffers[1]
    if not view.children:
        view.data = buffers[-1]
    return view


def columns_of(table: abi.Table) -> list[View]:
    return [*map(view_of, children_of(table.schema), children_of(table.array.array))]

"""Tables and columns, and the protocols that export them to other libraries."""

from collections.abc import Iterable, Iterator
from typing import Any

from mgi import _native, arguments, cudf_frames, dlpack, schemas
from mgi._native import Batch, Field
from mgi.arguments import HOST
from mgi.errors import InvalidError, UnsupportedError

MAX_COLUMNS_SHOWN = 30


def move(schema: Field, batch: Batch, device: int) -> Batch:
    return batch if batch.device == device else _native.copy(schema, batch, device)


def host_batches(schema: Field, batches: Iterable[Batch]) -> Iterator[Batch]:
    return (move(schema, batch, HOST) for batch in batches)


class Rows:
    """The base of tables and columns: a schema, and at least one batch."""

    def __init__(self, schema: Field, batches: list[Batch]) -> None:
        self._schema = schema
        self._batches = batches

    @property
    def num_rows(self) -> int:
        return sum(batch.rows for batch in self._batches)

    def __len__(self) -> int:
        return self.num_rows

    @property
    def devices(self) -> list[str]:
        """The devices that hold the rows, such as "cpu" or "cuda:0"."""
        ordinals = sorted({batch.device for batch in self._filled()})
        return [arguments.device_name(ordinal) for ordinal in ordinals]

    def _filled(self) -> list[Batch]:
        return [batch for batch in self._batches if batch.rows] or self._batches[:1]

    def _device(self) -> int:
        first, *others = {batch.device for batch in self._filled()}
        if others:
            raise InvalidError(
                f"the rows lie on {' and '.join(self.devices)}; take them from each of the"
                " result's parts"
            )
        return first

    def _whole(self, may_be_slice: bool = True) -> Batch:
        """Returns all rows as one batch. A slice has offsets and an unknown null count."""
        batches = self._filled()
        if len(batches) == 1 and (may_be_slice or not batches[0].is_slice):
            return batches[0]
        self._device()
        return _native.concat(self._schema, tuple(batches))

    def __reduce__(self) -> Any:
        raise UnsupportedError("MGI's tables cannot be pickled; pickle pyarrow.table() of it")


class Column(Rows):
    """One column. Pass it to `from_dlpack` of PyTorch, CuPy or NumPy, or to an Arrow consumer."""

    @property
    def name(self) -> str:
        return self._schema.children[0].name

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._device()
        return (dlpack.CPU, 0) if device == HOST else (dlpack.CUDA, device)

    def __dlpack__(
        self,
        *,
        stream: object = None,  # Ignored: the values are ready on every stream.
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        layout = dlpack.layout_of(self._schema.children[0])
        is_versioned = max_version is not None and max_version[0] >= 1
        batch = self._whole()
        device = (
            batch.device if not dl_device else HOST if dl_device[0] == dlpack.CPU else dl_device[1]
        )
        if copy is False and (device != batch.device or len(self._filled()) > 1):
            raise BufferError(f"column {self.name!r} must be copied to be one array on that device")
        if copy or device != batch.device:
            batch = _native.copy(self._schema, batch, device)
        capsule = _native.export_tensor(batch, *layout, is_versioned)
        if not capsule and copy is not False:
            counted = _native.concat(self._schema, (batch,))
            capsule = _native.export_tensor(counted, *layout, is_versioned)
        if not capsule:
            raise InvalidError(
                f"column {self.name!r} has NULLs, which DLPack cannot hold; read it through Arrow"
            )
        return capsule

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        import numpy  # Only NumPy calls this.

        array = numpy.from_dlpack(
            Column(self._schema, list(host_batches(self._schema, self._filled())))
        )
        return numpy.array(array, dtype=dtype, copy=copy or None)  # type: ignore[call-overload]

    def __arrow_c_schema__(self) -> object:
        return _native.export_schema(self._schema.children[0])

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        batches = list(host_batches(self._schema, self._filled()))
        batch = Rows(self._schema, batches)._whole()
        return self.__arrow_c_schema__(), _native.export_array(batch, True, False)

    def __repr__(self) -> str:
        (column,) = schemas.describe(self._schema)
        return f"<mgi.Column {column}, {self.num_rows:,} rows on {', '.join(self.devices)}>"


class BaseTable(Rows):
    """Named columns. The Arrow stream is in host memory; `table[name]` stays on its device."""

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self._schema.children]

    def __getitem__(self, name: str) -> Column:
        index = schemas.find(self._schema, arguments.text("a column's name", name), "the table")
        batches = [_native.pick_columns([(batch, index)]) for batch in self._filled()]
        return Column(schemas.table_of([self._schema.children[index]]), batches)

    def __contains__(self, name: object) -> bool:
        return name in self.column_names

    __iter__ = None  # Python would otherwise iterate by calling __getitem__ with integers.

    def __arrow_c_schema__(self) -> object:
        return _native.export_schema(self._schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return _native.export_stream(self._schema, host_batches(self._schema, self._filled()))

    def to_cudf(self) -> Any:
        """Returns a cudf.DataFrame, without copying if the rows are one batch on a GPU."""
        return cudf_frames.make_frame(Table(self._schema, self._batches), self._schema)

    def _where(self) -> str:
        return ", ".join(self.devices)

    def __repr__(self) -> str:
        columns = schemas.describe(self._schema)
        if len(columns) > MAX_COLUMNS_SHOWN:
            columns[MAX_COLUMNS_SHOWN:] = [f"and {len(columns) - MAX_COLUMNS_SHOWN} more columns"]
        rows = f"{self.num_rows:,} row{'s' * (self.num_rows != 1)}"
        return "\n  ".join([f"mgi.{type(self).__name__} of {rows} on {self._where()}", *columns])


class Table(BaseTable):
    """Rows on one device: an endpoint's part of a result, or a partition."""

    @property
    def batches(self) -> list["Table"]:
        """A Table for each batch. Each can be exported as one array without a copy."""
        return [Table(self._schema, [batch]) for batch in self._filled()]

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **options: object
    ) -> tuple[object, object]:
        unknown = [name for name, value in options.items() if value is not None]
        if unknown:
            raise UnsupportedError(f"MGI does not know the options {unknown}")
        # cuDF treats an unknown null count as zero.
        batch = self._whole(may_be_slice=self._batches[0].device == HOST)
        return self.__arrow_c_schema__(), _native.export_array(batch, False, True)

    def to_host(self) -> "Table":
        """Returns the rows in host memory, for a consumer that would read them from the GPU."""
        return Table(self._schema, list(host_batches(self._schema, self._filled())))

"""Arrays as columns, through DLPack. The first axis is the rows."""

import functools
import json
import math
from typing import Any

from mgi import _native, schemas
from mgi._native import Batch, Field
from mgi.arguments import HOST
from mgi.errors import InvalidError, UnsupportedError

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
LEGACY_STREAM = 1
TENSOR = "arrow.fixed_shape_tensor"

# Maps a DLPack type code and bits to an Arrow format, plus an extension type if Arrow needs one.
_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu"
_TYPES = {
    **{(0, 8 << i): (format, "") for i, format in enumerate("csil")},
    **{(1, 8 << i): (format, "") for i, format in enumerate("CSIL")},
    **{(2, 16 << i): (format, "") for i, format in enumerate("efg")},
    (4, 16): ("w:2", "mgi.bfloat16"),
    **{(5, bits): (f"w:{bits // 8}", f"mgi.complex{bits}") for bits in (32, 64, 128)},
    (6, 8): ("c", "arrow.bool8"),
    **{(7 + i, 8): ("w:1", f"mgi.float8_{name}") for i, name in enumerate(_FLOAT8.split())},
}
_CODES = {arrow: code for code, arrow in _TYPES.items()}


def _extension(name: str, metadata: str = "") -> dict[bytes, bytes]:
    return {schemas.EXTENSION: name.encode(), schemas.EXTENSION_METADATA: metadata.encode()}


@functools.lru_cache(maxsize=8192)
def _field_for(name: str, code: int, bits: int, row_shape: tuple[int, ...]) -> Field:
    if (code, bits) not in _TYPES:
        raise UnsupportedError(f"it has DLPack's type {code} of {bits} bits; view it as integers")
    format, extension = _TYPES[code, bits]
    metadata = _extension(extension) if extension else None
    if not row_shape:
        return schemas.field(format, name, metadata=metadata)
    shape = _extension(TENSOR, json.dumps({"shape": row_shape})) if len(row_shape) > 1 else None
    values = schemas.field(format, "item", metadata=metadata)
    return schemas.field(f"+w:{math.prod(row_shape)}", name, values, metadata=shape)


def _export(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # DLPack's way to detect a producer older than version 1.
        return array.__dlpack__(stream=stream)


def gpu_of(array: Any) -> int | None:
    kind, number = array.__dlpack_device__()
    return number if kind in (CUDA, CUDA_MANAGED) else None


def read_in_place(
    name: str, array: Any, devices: tuple[int, ...], stream: int
) -> tuple[Field, Batch] | None:
    """Reads an array through DLPack's C API, since PyTorch's __dlpack__ takes 40 us.

    The C API skips stream ordering and PyTorch's checks. Returns None if the array needs either.
    """
    functions = getattr(type(array), "__dlpack_c_exchange_api__", None)
    is_plain = functions and getattr(array, "requires_grad", None) is False and not array.is_conj()
    tensor = _native.exchange_tensor(functions, array) if is_plain and not array.is_neg() else None
    if not tensor or (tensor[1] != HOST and (tensor[1] not in devices or tensor[2] != stream)):
        return None
    found = _native.import_tensor(tensor[0])
    return (_field_for(name, *found[1:]), found[0]) if found else None


def read(name: str, array: Any, stream: int | None) -> tuple[Field, Batch]:
    """The producer orders `stream` after its own stream. `stream` is None for host memory."""
    if hasattr(array, "_mask"):
        raise InvalidError("DLPack would drop its mask; pass pyarrow.array() of it")
    array = array.resolve_neg() if hasattr(array, "resolve_neg") else array
    found = _native.import_tensor(_export(array, stream))
    if not found:
        packed = array.contiguous() if hasattr(array, "contiguous") else array.copy()
        found = _native.import_tensor(_export(packed, stream))
    if not found:
        raise InvalidError("it is not contiguous; copy it in row-major order")
    return _field_for(name, *found[1:]), found[0]


@functools.lru_cache(maxsize=8192)
def layout_of(column: Field) -> tuple[int, int, tuple[int, ...]]:
    """Returns the DLPack type code and bits, and the shape of a row."""
    row_shape: list[int] = []
    values = column
    while values.format.startswith("+w:"):
        extents = [int(values.format[3:])]
        if schemas.extension_of(values) == TENSOR:
            tensor = json.loads(schemas.metadata_of(values)[schemas.EXTENSION_METADATA])
            order = tensor.get("permutation") or []
            if order != sorted(order) or math.prod(tensor["shape"]) != extents[0]:
                break
            extents = tensor["shape"]
        row_shape += extents
        values = values.children[0]
    format = values.format
    code = _CODES.get((format, schemas.extension_of(values))) or _CODES.get((format, ""))
    if not code or values.dictionary:
        raise UnsupportedError(
            f"column {column.name!r} has the type {schemas.type_name(column)}, which DLPack lacks;"
            " read it through Arrow, or cast it to a number first"
        )
    return *code, tuple(row_shape)


def check_comparable(column: Field) -> None:
    """Rejects MGI's extension types, which the library would compare as raw bytes."""
    if column.metadata and column.format[0] == "w" and schemas.extension_of(column)[:4] == "mgi.":
        raise UnsupportedError(
            f"column {column.name!r} has the type {schemas.type_name(column)}, which cannot be a"
            " key or be aggregated; cast it to float32"
        )

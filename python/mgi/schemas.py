"""Builds and compares Arrow schemas, and names their types."""

import struct
from collections.abc import Iterable
from typing import Any

from mgi import arguments
from mgi._native import Field
from mgi.errors import InvalidError, MissingColumnError

NULLABLE = 2
EXTENSION = b"ARROW:extension:name"
EXTENSION_METADATA = b"ARROW:extension:metadata"

_NAMES = {
    "n": "null", "b": "bool", "c": "int8", "C": "uint8", "s": "int16", "S": "uint16",
    "i": "int32", "I": "uint32", "l": "int64", "L": "uint64", "e": "float16", "f": "float32",
    "g": "float64", "u": "string", "U": "large_string", "vu": "string_view", "z": "binary",
    "Z": "large_binary", "vz": "binary_view", "tdD": "date32", "tdm": "date64",
    "tiM": "month_interval", "tiD": "day_time_interval", "tin": "month_day_nano_interval",
    "w": "binary", "d": "decimal", "+l": "list", "+L": "large_list", "+vl": "list_view",
    "+vL": "large_list_view", "+w": "list", "+s": "struct", "+m": "map", "+r": "run_end_encoded",
    "+ud": "dense_union", "+us": "sparse_union",
}  # fmt: skip
_TIMES = {"ts": "timestamp", "tt": "time", "tD": "duration"}
_UNITS = {"s": "s", "m": "ms", "u": "us", "n": "ns"}


def field(
    format: str, name: str = "", *children: Field, metadata: dict[bytes, bytes] | None = None
) -> Field:
    texts = [text for pair in (metadata or {}).items() for text in pair]
    packed = b"".join(struct.pack("i", len(text)) + text for text in texts)
    count = struct.pack("i", len(texts) // 2) if texts else b""
    return Field((format, name, count + packed, NULLABLE, children, None))


def table_of(columns: Iterable[Field]) -> Field:
    return Field(("+s", "", b"", 0, tuple(columns), None))


def renamed(column: Field, name: str) -> Field:
    return Field((column.format, name, *column[2:]))


def metadata_of(column: Field) -> dict[bytes, bytes]:
    texts, at = [], 4
    while at < len(column.metadata):
        (length,) = struct.unpack_from("i", column.metadata, at)
        texts.append(column.metadata[at + 4 : at + 4 + length])
        at += 4 + max(length, 0)
    return dict(zip(texts[::2], texts[1::2], strict=True))


def extension_of(column: Field) -> str:
    return metadata_of(column).get(EXTENSION, b"").decode(errors="replace")


def type_name(column: Field) -> str:
    """Returns roughly pyarrow's name for the type. Types with equal names have equal layouts."""
    kind, _, detail = column.format.partition(":")
    name = _NAMES.get(kind, kind)
    if kind[:2] in _TIMES:
        name, detail = _TIMES[kind[:2]], ", ".join(filter(None, [_UNITS.get(kind[2:]), detail]))
    if column.dictionary:
        return f"dictionary<{type_name(column.dictionary)}, {name}>"
    if column.children:
        name += f"<{', '.join(_child_name(column, child) for child in column.children)}>"
    name += f"[{detail}]" if detail else ""
    extension = extension_of(column)
    if extension.startswith("mgi.") or extension == "arrow.bool8":
        return extension.partition(".")[2]
    return f"{extension}<{name}>" if extension else name


def _child_name(parent: Field, child: Field) -> str:
    return f"{child.name}: {type_name(child)}" if parent.format == "+s" else type_name(child)


def describe(schema: Field) -> list[str]:
    return [_child_name(schema, column) for column in schema.children]


def check_alike(first: Field, other: Field, what: str) -> None:
    if first == other or describe(first) == describe(other):
        return
    ours, theirs = [*describe(first), "no column"], [*describe(other), "no column"]
    one, another = next(pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1])
    raise InvalidError(f"{what} has {another} where the first has {one}; give all one schema")


def find(schema: Field, name: str, where: str) -> int:
    """Returns the index of column `name`. `where` names the table in error messages."""
    known = [column.name for column in schema.children]
    if known.count(name) == 1:
        return known.index(name)
    if name in known:
        raise InvalidError(f"{where} has several columns named {name!r}; rename all but one")
    listed = ", ".join([*map(repr, known[:20]), *["..."][: len(known) > 20]]) or "none"
    raise MissingColumnError(
        f"{where} has no column {name!r}{arguments.hint(name, known)}; it has {listed}"
    )


def to_json(column: Field) -> list[Any]:
    dictionary = column.dictionary and to_json(column.dictionary)
    children = [to_json(child) for child in column.children]
    return [column.format, column.name, column.metadata.hex(), column.flags, children, dictionary]


def from_json(items: list[Any]) -> Field:
    format, name, metadata, flags, children, dictionary = items
    nested = tuple(map(from_json, children)), dictionary and from_json(dictionary)
    return Field((format, name, bytes.fromhex(metadata), flags, *nested))

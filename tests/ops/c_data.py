"""Arrow's C structs as Python objects, buffer by buffer.

pyarrow cannot build, or give the values of, every layout; and it refuses malformed ones.
"""

import ctypes as c
import itertools
import struct
from collections import namedtuple
from dataclasses import dataclass, replace

import numpy as np
from operators import c_structs
from operators.c_structs import addresses_at, children_of, pointers

ORDERED, NULLABLE = 1, 2
WIDTHS = {"cC": 1, "sSe": 2, "iIf": 4, "lLg": 8}
NARROW_TIMES = ("tdD", "tts", "ttm", "tiM")
OFFSETS = dict.fromkeys(["u", "z", "+l", "+m", "+vl"], "<i4")
OFFSETS |= dict.fromkeys(["U", "Z", "+L", "+vL"], "<i8")
TEXTS, VIEWS = ("u", "z", "U", "Z"), ("vu", "vz")

# What each export that is not yet released holds, by its private_data.
LIVE = {}
TICKETS = itertools.count(1)


def width_of(form):
    """Of a type that has one buffer of whole bytes; otherwise None."""
    if form.startswith("w:"):
        return int(form[2:])
    if form.startswith("d:"):
        return int([*form.split(","), 128][2]) // 8
    if form.startswith("t"):
        return 4 if form in NARROW_TIMES else 16 if form == "tin" else 8
    return next((width for forms, width in WIDTHS.items() if form in list(forms)), None)


def dtype_of(form):
    return f"<{'u' if form.isupper() else 'i'}{width_of(form)}"


def has_bitmap(form):
    return form not in ("n", "+r") and not form.startswith("+u")


def type_ids_of(form):
    return [int(it) for it in form[4:].split(",")]


def releaser(kind):
    def release(address):
        found = kind.from_address(address)
        found.release = None
        LIVE.pop(found.private_data, None)

    return c_structs.Release(release)


RELEASERS = {kind: releaser(kind) for kind in (c_structs.Schema, c_structs.Array)}


def link(made, children, dictionary, held):
    made.n_children = len(children)
    made.children = pointers([*map(c.addressof, children)], held)
    made.dictionary = dictionary and c.addressof(dictionary)
    made.release = c.cast(RELEASERS[type(made)], c.c_void_p)
    held.append(made)
    return made


def dictionary_of(found):
    return found.dictionary and type(found).from_address(found.dictionary)


@dataclass(frozen=True)
class Field:
    format: str
    name: str = ""
    children: tuple = ()
    dictionary: "Field | None" = None
    metadata: tuple = ()
    flags: int = NULLABLE

    def named(self, name):
        return replace(self, name=name)

    def decoded(self):
        """The type of the values of a dictionary or of runs."""
        inner = self.children[1] if self.format == "+r" else self.dictionary
        return inner.decoded() if inner else self

    def to_struct(self, held):
        texts = [struct.pack("i", len(it)) + it for pair in self.metadata for it in pair]
        metadata = struct.pack("i", len(self.metadata)) + b"".join(texts) if texts else None
        made = c_structs.Schema(self.format.encode(), self.name.encode(), metadata, self.flags)
        children = [child.to_struct(held) for child in self.children]
        return link(made, children, self.dictionary and self.dictionary.to_struct(held), held)


def read_metadata(address):
    texts, at = [], address + 4
    for _ in range(2 * c.c_int32.from_address(address).value):
        texts.append(c.string_at(at + 4, c.c_int32.from_address(at).value))
        at += 4 + len(texts[-1])
    return tuple(zip(texts[::2], texts[1::2], strict=True))


def read_field(schema):
    metadata = c.c_void_p.from_buffer(schema, c_structs.Schema.metadata.offset).value
    return Field(
        schema.format.decode(),
        (schema.name or b"").decode(),
        tuple(map(read_field, children_of(schema))),
        schema.dictionary and read_field(dictionary_of(schema)),
        read_metadata(metadata) if metadata else (),
        schema.flags,
    )


def on_host(data, skew, held):
    """The copy ends where its allocation does, so that a sanitizer sees a read past it."""
    held.append(np.frombuffer(bytes(skew) + data, np.uint8).copy())
    return held[-1].ctypes.data + skew


@dataclass
class Array:
    field: Field
    length: int
    buffers: list
    children: list = ()
    dictionary: "Array | None" = None
    offset: int = 0
    null_count: int = -1
    skew: int = 0  # How far its buffers are from being aligned, once exported.

    def __len__(self):
        return self.length

    def __bool__(self):
        return True

    def slice(self, start, length):
        return replace(self, offset=self.offset + start, length=length, null_count=-1)

    def column(self, name):
        (found,) = (child for child in self.children if child.field.name == name)
        return found.slice(self.offset, self.length)

    def walk(self):
        yield self
        for inner in [*self.children, *[self.dictionary] * bool(self.dictionary)]:
            yield from inner.walk()

    def to_struct(self, held, place):
        form, nulls = self.field.format, self.null_count
        if not has_bitmap(form) or not self.buffers or self.buffers[0] is None:
            nulls = self.length if form == "n" else max(nulls, 0)
        addresses = [None if it is None else place(it, self.skew, held) for it in self.buffers]
        made = c_structs.Array(self.length, nulls, self.offset, len(addresses))
        made.buffers = pointers(addresses, held)
        children = [child.to_struct(held, place) for child in self.children]
        dictionary = self.dictionary and self.dictionary.to_struct(held, place)
        return link(made, children, dictionary, held)

    def export(self, place=on_host, gpu_memory=None):
        """`place` gives each buffer its address. The schema lasts as long as the array."""
        array = self.to_struct(held := [gpu_memory], place)
        array.private_data = next(TICKETS)
        LIVE[array.private_data] = held
        return c_structs.capsules(self.field.to_struct(held), array, gpu_memory is not None, held)

    def __arrow_c_device_array__(self, requested_schema=None):
        return self.export()


def batch_of(columns, metadata=(), length=None):
    field = Field("+s", "", tuple(it.field for it in columns), None, metadata, 0)
    return Array(field, len(columns[0]) if length is None else length, [None], list(columns))


def read_array(field, found):
    """Copies an array that is in host memory."""
    form, end = field.format, found.offset + found.length
    addresses = addresses_at(found.buffers, found.n_buffers)
    sizes = [(end + 7) // 8] * has_bitmap(form)
    if form == "b":
        sizes *= 2
    elif width_of(form) is not None:
        sizes += [end * width_of(form)]
    elif form in VIEWS:
        count = len(addresses) - 3
        sizes += [16 * end, *struct.unpack(f"{count}q", c.string_at(addresses[-1], 8 * count))]
        sizes += [8 * count]
    elif form.startswith("+u"):
        sizes += [end, 4 * end][: 1 + (form[2] == "d")]
    elif form in OFFSETS:
        width = np.dtype(OFFSETS[form]).itemsize
        sizes += [end * width] * 2 if form.startswith("+v") else [(end + 1) * width]
        if form in TEXTS:
            sizes += [int.from_bytes(c.string_at(addresses[1] + end * width, width), "little")]
    buffers = [
        c.string_at(at, size) if at else None if i == 0 and has_bitmap(form) else b""
        for i, (at, size) in enumerate(zip(addresses, sizes, strict=True))
    ]
    children = [read_array(*it) for it in zip(field.children, children_of(found), strict=True)]
    dictionary = field.dictionary and read_array(field.dictionary, dictionary_of(found))
    return Array(field, found.length, buffers, children, dictionary, found.offset, found.null_count)


def field_of(producer):
    return read_field(c_structs.schema_of(producer))


def array_of(batch):
    """Of one of pyarrow's batches, or one of MGI's in host memory."""
    schema, array = c_structs.structs_of(batch)
    return read_array(read_field(schema), array)


def bits_of(data, offset, length):
    return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[offset : offset + length]


def levels_of(schema, array):
    """Each array of a tree, with its schema."""
    yield schema, array
    for pair in zip(children_of(schema), children_of(array), strict=True):
        yield from levels_of(*pair)
    if schema.dictionary:
        yield from levels_of(dictionary_of(schema), dictionary_of(array))


def count_nulls(schema, array):
    """What the null_count of an array in host memory must be."""
    form = schema.format.decode()
    if not has_bitmap(form):
        return array.length if form == "n" else 0
    bitmap = c.c_void_p.from_address(array.buffers).value
    if not bitmap:
        return 0
    data = c.string_at(bitmap, (array.offset + array.length + 7) // 8)
    return array.length - np.count_nonzero(bits_of(data, array.offset, array.length))


Choice = namedtuple("Choice", "type_id value")


def is_null(value):
    return is_null(value.value) if isinstance(value, Choice) else value is None


def view_of(view, buffers):
    length, _, index, start = struct.unpack("iiii", view)
    return view[4 : 4 + length] if length <= 12 else buffers[index][start : start + length]


def reader_of(array):
    """Gives the value in a slot that is not NULL."""
    form, buffers = array.field.format, array.buffers
    inner = [values_of(child) for child in array.children]
    if array.dictionary:
        entries = values_of(array.dictionary)
        indices = np.frombuffer(buffers[1], dtype_of(form)).tolist()
        return lambda i: entries[indices[i]]
    if (width := width_of(form)) is not None:
        return lambda i: buffers[1][i * width : (i + 1) * width]
    if form == "n":
        return lambda i: None
    if form == "b":
        return lambda i: bytes([buffers[1][i // 8] >> i % 8 & 1])
    if form in VIEWS:
        return lambda i: view_of(buffers[1][16 * i : 16 * i + 16], buffers[2:-1])
    if form == "+s":
        return lambda i: tuple(column[i] for column in inner)
    if form.startswith("+w"):
        size = int(form[3:])
        return lambda i: tuple(inner[0][i * size : (i + 1) * size])
    if form == "+r":
        ends = [int.from_bytes(it, "little") for it in inner[0]]
        runs = np.searchsorted(ends, np.arange(array.offset + array.length), "right").tolist()
        return lambda i: inner[1][runs[i]]
    if form.startswith("+u"):
        members = dict(zip(type_ids_of(form), inner, strict=True))
        slots = np.frombuffer(buffers[1], "<i4") if form[2] == "d" else range(len(buffers[0]))
        return lambda i: Choice(buffers[0][i], members[buffers[0][i]][slots[i]])
    starts = np.frombuffer(buffers[1], OFFSETS[form]).tolist()
    if form in TEXTS:
        return lambda i: buffers[2][starts[i] : starts[i + 1]]
    if form.startswith("+v"):
        sizes = np.frombuffer(buffers[2], OFFSETS[form]).tolist()
        return lambda i: tuple(inner[0][starts[i] : starts[i] + sizes[i]])
    return lambda i: tuple(inner[0][starts[i] : starts[i + 1]])


def values_of(array):
    """Bytes for a type with no children, and tuples for the others. Encodings leave no trace."""
    read, slots = reader_of(array), range(array.offset, array.offset + array.length)
    if not has_bitmap(array.field.format) or array.buffers[0] is None:
        return list(map(read, slots))
    valid = bits_of(array.buffers[0], array.offset, array.length).tolist()
    return [read(i) if is_valid else None for i, is_valid in zip(slots, valid, strict=True)]


def rows_in(batches):
    return [row for batch in batches for row in values_of(batch)]

"""Random Arrow types, and arrays of them in every layout that the format allows."""

import itertools
import math
import struct
from dataclasses import replace

import numpy as np
from c_data import (
    OFFSETS,
    TEXTS,
    VIEWS,
    Array,
    Field,
    batch_of,
    bits_of,
    dtype_of,
    type_ids_of,
    width_of,
)
from operators_rig import Side

INTEGERS = list("cCsSiIlL")
FLOATS = {"e": "e", "f": "f", "g": "d"}  # With their codes for `struct`.
DECIMALS = ["d:7,1,32", "d:15,2,64", "d:30,4", "d:70,9,256"]
TIMES = ["tdD", "tdm", "tts", "ttm", "ttu", "ttn", "tss:", "tsu:UTC", "tsn:Asia/Tokyo", "tDm"]
STRINGS = [*TEXTS, *VIEWS]
ORDERED_TYPES = ["b", *INTEGERS, *FLOATS, *DECIMALS, *TIMES, *STRINGS, "w:3", "w:16", "w:41"]
FLAT_TYPES = [*ORDERED_TYPES, "n", "tiM", "tiD", "tin"]
NESTINGS = ["+l", "+L", "+vl", "+vL", "+w", "+s", "+m", "+us", "+ud", "+r", "dictionary"]
TICKS = {"s": 1, "m": 10**3, "u": 10**6, "n": 10**9}
EXTENSION = ((b"ARROW:extension:name", b"test.thing"), (b"ARROW:extension:metadata", b"\0\1"))


def dictionary(values, indices="i"):
    return Field(indices, dictionary=values)


def runs(values, ends="i"):
    return Field("+r", children=(Field(ends, "run_ends", flags=0), values.named("values")))


def nested(form, *children):
    return Field(form, children=tuple(it.named(f"m{i}") for i, it in enumerate(children)))


def map_of(key, value):
    entry = replace(key, name="key", flags=0), value.named("value")
    return Field("+m", children=(Field("+s", "entries", entry, flags=0),))


def decorated(rng, field):
    return replace(field, metadata=rng.choice([(), (), (), EXTENSION, ((b"unit", b""),)]))


def random_key_type(rng, form):
    field = Field(form)
    encodings = [dictionary(field, rng.choice(INTEGERS)), runs(field, rng.choice("sil"))]
    return decorated(rng, rng.choice([field, field, field, *encodings]))


def random_type(rng, depth, form=None):
    form = form or rng.choice(NESTINGS if depth > 1 and rng.random() < 0.7 else FLAT_TYPES)
    if form not in NESTINGS:
        return decorated(rng, Field(form))
    inner = [random_type(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    # Arrow's libraries take no encoding right inside another.
    bare = inner[0] if inner[0].decoded() is inner[0] else nested("+s", inner[0])
    if form == "dictionary":
        field = dictionary(replace(bare, metadata=()), rng.choice(INTEGERS))
    elif form == "+r":
        field = runs(bare, rng.choice("sil"))
    elif form == "+m":
        field = map_of(Field(rng.choice(["u", "i", "vu"])), inner[0])
    elif form == "+s":
        field = nested(form, *inner[: rng.choice([0, 3, 3, 3, 3])])
    elif form.startswith("+u"):
        field = nested(f"{form}:{','.join(map(str, rng.sample(range(128), len(inner))))}", *inner)
    else:
        field = nested(f"+w:{rng.randint(0, 3)}" if form == "+w" else form, inner[0])
    return decorated(rng, field)


def limits_of(form):
    """The least and greatest number that a type holds."""
    if form.startswith("d:"):
        most = 10 ** int(form[2:].split(",")[0]) - 1
        return -most, most
    if form.startswith("tt"):
        return 0, 86400 * TICKS[form[2]] - 1
    bits = 8 * width_of(form)
    return (0, 2**bits - 1) if form in list("CSIL") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def pack(form, number):
    if number is None:
        return None
    if form in FLOATS:
        return struct.pack(FLOATS[form], number)
    return number.to_bytes(width_of(form), "little", signed=form not in list("CSIL"))


def unpack(form, value):
    """A number, if the type has one."""
    if value is None or form in STRINGS or form.startswith("w:"):
        return value
    if form in FLOATS:
        return struct.unpack(FLOATS[form], value)[0]
    return int.from_bytes(value, "little", signed=form not in list("CSIL"))


def random_value(rng, form):
    if form in ("n", "b"):
        return None if form == "n" else bytes([rng.randint(0, 1)])
    if form in STRINGS:
        length = rng.choice([0, 1, 4, 7, 8, 12, 13, 15, 16, 31, 32, 33, rng.randint(0, 300)])
        letters = b"ab" if "u" in form.lower() else b"\0\xff"
        return letters[:1] * (length - 3) + bytes(rng.choices(letters, k=min(length, 3)))
    if form.startswith("w:"):
        return bytes(rng.choices(b"\0\xff", k=width_of(form)))
    if form in FLOATS:
        rare = [0.0, -0.0, math.inf, math.nan, -math.nan]
        return pack(form, rng.choice(rare) if rng.random() < 0.2 else rng.randint(-999, 999) / 8)
    low, high = limits_of(form)
    number = rng.choice([low, high, 0, 1]) if rng.random() < 0.2 else rng.randint(low, high)
    return pack(form, int(number / 86400000) // 2 * 86400000 if form == "tdm" else number)


def bitmap_of(flags):
    return np.packbits(np.array(flags, bool), bitorder="little").tobytes()


def numbers_in(dtype, numbers):
    return np.array(list(numbers), dtype).tobytes()


def view_buffers(rng, values):
    data, views = [bytearray() for _ in range(rng.randint(1, 3))], []
    for value in values:
        if value is None:
            views.append(rng.randbytes(16))
        elif len(value) <= 12:
            views.append(struct.pack("i12s", len(value), value))
        else:
            own = data[index := rng.randrange(len(data))]
            if value not in own:
                own += value + rng.randbytes(rng.randint(0, 2))
            views.append(struct.pack("i4sii", len(value), value, index, own.index(value)))
    data = data if any(data) else []
    return [b"".join(views), *map(bytes, data), numbers_in("<i8", map(len, data))]


def flat_array(rng, field, values):
    """Has garbage under its NULLs."""
    form = field.format
    if form == "n":
        return Array(field, len(values), [])
    if form == "b":
        buffers = [bitmap_of([rng.random() < 0.5 if it is None else it[0] for it in values])]
    elif form in VIEWS:
        buffers = view_buffers(rng, values)
    elif form in TEXTS:
        texts = [b"\xfe" * rng.randint(0, 3) if it is None else it for it in [None, *values]]
        buffers = [numbers_in(OFFSETS[form], itertools.accumulate(map(len, texts)))]
        buffers += [b"".join(texts)]
    else:
        buffers = [b"".join(rng.randbytes(width_of(form)) if it is None else it for it in values)]
    bitmap = bitmap_of([it is not None for it in values]) if None in values else None
    return Array(field, len(values), [bitmap, *buffers])


def number_array(rng, field, numbers):
    return flat_array(rng, field, [pack(field.format, it) for it in numbers])


def random_runs(rng, field, slots, pool):
    ends = [0]
    while ends[-1] < slots:
        ends.append(ends[-1] + rng.choice([1, 1, 2, 9]))
    skipped = rng.randint(0, 2)
    own = number_array(rng, field.children[0], [0] * skipped + ends[1:])
    values = random_array(rng, field.children[1], len(ends) - 1, pool)
    return Array(field, slots, [], [own.slice(skipped, len(ends) - 1), values])


def random_union(rng, field, slots):
    ids = type_ids_of(field.format)
    picks = rng.choices(ids, k=slots)
    buffers, lengths = [bytes(picks)], dict.fromkeys(ids, slots)
    if field.format[2] == "d":
        offsets, lengths = [], dict.fromkeys(ids, 0)
        for pick in picks:
            offsets.append(max(0, lengths[pick] + rng.choice([0, 0, 0, 1, -1])))
            lengths[pick] = offsets[-1] + 1
        buffers.append(numbers_in("<i4", offsets))
    pairs = zip(field.children, lengths.values(), strict=True)
    return Array(field, slots, buffers, [random_array(rng, *pair) for pair in pairs])


def random_parent(rng, field, slots):
    """A struct or a list, with no NULLs. Its children may be longer than it needs."""
    form, buffers, needed = field.format, [], slots
    sizes = rng.choices([0, 1, 2, 3, 40], [30, 30, 20, 10, 0.3], k=slots)
    if form.startswith("+w"):
        needed = slots * int(form[3:])
    elif form.startswith("+v"):
        needed = max([slots, *sizes])
        starts = [rng.randint(0, needed - size) for size in sizes]
        buffers = [numbers_in(OFFSETS[form], it) for it in (starts, sizes)]
    elif form != "+s":
        ends = list(itertools.accumulate(sizes, initial=rng.choice([0, 0, 5])))
        buffers, needed = [numbers_in(OFFSETS[form], ends)], ends[-1]
    children = [random_array(rng, it, needed + rng.choice([0, 0, 2])) for it in field.children]
    return Array(field, slots, [None, *buffers], children)


def random_array(rng, field, length, pool=None):
    """It may be a slice, and unaligned, at every level. A key's values come from `pool`."""
    form, offset = field.format, rng.choice([0, 0, 1, 8, 13])
    slots = offset + length + rng.choice([0, 0, 3])
    share = rng.choice([0, 0, 0.1, 0.1, 0.7]) if field.flags else 0
    valid = [rng.random() >= share for _ in range(slots)]
    if field.dictionary:
        entries = random_array(rng, field.dictionary, rng.choice([1, 4, 30]), pool)
        indices = [pack(form, rng.randrange(len(entries))) if it else None for it in valid]
        array = replace(flat_array(rng, field, indices), dictionary=entries)
    elif form == "+r":
        array = random_runs(rng, field, slots, pool)
    elif form.startswith("+u"):
        array = random_union(rng, field, slots)
    elif form.startswith("+"):
        array = random_parent(rng, field, slots)
        array.buffers[0] = bitmap_of(valid) if share else None
    else:
        pool = pool or [random_value(rng, form) for _ in range(min(slots, 20))]
        array = flat_array(rng, field, [rng.choice(pool) if it else None for it in valid])
    array = replace(array.slice(offset, length), skew=rng.choice([0, 0, 0, 1, 4, 7]))
    if array.buffers and array.buffers[0] and form[:2] != "+u" and rng.random() < 0.5:
        array.null_count = length - int(bits_of(array.buffers[0], offset, length).sum())
    return array


def row_numbers(first, count, name="row"):
    data = numbers_in(dtype_of("l"), range(first, first + count))
    return Array(Field("l", name), count, [None, data])


def random_side(rng, size, fields, keys, rows, pools=None):
    """Gives a side of about `rows` rows, and its batches. The first column numbers the rows."""
    metadata = rng.choice([(), ((b"origin", b"test"), (b"", b"\xff\0"))])
    firsts = itertools.count(0, 10**6)

    def batch(length):
        skipped = rng.choice([0, 0, 3])
        total = skipped + length
        columns = [random_array(rng, it, total, (pools or {}).get(it.name)) for it in fields]
        return batch_of([row_numbers(next(firsts), total), *columns], metadata).slice(
            skipped, length
        )

    def length(batches):
        return rng.randint(0, 2 * -(-rows // batches)) * (rng.random() < 0.9)

    on_host = rng.random() < 0.4
    if rng.random() < 0.5:
        batches = [batch(length(size)) for _ in range(size)]
        return Side(batches, keys, on_host=on_host), batches
    parts = [[batch(length(2 * size)) for _ in range(rng.randint(0, 3))] for _ in range(size)]
    empty = batch(0)
    side = Side([it or [empty] for it in parts], keys, schema=empty.field, on_host=on_host)
    return side, [it for part in parts for it in part]


def schema_of(side):
    return side.schema or side.parts[0].field

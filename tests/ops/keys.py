"""How docs/operators.md says that keys are hashed and ordered, on the values of c_data."""

import math

import numpy as np
from c_data import width_of
from layouts import FLOATS, STRINGS, unpack

MASK = 2**64 - 1


def mix(key):
    x = (key + 0x9E3779B97F4A7C15) & MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def mix_all(keys):
    return mix(keys.astype(np.uint64))


def canonical(field, value):
    """Floats have one zero and one NaN."""
    form = field.decoded().format
    if form not in FLOATS or value is None:
        return value
    if math.isnan(number := unpack(form, value)):
        return b"\xff" * (len(value) - 1) + b"\x7f"
    return value if number else bytes(len(value))


def words_of(field, value):
    form, value = field.decoded().format, canonical(field, value) or b""
    if form in STRINGS or form.startswith("w:"):
        word = mix(len(value))
        for at in range(0, len(value), 8):
            word = mix(word ^ int.from_bytes(value[at : at + 8], "little"))
        return [word]
    number = int.from_bytes(value, "little", signed=form not in [*"CSIL", *FLOATS])
    return [number >> 8 * at & MASK for at in range(0, width_of(form) or 1, 8)]


def hash_partition(fields, values, partitions):
    hashed = 0
    for pair in zip(fields, values, strict=True):
        for word in words_of(*pair):
            hashed = mix(hashed ^ word)
    return (hashed >> 32) * partitions >> 32


def rank_of(field, value):
    """NULL comes first, and NaN last."""
    it = unpack(field.decoded().format, value)
    return (0, 0) if it is None else (2, 0) if it != it else (1, it)

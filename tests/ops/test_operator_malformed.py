"""A malformed array gets an error that names its column, on every rank."""

import random
import struct
from collections import Counter
from dataclasses import replace

import pytest
from c_data import Array, Field, batch_of, rows_in
from layouts import dictionary, flat_array, nested, number_array, numbers_in, row_numbers, runs
from operators_rig import Side, fails

from mgi import InvalidError

RNG = random.Random(0)


def int32(*numbers):
    return numbers_in("<i4", numbers)


def int64(*numbers):
    return numbers_in("<i8", numbers)


def ints(count):
    return number_array(RNG, Field("i", "m0"), range(count))


def parent(form, buffers, *children):
    return Array(nested(form, *(it.field for it in children)), 3, buffers, children)


def text(form, offsets):
    return Array(Field(form), 3, [None, offsets, b"abcd"])


def coded(form, *indices):
    entries = flat_array(RNG, Field("u"), [b"a", b"b"])
    return replace(number_array(RNG, dictionary(entries.field, form), indices), dictionary=entries)


def view(length=13, index=0, start=3):
    views = bytes(32) + struct.pack("i4sii", length, b"aaaa", index, start)
    return Array(Field("vu"), 3, [None, views, b"a" * 16, int64(16)])


def run(*ends, values=3):
    field = runs(Field("i"))
    return Array(field, 3, [], [number_array(RNG, field.children[0], ends), ints(values)])


def sparse(ids, length=3):
    return parent("+us:2,5", [bytes(ids)], ints(3), ints(length))


def dense(ids, *offsets):
    return parent("+ud:2,5", [bytes(ids), int32(*offsets)], ints(1), ints(2))


def listed(*offsets):
    return parent("+l", [None, int32(*offsets)], ints(4))


def list_view(starts, sizes):
    return parent("+vl", [None, int32(*starts), int32(*sizes)], ints(4))


TEXT, LIST, STRUCT = text("u", int32(0, 1, 3, 4)), listed(0, 1, 3, 4), parent("+s", [None], ints(3))
LIST_VIEW, DENSE = list_view((2, 0, 1), (2, 4, 0)), dense([5, 2, 5], 0, 0, 1)
# A sound array of three rows, and a malformed one of the same type.
CASES = {
    "too-few-buffers": (TEXT, replace(TEXT, buffers=TEXT.buffers[:2])),
    "too-many-buffers": (ints(3), replace(ints(3), buffers=[None, int32(0, 1, 2), b"?"])),
    "no-values": (ints(3), replace(ints(3), buffers=[None, None])),
    "no-bitmap": (ints(3), replace(ints(3), null_count=1)),
    "negative-offset": (ints(3), replace(ints(3), offset=-1)),
    "too-few-children": (STRUCT, replace(STRUCT, children=[])),
    "too-many-children": (LIST, replace(LIST, children=[ints(4), ints(4)])),
    "no-dictionary": (coded("i", 0, 1, 0), replace(coded("i", 0, 1, 0), dictionary=None)),
    "short-column": (ints(3), ints(2)),
    "short-member": (STRUCT, parent("+s", [None], ints(2))),
    "short-fixed-list": (parent("+w:2", [None], ints(6)), parent("+w:2", [None], ints(5))),
    "short-union-member": (sparse([2, 5, 5]), sparse([2, 5, 5], 2)),
    "short-run-values": (run(1, 2, 3), run(1, 2, 3, values=2)),
    "string-offsets-fall": (TEXT, text("u", int32(0, 3, 1, 4))),
    "string-offset-negative": (TEXT, text("u", int32(-9, 1, 3, 4))),
    "string-offset-past-the-last": (TEXT, text("u", int32(0, 2**30, 2**30, 4))),
    "large-offsets-fall": (text("Z", int64(0, 1, 3, 4)), text("Z", int64(0, 2**32 + 1, 3, 4))),
    "list-offsets-fall": (LIST, listed(0, 3, 1, 4)),
    "list-offset-negative": (LIST, listed(-1, 1, 3, 4)),
    "list-past-its-child": (LIST, listed(0, 1, 3, 5)),
    "list-view-past-its-child": (LIST_VIEW, list_view((3, 0, 1), (2, 4, 0))),
    "list-view-size-negative": (LIST_VIEW, list_view((2, 0, 1), (2, -1, 0))),
    "index-too-high": (coded("C", 0, 1, 0), coded("C", 0, 2, 0)),
    "index-negative": (coded("s", 0, 1, 0), coded("s", 0, 1, -1)),
    "index-huge": (coded("l", 0, 1, 0), coded("l", 2**32, 1, 0)),
    "view-of-no-buffer": (view(), view(index=1)),
    "view-past-its-buffer": (view(), view(start=4)),
    "view-before-its-buffer": (view(), view(start=-1)),
    "view-length-negative": (view(), view(length=-1)),
    "type-id-unknown": (sparse([2, 5, 5]), sparse([2, 3, 5])),
    "type-id-negative": (DENSE, dense([5, 200, 5], 0, 0, 1)),
    "union-offset-too-high": (DENSE, dense([5, 2, 5], 0, 1, 1)),
    "union-offset-negative": (DENSE, dense([5, 2, 5], -1, 0, 1)),
    "run-ends-fall": (run(1, 2, 3), run(2, 1, 3)),
    "runs-end-early": (run(1, 2, 3), run(1, 2)),
}
FLAT = [name for name, (good, _) in CASES.items() if good.field.decoded().format[0] != "+"]


def sides_of(rig, name, wrap=lambda column: column, **more):
    """A sound side, and one whose last endpoint has the fault."""
    good, bad = (
        batch_of([row_numbers(0, 3), replace(it, field=it.field.named("odd"))])
        for it in map(wrap, CASES[name])
    )
    return Side([good] * rig.size, ["row"], **more), Side(
        [good] * (rig.size - 1) + [bad], ["row"], **more
    )


def assert_still_works(rig, side):
    assert Counter(rows_in(rig.shuffle(side).every())) == Counter(rows_in(side.parts))


@pytest.mark.parametrize("name", CASES)
def test_a_malformed_payload_is_refused(rig, name):
    good, bad = sides_of(rig, name)
    fails(InvalidError, "'odd'", rig.shuffle, bad)
    fails(InvalidError, "'odd'", rig.join, "inner", bad, good, strategy="broadcast")
    fails(InvalidError, "'odd'", rig.join, "left", good, bad, strategy="shuffle")
    assert_still_works(rig, good)


@pytest.mark.parametrize("name", CASES)
def test_a_fault_inside_a_later_host_batch_is_refused(rig, name):
    good, bad = sides_of(rig, name, lambda column: parent("+s", [None], ints(3), column))
    parts = list(zip(good.parts, bad.parts, strict=True))
    fails(
        InvalidError,
        "'odd'",
        rig.shuffle,
        Side(parts, ["row"], schema=parts[0][0].field, on_host=True),
    )
    assert_still_works(rig, good)


@pytest.mark.parametrize("name", FLAT)
def test_a_malformed_key_is_refused(rig, name):
    good, bad = sides_of(rig, name)
    good.keys = bad.keys = ["odd"]
    fails(InvalidError, "'odd'", rig.shuffle, bad)
    fails(InvalidError, "'odd'", rig.group_by, bad, [])
    fails(InvalidError, "'odd'", rig.join, "semi", good, bad)
    assert_still_works(rig, good)

"""Outer joins, NULL keys, and keys whose types differ."""

import math
import random
from collections import Counter
from fractions import Fraction

import pyarrow as pa
import pytest
from c_data import NULLABLE, Array, Field, batch_of, rows_in, values_of
from layouts import (
    FLOATS,
    STRINGS,
    TICKS,
    dictionary,
    flat_array,
    limits_of,
    pack,
    random_array,
    row_numbers,
    runs,
    unpack,
)
from operators_rig import JOINS, Side, fails
from tables import assert_same, evenly, matching_of, sql, whole

from mgi import InvalidError

COMPARABLE = """
    c C, c L, s I, i l, I i, l L, C L, S l,
    d:7,1,32 d:15,2,64, d:15,2 d:15,2,64, d:38,0 d:38,20, d:38,38 d:18,0,64, d:9,-2 d:20,3,
    d:76,0,256 d:76,40,256, d:38,4 d:60,30,256, d:15,2 i, d:38,30 l, d:20,0 L, d:76,70,256 c,
    e f, e g, f g, f i, g l, g L, e c,
    tdD tdm, tdD tss:, tdD tsn:UTC, tdm tsu:, tss: tsn:, tsm:UTC tsu:Asia/Tokyo, tsn: tsn:+01:00,
    tts ttm, tts ttn, ttm ttu, tDs tDn, tDm tDu,
"""
PAIRS = list(zip(*[iter(it.rstrip(",") for it in COMPARABLE.split())] * 2, strict=True))


def unit_of(form):
    """What one step of an exact type is worth, in ones or in seconds."""
    if form.startswith("d:"):
        return Fraction(10) ** -int(form.split(",")[1])
    if form.startswith("t"):
        return Fraction(86400) if form == "tdD" else Fraction(1, TICKS[form[2]])
    return Fraction(1)


def landmarks(form):
    """Values at the ends of a type, and those that equal them if a conversion wraps or rounds."""
    if form in FLOATS:
        return [Fraction(1, 2), Fraction(0.1), *(2**n + i for n in (11, 24, 53) for i in (0, 1))]
    steps = [*limits_of(form), 0, 1, -1, 7, 1000, 2**8 + 1, 2**32 + 1, 2**64 + 1, 2**128 + 1]
    return [it * unit_of(form) for it in steps]


def values_near(form, numbers):
    if form in FLOATS:
        most = {"e": 65504, "f": 1e38, "g": 1e300}[form]
        rare = [-0.0, math.inf, math.nan]
        return [pack(form, it) for it in [*(float(it) for it in numbers if abs(it) <= most), *rare]]
    (low, high), step = limits_of(form), 86400000 if form == "tdm" else 1
    steps = {math.floor(it / unit_of(form)) // step * step for it in numbers}
    wrapped = {(it - low) % 2 ** (high - low).bit_length() + low for it in steps if step == 1}
    return [pack(form, it) for it in sorted(steps | wrapped) if low <= it <= high]


def meaning_of(form, value, as_double):
    number = unpack(form, value)
    if number is None or not as_double:
        return number and number * unit_of(form)
    return "NaN" if math.isnan(number) else float(number)


def side_of(rig, column):
    batch, size = batch_of([row_numbers(0, len(column)), column]), rig.size
    ends = [len(batch) * i // size for i in range(size + 1)]
    parts = [batch.slice(ends[i], ends[i + 1] - ends[i]) for i in range(size)]
    return Side(parts, ["k"], ["row", "k"])


def assert_joins(rig, columns, meanings, nulls_equal=False):
    """Each is the probe side once. Keys keep their own types and values in the output."""
    for order, kind, strategy in [((0, 1), "full", "shuffle"), ((1, 0), "left", "broadcast")]:
        sides = [side_of(rig, columns[i]) for i in order]
        probe, build = (
            list(zip(rows_in(side.parts), meanings[i], strict=True))
            for side, i in zip(sides, order, strict=True)
        )
        pairs = [
            (p, b) for p, x in probe for b, y in build if x == y and (nulls_equal or x is not None)
        ]
        wanted = [p + b for p, b in pairs]
        wanted += [(*p, None, None) for p, _ in probe if p not in dict(pairs)]
        matched = {b for _, b in pairs}
        wanted += [(None, None, *b) for b, _ in build if b not in matched and kind == "full"]
        got = rig.join(kind, *sides, strategy=strategy, nulls_equal=nulls_equal).every()
        assert [it.named("k") for it in got[0].field.children[1::2]] == [
            columns[i].field for i in order
        ]
        assert Counter(rows_in(got)) == Counter(wanted)


@pytest.mark.parametrize("forms", PAIRS, ids="=".join)
def test_numbers_and_times_of_other_types_match_by_value(rig, forms):
    rng, as_double = random.Random(0), any(it in FLOATS for it in forms)
    numbers = [0, 1, -1, 86400, -86400, *landmarks(forms[0]), *landmarks(forms[1])]
    values = {form: [None, *values_near(form, numbers)] for form in forms}
    columns = [flat_array(rng, Field(form, "k"), values[form]) for form in forms]
    meanings = [[meaning_of(form, it, as_double) for it in values[form]] for form in forms]
    assert len(set(meanings[0]) & set(meanings[1])) > 1
    assert_joins(rig, columns, meanings, nulls_equal=PAIRS.index(forms) % 2)


@pytest.mark.parametrize(
    "fields",
    [
        (Field("u"), Field("U")),
        (Field("u"), Field("vu")),
        (Field("vu"), dictionary(Field("U"), "C")),
        (dictionary(Field("vu"), "l"), runs(Field("u"), "s")),
        (Field("Z"), Field("vz")),
        (Field("z"), Field("w:13")),
        (Field("w:13"), Field("w:3")),
    ],
    ids=["large", "view", "dictionary", "runs", "binary", "fixed", "two-fixed"],
)
def test_strings_match_in_any_encoding(rig, fields):
    rng = random.Random(0)
    texts = [
        b"",
        b"\0",
        b"abc",
        b"a" * 12,
        b"a" * 13,
        b"a" * 12 + b"b",
        b"a" * 40,
        b"a" * 39 + b"b",
    ]
    pools = [
        texts if form in STRINGS else [it for it in texts if len(it) == int(form[2:])]
        for form in (field.decoded().format for field in fields)
    ]
    columns = [
        random_array(rng, it.named("k"), 40, pool) for it, pool in zip(fields, pools, strict=True)
    ]
    assert_joins(rig, columns, [values_of(it) for it in columns])


@pytest.mark.parametrize("form", ["n", "l", "g", "vu", "d:70,9,256", "tin"])
@pytest.mark.parametrize("nulls_equal", [False, True])
def test_the_null_type_joins_with_any_key(rig, form, nulls_equal):
    rng = random.Random(0)
    zero = None if form == "n" else b"" if form == "vu" else pack(form, 0)
    values = [[None] * 3, [zero, None, zero, None]]
    columns = [
        flat_array(rng, Field(it, "k"), own) for it, own in zip(("n", form), values, strict=True)
    ]
    assert_joins(rig, columns, values, nulls_equal)


@pytest.mark.parametrize(
    "forms", [("l", "u"), ("tsu:", "l"), ("ttu", "tDu"), ("tdD", "tts"), ("tiM", "i")], ids="=".join
)
def test_keys_that_cannot_be_compared_are_refused(rig, forms):
    rng = random.Random(0)
    sides = [side_of(rig, random_array(rng, Field(it, "k"), 4)) for it in forms]
    words = f"left key 'k' has format '{forms[0]}', and right key 'k' has '{forms[1]}'"
    fails(InvalidError, words, rig.join, "inner", *sides)


@pytest.fixture
def sides(rig):
    probe = evenly(rig, ["k"], k=pa.array([1, 2, 2, None, 0, 5, None]), v=pa.array(list("abcdefg")))
    return probe, evenly(rig, ["j"], j=pa.array([2, 2, 3, None, 1]), w=pa.array(range(5)))


@pytest.mark.parametrize("kind", JOINS)
@pytest.mark.parametrize("nulls_equal", [False, True])
def test_only_right_and_full_joins_give_the_build_keys_by_default(rig, sides, kind, nulls_equal):
    names = {"inner": "kvw", "left": "kvw", "semi": "kv", "anti": "kv"}.get(kind, "kvjw")
    got = rig.join(kind, *sides, nulls_equal=nulls_equal).whole()
    query = (
        f"SELECT {', '.join(names)} FROM p {kind} JOIN b ON {matching_of('k', 'j', nulls_equal)}"
    )
    assert got.column_names == list(names)
    assert_same(got, sql(query, p=whole(sides[0]), b=whole(sides[1])))


@pytest.mark.parametrize("kind", ["right", "full"])
def test_a_right_or_full_join_shuffles_though_asked_to_broadcast(rig, sides, kind):
    outcome = rig.join(kind, *sides, strategy="broadcast")
    assert outcome.stats.strategy == "shuffle"
    wanted = sql(f"FROM p {kind} JOIN b ON k = j", p=whole(sides[0]), b=whole(sides[1]))
    assert_same(outcome.whole(), wanted)


@pytest.mark.parametrize("kind", ["right", "full"])
def test_a_build_row_without_a_match_comes_once_after_a_whole_stream(rig, sides, kind):
    probed, schema = whole(sides[0]), whole(sides[0]).schema
    batches = probed.to_batches(1)
    for parts in ([batches] + [[]] * (rig.size - 1), [[]] * rig.size):
        got = rig.join(kind, Side(parts, ["k"], schema=schema), sides[1]).whole()
        given = pa.Table.from_batches(parts[0], schema)
        assert_same(got, sql(f"FROM p {kind} JOIN b ON k = j", p=given, b=whole(sides[1])))


def test_a_field_whose_nulls_are_not_counted_becomes_nullable(rig):
    def numbers(name, bitmap):
        return Array(Field("c", name, flags=0), 2, [bitmap, bytes([1, 2])], null_count=-1)

    batch = batch_of([numbers("k", None), numbers("v", bytes([1]))])
    for part in rig.shuffle(Side([batch] * rig.size, ["k"])).every():
        assert [it.flags for it in part.field.children] == [0, NULLABLE]


def test_a_side_that_may_be_missing_becomes_nullable(rig):
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in "kv"])
    side = Side([pa.record_batch([[1], [2]], schema)] * rig.size, ["k"], ["v"])
    for kind, wanted in [("inner", (0, 0)), ("left", (0, 1)), ("right", (1, 0)), ("full", (1, 1))]:
        assert tuple(it.nullable for it in rig.join(kind, side, side).whole().schema) == wanted

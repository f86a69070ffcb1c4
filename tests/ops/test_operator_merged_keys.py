"""A right or full join gives each key once, as SQL's USING does; and names stay apart."""

import random
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from c_data import Field, rows_in
from keys import canonical
from layouts import FLAT_TYPES, dictionary, random_key_type, random_side, random_value, runs
from operators_rig import Side, fails
from support import repeats
from tables import assert_same, budget_named_by, column, evenly, numbers, spread, sql, value, whole

from mgi import UnsupportedError

ONLY_SHAPES = ["cpu-1", "cpu-tcp", "cuda-1", "cuda-4", "cuda-mixed-tcp", "cuda-ipc"]
CODES = pa.dictionary(pa.int16(), pa.string())
# The keys of the two sides, and of the output.
KINDS = [
    (pa.int8(), pa.int64(), pa.int64()),
    (pa.int32(), pa.int16(), pa.int32()),
    (pa.uint8(), pa.uint32(), pa.uint32()),
    (pa.int8(), pa.uint8(), pa.int16()),
    (pa.uint32(), pa.int8(), pa.int64()),
    (pa.uint64(), pa.int64(), pa.decimal128(38, 0)),
    (pa.float32(), pa.float64(), pa.float64()),
    (pa.int32(), pa.float32(), pa.float64()),
    (pa.decimal128(9, 2), pa.decimal128(30, 2), pa.decimal128(30, 2)),
    (pa.decimal64(15, 2), pa.decimal128(20, 2), pa.decimal128(20, 2)),
    (pa.decimal32(7, 1), pa.decimal64(15, 3), pa.decimal64(15, 3)),
    (pa.int32(), pa.decimal64(15, 2), pa.decimal64(15, 2)),
    (pa.decimal128(15, 2), pa.uint64(), pa.decimal128(22, 2)),
    (pa.string(), pa.large_string(), pa.large_string()),
    (pa.large_string(), pa.string(), pa.large_string()),
    (pa.string_view(), pa.string(), pa.string_view()),
    (pa.string(), pa.string_view(), pa.string_view()),
    (pa.string(), pa.binary(), pa.binary()),
    (pa.large_string(), pa.binary(), pa.large_binary()),
    (CODES, pa.string(), pa.string()),
    (pa.string_view(), CODES, pa.string_view()),
    (CODES, pa.dictionary(pa.int32(), pa.string()), pa.string()),
    (pa.dictionary(pa.int16(), pa.int8()), pa.int32(), pa.int32()),
    (pa.int8(), pa.dictionary(pa.int16(), pa.int64()), pa.int64()),
]


def assert_merges(rig, rng, fields):
    """Checks keys by their bytes, on arrays in odd layouts. Gives the output's field."""
    forms = [field.decoded().format for field in fields]
    pool = [random_value(rng, forms[forms[0] == "n"]) for _ in range(12)]
    sides, keys = [], []
    for i, field in enumerate(fields):
        own = {"k": pool[4 * i : 8 + 4 * i]}
        side, batches = random_side(rng, rig.size, [field.named("k")], ["k"], 30, own)
        sides.append(side)
        keys.append({row: canonical(field, key) for row, key in rows_in(batches)})
    how, nulls_equal = rng.choice(["right", "full"]), rng.random() < 0.3
    got = rig.join(how, *sides, on="k", nulls_equal=nulls_equal).every()

    left, right = (it.items() for it in keys)
    pairs = [
        (p, x, b) for p, x in left for b, y in right if x == y and (nulls_equal or x is not None)
    ]
    matched = {row[0] for row in pairs}, {row[2] for row in pairs}
    pairs += [(p, x, None) for p, x in left if p not in matched[0] and how == "full"]
    pairs += [(None, y, b) for b, y in right if b not in matched[1]]
    assert Counter((p, canonical(fields[0], x), b) for p, x, b in rows_in(got)) == Counter(pairs)
    assert [it.name for it in got[0].field.children] == ["row", "k", "row_right"]
    return got[0].field.children[1]


@pytest.mark.parametrize("form", FLAT_TYPES)
def test_keys_of_one_type_keep_it(rig, form):
    rng = random.Random(f"{form} {rig.size}")
    field = random_key_type(rng, form)
    assert assert_merges(rig, rng, [field, field]) == field.named("k")


@pytest.mark.parametrize("form", FLAT_TYPES)
def test_keys_of_differing_encodings_give_their_values(rig, form):
    rng, plain = random.Random(f"{form} {rig.size}"), Field(form)
    fields = rng.sample([plain, dictionary(plain, "s"), dictionary(plain, "L"), runs(plain)], 2)
    wanted = fields[0] if form == "n" else plain
    assert assert_merges(rig, rng, fields) == wanted.named("k")


@pytest.mark.parametrize("null", [Field("n"), dictionary(Field("n"))], ids=["plain", "coded"])
@pytest.mark.parametrize("form", ["l", "vu", "b"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_null_type_gives_way_to_the_other_key(rig, null, form, order):
    rng = random.Random(f"{form} {order} {rig.size}")
    field = random_key_type(rng, form)
    assert assert_merges(rig, rng, [null, field][::order]) == field.named("k")


def with_keys_of(kind, side):
    def convert(part):
        if isinstance(part, list):
            return [*map(convert, part)]
        keys = part["k"].dictionary_encode() if pa.types.is_dictionary(kind) else part["k"]
        return part.set_column(1, "k", keys.cast(kind))

    schema = side.schema and side.schema.set(1, pa.field("k", kind))
    return replace(side, parts=convert(side.parts), schema=schema)


@pytest.mark.parametrize("kinds", KINDS, ids=lambda it: f"{it[0]}={it[1]}")
@pytest.mark.parametrize("seed", repeats(2))
def test_keys_of_differing_types_agree_with_duckdb(rig, kinds, seed):
    rng, (*kinds, common) = random.Random(f"{seed} {rig.size} {kinds}"), kinds
    sides, tables = [], {}
    for name, kind in zip("pb", kinds, strict=True):
        plain = kind.value_type if pa.types.is_dictionary(kind) else kind
        plain = pa.string() if plain == pa.string_view() else plain
        shared = pa.array(range(20), pa.int8()).cast(pa.string()).cast(plain).to_pylist()
        keys = column(rng, plain, 200, 0.1, [*shared, *(value(rng, plain) for _ in range(20))])
        columns = {name: pa.array(range(200)), "k": keys, "j": numbers(200, 2)}
        side, table = spread(rng, rig.size, columns, ["j", "k"], columns=[*columns])
        side.columns = side.columns if name == "p" else [name]
        sides.append(with_keys_of(kind, side))
        tables[name] = table.set_column(1, "k", table["k"].cast(common))
    how = ["full", "right"][seed % 2]
    got = rig.join(how, *sides, on=["j", "k"]).whole()
    assert got["k"].type == common
    assert_same(
        got, sql(f"SELECT p.p, k, j, b.b FROM p {how} JOIN b USING (j, k)", **tables), False
    )


@pytest.mark.parametrize("kinds", [("int32", "int64"), ("string", "large_string")], ids="=".join)
def test_merged_keys_come_in_many_batches_within_a_budget(rig, kinds):
    probe = evenly(rig, ["k"], k=numbers(12_000, 900).cast(kinds[0]), v=numbers(12_000, seed=1))
    build = evenly(rig, ["k"], k=numbers(3000, 1800, seed=2).cast(kinds[1]), w=numbers(3000))

    def join(**options):
        return rig.join("full", probe, build, on="k", **options)

    budget = budget_named_by(join)
    outcome = join(memory_limit=budget)
    assert outcome.stats.peak_bytes <= budget and len(outcome.batches[0]) > 1
    wanted = sql("FROM p FULL JOIN b USING (k)", p=whole(probe), b=whole(build))
    assert_same(outcome.whole(), wanted)


def test_merged_dictionaries_that_overflow_their_indices_take_more_batches(rig):
    def side(name):
        keys = pa.DictionaryArray.from_arrays(
            pa.array(range(120), pa.int8()), [f"{name}{i}" for i in range(120)]
        )
        return Side([pa.record_batch({"k": keys})] * rig.size, ["k"])

    got = rig.join("full", side("p"), side("b"), on="k").every()
    assert {batch["k"].type for batch in got} == {pa.dictionary(pa.int8(), pa.string())}
    wanted = {f"{name}{i}": rig.size for name in "pb" for i in range(120)}
    assert Counter(key for batch in got for key in batch["k"].to_pylist()) == wanted


@pytest.mark.parametrize(
    "kinds",
    [(pa.timestamp("s"), pa.timestamp("ns")), (pa.decimal128(38, 0), pa.decimal128(38, 20))],
    ids=["units", "scales"],
)
def test_keys_that_no_one_column_holds_are_refused(rig, kinds):
    sides = [evenly(rig, ["k"], k=pa.array([0], kind)) for kind in kinds]
    fails(UnsupportedError, "key 'k'.* cast one side", rig.join, "full", *sides, on="k")
    assert len(rig.join("left", *sides, on="k").whole()) == 1


@pytest.mark.parametrize("how", ["inner", "full"])
def test_a_suffix_is_added_until_a_name_is_free(rig, how):
    def side(first, *names):
        columns = {name: [first + i] for i, name in enumerate(names)}
        return evenly(rig, ["k"], k=[0], **columns)

    sides = side(10, "a", "b", "b%s"), side(20, "a", "a%s", "b", "c")
    got = rig.join(how, *sides, on="k", suffix="%s").whole()
    right = {"a%s%s": 20, "a%s": 21, "b%s%s": 22, "c": 23}
    assert got.to_pylist() == [{"k": 0, "a": 10, "b": 11, "b%s": 12} | right]

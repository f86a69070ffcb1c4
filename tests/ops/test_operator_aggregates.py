"""COUNT of NULLs that lie in no bitmap, distinct counts, variances, and types that are kept."""

import math
import random
import statistics
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from operators_rig import Side, fails
from tables import assert_same, evenly, numbers, sql, term_of, whole

from mgi import SumOverflowError, UnsupportedError

VARIANCES = ["variance", "stddev", "variance_pop", "stddev_pop"]
each_strategy = pytest.mark.parametrize("strategy", ["shuffle", "pre_aggregate"])
TYPE_IDS = pa.array([0, 1, 0, 1, 1], pa.int8())
# Columns of five rows, with how many are not NULL.
HIDDEN_NULLS = {
    "null": (pa.nulls(5), 0),
    "runs": (pc.run_end_encode(pa.array([1, None, None, 2, 2])), 3),
    "dictionary": (pa.DictionaryArray.from_arrays([0, 1, None, 1, 0], ["a", None]), 2),
    "sparse": (
        pa.UnionArray.from_sparse(TYPE_IDS, [pa.array([1, 2, None, 4, 5]), pa.nulls(5)]),
        1,
    ),
    "dense": (
        pa.UnionArray.from_dense(
            TYPE_IDS,
            pa.array([0, 0, 1, 1, 2], pa.int32()),
            [pa.array([None, 1]), pa.array(["a", None, "b"])],
        ),
        3,
    ),
}


@each_strategy
@pytest.mark.parametrize("name", HIDDEN_NULLS)
def test_count_skips_nulls_that_are_in_no_bitmap(rig, name, strategy):
    values, count = HIDDEN_NULLS[name]
    side = Side([pa.record_batch({"v": values})] * rig.size)
    got = rig.group_by(side, [("count", "v", "n"), ("count", None, "rows")], strategy=strategy)
    assert got.whole().to_pydict() == {"n": [count * rig.size], "rows": [5 * rig.size]}


@pytest.mark.parametrize("is_stream", [False, True], ids=["table", "stream"])
def test_nulls_count_though_their_field_says_that_it_has_none(rig, is_stream):
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in "kv"])
    full = pa.record_batch([[0, 1], [4, 5]], schema)
    holed = pa.record_batch([[0, None, 1], [None, 6, None]], schema)
    side = Side([full] * (rig.size - 1) + [holed], ["k"])
    table = whole(side)
    if is_stream:
        side = Side([[full, holed]] * rig.size, ["k"], schema=schema)
        table = pa.Table.from_batches([full, holed] * rig.size)
    table = pa.table(table.to_pydict())
    assert_same(rig.shuffle(side).whole(), table)
    aggregates = [(name, "v", name) for name in ("count", "min", "mean")]
    wanted = sql("SELECT k, count(v), min(v), mean(v) FROM t GROUP BY k", t=table)
    assert_same(rig.group_by(side, aggregates).whole(), wanted)
    assert_same(rig.join("inner", side, side).whole(), sql("FROM t JOIN t u USING (k)", t=table))


def test_a_left_joins_output_counts_its_nulls(rig):
    probe = evenly(rig, ["k"], k=pa.array(range(8)))
    build = evenly(rig, ["k"], k=pa.array([1, 4, 6]), w=pa.array([10, 11, 12]))
    assert rig.join("left", probe, build).whole()["w"].null_count == 5


@each_strategy
@pytest.mark.parametrize("keys", [[], ["k"], ["k", "s"]], ids=len)
def test_several_distinct_counts_share_a_call_with_other_aggregates(rig, keys, strategy):
    holed = pc.if_else(pc.equal(numbers(5000, 4, seed=3), 0), None, numbers(5000, 900, seed=4))
    zeros = pa.array([0.0, -0.0, math.nan, -math.nan, None] * 1000)
    texts = pc.utf8_lpad(pc.cast(numbers(5000, 70, seed=2), pa.string()), 40)
    side = evenly(rig, keys, k=numbers(5000, 30), s=texts, v=holed, z=zeros)
    aggregates = [("count_distinct", name, f"n{name}") for name in "svzk"]
    aggregates += [("sum", "v", "total"), ("count", None, "rows"), ("count_distinct", "v", "again")]
    terms = [*keys, *(term_of(function, name) for function, name, _ in aggregates)]
    wanted = sql(f"SELECT {', '.join(terms)} FROM t GROUP BY ({', '.join(keys)})", t=whole(side))
    assert_same(rig.group_by(side, aggregates, strategy=strategy).whole(), wanted)


def test_no_rows_and_no_keys_give_zero_counts_and_null_others(rig):
    side = Side([pa.record_batch({"v": [1.0], "s": ["a"]})[:0]] * rig.size)
    aggregates = [("count_distinct", "s", "n"), ("max", "s", "last")]
    got = rig.group_by(side, aggregates + [(name, "v", name) for name in VARIANCES]).whole()
    assert got.to_pylist() == [{"n": 0} | dict.fromkeys(["last", *VARIANCES])]


def variances_by_key(table):
    return {key: rest for key, *rest in zip(*table.to_pydict().values(), strict=True)}


@each_strategy
@pytest.mark.parametrize(
    "kind", [pa.float64(), pa.float32(), pa.int8(), pa.uint64(), pa.decimal128(20, 2)], ids=str
)
def test_variances_agree_with_duckdb(rig, kind, strategy):
    rng = random.Random(0)
    keys = [-1, -2, -2, -3, -3, *rng.choices(range(40), k=2000)]
    values = [7, None, None, 9, 9, *rng.choices([None, *range(100)], k=2000)]
    column = pa.array(values, pa.int8()).cast(kind)
    side = evenly(rig, ["k"], k=pa.array(keys), v=column)
    got = rig.group_by(side, [(name, "v", name) for name in VARIANCES], strategy=strategy).whole()
    terms = ", ".join(term_of(name, "v") for name in VARIANCES)
    wanted = variances_by_key(sql(f"SELECT k, {terms} FROM t GROUP BY k", t=whole(side)))
    assert got.schema.types[1:] == [pa.float64()] * 4 and len(got) == len(wanted)
    for key, own in variances_by_key(got).items():
        assert own == [it if it is None else pytest.approx(it, rel=1e-9) for it in wanted.pop(key)]


@each_strategy
@pytest.mark.parametrize("mean", [1e9, 10**12], ids=["float", "integer"])
def test_a_small_spread_around_a_huge_mean_is_kept(rig, mean, strategy):
    rng = random.Random(0)
    keys = rng.choices([-1, 0, 1], k=6000)
    values = [key * mean + rng.randint(0, 9) for key in keys]
    side = evenly(rig, ["k"], k=pa.array(keys), v=pa.array(values))
    got = rig.group_by(side, [("variance", "v", "variance")], strategy=strategy).whole()
    groups = {it: [v for k, v in zip(keys, values, strict=True) if k == it] for it in set(keys)}
    wanted = {key: [pytest.approx(statistics.variance(it), rel=1e-4)] for key, it in groups.items()}
    assert variances_by_key(got) == wanted


def test_encoded_numbers_are_summed_by_value(rig):
    values = pa.array([5, 5, None, -2, 5, 9])
    for column in (values.dictionary_encode(), pc.run_end_encode(values)):
        side = Side([pa.record_batch({"v": column})] * rig.size)
        got = rig.group_by(side, [("sum", "v", "total"), ("mean", "v", "mean")]).whole()
        assert got.to_pylist() == [{"total": 22 * rig.size, "mean": pytest.approx(4.4)}]


@each_strategy
def test_a_minimum_and_a_maximum_keep_extensions_and_metadata(rig, strategy):
    ticks = pa.opaque(pa.int64(), "ticks", "test")
    columns = {
        "id": pa.array([uuid.UUID(int=it).bytes for it in (2, 1, 2**127)], pa.uuid()),
        "ticks": pa.ExtensionArray.from_storage(ticks, pa.array([2, 1, 3])),
        "json": pa.array(["[2]", "[1]", "{}"], pa.json_()),
        "price": pa.array([Decimal(it) for it in (0, -(10**60), 10**60)], pa.decimal256(70, 2)),
    }
    fields = [pa.field(name, it.type, metadata={"of": name}) for name, it in columns.items()]
    batch = pa.record_batch(list(columns.values()), pa.schema(fields))
    for function, row in [("min", 1), ("max", 2)]:
        aggregates = [(function, name, name) for name in columns]
        got = rig.group_by(Side([batch] * rig.size), aggregates, strategy=strategy).whole()
        assert got.schema.equals(batch.schema, check_metadata=True)
        assert got.to_pylist() == batch[row : row + 1].to_pylist()


@pytest.mark.parametrize("function", ["min", "count_distinct", "variance"])
def test_a_list_can_only_be_counted(rig, function):
    side = Side([pa.record_batch({"odd": [[1]]})] * rig.size)
    fails(UnsupportedError, "'odd'", rig.group_by, side, [(function, "odd", "x")])


def sums_of(rig, kind, strategy, *groups):
    rows = [(key, it) for key, values in enumerate(groups) for it in values]
    random.Random(0).shuffle(rows)
    keys, values = zip(*rows, strict=True)
    side = evenly(rig, ["k"], k=pa.array(keys), v=pa.array(values, kind))
    got = rig.group_by(
        side, [("count", "v", "n"), ("sum", "v", "total")], strategy=strategy
    ).whole()
    assert got["total"].type == pa.int64()
    return got.sort_by("k")["total"].to_pylist()


@each_strategy
def test_a_sum_of_integers_is_exact_to_the_edges_of_an_int64(rig, strategy):
    most, least = 2**63 - 1, -(2**63)
    fitting = [[most - 1, 1], [least + 1, -1], [most, -most] * 500 + [least], [None], [None, -1]]
    assert sums_of(rig, pa.int64(), strategy, *fitting) == [most, least, least, None, -1]
    assert sums_of(rig, pa.uint64(), strategy, [most - 1, 1], [0]) == [most, 0]
    assert sums_of(rig, pa.int8(), strategy, [-128] * 999) == [-128 * 999]
    assert sums_of(rig, pa.uint32(), strategy, [2**32 - 1] * 999) == [(2**32 - 1) * 999]
    assert sums_of(rig, pa.bool_(), strategy, [True, None, False] * 300) == [300]
    for kind, values in [
        (pa.int64(), [most, 1]),
        (pa.int64(), [least, -1]),
        (pa.int64(), [least] * 4),
        (pa.uint64(), [most + 1]),
        (pa.uint64(), [2**64 - 1]),
        (pa.uint64(), [2**64 - 1, 2]),
    ]:
        fails(SumOverflowError, "'total' overflows", sums_of, rig, kind, strategy, [1], values, [2])

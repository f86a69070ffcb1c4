"""Operators at their edges: sizes, skew, memory and bad input."""

import random
import time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from keys import mix_all
from operators_rig import Side, fails, place
from tables import assert_same, assert_same_sorted, budget_named_by, evenly, numbers, sql, whole

from mgi import (
    CancelledError,
    Error,
    InvalidError,
    OutOfMemoryError,
    SumOverflowError,
    TimedOutError,
    UnsupportedError,
)

SUM = [("sum", "v", "total")]


def test_strings_longer_than_a_record_pass_through_every_operator(rig):
    rng = random.Random(1)
    long = [rng.randbytes(length) for length in (2**20 - 40, 2**20, 3 * 2**20 + 1, 70_000)]
    keys = [*long, b"", None, long[2], long[2][:-1] + b"?", b"x"]
    side = evenly(rig, ["k"], k=pa.array(keys), v=pa.array(range(9)), w=pa.array(keys[::-1]))
    table = whole(side)
    assert_same(rig.shuffle(side, partition_column="p").whole().drop(["p"]), table)
    assert_same(rig.shuffle(side, to="all").of(rig.size - 1), table)
    for strategy in ("shuffle", "pre_aggregate"):
        wanted = sql("SELECT k, sum(v) FROM t GROUP BY k", t=table)
        assert_same(rig.group_by(side, SUM, strategy=strategy).whole(), wanted)
    for strategy in ("shuffle", "broadcast"):
        wanted = sql("SELECT a.*, b.v, b.w FROM t a LEFT JOIN t b USING (k)", t=table)
        assert_same(rig.join("left", side, side, strategy=strategy).whole(), wanted)


def test_rows_with_no_columns_are_counted_and_spread(rig):
    side = Side([pa.record_batch({"v": range(1000)}).select([])] * rig.size)
    outcome = rig.shuffle(side)
    assert {len(outcome.of(endpoint)) // 20 for endpoint in range(rig.size)} <= {49, 50}
    assert (len(outcome.whole()), outcome.whole().num_columns) == (1000 * rig.size, 0)
    counted = rig.group_by(side, [("count", None, "rows")]).whole()
    assert counted.to_pydict() == {"rows": [1000 * rig.size]}


def test_a_wide_table_and_the_rarer_types_keep_their_schema(rig):
    kinds = [pa.timestamp("ns", "Asia/Tokyo"), pa.duration("s"), pa.date64(), pa.float16()]
    kinds += [pa.time32("s"), pa.decimal128(38, 0)]
    rare = {f"r{i}": pa.array([0, None, 86400000 * (i < 3)]) for i in range(len(kinds))}
    rare = {
        name: (values.cast(pa.int32()) if kind.bit_width == 32 else values).cast(kind)
        for (name, values), kind in zip(rare.items(), kinds, strict=True)
    }
    wide = {f"w{i}": pa.array([Decimal(i), None, Decimal(-i)]) for i in range(256 - len(rare))}
    batch = pa.record_batch(rare | wide)
    schema = batch.schema.set(0, batch.schema[0].with_metadata({"unit": "tick"}))
    got = rig.shuffle(Side([batch.cast(schema)] * rig.size, ["r0", "r3"])).whole()
    assert got.schema.equals(schema, check_metadata=True)
    as_text = pa.schema((name, pa.string()) for name in batch.column_names[1:])
    assert_same(
        got.drop(["r0"]).cast(as_text),
        pa.Table.from_batches([batch] * rig.size).drop(["r0"]).cast(as_text),
    )


def test_many_rows_with_few_and_many_groups(rig):
    rows = 1_200_000 * (3 if rig.has_gpu else 1) // (3 if rig.size > 1 else 1)
    for groups, strategy in [(100, "pre_aggregate"), (rows, "shuffle")]:
        side = evenly(
            rig,
            ["k"],
            k=pc.multiply(numbers(rows, groups), 2**40 + 1),
            v=numbers(rows, 2**47, seed=1),
        )
        outcome = rig.group_by(side, SUM)
        assert_same_sorted(
            outcome.whole(), sql("SELECT k, sum(v) FROM t GROUP BY k", t=whole(side))
        )
        assert outcome.stats.strategy == (strategy if rig.size > 1 else "shuffle")
        assert groups == rows or outcome.stats.sent_bytes < 100 * 32 * rig.size
    outcome = rig.shuffle(side)
    assert_same_sorted(outcome.whole(), whole(side))
    assert (outcome.stats.retries, len(outcome.batches[0])) == (0, 1)


def test_a_table_grows_when_its_keys_fool_the_sketch(rig):
    keys = np.arange(1_600_000 * rig.size)
    keys = keys[mix_all(keys) % 1024 < 64]
    side = evenly(rig, ["k"], k=pa.array(keys), v=pa.array(-keys))
    outcome = rig.group_by(side, SUM)
    assert outcome.stats.retries > 0
    assert_same_sorted(outcome.whole(), sql("SELECT k, sum(v) FROM t GROUP BY k", t=whole(side)))


def test_a_join_chooses_by_size_and_spreads_a_hot_key(rig):
    build = evenly(rig, ["k"], k=pa.array(range(100_000)), w=numbers(100_000))
    keys = pc.if_else(pc.less(numbers(200_000, 10), 7), 5, numbers(200_000, 100_000, seed=1))
    probe = evenly(rig, ["k"], k=keys)
    outcome = rig.join("inner", probe, build)
    assert_same_sorted(
        outcome.whole(), sql("FROM p JOIN b USING (k)", p=whole(probe), b=whole(build))
    )
    assert max(len(outcome.of(i)) for i in range(rig.size)) < 1.1 * 200_000 / rig.size
    assert (outcome.stats.strategy, outcome.stats.hot_keys) == ("shuffle", rig.size > 1)
    small = Side([part[:10] for part in build.parts], ["k"])
    outcome = rig.join("semi", probe, small)
    assert outcome.stats.strategy == ("broadcast" if rig.size > 1 else "shuffle")
    assert outcome.stats.sent_bytes < 10_000


def test_a_joins_output_grows_or_streams_within_the_budget(rig):
    side = evenly(rig, ["k"], k=pa.array([1, 2, 3] * 100), v=pa.array(map(str, range(300))))
    wanted = sql("SELECT a.*, b.v FROM t a JOIN t b USING (k)", t=whole(side))
    grown = rig.join("inner", side, side)
    assert grown.stats.retries == 0 and len(grown.batches[0]) == 1
    streamed = rig.join("inner", side, side, memory_limit=200_000)
    assert streamed.stats.peak_bytes <= 200_000 and len(streamed.batches[0]) > 2
    assert_same(grown.whole(), wanted)
    assert_same(streamed.whole(), wanted)


def test_too_small_a_budget_names_one_that_is_enough(rig):
    side = evenly(rig, ["k"], k=pc.cast(numbers(20_000), pa.string()), v=numbers(20_000, 2**50))
    for call in (
        lambda **options: rig.group_by(side, SUM, **options),
        lambda **options: rig.join("inner", side, side, **options),
        lambda **options: rig.join("full", side, side, **options),
    ):
        needed = budget_named_by(call)
        outcome = call(memory_limit=needed)
        assert outcome.stats.peak_bytes <= needed
        assert_same(outcome.whole(), call().whole())
    fails(
        OutOfMemoryError,
        r"needs \d+ bytes .* memory_limit is 10;",
        rig.shuffle,
        side,
        memory_limit=10,
    )


def test_sums_are_exact_or_refused(rig):
    most = Decimal("9" * 38)
    values = pa.array([most] * 5 + [most.copy_negate()] * 4, pa.decimal128(38, 0))
    assert rig.group_by(evenly(rig, [], v=values), SUM).whole()["total"].to_pylist() == [most]
    fails(
        SumOverflowError,
        "column 'total' has over 38",
        rig.group_by,
        evenly(rig, [], v=values[:2]),
        SUM,
    )


def test_sums_of_decimal256_are_unsupported(rig):
    side = evenly(rig, [], v=pa.array([Decimal(1)], pa.decimal256(50, 0)))
    fails(UnsupportedError, "column 'v'.* no sum", rig.group_by, side, SUM)


def test_4096_columns_pass_and_one_more_is_refused(rig):
    kinds = [pa.array([1, None, 3], pa.int8()), pa.array(["a", "", None]), pa.array([7, 8, 9])]
    columns = [kinds[i % 3].take([i % 2, 2, i // 2 % 2]) for i in range(12)]
    batch = pa.record_batch({"k": range(3)} | {f"c{i}": columns[i % 12] for i in range(4096)})
    parts = [batch] + [batch[:0]] * (rig.size - 1)
    fails(InvalidError, "4096", rig.shuffle, Side(parts, ["k"]))
    names = batch.column_names[:-1]
    got = rig.shuffle(Side([part.select(names) for part in parts], ["k"])).whole()
    assert got.sort_by("k").equals(pa.table(batch.select(names)))


def test_256_aggregates_pass_and_one_more_is_refused(rig):
    columns = {f"v{i}": numbers(300, 1000, seed=i) for i in range(52)}
    side = evenly(rig, ["k"], k=numbers(300, 7, seed=99), **columns)
    functions = ["sum", "count", "min", "max", "mean"]
    aggregates = [(it, name, f"{it}_{name}") for name in columns for it in functions][:257]
    fails(InvalidError, "256", rig.group_by, side, aggregates)
    terms = ", ".join(f"{function}({name})" for function, name, _ in aggregates[:256])
    wanted = sql(f"SELECT k, {terms} FROM t GROUP BY k", t=whole(side))
    for strategy in ("shuffle", "pre_aggregate"):
        got = rig.group_by(side, aggregates[:256], strategy=strategy).whole()
        assert_same(got, wanted, exact=False)


def test_names_may_repeat_unless_they_are_referred_to(rig):
    batch = pa.record_batch([[1, 2], ["a", "b"], [0.5, None]], ["k", "v", "v"])
    side = Side([batch] + [batch[:0]] * (rig.size - 1), ["k"])
    assert rig.shuffle(side).whole().sort_by("k").equals(pa.table(batch))
    joined = rig.join("inner", side, side).whole()
    assert joined.column_names == ["k", "v", "v", "v_right", "v_right_right"]
    assert_same(joined, pa.table([*batch.columns, *batch.columns[1:]], joined.column_names))
    assert rig.group_by(side, [("count", None, "n")]).whole()["n"].to_pylist() == [1, 1]
    fails(InvalidError, "several columns named 'v'", rig.shuffle, Side(side.parts, ["v"]))
    fails(InvalidError, "several columns named 'v'", rig.group_by, side, SUM)


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (
            {"k": [1], "v": [1.0]},
            "column 'v' of format 'g' where endpoint 0 has column 'v' of format 'l'",
        ),
        ({"k": [1], "w": [1]}, "column 'w'"),
        ({"k": [1]}, "endpoint 0 has a column 'v'"),
        ({"k": [1], "v": [1], "x": [1]}, "has a column 'x', which endpoint 0 lacks"),
    ],
    ids=["type", "name", "fewer", "more"],
)
def test_differing_schemas_fail_on_every_rank(rig, last, words):
    if rig.size == 1:
        pytest.skip("one endpoint has one schema")
    parts = [pa.record_batch({"k": [1], "v": [1]})] * (rig.size - 1) + [pa.record_batch(last)]
    fails(InvalidError, words, rig.shuffle, Side(parts, ["k"]))


def test_bad_arguments_name_their_cause_and_leave_the_channel_usable(rig):
    side = evenly(rig, ["k"], k=pa.array([0, 1, 99]), v=pa.array(["a", "b", "c"]))
    by_text = Side(side.parts, ["v"])
    fails(InvalidError, "no column 'z'; it has 'k', 'v'", rig.shuffle, Side(side.parts, ["z"]))
    fails(InvalidError, "'v' cannot be the filter", rig.shuffle, Side(side.parts, filter="v"))
    fails(
        InvalidError,
        "partition is NULL or not from 0 to 4",
        rig.shuffle,
        side,
        destination="k",
        partitions=5,
    )
    fails(InvalidError, "'v' cannot hold partitions", rig.shuffle, side, destination="v")
    fails(InvalidError, "to is 77", rig.shuffle, side, to=77)
    fails(InvalidError, "row 1 is below", rig.shuffle, side, bounds=pa.record_batch({"k": [2, 1]}))
    fails(
        InvalidError, "format of key 'k'", rig.shuffle, side, bounds=pa.record_batch({"k": [2.0]})
    )
    fails(UnsupportedError, "column 'v'.* no sum", rig.group_by, side, SUM)
    fails(
        InvalidError,
        "left key 'k' has format 'l', and right key 'v'",
        rig.join,
        "inner",
        side,
        by_text,
    )
    fails(InvalidError, "name the keys", rig.join, "anti", Side(side.parts), Side(side.parts))
    assert_same(rig.shuffle(side).whole(), whole(side))


def test_falling_offsets_are_refused(rig):
    offsets = pa.array([0, 3, 1, 4], pa.int32()).buffers()[1]
    texts = pa.Array.from_buffers(pa.string(), 3, [None, offsets, pa.py_buffer(b"abcd")])
    fails(
        InvalidError, "offsets fall", rig.shuffle, Side([pa.record_batch({"v": texts})] * rig.size)
    )


@pytest.mark.parametrize("is_on_host", [False, True], ids=["own", "host"])
def test_a_stream_that_fails_does_so_on_every_rank(rig, is_on_host):
    def batches(endpoint, device):
        yield place(pa.record_batch({"v": [1, None]}), "cpu" if is_on_host else device)
        if endpoint == rig.size - 1:
            raise OSError("the disk is gone")

    calls = rig.start(lambda it: it.shuffle([*map(batches, it.endpoints, it.devices)]))
    fails(OSError, "the disk is gone", calls.pop().result)
    for call in calls:
        fails(Error, f"endpoint {rig.size - 1}: its stream failed .*the disk is gone", call.result)


def test_a_time_out_is_reported_as_it_was_given(rig):
    def late(batch):
        time.sleep(0.35)
        yield batch

    batch = pa.record_batch({"k": range(1000)})
    readers = [
        pa.RecordBatchReader.from_batches(batch.schema, late(batch)) for _ in rig.groups[0].devices
    ]
    rest = [pa.table(batch)] * (rig.size - len(readers))
    with pytest.raises(TimedOutError, match="shuffle did not end within 300 ms"):
        rig.shuffle(Side(readers + rest, ["k"], on_host=True), timeout=0.3)
    assert rig.shuffle(Side([batch] * rig.size, ["k"])).whole().num_rows == 1000 * rig.size


def test_ranks_that_disagree_or_cancel_all_fail(rig):
    batch = pa.record_batch({"k": [1], "v": [2]})
    last = len(rig.groups) - 1

    def cancel(group):
        with group.shuffle(batch, "k", lazy=True) as results:
            if group.rank == last:
                group.cancel()
            list(results)

    fails(CancelledError, "cancelled", rig.on_ranks, cancel)
    if last:
        fails(
            InvalidError,
            "different keys",
            rig.on_ranks,
            lambda it: it.shuffle(batch, "kv"[it.rank == last]),
        )


def test_a_sliced_struct_is_read_from_its_own_offset(rig):
    batch = pa.record_batch({"k": [None, *range(20)], "v": [*map(str, range(20)), None]})
    sliced = batch.to_struct_array()[11:]
    got = rig.shuffle(Side([sliced] * rig.size, ["v"])).whole()
    assert_same(got, pa.Table.from_batches([batch[11:]] * rig.size))

"""Streams against tables: what they send, how they balance, and whom they wait for."""

import itertools
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
import random_operators as cases
from operators_rig import Side, fails
from tables import assert_same_digest, evenly

import mgi

ONLY_SHAPES = ["cpu-3", "cpu-tcp", "cuda-4"]
RNG = np.random.default_rng(0)


def join(rig, case, left_batches=None, **options):
    """Gives each endpoint's rows, and the bytes sent. `left_batches` makes a rank's stream."""

    def on_rank(group):
        left, right = (cases.share_of(table, group).combine_chunks() for table in case.tables)
        left = left_batches(group) if left_batches else left
        return group.join(left, right, **case.options, **options)

    results = rig.on_ranks(on_rank)
    case.check(results)
    rows = [len(part) for result in results for part in result.parts]
    return rows, sum(it.stats.sent_bytes for it in results), results[0].stats


def slowly(table, count):
    """Each of a rank's batches comes too late to share a step with the one before."""

    def produce(group):
        for batch in table.to_batches(len(table) // count):
            yield cases.share_of(pa.table(batch), group)
            time.sleep(0.06)

    return produce


def keyed(keys, name):
    return pa.table({"k": keys, name: RNG.integers(0, 2**60, len(keys))})


def test_a_small_build_side_is_broadcast_to_a_stream_too(rig):
    case = cases.joined(
        "inner", keyed(RNG.integers(0, 50_000, 900_000), "v"), keyed(np.arange(50_000), "w")
    )
    _, sent, stats = join(rig, case, slowly(case.tables[0], 6))
    assert stats.strategy == "broadcast" and sent <= join(rig, case)[1]


def test_skew_that_begins_in_a_later_batch_is_spread(rig):
    keys = np.concatenate([RNG.integers(0, 50_000, 100_000), np.full(700_000, 7)])
    case = cases.joined("inner", keyed(keys, "v"), keyed(np.arange(50_000), "w"))
    rows, _, stats = join(rig, case, slowly(case.tables[0], 8), strategy="shuffle")
    assert stats.hot_keys == 1 and max(rows) < 0.7 * sum(rows)


@pytest.mark.parametrize("how", ["inner", "right"])
def test_a_key_that_is_hot_on_the_build_side_is_spread(rig, how):
    keys = RNG.permutation(np.concatenate([np.arange(50_000), np.full(250_000, 7)]))
    case = cases.joined(how, keyed(np.arange(60_000), "v"), keyed(keys, "w"))
    rows, _, stats = join(rig, case)
    assert stats.hot_keys == 1 and max(rows) < 0.7 * sum(rows)


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("how", ["inner", "left", "anti", "full"])
def test_probe_rows_that_cannot_match_are_not_sent(rig, how, is_stream):
    left = keyed(RNG.integers(0, 3_000_000, 600_000), "v")
    case = cases.joined(how, left, keyed(np.arange(30_000), "w"))
    _, sent, _ = join(rig, case, slowly(left, 2) if is_stream else None, strategy="shuffle")
    assert sent < left.nbytes / 10


def test_small_batches_share_steps(rig):
    table = keyed(np.arange(100_000), "v")

    def shuffle(group):
        return list(group.shuffle(table.to_reader(100), "k", lazy=True))

    results = rig.on_ranks(shuffle)
    assert sum(len(it) for own in results for it in own) == len(table) * len(results)
    assert len(results[0]) < 500


def test_no_producer_waits_for_another(rig):
    """Each stalls until every other has, whichever of its batches that is."""
    all_stall = threading.Barrier(rig.size, timeout=60)
    batch = pa.record_batch({"k": np.arange(100)})

    def produce(endpoint):
        for number in range(rig.size + 1):
            if number == endpoint + 1:  # The first gives the schema, which the call needs.
                all_stall.wait()
            yield batch

    def count(group):
        return group.group_by([produce(it) for it in group.endpoints], None, {"n": "count"})

    counted = pa.concat_tables(map(pa.table, rig.on_ranks(count)))
    assert counted["n"].to_pylist() == [100 * rig.size * (rig.size + 1)]


def test_streams_of_a_list_cannot_use_their_own_group():
    with mgi.Group(2, "cpu") as group:
        inner = [(group.shuffle({"k": np.arange(9)}) for _ in range(2)) for _ in range(2)]
        fails(mgi.InvalidError, "chain them into one", group.shuffle, inner)


def test_one_operators_lazy_result_feeds_another(rig):
    table = keyed(RNG.integers(0, 1000, 200_000), "v")

    def count(group):
        options = {"lazy": True, "memory_limit": 200_000}
        inner = group.shuffle(table.to_reader(1000 * (group.rank + 1)), "v", **options)
        return group.group_by(group.shuffle(inner, "k", **options), None, {"n": "count"})

    counted = pa.concat_tables(map(pa.table, rig.on_ranks(count)))
    assert counted["n"].to_pylist() == [len(table) * len(rig.groups)]


# ---- Range bounds from a sample ------------------------------------------------------------


@pytest.mark.parametrize("kind", ["wide", "text", "encoded"])
@pytest.mark.parametrize("is_stream", [False, True])
def test_sampled_bounds_sort_evenly(rig, kind, is_stream):
    """The keys come in order, so that no part of the input stands for the whole."""
    table = cases.table_of(RNG, cases.keys_of(RNG, 120_000, 10**4, kind)).drop_null().sort_by("k")
    if kind == "encoded":
        table = table.set_column(0, "k", table["k"].dictionary_encode())

    def shuffle(group):
        own = cases.share_of(table, group)
        options = {"bounds": "sample", "partitions": 8, "memory_limit": 4 << 20}
        result = group.shuffle(own.to_reader(999) if is_stream else own, "k", **options)
        return result, group.shuffle(own, "k", bounds=result.bounds)

    results, again = zip(*rig.on_ranks(shuffle), strict=True)
    parts = [pa.table(it) for result in results for it in result.partitions.values()]
    assert_same_digest(pa.concat_tables(parts), table)
    assert max(map(len, parts)) < 1.15 * len(table) / 8
    keys = [part["k"].to_pylist() for part in parts]
    assert all(max(low) < min(high) for low, high in itertools.pairwise(keys))
    assert [len(it) for own in again for it in own.partitions.values()] == [*map(len, parts)]


def test_sampled_bounds_take_several_keys_a_filter_nulls_and_no_rows(rig):
    columns = {"a": pa.array([None, 2.5, -1.0, None] * 50), "b": pa.array(map(str, range(200)))}
    side = evenly(rig, ["a", "b"], **columns, f=pa.array([True, True, True, False] * 50))
    side.filter = "f"
    outcome = rig.shuffle(side, bounds="sample", partitions=3, partition_column="p")
    got = outcome.whole().to_pylist()
    assert {(row["a"], row["p"]) for row in got} == {(None, 0), (-1.0, 1), (2.5, 2)}
    empty = Side([part[:0] for part in side.parts], side.keys)
    outcome = rig.shuffle(empty, bounds="sample", partitions=3)
    assert not outcome.whole() and pa.table(outcome.results[0][0].bounds)["a"].null_count == 2

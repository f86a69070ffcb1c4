"""Filters of a byte for each row, and tables on some ranks with streams on the others."""

import random

import numpy as np
import pyarrow as pa
import pytest
from operators_rig import JOINS, Side, fails, place
from support import repeats
from tables import assert_same, column, cut, evenly, numbers, sql

from mgi import InvalidError

ONLY_SHAPES = ["cpu-tcp", "cpu-processes", "cuda-1", "cuda-mixed-tcp", "cuda-ipc"]


@pytest.mark.parametrize("seed", repeats(3))
def test_a_bool8_filter_passes_any_byte_but_zero(rig, seed):
    rng = random.Random(seed)
    flags = column(rng, pa.int8(), 3000, [0.2, 0, 0.9][seed % 3], [0, 1, 2, -128, 0])
    table = pa.table({"k": numbers(3000, 500, seed), "v": np.arange(3000)})
    batch = table.append_column("f", pa.ExtensionArray.from_storage(pa.bool8(), flags))
    side = Side(cut(rng, batch.to_batches()[0], rig.size), ["k"], ["k", "v"], "f")
    table = table.filter(flags.cast(pa.bool_()))
    assert_same(rig.shuffle(side, memory_limit=100_000).whole(), table)
    wanted = sql("SELECT k, sum(v) FROM t GROUP BY k", t=table)
    assert_same(rig.group_by(side, [("sum", "v", "total")]).whole(), wanted)
    wanted = sql("FROM t p FULL JOIN t b ON p.k = b.k", t=table)
    assert_same(rig.join("full", side, side).whole(), wanted)


@pytest.mark.parametrize("metadata", [None, {"was": "arrow.bool8"}], ids=["plain", "remark"])
def test_other_bytes_are_no_filter(rig, metadata):
    batch = pa.record_batch([[1]], pa.schema([pa.field("f", pa.int8(), metadata=metadata)]))
    fails(
        InvalidError, "'f' cannot be the filter", rig.shuffle, Side([batch] * rig.size, filter="f")
    )


@pytest.mark.parametrize("streaming", [0, 1])
@pytest.mark.parametrize("limit", [None, 600_000])
def test_one_rank_may_bring_streams_and_another_tables(rig, streaming, limit):
    if len(rig.groups) == 1:
        pytest.skip("it takes two ranks")
    probe = evenly(rig, ["k"], k=numbers(9000, 2000), v=np.arange(9000)).parts
    build = evenly(rig, ["k"], k=numbers(1500, 3000, seed=1), w=np.arange(1500)).parts
    tables = {"p": pa.Table.from_batches(probe), "b": pa.Table.from_batches(build)}

    def given(group, parts):
        def convert(endpoint, device):
            if group.rank != streaming:
                return place(parts[endpoint], device)
            return (place(it, device) for it in cut(random.Random(endpoint), parts[endpoint], 6))

        return [*map(convert, group.endpoints, group.devices)]

    def check(query, operator, sides, *arguments):
        def run(group):
            inputs = [given(group, parts) for parts in sides]
            return pa.table(getattr(group, operator)(*inputs, *arguments, memory_limit=limit))

        assert_same(pa.concat_tables(rig.on_ranks(run)), sql(query, **tables))

    check("FROM p", "shuffle", [probe], "k")
    aggregates = {"s": ("v", "sum"), "n": ("v", "count_distinct")}
    check("SELECT k, sum(v), count(v) FROM p GROUP BY k", "group_by", [probe], "k", aggregates)
    for how in JOINS:
        check(f"FROM p {how} JOIN b USING (k)", "join", [probe, build], "k", how)

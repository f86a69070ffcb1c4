"""Batches that share a step on a CPU, though they differ in their NULLs and in their strings."""

import numpy as np
import pyarrow as pa
import pytest
from operators_rig import Side
from support import repeats
from tables import assert_same_digest, sql

ONLY_SHAPES = ["cpu-1", "cpu-tcp"]
AGGREGATES = [
    ("count", None, "n"),
    ("count", "a", "a_count"),
    ("count", "b", "b_count"),
    ("sum", "a", "a_sum"),
    ("sum", "b", "b_sum"),
    ("max", "b", "b_max"),
]
TERMS = "count(*), count(a), count(b), sum(a), sum(b), max(b)"


def batch_of(rng, distinct, longest):
    """Columns a and b sometimes share their bitmap."""
    rows = int(rng.integers(1100, 5000))

    def nullable(values):
        return pa.array(values, mask=rng.random(rows) < 0.3 if rng.random() < 0.3 else None)

    a, b = (nullable(rng.integers(-99, 99, rows)) for _ in "ab")
    if rng.random() < 0.5:
        b = pa.Array.from_buffers(b.type, rows, [a.buffers()[0], b.buffers()[1]])
    columns = {
        "k": nullable(rng.zipf(1.3, rows) % distinct),
        "s": nullable(np.char.multiply("x", rng.integers(0, rng.integers(1, longest), rows))),
        "a": a,
        "b": b,
        "f": nullable(rng.random(rows) < 0.8),
    }
    return pa.record_batch(columns).slice(int(rng.integers(0, 20)))


def streams_of(rig, rng, distinct, longest, **options):
    parts = [[batch_of(rng, distinct, longest) for _ in range(12)] for _ in range(rig.size)]
    side = Side(parts, schema=parts[0][0].schema, **options)
    table = pa.Table.from_batches([batch for own in parts for batch in own])
    return side, table.filter(table["f"]) if side.filter else table


@pytest.mark.parametrize("keys", ["", "k", "s", "k s"])
@pytest.mark.parametrize("seed", repeats(6))
def test_a_group_by_of_unlike_batches(rig, keys, seed):
    rng = np.random.default_rng(seed)
    shape = [(5, 7), (300, 15), (10**6, 60)][seed % 3]
    side, table = streams_of(rig, rng, *shape, keys=keys.split(), filter=[None, "f"][seed % 2])
    extra, term = [([], ""), ([("min", "s", "least")], ", min(s)")][seed % 6 == 4]
    names = "".join(f"{key}, " for key in side.keys)
    wanted = sql(f"SELECT {names}{TERMS}{term} FROM t GROUP BY ALL", t=table)
    assert_same_digest(rig.group_by(side, AGGREGATES + extra).whole(), wanted)


@pytest.mark.parametrize("partitions", [3, 20])
def test_a_shuffle_of_unlike_batches_routes_them_as_a_table(rig, partitions):
    side, table = streams_of(rig, np.random.default_rng(0), 1000, 30, keys=["k", "s"], filter="f")
    whole = table.combine_chunks().to_batches()[0]
    as_table = Side([whole] + [whole.slice(0, 0)] * (rig.size - 1), side.keys)
    got, wanted = (
        rig.shuffle(it, partitions=partitions, partition_column="p") for it in (side, as_table)
    )
    for endpoint in range(rig.size):
        assert_same_digest(got.of(endpoint), wanted.of(endpoint))


def test_batches_with_few_groups_are_not_copied(rig):
    batch = pa.record_batch({"k": np.arange(8192) % 10, "v": np.ones(8192, "int64")})
    side = Side([[batch] * 100] * rig.size, ["k"], schema=batch.schema)
    outcome = rig.group_by(side, [("sum", "v", "total")])
    assert sum(outcome.whole()["total"].to_pylist()) == 100 * 8192 * rig.size
    assert outcome.stats.peak_bytes < 5 * batch.nbytes

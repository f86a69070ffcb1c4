"""A shuffle gives each partition's rows together, and says where they lie."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from keys import mix_all
from operators_rig import fails, run_operator
from tables import assert_same_sorted, evenly, numbers, whole

from mgi import Group, InvalidError


def side_of(rig, rows, keys):
    values = numbers(rows, seed=1)
    texts = pc.if_else(pc.equal(numbers(rows, 9, seed=2), 0), None, pc.cast(values, pa.string()))
    return evenly(rig, ["k"], v=values, k=keys, s=texts)


def assert_contiguous(rig, outcome, partitions, partitions_of):
    owners = np.arange(partitions) * rig.size // partitions
    for group, results in zip(rig.groups, outcome.results, strict=True):
        owned = np.flatnonzero(np.isin(owners, group.endpoints)).tolist()
        assert all(list(result.partitions) == owned for result in results)
    for endpoint, of_rows in enumerate(outcome.partitions()):
        for batch, got in zip(outcome.batches[endpoint], of_rows, strict=True):
            wanted = partitions_of(batch["k"].to_numpy())
            assert np.array_equal(got, wanted) and (owners[wanted] == endpoint).all()
            assert "p" not in batch.column_names or np.array_equal(batch["p"], wanted)


@pytest.mark.parametrize("partitions", [1, 37, 200, 5000, 100_000])
@pytest.mark.parametrize("budget", [0, 1], ids=["free", "budget"])
def test_hash_partitions_are_contiguous(rig, partitions, budget):
    budget *= 400_000 + 32 * partitions
    side = side_of(rig, 60_000, numbers(60_000))
    outcome = rig.shuffle(
        side, memory_limit=budget or None, partitions=partitions, partition_column="p"
    )
    assert_contiguous(rig, outcome, partitions, lambda k: (mix_all(k) >> 32) * partitions >> 32)
    assert_same_sorted(outcome.whole().drop(["p"]), whole(side))
    if budget:
        assert outcome.stats.peak_bytes <= budget
        assert partitions > 5000 or len(outcome.batches[0]) > 1
    else:
        assert len(outcome.batches[0]) == 1


def test_partitions_by_column_or_range_are_contiguous(rig):
    side = side_of(rig, 20_000, pc.power(numbers(20_000, 30), 2))
    outcome = rig.shuffle(side, destination="k", partitions=900)
    assert_contiguous(rig, outcome, 900, lambda keys: keys)
    assert_same_sorted(outcome.whole(), whole(side))
    edges = np.arange(0, 1000, 7)
    outcome = rig.shuffle(side, bounds=pa.record_batch({"k": edges}))
    assert_contiguous(rig, outcome, len(edges) + 1, lambda k: np.searchsorted(edges, k, "right"))
    assert_same_sorted(outcome.whole(), whole(side))


def test_only_a_shuffles_batches_have_partitions(rig):
    side = side_of(rig, 10, numbers(10))

    def partitions(group):
        (result,) = run_operator(group, Group.group_by, [side], {"by": "k", "aggregates": {}})
        return result.partitions

    fails(InvalidError, "shuffle", rig.on_ranks, partitions)

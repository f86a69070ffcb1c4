"""Small tables on a GPU that has all of a group's endpoints."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from operators_rig import Rig
from tables import assert_same, evenly, numbers, sql

ONLY_SHAPES = ["cuda-3-small"]
ROWS = 3000


def rows_of(rig):
    side = evenly(rig, ["k"], k=numbers(ROWS, 500), v=np.arange(ROWS))
    return side, pa.Table.from_batches(side.parts)


def sizes_of_groups(rig, **options):
    side, table = rows_of(rig)
    outcome = rig.group_by(side, [("sum", "v", "total")], **options)
    assert_same(outcome.whole(), sql("SELECT k, sum(v) FROM t GROUP BY k", t=table))
    return [len(outcome.of(i)) for i in range(rig.size)]


def test_the_first_endpoint_gets_every_group_and_every_pair(rig):
    assert sizes_of_groups(rig)[1:] == [0, 0]
    side, table = rows_of(rig)
    outcome = rig.join("full", side, side)
    assert_same(outcome.of(0), sql("FROM t p FULL JOIN t b ON p.k = b.k", t=table))
    assert [len(outcome.of(i)) for i in (1, 2)] == [0, 0]


@pytest.mark.parametrize("options", [{"strategy": "shuffle"}, {"memory_limit": 1 << 24}], ids=str)
def test_a_strategy_or_a_budget_keeps_every_endpoint_at_work(rig, options):
    assert all(sizes_of_groups(rig, **options))


def test_a_shuffle_puts_rows_where_all_endpoints_together_would(rig):
    side, _ = rows_of(rig)
    alone = rig.shuffle(side, partitions=7, partition_column="p")
    with closing(Rig("cuda-3-small", MGI_SMALL_ROWS=str(ROWS))) as other:
        assert all(sizes_of_groups(other))
        together = other.shuffle(side, partitions=7, partition_column="p")
        for endpoint in range(rig.size):
            assert_same(alone.of(endpoint), together.of(endpoint))

"""The collectives between ranks. test_buffer_collectives.c has those on buffers."""

import random
import time

import numpy as np
import pyarrow as pa
import pytest
from operators_rig import fails, place
from support import repeats

from mgi import CancelledError, InvalidError


@pytest.mark.parametrize("seed", repeats(5))
def test_a_gather_joins_bytes_or_tables_of_any_sizes(rig, seed):
    rng = random.Random(seed)
    parts = [rng.randbytes(rng.choice([0, 1, 960, 5000, 1_500_001])) for _ in rig.groups]
    root = rng.randrange(len(parts))
    assert rig.on_ranks(lambda it: it.all_gather(parts[it.rank])) == [parts] * len(parts)

    def gather(group):
        batch = pa.record_batch({"v": np.frombuffer(parts[group.rank], np.uint8)})
        got = group.gather(place(batch, group.devices[0]), root)
        return None if got is None else pa.table(got)["v"].to_numpy().tobytes()

    wanted = [b"".join(parts) if rank == root else None for rank in range(len(parts))]
    assert rig.on_ranks(gather) == wanted


@pytest.mark.parametrize("size", [0, 7, 2_000_003])
def test_a_broadcast_copies_the_roots_bytes(rig, size):
    data, root = random.Random(size).randbytes(size), len(rig.groups) - 1
    got = rig.on_ranks(lambda it: it.broadcast(data if it.rank == root else None, root))
    assert got == [data] * len(rig.groups)
    fails(InvalidError, "root is 9", rig.on_ranks, lambda it: it.broadcast(data, 9))


@pytest.mark.parametrize("kind", [int, float])
def test_reductions_and_prefix_sums(rig, kind):
    rng = random.Random(0)
    rows = [[kind(rng.randint(-(2**40), 2**40)) for _ in range(1024)] for _ in rig.groups]
    for name, function in {"sum": sum, "min": min, "max": max}.items():
        got = rig.on_ranks(lambda it, name=name: it.all_reduce(rows[it.rank], name))
        assert got == [[*map(function, zip(*rows, strict=True))]] * len(rows)
    before = [[sum(row[i] for row in rows[:end]) for i in range(1024)] for end in range(len(rows))]
    assert rig.on_ranks(lambda it: it.prefix_sum(rows[it.rank])) == before


def test_a_barrier_waits_for_the_last_rank(rig, tmp_path):
    def run(group):
        time.sleep(0.05 * group.rank)
        (tmp_path / str(group.rank)).touch()
        group.barrier()
        return len([*tmp_path.iterdir()])

    assert rig.on_ranks(run) == [len(rig.groups)] * len(rig.groups)


def test_a_call_that_one_rank_cannot_make_fails_on_the_others(rig):
    last = len(rig.groups) - 1
    calls = rig.start(lambda it: it.all_reduce(1, "mode" if it.rank == last else "sum"))
    fails(InvalidError, "'mode'", calls.pop().result)
    for call in calls:
        fails(CancelledError, f"rank {last}: .*'mode'", call.result)
    assert rig.on_ranks(lambda it: it.all_reduce(1)) == [last + 1] * (last + 1)

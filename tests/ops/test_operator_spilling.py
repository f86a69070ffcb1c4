"""Operators with far more state than memory."""

import os
import resource
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
import random_operators as cases
from operators_rig import JOINS, Rig, fails, place
from support import repeats
from tables import assert_same_digest

import mgi

ONLY_SHAPES = ["cpu-1", "cpu-tcp", "cuda-4", "cuda-mixed-tcp"]
LIMIT = 300_000


def run(rig, case, most_rows=None, **options):
    def on_rank(group):
        rng = np.random.default_rng(group.rank)
        inputs = [cases.share_of(table, group).combine_chunks() for table in case.tables]
        if most_rows:
            device = group.devices[0]
            inputs = [
                (place(it, device) for it in cases.batches_of(rng, table, most_rows))
                for table in inputs
            ]
        return getattr(group, case.name)(*inputs, **case.options, **options)

    results = rig.on_ranks(on_rank)
    case.check(results)
    limit = options.get("memory_limit")
    assert not limit or max(it.stats.peak_bytes for it in results) <= limit
    return results


def spilled(results):
    return sum(it.stats.spilled_bytes for it in results)


def rows_for(rig):
    """They take ten times the limit of all endpoints."""
    return 10 * LIMIT * rig.size // 24


@pytest.mark.parametrize("seed", repeats(4))
def test_a_group_by_of_ten_times_the_limit(rig, seed):
    rng = np.random.default_rng(seed)
    case = cases.group_by(rng, rows_for(rig), distinct=2**40)
    results = run(rig, case, [None, 3000][seed % 2], memory_limit=LIMIT)
    assert spilled(results) > 4 * LIMIT * rig.size


@pytest.mark.parametrize("how", JOINS)
def test_a_join_of_ten_times_the_limit(rig, how):
    rng = np.random.default_rng(JOINS.index(how))
    keys = [cases.keys_of(rng, rows_for(rig), rows_for(rig), "wide") for _ in range(2)]
    case = cases.joined(how, cases.table_of(rng, keys[0]), cases.table_of(rng, keys[1], "r"))
    results = run(rig, case, [None, 3000][JOINS.index(how) % 2], memory_limit=LIMIT)
    assert spilled(results) > 10 * LIMIT * rig.size


@pytest.mark.parametrize("seed", repeats(4))
def test_any_operator_within_a_small_limit(rig, seed):
    rng = np.random.default_rng([seed, rig.size])
    case = cases.any_case(rng, 30_000)
    run(rig, case, rng.choice([None, 50, 5000]), memory_limit=int(rng.choice([100_000, LIMIT])))


@pytest.mark.parametrize("nulls_equal", [False, True])
@pytest.mark.parametrize("how", JOINS)
def test_one_key_has_more_build_rows_than_fit(rig, how, nulls_equal):
    """So have NULLs, which hash as 0 does."""
    rng = np.random.default_rng(0)
    left = pa.array([0, None, 0, 5, 6, None, *range(1000, 1200)])
    right = rng.permutation([0] * 30_000 + [-1] * 30_000 + [5] + [*range(1100, 3000)])
    tables = cases.table_of(rng, left), cases.table_of(rng, pa.array(right, mask=right < 0), "r")
    run(rig, cases.joined(how, *tables, nulls_equal), memory_limit=LIMIT)


def test_nested_and_encoded_columns_come_back_whole(rig):
    rows = 40_000
    numbers = pa.array(np.arange(rows))
    right = pa.table(
        {
            "k": numbers,
            "list": pa.array([[str(i)] * (i % 3) if i % 7 else None for i in range(rows)]),
            "struct": pa.array([{"a": i % 2 == 0, "b": [i, -i]} for i in range(rows)]),
            "word": pa.array(["ab"[i % 2] for i in range(rows)]).dictionary_encode(),
            "view": numbers.cast(pa.string()).cast(pa.string_view()),
            "nothing": pa.nulls(rows),
        }
    )

    def join(group):
        sides = [cases.share_of(it, group) for it in (right.select(["k"]), right)]
        return group.join(*sides, on="k", memory_limit=LIMIT)

    results = rig.on_ranks(join)
    got = [row for it in results for row in pa.table(it).to_pylist()]
    assert spilled(results) and sorted(got, key=lambda row: row["k"]) == right.to_pylist()


@pytest.mark.parametrize("seed", repeats(2))
def test_flat_columns_come_back_whole_from_any_bit(rig, seed):
    """They are spilled from where they lie, and a GPU reads them back from pinned memory."""
    rng, rows = np.random.default_rng(seed), 150_000
    kinds = {"bit": bool, "byte": "int8", "short": "int16", "real": "float32", "word": "int64"}
    columns = {
        name: pa.array(rng.integers(0, 2 if kind is bool else 99, rows).astype(kind), mask=mask)
        for name, kind in kinds.items()
        for mask in [rng.random(rows) < 0.3 if rng.random() < 0.6 else None]
    }
    right = pa.table({"k": rng.permutation(rows), **columns})
    assert spilled(
        run(rig, cases.joined("full", right.select(["k"])[::2], right), memory_limit=LIMIT)
    )


def with_pauses(batches, every):
    for number, batch in enumerate(batches, 1):
        time.sleep(0.012 * (number % every == 0))
        yield batch


@pytest.mark.parametrize("limit, pause_every", [(None, 999), (LIMIT, 999), (LIMIT, 5)])
def test_whole_partitions_come_once_and_in_order(rig, limit, pause_every):
    rng = np.random.default_rng(1)
    table = cases.table_of(rng, cases.keys_of(rng, 60_000, 2**30, "wide", hot_share=0.1))

    def shuffle(group):
        batches = cases.batches_of(rng_of(group), cases.share_of(table, group), 500)
        batches = with_pauses(batches, pause_every)
        options = {"partitions": 250, "whole_partitions": True, "partition_column": "p"}
        return list(group.shuffle(batches, "k", **options, memory_limit=limit, lazy=True))

    def rng_of(group):
        return np.random.default_rng(group.rank)

    seen = []
    for results in (by_rank := rig.on_ranks(shuffle)):
        for result in results:
            for number, rows in result.partitions.items():
                assert set(pa.table(rows)["p"].to_pylist()) <= {number}
                seen += [number] * bool(len(rows))
        for endpoint in range(len(results[0].parts)):
            order = [p for it in results for p in pa.table(it.parts[endpoint])["p"].to_pylist()]
            assert order == sorted(order)
    assert bool(spilled(own[-1] for own in by_rank)) == bool(limit)
    got = pa.concat_tables(pa.table(it) for own in by_rank for it in own)
    assert_same_digest(got.drop(["p"]), table)
    # The hot key's partition takes over a third of the limit.
    large = got["p"][got["k"].index(7).as_py()].as_py()
    assert (seen.count(large) > 1) == bool(limit)
    assert sorted(p for p in seen if p != large) == [p for p in range(250) if p != large]


# ---- Where rows are spilled ----------------------------------------------------------------

MANY = {"k": np.arange(400_000)}


def count_many(group):
    return group.group_by(MANY, "k", {"n": "count"}, memory_limit=LIMIT)


@pytest.mark.parametrize("host_bytes", ["auto", "1"])
def test_a_gpu_spills_to_pinned_memory_and_then_to_disk(host_bytes):
    mgi.trim_memory()
    rig = Rig("cuda-1", MGI_SPILL_HOST_BYTES=host_bytes)
    (result,) = rig.on_ranks(count_many)
    rig.close()
    assert len(result) == len(MANY["k"]) and result.stats.spilled_bytes
    assert result.stats.disk_bytes == (result.stats.spilled_bytes if host_bytes == "1" else 0)


@pytest.fixture
def two_ranks():
    rig = Rig("cpu-tcp")
    yield rig
    rig.close()


def test_a_missing_folder_is_named_on_every_rank(two_ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("MGI_SPILL_DIR", str(tmp_path / "gone"))
    words = "cannot spill to .*gone: No such file.*MGI_SPILL_DIR"
    fails(mgi.OperatingSystemError, words, two_ranks.on_ranks, count_many)
    monkeypatch.setenv("MGI_SPILL_DIR", str(tmp_path))
    assert sum(map(len, two_ranks.on_ranks(count_many))) == len(MANY["k"])


def test_a_full_disk_is_named_on_every_rank(two_ranks, tmp_path, monkeypatch):
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "none", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted")
    try:
        monkeypatch.setenv("MGI_SPILL_DIR", str(tmp_path))
        words = "No space left on device; free space there"
        fails(mgi.OperatingSystemError, words, two_ranks.on_ranks, count_many)
        assert os.statvfs(tmp_path).f_bfree == os.statvfs(tmp_path).f_blocks
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
    assert (MANY["k"] == np.arange(400_000)).all()


def test_a_limit_on_files_is_an_error_and_no_signal(two_ranks):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        fails(mgi.OperatingSystemError, "raise `ulimit -f`", two_ranks.on_ranks, count_many)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


SPILL_AND_WAIT = """
import numpy, mgi, sys
group = mgi.Group(1, "cpu")
rows = {"k": numpy.arange(100_000)}
operator = group.group_by(mgi.Schema(rows), "k", id=1)
operator.insert(rows)
while not operator.stats.disk_bytes:
    operator.spill()
print(flush=True)
sys.stdin.read()
"""


def test_spill_files_are_private_and_go_with_a_killed_process(tmp_path):
    command, pipe = [sys.executable, "-c", SPILL_AND_WAIT], subprocess.PIPE
    settings = os.environ | {"TMPDIR": str(tmp_path), "MGI_SPILL_DIR": ""}
    with subprocess.Popen(command, env=settings, stdin=pipe, stdout=pipe) as process:
        try:
            assert process.stdout.readline()
            links = [it.path for it in os.scandir(f"/proc/{process.pid}/fd")]
            (file,) = [os.stat(it) for it in links if os.readlink(it).startswith(str(tmp_path))]
        finally:
            process.kill()
    assert (file.st_mode & 0o777, file.st_nlink) == (0o600, 0) and file.st_size
    assert not os.listdir(tmp_path)


# ---- Giving memory back --------------------------------------------------------------------


@pytest.mark.parametrize("when", ["group_by", "build", "probe"])
def test_an_operator_spills_when_it_is_asked(rig, when):
    rng = np.random.default_rng(2)
    case = (
        cases.group_by(rng, 20_000, 10**6)
        if when == "group_by"
        else cases.join(rng, 20_000, "left")
    )

    def on_rank(group):
        halves = []
        for side, table in reversed([*zip(["left", "right"], case.tables, strict=False)]):
            own = cases.share_of(table, group)
            halves += [(side, own[: len(own) // 2]), (side, own[len(own) // 2 :])]
        schemas = [table.schema for table in case.tables]
        with getattr(group, case.name)(*schemas, **case.options, id=1) as operator:
            for number, (side, half) in enumerate(halves):
                operator.insert(half, side)
                if number % 2:
                    operator.finish(side)
                deadline = time.monotonic() + 60
                while number == 2 * (when == "probe") and not operator.stats.spilled_bytes:
                    assert operator.spill(60) and time.monotonic() < deadline
            return operator.collect(60)

    case.check(rig.on_ranks(on_rank))

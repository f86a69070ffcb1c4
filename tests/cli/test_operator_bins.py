"""Tables that outgrow a GPU's cache are filled through bins, and give the same rows."""

import numpy as np
import pyarrow as pa
import pytest
from operators import abi
from tables import assert_same_sorted, evenly, sql, whole

KEYS, ROWS = 2_000_000, 4_000_000


@pytest.fixture
def gpu(rig):
    if abi.CPU in rig.devices[0]:
        pytest.skip("CPU endpoints have no bins")
    return rig


def make_keys(rng, count, is_lopsided):
    """Lopsided keys hash to the first part of the table more often, which overfills its bins."""
    keys = rng.integers(0, 2**64, 2 * count, np.uint64)
    x = keys + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    is_first = (x ^ x >> 31) % 2**32 < 2**30
    keys = keys[is_first | (rng.random(2 * count) < (0.6 if is_lopsided else 1))][:count]
    keys[:3] = 0, 1, 2**64 - 1
    return keys


def values(rng, prefix, count, rows):
    kinds = [np.int64, np.int32, np.uint64][:count]
    return {
        f"{prefix}{i}": pa.array(rng.integers(0, 2**64, rows, np.uint64).astype(kind))
        for i, kind in enumerate(kinds)
    }


@pytest.mark.parametrize(("columns", "is_lopsided"), [(1, False), (1, True), (3, True)])
def test_a_group_by(gpu, columns, is_lopsided):
    rng = np.random.default_rng(columns)
    keys = np.resize(make_keys(rng, KEYS, is_lopsided), ROWS)
    side = evenly(gpu, ["k"], k=pa.array(keys), **values(rng, "v", columns, ROWS))
    aggregates = [(name, f"v{i}", name) for i, name in enumerate(["sum", "min", "max"][:columns])]
    terms = ", ".join(f"{name}({column})" for name, column, _ in aggregates)
    outcome = gpu.group_by(side, aggregates)
    assert_same_sorted(outcome.whole(), sql(f"SELECT k, {terms} FROM t GROUP BY k", t=whole(side)))

    budget = outcome.stats["peak_bytes"] - ROWS * 8 // gpu.size
    without_bins = gpu.group_by(side, aggregates, budget_bytes=budget)
    assert without_bins.stats["peak_bytes"] <= budget
    assert_same_sorted(without_bins.whole(), outcome.whole())


@pytest.mark.parametrize(
    ("kind", "columns", "is_lopsided"),
    [("inner", 1, True), ("left", 2, False), ("inner", 3, True), ("anti", 1, True)],
)
def test_a_join(gpu, kind, columns, is_lopsided):
    rng = np.random.default_rng(columns)
    built = KEYS * (4 if kind == "anti" else 1)
    pool = make_keys(rng, built, is_lopsided)
    keys = np.resize(pool[: built * 9 // 10], built)
    build = evenly(gpu, ["k"], k=pa.array(keys), **values(rng, "w", columns, built))
    keys = np.concatenate([pool[:3], rng.choice(pool, ROWS - 3)])
    probe = evenly(gpu, ["k"], k=pa.array(keys), **values(rng, "v", columns, ROWS))
    wanted = sql(f"FROM p {kind} JOIN b USING (k)", p=whole(probe), b=whole(build))
    assert_same_sorted(gpu.join(kind, probe, build).whole(), wanted)

"""Hash tables that outgrow the cache are partitioned, and give the same rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from keys import mix_all
from tables import assert_same_digest, budget_named_by, evenly, sql, term_of, whole

ONLY_SHAPES = ["cpu-1", "cpu-3", "cuda-1", "cuda-4", "cuda-3-tiny", "cuda-ipc"]


@pytest.fixture
def rows(rig):
    return 4_000_000 if rig.has_gpu else 500_000


def make_keys(rng, count, is_lopsided):
    """Lopsided keys hash to the first part of the table more often."""
    keys = rng.integers(0, 2**64, 2 * count, np.uint64)
    is_first = mix_all(keys) % 2**32 < 2**30
    keys = keys[is_first | (rng.random(2 * count) < (0.6 if is_lopsided else 1))][:count]
    keys[:3] = 0, 1, 2**64 - 1
    return keys


def values(rng, prefix, count, rows):
    """A sum of a few of the first column's fits an int64."""
    kinds = [np.int64, np.int32, np.uint64][:count]
    return {
        f"{prefix}{i}": pa.array(
            rng.integers(0, 2**64, rows, np.uint64).astype(kind) >> 2 * (i == 0)
        )
        for i, kind in enumerate(kinds)
    }


def holed(rng, numbers):
    return pa.array(numbers, mask=rng.random(len(numbers)) < 0.05)


def texts(numbers, width):
    """They differ only at their ends."""
    return pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "x")


def skewed(rng, rows, below):
    """A third of the rows have one of three keys."""
    return np.where(
        rng.random(rows) < 1 / 3, rng.integers(0, 3, rows), rng.integers(0, below, rows)
    )


def uneven_texts(rng, rows):
    """Most are short, and a few hold half of the bytes."""
    lengths = np.where(rng.random(rows) < 1e-4, 50_000, rng.integers(0, 10, rows))
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    data = rng.integers(97, 123, offsets[-1], np.uint8)
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(data))


KEYS = {
    "string": lambda rng, picks: {"k": texts(picks, 12)},
    "long-string": lambda rng, picks: {"k": texts(holed(rng, picks), 45)},
    "dictionary": lambda rng, picks: {"k": texts(picks % 100_000, 20).dictionary_encode()},
    "two-numbers": lambda rng, picks: {"k": holed(rng, picks // 99), "j": pa.array(picks % 99)},
    "six-columns": lambda rng, picks: {
        "k": texts(picks % 100, 5),
        "j": texts(picks // 100, 12),
        **{f"n{i}": pa.array(picks >> i) for i in range(4)},
    },
}


@pytest.mark.parametrize(("columns", "is_lopsided"), [(1, False), (1, True), (3, True)])
def test_a_group_by_of_numbers(rig, rows, columns, is_lopsided):
    rng = np.random.default_rng(columns)
    keys = np.resize(make_keys(rng, rows // 2, is_lopsided), rows)
    side = evenly(rig, ["k"], k=pa.array(keys), **values(rng, "v", columns, rows))
    aggregates = [(name, f"v{i}", name) for i, name in enumerate(["sum", "min", "max"][:columns])]
    terms = ", ".join(f"{name}({column})" for name, column, _ in aggregates)
    wanted = sql(f"SELECT k, {terms} FROM t GROUP BY k", t=whole(side))
    assert_same_digest(rig.group_by(side, aggregates).whole(), wanted)

    budget = budget_named_by(lambda **options: rig.group_by(side, aggregates, **options))
    frugal = rig.group_by(side, aggregates, memory_limit=budget)
    assert frugal.stats.peak_bytes <= budget
    assert_same_digest(frugal.whole(), wanted)


@pytest.mark.parametrize("name", KEYS)
def test_a_group_by_of_skewed_wide_keys(rig, rows, name):
    rng = np.random.default_rng(0)
    keys = KEYS[name](rng, skewed(rng, rows, rows // 2))
    columns = {"v": holed(rng, rng.integers(-99, 99, rows)), "s": uneven_texts(rng, rows)}
    side = evenly(rig, list(keys), **keys, **columns)
    aggregates = [("sum", "v", "total"), ("count", "v", "n")]
    aggregates += [("max", "s", "last"), ("count_distinct", "v", "kinds")] * (name == "string")
    terms = ", ".join([*keys, *(term_of(function, column) for function, column, _ in aggregates)])
    wanted = sql(f"SELECT {terms} FROM t GROUP BY ALL", t=whole(side))
    for strategy in ("shuffle", "pre_aggregate")[: rig.size]:
        assert_same_digest(rig.group_by(side, aggregates, strategy=strategy).whole(), wanted)


@pytest.mark.parametrize(
    ("kind", "columns", "is_lopsided"),
    [("inner", 1, True), ("left", 2, False), ("inner", 3, True), ("anti", 1, True)],
)
def test_a_join_of_numbers(rig, rows, kind, columns, is_lopsided):
    rng = np.random.default_rng(columns)
    built = rows // 2 * (4 if kind == "anti" else 1)
    pool = make_keys(rng, built, is_lopsided)
    keys = np.resize(pool[: built * 9 // 10], built)
    build = evenly(rig, ["k"], k=pa.array(keys), **values(rng, "w", columns, built))
    keys = np.concatenate([pool[:3], rng.choice(pool, rows - 3)])
    probe = evenly(rig, ["k"], k=pa.array(keys), **values(rng, "v", columns, rows))
    wanted = sql(f"FROM p {kind} JOIN b USING (k)", p=whole(probe), b=whole(build))
    assert_same_digest(rig.join(kind, probe, build).whole(), wanted)


@pytest.mark.parametrize("kind", ["inner", "left"])
def test_a_join_of_columns_that_are_freed_as_they_are_gathered(rig, kind):
    """On each endpoint, the strings of both sides take over 16 MiB."""
    rng = np.random.default_rng(3)
    rows = 50_000 * rig.size

    def side(name, first):
        keys = first + rng.permutation(rows)
        columns = {name: texts(holed(rng, keys), 400), f"{name}_number": pa.array(-keys)}
        return evenly(rig, ["k"], k=pa.array(keys), **columns)

    probe, build = side("v", 0), side("w", rows // 10)
    wanted = sql(f"FROM p {kind} JOIN b USING (k)", p=whole(probe), b=whole(build))
    assert_same_digest(rig.join(kind, probe, build).whole(), wanted)


@pytest.mark.parametrize(
    ("name", "kind", "strategy"),
    [
        ("string", "inner", "broadcast"),
        ("long-string", "full", None),
        ("two-numbers", "right", None),
        ("six-columns", "left", "shuffle"),
    ],
)
def test_a_join_of_wide_keys_that_repeat_on_both_sides(rig, rows, name, kind, strategy):
    rng, rows = np.random.default_rng(0), rows // 2
    keys = KEYS[name](rng, skewed(rng, rows, rows // 2))
    probe = evenly(rig, list(keys), **keys, v=pa.array(np.arange(rows)))
    keys = KEYS[name](rng, np.concatenate([[0, 0, 1], rng.integers(3, rows * 2 // 3, rows - 3)]))
    build = evenly(rig, list(keys), **keys, s=uneven_texts(rng, rows))
    build.columns = ["s"]
    matching = " AND ".join(f"p.{key} = b.{key}" for key in keys)
    query = f"SELECT p.*, s FROM p {kind} JOIN b ON {matching}"
    got = rig.join(kind, probe, build, strategy=strategy).whole()
    assert_same_digest(got, sql(query, p=whole(probe), b=whole(build)))


@pytest.mark.parametrize("partitions", [None, 200])
def test_a_shuffle_of_skewed_keys_and_lengths(rig, rows, partitions):
    rng = np.random.default_rng(0)
    strings = uneven_texts(rng, rows)
    items = pa.array(np.frombuffer(strings.buffers()[2], np.uint8))
    offsets = pa.array(np.frombuffer(strings.buffers()[1], np.int32))
    columns = {
        "k": holed(rng, skewed(rng, rows, rows)),
        "s": strings,
        "view": texts(rng.integers(0, rows, rows), 14).cast(pa.string_view()),
        "list": pa.ListArray.from_arrays(offsets, items),
        "code": texts(rng.integers(0, 5000, rows), 9).dictionary_encode(),
        "flag": holed(rng, rng.random(rows) < 0.5),
        **{f"b{i}": pa.array(rng.integers(0, 99, rows, np.int8)) for i in range(9)},
    }
    side = evenly(rig, ["k"], **columns)
    assert_same_digest(rig.shuffle(side, partitions=partitions).whole(), whole(side))

"""Seeded shuffles, group-bys and joins agree with DuckDB."""

import bisect
import math
import random
import struct

import pyarrow as pa
import pytest
from keys import MASK, mix
from operators_rig import JOINS, fails
from support import repeats
from tables import (
    DECIMALS,
    FLOATS,
    INTEGERS,
    TEXTS,
    assert_same,
    assert_same_digest,
    column,
    cut,
    evenly,
    matching_of,
    numbers,
    random_columns,
    random_kinds,
    random_rows,
    rows_of,
    spread,
    sql,
    term_of,
    value,
    whole,
)

from mgi import SumOverflowError


def words_of(scalar):
    """A key as docs/operators.md says that it is hashed."""
    kind, it = scalar.type, scalar.as_py()
    if kind in TEXTS:
        data = it.encode() if isinstance(it, str) else it or b""
        word = mix(len(data))
        for at in range(0, len(data), 8):
            word = mix(word ^ int.from_bytes(data[at : at + 8], "little"))
        return [word]
    if it is not None and kind in FLOATS:
        bits = struct.pack("f" if kind.bit_width == 32 else "d", it + 0.0)
        return [2 ** (kind.bit_width - 1) - 1 if math.isnan(it) else int.from_bytes(bits, "little")]
    if kind in DECIMALS:
        digits = int(f"{it:f}".replace(".", "")) if it else 0
        return [digits & MASK, digits >> 64 & MASK][: 1 + (kind.bit_width == 128)]
    return [int(getattr(scalar, "value", it) or 0) & MASK]


def hash_partition(row, partitions):
    hashed = 0
    for word in (word for scalar in row for word in words_of(scalar)):
        hashed = mix(hashed ^ word)
    return (hashed >> 32) * partitions >> 32


def sort_key(row):
    """NULL comes first, and NaN last."""
    values = [it.encode() if isinstance(it, str) else it for it in (own.as_py() for own in row)]
    return [(0, 0) if it is None else (2, 0) if it != it else (1, it) for it in values]


def key_rows(table, keys):
    return list(zip(*(table[key] for key in keys), strict=True))


def budget(rng):
    return rng.choice([None, None, 150_000])


@pytest.mark.parametrize("seed", repeats(12))
def test_a_shuffle_gives_each_row_to_its_partition(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    key_kinds, kinds = random_kinds(rng, (1, 3), (0, 8))
    rows, way = random_rows(rng), ["hash", "range", "column"][seed % 3]
    partitions = rng.choice([1, rig.size, rig.size, 37])
    columns = random_columns(rng, "k", key_kinds, rows)
    routing = {"partitions": partitions, "partition_column": "p"}
    if way == "column":
        columns = {"k0": column(rng, rng.choice(INTEGERS), rows, pool=range(partitions))}
        routing["destination"] = "k0"
    keys = list(columns)
    if way == "range":
        bounds = pa.record_batch(random_columns(rng, "k", key_kinds, partitions - 1))
        edges = [sort_key(row) for row in key_rows(bounds, keys)]
        order = sorted(range(len(edges)), key=edges.__getitem__)
        routing["bounds"], edges = bounds.take(pa.array(order, pa.int32())), sorted(edges)
    if rng.random() < 0.5:
        del routing["partition_column"]
    columns |= random_columns(rng, "v", kinds, rows)
    side, whole = spread(rng, rig.size, columns, keys, columns=list(columns))
    limit = budget(rng)
    outcome = rig.shuffle(side, memory_limit=limit, **routing)

    assert outcome.stats.peak_bytes <= (limit or math.inf)
    got = outcome.whole().select(list(columns))
    assert got.schema == whole.schema
    assert_same(got, whole)
    for endpoint in range(rig.size):
        own = outcome.of(endpoint)
        wanted = [
            hash_partition(row, partitions)
            if way == "hash"
            else bisect.bisect_right(edges, sort_key(row))
            if way == "range"
            else row[0].as_py()
            for row in key_rows(own, keys)
        ]
        assert {it * rig.size // partitions for it in wanted} <= {endpoint}
        assert "p" not in own.column_names or own["p"].to_pylist() == wanted


@pytest.mark.parametrize("seed", repeats(4))
def test_a_shuffle_gathers_or_broadcasts(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    first, others = random_kinds(rng, (1, 1), (0, 5))
    columns = random_columns(rng, "v", first + others, random_rows(rng))
    side, whole = spread(rng, rig.size, columns, [], columns=list(columns))
    root = "all" if seed % 2 else rng.randrange(rig.size)
    outcome = rig.shuffle(side, memory_limit=budget(rng), to=root)
    for endpoint in range(rig.size):
        assert_same(outcome.of(endpoint), whole if root in (endpoint, "all") else whole[:0])


@pytest.mark.parametrize("seed", repeats(16))
def test_a_group_by_agrees_with_duckdb(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    key_kinds, kinds = random_kinds(rng, (0, 3), (1, 4))
    rows = random_rows(rng)
    pools = [[value(rng, it) for _ in range(rng.choice([1, 5, 2000]))] for it in key_kinds]
    keys = random_columns(rng, "k", key_kinds, rows, pools)
    columns = keys | random_columns(rng, "v", kinds, rows)
    aggregates = [("count", None, "rows")][: rng.randint(0 if keys else 1, 1)]
    for name, values in columns.items():
        functions = ["count", "count_distinct", "min", "max"]
        functions += ["sum", "mean"] * (values.type in INTEGERS + DECIMALS + FLOATS)
        chosen = rng.sample(functions, rng.randint(0, min(3, len(functions))))
        aggregates += [(function, name, f"{function}_{name}") for function in chosen]
    side, whole = spread(rng, rig.size, columns, list(keys))
    strategy = rng.choice([None, "shuffle", "pre_aggregate"])
    for aggregate in [
        it for it in aggregates if it[0] == "sum" and columns[it[1]].type in INTEGERS
    ]:
        query = f"SELECT sum({aggregate[1]}) s FROM t GROUP BY ({', '.join(keys)})"
        if any(not -(2**63) <= (it or 0) < 2**63 for it in sql(query, t=whole)["s"].to_pylist()):
            fails(SumOverflowError, aggregate[2], rig.group_by, side, [aggregate])
            aggregates[aggregates.index(aggregate)] = ("mean", *aggregate[1:])
    outcome = rig.group_by(side, aggregates, strategy=strategy)

    terms = [*keys, *(term_of(function, name) for function, name, _ in aggregates)]
    wanted = sql(f"SELECT {', '.join(terms)} FROM t GROUP BY ({', '.join(keys)})", t=whole)
    assert outcome.whole().column_names == [*keys, *(name for *_, name in aggregates)]
    assert_same(outcome.whole(), wanted, exact=False)


@pytest.mark.parametrize("seed", repeats(24))
def test_a_join_agrees_with_duckdb(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    kind = JOINS[seed % 6]
    key_kinds, kinds = random_kinds(rng, (1, 3), (0, 3))
    pools = [[value(rng, it) for _ in range(rng.choice([3, 30, 500]))] for it in key_kinds]
    sides = []
    for prefix, rows in [("p", random_rows(rng)), ("b", rng.choice([0, 1, 30, 30, 100]))]:
        keys = random_columns(rng, f"{prefix}k", key_kinds, rows, pools)
        columns = keys | random_columns(rng, f"{prefix}v", kinds, rows)
        shown = [name for name in columns if rng.random() < 0.8]
        shown = shown or list(keys) if prefix == "p" else [] if kind in ("semi", "anti") else shown
        sides += spread(rng, rig.size, columns, list(keys), columns=shown)
    probe, probed, build, built = sides
    strategy = rng.choice([None, "shuffle", "shuffle", "broadcast"])
    nulls_equal = rng.random() < 0.25
    outcome = rig.join(kind, probe, build, strategy=strategy, nulls_equal=nulls_equal)

    matching = matching_of(probe.keys, build.keys, nulls_equal)
    query = f"SELECT {', '.join(probe.columns + build.columns)} FROM p {kind} JOIN b ON {matching}"
    assert_same(outcome.whole(), sql(query, p=probed, b=built), exact=False)


def test_the_comparison_notices_a_lost_or_changed_row():
    table = pa.table({"x": [1.0, 1.0, -0.0]})
    for other in (table[1:], pa.table({"x": [1.0, 1.0, 0.0]})):
        assert rows_of(table) != rows_of(other)
        with pytest.raises(AssertionError):
            assert_same(table, other)
    pairs = pa.table({"k": ["a", "b"], "v": [1, 2]})
    for other in (pairs[1:], pairs.set_column(1, "v", [[2, 1]])):
        with pytest.raises(AssertionError):
            assert_same_digest(pairs, other)
    assert sum(map(len, cut(random.Random(0), table, 5))) == len(table)


def test_few_sms_give_the_same_rows(rig):
    """Each block then takes several tiles in turn."""
    rows = 140_000 * rig.size
    keys = numbers(rows, rows // 8)
    side = evenly(rig, ["k"], k=keys, s=keys.cast(pa.string()))
    build = evenly(rig, ["k"], k=pa.array(range(0, rows // 8, 2)))
    tables = {"t": whole(side), "b": whole(build)}
    assert_same_digest(rig.shuffle(side, sms=1).whole(), tables["t"])
    assert_same_digest(
        rig.group_by(side, [("max", "s", "most")], sms=1).whole(),
        sql("SELECT k, max(s) most FROM t GROUP BY k", **tables),
    )
    assert_same_digest(
        rig.join("inner", side, build, sms=1).whole(), sql("FROM t JOIN b USING (k)", **tables)
    )

"""Seeded tables of random nested types, in odd layouts, agree with DuckDB in every operator.

DuckDB computes on keys and row numbers. Payloads are then checked by their row numbers.
"""

import bisect
import random
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from c_data import NULLABLE, Field, batch_of, is_null, rows_in, values_of
from keys import canonical, hash_partition, rank_of
from layouts import (
    FLAT_TYPES,
    FLOATS,
    NESTINGS,
    ORDERED_TYPES,
    dictionary,
    flat_array,
    nested,
    random_array,
    random_key_type,
    random_side,
    random_type,
    random_value,
    row_numbers,
    runs,
    schema_of,
    unpack,
)
from operators_rig import JOINS, Side, each_device, fails, place, to_array, validated
from support import repeats
from tables import matching_of, sql, term_of

import mgi
from mgi import UnsupportedError


def key_types(rng, seed, forms=FLAT_TYPES):
    """Each type is the first key of some seed, and a few seeds have types of every kind."""
    chosen = [forms[11 * seed % len(forms)], *rng.choices(forms, k=rng.choice([0, 0, 1, 3]))]
    return [random_key_type(rng, form).named(f"k{i}") for i, form in enumerate(chosen)]


def payload_types(rng, seed):
    chosen = [NESTINGS[seed % len(NESTINGS)], *[None] * rng.randint(0, 3)]
    return [random_type(rng, rng.randint(2, 4), it).named(f"v{i}") for i, it in enumerate(chosen)]


def pools_of(rng, keys):
    sizes = [2, 8, 100] if len(keys) == 1 else [2, 4]
    return {
        key.name: [random_value(rng, key.decoded().format) for _ in range(rng.choice(sizes))]
        for key in keys
    }


def random_rows(rng):
    return rng.choice([1, 30, 200, 200, 1500])


def sql_column(field, values):
    """Floats are doubles, other flat values their bytes, and nested values only NULL or not."""
    form = field.decoded().format
    if form in FLOATS:
        return pa.array([unpack(form, it) for it in values], pa.float64())
    if form.startswith("+"):
        return pa.array([None if is_null(it) else True for it in values], pa.bool_())
    return pa.array(values, pa.binary())


def sql_table(schema, rows):
    fields = enumerate(schema.children)
    return pa.table({it.name: sql_column(it, [row[i] for row in rows]) for i, it in fields})


def tuples_of(table):
    return list(zip(*(it.to_pylist() for it in table.columns), strict=True))


def with_filter(rng, side, fields, rows):
    """The last of `fields` may become the filter. Gives the rows that are left."""
    if rng.random() < 0.7:
        return rows
    side.filter = fields[-1].name
    return [row for row in rows if row[-1] == b"\1"]


@pytest.mark.parametrize("seed", repeats(39))
def test_a_shuffle_keeps_every_row_and_hashes_keys_by_value(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    keys = key_types(rng, seed)
    fields = [*keys, *payload_types(rng, seed), Field("b", "f")]
    side, batches = random_side(rng, rig.size, fields, [it.name for it in keys], random_rows(rng))
    rows = with_filter(rng, side, fields, rows_in(batches))
    side.columns = [it.name for it in schema_of(side).children]
    partitions = rng.choice([rig.size, rig.size, 2, 37, 1000])
    outcome = rig.shuffle(side, partitions=partitions)

    assert {batch.field for batch in outcome.every()} == {schema_of(side)}
    assert Counter(rows_in(outcome.every())) == Counter(rows)
    of_rows = outcome.partitions()
    for endpoint, own in enumerate(outcome.batches):
        for batch, got in zip(own, of_rows[endpoint], strict=True):
            wanted = [
                hash_partition(keys, row[1 : 1 + len(keys)], partitions) for row in values_of(batch)
            ]
            assert {it * rig.size // partitions for it in wanted} <= {endpoint}
            assert got.tolist() == wanted


@pytest.mark.parametrize("seed", repeats(12))
def test_a_range_shuffle_orders_keys_by_value(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    keys = key_types(rng, rng.randrange(99), ORDERED_TYPES)
    keys = [it.decoded().named(it.name) for it in keys]
    pools, names = pools_of(rng, keys), [it.name for it in keys]
    side, batches = random_side(rng, rig.size, keys, names, 200, pools)

    def rank(row):
        return [*map(rank_of, keys, row)]

    edges = sorted(([rng.choice([None, *pools[it]]) for it in names] for _ in range(9)), key=rank)
    bounds = [flat_array(rng, it, [row[i] for row in edges]) for i, it in enumerate(keys)]
    got = rows_in(rig.shuffle(side, bounds=batch_of(bounds), partition_column="p").every())
    assert Counter(row[:-1] for row in got) == Counter(rows_in(batches))
    wanted = [bisect.bisect(edges, rank(row[1:-1]), key=rank) for row in got]
    assert [unpack("i", row[-1]) for row in got] == wanted


@pytest.mark.parametrize("seed", repeats(11))
def test_a_broadcast_within_a_budget_gives_everyone_every_row(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    side, batches = random_side(rng, rig.size, payload_types(rng, seed), [], 1500)
    outcome = rig.shuffle(side, memory_limit=400_000, to="all")
    assert outcome.stats.peak_bytes <= 400_000
    wanted = Counter(rows_in(batches))
    for own in outcome.batches:
        assert Counter(rows_in(own)) == wanted


@pytest.mark.parametrize("seed", repeats(39))
def test_a_group_by_agrees_with_duckdb(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    keys, payloads = key_types(rng, seed), payload_types(rng, seed)
    names = [it.name for it in keys]
    counted = random_key_type(rng, rng.choice(FLAT_TYPES)).named("d")
    fields = [*keys, *payloads, counted, Field("b", "f")]
    side, batches = random_side(rng, rig.size, fields, names, random_rows(rng), pools_of(rng, keys))
    rows = with_filter(rng, side, fields, rows_in(batches))
    aggregates = [("count", it.name, f"n{it.name}") for it in [*payloads, counted]]
    aggregates += [("count_distinct", "d", "distinct"), ("count", None, "rows")]
    aggregates += [("min", "row", "first")]
    strategy = rng.choice([None, "shuffle", "pre_aggregate"])
    got = rig.group_by(side, aggregates, strategy=strategy).every()

    terms = ", ".join(term_of(function, name) for function, name, _ in aggregates[:-1])
    query = f"SELECT list(row), {terms} FROM t GROUP BY {', '.join(names)}"
    by_number, wanted = {row[0]: row[1:] for row in rows}, Counter()
    for members, *counts in tuples_of(sql(query, t=sql_table(schema_of(side), rows))):
        key = map(canonical, keys, by_number[members[0]])
        wanted[*key, *counts, min(unpack("l", it) for it in members)] += 1
    assert {batch.field.children[: len(keys)] for batch in got} == {tuple(keys)}
    assert wanted == Counter(
        (*map(canonical, keys, row), *(unpack("l", it) for it in row[len(keys) :]))
        for row in rows_in(got)
    )


@pytest.mark.parametrize("seed", repeats(18))
def test_a_minimum_and_a_maximum_keep_their_type(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    forms = [ORDERED_TYPES[11 * i % len(ORDERED_TYPES)] for i in (2 * seed, 2 * seed + 1)]
    fields = [random_key_type(rng, form).named(f"v{i}") for i, form in enumerate(forms)]
    pools = {"k": [bytes([i]) for i in range(rng.choice([1, 50]))]}
    side, batches = random_side(rng, rig.size, [Field("c", "k"), *fields], ["k"], 200, pools)
    aggregates = [(name, it.name, name + it.name) for it in fields for name in ("min", "max")]
    got = rig.group_by(side, aggregates, strategy=rng.choice(["shuffle", "pre_aggregate"])).every()

    groups = {}
    for _, key, *values in rows_in(batches):
        groups.setdefault(key, []).append(values)
    assert Counter(row[0] for row in rows_in(got)) == Counter(list(groups))
    for i, field in enumerate(fields):
        for made in got[0].field.children[1 + 2 * i : 3 + 2 * i]:
            assert made.decoded().format == field.decoded().format
            assert field.decoded() is not field or made.named(field.name) == field
        for key, *extremes in rows_in(got):
            ranks = [rank_of(field, row[i]) for row in groups[key] if row[i] is not None]
            wanted = [function(ranks, default=rank_of(field, None)) for function in (min, max)]
            assert [rank_of(field, it) for it in extremes[2 * i : 2 * i + 2]] == wanted


@pytest.mark.parametrize("seed", repeats(39))
def test_a_join_agrees_with_duckdb(rig, seed):
    rng = random.Random(f"{seed} {rig.size}")
    kind, keys = JOINS[(seed + rig.size) % 6], key_types(rng, seed)
    pools, names = pools_of(rng, keys), [it.name for it in keys]
    sides, rows, shown = [], [], []
    for count in (rng.choice([1, 30, 300]), rng.choice([1, 10, 30])):
        fields = [random_key_type(rng, it.decoded().format).named(it.name) for it in keys]
        fields += [*payload_types(rng, rng.randrange(99)), Field("b", "f")]
        side, batches = random_side(rng, rig.size, fields, names, count, pools)
        sides.append(side)
        rows.append(with_filter(rng, side, fields, rows_in(batches)))
        if len(sides) == 1 or kind not in ("semi", "anti"):
            shown.append(schema_of(side).children)
            side.columns = [it.name for it in shown[-1]]
    options = {"strategy": rng.choice([None, "shuffle", "broadcast"])}
    nulls_equal = rng.random() < 0.3
    got = rig.join(kind, *sides, nulls_equal=nulls_equal, **options).every()

    matching = matching_of([f"p.{it}" for it in names], [f"b.{it}" for it in names], nulls_equal)
    query = (
        f"SELECT {', '.join(['p.row', 'b.row'][: len(shown)])} FROM p {kind} JOIN b ON {matching}"
    )
    p, b = map(sql_table, map(schema_of, sides), rows)
    by_number, pairs = [{row[0]: row for row in own} for own in rows], Counter()
    for row in rows_in(got):
        halves = [row[: len(shown[0])], row[len(shown[0]) :]][: len(shown)]
        pairs[tuple(half[0] for half in halves)] += 1
        for half, own in zip(halves, by_number, strict=False):
            assert half == own[half[0]] if half[0] else all(map(is_null, half))
    assert pairs == Counter(tuples_of(sql(query, p=p, b=b)))
    taken = {it.name for it in shown[0]}
    renamed = [it.named(it.name + "_right" * (it.name in taken)) for it in sum(shown[1:], ())]
    assert {batch.field.children for batch in got} == {(*shown[0], *renamed)}


@pytest.mark.parametrize("seed", repeats(33))
@each_device
def test_a_copy_is_equal(device, seed):
    rng = random.Random(seed)
    fields = [*key_types(rng, seed), *payload_types(rng, seed)]
    batch = batch_of([random_array(rng, it, 99) for it in fields]).slice(seed % 3, 90)
    for source in {"cpu", device}:
        got = to_array(mgi.table(place(batch, source), device, copy=True))
        assert (got.field, values_of(got)) == (batch.field, values_of(batch))


@pytest.mark.parametrize("seed", repeats(33))
def test_pyarrow_finds_the_random_arrays_valid(seed):
    rng = random.Random(seed)
    fields = [*key_types(rng, seed), *payload_types(rng, seed)]
    batch = batch_of([random_array(rng, it, 50) for it in fields])
    for level in batch.walk():
        # pyarrow imports an empty slice without its buffers.
        level.skew, level.offset = 0, level.offset * bool(level.length)
    assert len(validated(batch, "full")) == len(values_of(batch)) == 50


@pytest.mark.parametrize(
    "field",
    [
        nested("+l", Field("i")),
        nested("+s", Field("i")),
        nested("+us:0", Field("i")),
        dictionary(nested("+w:1", Field("i"))),
        runs(nested("+vl", Field("i"))),
    ],
    ids=["list", "struct", "union", "dictionary", "runs"],
)
def test_a_nested_key_is_unsupported(rig, field):
    batch = batch_of([random_array(random.Random(0), field.named("odd"), 3)])
    side = Side([batch] * rig.size, ["odd"])
    fails(UnsupportedError, "'odd'", rig.shuffle, side)
    fails(UnsupportedError, "'odd'", rig.group_by, side, [])
    fails(UnsupportedError, "'odd'", rig.join, "inner", side, side)


def tower(depth):
    """A batch whose column 'deep' has lists and structs of one value around its row numbers."""
    array = row_numbers(0, 5, "deep")
    for form in ["+s", "+l", "+w:1", "+vl"] * 16:
        if (depth := depth - 1) == 0:
            break
        starts, ones = (pa.array(it, pa.int32()).buffers()[1] for it in (range(6), [1] * 5))
        buffers = {"+l": [starts], "+vl": [starts, ones]}.get(form, [])
        field = Field(form, "deep", (array.field,), flags=NULLABLE)
        buffers = [b"\x1b" if depth == 9 else None, *map(bytes, buffers)]
        array = replace(array, field=field, buffers=buffers, children=[array])
    return batch_of([row_numbers(0, 5), array])


def test_a_type_of_depth_64_passes_and_a_deeper_one_is_refused(rig):
    batch = tower(64)
    assert len(list(batch.column("deep").walk())) == 64
    side = Side([batch] + [batch.slice(0, 0)] * (rig.size - 1), ["row"])
    # pyarrow imports no type so deep.
    got = rig.shuffle(side, check=None).every()
    assert (got[0].field, Counter(rows_in(got))) == (batch.field, Counter(values_of(batch)))
    joined = rows_in(rig.join("inner", side, side, check=None).every())
    assert Counter(joined) == Counter((*row, row[1]) for row in values_of(batch))
    fails(UnsupportedError, "'deep'.*64", rig.shuffle, Side([tower(65)] * rig.size, ["row"]))

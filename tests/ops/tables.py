"""Random tables, and comparing results with DuckDB's."""

import math
import re
import struct
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from operators_rig import Side, fails

from mgi import OutOfMemoryError

INTEGERS = [pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32()]
INTEGERS += [pa.int64(), pa.uint64()]
DECIMALS = [pa.decimal128(30, 4), pa.decimal128(15, 2), pa.decimal64(15, 2), pa.decimal32(7, 1)]
FLOATS = [pa.float32(), pa.float64()]
TIMES = [pa.date32(), pa.timestamp("us"), pa.timestamp("ms"), pa.time64("us")]
TEXTS = [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]
TYPES = [*INTEGERS, *DECIMALS, *FLOATS, *TIMES, *TEXTS, pa.bool_()]
PLAIN = [pa.int64(), pa.int32(), pa.uint64(), pa.date32(), pa.decimal64(15, 2), pa.uint32()]


def value(rng, kind):
    """One in five is extreme."""
    is_extreme = rng.random() < 0.2
    if pa.types.is_integer(kind):
        low = -(2 ** (kind.bit_width - 1)) if pa.types.is_signed_integer(kind) else 0
        high = low + 2**kind.bit_width - 1
        return rng.choice([low, high, 0, 1, low + 1]) if is_extreme else rng.randint(low, high)
    if pa.types.is_decimal(kind):
        most = 10**kind.precision - 1
        digits = rng.choice([most, -most, 0, -1]) if is_extreme else rng.randint(-most, most)
        return Decimal(f"{digits}e-{kind.scale}")
    if kind in FLOATS:
        # Eighths sum exactly, in any order.
        return (
            rng.choice([0.0, -0.0, math.inf, math.nan])
            if is_extreme
            else rng.randint(-999, 999) / 8
        )
    if kind in TEXTS:
        length = rng.choice([0, 1, 8, 97, 300, 5000]) if is_extreme else rng.randint(0, 20)
        text = ("é" * (length % 2) + rng.randbytes(length).hex())[:length]
        return text if "string" in str(kind) else text.encode().replace(b"a", b"\0")
    if kind == pa.bool_():
        return rng.random() < 0.5
    return rng.randint(0 if kind == pa.time64("us") else -20000, 20000)


def column(rng, kind, rows, nulls=0.0, pool=None):
    """With a pool, values come from it, in half of all columns with heavy skew."""
    pool = pool or [value(rng, kind) for _ in range(min(rows, 400) + 1)]
    weights = [(i + 1) ** -1.5 for i in range(len(pool))] if rng.random() < 0.5 else None
    values = rng.choices(pool, weights, k=rows)
    return pa.array([None if rng.random() < nulls else it for it in values], kind)


def random_columns(rng, prefix, kinds, rows, pools=None):
    is_plain = all(kind in PLAIN + FLOATS * (prefix[-1] == "v") for kind in kinds)
    return {
        f"{prefix}{i}": column(
            rng, kind, rows, 0 if is_plain else rng.choice([0, 0, 0.1, 0.9]), pools and pools[i]
        )
        for i, kind in enumerate(kinds)
    }


def random_kinds(rng, keys, others):
    """One time in three they are few and plain, which a GPU keeps in registers."""
    if rng.random() < 1 / 3:
        return rng.choices(PLAIN, k=1), rng.choices(PLAIN + FLOATS, k=rng.randint(0, 3))
    return rng.choices(TYPES, k=rng.randint(*keys)), rng.choices(TYPES, k=rng.randint(*others))


def random_rows(rng):
    return rng.choice([0, 1, 40, 700, 3000, 3000])


def cut(rng, batch, count):
    """Slices at any bit, some of them empty."""
    ends = sorted(rng.randint(0, len(batch)) * (rng.random() < 0.85) for _ in range(count - 1))
    return [batch.slice(a, b - a) for a, b in zip([0, *ends], [*ends, len(batch)], strict=True)]


def spread(rng, size, arrays, keys, **more):
    """Gives the side, perhaps with a filter, and the rows that it stands for."""
    batch = chosen = pa.record_batch(arrays)
    if rng.random() < 0.3:
        batch = batch.append_column("f", column(rng, pa.bool_(), len(batch), rng.choice([0, 0.2])))
        chosen = chosen.filter(batch["f"])
        more["filter"] = "f"
    parts = cut(rng, batch, size)
    if rng.random() < 0.3:
        parts = [cut(rng, part, rng.randint(1, 3)) if len(part) else [] for part in parts]
        more["schema"] = batch.schema
    return Side(parts, keys, **more), pa.Table.from_batches([chosen])


def evenly(rig, keys, **columns):
    batch = pa.record_batch(columns)
    share = -(-len(batch) // rig.size)
    return Side([batch.slice(i * share, share) for i in range(rig.size)], keys)


def connect():
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def sql(query, **tables):
    with connect() as database:
        for name, table in tables.items():
            # DuckDB reads decimals as 128 bits.
            kinds = [
                (f.name, pa.decimal128(f.type.precision, f.type.scale))
                if pa.types.is_decimal(f.type)
                else f
                for f in table.schema
            ]
            database.from_arrow(table.cast(pa.schema(kinds))).create(name)
        return database.execute(query).to_arrow_table()


def term_of(function, column):
    if function == "count_distinct":
        return f"count(DISTINCT {column})"
    return f"{function.replace('variance_pop', 'var_pop')}({column or '*'})"


def matching_of(probe_keys, build_keys, nulls_equal):
    equals = "IS NOT DISTINCT FROM" if nulls_equal else "="
    return " AND ".join(f"({a} {equals} {b})" for a, b in zip(probe_keys, build_keys, strict=True))


def rows_of(table, exact=True):
    """A multiset. Floats are compared by their bits, or else as SQL does and to 11 digits."""

    def plain(it):
        if not isinstance(it, float):
            return it
        return "nan" if math.isnan(it) else struct.pack("d", it) if exact else f"{it + 0.0:.10e}"

    columns = [map(plain, it.to_pylist()) for it in table.columns]
    return Counter(zip(*columns, strict=True)) if columns else Counter({(): len(table)})


def assert_same(got, wanted, exact=True):
    got, wanted = rows_of(got, exact), rows_of(wanted, exact)
    surplus, missing = (str(list(it.items())[:3])[:999] for it in (got - wanted, wanted - got))
    assert (surplus, missing) == ("[]", "[]")


def whole(side):
    return pa.Table.from_batches(side.parts)


def numbers(count, below=2**62, seed=0):
    fractions = pc.random(count, initializer=seed)
    return pc.cast(pc.floor(pc.multiply(fractions, float(below))), pa.int64(), safe=False)


def assert_same_sorted(got, wanted):
    order = [(name, "ascending") for name in got.column_names]
    wanted = wanted.rename_columns(got.column_names).cast(got.schema)
    assert got.sort_by(order).equals(wanted.sort_by(order))


def digest_of(table):
    """The row count, and the sum of a hash of each row."""
    names = [f"c{i}" for i in range(table.num_columns)]
    with connect() as database:
        rows = database.from_arrow(table.rename_columns(names))
        return rows.aggregate(f"count(*), sum(hash(hash({', '.join(names)})))").fetchone()


def assert_same_digest(got, wanted):
    """For tables that would take long to sort."""
    kinds = [it.value_type if pa.types.is_dictionary(it) else it for it in got.schema.types]
    schema = pa.schema(zip(got.column_names, kinds, strict=True))
    assert digest_of(got) == digest_of(wanted.rename_columns(schema.names).cast(schema))


def budget_named_by(call):
    """What `call`, which takes an operator's options, says that it needs."""
    error = fails(OutOfMemoryError, "memory_limit is 1000;", call, memory_limit=1000)
    return int(re.search(r"needs (\d+) bytes", error)[1])

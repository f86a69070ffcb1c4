"""Seeded operators on large, skewed tables, each with DuckDB's answer."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from operators_rig import JOINS
from tables import assert_same_digest, sql

AGGREGATES = {
    "n": ((None, "count"), "count(*)"),
    "total": (("v", "sum"), "sum(v)"),
    "least": (("s", "min"), "min(s)"),
    "kinds": (("v", "count_distinct"), "count(DISTINCT v)"),
    "texts": (("s", "count_distinct"), "count(DISTINCT s)"),
}


@dataclass
class Case:
    name: str  # Of the group's method.
    tables: list
    options: dict
    wanted: pa.Table

    def check(self, results):
        got = pa.concat_tables(map(pa.table, results))
        got.validate(full=True)
        assert_same_digest(got, self.wanted)


def keys_of(rng, rows, distinct, kind, hot_share=0.0):
    """Key 7 is the hot one."""
    numbers = np.where(rng.random(rows) < hot_share, 7, rng.integers(0, distinct, rows))
    keys = pa.array(numbers, mask=rng.random(rows) < rng.choice([0, 0.05]))
    if kind == "text":
        return pc.binary_join_element_wise("a key that no word holds", keys.cast(pa.string()), " ")
    return keys.cast(pa.int32()) if kind == "narrow" else keys


def table_of(rng, keys, prefix=""):
    rows = len(keys)
    values = pa.array(rng.integers(-500, 500, rows), mask=rng.random(rows) < 0.1)
    texts = pa.array(rng.integers(0, 10 ** rng.integers(1, 12), rows)).cast(pa.string())
    return pa.table({"k": keys, prefix + "v": values, prefix + "s": texts})


def shuffle(rng, rows):
    table = table_of(rng, keys_of(rng, rows, rows, rng.choice(["wide", "text"])))
    options = {"by": "k", "partitions": int(rng.choice([5, 40]))}
    options |= {"bounds": "sample"} if rng.random() < 0.4 else {}
    return Case("shuffle", [table], options | {"whole_partitions": rng.random() < 0.4}, table)


def group_by(rng, rows, distinct=None):
    distinct = distinct or rng.choice([20, rows // 10 + 1, 4 * rows])
    table = table_of(rng, keys_of(rng, rows, distinct, rng.choice(["wide", "text"]), 0.1))
    names = rng.choice([*AGGREGATES], rng.integers(1, 4), replace=False)
    terms = ", ".join(AGGREGATES[name][1] for name in names)
    options = {"by": "k", "aggregates": {str(name): AGGREGATES[name][0] for name in names}}
    return Case("group_by", [table], options, sql(f"SELECT k, {terms} FROM t GROUP BY k", t=table))


def joined(how, left, right, nulls_equal=False):
    equals = "IS NOT DISTINCT FROM" if nulls_equal else "="
    keys = "r.k, " if how in ("right", "full") else ""
    columns = "l.*" if how in ("semi", "anti") else f"l.*, {keys}r.* EXCLUDE (k)"
    wanted = sql(f"SELECT {columns} FROM l {how} JOIN r ON l.k {equals} r.k", l=left, r=right)
    options = {"left_on": "k", "right_on": "k", "how": how, "nulls_equal": nulls_equal}
    return Case("join", [left, right], options, wanted)


def join(rng, rows, how=None):
    kinds = [["wide", "wide"], ["narrow", "wide"], ["text", "text"]][rng.integers(3)]
    build_rows = int(rng.choice([rows // 3, rows])) + 1
    left = table_of(rng, keys_of(rng, rows, 2 * rows, kinds[0], rng.choice([0, 0.3])))
    right = table_of(rng, keys_of(rng, build_rows, 2 * rows, kinds[1]), "r")
    return joined(how or str(rng.choice(JOINS)), left, right)


def any_case(rng, rows):
    return [shuffle, group_by, join][rng.integers(3)](rng, rows)


def share_of(table, group):
    """A rank's rows. Later ranks have more."""
    weights = np.cumsum([0, *range(1, group.size + 1)])
    first, end = weights[group.rank : group.rank + 2] * len(table) // weights[-1]
    return table.slice(first, end - first)


def batches_of(rng, table, most_rows):
    """At least one."""
    batch = table.combine_chunks().to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    first = 0
    while first < len(table) or not first:
        rows = int(rng.integers(1, most_rows + 1))
        yield batch[0].slice(first, rows)
        first += rows

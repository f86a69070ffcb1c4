"""Operators behave as a data frame's users expect, and a mistake names its column or argument."""

import itertools
import pickle
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import mgi

SALES = pa.table({"shop": [1, 2, 1, 4], "cents": [250, 100, 50, None], "name": list("abcd")})
SHOPS = pa.table({"shop": [1, 2, 3], "name": list("xyz"), "name_right": list("pqr")})
ONE = np.arange(2)


@pytest.fixture(scope="module")
def group():
    with mgi.Group(2, "cpu") as made:
        yield made


def rows_of(result):
    return sorted((tuple(row.values()) for row in pa.table(result).to_pylist()), key=repr)


def test_a_sum_of_integers_is_an_int64_or_an_error(group):
    def total(*values, dtype=np.int64):
        table = {"v": np.array(values, dtype)}
        return pa.table(group.group_by(table, aggregates={"s": ("v", "sum")}))["s"]

    assert total(2**62, 2**62, -1).to_pylist() == [2**63 - 1]
    assert total(100, 100, dtype=np.int8).type == total(True, dtype=bool).type == pa.int64()
    with pytest.raises(OverflowError, match="column 's' overflows an int64") as raised:
        total(2**62, 2**62)
    assert isinstance(raised.value, mgi.Error)


def test_aggregates_go_by_other_libraries_names_too(group):
    names = {
        "a": ("cents", "avg"),
        "b": ("name", "nunique"),
        "c": ("cents", "size"),
        "d": ("*", "count"),
        "e": ("cents", "count"),
    }
    assert rows_of(group.group_by(SALES, aggregates=names)) == [(400 / 3, 4, 4, 4, 3)]
    assert rows_of(group.group_by(SALES, "shop")) == [(1,), (2,), (4,)]


def test_clashing_names_get_a_suffix(group):
    joined = group.join(SALES, SHOPS, "shop")
    assert joined.column_names == ["shop", "cents", "name", "name_right_right", "name_right"]
    assert rows_of(joined)[-1] == (2, 100, "b", "y", "q")
    joined = group.join(SALES, SHOPS, "shop", suffix="2", right_columns=["shop", "name"])
    assert joined.column_names == ["shop", "cents", "name", "shop2", "name2"]


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
def test_a_key_comes_out_once(group, how):
    shops = SHOPS.drop(["name_right"])
    wanted = pl.from_arrow(SALES).join(pl.from_arrow(shops), "shop", how, coalesce=True)
    joined = group.join(SALES, shops, "shop", how)
    assert rows_of(joined) == rows_of(wanted.select(joined.column_names))
    assert sorted(joined.column_names) == sorted(wanted.columns)


def test_keys_with_differing_names_both_come_out_of_a_full_join(group):
    right = {"id": np.array([1, 3])}
    joined = group.join(
        SALES, right, how="full", left_on="shop", right_on="id", left_columns="shop"
    )
    assert rows_of(joined) == [(1, 1), (1, 1), (2, None), (4, None), (None, 3)]


MISTAKES = [
    (lambda g: g.group_by(SALES, "shpo"), KeyError, "no column 'shpo' (did you mean 'shop'?)"),
    (lambda g: g.group_by(SALES, 0), TypeError, "by must be a name or a list of names"),
    (lambda g: g.group_by(SALES, {"shop", "name"}), TypeError, "by must be a name or a list"),
    (lambda g: g.group_by(SALES), ValueError, "give `by`, `aggregates`, or both"),
    (lambda g: g.group_by(SALES, "shop", ["sum"]), TypeError, "aggregates is ['sum']; give a dict"),
    (
        lambda g: g.group_by(SALES, "shop", {"cents": "sum"}),
        TypeError,
        "aggregate 'cents' is 'sum'",
    ),
    (
        lambda g: g.group_by(SALES, "shop", {"t": ("cents", "summ")}),
        ValueError,
        "did you mean 'sum'",
    ),
    (
        lambda g: g.group_by(SALES, "shop", {"t": ("cents", sum)}),
        ValueError,
        "function of aggregate 't'",
    ),
    (
        lambda g: g.group_by(SALES, "shop", {"t": ("cent", "sum")}),
        KeyError,
        "aggregate 't': the table has no column 'cent'",
    ),
    (
        lambda g: g.group_by(SALES, "shop", {"t": ("name", "sum")}),
        mgi.UnsupportedError,
        "column 'name'",
    ),
    (lambda g: g.group_by(SALES, "shop", {"shop": "count"}), ValueError, "has the name of a key"),
    (
        lambda g: g.group_by({"z": ONE * 1j}, aggregates={"m": ("z", "max")}),
        mgi.UnsupportedError,
        "'z' has the type complex128",
    ),
    (
        lambda g: g.group_by({"m": np.ones((2, 2))}, "m"),
        mgi.UnsupportedError,
        "'m' of the table is nested",
    ),
    (
        lambda g: g.group_by({"k": np.arange(10**6)}, "k", memory_limit=10**5, spill=False),
        MemoryError,
        "and memory_limit is 100000",
    ),
    (
        lambda g: g.group_by(SALES, "shop", memory_limit="1GB"),
        TypeError,
        "memory_limit must be an integer",
    ),
    (lambda g: g.group_by(SALES, "shop", memory_limit=0), ValueError, "memory_limit is 0"),
    (lambda g: g.group_by(SALES, "shop", timeout=-1), ValueError, "timeout is -1"),
    (
        lambda g: g.group_by(SALES, "shop", strategy="broadcast"),
        ValueError,
        "strategy is 'broadcast'",
    ),
    (lambda g: g.shuffle(SALES, "shop", partitions=0), ValueError, "partitions is 0"),
    (lambda g: g.shuffle(SALES, partitions=5), ValueError, "`partitions` are made by keys"),
    (lambda g: g.shuffle(SALES, "shop", to=1), ValueError, "only one of `by`"),
    (lambda g: g.shuffle(SALES, to=2), ValueError, "to is 2; it must be 0 to 1"),
    (lambda g: g.shuffle(SALES, destination="shop"), ValueError, "column 'shop'"),
    (lambda g: g.shuffle(SALES, destination="name"), ValueError, "column 'name' cannot hold"),
    (
        lambda g: g.shuffle(SALES, "shop", bounds={"shop": ONE[::-1]}),
        ValueError,
        "the bounds: row 1",
    ),
    (lambda g: g.shuffle(SALES, partition_column="shop"), ValueError, "partition_column is 'shop'"),
    (lambda g: g.shuffle(SALES, filter="cents"), ValueError, "'cents' cannot be the filter"),
    (lambda g: g.shuffle(SALES, columns=["x"]), KeyError, "no column 'x'"),
    (
        lambda g: g.shuffle({"budget_bytes": ONE}, filter="budget_bytes"),
        ValueError,
        "column 'budget_bytes'",
    ),
    (lambda g: g.join(SALES, SHOPS), ValueError, "give `on`"),
    (lambda g: g.join(SALES, SHOPS, "cents"), KeyError, "the right table has no column 'cents'"),
    (lambda g: g.join(SALES, SHOPS, "shop", "cross"), ValueError, "how is 'cross'"),
    (lambda g: g.join(SALES, SHOPS, left_on="shop"), ValueError, "`left_on` has 1 keys"),
    (
        lambda g: g.join(SALES, SHOPS, left_on="shop", right_on="name"),
        ValueError,
        "left key 'shop'",
    ),
    (lambda g: g.join(SALES, None, "shop"), TypeError, "the right table: its type is NoneType"),
    (lambda g: g.shuffle(ONE), TypeError, "pass {'name': array}"),
    (lambda g: g.shuffle(pl.Series([1])), TypeError, "polars.Series, which is one column"),
    (lambda g: g.shuffle([SALES]), ValueError, "a list of 1, and this process has 2 endpoints"),
    (lambda g: g.shuffle([SALES, SHOPS]), ValueError, "endpoint 1 has column 'name'"),
    (lambda g: g.shuffle(iter([])), ValueError, "an iterator with no tables"),
    (
        lambda g: g.shuffle(iter([{"x": ONE}, {"x": ONE / 2}])),
        ValueError,
        "table 2 of an iterator has x: float64 where the first has x: int64",
    ),
    (lambda g: g.shuffle(itertools.repeat({"x": ONE}), timeout=0.05), TimeoutError, "timeout"),
    (lambda g: g.shuffle({}), ValueError, "an empty dict"),
    (lambda g: g.shuffle({"x": [1, 2]}), TypeError, "column 'x': its type is list"),
    (lambda g: g.shuffle({"x": ONE, "y": ONE[:1]}), ValueError, "column 'y' has 1 rows"),
    (lambda g: g.shuffle({"x": np.array(["a"])}), ValueError, "column 'x' cannot be exported"),
    (lambda g: g.shuffle({"x": ONE.astype(">i4")}), ValueError, "column 'x' cannot be exported"),
    (lambda g: g.shuffle({"x": np.array(1)}), ValueError, "column 'x': it is a scalar"),
    (lambda g: g.shuffle({"x": np.ma.array(ONE, mask=[0, 1])}), ValueError, "would drop its mask"),
    (lambda g: g.shuffle({"a\0b": ONE}), ValueError, "cannot hold a NUL"),
    (lambda g: g.shuffle(SALES)["x"], KeyError, "no column 'x'"),
    (lambda g: g.group_by(SALES, "shop").partitions, ValueError, "only a shuffle has partitions"),
    (lambda g: g.all_reduce([0] * 1025), ValueError, "at most 1024"),
    (lambda g: g.all_reduce(1, "mean"), ValueError, "op is 'mean'"),
    (lambda g: g.broadcast(b"", root=1), ValueError, "root is 1"),
    (pickle.dumps, mgi.UnsupportedError, "a group cannot be pickled"),
    (lambda g: mgi.Group(device="tpu"), ValueError, "device is 'tpu'"),
    (lambda g: mgi.Group(device="cuda:200"), mgi.Error, ""),
    (lambda g: mgi.Group(3, ["cpu"]), ValueError, "device lists 1 devices"),
    (lambda g: mgi.Group(copy_engine="yes"), ValueError, "copy_engine"),
    (lambda g: mgi.Group(0), ValueError, "endpoints is 0"),
    (lambda g: mgi.Group(size=2), ValueError, "both `rank` and `size`"),
    (lambda g: mgi.Group(id="x", rank=2, size=2), ValueError, "rank is 2"),
    (
        lambda g: mgi.Group(device="cpu", id=mgi.group_id(), rank=0, size=2, timeout=0.1),
        TimeoutError,
        "",
    ),
]


@pytest.mark.parametrize(("mistake", "kind", "words"), MISTAKES, ids=[it[2] for it in MISTAKES])
def test_a_mistake_is_named_and_the_group_goes_on(group, mistake, kind, words):
    with pytest.raises(kind, match=re.escape(words) or None) as raised:
        mistake(group)
    assert isinstance(raised.value, mgi.Error)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert len(group.shuffle(SALES, "shop")) == 4


def test_a_closed_group_says_so_and_its_results_stay():
    with mgi.Group(2, "cpu") as group:
        result, stream = group.shuffle(SALES), group.shuffle(SALES, lazy=True)
    group.close()
    assert rows_of(result) == rows_of(SALES)
    for late in group.barrier, lambda: next(stream):
        with pytest.raises(mgi.InvalidError, match="closed"):
            late()

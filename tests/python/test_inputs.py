"""Any library's table goes in, and any library reads the result."""

import collections
import gc
import weakref

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest

import mgi

RANDOM = np.random.default_rng(7)
ROWS = 100_000
SALES = pa.table(
    {
        "shop": RANDOM.integers(0, 500, ROWS),
        "cents": pa.array(RANDOM.integers(-99, 999, ROWS), mask=RANDOM.random(ROWS) < 0.1),
        "note": [f"note {i} " * (i % 4) for i in RANDOM.integers(0, 50, ROWS)],
    }
)
TOTAL = {"total": ("cents", "sum"), "last": ("note", "max"), "rows": "count"}
TOTALS = "select shop, sum(cents)::bigint, max(note), count(*) from SALES group by all order by 1"


@pytest.fixture(scope="module", params=[("cpu", 1), ("cpu", 3), ("cuda", 2)], ids=str)
def group(request):
    device, endpoints = request.param
    try:
        made = mgi.Group(endpoints, device)
    except mgi.DeviceError as error:
        pytest.skip(str(error))
    with made:
        yield made


def polars():
    return pytest.importorskip("polars")


def rows_of(table):
    return sorted((tuple(row.values()) for row in pa.table(table).to_pylist()), key=repr)


class Only:
    """A producer with one protocol."""

    def __init__(self, protocol, data):
        setattr(self, protocol, getattr(data, protocol))


def chunks(size):
    return SALES.to_batches(size)


FORMS = {
    "pyarrow": lambda _: SALES,
    "chunked": lambda _: pa.Table.from_batches(chunks(40_001)),
    "polars": lambda _: polars().from_arrow(SALES),
    "lazy frame": lambda _: polars().from_arrow(SALES).lazy(),
    "dataset": lambda _: pyarrow.dataset.dataset(chunks(30_000)),
    "pandas": lambda _: SALES.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "duckdb": lambda _: duckdb.from_arrow(SALES),
    "array": lambda _: Only("__arrow_c_array__", chunks(ROWS)[0]),
    "device array": lambda _: Only("__arrow_c_device_array__", chunks(ROWS)[0]),
    "reader": lambda _: pa.RecordBatchReader.from_batches(SALES.schema, chunks(7000)),
    "generator": lambda _: (polars().from_arrow(batch) for batch in chunks(30_000)),
    "columns": lambda _: {
        "shop": SALES["shop"].to_numpy(),
        "cents": pa.chunked_array([batch["cents"] for batch in chunks(9999)]),
        "note": polars().from_arrow(SALES["note"]),
    },
    "list": lambda group: chunks(-(-ROWS // len(group.endpoints))),
    "mixed list": lambda group: [iter(chunks(50_000))] + [SALES[:0]] * (len(group.endpoints) - 1),
    "result": lambda group: group.shuffle(SALES, "note"),
    "parts": lambda group: group.shuffle(iter(chunks(30_000)), "note").parts,
    "lazy result": lambda group: group.shuffle(iter(chunks(30_000)), "note", lazy=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_one_answer(group, form):
    totals = pa.table(group.group_by(FORMS[form](group), "shop", TOTAL))
    assert totals.column_names == ["shop", "total", "last", "rows"]
    assert totals["total"].type == pa.int64()
    assert sorted(rows_of(totals)) == duckdb.sql(TOTALS).fetchall()


@pytest.mark.parametrize(
    "read",
    [
        pa.table,
        lambda result: polars().DataFrame(result).to_arrow(),
        lambda result: pa.table(pd.DataFrame.from_arrow(result)),
        lambda result: duckdb.sql("select * from result").to_arrow_table(),
        lambda result: pa.concat_tables(pa.table(part.to_host()) for part in result.parts),
        lambda result: pa.table({name: pa.array(result[name]) for name in result.column_names}),
    ],
)
def test_every_library_reads_a_result_again_and_again(group, read):
    result = group.group_by(SALES, "shop", TOTAL)
    for _ in range(2):
        assert sorted(rows_of(read(result))) == duckdb.sql(TOTALS).fetchall()


def test_an_index_is_kept_only_by_its_name(group):
    frame = pd.DataFrame({"k": [5, 3, 8, 3], "v": [1, 2, 3, 4]})
    assert group.join(frame[frame.v != 2], frame[::-1], "k").column_names == ["k", "v", "v_right"]
    for named in frame.set_index("k"), frame.set_index("k", drop=False):
        found = pd.DataFrame.from_arrow(group.shuffle(named, "k"))
        assert found.sort_values("v", ignore_index=True).equals(frame)


def test_no_rows_keep_their_schema(group):
    for empty in SALES[:0], pa.RecordBatchReader.from_batches(SALES.schema, []):
        assert pa.table(group.shuffle(empty, "shop")).equals(SALES[:0])
    assert np.from_dlpack(group.shuffle({"x": np.ones((0, 3))})["x"], device="cpu").shape == (0, 3)


def test_a_single_table_is_divided_among_the_endpoints(group):
    assert bool(group.shuffle(SALES, to=0).stats.sent_bytes) == (len(group.endpoints) > 1)


def test_a_stream_is_read_as_it_is_needed_and_let_go(group):
    alive, most_alive = weakref.WeakSet(), 0

    class Block(np.ndarray):
        __hash__ = object.__hash__

    def produce():
        nonlocal most_alive
        for _ in range(200):
            block = np.arange(20_000).view(Block)
            alive.add(block)
            most_alive = max(most_alive, len(alive))
            yield {"k": block}

    counts = group.group_by(produce(), "k", {"n": "count"}, memory_limit=4 << 20)
    assert set(np.asarray(counts["n"])) == {200}
    # A window, the next one's upload, and the queue each have an eighth of the limit.
    assert most_alive <= 12 * len(group.endpoints) + 2 and not alive


def test_a_lazy_result_works_as_it_is_read(group):
    pulled = []
    batches = (pulled.append(batch) or batch for batch in chunks(2000))
    stream = group.shuffle(batches, "shop", lazy=True, memory_limit=400_000)
    first = next(stream)
    assert len(pulled) <= 4 * len(group.endpoints) + 1
    assert rows_of(pa.concat_tables([pa.table(first), pa.table(stream)])) == rows_of(SALES)
    with pytest.raises(mgi.InvalidError, match="has been read"):
        pa.table(stream)


def test_a_stream_that_is_closed_or_fails_never_ends_quietly(group):
    def produce():
        yield from chunks(50_000)
        raise OSError("the disk is gone")

    with group.shuffle(iter(chunks(1000)), lazy=True) as closed:
        next(closed)
    with pytest.raises(mgi.InvalidError, match="closed before its end"):
        list(closed)
    failed = group.shuffle(produce(), lazy=True)
    for _ in range(2):
        with pytest.raises(OSError, match="the disk is gone"):
            list(failed)
    with pytest.raises(OSError, match="the disk is gone"):
        pa.table(group.shuffle(produce(), lazy=True))
    with pytest.raises(mgi.Error, match="the disk is gone"):
        group.shuffle(pa.RecordBatchReader.from_batches(SALES.schema, produce()))


def test_partitions_have_their_own_rows(group):
    result = group.shuffle(iter(chunks(40_000)), "shop", partitions=8, partition_column="p")
    assert list(result.partitions) == list(range(8))
    tables = [pa.table(table.to_host()) for table in result.partitions.values()]
    assert [set(table["p"].to_pylist()) for table in tables] == [{p} for p in range(8)]
    assert rows_of(pa.concat_tables(tables).drop(["p"])) == rows_of(SALES)
    assert np.asarray(result.partitions[5]["shop"]).tolist() == tables[5]["shop"].to_pylist()


def test_bounds_go_by_the_keys_names(group):
    bounds = {"note": pa.array(["", "note 3"]), "shop": np.array([100, 300])}
    result = group.shuffle(SALES, ["shop", "note"], bounds=bounds, columns=["shop", "note"])
    keys = zip(SALES["shop"].to_pylist(), SALES["note"].to_pylist(), strict=True)
    counts = collections.Counter((key >= (100, "")) + (key >= (300, "note 3")) for key in keys)
    assert {p: len(table) for p, table in result.partitions.items()} == counts


# ---- DLPack --------------------------------------------------------------------------------


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdFD"])
@pytest.mark.parametrize("row_shape", [(), (1,), (7,), (2, 3, 4), (0,)], ids=str)
def test_arrays_follow_their_destination(group, dtype, row_shape):
    values = RANDOM.integers(0, 3, (5000, *row_shape)).astype(dtype)
    destinations = RANDOM.integers(0, 6, 5000)
    table = {"row": np.arange(5000), "to": destinations, "x": values}
    result = group.shuffle(table, destination="to", partitions=6)
    for number, partition in result.partitions.items():
        rows = np.asarray(partition["row"])
        found = np.from_dlpack(partition["x"], device="cpu")
        assert sorted(rows) == np.flatnonzero(destinations == number).tolist()
        assert found.dtype == values.dtype and np.array_equal(found, values[rows])


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[:, 0],
        lambda a: a[::-1],
        np.asfortranarray,
        lambda a: a[:, 1:3],
        lambda a: np.broadcast_to(a[0], a.shape),
    ],
)
def test_an_array_with_gaps_has_its_own_values(group, view):
    values = view(RANDOM.random((300, 5)))
    result = group.shuffle({"row": np.arange(300), "x": values}, "row")
    assert np.array_equal(np.asarray(result["x"]), values[np.asarray(result["row"])])


def test_a_mask_of_bytes_is_a_filter(group):
    keep = RANDOM.random(ROWS) < 0.3
    result = group.shuffle({"row": np.arange(ROWS), "keep": keep}, filter="keep", columns="row")
    assert np.array_equal(np.sort(result["row"]), np.flatnonzero(keep))


def test_nothing_is_copied_on_the_way_in_or_out():
    values = np.arange(1000)
    with mgi.Group(1, "cpu") as group:
        stream = group.shuffle({"x": values}, lazy=True)
        values[:] = 7
        (result,) = stream
    one, other = np.from_dlpack(result["x"]), pa.table(result)["x"].chunk(0)
    assert one.ctypes.data == other.buffers()[1].address
    del result, stream, other
    gc.collect()
    assert one.tolist() == [7] * 1000


def test_dlpack_refuses_what_it_cannot_hold(group):
    result = group.shuffle(SALES, "shop")
    with pytest.raises(mgi.InvalidError, match="'cents' has NULLs"):
        np.asarray(result["cents"])
    with pytest.raises(mgi.UnsupportedError, match="'note' has the type string"):
        np.asarray(result["note"])
    table = {"to": np.array([0, 1]), "x": pa.array([None, 5])}
    assert np.asarray(group.shuffle(table, destination="to", partitions=2).partitions[1]["x"]) == 5


def test_results_say_what_they_hold():
    with mgi.Group(2, "cpu") as group:
        result = group.shuffle(
            {"when": pa.array([0] * 1234, pa.timestamp("us", "UTC")), "x": np.ones((1234, 8), "f")}
        )
        assert repr(group) == "<mgi.Group: rank 0 of 1, with 2 of 2 endpoints, on cpu>"
    assert repr(result).splitlines() == [
        "mgi.Result of 1,234 rows on 2 endpoints (cpu)",
        "  when: timestamp[us, UTC]",
        "  x: list<float32>[8]",
    ]

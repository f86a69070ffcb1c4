"""Tables pass as Polars, pandas, DuckDB and Parquet give them, and cuDF can read the outputs."""

import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from operators_rig import Side
from tables import assert_same, connect, evenly, numbers, sql, whole

ROWS = 60
NAMES = [
    None if i % 7 == 0 else f"a name that is long {i % 4}"[-1 - i % 2 * 30 :] for i in range(ROWS)
]


def shares(rig):
    return [slice(ROWS * i // rig.size, ROWS * (i + 1) // rig.size) for i in range(rig.size)]


def by_row(table):
    return sorted(table.to_pylist(), key=lambda row: row["row"])


def assert_passes(rig, produce):
    """`produce` gives, for a slice of the rows, something that exports a stream of them.

    The columns include `row`, which numbers them, and the text `name`.
    """

    def side(keys, columns=None):
        return Side([produce(it) for it in shares(rig)], keys, columns, on_host=True)

    table = pa.RecordBatchReader.from_stream(produce(slice(0, ROWS))).read_all()
    rows = by_row(table)
    got = rig.shuffle(side(["name"])).whole()
    assert got.schema.equals(table.schema, check_metadata=True) and by_row(got) == rows
    assert by_row(rig.join("inner", side(["row"], ["row"]), side(["row"])).whole()) == rows
    plain = pa.table({name: [row[name] for row in rows] for name in ("row", "name")})
    grouped = rig.group_by(side(["name"]), [("sum", "row", "total")]).whole()
    assert_same(grouped, sql("SELECT name, sum(row) FROM t GROUP BY name", t=plain))
    return got


@pytest.mark.parametrize("kind", ["String", "Categorical"])
def test_a_polars_frame(rig, kind):
    pl = pytest.importorskip("polars")
    row = pl.col("row")
    frame = pl.DataFrame({"row": range(ROWS), "name": pl.Series(NAMES, dtype=getattr(pl, kind))})
    frame = frame.with_columns(
        size=pl.Series(["small", "large", None] * 20, dtype=pl.Enum(["small", "medium", "large"])),
        blob=pl.col("name").cast(pl.String).cast(pl.Binary),
        price=row.cast(pl.Decimal(20, 2)),
        time=row.cast(pl.Datetime("ms", "UTC")),
        names=pl.concat_list(pl.col("name").cast(pl.String), row.cast(pl.String)),
        pair=pl.concat_list(row, -row).list.to_array(2),
        both=pl.struct(row, pl.col("name")),
        nothing=None,
    )
    got = assert_passes(rig, lambda rows: frame[rows])
    assert pl.from_arrow(got).sort("row").to_dicts() == frame.to_dicts()


def test_a_pandas_frame(rig):
    frame = pd.DataFrame(
        {
            "row": range(ROWS),
            "name": NAMES,
            "size": pd.Categorical(["small", "large", None] * 20, ["small", "large"], ordered=True),
            "big": pd.array([2**62 + 1, None] * 30, "Int64"),
            "flag": pd.array([True, None, False] * 20, "boolean"),
            "time": pd.date_range("2020-01-01", periods=ROWS, tz="UTC"),
            "day": [datetime.date(2020, 1, 1), None] * 30,
            "price": [Decimal("1.25"), None] * 30,
            "lists": [[1, 2], [], None] * 20,
        }
    ).set_axis(pd.Index([f"label {i}" for i in range(ROWS)], name="label"))
    got = assert_passes(rig, lambda rows: pa.Table.from_pandas(frame[rows]))
    back = got.to_pandas().sort_values("row")
    pd.testing.assert_frame_equal(back.drop(columns="lists"), frame.drop(columns="lists"))


def test_pandas_nullable_integers_come_back_exactly(rig):
    def side_of(**columns):
        frame = pd.DataFrame({name: pd.array(it, "Int64") for name, it in columns.items()})
        batch = pa.RecordBatch.from_pandas(frame, preserve_index=False)
        return Side([batch] + [batch[:0]] * (rig.size - 1), ["k"])

    def column_of(outcome, name):
        column = outcome.whole().to_pandas()[name]
        return str(column.dtype), column.dropna().tolist(), column.isna().sum()

    big = 2**62 + 1
    probe, build = side_of(k=[big, None], v=[big, None]), side_of(k=[big], w=[big])
    wanted = "Int64", [big], 1
    assert column_of(rig.shuffle(probe), "v") == wanted
    assert column_of(rig.group_by(probe, [("count", None, "rows")]), "k") == wanted
    joined = rig.join("left", probe, build)
    assert [column_of(joined, name) for name in "kvw"] == [wanted] * 3


@pytest.mark.parametrize("has_views", [False, True], ids=["offsets", "views"])
def test_a_duckdb_query(rig, has_views):
    # With views, DuckDB 1.5 gives an enum's dictionary a layout that its schema does not name.
    size, databases = "TEXT" if has_views else "ENUM('s', 'm')", []

    def produce(rows):
        databases.append(database := connect())
        if has_views:
            database.execute(
                "SET arrow_output_version = '1.4'; SET produce_arrow_string_view = true"
            )
            database.execute(
                "SET arrow_output_list_view = true; SET arrow_lossless_conversion = true"
            )
        return database.sql(f"""
            SELECT i AS row, nullif(repeat('x', i % 5 * 6), '') AS name, md5(i::TEXT)::UUID AS id,
                (i / 8)::DECIMAL(9, 3) AS price, (['s', 'm', NULL][i % 3 + 1])::{size} AS size,
                to_days(i::INT) AS span, DATE '2020-01-01' + i::INT AS day, range(i % 4) AS list,
                [i, NULL]::BIGINT[2] AS pair, {{'a': i, 'b': [name]}} AS record,
                MAP {{i: name}} AS map, union_value(n := i)::UNION(n BIGINT, s TEXT) AS choice
            FROM range({rows.start}, {rows.stop}) t(i)""")

    got = assert_passes(rig, produce).select(["row", "name", "list"])
    with connect() as database:
        lengths = database.from_arrow(got).aggregate("sum(len(name)), sum(len(list))").fetchone()
    assert lengths == (720, 90)


def test_a_parquet_file(rig, tmp_path):
    table = pa.table(
        {
            "row": range(ROWS),
            "name": NAMES,
            "records": [[{"a": i, "b": [None, str(i)]}] * (i % 3) or None for i in range(ROWS)],
            "map": pa.array([[("a", 1)], None, []] * 20, pa.map_(pa.string(), pa.int8())),
            "price": pa.array([Decimal("1.25"), None] * 30, pa.decimal256(50, 2)),
        },
        metadata={"origin": "test"},
    )

    def produce(rows):
        path = tmp_path / f"{rows.start}-{rows.stop}.parquet"
        if not path.exists():
            pq.write_table(table[rows], path, row_group_size=7)
        return pq.ParquetFile(path, read_dictionary=["name"]).read(use_threads=False)

    assert pa.types.is_dictionary(assert_passes(rig, produce)["name"].type)


def test_host_batches_serve_any_endpoint(rig):
    tables = evenly(rig, ["k"], k=numbers(9000, 3000), v=numbers(9000, seed=1).cast(pa.string()))
    table, tables.on_host = whole(tables), True
    parts = [pa.table(it).to_batches(500 * (i + 1)) for i, it in enumerate(tables.parts)]
    streams = Side(parts, ["k"], schema=table.schema, on_host=True)
    for side in (tables, streams):
        assert_same(rig.shuffle(side).whole(), table)
        wanted = sql("SELECT k, min(v) FROM t GROUP BY k", t=table)
        assert_same(rig.group_by(side, [("min", "v", "first")]).whole(), wanted)
    wanted = sql("FROM t JOIN t u USING (k)", t=table)
    assert_same(rig.join("inner", tables, streams).whole(), wanted)
    assert_same(rig.join("inner", streams, tables).whole(), wanted)


def test_cudf_computes_right_answers_from_a_left_join(rig):
    if len(rig.groups) > 1 or not rig.has_gpu:
        pytest.skip("cuDF reads the outputs of one rank's GPU endpoints")
    plc = pytest.importorskip("pylibcudf")
    probe = evenly(rig, ["k"], k=pa.array(range(8)))
    build = evenly(rig, ["k"], k=pa.array([1, 4, 6]), w=pa.array([10, 11, 12]))
    ((result,),) = rig.join("left", probe, build).results
    tables = [plc.Table.from_arrow(it) for it in result.parts]
    column = plc.concatenate.concatenate(tables).columns()[1]
    least = plc.reduce.reduce(column, plc.aggregation.min(), column.type())
    mean = plc.reduce.reduce(column, plc.aggregation.mean(), plc.DataType(plc.TypeId.FLOAT64))
    assert (column.size() - column.null_count(), least.to_py(), mean.to_py()) == (3, 10, 11)

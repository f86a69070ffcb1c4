"""TPC-H's tables and six of its queries in DuckDB, with answers in the form that `mgi tpch` has."""

import math
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import duckdb

Rows = list[list[str | None]]
TYPES = {"k": "BIGINT", "i": "INTEGER", "m": "DECIMAL(15, 2)", "d": "DATE", "t": "VARCHAR"}
TABLES = {
    "region": "regionkey:i name:t comment:t",
    "nation": "nationkey:i name:t regionkey:i comment:t",
    "supplier": "suppkey:k name:t address:t nationkey:i phone:t acctbal:m comment:t",
    "customer": "custkey:k name:t address:t nationkey:i phone:t acctbal:m mktsegment:t comment:t",
    "part": "partkey:k name:t mfgr:t brand:t type:t size:i container:t retailprice:m comment:t",
    "orders": "orderkey:k custkey:k orderstatus:t totalprice:m orderdate:d orderpriority:t clerk:t"
    " shippriority:i comment:t",
    "lineitem": "orderkey:k partkey:k suppkey:k linenumber:i quantity:m extendedprice:m discount:m"
    " tax:m returnflag:t linestatus:t shipdate:d commitdate:d receiptdate:d shipinstruct:t"
    " shipmode:t comment:t",
}

NET = "l_extendedprice * (1 - l_discount)"
URGENT = "o_orderpriority in ('1-URGENT', '2-HIGH')"
PART_KINDS = " or ".join(
    f"""(p_brand = 'Brand#{brand}' and p_size between 1 and {size}
        and p_container in {tuple(f"{prefix} {box}" for box in (first, "BOX", "PACK", "PKG"))}
        and l_quantity between {least} and {least + 10})"""
    for brand, size, prefix, first, least in [
        (12, 5, "SM", "CASE", 1),
        (23, 10, "MED", "BAG", 10),
        (34, 15, "LG", "CASE", 20),
    ]
)

# Ties are broken as `mgi tpch` breaks them. Query 14 leaves its one division to answer().
QUERIES = {
    3: f"""select l_orderkey, sum({NET}) as revenue, o_orderdate, o_shippriority
        from lineitem, orders, customer
        where l_orderkey = o_orderkey and o_custkey = c_custkey and c_mktsegment = 'BUILDING'
        and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
        group by all order by 2 desc, 3, 1 limit 10""",
    5: f"""select n_name, sum({NET}) as revenue
        from lineitem, orders, customer, supplier, nation, region
        where l_orderkey = o_orderkey and o_custkey = c_custkey and l_suppkey = s_suppkey
        and s_nationkey = c_nationkey and s_nationkey = n_nationkey and n_regionkey = r_regionkey
        and r_name = 'ASIA' and o_orderdate between date '1994-01-01' and date '1994-12-31'
        group by all order by 2 desc, 1""",
    10: f"""select c_custkey, c_name, sum({NET}) as revenue, c_acctbal, n_name, c_address, c_phone,
        c_comment from lineitem, orders, customer, nation
        where l_orderkey = o_orderkey and o_custkey = c_custkey and c_nationkey = n_nationkey
        and l_returnflag = 'R' and o_orderdate between date '1993-10-01' and date '1993-12-31'
        group by all order by 3 desc, 1 limit 20""",
    12: f"""select l_shipmode, sum(({URGENT})::int) as high_line_count,
        sum((not {URGENT})::int) as low_line_count from lineitem, orders
        where l_orderkey = o_orderkey and l_shipmode in ('MAIL', 'SHIP')
        and l_shipdate < l_commitdate and l_commitdate < l_receiptdate
        and l_receiptdate between date '1994-01-01' and date '1994-12-31'
        group by all order by 1""",
    14: f"""select sum(if(p_type like 'PROMO%', {NET}, 0)) as promo_revenue, sum({NET})
        from lineitem, part
        where l_partkey = p_partkey and l_shipdate between date '1995-09-01' and date '1995-09-30'
        """,
    19: f"""select sum({NET}) as revenue from lineitem, part
        where l_partkey = p_partkey and l_shipmode in ('AIR', 'AIR REG')
        and l_shipinstruct = 'DELIVER IN PERSON' and ({PART_KINDS})""",
}


def shown(value: object) -> str | None:
    if not isinstance(value, Decimal | Fraction):
        return None if value is None else str(value)
    cents = math.floor(abs(Fraction(value)) * 100 + Fraction(1, 2))
    return f"{'-' if value < 0 and cents else ''}{cents // 100}.{cents % 100:02}"


class Warehouse:
    """Holds a folder's .tbl files, whose rows end with a separator, in memory."""

    def __init__(self, folder: Path) -> None:
        self.database = duckdb.connect()
        for table, fields in TABLES.items():
            columns = {f"{table[0]}_{field[:-2]}": TYPES[field[-1]] for field in fields.split()}
            self.database.execute(
                f"""create table {table} as select * exclude (rest) from read_csv(?, delim = '|',
                quote = '', auto_detect = false, columns = {columns | {"rest": "VARCHAR"}})""",
                [str(folder / f"{table}.tbl")],
            )

    def compress(self) -> None:
        self.database.execute(
            """attach ':memory:' as packed (compress); copy from database memory to packed;
            use packed; checkpoint packed"""
        )

    def answer(self, query: int) -> Rows:
        rows = self.database.execute(QUERIES[query]).fetchall()
        if query == 14:
            rows = [(100 * Fraction(part) / Fraction(of) if of else None,) for part, of in rows]
        return [[shown(value) for value in row] for row in rows]

    def threads(self) -> int:
        return int(self.database.execute("select current_setting('threads')").fetchall()[0][0])

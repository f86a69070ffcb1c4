"""The queries of TPC-H, with the parameters that its specification gives for validation."""

from datetime import date
from decimal import Decimal

import polars as pl
from frame import Frame, Tables
from polars import col


def times(left: pl.Expr, right: pl.Expr, scale: int = 4) -> pl.Expr:
    """An exact product. Polars rounds to the larger scale of two decimals, but SQL adds scales."""
    return left.cast(pl.Decimal(38, scale)) * right


def ratio(left: pl.Expr, right: pl.Expr) -> pl.Expr:
    return left.cast(pl.Float64) / right.cast(pl.Float64)


def during(column: str, first: date, end: date) -> pl.Expr:
    return col(column).is_between(first, end, closed="left")


VOLUME = times(col("l_extendedprice"), 1 - col("l_discount"))
IS_LATE = col("l_receiptdate") > col("l_commitdate")


def nations_in(t: Tables, region: str) -> Frame:
    regions = t.region.filter(col("r_name") == region).select("r_regionkey")
    nations = t.nation.select("n_nationkey", "n_name", "n_regionkey")
    return nations.join(regions, "n_regionkey", "r_regionkey").select("n_nationkey", "n_name")


def suppliers_in(t: Tables, nation: str, *columns: str) -> Frame:
    nations = t.nation.filter(col("n_name") == nation).select("n_nationkey")
    suppliers = t.supplier.select("s_suppkey", "s_nationkey", *columns)
    return suppliers.join(nations, "s_nationkey", "n_nationkey").select("s_suppkey", *columns)


def q1(t: Tables) -> pl.DataFrame:
    """Pricing summary report."""
    return (
        t.lineitem.filter(col("l_shipdate") <= date(1998, 9, 2))
        .select(
            col("l_returnflag", "l_linestatus", "l_quantity", "l_extendedprice", "l_discount"),
            disc_price=VOLUME,
            charge=times(VOLUME, 1 + col("l_tax"), scale=6),
        )
        .group_by(
            "l_returnflag",
            "l_linestatus",
            sum_qty=("l_quantity", "sum"),
            sum_base_price=("l_extendedprice", "sum"),
            sum_disc_price=("disc_price", "sum"),
            sum_charge=("charge", "sum"),
            avg_qty=("l_quantity", "mean"),
            avg_price=("l_extendedprice", "mean"),
            avg_disc=("l_discount", "mean"),
            count_order="count",
        )
        .order_by("l_returnflag", "l_linestatus")
    )


def q2(t: Tables) -> pl.DataFrame:
    """Minimum cost supplier."""
    parts = t.part.filter(col("p_size") == 15, col("p_type").str.ends_with("BRASS"))
    suppliers = t.supplier.join(nations_in(t, "EUROPE"), "s_nationkey", "n_nationkey")
    offers = (
        t.partsupp.select("ps_suppkey", "ps_supplycost", p_partkey="ps_partkey")
        .join(parts.select("p_partkey", "p_mfgr"), "p_partkey", "p_partkey")
        .join(suppliers, "ps_suppkey", "s_suppkey")
    )
    cheapest = offers.group_by("p_partkey", cost=("ps_supplycost", "min"))
    return (
        offers.join(cheapest, ["p_partkey", "ps_supplycost"], ["p_partkey", "cost"])
        .select(
            col("s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr"),
            col("s_address", "s_phone", "s_comment"),
        )
        .order_by("-s_acctbal", "n_name", "s_name", "p_partkey", limit=100)
    )


def q3(t: Tables) -> pl.DataFrame:
    """Shipping priority."""
    day = date(1995, 3, 15)
    customers = t.customer.filter(col("c_mktsegment") == "BUILDING").select("c_custkey")
    orders = (
        t.orders.filter(col("o_orderdate") < day)
        .select("o_orderkey", "o_custkey", "o_orderdate", "o_shippriority")
        .join(customers, "o_custkey", "c_custkey")
    )
    return (
        t.lineitem.filter(col("l_shipdate") > day)
        .select("l_orderkey", volume=VOLUME)
        .join(orders, "l_orderkey", "o_orderkey")
        .group_by("l_orderkey", "o_orderdate", "o_shippriority", revenue=("volume", "sum"))
        .select("l_orderkey", "revenue", "o_orderdate", "o_shippriority")
        .order_by("-revenue", "o_orderdate", limit=10)
    )


def q4(t: Tables) -> pl.DataFrame:
    """Order priority checking."""
    orders = t.orders.filter(during("o_orderdate", date(1993, 7, 1), date(1993, 10, 1)))
    return (
        t.lineitem.filter(IS_LATE)
        .select("l_orderkey")
        .join(orders.select("o_orderkey", "o_orderpriority"), "l_orderkey", "o_orderkey")
        .group_by("o_orderpriority", order_count=("l_orderkey", "count_distinct"))
        .order_by("o_orderpriority")
    )


def q5(t: Tables) -> pl.DataFrame:
    """Local supplier volume."""
    customers = t.customer.select("c_custkey", "c_nationkey").join(
        nations_in(t, "ASIA"), "c_nationkey", "n_nationkey"
    )
    orders = (
        t.orders.filter(during("o_orderdate", date(1994, 1, 1), date(1995, 1, 1)))
        .select("o_orderkey", "o_custkey")
        .join(customers, "o_custkey", "c_custkey")
    )
    suppliers = t.supplier.select("s_suppkey", "s_nationkey")
    return (
        t.lineitem.select("l_orderkey", "l_suppkey", volume=VOLUME)
        .join(orders, "l_orderkey", "o_orderkey")
        .join(suppliers, ["l_suppkey", "c_nationkey"], ["s_suppkey", "s_nationkey"])
        .group_by("n_name", revenue=("volume", "sum"))
        .order_by("-revenue")
    )


def q6(t: Tables) -> pl.DataFrame:
    """Forecasting revenue change."""
    return (
        t.lineitem.filter(
            during("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)),
            col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
            col("l_quantity") < 24,
        )
        .select(saved=times(col("l_extendedprice"), col("l_discount")))
        .group_by(revenue=("saved", "sum"))
        .collect()
    )


def q7(t: Tables) -> pl.DataFrame:
    """Volume shipping."""
    nations = t.nation.filter(col("n_name").is_in(["FRANCE", "GERMANY"]))
    suppliers = t.supplier.select("s_suppkey", "s_nationkey").join(
        nations.select("n_nationkey", supp_nation="n_name"), "s_nationkey", "n_nationkey"
    )
    customers = t.customer.select("c_custkey", "c_nationkey").join(
        nations.select("n_nationkey", cust_nation="n_name"), "c_nationkey", "n_nationkey"
    )
    orders = t.orders.select("o_orderkey", "o_custkey").join(customers, "o_custkey", "c_custkey")
    return (
        t.lineitem.filter(during("l_shipdate", date(1995, 1, 1), date(1997, 1, 1)))
        .select("l_orderkey", "l_suppkey", l_year=col("l_shipdate").dt.year(), volume=VOLUME)
        .join(suppliers, "l_suppkey", "s_suppkey")
        .join(orders, "l_orderkey", "o_orderkey")
        .filter(col("supp_nation") != col("cust_nation"))
        .group_by("supp_nation", "cust_nation", "l_year", revenue=("volume", "sum"))
        .order_by("supp_nation", "cust_nation", "l_year")
    )


def q8(t: Tables) -> pl.DataFrame:
    """National market share."""
    parts = t.part.filter(col("p_type") == "ECONOMY ANODIZED STEEL").select("p_partkey")
    customers = t.customer.select("c_custkey", "c_nationkey").join(
        nations_in(t, "AMERICA"), "c_nationkey", "n_nationkey", how="semi"
    )
    orders = (
        t.orders.filter(during("o_orderdate", date(1995, 1, 1), date(1997, 1, 1)))
        .select("o_orderkey", "o_custkey", o_year=col("o_orderdate").dt.year())
        .join(customers, "o_custkey", "c_custkey")
    )
    items = t.lineitem.select("l_orderkey", "l_partkey", "l_suppkey", volume=VOLUME)
    brazil = pl.when(col("nation") == "BRAZIL").then("volume").otherwise(0)
    return (
        orders.join(items.join(parts, "l_partkey", "p_partkey"), "o_orderkey", "l_orderkey")
        .join(t.supplier.select("s_suppkey", "s_nationkey"), "l_suppkey", "s_suppkey")
        .join(t.nation.select("n_nationkey", nation="n_name"), "s_nationkey", "n_nationkey")
        .select("o_year", "volume", brazil=brazil)
        .group_by("o_year", brazil=("brazil", "sum"), total=("volume", "sum"))
        .select("o_year", mkt_share=ratio(col("brazil"), col("total")))
        .order_by("o_year")
    )


def q9(t: Tables) -> pl.DataFrame:
    """Product type profit measure."""
    parts = t.part.filter(col("p_name").str.contains("green")).select("p_partkey")
    offers = (
        t.partsupp.select("ps_partkey", "ps_suppkey", "ps_supplycost")
        .join(parts, "ps_partkey", "p_partkey")
        .join(t.supplier.select("s_suppkey", "s_nationkey"), "ps_suppkey", "s_suppkey")
        .join(t.nation.select("n_nationkey", nation="n_name"), "s_nationkey", "n_nationkey")
    )
    cost = times(col("ps_supplycost"), col("l_quantity"))
    profit = (
        t.lineitem.select("l_orderkey", "l_partkey", "l_suppkey", "l_quantity", volume=VOLUME)
        .join(offers, ["l_partkey", "l_suppkey"], ["ps_partkey", "ps_suppkey"])
        .select("l_orderkey", "nation", amount=col("volume") - cost)
    )
    return (
        t.orders.select("o_orderkey", o_year=col("o_orderdate").dt.year())
        .join(profit, "o_orderkey", "l_orderkey")
        .group_by("nation", "o_year", sum_profit=("amount", "sum"))
        .order_by("nation", "-o_year")
    )


def q10(t: Tables) -> pl.DataFrame:
    """Returned item reporting."""
    orders = t.orders.filter(during("o_orderdate", date(1993, 10, 1), date(1994, 1, 1)))
    lost = (
        t.lineitem.filter(col("l_returnflag") == "R")
        .select("l_orderkey", volume=VOLUME)
        .join(orders.select("o_orderkey", "o_custkey"), "l_orderkey", "o_orderkey")
        .group_by("o_custkey", revenue=("volume", "sum"))
    )
    return (
        t.customer.join(lost, "c_custkey", "o_custkey")
        .join(t.nation.select("n_nationkey", "n_name"), "c_nationkey", "n_nationkey")
        .select(
            col("c_custkey", "c_name", "revenue", "c_acctbal", "n_name"),
            col("c_address", "c_phone", "c_comment"),
        )
        .order_by("-revenue", limit=20)
    )


def q11(t: Tables) -> pl.DataFrame:
    """Important stock identification."""
    fraction = pl.lit(Decimal("0.0001"))  # For scale 1. A benchmark divides it by its scale.
    stock = (
        t.partsupp.select(
            "ps_partkey", "ps_suppkey", value=col("ps_supplycost") * col("ps_availqty")
        )
        .join(suppliers_in(t, "GERMANY"), "ps_suppkey", "s_suppkey")
        .group_by("ps_partkey", value=("value", "sum"))
    )
    least = times(stock.scalar("value", "sum"), fraction, scale=12)
    return stock.filter(col("value") > least).order_by("-value")


def q12(t: Tables) -> pl.DataFrame:
    """Shipping modes and order priority."""
    items = t.lineitem.filter(
        col("l_shipmode").is_in(["MAIL", "SHIP"]),
        IS_LATE,
        col("l_shipdate") < col("l_commitdate"),
        during("l_receiptdate", date(1994, 1, 1), date(1995, 1, 1)),
    )
    is_high = col("o_orderpriority").is_in(["1-URGENT", "2-HIGH"])
    return (
        t.orders.select("o_orderkey", high=is_high, low=~is_high)
        .join(items.select("l_orderkey", "l_shipmode"), "o_orderkey", "l_orderkey")
        .group_by("l_shipmode", high_line_count=("high", "sum"), low_line_count=("low", "sum"))
        .order_by("l_shipmode")
    )


def q13(t: Tables) -> pl.DataFrame:
    """Customer distribution."""
    counts = (
        t.orders.filter(~col("o_comment").str.contains("special.*requests"))
        .select("o_custkey")
        .group_by("o_custkey", c_count="count")
    )
    return (
        t.customer.select("c_custkey")
        .join(counts, "c_custkey", "o_custkey", how="left")
        .select(col("c_count").fill_null(0))
        .group_by("c_count", custdist="count")
        .order_by("-custdist", "-c_count")
    )


def q14(t: Tables) -> pl.DataFrame:
    """Promotion effect."""
    parts = t.part.select("p_partkey", is_promo=col("p_type").str.starts_with("PROMO"))
    return (
        t.lineitem.filter(during("l_shipdate", date(1995, 9, 1), date(1995, 10, 1)))
        .select("l_partkey", volume=VOLUME)
        .join(parts, "l_partkey", "p_partkey")
        .select("volume", promo=pl.when("is_promo").then("volume").otherwise(0))
        .group_by(promo=("promo", "sum"), total=("volume", "sum"))
        .select(promo_revenue=100 * ratio(col("promo"), col("total")))
        .collect()
    )


def q15(t: Tables) -> pl.DataFrame:
    """Top supplier."""
    revenue = (
        t.lineitem.filter(during("l_shipdate", date(1996, 1, 1), date(1996, 4, 1)))
        .select(supplier_no="l_suppkey", volume=VOLUME)
        .group_by("supplier_no", total_revenue=("volume", "sum"))
    )
    top = revenue.filter(col("total_revenue") == revenue.scalar("total_revenue", "max"))
    return (
        t.supplier.select("s_suppkey", "s_name", "s_address", "s_phone")
        .join(top, "s_suppkey", "supplier_no")
        .order_by("s_suppkey")
    )


def q16(t: Tables) -> pl.DataFrame:
    """Parts/supplier relationship."""
    parts = t.part.filter(
        col("p_brand") != "Brand#45",
        ~col("p_type").str.starts_with("MEDIUM POLISHED"),
        col("p_size").is_in([49, 14, 23, 45, 19, 3, 36, 9]),
    )
    complaints = t.supplier.filter(col("s_comment").str.contains("Customer.*Complaints"))
    return (
        t.partsupp.select("ps_partkey", "ps_suppkey")
        .join(parts.select("p_partkey", "p_brand", "p_type", "p_size"), "ps_partkey", "p_partkey")
        .join(complaints.select("s_suppkey"), "ps_suppkey", "s_suppkey", how="anti")
        .group_by("p_brand", "p_type", "p_size", supplier_cnt=("ps_suppkey", "count_distinct"))
        .order_by("-supplier_cnt", "p_brand", "p_type", "p_size")
    )


def q17(t: Tables) -> pl.DataFrame:
    """Small-quantity-order revenue."""
    parts = t.part.filter(col("p_brand") == "Brand#23", col("p_container") == "MED BOX")
    items = t.lineitem.select("l_partkey", "l_quantity", "l_extendedprice").join(
        parts.select("p_partkey"), "l_partkey", "p_partkey"
    )
    averages = items.group_by("l_partkey", average=("l_quantity", "mean"))
    return (
        items.join(averages, "l_partkey", "l_partkey")
        .filter(col("l_quantity") < 0.2 * col("average"))
        .group_by(total=("l_extendedprice", "sum"))
        .select(avg_yearly=col("total").cast(pl.Float64) / 7)
        .collect()
    )


def q18(t: Tables) -> pl.DataFrame:
    """Large volume customer."""
    large = (
        t.lineitem.select("l_orderkey", "l_quantity")
        .group_by("l_orderkey", sum_quantity=("l_quantity", "sum"))
        .filter(col("sum_quantity") > 300)
    )
    orders = t.orders.select("o_custkey", "o_orderkey", "o_orderdate", "o_totalprice")
    return (
        t.customer.select("c_name", "c_custkey")
        .join(orders.join(large, "o_orderkey", "l_orderkey"), "c_custkey", "o_custkey")
        .order_by("-o_totalprice", "o_orderdate", limit=100)
    )


def q19(t: Tables) -> pl.DataFrame:
    """Discounted revenue."""

    def kind(brand: str, containers: list[str], quantity: int, size: int) -> pl.Expr:
        return (
            (col("p_brand") == brand)
            & col("p_container").is_in(containers)
            & col("l_quantity").is_between(quantity, quantity + 10)
            & col("p_size").is_between(1, size)
        )

    parts = t.part.select("p_partkey", "p_brand", "p_container", "p_size")
    return (
        t.lineitem.filter(
            col("l_shipmode").is_in(["AIR", "AIR REG"]),
            col("l_shipinstruct") == "DELIVER IN PERSON",
        )
        .select("l_partkey", "l_quantity", volume=VOLUME)
        .join(parts, "l_partkey", "p_partkey")
        .filter(
            kind("Brand#12", ["SM CASE", "SM BOX", "SM PACK", "SM PKG"], 1, 5)
            | kind("Brand#23", ["MED BAG", "MED BOX", "MED PKG", "MED PACK"], 10, 10)
            | kind("Brand#34", ["LG CASE", "LG BOX", "LG PACK", "LG PKG"], 20, 15)
        )
        .group_by(revenue=("volume", "sum"))
        .collect()
    )


def q20(t: Tables) -> pl.DataFrame:
    """Potential part promotion."""
    parts = t.part.filter(col("p_name").str.starts_with("forest")).select("p_partkey")
    shipped = (
        t.lineitem.filter(during("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)))
        .select("l_partkey", "l_suppkey", "l_quantity")
        .join(parts, "l_partkey", "p_partkey", how="semi")
        .group_by("l_partkey", "l_suppkey", shipped=("l_quantity", "sum"))
    )
    with_excess = (
        t.partsupp.select("ps_partkey", "ps_suppkey", "ps_availqty")
        .join(shipped, ["ps_partkey", "ps_suppkey"], ["l_partkey", "l_suppkey"])
        .filter(2 * col("ps_availqty") > col("shipped"))
        .group_by("ps_suppkey")
    )
    return (
        suppliers_in(t, "CANADA", "s_name", "s_address")
        .join(with_excess, "s_suppkey", "ps_suppkey", how="semi")
        .select("s_name", "s_address")
        .order_by("s_name")
    )


def q21(t: Tables) -> pl.DataFrame:
    """Suppliers who kept orders waiting: the only late one, of an order that has several."""
    late = (
        t.lineitem.filter(IS_LATE)
        .select("l_orderkey", "l_suppkey")
        .join(suppliers_in(t, "SAUDI ARABIA", "s_name"), "l_suppkey", "s_suppkey")
    )
    orders = t.orders.filter(col("o_orderstatus") == "F").select("o_orderkey")
    waiting = orders.join(late, "o_orderkey", "l_orderkey")
    with_one_late = (
        t.lineitem.select("l_orderkey", "l_suppkey", late=pl.when(IS_LATE).then("l_suppkey"))
        .join(waiting, "l_orderkey", "o_orderkey", how="semi")
        .group_by(
            "l_orderkey", all=("l_suppkey", "count_distinct"), late=("late", "count_distinct")
        )
        .filter(col("all") > 1, col("late") == 1)
    )
    return (
        waiting.join(with_one_late, "o_orderkey", "l_orderkey", how="semi")
        .group_by("s_name", numwait="count")
        .order_by("-numwait", "s_name", limit=100)
    )


def q22(t: Tables) -> pl.DataFrame:
    """Global sales opportunity."""
    customers = t.customer.select(
        "c_custkey", "c_acctbal", cntrycode=col("c_phone").str.slice(0, 2)
    ).filter(col("cntrycode").is_in(["13", "31", "23", "29", "30", "18", "17"]))
    average = customers.filter(col("c_acctbal") > 0).scalar("c_acctbal", "mean")
    buyers = t.orders.select("o_custkey").group_by("o_custkey")
    return (
        customers.filter(col("c_acctbal") > average)
        .join(buyers, "c_custkey", "o_custkey", how="anti")
        .group_by("cntrycode", numcust="count", totacctbal=("c_acctbal", "sum"))
        .order_by("cntrycode")
    )


QUERIES = dict(enumerate([
    q1, q2, q3, q4, q5, q6, q7, q8, q9, q10, q11,
    q12, q13, q14, q15, q16, q17, q18, q19, q20, q21, q22,
], start=1))  # fmt: skip

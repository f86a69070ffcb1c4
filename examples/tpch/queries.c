/* The plans rely on the schema's primary keys, and assume nothing about order or placement. */
#include "queries.h"

#define PRICES "l_extendedprice", "l_discount"

static const frame_t *inner(query_t *q, side_t probe, side_t build)
{
    return join(q, MGI_JOIN_INNER, probe, build);
}

static const frame_t *semi(query_t *q, side_t probe, const frame_t *build, const char *const *keys)
{
    return join(q, MGI_JOIN_SEMI, probe, (side_t){build, keys, NULL});
}

static const frame_t *revenue_by(query_t *q, const frame_t *lines, const char *const *keys)
{
    return sum_by(q, with(q, lines, net_price), keys, NAMES("net_price", "revenue"));
}

/* Shipping priority: the ten most valuable orders of a market segment that are not yet shipped. */
static const frame_t *q3(query_t *q)
{
    const frame_t *customers = where(q, q->customer, q3_customer);
    const frame_t *orders = where(q, q->orders, q3_order);
    const frame_t *lines = where(q, q->lineitem, q3_line);
    orders = semi(
        q,
        (side_t){orders, NAMES("o_custkey"), NAMES("o_orderkey", "o_orderdate", "o_shippriority")},
        customers, NAMES("c_custkey"));
    lines = inner(q, (side_t){lines, NAMES("l_orderkey"), NAMES("l_orderkey", PRICES)},
                  (side_t){orders, NAMES("o_orderkey"), NULL});
    const frame_t *sums =
        revenue_by(q, lines, NAMES("l_orderkey", "o_orderdate", "o_shippriority"));
    return collect(q, best(q, sums, 10),
                   NAMES("l_orderkey", "revenue", "o_orderdate", "o_shippriority"));
}

/* Local supplier volume: revenue by nation, where customer and supplier are of the same one. */
static const frame_t *q5(query_t *q)
{
    const frame_t *regions = where(q, q->region, q5_region);
    const frame_t *orders = where(q, q->orders, q5_order);
    const frame_t *nations =
        semi(q, (side_t){q->nation, NAMES("n_regionkey"), NAMES("n_nationkey", "n_name")}, regions,
             NAMES("r_regionkey"));
    const frame_t *customers =
        semi(q, (side_t){q->customer, NAMES("c_nationkey"), NAMES("c_custkey", "c_nationkey")},
             nations, NAMES("n_nationkey"));
    orders = inner(q, (side_t){orders, NAMES("o_custkey"), NAMES("o_orderkey")},
                   (side_t){customers, NAMES("c_custkey"), NULL});
    const frame_t *lines =
        inner(q, (side_t){q->lineitem, NAMES("l_orderkey"), NAMES("l_suppkey", PRICES)},
              (side_t){orders, NAMES("o_orderkey"), NULL});
    lines =
        semi(q, (side_t){lines, NAMES("l_suppkey", "c_nationkey"), NAMES("c_nationkey", PRICES)},
             q->supplier, NAMES("s_suppkey", "s_nationkey"));
    lines = inner(q, (side_t){lines, NAMES("c_nationkey"), NAMES(PRICES)},
                  (side_t){nations, NAMES("n_nationkey"), NULL});
    return collect(q, revenue_by(q, lines, NAMES("n_name")), NULL);
}

/* Returned items: the twenty customers who cost most. Their strings are fetched last. */
static const frame_t *q10(query_t *q)
{
    const frame_t *orders = where(q, q->orders, q10_order);
    const frame_t *lines = where(q, q->lineitem, q10_line);
    const frame_t *known = semi(q, (side_t){q->customer, NAMES("c_nationkey"), NAMES("c_custkey")},
                                q->nation, NAMES("n_nationkey"));
    lines = inner(q, (side_t){lines, NAMES("l_orderkey"), NAMES(PRICES)},
                  (side_t){orders, NAMES("o_orderkey"), NAMES("o_custkey")});
    const frame_t *sums = revenue_by(q, lines, NAMES("o_custkey"));
    sums =
        best(q, semi(q, (side_t){sums, NAMES("o_custkey"), NULL}, known, NAMES("c_custkey")), 20);
    sums = inner(q, (side_t){q->customer, NAMES("c_custkey"), NULL},
                 (side_t){sums, NAMES("o_custkey"), NAMES("revenue")});
    sums = inner(q, (side_t){sums, NAMES("c_nationkey"), NULL},
                 (side_t){q->nation, NAMES("n_nationkey"), NAMES("n_name")});
    return collect(q, sums,
                   NAMES("c_custkey", "c_name", "revenue", "c_acctbal", "n_name", "c_address",
                         "c_phone", "c_comment"));
}

/* Shipping modes: how many late lines were of urgent orders. The few lines are the build side. */
static const frame_t *q12(query_t *q)
{
    const frame_t *orders = with(q, q->orders, is_high);
    const frame_t *lines = where(q, q->lineitem, q12_line);
    lines = inner(q, (side_t){orders, NAMES("o_orderkey"), NAMES("is_high")},
                  (side_t){lines, NAMES("l_orderkey"), NAMES("l_shipmode")});
    return collect(q,
                   sum_by(q, with(q, lines, is_low), NAMES("l_shipmode"),
                          NAMES("is_high", "high_line_count", "is_low", "low_line_count")),
                   NULL);
}

/* Promotion effect: the share of a month's revenue that came from promoted parts. */
static const frame_t *q14(query_t *q)
{
    const frame_t *parts = with(q, q->part, is_promo);
    const frame_t *lines = where(q, q->lineitem, q14_line);
    lines = inner(q, (side_t){parts, NAMES("p_partkey"), NAMES("is_promo")},
                  (side_t){lines, NAMES("l_partkey"), NAMES(PRICES)});
    lines = with(q, with(q, lines, net_price), promo_price);
    return collect(q, sum_by(q, lines, NULL, NAMES("promo_price", "promo", "net_price", "all")),
                   NULL);
}

/* Discounted revenue: of three kinds of part, each in its own quantities. */
static const frame_t *q19(query_t *q)
{
    const frame_t *parts = where(q, with(q, q->part, least_quantity), q19_part);
    const frame_t *lines = where(q, q->lineitem, q19_line);
    lines = inner(q, (side_t){lines, NAMES("l_partkey"), NAMES("l_quantity", PRICES)},
                  (side_t){parts, NAMES("p_partkey"), NAMES("least_quantity")});
    return collect(q, revenue_by(q, where(q, lines, q19_pair), NULL), NULL);
}

const plan_t *plan_of(uint64_t number)
{
    static const plan_t plans[] = {
        {3,
         " c_custkey c_mktsegment o_orderkey o_custkey o_orderdate o_shippriority l_orderkey"
         " l_extendedprice l_discount l_shipdate ",
         q3, .order = {-2, 3, 1}, .limit = 10},
        {5,
         " r_regionkey r_name n_nationkey n_name n_regionkey s_suppkey s_nationkey c_custkey"
         " c_nationkey o_orderkey o_custkey o_orderdate l_orderkey l_suppkey l_extendedprice"
         " l_discount ",
         q5, .order = {-2, 1}},
        {10,
         " n_nationkey n_name c_custkey c_name c_address c_nationkey c_phone c_acctbal c_comment"
         " o_orderkey o_custkey o_orderdate l_orderkey l_extendedprice l_discount l_returnflag ",
         q10, .order = {-3, 1}, .limit = 20},
        {12,
         " o_orderkey o_orderpriority l_orderkey l_shipdate l_commitdate l_receiptdate l_shipmode ",
         q12, .order = {1}},
        {14, " p_partkey p_type l_partkey l_extendedprice l_discount l_shipdate ", q14,
         .percentage = "promo_revenue"},
        {19,
         " p_partkey p_brand p_size p_container l_partkey l_quantity l_extendedprice l_discount"
         " l_shipinstruct l_shipmode ",
         q19, .limit = 0},
    };
    for (size_t i = 0; i < sizeof(plans) / sizeof(plans[0]); i++) {
        if (plans[i].number == number)
            return &plans[i];
    }
    return NULL;
}

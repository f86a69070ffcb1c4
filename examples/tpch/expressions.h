/*
 * What the queries compute for each row. The C compiler and nvcc both read this file.
 *
 * Each expression names the columns that it reads. Money has two decimal places, and a product of
 * two amounts has four.
 */

FILTER(q3_customer, (c_mktsegment), IS(c_mktsegment, "BUILDING"))
FILTER(q3_order, (o_orderdate), DAY(o_orderdate) < day_of(1995, 3, 15))
FILTER(q3_line, (l_shipdate), DAY(l_shipdate) > day_of(1995, 3, 15))

FILTER(q5_region, (r_name), IS(r_name, "ASIA"))
FILTER(q5_order, (o_orderdate),
       DAY(o_orderdate) >= day_of(1994, 1, 1) && DAY(o_orderdate) < day_of(1995, 1, 1))

FILTER(q10_order, (o_orderdate),
       DAY(o_orderdate) >= day_of(1993, 10, 1) && DAY(o_orderdate) < day_of(1994, 1, 1))
FILTER(q10_line, (l_returnflag), IS(l_returnflag, "R"))

FILTER(q12_line, (l_shipmode, l_shipdate, l_commitdate, l_receiptdate),
       DAY(l_receiptdate) >= day_of(1994, 1, 1) && DAY(l_receiptdate) < day_of(1995, 1, 1) &&
           DAY(l_commitdate) < DAY(l_receiptdate) && DAY(l_shipdate) < DAY(l_commitdate) &&
           (IS(l_shipmode, "MAIL") || IS(l_shipmode, "SHIP")))
COLUMN(is_high, "l", (o_orderpriority),
       IS(o_orderpriority, "1-URGENT") || IS(o_orderpriority, "2-HIGH"))
COLUMN(is_low, "l", (is_high), !NUMBER(is_high))

FILTER(q14_line, (l_shipdate),
       DAY(l_shipdate) >= day_of(1995, 9, 1) && DAY(l_shipdate) < day_of(1995, 10, 1))
COLUMN(is_promo, "l", (p_type), STARTS(p_type, "PROMO"))
COLUMN(promo_price, "d:18,4,64", (is_promo, net_price), NUMBER(is_promo) ? NUMBER(net_price) : 0)

FILTER(q19_line, (l_shipmode, l_shipinstruct),
       (IS(l_shipmode, "AIR") || IS(l_shipmode, "AIR REG")) &&
           IS(l_shipinstruct, "DELIVER IN PERSON"))

/* The lowest quantity for each of the query's three kinds of part; 0 for any other part. */
COLUMN(least_quantity, "d:15,2,64", (p_brand, p_container, p_size),
       INTEGER(p_size) < 1 ? 0
       : IS(p_brand, "Brand#12") && INTEGER(p_size) <= 5 &&
               (IS(p_container, "SM CASE") || IS(p_container, "SM BOX") ||
                IS(p_container, "SM PACK") || IS(p_container, "SM PKG"))
           ? 100
       : IS(p_brand, "Brand#23") && INTEGER(p_size) <= 10 &&
               (IS(p_container, "MED BAG") || IS(p_container, "MED BOX") ||
                IS(p_container, "MED PKG") || IS(p_container, "MED PACK"))
           ? 1000
       : IS(p_brand, "Brand#34") && INTEGER(p_size) <= 15 &&
               (IS(p_container, "LG CASE") || IS(p_container, "LG BOX") ||
                IS(p_container, "LG PACK") || IS(p_container, "LG PKG"))
           ? 2000
           : 0)
FILTER(q19_part, (least_quantity), NUMBER(least_quantity) != 0)
FILTER(q19_pair, (l_quantity, least_quantity),
       NUMBER(l_quantity) >= NUMBER(least_quantity) &&
           NUMBER(l_quantity) <= NUMBER(least_quantity) + 1000)

/* It cannot overflow: a price has 15 digits, and a discount is from 0 to 1. */
COLUMN(net_price, "d:18,4,64", (l_extendedprice, l_discount),
       NUMBER(l_extendedprice) * (100 - NUMBER(l_discount)))

FILTER(reaches_limit, (revenue), SUM(revenue) >= view->limit)

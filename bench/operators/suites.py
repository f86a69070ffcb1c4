"""The cases of `./dev bench ops`. Many follow the shapes of H2O's db-benchmark and of TPC-H."""

from dataclasses import replace

from operators.cases import (
    Case,
    Columns,
    Input,
    ListOf,
    Number,
    Real,
    Struct,
    Text,
    group_by,
    join,
    shuffle,
    unique,
)

LABEL = Text(Number(100), 5)
WORD = Number(2**62, "l", sparse=True)


def h2o_table(rows: int) -> Input:
    many = Number(rows // 100)
    strings: Columns = {"id1": LABEL, "id2": LABEL, "id3": Text(many, 12)}
    numbers: Columns = {"id4": Number(100), "id5": Number(100), "id6": many}
    return Input(rows, strings | numbers).having(v1=Number(5), v2=Number(15), v3=Real())


def h2o_group_bys(table: Input) -> list[Case]:
    return [
        group_by("q1: string, 100 groups", table, "id1", "sum:v1"),
        group_by("q2: two strings", table, "id1 id2", "sum:v1"),
        group_by("q3: string, rows/100", table, "id3", "sum:v1 mean:v3"),
        group_by("q4: int, three means", table, "id4", "mean:v1 mean:v2 mean:v3"),
        group_by("q5: int, rows/100, 3 sums", table, "id6", "sum:v1 sum:v2 sum:v3"),
        group_by("q7: string, max and min", table, "id3", "max:v1 min:v2"),
        group_by("q10: six keys", table, "id1 id2 id3 id4 id5 id6", "sum:v3 count:v1"),
        group_by("two int keys", table, "id4 id5", "sum:v1"),
    ]


def lineitem(rows: int) -> Input:
    columns: Columns = {f"n{i}": Number(rows // 4, "l") for i in range(7)}
    columns |= {f"date{i}": Number(2500) for i in range(4)}
    columns |= {f"flag{i}": Text(Number(7), width) for i, width in enumerate([1, 1, 12, 4])}
    return Input(rows, columns).having(comment=Text(Number(10**9), 10, 43))


def main(rows: int) -> list[Case]:
    h2o, many = h2o_table(rows), rows // 100
    key, value = Number(rows // 10, "l"), Number(1000, "l")
    pairs = Input(rows, {"k": key, "v": value})
    null_keys = pairs.having(k=replace(key, nulls=True))
    null_values = pairs.having(v=replace(value, nulls=True))
    lookup = Input(rows // 10, {"k": unique(rows // 10, "l"), "w": Number(9, "l")})
    wide = h2o.only("id1", "id2", "id3", "id4", "id5", "id6", "v3")
    small = Input(100, {"id4": unique(100), "s": LABEL, "w": Real()})
    medium = Input(many, {"id6": unique(many), "s": LABEL, "w": Real()})
    named = Input(many, {"id3": Text(unique(many), 12), "w": Real()})
    big = Input(rows, {"id6": unique(rows), "s": Text(Number(many), 12), "w": Real()})
    numbers = pairs.having(**h2o.only("id4", "id5", "id6", "v1", "v2", "v3").columns)
    return [
        group_by("int64, rows/10", pairs, "k", "sum:v"),
        group_by("int64, 5% NULL values", null_values, "k", "sum:v"),
        *h2o_group_bys(h2o),
        join("int64, one payload", pairs, lookup, "k"),
        join("int64, 5% NULL keys", null_keys, lookup, "k"),
        join("small on int", wide, small, "id4"),
        join("medium on int", wide, medium, "id6"),
        join("medium on string", wide, named, "id3"),
        join("big on int", wide.having(id6=unique(rows)), big, "id6"),
        shuffle("two int64", pairs, "k"),
        shuffle("two int64, 5% NULL values", null_values, "k"),
        shuffle("eight numbers", numbers, "k"),
        shuffle("H2O's 9 columns by string", h2o, "id3"),
        shuffle("lineitem's 16 columns", lineitem(rows * 3 // 5), "n0"),
    ]


def more(rows: int) -> list[Case]:
    """With 100 million rows, each column of strings just fits 32-bit offsets."""
    h2o, many, tenth = h2o_table(rows), rows // 100, rows // 10
    key, value, anything = Number(tenth, "l"), Number(1000, "l"), Number(10**9)
    pairs = Input(rows, {"k": key, "v": value})
    lookup = Input(tenth, {"k": unique(tenth, "l"), "w": Number(9, "l")})
    long = Input(tenth, {"k": key, "s": Text(anything, 100, 300)})
    skewed = Input(rows // 4, {"k": key, "s": Text(anything, 10, 24, outliers=True)})
    skewed_keys = Input(rows // 4, {"k": Text(Number(many), 10, 24, outliers=True), "v": value})
    wide_keys = Input(rows // 2, {"k": Text(Number(many), 40, 40), "v": value})
    wide_lookup = Input(many, {"k": Text(unique(many), 40, 40), "w": value})
    narrow: Columns = {f"c{i}": Number(100, "csi"[i % 3], nulls=i % 2 == 1) for i in range(64)}
    record = Struct({"a": Number(1000, nulls=True), "b": Real(), "c": LABEL})
    nested = Input(rows // 2, {"k": key, "list": ListOf(anything, 8), "struct": record})
    hot = pairs.having(k=Number(tenth * 10 // 9, "l", zipf=1.2, sparse=True))
    hot_lookup = lookup.having(k=Number(tenth, "l", distinct=True, sparse=True))
    repeated = Number(rows // 40, "l")
    repeats = Input(rows // 4, {"k": repeated, "v": value}), lookup.having(k=repeated)
    eight = "sum:v1 sum:v2 sum:v3 mean:v1 mean:v3 min:v2 max:v3 count:v1"
    return [
        shuffle("200-byte strings", long, "k"),
        shuffle("skewed strings", skewed, "k"),
        shuffle("by skewed strings", skewed_keys, "k"),
        shuffle("by 40-byte strings", wide_keys, "k"),
        shuffle("64 narrow columns", Input(rows // 4, narrow).having(c2=anything), "c2"),
        shuffle("a list and a struct", nested, "k"),
        shuffle("200 partitions", pairs, "k", 200),
        group_by("skewed strings", skewed_keys, "k", "sum:v"),
        group_by("40-byte strings", wide_keys, "k", "sum:v"),
        group_by("Zipf 1.2", hot, "k", "sum:v"),
        group_by("4 groups, 8 aggregates", h2o.having(k=Number(4)), "k", eight),
        group_by("100,000 groups", pairs.having(k=Number(100_000, "l")), "k", "sum:v"),
        group_by("variance", h2o, "id6", "variance:v3"),
        group_by("min of strings", h2o.having(k=Number(100_000)), "k", "min:id3"),
        group_by("count distinct", h2o, "id6", "count_distinct:id4"),
        join("200-byte strings", long, lookup, "k"),
        join("skewed strings", skewed, lookup, "k"),
        join("on 40-byte strings", wide_keys, wide_lookup, "k"),
        join("Zipf 1.2", hot, hot_lookup, "k"),
        join("duplicates on both sides", *repeats, "k"),
        join("left", pairs, lookup, "k", "left"),
    ]


def narrow(rows: int) -> list[Case]:
    """A sparse 64-bit key and one value, in five times as many rows as the other suites have."""
    rows, cases = rows * 5, list[Case]()
    built = rows // 10
    build = Input(built, {"k": Number(built, "l", distinct=True, sparse=True), "w": WORD})
    for zipf, suffix in (0.0, ""), (1.2, ", Zipf 1.2"):
        few, many, pool = (
            Number(high, "l", zipf=zipf, sparse=True) for high in (100, built, built * 10 // 9)
        )
        summed = Input(rows, {"v": Number(2**31, "l")})
        probe = Input(rows - built, {"k": pool, "v": WORD})
        cases += [
            group_by(f"narrow, 100 groups{suffix}", summed.having(k=few), "k", "sum:v"),
            group_by(f"narrow, rows/10{suffix}", summed.having(k=many), "k", "sum:v"),
            join(f"narrow{suffix}", probe, build, "k"),
            shuffle(f"narrow{suffix}", Input(rows, {"k": many, "v": WORD}), "k"),
        ]
    return cases


def h2o_joins(rows: int) -> list[Case]:
    """Each side has an integer and a string for each size of key up to its own."""
    sizes = [max(rows // 10**6, 10), max(rows // 1000, 10), rows]

    def side(prefix: str, level: int, key: str) -> Input:
        numbers = [Number(size * 10 // 9) for size in sizes[:level]] + [unique(sizes[level])]
        columns: Columns = {f"id{i + 1}": one for i, one in enumerate(numbers)}
        columns |= {
            f"id{i + 4}": Text(one, len(str(one.high)) + 2) for i, one in enumerate(numbers)
        }
        columns["v"] = Real()
        named = {name if name == key else prefix + name: one for name, one in columns.items()}
        return Input(sizes[level], named)

    probe = side("", 2, "")
    return [
        join("small on int", probe, side("small_", 0, "id1"), "id1"),
        join("medium on int", probe, side("medium_", 1, "id2"), "id2"),
        join("medium, left", probe, side("medium_", 1, "id2"), "id2", "left"),
        join("medium on string", probe, side("medium_", 1, "id5"), "id5"),
        join("big on int", probe, side("big_", 2, "id3"), "id3"),
    ]


def h2o(rows: int) -> list[Case]:
    table = h2o_table(rows)
    with_nulls = table.having(id6=Number(rows // 100, nulls=True), v1=Number(5, nulls=True))
    return [
        *h2o_group_bys(table),
        group_by("5% NULL keys and values", with_nulls, "id6", "sum:v1 mean:v3"),
        group_by("two ints, stddev", table, "id4 id5", "stddev:v3"),
        *h2o_joins(rows),
    ]


GPU_SUITES = {"main": main, "more": more, "narrow": narrow}
CPU_SUITES = {"h2o": h2o}

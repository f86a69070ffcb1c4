"""`mgi tpch --data`, on tables as people save them and spread them over hosts."""

import csv
import gzip
import io
import os

import pytest
from hosts import finish
from support import mgi

QUERIES = (5, 10, 12, 19)
SHARDED = ("supplier", "customer", "part", "orders", "lineitem")
OPTIONS = ["--device", "cpu", "--endpoints", 2]
CUSTOMER = "custkey name address nationkey phone acctbal mktsegment comment"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    mgi("tpch", "--scale", 0.003, "--out", folder)
    return {path.stem: path.read_text().splitlines() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def answers(tables, tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("clean"), whole(tables))
    found = {query: ask(folder, query).stdout for query in QUERIES}
    assert '," ' in found[10] or ", " in found[10], "some text starts with a blank of its own"
    return found


def whole(tables):
    return {f"{table}.tbl": lines for table, lines in tables.items()}


def sharded(tables, numbers=("1", "2", "3"), which=SHARDED):
    files = whole(tables)
    for table in which:
        lines = files.pop(f"{table}.tbl")
        size = len(lines) // len(numbers) + 1
        for at, number in enumerate(numbers):
            files[f"{table}.tbl.{number}"] = lines[at * size : (at + 1) * size]
    return files


def only(files, *endings):
    return {name: lines for name, lines in files.items() if name.endswith(endings)}


def save(folder, files, ending="\n"):
    folder.mkdir(exist_ok=True)
    for name, lines in files.items():
        (folder / name).write_bytes("".join(line + ending for line in lines).encode())
    return folder


def restyled(tables, style):
    return {
        f"{table}.tbl": [style(line.split("|")[:-1]) for line in lines]
        for table, lines in tables.items()
    }


def ask(folder, query, *options, status=0):
    return mgi("tpch", "--query", query, "--data", folder, *OPTIONS, *options, status=status)


def start_ranks(here, name, commands):
    job = {"MGI_JOB": name, "MGI_SIZE": len(commands)}
    return [here.start(*command, MGI_RANK=rank, **job) for rank, command in enumerate(commands)]


@pytest.fixture
def job(here, tmp_path):
    """Starts a rank for each set of files, in a folder of its own."""

    def start(query, *views):
        folders = [save(tmp_path / str(rank), files) for rank, files in enumerate(views)]
        commands = [["tpch", "--query", query, "--data", folder, *OPTIONS] for folder in folders]
        return start_ranks(here, f"files-{os.getpid()}-{query}", commands)

    return start


def as_csv(**dialect):
    def style(fields):
        text = io.StringIO()
        csv.writer(text, lineterminator="", **dialect).writerow(fields)
        return text.getvalue()

    return style


STYLES = {
    "space-after": lambda fields: "| ".join(fields) + "| ",
    "space-before": lambda fields: " |".join(fields) + " |",
    "spaces-around": " | ".join,
    "tab-after": "|\t".join,
    "no-break-space": "|\u00a0".join,
    "csv": as_csv(),
    "csv-all-quoted": as_csv(quoting=csv.QUOTE_ALL),
    "semicolons": as_csv(delimiter=";"),
    "tsv": "\t".join,
    "all-quoted-with-an-empty-column": lambda fields: "|".join(f'"{it}"' for it in [*fields, ""]),
    "keys-as-floats": lambda fields: "|".join([fields[0] + ".0", *fields[1:]]),
    "one-name-padded": lambda fields: "|".join(fields).replace("|BUILDING|", "| BUILDING |"),
    "tsv-ending-in-a-tab": lambda fields: "\t".join(fields) + "\t",
    "quoted-texts": lambda fields: "|".join(
        f'"{it}"' if it.strip("-.0123456789") else it for it in fields
    ),
}


@pytest.mark.parametrize("style", STYLES)
def test_padding_quotes_and_separators_change_no_answer(tables, answers, tmp_path, style):
    save(tmp_path, restyled(tables, STYLES[style]))
    assert {query: ask(tmp_path, query).stdout for query in QUERIES} == answers


def test_aligned_columns_are_read_unless_their_prose_would_be_shown(tables, answers, tmp_path):
    save(tmp_path, restyled(tables, lambda fields: "|".join(it.ljust(18) for it in fields)))
    assert ask(tmp_path, 12).stdout == answers[12]
    assert "the columns are aligned with blanks" in ask(tmp_path, 10, status=1).stderr


def test_a_database_may_fill_names_to_their_width(tables, answers, tmp_path):
    def fill(fields):
        return "|".join(it.ljust(25) if it.isupper() or "#" in it else it for it in fields)

    save(tmp_path, restyled(tables, fill))
    assert {query: ask(tmp_path, query).stdout for query in QUERIES} == answers


def test_another_separator_is_named_by_an_option(tables, answers, tmp_path):
    save(tmp_path, restyled(tables, "\x01".join))
    assert "--separator" in ask(tmp_path, 12, status=1).stderr
    assert ask(tmp_path, 12, "--separator", "\x01").stdout == answers[12]


def test_a_header_and_empty_rows_are_skipped(tables, answers, tmp_path):
    names = CUSTOMER.split()
    for header in ("|".join(names), "|".join(f'"C_{name.upper()}"' for name in names)):
        save(tmp_path, whole(tables | {"customer": [header, *tables["customer"], "|" * 7]}))
        assert ask(tmp_path, 10).stdout == answers[10]
    save(tmp_path, {"customer.tbl": ["|".join(reversed(names)), *tables["customer"]]})
    assert "a header must have TPC-H's names" in ask(tmp_path, 10, status=1).stderr


def test_a_name_in_other_quotes_is_refused(tables, tmp_path):
    lines = [line.replace("|MAIL|", "|'MAIL'|") for line in tables["lineitem"]]
    save(tmp_path, whole(tables | {"lineitem": lines}))
    assert "l_shipmode, is ''MAIL''" in ask(tmp_path, 12, status=1).stderr


@pytest.mark.parametrize(
    ("numbers", "which"),
    [(["1", "2", "3"], SHARDED), ([f"{number:02}" for number in range(12)], ["lineitem"])],
    ids=["dbgen", "split"],
)
def test_one_process_reads_all_shards(tables, answers, tmp_path, numbers, which):
    save(tmp_path, sharded(tables, numbers, which) | {"lineitem.tbl.u1": tables["lineitem"][:99]})
    assert {query: ask(tmp_path, query).stdout for query in QUERIES} == answers


@pytest.mark.parametrize(
    "views",
    [["l123"] * 3, ["l1", "l2", "l3"], ["l12", "23", ""], ["3", "l12"]],
    ids=["shared", "own", "overlapping", "uneven"],
)
def test_ranks_read_the_shards_that_they_see_once(tables, answers, job, views):
    files = sharded(tables)
    for query in (5, 10):
        ranks = job(query, *[only(files, *view) for view in views])
        assert "".join(finish(rank) for rank in ranks) == answers[query]


def test_copies_may_differ_in_their_line_endings(tables, answers, job):
    windows = {name: [line + "\r" for line in lines] for name, lines in whole(tables).items()}
    assert "".join(finish(rank) for rank in job(12, whole(tables), windows)) == answers[12]


@pytest.mark.parametrize("change", ["halves", "one-letter", "order", "shard"])
def test_a_file_that_differs_between_ranks_is_refused(tables, job, change):
    name = "lineitem.tbl.2" if change == "shard" else "lineitem.tbl"
    files = sharded(tables) if change == "shard" else whole(tables)
    lines = files[name]
    one, other = {
        "halves": (lines[:5000], lines[5000:10000]),
        "order": (lines, lines[::-1]),
    }.get(change, (lines, [*lines[:-1], lines[-1][:-2] + "X|"]))
    for rank in job(12, files | {name: one}, files | {name: other}):
        assert f"{name} differs between ranks 0 and 1" in finish(rank, 1)


def without(files, *names):
    return {name: lines for name, lines in files.items() if not name.endswith(names)}


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda it: without(it, "lineitem.tbl.1"), "lineitem.tbl.1 is missing"),
        (lambda it: without(it, "orders.tbl.2"), "orders.tbl.2 is missing"),
        (lambda it: without(it, "lineitem.tbl.3"), "lineitem.tbl.3 missing"),
        (lambda it: without(it, ".3"), "orders.tbl.3 missing"),
        (lambda it: it | {"orders.tbl.3": it["orders.tbl.1"]}, "the same rows as shard 1"),
        (lambda it: it | {"orders.tbl.4": it["orders.tbl.3"][:500]}, "do shards overlap"),
        (lambda it: it | {"orders.tbl.01": it["orders.tbl.1"]}, "has shard 1 twice"),
        (lambda it: it | {"orders.tbl": it["orders.tbl.1"]}, "both the whole table orders.tbl"),
    ],
    ids=["first", "middle", "last", "last-of-all", "copy", "overlap", "two-names", "whole-too"],
)
def test_shards_that_are_not_one_table_are_refused(tables, tmp_path, damage, said):
    result = ask(save(tmp_path, damage(sharded(tables))), 12, status=1)
    assert said in result.stderr and not result.stdout


def test_a_host_that_is_left_out_or_has_the_whole_table_is_noticed(tables, job):
    files = sharded(tables)
    for rank in job(12, only(files, "l", "1"), only(files, "l", "2")):
        assert "orders.tbl.3 missing" in finish(rank, 1)
    for rank in job(10, files, whole(tables)):
        assert "both the whole table" in finish(rank, 1)


def test_shards_of_a_sample_are_taken_when_asked(tables, tmp_path):
    sample = tables | {"lineitem": tables["lineitem"][::2]}
    expected = ask(save(tmp_path / "whole", whole(sample)), 12).stdout
    assert ask(save(tmp_path / "shards", sharded(sample)), 12, "--any-size").stdout == expected


def test_a_compressed_table_is_named(tables, tmp_path):
    save(tmp_path, only(whole(tables), "orders.tbl"))
    (tmp_path / "lineitem.tbl.gz").write_bytes(gzip.compress(tables["lineitem"][0].encode()))
    assert "lineitem.tbl.gz is compressed" in ask(tmp_path, 12, status=1).stderr


def test_ranks_must_generate_the_same_scale(here):
    commands = [["tpch", "--query", 12, "--scale", scale, *OPTIONS] for scale in (0.001, 0.002)]
    for rank in start_ranks(here, f"scales-{os.getpid()}", commands):
        assert "ranks 0 and 1 differ in --scale" in finish(rank, 1)

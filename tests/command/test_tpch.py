"""`mgi tpch`, against the published answers and against DuckDB."""

import csv
import os
import random
import shutil
from pathlib import Path

import pytest
from hosts import finish, result_of, start_job
from peers.warehouse import QUERIES, TABLES, Warehouse
from support import mgi, mgi_json, need, repeats, shared_file

SHAPES = [(device, endpoints) for device in ("cpu", "cuda") for endpoints in (1, 3, 4)]
LINE = "1|2|3|4|5.00|6.00|0.07|0.08|N|O|1995-09-09|1995-09-10|1995-09-11|NONE|AIR|a remark|"


def published(scale, query):
    return shared_file(f"tpch/answers/sf{scale}/q{query}.csv").read_text()


def published_data(scale):
    if scale == 0.01:
        return shared_file("tpch/sf0.01")
    if "TPCH_SF1" not in os.environ:
        pytest.skip("TPCH_SF1 does not name a folder with dbgen's tables at scale 1")
    return Path(os.environ["TPCH_SF1"])


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    mgi("tpch", "--scale", 0.01, "--out", folder)
    return folder


def rewrite(source, target, change):
    """`change` takes a table's name and its rows, as lists of fields, and gives the new rows."""
    for table in TABLES:
        rows = [line.split("|") for line in (source / f"{table}.tbl").read_text().splitlines()]
        text = "".join("|".join(row) + "\n" for row in change(table, rows))
        (target / f"{table}.tbl").write_text(text)


def check_all(folder, *options):
    warehouse = Warehouse(folder)
    answers = {query: warehouse.answer(query) for query in QUERIES}
    for query, rows in answers.items():
        assert mgi_json("tpch", "--query", query, *options)["rows"] == rows, query
    return answers


@pytest.mark.parametrize("scale", [0.01, 1])
@pytest.mark.parametrize(("device", "endpoints"), SHAPES)
def test_the_answers_are_the_published_ones(scale, device, endpoints):
    need(device)
    options = ["--data", published_data(scale), "--device", device, "--endpoints", endpoints]
    for query in QUERIES:
        assert mgi("tpch", "--query", query, *options).stdout == published(scale, query)


@pytest.mark.parametrize("scale", [0.01, 1])
def test_two_hosts_give_the_published_answers(cluster, scale):
    options = ["--data", published_data(scale), "--device", "cpu", "--endpoints", 2]
    root = {"MGI_ROOT": f"{cluster.machines[0].address}:20001"}
    for query in QUERIES:
        ranks = start_job(cluster.machines[:2], ["tpch", "--query", query, *options], **root)
        assert [finish(rank) for rank in ranks] == [published(scale, query), ""]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_generated_tables_are_those_that_are_written(generated, device):
    need(device)
    answers = check_all(generated, "--scale", 0.01, "--device", device, "--endpoints", 3)
    assert all(rows and None not in rows[0] for rows in answers.values())


def test_processes_generate_their_own_shares(generated, here):
    command = ["tpch", "--query", 10, "--scale", 0.01, "--device", "cpu", "--json"]
    assert result_of(start_job([here] * 3, command))["rows"] == Warehouse(generated).answer(10)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("seed", repeats(2))
def test_shuffled_and_thinned_tables_with_sparse_keys(generated, tmp_path, seed, device):
    need(device)
    chance = random.Random(seed)
    factor = chance.getrandbits(64) | 1

    def change(table, rows):
        share = 1 if table == "region" else chance.uniform(0.6, 1)
        kept = chance.sample(rows, int(len(rows) * share))
        for column, field in enumerate(TABLES[table].split()):
            for row in kept if field.endswith(":k") else []:
                row[column] = str(int(row[column]) * factor % 2**64 - 2**63)
        return kept

    rewrite(generated, tmp_path, change)
    check_all(tmp_path, "--data", tmp_path, "--device", device, "--endpoints", 3 + seed % 2)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("emptied", ["lineitem", "nation part orders", " ".join(TABLES)])
def test_empty_tables(generated, tmp_path, emptied, device):
    need(device)
    rewrite(generated, tmp_path, lambda table, rows: [] if table in emptied else rows[:3000])
    answers = check_all(tmp_path, "--data", tmp_path, "--device", device)
    assert answers[3] == [] and answers[14] == [[None]]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_money_is_exact_beyond_64_bits_and_ties_are_broken(generated, tmp_path, device):
    need(device)

    def change(table, rows):
        for row in rows if table == "lineitem" else []:
            row[5:7] = "9999999999999.99", "0.01"
        for row in rows if table == "customer" else []:
            row[2] = 'a "quoted", address'
        return rows

    rewrite(generated, tmp_path, change)
    options = ["--data", tmp_path, "--device", device]
    answers = check_all(tmp_path, *options)
    assert len({row[1] for row in answers[3]}) < 10
    printed = mgi("tpch", "--query", 10, *options).stdout.splitlines()
    assert list(csv.reader(printed))[1:] == answers[10]


@pytest.mark.parametrize(
    ("column", "text", "said"),
    [
        (1, "12x", "column 1, l_orderkey, is '12x'"),
        (1, str(2**63), "column 1, l_orderkey"),
        (4, str(2**31), "column 4, l_linenumber"),
        (6, "", "column 6, l_extendedprice, is ''"),
        (6, "1.005", "column 6, l_extendedprice"),
        (6, "1" + "0" * 13, "column 6, l_extendedprice"),
        (7, "1.01", "column 7, l_discount"),
        (11, "1995-02-29", "column 11, l_shipdate"),
        (13, "1995-9-1", "column 13, l_receiptdate"),
        (16, None, "column 16, l_comment, is missing"),
        (16, "one|two", "column 17 follows the last, l_comment"),
    ],
)
def test_a_bad_field_is_named_with_its_file_and_line(generated, tmp_path, column, text, said):
    shutil.copy(generated / "part.tbl", tmp_path)
    good = LINE.split("|")
    bad = good[: column - 1] + ([] if text is None else [text]) + good[column:]
    (tmp_path / "lineitem.tbl").write_text("\n".join("|".join(row) for row in [good, [], bad]))
    result = mgi("tpch", "--query", 14, "--data", tmp_path, "--device", "cpu", status=1)
    assert f"{tmp_path}/lineitem.tbl:3: {said}" in result.stderr and not result.stdout


def test_a_missing_table_stops_every_process(tmp_path, here):
    command = ["tpch", "--query", 14, "--data", tmp_path, "--device", "cpu"]
    for rank in start_job([here] * 2, command):
        assert f"cannot open {tmp_path}/part.tbl" in finish(rank, 1)


def test_written_tables_replace_no_file(generated):
    assert "exists" in mgi("tpch", "--scale", 0.001, "--out", generated, status=1).stderr


@pytest.mark.parametrize(
    "options",
    [
        "--query 3",
        "--scale 0.01",
        "--query 4 --scale 0.01",
        "--query 3 --scale 0",
        "--query 3 --scale nan",
        "--query 3 --scale 1 --data here",
        "--query 3 --scale 1 --out there",
    ],
)
def test_bad_usage(options):
    assert "--help" in mgi("tpch", *options.split(), status=2).stderr

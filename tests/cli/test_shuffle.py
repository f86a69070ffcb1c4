import random
import resource
import signal

import pytest
from support import mgi, mgi_json, need, shared_file

ROWS = [b"%d|name %d|%d.50|" % (number % 17, number, number) for number in range(200)]


def shuffle(table, out, key=1, endpoints=4, device="cpu"):
    options = ["--key", key, "--endpoints", endpoints, "--device", device, "--out", out]
    report = mgi_json("shuffle", table, *options)
    names = [f"part-{endpoint}.tbl" for endpoint in range(endpoints)]
    assert sorted(path.name for path in out.iterdir()) == sorted(names)
    parts = [(out / name).read_bytes().splitlines() for name in names]
    assert [part["rows"] for part in report["parts"]] == [len(part) for part in parts]
    return parts


def check_parts(parts, rows, key):
    assert sorted(row for part in parts for row in part) == sorted(rows)
    keys = [{row.split(b"|")[key - 1] for row in part} for part in parts]
    assert sum(map(len, keys)) == len(set().union(*keys))


def table_of(folder, text):
    (folder / "table.tbl").write_bytes(text)
    return folder / "table.tbl"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_lineitem_keeps_each_row_once_and_each_key_in_one_part(tmp_path, device):
    need(device)
    table = shared_file("tpch/sf0.01/lineitem.tbl")
    parts = shuffle(table, tmp_path / "parts", device=device)
    check_parts(parts, table.read_bytes().splitlines(), 1)
    assert min(map(len, parts)) > 0.9 * max(map(len, parts))
    assert parts == shuffle(table, tmp_path / "on-cpu")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("key", "endpoints"), [(1, 1), (2, 3), (3, 7)])
def test_a_table_of_several_chunks_with_long_rows(tmp_path, device, key, endpoints):
    need(device)
    rng = random.Random(key)
    lengths = [rng.choice([0, 9, 200, 5000, 1_000_000]) for _ in range(120)]
    rows = [b"%d|%s|%d|" % (rng.randrange(9), b"x" * size, -size) for size in lengths]
    table = table_of(tmp_path, b"\n".join(rows))
    parts = shuffle(table, tmp_path / "parts", key, endpoints, device)
    check_parts(parts, rows, key)
    assert parts == shuffle(table, tmp_path / "on-cpu", key, endpoints)


@pytest.mark.parametrize(
    "text",
    [
        b"\r\n".join(ROWS) + b"\r\n",
        b"\xef\xbb\xbf" + b"\n".join(ROWS) + b"\n",
        b"\n\n" + b"\n \n\r\n".join(ROWS) + b"\n\n",
        b"\n".join(ROWS),
    ],
    ids=["crlf", "bom", "blank-lines", "no-last-newline"],
)
def test_the_way_a_table_was_saved_changes_nothing(tmp_path, text):
    plain = shuffle(table_of(tmp_path, b"\n".join(ROWS) + b"\n"), tmp_path / "plain")
    assert shuffle(table_of(tmp_path, text), tmp_path / "other") == plain


@pytest.mark.parametrize("key", [1, 3])
def test_the_trailing_bar_is_optional(tmp_path, key):
    plain = shuffle(table_of(tmp_path, b"\n".join(ROWS)), tmp_path / "plain", key)
    mixed = [row[:-1] if number % 3 else row for number, row in enumerate(ROWS)]
    parts = shuffle(table_of(tmp_path, b"\n".join(mixed)), tmp_path / "mixed", key)
    assert [[row.rstrip(b"|") + b"|" for row in part] for part in parts] == plain


def test_an_empty_table_gives_empty_parts(tmp_path):
    assert shuffle(table_of(tmp_path, b""), tmp_path / "parts") == [[]] * 4


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        (b"1|a|b|\n2|c|d|\n\n3|e|\n", 1, "table.tbl:4: the row has 2 fields, but line 1 has 3"),
        (b"1|a|\n2|c|d|\n", 1, "table.tbl:1: the row has 2 fields, but line 2 has 3"),
        (b"1|a|\n", 3, "table.tbl:1: the row has 2 fields, and --key is 3"),
        (b"1|a|\r2|b|\r", 1, "table.tbl:1: the row has a carriage return"),
        ("1|a|\n".encode("utf-16"), 1, "the file is UTF-16"),
        (b"1|a|\n2|" + b"x" * 5_000_000, 1, "table.tbl:2: the row is longer than"),
        ((b"1|" + b"x" * 999 + b"|\n") * 20_000 + b"2|\n", 1, "table.tbl:20001:"),
    ],
    ids=["short", "short-first", "key", "cr", "utf-16", "long", "short-in-a-later-chunk"],
)
def test_a_bad_row_is_named_and_leaves_no_output(tmp_path, text, key, words):
    table = table_of(tmp_path, text)
    result = mgi("shuffle", table, "--key", key, "--out", tmp_path / "new/parts", status=1)
    assert words in result.stderr
    assert result.stdout == ""
    assert list(tmp_path.iterdir()) == [table]


def test_a_failure_keeps_the_parts_of_an_earlier_run(tmp_path):
    out = tmp_path / "parts"
    table = table_of(tmp_path, b"\n".join(ROWS))
    shuffle(table, out)
    before = {path: path.read_bytes() for path in out.iterdir()}

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    options = ["--key", 2, "--device", "cpu", "--out", out]
    assert "cannot" in mgi("shuffle", table, *options, status=1, preexec_fn=fill_the_disk).stderr
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_part_that_would_be_left_over_from_an_earlier_run_is_refused(tmp_path):
    table = table_of(tmp_path, b"\n".join(ROWS))
    shuffle(table, tmp_path / "parts", endpoints=3)
    options = ["--key", 1, "--endpoints", 2, "--out", tmp_path / "parts"]
    assert "part-2.tbl would not be replaced" in mgi("shuffle", table, *options, status=1).stderr

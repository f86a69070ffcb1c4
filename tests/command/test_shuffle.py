import bz2
import gzip
import lzma
import os
import random
import resource
import signal

import pytest
from hosts import finish
from support import mgi, mgi_json, need, shared_file

ROWS = [b"%d|name %d|%d.50|" % (number % 17, number, number) for number in range(200)]


def shuffle(table, out, key=1, endpoints=4, device="cpu", more=()):
    options = ["--key", key, "--endpoints", endpoints, "--device", device, "--out", out, *more]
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


STYLES = {
    "csv": b",".join,
    "tsv": b"\t".join,
    "semicolons": b";".join,
    "padded": b" | ".join,
    "aligned": lambda fields: b"|".join(field.center(12) for field in fields),
    "quoted": lambda fields: b"|".join(b'"%s"' % field for field in fields),
    "quoted-csv": lambda fields: b", ".join(b'"%s"' % field for field in fields),
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("key", [1, 3])
def test_rows_of_any_style_go_unchanged_to_the_clean_rows_parts(tmp_path, style, key, device):
    need(device)
    styled = {row: STYLES[style](row.split(b"|")[:-1]) for row in ROWS}
    plain = shuffle(table_of(tmp_path, b"\n".join(ROWS)), tmp_path / "plain", key)
    table = table_of(tmp_path, b"\n".join(styled.values()))
    parts = shuffle(table, tmp_path / "styled", key, device=device)
    assert parts == [[styled[row] for row in part] for part in plain]


def test_a_key_is_the_same_however_each_row_writes_it(tmp_path):
    forms = [b"%s", b" %s", b"%s\t", b'"%s"', b' " %s" ', b"\xc2\xa0%s"]
    notes = [b'"a, ""b"", c|d"', b"", b'5" nail']
    rows = {
        b"%s,%s,%d" % (note, form % (b"k|%d" % key), key): key
        for key in range(20)
        for form in forms
        for note in notes
    }
    table = table_of(tmp_path, b"\n".join(rows))
    parts = shuffle(table, tmp_path / "parts", 2, more=["--separator", ","])
    assert sorted(row for part in parts for row in part) == sorted(rows)
    assert sum(len({rows[row] for row in part}) for part in parts) == 20 and all(parts)


def test_a_lone_quote_among_bars_is_text(tmp_path):
    rows = [b'"a|%d|5" nail|' % (number % 9) for number in range(50)]
    check_parts(shuffle(table_of(tmp_path, b"\n".join(rows)), tmp_path / "parts", 2), rows, 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"1;2,5\n2;3,5\n", "either comma or semicolon"),
        (b"1,a|b,c\n1,d|e,f\n", "either comma or |"),
        (b"1 a\n1 b\n", "name what does with --separator"),
        (b"1\x01a\n1\x01b\n", "name what does with --separator"),
        (b"1\x01a,b\n1\x01c,d\n", "either comma or a control character"),
        (b"Report\n1,a\n1,b\n1,c\n", "table:1: the line looks like a header"),
        (b"id,name\n1,a\n", "table:1: the line looks like a header"),
        (b'1,"a\nb",2\n', "table:1: field 2 starts with a quote"),
        (b"1,a\n2,b,c\n3,d\n", "with comma between them"),
        ("1|a|\n".encode("utf-16-le"), "UTF-16"),
        (gzip.compress(b"1|a|\n"), "gunzip"),
        (bz2.compress(b"1|a|\n"), "bunzip2"),
        (lzma.compress(b"1|a|\n"), "unxz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_in_doubt_is_refused_with_the_cause(tmp_path, text, words):
    (tmp_path / "table").write_bytes(text)
    assert words in mgi("shuffle", tmp_path / "table", "--key", 1, status=1).stderr


@pytest.mark.parametrize(("separator", "name"), [(b" ", " "), (b"\t", "tab"), (b";", ";")])
def test_a_separator_that_is_given_is_used(tmp_path, separator, name):
    rows = [b"%d|%d,5" % (number % 9, number) for number in range(50)]
    table = table_of(tmp_path, b"\n".join(rows).replace(b"|", separator))
    parts = shuffle(table, tmp_path / "parts", more=["--separator", name])
    check_parts([[row.replace(separator, b"|") for row in part] for part in parts], rows, 1)


def test_a_header_starts_each_part_or_is_a_row(tmp_path):
    header = b"key|name|price|"
    plain = shuffle(table_of(tmp_path, b"\n".join(ROWS)), tmp_path / "plain")
    table = table_of(tmp_path, b"\n".join([header, *ROWS[:99], header, *ROWS[99:]]))
    options = ["--key", 1, "--endpoints", 4, "--device", "cpu", "--out", tmp_path / "parts"]
    assert mgi_json("shuffle", table, *options, "--header")["rows"] == len(ROWS)
    parts = [path.read_bytes().splitlines() for path in sorted((tmp_path / "parts").iterdir())]
    assert parts == [[header, *part] for part in plain]
    parts = shuffle(table, tmp_path / "rows", more=["--no-header"])
    check_parts(parts, [header, header, *ROWS], 1)
    table_of(tmp_path, b"\n".join([b"Report|||", b"|||", header, *ROWS]))
    said = mgi("shuffle", table, *options, "--header", status=1).stderr
    assert "table.tbl:3: the line looks like a second header" in said


@pytest.mark.parametrize("empty", [b",", b";", b"\t", b'"", ""'])
def test_a_row_of_empty_fields_is_kept_or_skipped_only_when_asked(tmp_path, empty):
    separator = empty.strip(b'" ')
    rows = [b"%d%sname" % (number, separator) for number in range(9)] + [separator + b"no key"]
    table = table_of(tmp_path, b"\n".join([*rows[:4], empty, *rows[4:], empty]))
    said = mgi("shuffle", table, "--key", 1, "--device", "cpu", status=1).stderr
    assert "table.tbl:5: all of the row's fields are empty" in said
    for choice, wanted in [("skip", rows), ("keep", [*rows, empty, empty])]:
        parts = shuffle(table, tmp_path / choice, more=["--empty-rows", choice])
        assert sorted(row for part in parts for row in part) == sorted(wanted)


def test_among_bars_a_row_of_empty_fields_is_a_row(tmp_path):
    rows = [*ROWS, b"|||"]
    check_parts(shuffle(table_of(tmp_path, b"\n".join(rows)), tmp_path / "parts"), rows, 1)


def test_each_field_of_a_wide_row_can_be_the_key(tmp_path):
    rng = random.Random(1)
    rows = [[b"7" * rng.randrange(1, 12) for _ in range(9)] for _ in range(300)]
    plain = [b"|".join(row) for row in rows]
    table = table_of(tmp_path, b"\n".join(b",".join(row) for row in rows))
    for key in range(1, 10):
        parts = shuffle(table, tmp_path / "parts", key)
        check_parts([[row.replace(b",", b"|") for row in part] for part in parts], plain, key)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([*ROWS[:-1], ROWS[-1].replace(b"name", b"same")], [], "read tables that differ"),
        ([ROWS[0].replace(b"name", b"same"), *ROWS[1:]], [], "read tables that differ"),
        ([], [], "read tables that differ"),
        (ROWS, ["--key", 2], "differ in --key"),
        (ROWS, None, "differ in --out"),
        (None, [], "rank 1 has failed"),
    ],
    ids=["last-row", "first-row", "empty", "key", "no-out", "no-table"],
)
def test_ranks_that_differ_are_refused(tmp_path, here, rows, options, words):
    table = table_of(tmp_path, b"\n".join(ROWS))
    if rows is not None:
        (tmp_path / "other").write_bytes(b"\n".join(rows))
    out = ["--out", tmp_path / "parts"]
    commands = [[table, *out], [tmp_path / "other", *([] if options is None else out + options)]]
    job = {"MGI_JOB": f"differ-{os.getpid()}", "MGI_SIZE": 2}
    ranks = [
        here.start("shuffle", "--key", 1, "--device", "cpu", *command, MGI_RANK=rank, **job)
        for rank, command in enumerate(commands)
    ]
    errors = [finish(rank, 1) for rank in ranks]
    assert words in errors[0]
    assert not list(tmp_path.glob("parts/*"))

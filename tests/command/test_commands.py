import os
import pty
import re
import shlex
import subprocess
import time

import pytest
from support import BINARY, mgi, mgi_json, need


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  (\w+)  ", mgi("--help").stdout, re.MULTILINE)
    assert {"info", "config", "shuffle", "bench"} <= set(commands)
    for command in commands:
        assert f"mgi {command}" in mgi(command, "--help").stdout.split("Example:")[1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Usage"),
        ("shufle", "no command 'shufle'"),
        ("shuffle", "needs TABLE.tbl"),
        ("shuffle a.tbl", "needs --key"),
        ("shuffle a.tbl --key 0", "from 1 to"),
        ("shuffle a.tbl b.tbl --key 1", "does not expect 'b.tbl'"),
        ("info --skew 1", "no option --skew"),
        ("bench nothing", "no scenario 'nothing'"),
        ("bench exchange --bytes", "needs a value"),
        ("bench exchange --bytes 1parsec", "a size such as"),
        ("bench exchange --row-bytes 3", "4 to 4096"),
        ("bench exchange --skew nan", "from 0 to 10"),
        ("bench exchange --endpoints 0", "from 1 to 64"),
        ("bench exchange --device tpu", "auto, cpu or cuda"),
    ],
)
def test_bad_usage_exits_with_2(line, words):
    result = mgi(*shlex.split(line), status=2)
    assert words in result.stderr
    assert result.stdout == ""


def test_without_a_gpu_info_says_why_and_cuda_fails():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    cuda = mgi_json("info", env=hidden)["cuda"]
    assert not cuda["usable"]
    assert cuda["why_not"] in mgi("info", env=hidden).stdout
    assert cuda["why_not"] in mgi("bench", "exchange", "--device=cuda", env=hidden, status=1).stderr
    assert mgi_json("bench", "exchange", "--bytes=1MiB", env=hidden)["device"] == "cpu"


def test_config_shows_values_and_catches_mistakes():
    result = mgi("config", env={"MGI_LANES": "7", "MGI_LAMES": "7"})
    assert "\nMGI_LANES=7\n" in result.stdout
    assert "MGI_LAMES is set, but is not a setting" in result.stderr
    assert "MGI_LANES is 'many'" in mgi("config", env={"MGI_LANES": "many"}, status=1).stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "line",
    [
        "exchange",
        "exchange --row-bytes 64 --api low",
        "exchange --row-bytes 13 --skew 1.2",
        "exchange --row-bytes 4096",
        "exchange --row-bytes variable",
        "reuse",
    ],
)
def test_a_benchmark_verifies_and_accounts_for_every_byte(device, line):
    need(device)
    options = f"--device {device} --endpoints 3 --bytes 6MiB --repeat 1"
    report = mgi_json("bench", *line.split(), *options.split())
    assert report["verified"] is True
    assert report["bytes"] == pytest.approx(6 << 20, rel=0.02)
    assert sum(path["bytes"] for path in report["paths"]) == report["bytes"]
    remote = sum(path["bytes"] for path in report["paths"] if path["src"] != path["dst"])
    share = report["remote_gb_per_s"] / report["gb_per_s"]
    assert share == pytest.approx(remote / report["bytes"], rel=1e-4)


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_long_run_shows_progress_on_a_terminal_only(on_terminal):
    ours, theirs = pty.openpty() if on_terminal else os.pipe()
    command = [BINARY, "shuffle", "/dev/stdin", "--key", "1", "--device", "cpu"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=theirs
    ) as process:
        for _ in range(2):
            process.stdin.write((b"1|" + b"x" * 999 + b"\n") * 22_000)
            time.sleep(0.7)
    assert process.returncode == 0
    os.write(theirs, b".")
    assert (b"shuffling" in os.read(ours, 4096)) == on_terminal
    os.close(ours)
    os.close(theirs)

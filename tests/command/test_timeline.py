"""A timeline that is not whole fails the command that was asked for it."""

import resource
import signal

import pytest
from support import mgi

SCENARIOS = "exchange reuse p2p pairs chain one-to-many many-to-one groupby join overlap am"
COMMANDS = [
    *(f"bench {scenario} --bytes 64KiB --repeat 1" for scenario in SCENARIOS.split()),
    "bench pingpong --repeat 1",
    "bench halo --extent 2 --repeat 1",
    "shuffle table --key 1",
    "tpch --query 14 --scale 0.001",
]
FIRST_EVENT = '[{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "rank 0"}}'


def fill_the_disk_after_the_first_event():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(FIRST_EVENT), len(FIRST_EVENT)))


def test_a_timeline_on_a_full_disk_fails_the_command():
    said = mgi(*COMMANDS[0].split(), "--device", "cpu", "--timeline", "/dev/full", status=1).stderr
    assert "cannot write the timeline /dev/full: No space left" in said


@pytest.mark.parametrize("command", COMMANDS)
def test_a_timeline_whose_writes_begin_to_fail_fails_the_command(tmp_path, command):
    (tmp_path / "table").write_text("1|a|\n2|b|\n")
    result = mgi(
        *command.split(),
        *["--device", "cpu", "--endpoints", 2],
        env={"MGI_TIMELINE": "timeline"},
        cwd=tmp_path,
        preexec_fn=fill_the_disk_after_the_first_event,
        status=1,
    )
    assert result.stdout, "the work itself is done"
    assert "cannot write the timeline timeline: File too large" in result.stderr
    assert (tmp_path / "timeline").read_text() == FIRST_EVENT

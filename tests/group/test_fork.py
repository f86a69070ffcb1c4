"""Ranks that fork, as Python's multiprocessing does."""

import os
import subprocess
from pathlib import Path

import pytest
from hosts import finish
from support import BINARY, environment, skip_under_qemu

PROGRAM = Path(BINARY).with_name("forks")
pytestmark = pytest.mark.parametrize("transport", ["shm", "tcp"])


@pytest.fixture
def start(transport):
    ranks = []

    def start(mode):
        job = {"MGI_JOB": f"forks-{os.getpid()}", "MGI_SIZE": 2, "MGI_NETWORK_IFACES": "lo"}
        job |= {"MGI_TRANSPORTS": transport, "MGI_HEARTBEAT_MS": "forever", "MGI_TIMEOUT_MS": 30000}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        for rank in range(2):
            env = environment(job | {"MGI_RANK": rank})
            ranks.append(subprocess.Popen([PROGRAM, mode], env=env, text=True, **pipes))
        return ranks

    yield start
    for rank in ranks:
        rank.kill()
        rank.wait()
        rank.stdin.close()


def test_a_child_can_use_no_handle_and_its_clean_up_harms_nobody(start):
    skip_under_qemu("a forked child of threads cannot start a thread")
    for rank in start("exit"):
        finish(rank)


def test_a_child_that_lives_on_does_not_hide_its_parents_death(start):
    """The child lasts until rank 1's standard input is closed."""
    assert "rank 1 (host" in finish(start("kill")[0])

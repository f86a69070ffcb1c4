"""Ranks whose settings differ work together, or name the setting."""

import json
import os
import signal
import time

import pytest
from hosts import ENDLESS, eventually, finish, is_exchanging

COMMANDS = {
    "exchange": "bench exchange --bytes 1MiB --repeat 2",
    "messages": "bench pingpong --bytes 256KiB --repeat 2",
    "active": "bench am --bytes 1MiB --repeat 2",
    "halo": "bench halo --extent 4 --repeat 2",
}
HARMLESS = {
    "MGI_BUDGET_BYTES": "32MiB",
    "MGI_LANES": 2,
    "MGI_SLOT_BYTES": "8KiB",
    "MGI_SLOT_COUNT": 2,
    "MGI_TIMEOUT_MS": 60000,
    "MGI_STALL_MS": "forever",
    "MGI_STOP_MS": "forever",
    "MGI_SIMD": "none",
    "MGI_HEARTBEAT_MS": "forever",
    "MGI_SILENCE_MS": 5000,
    "MGI_STREAMS": 3,
    "MGI_SCHEDULER": "weighted",
    "MGI_RELAY_SMS": 1,
    "MGI_NIC_DIRECT": "off",
    "MGI_ATTACH": "off",
    "MGI_AM_CREDITS": 2,
    "MGI_AM_RESIDENT": 1,
}


def start_pair(hosts, arguments, odd_rank, odd, **settings):
    job = settings | {"MGI_JOB": f"unequal-{os.getpid()}", "MGI_SIZE": 2}
    return [
        host.start(*arguments, MGI_RANK=rank, **job | (odd if rank == odd_rank else {}))
        for rank, host in enumerate(hosts)
    ]


def arguments_of(command):
    return [*COMMANDS[command].split(), "--device", "cpu", "--json"]


@pytest.mark.parametrize("odd_rank", [0, 1])
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("command", COMMANDS)
def test_most_settings_may_differ(here, command, transport, odd_rank):
    arguments = arguments_of(command)
    ranks = start_pair([here] * 2, arguments, odd_rank, HARMLESS, MGI_TRANSPORTS=transport)
    assert json.loads(finish(ranks[0]))["verified"] and finish(ranks[1]) == ""


@pytest.mark.parametrize(
    ("command", "name", "value"),
    [
        ("exchange", "MGI_PATHS", "direct"),
        ("exchange", "MGI_ORDERED", "on"),
        ("exchange", "MGI_COPY_ENGINE", "on"),
        ("messages", "MGI_PATHS", "direct"),
        ("messages", "MGI_EAGER_BYTES", 64),
        ("messages", "MGI_EAGER_BUFFER_BYTES", "2MiB"),
        ("messages", "MGI_HYBRID_BYTES", 64),
        ("messages", "MGI_HYBRID_COPIES", 1),
        ("messages", "MGI_PUT_AND_GET", "off"),
        ("halo", "MGI_PATHS", "direct"),
    ],
)
def test_the_rest_are_refused_by_name(here, command, name, value):
    ranks = start_pair([here] * 2, arguments_of(command), 1, {name: value}, MGI_TRANSPORTS="tcp")
    assert all(name in finish(rank, 1) for rank in ranks)


@pytest.mark.parametrize("odd_rank", [0, 1])
def test_ranks_take_the_longest_heartbeat(here, odd_rank):
    ranks = start_pair([here] * 2, ENDLESS, odd_rank, {"MGI_HEARTBEAT_MS": 500})
    eventually(lambda: all(map(is_exchanging, ranks)))
    ranks[1 - odd_rank].send_signal(signal.SIGSTOP)
    time.sleep(1)
    assert ranks[odd_rank].poll() is None
    ranks[1 - odd_rank].kill()
    assert "has a longer MGI_HEARTBEAT_MS" in finish(ranks[odd_rank], 1)

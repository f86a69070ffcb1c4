"""Processes whose kernels run on one GPU at once, under MPS, and reach each other by CUDA IPC.

The operators' tests do the same in their shape `cuda-ipc`.
"""

import json
import subprocess
from pathlib import Path

import pytest
from hosts import transports_of
from support import BINARY, environment, mgi, repeats

MGI = Path(BINARY)
SHAPES = [(4, 1), (2, 2)]  # Processes, and the endpoints of each.
ROUNDS = 8 * len(repeats(2))


def run(mps, processes, program, *arguments):
    settings = {"MGI_TRANSPORTS": "ipc,shm", "MGI_NETWORK_IFACES": "lo", "MGI_TIMEOUT_MS": 20000}
    command = ["run", "-n", processes, "--", MGI.with_name(program), *arguments]
    return mgi(*command, env=mps | settings).stdout


@pytest.mark.parametrize("placement", ["cuda", "mixed"])
def test_the_suite(mps, placement):
    """It checks the transport of every pair by itself."""
    command = [MGI.with_name("suite"), placement, "--over", "ipc"]
    # A rank that waited in vain for others to unmap its memory would now outlast their barrier.
    settings = mps | {"MGI_STOP_MS": 60000}
    subprocess.run(command, env=environment(settings), check=True, timeout=500)


@pytest.mark.parametrize("row_bytes", [16, "variable"])
def test_an_exchange_needs_no_settings(mps, row_bytes):
    options = ["--device", "cuda", "--row-bytes", row_bytes, "--json"]
    result = json.loads(run(mps, 4, "mgi", "bench", "exchange", *options))
    assert result["verified"] and result["shared_gpu"]
    assert {name for (a, b), name in transports_of(result).items() if a != b} == {"ipc"}


@pytest.mark.parametrize(("processes", "endpoints"), SHAPES)
def test_messages_agree_with_their_model(mps, processes, endpoints):
    counts = json.loads(run(mps, processes, "message_model", "cuda", endpoints, 0, ROUNDS))
    assert counts["transport"] == "ipc" and counts["ipc_bytes"] > 0
    assert counts["sender_initiated"] and counts["receiver_initiated"]


def test_active_messages_arrive_whole(mps):
    options = ["--device", "cuda", "--bytes", "16MiB", "--repeat", 1, "--json"]
    result = json.loads(run(mps, 3, "mgi", "bench", "am", *options))
    assert result["verified"] and {path["transport"] for path in result["paths"]} == {"ipc"}


@pytest.mark.parametrize(("processes", "endpoints"), SHAPES)
def test_halos_agree_with_their_model(mps, processes, endpoints):
    result = json.loads(run(mps, processes, "halo_model", "cuda", endpoints, 7000, ROUNDS))
    assert result["halo_sites"] > 1000 and set(result["ways"]) == {"copy peer", "stores ipc"}

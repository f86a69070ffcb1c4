"""Halos: random shapes on every way, the examples, and `mgi bench halo`."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from hosts import eventually, finish, is_exchanging, start_job
from network import jobs
from network.namespaces import Network
from support import BINARY, mgi, mgi_json, need, repeats

MGI = Path(BINARY)
MODEL = MGI.with_name("halo_model")
ROUNDS = 10 * len(repeats(2))

# Device, processes, endpoints in each, MGI_TRANSPORTS, and the ways that rank 0 must use.
CASES = [
    ("cpu", 1, 1, "host", {"copy host"}),
    ("cpu", 1, 2, "host", {"copy host", "stores host"}),
    ("cpu", 1, 7, "host", {"copy host", "stores host"}),
    ("cpu", 4, 1, "shm", {"copy host", "stores shm"}),
    ("cpu", 3, 2, "tcp", {"copy host", "stores host", "staged tcp"}),
    ("cpu", 2, 1, "ucx", {"copy host", "staged ucx"}),
    ("cuda", 1, 1, "peer", {"copy peer"}),
    ("cuda", 1, 6, "peer", {"copy peer"}),
    ("mixed", 1, 4, "peer,host", {"copy peer", "copy host", "stores host", "staged host"}),
    ("cuda", 2, 2, "ipc,shm", {"copy peer", "stores ipc"}),
    ("cuda", 3, 1, "ipc,shm", {"copy peer", "stores ipc"}),
    ("cuda", 2, 1, "shm", {"copy peer", "staged shm"}),
    ("cuda", 2, 2, "tcp", {"copy peer", "staged tcp"}),
    ("cuda", 2, 1, "ucx", {"copy peer", "staged ucx"}),
]


def run(processes, program, *arguments, **settings):
    settings |= {"MGI_NETWORK_IFACES": "lo", "MGI_TIMEOUT_MS": 60000}
    return mgi("run", "-n", processes, "--", program, *arguments, env=settings).stdout


@pytest.mark.parametrize(("device", "processes", "endpoints", "transports", "ways"), CASES)
def test_each_halo_site_equals_its_owner_and_nothing_else_is_written(
    device, processes, endpoints, transports, ways
):
    need("cpu" if device == "cpu" else "cuda")
    rounds = ROUNDS * (3 if processes == 1 else 1)
    model = [MODEL, device, endpoints, 1000 * processes + 100 * endpoints, rounds]
    result = json.loads(run(processes, *model, MGI_TRANSPORTS=transports))
    assert result["halo_sites"] > 1000 and result["refusals"] < rounds / 2
    assert set(result["ways"]) == ways


def test_a_gpus_sites_go_straight_to_the_nic():
    need("cuda")
    settings = {"MGI_TRANSPORTS": "ucx", "MGI_NIC_DIRECT": "on"}
    bench = [MGI, "bench", "halo", "--device", "cuda", "--extent", 12, "--repeat", 1, "--json"]
    result = json.loads(run(2, *bench, **settings))
    assert result["verified"]
    for path in result["paths"]:
        if path["why_staged"]:
            pytest.skip(path["why_staged"])
    result = json.loads(run(2, MODEL, "cuda", 2, 0, ROUNDS, **settings))
    assert set(result["ways"]) == {"copy peer", "nic-direct ucx"}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("transport", ["tcp", "ucx"])
def test_halos_cross_between_hosts(namespaces, transport, device):
    need(device)
    with Network(3) as network:
        wires = jobs.lay_rails(network, [0, 0])
        settings = [{"MGI_TRANSPORTS": transport}] * 3
        with jobs.launch(network, [MODEL, device, 2, 0, ROUNDS // 2], settings) as ranks:
            assert f"staged {transport}" in jobs.result_of(ranks)["ways"]
        assert sum(network.hosts[1].bytes_received(wire) for wire in wires) > 50000


def test_halos_are_right_when_shared_memory_fails_during_set_up():
    """The limit allows the probe of shared memory, and denies a messenger's rings."""
    command = ["sh", "-c", 'ulimit -f 2100; exec "$@"', "sh", MODEL, "cpu", 2, 0, ROUNDS // 2]
    ways = json.loads(mgi("run", "-n", 2, "--", *command, env={"MGI_NETWORK_IFACES": "lo"}).stdout)
    assert "staged tcp" in ways["ways"] and "stores shm" not in ways["ways"]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_plaquette_is_gauge_invariant_and_the_same_however_it_is_split(device):
    need("cuda" if device == "gpu" else "cpu")
    program = MGI.with_name(f"plaquette_{device}")
    alone = json.loads(run(1, MGI.with_name("plaquette_cpu"), 1))
    assert 0.3 < alone["random"] < 0.9
    for processes, endpoints in [(1, 1), (1, 2), (1, 4), (1, 8), (2, 1), (2, 4)]:
        result = json.loads(run(processes, program, endpoints))
        assert result["unit"] == pytest.approx(1, abs=1e-15)
        assert result["random"] == pytest.approx(alone["random"], abs=1e-12)
        assert result["transformed"] == pytest.approx(alone["random"], abs=1e-12)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_heat_diffuses_as_it_should(device):
    need("cuda" if device == "gpu" else "cpu")
    for processes, endpoints in [(1, 5), (2, 4)]:
        assert "is right" in run(processes, MGI.with_name(f"heat_{device}"), endpoints)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_benchmark_verifies_and_counts_every_site(device):
    need(device)
    options = ["--device", device, "--extent", 6, "--row-bytes", 20, "--repeat", 1]
    result = mgi_json("bench", "halo", *options, "--overlap")
    assert result["verified"] and result["grid"] == [1, 1, 2, 2]
    assert result["bytes"] == 4 * 20 * (8**4 - 6**4)
    assert result["overlapped_seconds"] > 0 and "hidden_share" in result
    assert "verified" in mgi("bench", "halo", *options).stdout
    assert "for halo" in mgi("bench", "exchange", "--extent", 4, status=2).stderr


def test_a_halo_that_outgrows_the_cache_is_right_too():
    bench = [MGI, "bench", "halo", "--device", "cpu", "--extent", 8, "--row-bytes", 1500]
    result = json.loads(run(2, *bench, "--repeat", 1, "--json"))
    assert result["verified"] and result["bytes"] > 2 * (8 << 20)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_death_fails_the_update_on_ranks_that_are_not_its_neighbours(here, device):
    need(device)
    arguments = ["bench", "halo", "--device", device, "--extent", 4, "--repeat", 1000000]
    ranks = start_job([here] * 5, arguments)
    eventually(lambda: all(map(is_exchanging, ranks)))
    with pytest.raises(subprocess.TimeoutExpired):
        ranks[0].wait(0.1)
    ranks[2].send_signal(signal.SIGKILL)
    for rank in ranks[:2] + ranks[3:]:
        assert "rank 2" in finish(rank, status=1)

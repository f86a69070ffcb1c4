"""Jobs across three network namespaces, and faults among them."""

import json
import random
import re
import signal
import time

import pytest
from hosts import ENDLESS, eventually, finish, is_exchanging, result_of, start_job, transports_of
from support import mgi_json, need, repeats

BYTES = 24 << 20
BRIEF = ["bench", "exchange", "--device", "cpu", "--bytes", BYTES, "--repeat", "1", "--json"]
HEARTBEAT_MS = 1500

# For starting and ending processes on a busy machine.
SLACK_SECONDS = 3


@pytest.mark.parametrize("transport", ["tcp", "ucx"])
def test_three_hosts_under_a_controller_and_agents(cluster, tmp_path, transport):
    hosts = cluster.machines
    _, address = hosts[0].start_controller()
    for host in hosts:
        host.start("agent", "-c", address)
    eventually(lambda: len(hosts[1].status(address)["hosts"]) == 3)
    settings = {"MGI_CONTROLLER": address, "MGI_TRANSPORTS": f"shm,{transport}"}
    result = result_of(start_job([*hosts, hosts[2]], BRIEF, **settings))
    assert result["verified"] and hosts[2].status(address)["plans_made"] == 1
    assert [transports_of(result)[2, to] for to in range(4)] == [
        transport,
        transport,
        "host",
        "shm",
    ]
    sent_to_first = sum(p["bytes"] for p in result["paths"] if p["dst"] == 0 and p["src"] != 0)
    assert 2 * sent_to_first < cluster.hosts[0].bytes_received("eth0") < 2.2 * sent_to_first

    lines = [f"{i * 7919 % 1000}|{i}|\n" for i in range(20000)]
    (tmp_path / "table").write_text("".join(lines))
    shuffle = ["shuffle", tmp_path / "table", "--key", 1, "--device", "cpu", "--endpoints"]
    assert result_of(
        start_job(hosts, [*shuffle, 2, "--out", tmp_path / "parts", "--json"], **settings)
    )
    mgi_json(*shuffle, 6, "--out", tmp_path / "alone")
    for i in range(6):
        name = f"part-{i}.tbl"
        assert (tmp_path / "parts" / name).read_text() == (tmp_path / "alone" / name).read_text()


def test_a_launchers_first_host_is_the_root(cluster):
    job = {"SLURM_JOB_ID": 77, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": "10.77.0.[1-3]"}
    job |= {"SLURM_STEP_NUM_TASKS": 3, "SLURM_STEP_NUM_NODES": 3, "SLURM_LOCALID": 0}
    ranks = [host.start(*BRIEF, SLURM_PROCID=i, **job) for i, host in enumerate(cluster.machines)]
    assert result_of(ranks)["verified"]
    alone = cluster.machines[1].start(*BRIEF, SLURM_PROCID=1, MGI_TOKEN="", **job)
    assert "MGI_TOKEN" in finish(alone, 1)


@pytest.mark.parametrize("chosen_by", ["the plan", "MGI_NETWORK_IFACES"])
def test_rows_take_the_nic_that_is_chosen_and_not_the_controllers(cluster, tmp_path, chosen_by):
    hosts = cluster.machines[:2]
    cluster.wire("fast0", range(2))
    _, address = hosts[0].start_controller()
    settings = {"MGI_CONTROLLER": address, "MGI_NETWORK_IFACES": "fast*"}
    if chosen_by == "the plan":
        settings = {"MGI_CONTROLLER": address, "MGI_SCHEDULER": "weighted"}
        for i, host in enumerate(hosts):
            rates = ["--rate", f"host{i}/eth0=0.1", "--rate", f"host{i}/fast0=10"]
            (tmp_path / str(i)).write_text(finish(host.start("topo", *rates, "--json")))
            host.start("agent", "-c", address, MGI_TOPO_FILE=tmp_path / str(i))
        eventually(lambda: len(hosts[0].status(address)["hosts"]) == 2)
    assert result_of(start_job(hosts, BRIEF, **settings))["verified"]
    received = cluster.hosts[1].bytes_received
    assert received("fast0") > BYTES * 0.47 > 10 * received("eth0")


def expect_loss(ranks, victim, seconds):
    began = time.monotonic()
    for rank, process in enumerate(ranks):
        if rank != victim:
            errors = finish(process, 1)
            assert re.search(rf"rank {victim} \(host \S+\) was lost", errors), errors
    print(f"all had ended after {time.monotonic() - began:.3f} s")
    assert time.monotonic() - began < seconds


@pytest.mark.parametrize("seed", repeats(20))
def test_a_fault_ends_in_a_right_result_or_a_named_error(cluster, seed):
    chance = random.Random(seed)
    fault = ["kill", "stop", "partition", "restart", "kill rank 0"][seed % 5]
    hosts = [*cluster.machines, cluster.machines[2]]  # The last two ranks share memory.
    victim = 0 if fault == "kill rank 0" else chance.randrange(2 if fault == "partition" else 4)
    settings = {"MGI_TRANSPORTS": f"shm,{chance.choice(['tcp', 'ucx'])}"}
    settings["MGI_HEARTBEAT_MS"] = "forever" if "kill" in fault else HEARTBEAT_MS
    if fault == "restart" or chance.random() < 0.3:
        controller, settings["MGI_CONTROLLER"] = hosts[1].start_controller(20000)
    else:
        settings["MGI_ROOT"] = f"{hosts[0].address}:20000"
    rows = ["--row-bytes", chance.choice([8, 100, "variable"]), "--json"]
    rounds = ["--repeat", 150] if fault == "restart" else []
    ranks = start_job(hosts, [*ENDLESS, *rows, *rounds], **settings)
    eventually(lambda: is_exchanging(ranks[victim]))
    time.sleep(chance.uniform(0, 0.03 if fault == "restart" else 0.2))

    if fault == "restart":
        controller.kill()
        controller.wait()
        hosts[1].start_controller(20000)
        assert result_of(ranks)["verified"]
    elif fault == "partition":
        cluster.damage("eth0", victim, "drop")
        expect_loss(ranks, victim, HEARTBEAT_MS / 1000 + SLACK_SECONDS)
        assert "was lost" in finish(ranks[victim], 1)
    elif fault == "stop":
        ranks[victim].send_signal(signal.SIGSTOP)
        expect_loss(ranks, victim, HEARTBEAT_MS / 1000 + SLACK_SECONDS)
        ranks[victim].send_signal(signal.SIGCONT)
        assert "rank " in finish(ranks[victim], 1)
    else:
        ranks[victim].kill()
        expect_loss(ranks, victim, 2 + SLACK_SECONDS)


def test_a_short_outage_is_no_fault(cluster):
    command = [*ENDLESS, "--repeat", 200, "--json"]
    ranks = start_job(cluster.machines, command, MGI_ROOT=f"{cluster.machines[0].address}:20000")
    eventually(lambda: is_exchanging(ranks[1]))
    cluster.damage("eth0", 1, "drop")
    time.sleep(0.5)
    cluster.heal("eth0", 1, "drop")
    assert json.loads(finish(ranks[0]))["verified"]


@pytest.mark.parametrize("transport", ["ipc", "tcp"])
def test_a_killed_gpu_rank_stops_the_others_kernel(here, transport):
    need("cuda")
    command = ["bench", "exchange", "--device", "cuda", "--bytes", "1GiB", "--repeat", 1000000]
    ranks = start_job([here] * 2, command, MGI_TRANSPORTS=transport, MGI_HEARTBEAT_MS="forever")
    time.sleep(3)
    ranks[1].kill()
    expect_loss(ranks, 1, 2 + SLACK_SECONDS)

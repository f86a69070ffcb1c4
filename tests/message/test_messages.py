"""Messages: the model of matching on every transport, rails that fail, and `mgi bench`."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from hosts import eventually, finish, result_of, start_job
from network import failover, jobs, triangle
from network.namespaces import Network
from support import BINARY, environment, mgi, mgi_json, need, repeats, skip_under_qemu

MGI = Path(BINARY)
MODEL = MGI.with_name("message_model")
PROTOCOLS = ["eager", "hybrid", "sender_initiated", "receiver_initiated", "ties"]
ODD_ENDS = ["too_small", "cancelled_receives", "cancelled_sends"]
WAYS = {"attach_bytes", "ipc_bytes", "put_bytes", "get_bytes"}
ROUNDS = 8 * len(repeats(2))

# Processes, the transport that they must report, its settings, and its one-sided moves.
TRANSPORTS = {
    "threads": (1, "host", {}, set()),
    "attach": (3, "shm", {"MGI_TRANSPORTS": "shm"}, {"attach_bytes"}),
    "copy": (2, "shm", {"MGI_TRANSPORTS": "shm", "MGI_ATTACH": "off"}, set()),
    "ipc": (2, "ipc", {"MGI_TRANSPORTS": "ipc,shm", "MGI_ATTACH": "off"}, {"ipc_bytes"}),
    "tcp": (3, "tcp", {"MGI_TRANSPORTS": "tcp"}, set()),
    "ucx": (2, "ucx", {"MGI_TRANSPORTS": "ucx"}, set()),
    "put": (
        2,
        "ucx",
        {"MGI_TRANSPORTS": "ucx", "MGI_PUT_AND_GET": "on"},
        {"put_bytes", "get_bytes"},
    ),
}
CASES = [(d, t) for d in ["cpu", "cuda"] for t in TRANSPORTS if (d, t) != ("cpu", "ipc")]


def run_model(device, transport, first_seed=0, rounds=ROUNDS, **more):
    """The program fails at the first result that the model rules out."""
    need(device)
    processes, name, settings, _ = TRANSPORTS[transport]
    model = [MODEL, device, {1: 3, 2: 2, 3: 1}[processes], first_seed, rounds]
    result = subprocess.run(
        [*map(str, [MGI, "run", "-n", processes, "--", *model])],
        env=environment(settings | more | {"MGI_NETWORK_IFACES": "lo", "MGI_TIMEOUT_MS": 60000}),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    counts = json.loads(result.stdout)
    assert counts["transport"] == name
    return counts


@pytest.mark.parametrize(("device", "transport"), CASES)
def test_matching_agrees_with_the_model_and_uses_every_protocol(device, transport):
    counts = run_model(device, transport)
    assert all(counts[name] for name in PROTOCOLS + ODD_ENDS), counts
    if transport == "attach":
        skip_under_qemu("there is no process_vm_readv")
    assert {way for way in WAYS if counts[way]} == TRANSPORTS[transport][3]


@pytest.mark.parametrize("transport", ["threads", "attach", "tcp", "put"])
def test_every_size_can_take_every_protocol(transport):
    none = {"MGI_EAGER_BUFFER_BYTES": 0, "MGI_HYBRID_COPIES": 0, "MGI_EAGER_BYTES": 0}
    counts = run_model("cpu", transport, 100, ROUNDS // 2, **none)
    assert counts["eager"] == counts["hybrid"] == 0
    counts = run_model("cpu", transport, 200, ROUNDS // 2, MGI_EAGER_BYTES="300000")
    assert counts["eager"] > 3 * sum(counts[name] for name in PROTOCOLS[1:])


@pytest.mark.parametrize("transport", ["tcp", "ucx"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_connections_that_break_lose_and_repeat_nothing(device, transport):
    assert run_model(device, transport, 300, BREAK_RAILS=1)["resent_bytes"]


@pytest.mark.parametrize("breaks", [{}, {"BREAK_RAILS": 1}])
def test_a_gpus_buffers_go_straight_to_the_nic(here, breaks):
    need("cuda")
    settings = {"MGI_TRANSPORTS": "ucx", "MGI_NIC_DIRECT": "on"}
    bench = ["bench", "exchange", "--device", "cuda", "--bytes", "1MiB", "--repeat", 1, "--json"]
    for path in result_of(start_job([here] * 2, bench, **settings))["paths"]:
        if path["kind"] == "rail" and path["why_staged"]:
            pytest.skip(path["why_staged"])
    # A messenger that stages all the same would warn.
    counts = run_model("cuda", "ucx", 400, MGI_NIC_DIRECT="on", MGI_LOG="warn", **breaks)
    assert all(counts[name] for name in PROTOCOLS), counts


@pytest.mark.parametrize("transport", ["tcp", "ucx"])
def test_long_messages_between_hosts_use_every_rail(namespaces, transport):
    with Network(2) as network:
        wires = jobs.lay_rails(network, [800, 400, 400, 200])
        settings = [{"MGI_TRANSPORTS": transport, "MGI_PUT_AND_GET": "on"}] * 2
        with jobs.launch(network, [MODEL, "cpu", 1, 0, 8, "1MiB"], settings) as ranks:
            counts = jobs.result_of(ranks)
        assert all(counts[name] for name in PROTOCOLS) and not counts["attach_bytes"]
        before = [network.hosts[1].bytes_received(wire) for wire in wires]
        arguments = "pingpong --row-bytes 16MiB --bytes 32MiB --repeat 2"
        result = jobs.run(network, MGI, arguments, MGI_TRANSPORTS=transport)
        for wire, earlier in zip(wires, before, strict=True):
            assert network.hosts[1].bytes_received(wire) - earlier > 1 << 20
        assert len(result["paths"]) == 8
        assert sum(path["planned_share"] for path in result["paths"]) == pytest.approx(2)


@pytest.mark.parametrize("seed", repeats(6))
def test_a_rail_that_fails_in_a_long_message_loses_nothing(namespaces, seed):
    outcome = failover.run(MGI, seed, rounds_after=2, messages=True)
    assert outcome.saw_the_fault, outcome


@pytest.mark.parametrize("transport", ["tcp", "ucx"])
def test_long_messages_go_through_a_third_host_by_the_plans_weights(
    namespaces, tmp_path, transport
):
    with Network(3) as network:
        settings, _ = triangle.lay(network, MGI, tmp_path)
        settings = [each | {"MGI_TRANSPORTS": transport} for each in settings]
        # Long enough to outweigh what the direct rail carries while the relay is being connected.
        arguments = "pingpong --row-bytes 8MiB --bytes 96MiB --repeat 1 --scheduler weighted"
        with jobs.start(network, MGI, arguments, settings) as ranks:
            paths = [path for path in jobs.result_of(ranks)["paths"] if path["src"] == 0]
        assert [path["name"] for path in paths] == ["slow to slow", "left to right via rank 2"]
        assert paths[1]["share"] == pytest.approx(paths[1]["planned_share"], abs=0.1)
        assert network.hosts[1].bytes_received("right") > paths[1]["bytes"] > 4 << 20


def test_messages_fail_when_every_rail_is_lost(namespaces):
    with Network(2) as network:
        wires = jobs.lay_rails(network, [400] * 2)
        arguments = "am --bytes 8MiB --repeat 1000000"
        with jobs.start(network, MGI, arguments, [{"MGI_HEARTBEAT_MS": 1500}] * 2) as ranks:
            assert failover.Watcher(network, ranks).await_bytes(1 << 20)
            for wire in wires:
                network.damage(wire, 1, "drop")
            with pytest.raises(RuntimeError, match=r"\[1, 1\].*rank 1 \(host host1\) was lost"):
                jobs.result_of(ranks)


def test_neighbours_and_distant_ranks_share_a_messenger(cluster):
    first, second, _ = cluster.machines
    ranks = start_job(
        [first, first, second],
        ["bench", "am", "--device", "cpu", "--bytes", "4MiB", "--repeat", 1, "--json"],
        MGI_ROOT=f"{first.address}:20000",
    )
    result = result_of(ranks)
    assert result["verified"] and result["paths"][0]["transport"] == "shm"
    assert result["most_held"] <= 32
    assert cluster.hosts[0].bytes_received("eth0") > 2000 * 1024


@pytest.mark.parametrize("size", ["8", "64MiB"])
def test_a_rank_that_is_killed_in_mid_message_is_named(here, size):
    arguments = ["bench", "pingpong", "--device", "cpu", "--row-bytes", size, "--repeat", 1000000]
    first, second = start_job([here] * 2, arguments)

    def has_a_messenger():
        names = Path(f"/proc/{second.pid}/task").glob("*/comm")
        return any(name.read_text() == "mgi-messages\n" for name in names)

    eventually(has_a_messenger)
    with pytest.raises(subprocess.TimeoutExpired):
        first.wait(0.3)
    second.send_signal(signal.SIGKILL)
    assert "rank 1" in finish(first, status=1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_benchmarks_verify_and_report(device):
    need(device)
    common = ["--device", device, "--repeat", 1]
    for size, protocol in [("0", "eager"), ("32KiB", "hybrid"), ("1MiB", "receiver_initiated")]:
        result = mgi_json("bench", "overlap", *common, "--row-bytes", size)
        assert result["verified"] and result["counts"][protocol] >= 10
        assert result["early_receiver_send_us"] > 0 and result["late_receiver_send_us"] > 0
    result = mgi_json("bench", "pingpong", *common, "--row-bytes", 5000, "--bytes", 100000)
    assert result["verified"] and result["round_trips"] == 10 and result["one_way_us"] > 0
    assert [path["bytes"] for path in result["paths"]] == [50000, 50000]
    result = mgi_json("bench", "am", *common, "--endpoints", 3, "--bytes", "3MiB")
    assert result["verified"] and result["round_trip_us"] > 0 and result["gb_per_s"] > 0
    assert "one_way_us" in mgi("bench", "pingpong", *common).stdout


def test_the_benchmarks_refuse_what_they_cannot_do():
    assert "a size" in mgi("bench", "pingpong", "--row-bytes", "variable", status=2).stderr
    assert "8192" in mgi("bench", "am", "--row-bytes", "8193", status=2).stderr
    assert "two endpoints" in mgi("bench", "pingpong", "--endpoints", 1, status=1).stderr


@pytest.mark.parametrize("example", ["work_queue", "remote_table"])
def test_the_examples_run_on_several_processes(example):
    command = ["run", "-n", 3, "--", MGI.with_name(example)]
    assert "right" in mgi(*command, env={"MGI_NETWORK_IFACES": "lo"}).stdout

"""Several NICs between namespaces: spreading, order, failover and hosts that relay."""

import time
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path

import pytest
from network import failover, jobs, triangle
from network.namespaces import FAULTS, Network
from support import BINARY, need, repeats

MGI = Path(BINARY)
BYTES = 16 << 20
HEARTBEAT_MS = 2500
FLOW = f"p2p --row-bytes 256 --bytes {BYTES}"
both_transports = pytest.mark.parametrize("transport", ["tcp", "ucx"])


@pytest.fixture
def pair(namespaces):
    with Network(2) as network:
        jobs.lay_rails(network, [400] * 4)
        yield network


def shares_received(network):
    counts = [network.hosts[1].bytes_received(wire) for wire in network.wires]
    return [count / sum(counts) for count in counts]


def flow(network, options="", **settings):
    return jobs.run(network, MGI, f"{FLOW} --repeat 1 {options}", **settings)


@both_transports
@pytest.mark.parametrize("scheduler", ["adaptive", "weighted", "least-loaded"])
def test_one_flow_takes_every_nic(pair, transport, scheduler):
    paths = flow(pair, f"--scheduler {scheduler}", MGI_TRANSPORTS=transport)["paths"]
    assert sorted(path["name"] for path in paths) == [f"rail{i} to rail{i}" for i in range(4)]
    assert {(path["kind"], path["transport"]) for path in paths} == {("rail", transport)}
    assert sum(path["bytes"] for path in paths) == BYTES
    assert min(shares_received(pair)) > (0.23 if scheduler == "weighted" else 0.03)


@pytest.mark.parametrize(
    ("options", "settings"), [("--paths direct", {}), ("", {"MGI_NETWORK_IFACES": "rail2"})]
)
def test_a_flow_can_be_kept_to_one_nic(pair, options, settings):
    assert len(flow(pair, f"{options} --bytes 4MiB", **settings)["paths"]) == 1
    assert max(shares_received(pair)) > 0.98


def test_nics_on_one_subnet_spread_with_a_routing_table_each(pair):
    for i, wire in enumerate(pair.wires[1:], 1):
        for number, host in enumerate(pair.hosts):
            address = f"10.77.0.{10 * i + number}"
            pair.switches.run(f"ip link set {wire}-{number} master rail0")
            host.run(
                "cd /proc/sys/net/ipv4/conf/all; echo 1 >arp_ignore; echo 2 >arp_announce;"
                f"ip address flush dev {wire}; ip address add {address}/24 dev {wire};"
                f"ip rule add from {address} table {i};"
                f"ip route add 10.77.0.0/24 dev {wire} table {i}"
            )
    assert len(flow(pair, "--scheduler weighted")["paths"]) == 4
    assert min(shares_received(pair)) > 0.2


@pytest.mark.parametrize("by_source", [False, True])
@pytest.mark.parametrize("has_lan", [False, True])
def test_every_routed_nic_carries_its_share(namespaces, has_lan, by_source):
    with Network(2) as network:
        if has_lan:
            network.wire("lan", range(2), 20)
        for i in range(3):
            network.route(f"data{i}", 400, by_source)
        flow(network)
        assert min(shares_received(network)[-3:]) > 0.2
        jobs.run(network, MGI, f"pingpong --row-bytes {BYTES} --bytes {2 * BYTES} --repeat 1")
        assert min(shares_received(network)[-3:]) > 0.2


@pytest.mark.parametrize("settings", [{}, {"MGI_NETWORK_IFACES": "rail*"}])
def test_nics_that_get_their_links_late_join(pair, settings):
    pair.switches.run("ip link set rail1-0 down; ip link set rail2-1 down")
    with jobs.start(pair, MGI, f"{FLOW} --repeat 1000000", [settings] * 2) as ranks:
        watcher = failover.Watcher(pair, ranks)
        assert watcher.await_bytes(BYTES // 4)
        pair.switches.run("ip link set rail1-0 up; ip link set rail2-1 up")
        assert watcher.await_bytes(BYTES // 2, "rail1") and watcher.await_bytes(BYTES // 2, "rail2")


@both_transports
def test_a_rail_that_is_dead_from_the_start_is_left_out(pair, transport):
    pair.damage("rail2", 1, "drop")
    paths = flow(pair, MGI_TRANSPORTS=transport)["paths"]
    assert [(path["name"], path["bytes"]) for path in paths if path["down"]] == [
        ("rail2 to rail2", 0)
    ]


@pytest.mark.parametrize("seed", repeats(6))
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_rail_that_fails_loses_and_repeats_nothing(namespaces, seed, device):
    need(device)
    outcome = failover.run(MGI, seed, rounds_after=3, device=device)
    assert outcome.saw_the_fault, outcome


@both_transports
def test_a_healed_rail_is_used_again(pair, transport):
    settings = [{"MGI_TRANSPORTS": transport}] * 2
    with jobs.start(pair, MGI, f"{FLOW} --repeat 1000000", settings) as ranks:
        watcher = failover.Watcher(pair, ranks)
        for fault in FAULTS:
            assert watcher.await_bytes(BYTES // 4, "rail0")
            pair.damage("rail0", 0, fault)
            assert watcher.await_bytes(2 * BYTES)
            pair.heal("rail0", 0, fault)
        assert watcher.await_bytes(BYTES // 4, "rail0")


def test_the_loss_of_every_rail_names_the_rank(pair):
    settings = [{"MGI_HEARTBEAT_MS": 1500}] * 2
    with jobs.start(pair, MGI, f"{FLOW} --repeat 1000000", settings) as ranks:
        assert failover.Watcher(pair, ranks).await_bytes(BYTES // 2)
        for wire in pair.wires:
            pair.damage(wire, 1, "drop")
        with pytest.raises(RuntimeError, match=r"\[1, 1\].*rank 1 \(host host1\) was lost"):
            jobs.result_of(ranks)


def count_aloud(network, fault=None, **settings):
    with jobs.launch(network, [MGI.with_name("in_order")], [settings] * 2) as ranks:
        if fault:
            assert failover.Watcher(network, ranks).await_bytes(1 << 20, "rail1")
            network.damage("rail1", 1, fault)
        return jobs.result_of(ranks)["verified"]


@both_transports
def test_ordered_lanes_spread_evenly_and_stay_in_order_when_a_rail_fails(pair, transport):
    assert count_aloud(pair, MGI_ORDERED="on", MGI_TRANSPORTS=transport)
    assert min(shares_received(pair)) > 0.24
    assert count_aloud(pair, "drop", MGI_ORDERED="on", MGI_TRANSPORTS=transport)


def test_without_the_ordered_mode_rows_overtake_each_other(pair):
    with pytest.raises(RuntimeError, match="out of turn"):
        count_aloud(pair)


@both_transports
def test_a_third_host_relays_and_may_fall_silent(namespaces, tmp_path, transport):
    with Network(3) as network:
        settings, _ = triangle.lay(network, MGI, tmp_path)
        settings = [each | {"MGI_TRANSPORTS": transport} for each in settings]
        # By the plan's weights: on busy cores, the adaptive scheduler rightly uses the relay less.
        with jobs.start(network, MGI, f"{FLOW} --repeat 1 --scheduler weighted", settings) as ranks:
            paths = jobs.result_of(ranks)["paths"]
        assert [(path["kind"], path["name"]) for path in paths] == [
            ("rail", "slow to slow"),
            ("relay", "left to right via rank 2"),
        ]
        assert network.hosts[1].bytes_received("right") > 2 * 0.5 * BYTES

        # The relay's line to rank 1 dies too, for longer than a heartbeat and up to the job's end.
        settings = [each | {"MGI_HEARTBEAT_MS": HEARTBEAT_MS} for each in settings]
        with jobs.start(network, MGI, f"{FLOW} --repeat 3", settings) as ranks:
            assert failover.Watcher(network, ranks).await_bytes(BYTES // 4, "right")
            network.damage("right", 2, "drop")
            assert jobs.result_of(ranks)["resent_bytes"] > 0


@pytest.fixture
def triangle_job(namespaces, tmp_path):
    """Starts an endless flow from host 0 to host 1, and gives its watcher."""
    with Network(3) as network, ExitStack() as stack:
        settings, _ = triangle.lay(network, MGI, tmp_path)

        def start(options=""):
            ranks = stack.enter_context(
                jobs.start(
                    network,
                    MGI,
                    f"{FLOW} --repeat 1000000 {options}",
                    [each | {"MGI_HEARTBEAT_MS": HEARTBEAT_MS} for each in settings],
                )
            )
            watcher = failover.Watcher(network, ranks)
            assert watcher.await_bytes(BYTES // 16)
            return watcher

        yield start


def test_a_relay_stands_in_for_the_only_direct_rail(triangle_job):
    watcher = triangle_job()
    watcher.network.damage("slow", 1, "drop")
    until = time.monotonic() + 2 * HEARTBEAT_MS / 1000
    while time.monotonic() < until:
        assert watcher.await_bytes(2 * BYTES, "right"), jobs.result_of(watcher.ranks)
    watcher.network.heal("slow", 1, "drop")
    assert watcher.await_bytes(BYTES // 8, "slow"), jobs.result_of(watcher.ranks)


def test_heartbeats_through_a_third_rank_do_not_hide_the_loss_of_every_path(triangle_job):
    watcher = triangle_job("--paths direct")
    watcher.network.damage("slow", 1, "drop")
    with pytest.raises(
        RuntimeError, match=r"rank . \(host host.\) was lost: its heartbeats arrive"
    ):
        jobs.result_of(watcher.ranks)


def test_control_frames_find_the_one_rank_that_reaches_both_ends(namespaces):
    """Rank 1 loses its wires to ranks 2 and 3, each of which asks the other first."""
    with Network(4) as network:
        network.wire("admin", range(4))
        for one, other in combinations(range(4), 2):
            network.wire(f"w{one}{other}", (one, other), 200)
        settings = [{"MGI_NETWORK_IFACES": "w*", "MGI_HEARTBEAT_MS": HEARTBEAT_MS}] * 4
        arguments = "p2p --bytes 1MiB --paths direct --repeat 1000000"
        with jobs.start(network, MGI, arguments, settings) as ranks:
            watcher = failover.Watcher(network, ranks)
            assert watcher.await_bytes(2 << 20, "w01")
            network.damage("w12", 1, "drop")
            network.damage("w13", 1, "drop")
            until = time.monotonic() + 2 * HEARTBEAT_MS / 1000
            while time.monotonic() < until:
                assert watcher.await_bytes(3 << 20, "w01"), jobs.result_of(ranks)

"""MGI on verbs, with this machine's UCX and with each that $OTHER_UCX names by its folder."""

import itertools
import json
import os
import re
import shlex
from pathlib import Path

import pytest
from guests import LIMIT_SECONDS, RAILS, Guests
from hosts import eventually
from support import BINARY, ROOT

PROGRAMS = Path(BINARY).parent
JOBS = itertools.count()

# Emulated machines are slow. UCX's two checks misjudge Soft-RoCE: 1.13 drops its datagrams, and
# later ones take devices that have no PCI address for one.
SETTINGS = {
    "MGI_SIZE": 2,
    "MGI_LOG": "warn",
    "MGI_TOKEN": "a token for the two guests",
    "MGI_HEARTBEAT_MS": 60000,
    "MGI_SILENCE_MS": 2000,
    "MGI_STALL_MS": 100000,
    "LD_PRELOAD": PROGRAMS.parent / "lib/liblast_event_once.so",
    "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
    "UCX_IB_ROCE_REACHABILITY_MODE": "all",
}
WITHOUT_EXEMPTION = "setpriv --inh-caps=-ipc_lock --bounding-set=-ipc_lock"


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with Guests(ROOT / "build/rdma/kernel", tmp_path_factory.mktemp("rdma")) as guests:
        guests.set_up()
        yield guests


@pytest.fixture(params=["", *os.environ.get("OTHER_UCX", "").split()], ids=lambda p: Path(p).name)
def rig(request, machines):
    rig = Rig(machines, {"LD_LIBRARY_PATH": f"{request.param}/lib"} if request.param else {})
    yield rig
    rig.clean_up()


class Rig:
    """Runs one job at a time, with a rank in each guest."""

    def __init__(self, guests, settings):
        self.guests, self.settings, self.ranks = guests, SETTINGS | settings, []
        self.stop = guests.scratch / "stop"

    def start(self, command, launcher="", **settings):
        number = next(JOBS)
        job = {"MGI_JOB": number, "MGI_ROOT": f"10.77.0.1:{20000 + number}"} | settings
        script = f"{launcher} {PROGRAMS}/{command} & echo $! >pid-$(hostname); wait $!"
        self.stop.unlink(missing_ok=True)
        self.ranks = [
            guest.start(script, self.settings | job | {"MGI_RANK": guest.number})
            for guest in self.guests.machines
        ]

    def finish(self):
        """Gives rank 0's output, and the warnings of both."""
        self.stop.touch()
        results = [rank.wait() for rank in self.ranks]
        return results[0][0], "".join(errors for _, errors in results)

    def bench(self, arguments, **settings):
        self.start(f"mgi bench {arguments} --repeat 1 --json", **settings)
        output, warnings = self.finish()
        assert json.loads(output)["verified"]
        return json.loads(output), warnings

    def start_mixed_work(self, **settings):
        self.start(f"mixed_work cpu 1 1000000 {self.stop}", **settings)

    def await_rounds(self, count):
        def rounds():
            assert [rank.status for rank in self.ranks] == [None, None], self.finish()
            return self.ranks[0].read(".out").count("\n")

        goal = rounds() + count
        eventually(lambda: rounds() >= goal, LIMIT_SECONDS)

    def received(self):
        """Requests that guest 1's RDMA devices have served, by rail."""
        counters = "cat /sys/class/infiniband/rxe*/ports/1/hw_counters/rcvd_pkts"
        return [int(count) for count in self.guests.machines[1].start(counters).wait()[0].split()]

    def pinned_mib(self):
        lines = self.guests.on_both("grep VmPin /proc/$(cat pid-$(hostname))/status")
        return max(int(line.split()[1]) for line in lines) / 1024

    def clean_up(self):
        if any(rank.status is None for rank in self.ranks):
            self.guests.on_both("kill -9 $(cat pid-$(hostname)) || true")
        for rail in self.guests.silent_rails.copy():
            self.guests.heal(rail)


def transports_of(result):
    paths = [path for path in result["paths"] if path["bytes"] and path["src"] != path["dst"]]
    return {(path["name"], path["transport"]) for path in paths}


@pytest.mark.short
def test_mixed_work_takes_both_rails_and_outlives_one(rig):
    before = rig.received()
    rig.start_mixed_work()
    rig.await_rounds(5)
    assert all(now > then + 100 for now, then in zip(rig.received(), before, strict=True))
    rig.guests.silence(1)
    rig.await_rounds(4)
    warnings = rig.finish()[1]
    assert "the rail rxe1 to rxe1" in warnings and "TCP" not in warnings


@pytest.mark.parametrize(
    "scenario",
    ["exchange --bytes 4MiB", "join --bytes 4MiB --keys 100000", "pingpong --row-bytes 1MiB"],
)
def test_paths_are_named_after_the_devices(rig, scenario):
    result, warnings = rig.bench(f"{scenario} --scheduler weighted")
    assert transports_of(result) == {(f"rxe{i} to rxe{i}", "ucx") for i in range(RAILS)}
    assert not warnings


def test_two_rails_pin_little(rig):
    goal = sum(rig.received()) + 2000
    rig.start("mgi bench p2p --bytes 256KiB --repeat 1000000")
    eventually(lambda: sum(rig.received()) > goal, LIMIT_SECONDS)
    assert 0 < rig.pinned_mib() < 64


def test_the_ucx_under_test_is_the_one_that_runs(rig):
    rig.start_mixed_work()
    rig.await_rounds(1)
    for line in rig.guests.on_both("grep -m1 libucp /proc/$(cat pid-$(hostname))/maps"):
        assert line.split()[-1].startswith(rig.settings.get("LD_LIBRARY_PATH", "/usr/lib"))


@pytest.mark.parametrize("put_and_get", ["on", "off"])
def test_messages_agree_with_the_model(rig, put_and_get):
    rig.start("message_model cpu 1 0 2 300000", MGI_PUT_AND_GET=put_and_get)
    counts = json.loads(rig.finish()[0])
    assert counts["transport"] == "ucx"
    assert bool(counts["put_bytes"] + counts["get_bytes"]) == (put_and_get == "on")


@pytest.mark.parametrize("rail", range(RAILS))
def test_a_silent_rail_is_used_again_once_it_heals(rig, rail):
    rig.start_mixed_work()
    rig.await_rounds(4)
    rig.guests.silence(rail)
    rig.await_rounds(6)
    rig.guests.heal(rail)
    goal = rig.received()[rail] + 500
    eventually(lambda: rig.await_rounds(1) or rig.received()[rail] > goal, LIMIT_SECONDS)
    rig.finish()


def test_counts_add_up_after_a_rail_has_failed(rig):
    goal = rig.received()[1] + 500
    rig.start("mgi bench p2p --bytes 32MiB --repeat 1 --json")
    eventually(lambda: rig.received()[1] > goal, LIMIT_SECONDS)
    rig.guests.silence(1)
    paths = json.loads(rig.finish()[0])["paths"]
    assert min(path["bytes"] for path in paths) >= 0
    assert sum(path["bytes"] for path in paths) == 32 << 20


def test_the_fall_back_to_tcp_gives_its_reason_and_the_interfaces_names(rig):
    result, warnings = rig.bench("p2p --bytes 1MiB", UCX_IB_GID_INDEX=99)
    assert transports_of(result) == {(f"eth{i} to eth{i}", "tcp") for i in range(RAILS)}
    assert re.search(r"use TCP and not RDMA, since ucx to rank \d failed: \w+", warnings)


def test_a_rail_that_is_silent_from_the_start_is_left_out(rig):
    rig.guests.silence(1)
    rig.start_mixed_work()
    rig.await_rounds(4)
    eventually(lambda: "the rail rxe1 to rxe1" in rig.ranks[1].read(".err"), LIMIT_SECONDS)
    rig.await_rounds(4)
    rig.finish()


@pytest.mark.short
def test_a_low_limit_on_pinning_is_named_and_tcp_is_taken(rig):
    launcher = f"prlimit --memlock=65536 {WITHOUT_EXEMPTION}"
    result, warnings = rig.bench("p2p --bytes 1MiB --scheduler weighted", launcher=launcher)
    assert transports_of(result) == {(f"eth{i} to eth{i}", "tcp") for i in range(RAILS)}
    assert "use TCP and not RDMA" in warnings and "`ulimit -l` lets it pin 64 KiB" in warnings


def test_root_is_exempt_from_that_limit(rig):
    result, _ = rig.bench("p2p --bytes 1MiB", launcher="prlimit --memlock=65536")
    assert {transport for _, transport in transports_of(result)} == {"ucx"}


def test_a_device_that_cannot_be_opened_is_left_out(rig):
    hide = "mount -t tmpfs none /dev/infiniband; mknod /dev/infiniband/uverbs1 c 231 193"
    launcher = f"unshare --mount sh -ec {shlex.quote(hide + '; exec $0 $@')}"
    result, _ = rig.bench("p2p --bytes 1MiB", launcher=launcher)
    assert transports_of(result) == {("rxe1 to rxe1", "ucx")}

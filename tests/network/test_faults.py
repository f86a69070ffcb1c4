"""Rows, operators, messages and halos behind a switch that damages, resets, drops and listens."""

import time
from pathlib import Path

import pytest
from network import chaos, jobs
from network.namespaces import Network
from network.switch import Switch
from support import BINARY, need, repeats

MGI = Path(BINARY)
PROGRAM = MGI.with_name("mixed_work")
pytestmark = pytest.mark.usefixtures("namespaces")


def on_one_rail(**settings):
    return chaos.start(PROGRAM, hosts=2, rails=1, settings=settings)


@pytest.mark.parametrize("encrypt", ["on", "off"])
def test_damage_is_found_and_the_data_sent_again(encrypt):
    with on_one_rail(MGI_ENCRYPT=encrypt) as job:
        job.spoil_packets("damage", 20)
        job.await_rounds(4)
        job.finish()
        assert any("was damaged on its way" in line for lines in job.errors for line in lines)


def test_resets_of_the_only_rail_lose_nothing():
    with on_one_rail() as job:
        job.spoil_packets("reset", 20)
        job.await_rounds(4)
        job.finish()


def test_an_outage_longer_than_the_stall_time_is_survived_with_few_calls():
    def calls():
        table = job.network.hosts[0].run("grep ^Tcp: /proc/net/snmp").splitlines()
        return int(dict(zip(*map(str.split, table), strict=True))["ActiveOpens"])

    with on_one_rail(MGI_STALL_MS=3000) as job:
        before = calls()
        job.cut(job.ports_of(1), 7)
        assert calls() - before < 100
        job.await_rounds(4)
        job.finish()


def test_ranks_that_sleep_past_the_heartbeat_may_wake_apart():
    settings = {"MGI_HEARTBEAT_MS": 2000, "MGI_STALL_MS": 2000}
    with chaos.start(PROGRAM, hosts=3, rails=1, settings=settings) as job:
        job.suspend([1, 0, 2], 3, apart=0.3)
        job.await_rounds(4)
        job.finish()


def test_a_rank_that_was_reached_through_a_third_may_be_lost_while_another_is_cut_off():
    with chaos.start(PROGRAM, hosts=3, rails=1, settings={"MGI_HEARTBEAT_MS": 2000}) as job:
        for change in ["add", "delete"]:
            job.network.hosts[0].run(f"ip route {change} blackhole 10.77.0.3")
            time.sleep(1.2 * (change == "add"))
        job.await_rounds(2)
        job.switch.tell(dead=job.ports_of(2))
        time.sleep(1)
        job.switch.tell(dead=job.ports_of(1) + job.ports_of(2))
        assert job.wait() == [1, 1, 1], job.describe()


@pytest.mark.parametrize("seed", repeats(4))
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_seeded_faults_end_in_the_right_result_or_name_the_lost_rank(device, seed):
    need(device)
    assert chaos.run(PROGRAM, seed, 4, device).total() == 4


# A row's text, a frame between ranks, and one for the controller.
SECRETS = ["a secret of row", "mgi_channel_create", "endpoints"]


@pytest.mark.parametrize(
    ("encrypt", "is_readable"), [([None, None], False), (["off", None], False), (["off"] * 2, True)]
)
def test_nothing_is_readable_unless_both_ends_turn_encryption_off(tmp_path, encrypt, is_readable):
    rows = "".join(f"{key},{SECRETS[0]} {key}\n" for key in range(2000))
    (tmp_path / "in.csv").write_text(rows)
    command = [MGI, "shuffle", tmp_path / "in.csv", "--key", 1]
    settings = [{"MGI_ENCRYPT": value} if value else {} for value in encrypt]
    with Network(2) as network:
        jobs.lay_rails(network, [0])
        with Switch(network) as switch:
            switch.tell(words=SECRETS)
            with jobs.launch(network, [*command, "--device", "cpu", "--json"], settings) as ranks:
                jobs.result_of(ranks)
            assert set(switch.tell()) == (set(SECRETS) if is_readable else set())
        assert network.hosts[1].bytes_received("rail0") > len(rows) // 8

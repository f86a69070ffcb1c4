"""The services, and who may use them."""

import json
import os
import random
import signal
import struct
import time

import pytest
from hosts import ENDLESS, TOKEN, eventually, finish, is_exchanging, result_of, start_job
from peers import agent
from peers.agent import Agent, RefusedError
from support import mgi

BRIEF = ["bench", "exchange", "--device", "cpu", "--bytes", "2MiB", "--repeat", "2", "--json"]


@pytest.fixture
def address(here):
    controller, address = here.start_controller()
    yield address
    controller.terminate()
    finish(controller)


def admitted(address):
    caller = Agent(address)
    caller.shake_hands(TOKEN)
    return caller


def jobs_with_channels(here, address):
    return [job for job in here.status(address)["jobs"] if job["channels"]]


def test_one_controller_serves_several_jobs_and_shows_them(here, address):
    service = here.start("agent", "-c", address, MGI_HOST="alpha")
    settings = {"MGI_CONTROLLER": address, "MGI_HOST": "alpha"}
    ranks = start_job([here] * 2, ENDLESS, "long", **settings)
    (job,) = eventually(lambda: jobs_with_channels(here, address))
    assert (job["name"], job["state"]) == (f"long-{os.getpid()}", "running")
    assert [(rank["host"], rank["health"]) for rank in job["ranks"]] == [("alpha", "ok")] * 2

    for _ in range(2):
        brief = start_job([here] * 3, BRIEF, "long", MGI_TRANSPORTS="tcp", **settings)
        assert result_of(brief)["verified"]
    view = here.status(address)
    assert (view["plans_made"], view["plans_reused"]) == (1, 1)
    text = finish(here.start("status", "-c", address))
    assert "channel 1: 2 sources to 2 destinations" in text and TOKEN not in text

    for process in [service, *ranks]:
        process.kill()
    eventually(lambda: not here.status(address)["jobs"])
    eventually(lambda: [host["health"] for host in here.status(address)["hosts"]] == ["lost"])


def test_an_agent_that_is_frozen_counts_as_lost_until_it_thaws(here):
    _, address = here.start_controller(MGI_HEARTBEAT_MS=1000)
    service = here.start("agent", "-c", address, MGI_HEARTBEAT_MS=1000)
    for number, health in [(0, "ok"), (signal.SIGSTOP, "lost"), (signal.SIGCONT, "ok")]:
        service.send_signal(number)
        eventually(
            lambda h=health: [host["health"] for host in here.status(address)["hosts"]] == [h]
        )


def test_a_job_and_an_agent_outlive_the_controller_and_report_again(here):
    controller, address = here.start_controller()
    service = here.start("agent", "-c", address)
    ranks = start_job([here] * 2, ENDLESS, MGI_CONTROLLER=address, MGI_TRANSPORTS="tcp")
    eventually(lambda: all(map(is_exchanging, ranks)))
    before = here.status(address)["jobs"]
    controller.kill()
    controller.wait()
    assert "start `mgi controller`" in finish(here.start("status", "-c", address), 1)
    here.start_controller(address.split(":")[1])
    eventually(lambda: here.status(address)["jobs"] == before)
    eventually(lambda: here.status(address)["hosts"][0]["agent"])
    assert all(map(is_exchanging, ranks))
    service.terminate()
    finish(service)


def test_a_rank_or_a_size_that_clashes_is_refused(here, address):
    job = {"MGI_CONTROLLER": address, "MGI_JOB": "clash", "MGI_RANK": 0}
    first = here.start(*BRIEF, MGI_SIZE=2, **job)
    eventually(lambda: here.status(address)["jobs"])
    assert "has a rank 0 already" in finish(here.start(*BRIEF, MGI_SIZE=2, **job), 1)
    assert "has 2 ranks, and this one says 3" in finish(here.start(*BRIEF, MGI_SIZE=3, **job), 1)
    assert result_of([first, here.start(*BRIEF, MGI_SIZE=2, **job | {"MGI_RANK": 1})])["verified"]


def test_a_wrong_token_is_named_by_every_command(here, address):
    wrong = {"MGI_TOKEN": "wrong", "MGI_CONTROLLER": address, "MGI_JOB": "wrong"}
    for command in [["status"], ["agent"], BRIEF]:
        assert "token is wrong" in finish(here.start(*command, MGI_RANK=0, MGI_SIZE=2, **wrong), 1)
    assert TOKEN not in finish(here.start("config"))


def test_a_token_is_the_same_however_it_was_saved(address, tmp_path):
    status, path = ["status", "-c", address], tmp_path / "token"
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        path.write_text(f" {TOKEN} \t\r\nsecond line", encoding=encoding)
        assert "Jobs: none" in mgi(*status, env={"MGI_TOKEN_FILE": path}).stdout
    assert "Jobs: none" in mgi(*status, env={"MGI_TOKEN": f"{TOKEN} "}).stdout
    path.write_text(f" \n{TOKEN}")
    assert "is empty" in mgi(*status, env={"MGI_TOKEN_FILE": path}, status=1).stderr
    assert "only blanks" in mgi(*status, env={"MGI_TOKEN": " "}, status=1).stderr


def test_only_loopback_goes_without_a_token():
    assert "needs a token" in mgi("controller", "-a", "0.0.0.0", "-p", 0, status=1).stderr


def test_a_controller_keeps_an_agent_with_a_slower_heartbeat(here):
    _, address = here.start_controller(MGI_HEARTBEAT_MS=500)
    service = here.start("agent", "-c", address)
    assert "connected" in service.stderr.readline()
    time.sleep(1.2)
    service.terminate()
    assert service.communicate()[1] == ""


def listeners_of(process):
    sockets = {os.readlink(entry.path) for entry in os.scandir(f"/proc/{process.pid}/fd")}
    found = []
    for name in ["tcp", "tcp6"]:
        with open(f"/proc/{process.pid}/net/{name}") as table:
            rows = [line.split() for line in table]
        found += [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert {entry.split(":")[0] for entry in found} == {"0100007F"}, "it must be loopback"
    return [f"127.0.0.1:{int(entry.split(':')[1], 16)}" for entry in found]


def test_strangers_are_refused_while_a_job_runs_on(here, address):
    ranks = start_job([here] * 2, ENDLESS, MGI_CONTROLLER=address, MGI_TRANSPORTS="tcp")
    eventually(lambda: all(map(is_exchanging, ranks)))
    doors = [address, *listeners_of(ranks[0])]
    idle = [Agent(door) for door in doors]
    first_words = {
        "protocol version 1": agent.frame(agent.PROOF, bytes(80), version=1),
        "protocol version": random.Random(1).randbytes(64),
        "the limit is 136": struct.pack("<IHH", 1 << 31, agent.VERSION, agent.PROOF),
        "must be a proof": agent.frame(agent.STATUS),
    }
    for door in doors:
        with pytest.raises(RefusedError, match="token is wrong"):
            Agent(door).shake_hands("wrong")
        for words, data in first_words.items():
            caller = Agent(door)
            caller.socket.sendall(data)
            with pytest.raises(RefusedError, match=words):
                caller.receive(agent.WELCOME)
    later_words = {
        "protocol version 9": agent.frame(agent.STATUS, version=9),
        "the limit is 16777216": struct.pack("<IHH", (16 << 20) + 1, agent.VERSION, agent.JOIN),
        "no opcode 99": agent.frame(99, {}),
        "line 1": agent.frame(agent.REPORT, b"{]"),
        "reports its host, and then": agent.frame(agent.JOIN, {}),
    }
    for words, data in later_words.items():
        caller = admitted(address)
        caller.socket.sendall(data)
        with pytest.raises(RefusedError, match=words):
            caller.receive(agent.ACKNOWLEDGE)
    for caller in idle:
        with pytest.raises(RefusedError, match="handshake took over"):
            caller.receive(agent.WELCOME)
    assert all(map(is_exchanging, ranks)) and here.status(address)["jobs"][0]["state"] == "running"


def test_a_crowd_of_idle_connections_locks_nobody_out(here, address):
    crowd = [Agent(address) for _ in range(600)]
    assert here.status(address)["jobs"] == []
    with pytest.raises(RefusedError, match="handshake"):
        crowd[0].receive(agent.WELCOME)
    for caller in crowd:
        caller.close()


def test_one_job_cannot_reach_anothers_channels_even_with_its_name(here, address):
    ranks = start_job([here] * 2, ENDLESS, MGI_CONTROLLER=address)
    eventually(lambda: all(map(is_exchanging, ranks)))
    (job,) = eventually(lambda: jobs_with_channels(here, address))
    outsider = admitted(address)
    outsider.send(agent.DELETE, {"channel": 1})
    with pytest.raises(RefusedError, match="only a rank"):
        outsider.receive(agent.ACKNOWLEDGE)

    namesake = admitted(address)
    namesake.join(job["name"], 0, 1, "other", None, ["GPU-0"])
    rank_list = namesake.receive_json(agent.RANK_LIST)
    assert len(rank_list["peer_infos"]) == 1
    namesake.send(agent.DELETE, {"channel": 1})
    namesake.send(agent.STATUS)
    assert job in json.loads(namesake.receive(agent.STATUS))["jobs"]
    for secret in ["", rank_list["secret"]]:
        with pytest.raises(RefusedError, match="token is wrong"):
            Agent(listeners_of(ranks[0])[0]).shake_hands(TOKEN, secret, (1, 0, 1))

"""Without a token, two users of one host stay apart."""

import json
import os
import socket
import subprocess

import pytest
from hosts import (
    BRIEF,
    ENDLESS,
    TOKEN,
    assert_one_job,
    eventually,
    finish,
    free_port,
    is_exchanging,
)
from peers import agent
from peers.agent import Agent, RefusedError
from support import IS_ROOT, as_user, environment, public_folder

OWNER, OTHER = 60001, 60002


@pytest.fixture
def start(here):
    if not IS_ROOT:
        pytest.skip("only root can start processes as two other users")
    with public_folder() as folder:

        def start(user, *arguments, **settings):
            process = subprocess.Popen(
                [folder / "mgi", *map(str, arguments)],
                env=environment({"MGI_NETWORK_IFACES": "lo", "MGI_JOIN_MS": 20000} | settings),
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                **as_user(user),
            )
            here.processes.append(process)
            return process

        yield start


@pytest.fixture(params=["127.0.0.1", "[::1]"])
def loopback(request):
    if request.param == "[::1]":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("loopback has no IPv6 address")
    return request.param


def start_controller(start, user, address, **settings):
    process = start(user, "controller", "-a", address, "-p", 0, "--json", **settings)
    return json.loads(process.stdout.readline())["address"]


def test_another_user_cannot_join_a_job(start, loopback):
    job = {"MGI_JOB": "mine", "MGI_SIZE": 2, "MGI_ROOT": f"{loopback}:{free_port()}"}
    root = start(OWNER, *BRIEF, MGI_RANK=0, **job)
    assert "its own user only" in finish(start(OTHER, *BRIEF, MGI_RANK=1, **job), 1)
    assert_one_job([root, start(OWNER, *BRIEF, MGI_RANK=1, **job)])


def test_another_user_cannot_use_a_controller(start, loopback):
    address = start_controller(start, OWNER, loopback)
    for command in ["status", "agent"]:
        assert "its own user only" in finish(start(OTHER, command, "-c", address), 1)
    assert "Jobs: none" in finish(start(OWNER, "status", "-c", address))


def test_a_token_lets_another_user_in(start):
    address = start_controller(start, OWNER, "127.0.0.1", MGI_TOKEN=TOKEN)
    assert "Jobs: none" in finish(start(OTHER, "status", "-c", address, MGI_TOKEN=TOKEN))


def test_every_listener_of_a_job_refuses_a_client_that_checks_nothing(start):
    """The test itself is the other user here."""
    job = {"MGI_SIZE": 2, "MGI_ROOT": f"127.0.0.1:{free_port()}", "MGI_TRANSPORTS": "tcp"}
    ranks = [start(OWNER, *ENDLESS, MGI_RANK=rank, **job) for rank in range(2)]
    eventually(lambda: all(map(is_exchanging, ranks)))
    table = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    doors = [row.split()[3] for row in table if any(f"pid={rank.pid}," in row for rank in ranks)]
    assert len(doors) == 3
    for door in doors:
        with pytest.raises(RefusedError, match=r"own user only|token is wrong"):
            Agent(door).shake_hands("", hello=(1, 0, 0))


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["port", "name"])
def test_a_rank_tells_another_users_listener_nothing(start, family):
    name = f"mgi-test-{os.getpid()}"
    with socket.socket(family) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"\0{name}")
        listener.listen()
        listener.settimeout(60)
        root = f"127.0.0.1:{listener.getsockname()[1]}" if family == socket.AF_INET else f"@{name}"
        job = {"MGI_SIZE": 2, "MGI_ROOT": root}
        assert "cannot listen" in finish(start(OWNER, *BRIEF, MGI_RANK=0, **job), 1)
        rank = start(OWNER, *BRIEF, MGI_RANK=1, **job)
        with listener.accept()[0] as connection:
            connection.sendall(agent.frame(agent.CHALLENGE, bytes(32)))
            assert connection.recv(1) == b""
        assert "its own user only" in finish(rank, 1)

"""Jobs on two hosts, reached by ssh: those of MGI_TEST_HOSTS, or else two network namespaces."""

import json
import os
import secrets
import shlex
import socket
import subprocess
import time

import pytest
from hosts import ENDLESS, Host, eventually, finish, result_of, start_job, transports_of
from support import BINARY

SSH = ["ssh", "-o", "BatchMode=yes"]


class RemoteHost(Host):
    """`mgi` must be at the same path there. No process outlives its time-out."""

    def __init__(self, login, settings):
        super().__init__()
        self.login, self.settings = login, settings
        self.address = socket.gethostbyname(login.rpartition("@")[2])

    def start(self, *arguments, **settings):
        settings = self.settings | settings
        token = settings.pop("MGI_TOKEN")
        words = [f"{name}={value}" for name, value in settings.items()]
        words += ["timeout", "-k", "5", "300", BINARY, *map(str, arguments)]
        script = f"read -r MGI_TOKEN; export MGI_TOKEN; echo $$; exec env {shlex.join(words)}"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([*SSH, self.login, script], text=True, **pipes)
        self.processes.append(process)
        print(token, file=process.stdin, flush=True)
        line = b""
        while (letter := os.read(process.stdout.fileno(), 1)) not in (b"", b"\n"):
            line += letter
        assert line.isdigit(), process.communicate()
        process.remote_id = int(line)
        return process

    def end(self, process):
        if process.poll() is None:
            subprocess.run([*SSH, self.login, f"kill {process.remote_id}"], timeout=60)
            process.wait(60)

    def end_all(self):
        for process in self.processes:
            self.end(process)


def stand_in_for_ssh(cluster, folder, monkeypatch):
    cluster.wire("eth1", range(2))
    cases = "".join(
        f'{host.address}) exec {shlex.join(host.prefix)} env MGI_HOST=h{i} sh -c "$4" ;;\n'
        for i, host in enumerate(cluster.machines[:2])
    )
    (folder / "ssh").write_text(f'#!/bin/sh\ncase "$3" in\n{cases}esac\nexit 255\n')
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return [host.address for host in cluster.machines[:2]]


@pytest.fixture
def hosts(request, tmp_path, monkeypatch):
    logins = [login for login in os.environ.get("MGI_TEST_HOSTS", "").split(",") if login]
    logins = logins or stand_in_for_ssh(request.getfixturevalue("cluster"), tmp_path, monkeypatch)
    assert len(logins) == 2, "MGI_TEST_HOSTS must name two hosts, with a comma between"
    settings = {"MGI_TOKEN": secrets.token_hex(16)}
    if interfaces := os.environ.get("MGI_NETWORK_IFACES"):
        settings["MGI_NETWORK_IFACES"] = interfaces
    pair = [RemoteHost(login, settings) for login in logins]
    settings["MGI_ROOT"] = f"{pair[0].address}:{20001 + secrets.randbelow(10000)}"
    yield pair
    for host in pair:
        host.end_all()


@pytest.mark.parametrize("transport", ["tcp", "ucx"])
def test_rows_cross_the_network(hosts, transport):
    command = ["bench", "exchange", "--bytes", "16MiB", "--repeat", 1, "--json"]
    result = result_of(start_job(hosts, command, MGI_TRANSPORTS=transport))
    assert result["verified"] and transports_of(result)[0, 1] == transport


def test_the_selftest_passes_and_uses_every_rail(hosts):
    report = result_of(start_job(hosts, ["selftest", "--bytes", "8MiB", "--json"]))
    others = {c["name"]: c["outcome"] for c in report["checks"] if c["outcome"] != "passed"}
    assert report["processes"] == 2 and others == {"pairs, copy engine": "skipped"}
    for pair in report["checks"][1]["result"]["pairs"]:
        assert all(path["kind"] == "rail" and path["bytes"] for path in pair["paths"])


def test_the_services_see_both_hosts_and_the_end_of_a_rank_is_named(hosts):
    service = hosts[0].start("controller", "-a", hosts[0].address, "-p", 0, "--json")
    address = json.loads(service.stdout.readline())["address"]
    for host in hosts:
        host.start("agent", "-c", address)
    eventually(lambda: len(hosts[1].status(address)["hosts"]) == 2)
    ranks = start_job(hosts, ENDLESS, MGI_CONTROLLER=address, MGI_ROOT="")
    eventually(lambda: any(job["channels"] for job in hosts[0].status(address)["jobs"]))
    time.sleep(0.1)
    hosts[1].end(ranks[1])
    assert "rank 1 " in finish(ranks[0], 1)

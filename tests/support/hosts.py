"""Processes that a test starts and always ends, and hosts made of network namespaces."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from network.namespaces import Network
from support import BINARY, environment

TOKEN = "a token for the tests"
ENDLESS = ["bench", "exchange", "--device", "cpu", "--bytes", "2MiB", "--repeat", "1000000"]
BRIEF = ["bench", "exchange", "--device", "cpu", "--bytes", "1MiB", "--repeat", "1", "--json"]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return result


def is_exchanging(process):
    assert process.poll() is None, process.communicate()
    with suppress(OSError):
        names = Path(f"/proc/{process.pid}/task").glob("*/comm")
        return any(name.read_text() == "mgi-endpoint\n" for name in names)
    return False


def finish(process, status=0):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    assert "Sanitizer" not in errors and "runtime error" not in errors
    return output if status == 0 else errors


class Host:
    """This machine's loopback, or the inside of a namespace."""

    def __init__(self, namespace=None):
        self.prefix = namespace.prefix if namespace else []
        self.address = namespace.addresses["eth0"] if namespace else "127.0.0.1"
        self.settings = {"MGI_HOST": namespace.name} if namespace else {"MGI_NETWORK_IFACES": "lo"}
        self.settings |= {"MGI_TOKEN": TOKEN}
        self.processes = []

    def start(self, *arguments, **settings):
        process = subprocess.Popen(
            [*self.prefix, BINARY, *map(str, arguments)],
            env=environment(self.settings | settings),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def start_controller(self, port=0, **settings):
        process = self.start("controller", "-a", self.address, "-p", port, "--json", **settings)
        return process, json.loads(process.stdout.readline())["address"]

    def status(self, address):
        return json.loads(finish(self.start("status", "-c", address, "--json")))

    def end_all(self):
        for process in self.processes:
            process.send_signal(signal.SIGKILL)
            process.communicate()
        self.processes.clear()


def start_job(hosts, arguments, name="job", **settings):
    """A rank on each of `hosts`, the last first."""
    job = settings | {"MGI_JOB": f"{name}-{os.getpid()}", "MGI_SIZE": len(hosts)}
    ranks = reversed(list(enumerate(hosts)))
    return [host.start(*arguments, MGI_RANK=rank, **job) for rank, host in ranks][::-1]


def result_of(ranks):
    first, *others = [finish(rank) for rank in ranks]
    assert not any(others), "only rank 0 prints"
    return json.loads(first)


def assert_one_job(ranks):
    result = result_of(ranks)
    assert result["verified"] and result["processes"] == len(ranks)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def transports_of(result):
    return {(path["src"], path["dst"]): path["transport"] for path in result["paths"]}


class Cluster(Network):
    """Three hosts on the wire eth0."""

    def __init__(self):
        super().__init__(3)
        self.wire("eth0", range(3))
        self.machines = [Host(namespace) for namespace in self.hosts]

    def __exit__(self, *_):
        for machine in self.machines:
            machine.end_all()
        super().__exit__()

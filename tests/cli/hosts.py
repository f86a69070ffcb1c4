"""Processes that a test starts and always ends, and hosts made of network namespaces."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import BINARY, environment

TOKEN = "a token for the tests"
ENDLESS = ["bench", "exchange", "--device", "cpu", "--bytes", "2MiB", "--repeat", "1000000"]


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
    """This machine's loopback, or with `namespace` the inside of that process's."""

    def __init__(self, name=None, namespace=None, address="127.0.0.1"):
        self.prefix = ["nsenter", f"--net=/proc/{namespace}/ns/net"] if namespace else []
        self.namespace, self.address, self.processes = namespace, address, []
        self.settings = {"MGI_TOKEN": TOKEN} | ({} if namespace else {"MGI_NETWORK_IFACES": "lo"})
        self.settings |= {"MGI_HOST": name} if name else {}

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

    def ip(self, *commands):
        script = "\n".join(commands)
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=script, text=True, check=True)

    def bytes_received(self, interface):
        lines = Path(f"/proc/{self.namespace}/net/dev").read_text().replace(":", " ").splitlines()
        return next(int(line.split()[1]) for line in lines if line.split()[0] == interface)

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


def transports_of(result):
    return {(path["src"], path["dst"]): path["transport"] for path in result["paths"]}


class Cluster:
    """Three hosts on a switch. Each namespace lasts as long as the process that holds it."""

    def __init__(self):
        self.holders, self.hosts = [], []

    def make_namespace(self):
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.holders.append(holder)
        if not holder.stdout.readline():
            pytest.skip("it needs network namespaces, and so root")
        return holder.pid

    def build(self):
        if not all(map(shutil.which, ["ip", "nsenter", "unshare"])):
            pytest.skip("it needs ip, nsenter and unshare")
        self.switch = Host("switch", self.make_namespace())
        self.switch.ip("link add name hub type bridge", "link set hub up")
        for i in range(3):
            self.hosts.append(Host(f"host{i}", self.make_namespace(), f"10.77.0.{i + 1}"))
            self.plug(i, "eth0", f"port{i}", self.hosts[i].address)

    def plug(self, host, interface, port, address):
        peer = f"peer name {interface} netns {self.hosts[host].namespace}"
        self.switch.ip(f"link add name {port} type veth {peer}", f"link set {port} master hub up")
        self.hosts[host].ip(f"address add {address}/24 dev {interface}", f"link set {interface} up")
        show = [*self.hosts[host].prefix, "ip", "link", "show", interface]
        eventually(lambda: b"state UP" in subprocess.check_output(show))

    def cut(self, host, is_cut=True):
        """Its packets vanish, and its link stays up."""
        self.switch.ip(f"link set port{host} {'nomaster' if is_cut else 'master hub'}")
        for each in self.hosts if not is_cut else []:
            each.ip("neighbour flush dev eth0")

    def close(self):
        for host in self.hosts:
            host.end_all()
        for holder in self.holders:
            holder.communicate()

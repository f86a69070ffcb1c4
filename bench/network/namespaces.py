"""Hosts made of network namespaces, joined by switches whose links can be shaped and broken."""

import shlex
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

KINDS = ["--net", "--uts", "--mount"]

# A link goes down; or stays up, and loses its packets, or holds them until it heals.
FAULTS = ["down", "drop", "hold"]


class UnavailableError(Exception):
    """This machine cannot make namespaces."""


class Namespace:
    """It lasts as long as the process that holds it, so a run that is killed leaves nothing."""

    def __init__(self, name: str) -> None:
        if not all(map(shutil.which, ["ip", "tc", "nsenter", "unshare"])):
            raise UnavailableError("it needs ip, tc, nsenter and unshare")
        # UCX and hwloc list the NICs in /sys, which belongs to the namespace that mounted it.
        script = f"hostname {name}; mount -t sysfs sysfs /sys; ip link set lo up; echo; exec cat"
        self.holder = subprocess.Popen(
            ["unshare", *KINDS, "sh", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if not (self.holder.stdout and self.holder.stdout.readline()):
            self.close()
            raise UnavailableError("it needs network namespaces, and so root")
        self.name = name
        self.prefix = ["nsenter", *KINDS, f"--wd={Path.cwd()}", "--target", str(self.holder.pid)]
        self.addresses: dict[str, str] = {}

    def run(self, command: str) -> str:
        return subprocess.check_output([*self.prefix, "sh", "-ec", command], text=True)

    def use_hosts_file(self, path: Path) -> None:
        """From now on names come from that file alone, and never from DNS."""
        self.run(f"mount --bind {shlex.quote(str(path))} /etc/hosts")
        sources = path.with_suffix(".nsswitch")
        sources.write_text("hosts: files\n")
        self.run(f"mount --bind {shlex.quote(str(sources))} /etc/nsswitch.conf")

    def bytes_received(self, interface: str) -> int:
        lines = Path(f"/proc/{self.holder.pid}/net/dev").read_text().replace(":", " ").splitlines()
        return next(int(line.split()[1]) for line in lines if line.split()[0] == interface)

    def close(self) -> None:
        self.holder.communicate()


class Network:
    """Each wire is a switch and a subnet of its own, and gives its name to the hosts' NICs."""

    def __init__(self, host_count: int) -> None:
        self.switches = Namespace("switches")
        self.hosts = [Namespace(f"host{i}") for i in range(host_count)]
        self.wires: list[str] = []

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *_: object) -> None:
        for namespace in [*self.hosts, self.switches]:
            namespace.close()

    def plug(self, name: str, number: int, address: str, mbit: int) -> None:
        """Gives a host a NIC, whose cable ends at the port NAME-NUMBER."""
        host = self.hosts[number]
        host.addresses[name] = address
        self.switches.run(
            f"ip link add {name}-{number} up type veth peer name {name} netns {host.holder.pid}"
        )
        host.run(f"ip address add {address}/24 dev {name}; ip link set {name} up")
        if mbit:
            host.run(f"tc qdisc add dev {name} root tbf rate {mbit}mbit burst 128kb latency 50ms")
        deadline = time.monotonic() + 10
        while "state UP" not in host.run(f"ip link show {name}"):
            if time.monotonic() > deadline:
                raise UnavailableError(f"the link {name} did not come up")

    def wire(self, name: str, hosts: Iterable[int], mbit: int = 0) -> None:
        self.switches.run(f"ip link add {name} up type bridge")
        for i in hosts:
            self.plug(name, i, f"10.77.{len(self.wires)}.{i + 1}", mbit)
            self.switches.run(f"ip link set {name}-{i} master {name}")
        self.wires.append(name)

    def route(self, name: str, mbit: int = 0, by_source: bool = False) -> None:
        """A wire with a subnet for each host, and a router between them.

        Hosts have a route to the wire's subnets, or else a routing table for this NIC's address.
        """
        plane = f"10.{100 + len(self.wires)}"
        self.switches.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
        for i, host in enumerate(self.hosts):
            self.plug(name, i, f"{plane}.{i}.2", mbit)
            self.switches.run(f"ip address add {plane}.{i}.1/24 dev {name}-{i}")
            table = 100 + len(self.wires)
            host.run(
                f"ip rule add from {plane}.{i}.2 table {table};"
                f"ip route add default via {plane}.{i}.1 table {table};"
                f"ip route add default via {plane}.{i}.1 metric {table}"
                if by_source
                else f"ip route add {plane}.0.0/16 via {plane}.{i}.1"
            )
        self.wires.append(name)

    def damage(self, wire: str, host: int, fault: str, heals: bool = False) -> None:
        port = f"{wire}-{host}"
        if fault == "down":
            self.hosts[host].run(f"ip link set {wire} {'up' if heals else 'down'}")
        elif fault == "drop":
            self.switches.run(f"ip link set {port} {f'master {wire}' if heals else 'nomaster'}")
        else:
            rate = "10gbit" if heals else "8kbit"
            self.switches.run(
                f"tc qdisc replace dev {port} root tbf rate {rate} burst 80kb limit 64mb"
            )

    def heal(self, wire: str, host: int, fault: str) -> None:
        self.damage(wire, host, fault, heals=True)
        for each in self.hosts:
            if wire in each.addresses:
                each.run(f"ip neighbour flush dev {wire}")

"""A software switch that can damage, reset, drop and watch what passes, in place of the bridges.

Its damage leaves TCP's checksum right, as a switch with bad memory does that computes it anew.
"""

import json
import random
import select
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from network.namespaces import Network

ETH_P_ALL, SO_RCVBUFFORCE = 3, 33
IPV4, TCP, RST_AND_ACK = b"\x08\x00", 6, 0x14
IP_START = 14
MTU = 9000


class Switch:
    """Takes over every wire of a network."""

    def __init__(self, network: Network, seed: int = 0) -> None:
        ports = []
        for number, host in enumerate(network.hosts):
            for wire in host.addresses:
                ports.append(f"{wire}-{number}")
                network.switches.run(f"ip link set {ports[-1]} nomaster mtu {MTU}")
                host.run(f"ip link set {wire} mtu {MTU}; ethtool -K {wire} tx off >/dev/null")
        self.process = subprocess.Popen(
            [*network.switches.prefix, sys.executable, "-m", __name__, str(seed), *ports],
            env={"PYTHONPATH": str(Path(__file__).parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.tell()

    def __enter__(self) -> "Switch":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def tell(self, **orders: object) -> Counter[str]:
        """Sets fields of `Orders`, and gives what it has done and seen so far."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps(orders), file=self.process.stdin, flush=True)
        return Counter(json.loads(self.process.stdout.readline()))


class Orders:
    def __init__(self) -> None:
        self.damage = 0  # So many of the next packets that have data.
        self.reset = 0
        self.chance = 0.1  # That a packet is one of those.
        self.dead: list[str] = []  # Ports, as WIRE-HOST.
        self.words: list[str] = []  # Counted wherever they pass.


def data_start(frame: bytearray) -> int:
    """Where TCP's data begins; or the frame's length."""
    if frame[12:14] != IPV4 or frame[IP_START + 9] != TCP:
        return len(frame)
    tcp = IP_START + 4 * (frame[IP_START] & 15)
    return tcp + 4 * (frame[tcp + 12] >> 4)


def add_to_word(frame: bytearray, at: int, amount: int) -> None:
    """In one's complement, as the checksum adds."""
    frame[at : at + 2] = ((int.from_bytes(frame[at : at + 2], "big") + amount) % 0xFFFF).to_bytes(
        2, "big"
    )


def damage(frame: bytearray, chance: random.Random) -> None:
    one, other = chance.sample(range(data_start(frame), len(frame) - 1, 2), 2)
    amount = chance.randrange(1, 0xFFFF)
    add_to_word(frame, one, amount)
    add_to_word(frame, other, -amount)


def turn_into_reset(frame: bytearray) -> None:
    tcp = IP_START + 4 * (frame[IP_START] & 15)
    add_to_word(frame, tcp + 16, frame[tcp + 13] - RST_AND_ACK)
    frame[tcp + 13] = RST_AND_ACK


def treat(frame: bytearray, orders: Orders, counts: Counter[str], chance: random.Random) -> None:
    counts.update(word for word in orders.words if word.encode() in frame)
    if not (orders.damage or orders.reset) or len(frame) < data_start(frame) + 8:
        return
    if chance.random() >= orders.chance:
        return
    if orders.damage:
        damage(frame, chance)
        orders.damage -= 1
        counts["damaged"] += 1
    else:
        turn_into_reset(frame)
        orders.reset -= 1
        counts["reset"] += 1


def serve(seed: int, names: list[str]) -> None:
    chance, orders = random.Random(seed), Orders()
    counts: Counter[str] = Counter()
    ports: dict[socket.socket, str] = {}
    for name in names:
        port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        port.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
        port.bind((name, 0))
        ports[port] = name
    wires = {port: name.rpartition("-")[0] for port, name in ports.items()}
    owners: dict[bytes, socket.socket] = {}
    while True:
        watched: list[Any] = [sys.stdin, *ports]
        for ready in select.select(watched, [], [])[0]:
            if ready is sys.stdin:
                if not (line := sys.stdin.readline()):
                    return
                vars(orders).update(json.loads(line))
                print(json.dumps(counts), flush=True)
                continue
            packet, (_, _, kind, *_) = ready.recvfrom(2 * MTU)
            if kind == socket.PACKET_OUTGOING or ports[ready] in orders.dead:
                continue
            owners[packet[6:12]] = ready
            owner = owners.get(packet[:6])
            exits = [owner] if owner else [p for p in ports if wires[p] == wires[ready]]
            exits = [port for port in exits if port is not ready and ports[port] not in orders.dead]
            frame = bytearray(packet)
            if exits:
                treat(frame, orders, counts, chance)
            for port in exits:
                with suppress(OSError):
                    port.send(frame)


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2:])

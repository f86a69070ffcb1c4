"""One seeded run in which a rail fails in mid-transfer, and heals."""

import random
import time
from dataclasses import dataclass
from pathlib import Path

from network import jobs
from network.namespaces import FAULTS, Network

MBIT = 200
ROUND_BYTES = 16 << 20

# Heartbeats and acknowledgements do not add up to this.
TRAFFIC_BYTES = 256 << 10


@dataclass
class Outcome:
    what: str
    longest_pause: float  # In seconds, between one TRAFFIC_BYTES and the next.
    slowest_transfer: float
    resent_bytes: int
    saw_the_fault: bool  # Transfers went on while it lasted.
    rejoined_after: float | None


class Watcher:
    """Follows the bytes that reach host 1."""

    def __init__(self, network: Network, ranks: jobs.Ranks) -> None:
        self.network, self.ranks = network, ranks
        self.longest_pause = 0.0
        self.moved_at, self.moved_bytes = time.monotonic(), 0

    def received(self, *wires: str) -> int:
        host = self.network.hosts[1]
        return sum(host.bytes_received(wire) for wire in wires or host.addresses)

    def look(self) -> bool:
        """Gives whether the job still runs."""
        time.sleep(0.005)
        if (total := self.received()) >= self.moved_bytes + TRAFFIC_BYTES:
            self.longest_pause = max(self.longest_pause, time.monotonic() - self.moved_at)
            self.moved_at, self.moved_bytes = time.monotonic(), total
        return all(process.poll() is None for process in self.ranks)

    def await_bytes(self, count: int, *wires: str) -> bool:
        goal, deadline = self.received(*wires) + count, time.monotonic() + jobs.TIMEOUT_SECONDS
        while self.received(*wires) < goal:
            if not self.look() or time.monotonic() > deadline:
                return False
        return True


def run(
    mgi: Path, seed: int, rounds_after: int = 6, device: str = "cpu", messages: bool = False
) -> Outcome:
    """It raises an error if a row is lost, repeated or damaged, in this transfer or a later one."""
    chance = random.Random(seed)
    fault, transport = FAULTS[seed % 3], ["tcp", "ucx"][seed // 3 % 2]
    scenario, copies = chance.choice([("p2p", 1), ("exchange", 4)])
    row_bytes = chance.choice(["16", "100", "variable"])
    rail, host, is_ordered = chance.randrange(4), chance.randrange(2), chance.random() < 0.25
    arguments = f"{scenario} --row-bytes {row_bytes}{' --ordered' * is_ordered}"

    if messages:
        # Each round is one trip of new bytes, into the same buffers.
        arguments, copies, is_ordered = f"pingpong --row-bytes {ROUND_BYTES}", 2, False
        rounds_after += 1

    # The fault lasts for some transfers, so that late data would meet buffers in other use.
    faulty_rounds = min(chance.choice([2, 5]), 2 if messages else 5)
    rounds = 1 + faulty_rounds + rounds_after
    sizes = f"--device {device} --bytes {ROUND_BYTES * copies} --repeat {rounds}"
    with Network(2) as network:
        wire = jobs.lay_rails(network, [MBIT] * 4)[rail]
        settings = [{"MGI_TRANSPORTS": transport}] * 2
        with jobs.start(network, mgi, f"{arguments} {sizes}", settings) as ranks:
            watcher = Watcher(network, ranks)
            watcher.await_bytes(int(ROUND_BYTES * chance.uniform(0.2, 1.8)))
            watcher.longest_pause = 0
            # One ordered lane leaves the other rails idle.
            wire = max(network.wires, key=watcher.received) if is_ordered else wire
            what = f"seed {seed}: {arguments} over {transport}; {fault} on {wire} at host {host}"
            network.damage(wire, host, fault)
            saw_the_fault = watcher.await_bytes(faulty_rounds * ROUND_BYTES)
            network.heal(wire, host, fault)
            healed_at = time.monotonic()
            # More than the link can have held.
            has_rejoined = watcher.await_bytes(ROUND_BYTES // 4, wire)
            rejoined_after = time.monotonic() - healed_at if has_rejoined else None
            watcher.await_bytes(1 << 60)
            try:
                result = jobs.result_of(ranks)
            except RuntimeError as error:
                raise RuntimeError(f"{what}: {error}") from None
    if messages:
        slowest = result["one_way_us"] / 1e6
        resent = sum(path["resent_bytes"] for path in result["paths"])
    else:
        slowest, resent = result["slowest_seconds"], result["resent_bytes"]
    return Outcome(what, watcher.longest_pause, slowest, resent, saw_the_fault, rejoined_after)

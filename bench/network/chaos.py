"""One seeded job of mixed work that meets fault after fault, and then ends or loses a rank."""

import random
import re
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from network import jobs
from network.namespaces import Network
from network.switch import Switch

HEALING = ["damage", "reset", "outage", "suspension", "dead rail"]
FATAL = ["kill", "endless outage", "endless suspension"]
HEARTBEAT_MS = 2000
EXPECTED_WARNING = re.compile(r"mgi\S*: warning: (the rail |data from .* was damaged)")


class Job:
    """Ranks of `mixed_work`, one on each host."""

    def __init__(self, network: Network, switch: Switch, ranks: jobs.Ranks, stop: Path) -> None:
        self.network, self.switch, self.ranks, self.stop = network, switch, ranks, stop
        self.rounds: list[str] = []
        self.errors: list[list[str]] = [[] for _ in ranks]
        streams = [(ranks[0].stdout, self.rounds)]
        streams += [(rank.stderr, lines) for rank, lines in zip(ranks, self.errors, strict=True)]
        self.readers = [
            threading.Thread(target=lines.extend, args=[stream], daemon=True)
            for stream, lines in streams
        ]
        for reader in self.readers:
            reader.start()

    def complaints(self, rank: int) -> str:
        return "".join(line for line in self.errors[rank] if not EXPECTED_WARNING.match(line))

    def describe(self) -> str:
        return "".join(
            f"\nrank {i} has status {rank.poll()}: {self.complaints(i)}"
            for i, rank in enumerate(self.ranks)
        )

    def await_rounds(self, count: int) -> None:
        goal, deadline = len(self.rounds) + count, time.monotonic() + jobs.TIMEOUT_SECONDS
        while len(self.rounds) < goal:
            if time.monotonic() > deadline or any(rank.poll() is not None for rank in self.ranks):
                time.sleep(0.5)
                raise RuntimeError(f"the job did not go on:{self.describe()}")
            time.sleep(0.005)

    def ports_of(self, host: int) -> list[str]:
        return [f"{wire}-{host}" for wire in self.network.wires]

    def spoil_packets(self, order: str, count: int, chance: float = 0.05) -> None:
        """`order` is damage or reset."""
        done = {"damage": "damaged", "reset": "reset"}[order]
        goal = self.switch.tell()[done] + count
        self.switch.tell(chance=chance, **{order: count})
        while self.switch.tell()[done] < goal:
            self.await_rounds(1)

    def cut(self, ports: list[str], seconds: float) -> None:
        self.switch.tell(dead=ports)
        time.sleep(seconds)
        self.switch.tell(dead=[])

    def suspend(self, ranks: list[int], seconds: float, apart: float) -> None:
        for rank in ranks:
            self.ranks[rank].send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        for rank in ranks:
            self.ranks[rank].send_signal(signal.SIGCONT)
            time.sleep(apart * (rank != ranks[-1]))

    def wait(self) -> list[int]:
        statuses = [rank.wait(jobs.TIMEOUT_SECONDS) for rank in self.ranks]
        for reader in self.readers:
            reader.join()
        if re.search("Sanitizer|runtime error", self.describe()):
            raise RuntimeError(f"a sanitizer has found a fault:{self.describe()}")
        return statuses

    def finish(self) -> None:
        """Raises an error unless every rank ends well, and has only warned of the network."""
        self.stop.touch()
        if any(self.wait()) or any(map(self.complaints, range(len(self.ranks)))):
            raise RuntimeError(f"the job did not end well:{self.describe()}")

    def lose(self, victim: int, fault: str) -> None:
        """Raises an error unless every other rank fails, and names it first."""
        if fault == "endless outage":
            self.switch.tell(dead=self.ports_of(victim))
        else:
            self.ranks[victim].send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        others = [rank for rank in range(len(self.ranks)) if rank != victim]
        statuses = [self.ranks[rank].wait(jobs.TIMEOUT_SECONDS) for rank in others]
        self.ranks[victim].kill()
        self.wait()
        blamed = [
            re.search(r"rank (\d+) \(host \w+\) was lost", self.complaints(r)) for r in others
        ]
        if set(statuses) != {1} or {found and int(found[1]) for found in blamed} != {victim}:
            raise RuntimeError(f"rank {victim} was not blamed:{self.describe()}")


@contextmanager
def start(
    program: Path,
    hosts: int,
    rails: int,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    device: str = "cpu",
) -> Iterator[Job]:
    with Network(hosts) as network, tempfile.TemporaryDirectory() as folder:
        jobs.lay_rails(network, [0] * rails)
        stop = Path(folder, "stop")
        command = [program, device, seed, 1 << 20, stop]
        with (
            Switch(network, seed) as switch,
            jobs.launch(
                network, command, [{"MGI_LOG": "warn", **(settings or {})}] * hosts
            ) as ranks,
        ):
            job = Job(network, switch, ranks, stop)
            job.await_rounds(2)
            yield job


def inflict(job: Job, fault: str, chance: random.Random) -> None:
    """Each is shorter than the heartbeat time-out, except that a whole job may sleep longer."""
    hosts = list(range(len(job.ranks)))
    host, seconds = chance.choice(hosts), 0.9 * HEARTBEAT_MS / 1000 * chance.random() ** 3
    if fault in ("damage", "reset"):
        job.spoil_packets(fault, chance.choice([1, 1, 2, 5]), chance.choice([0.02, 0.2, 1]))
    elif fault == "outage":
        job.cut(job.ports_of(host), seconds)
    elif fault == "dead rail":
        job.switch.tell(dead=[chance.choice(job.ports_of(host))])
        job.await_rounds(3)
        job.switch.tell(dead=[])
    elif chance.random() < 0.5:
        job.suspend([host], seconds, 0)
    else:
        job.suspend(chance.sample(hosts, len(hosts)), 2 * seconds, chance.uniform(0, 0.3))


def run(program: Path, seed: int, count: int, device: str = "cpu") -> Counter[tuple[str, str]]:
    """Gives how often each fault began in each kind of work."""
    chance = random.Random(seed)
    hosts, rails = chance.choice([2, 3]), chance.choice([1, 2, 3])
    settings = {"MGI_HEARTBEAT_MS": HEARTBEAT_MS, "MGI_ENCRYPT": chance.choice(["on", "on", "off"])}
    settings |= {"MGI_ORDERED": chance.choice(["on", "off", "off"])}
    faults = [chance.choice(HEALING[: 4 + (rails > 1)]) for _ in range(count - 1)]
    faults.append([*FATAL, "reset"][seed % 4])
    met: Counter[tuple[str, str]] = Counter()
    with start(program, hosts, rails, seed, settings, device) as job:
        for number, fault in enumerate(faults):
            time.sleep(chance.uniform(0, 0.05))
            met[fault, job.rounds[-1].strip()] += 1
            try:
                if fault in FATAL:
                    job.lose(chance.randrange(hosts), fault)
                    return met
                inflict(job, fault, chance)
                job.await_rounds(2)
            except RuntimeError as error:
                what = f"seed {seed}, {hosts} hosts, {rails} rails, {settings}"
                raise RuntimeError(f"{what}; after {faults[: number + 1][-3:]}: {error}") from None
        job.finish()
    return met

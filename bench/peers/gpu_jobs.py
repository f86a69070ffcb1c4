"""The exchange among GPU processes of this host, by MGI and by the programs of its peers."""

import json
import os
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from peers import mps
from peers.report import line, skip

ROW_BYTES = (16, 64)
LOOPBACK = {
    "MGI_NETWORK_IFACES": "lo",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
    "NVSHMEM_DISABLE_NCCL": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_RAS_ENABLE": "0",
}

# By library, and then by the name of a setting: its variables.
Peers = dict[str, dict[str, dict[str, str]]]


@dataclass
class Jobs:
    """Every program fails if a row is wrong."""

    binaries: Path
    size: str
    processes: int
    peers: Peers
    daemon: dict[str, str] = field(default_factory=dict)  # Leads the ranks to an MPS daemon.

    def output(self, command: list[str], settings: dict[str, str]) -> str:
        return subprocess.run(
            [self.binaries / "mgi", "run", "-n", str(self.processes), "--", *command],
            env=os.environ | LOOPBACK | self.daemon | settings,
            check=True,
            text=True,
            capture_output=True,
            timeout=300,
        ).stdout

    def mgi_rate(self, row_bytes: int) -> float:
        options = f"--device cuda --row-bytes {row_bytes} --bytes {self.size} --json"
        command = [str(self.binaries / "mgi"), "bench", "exchange", *options.split()]
        result = json.loads(self.output(command, {}))
        if self.daemon and not mps.has_served(self.daemon):
            raise mps.NoMpsError("the ranks did not reach the daemon")
        return float(result["gb_per_s"])

    def program(self, peer: str) -> Path:
        return self.binaries / f"exchange_{peer.lower()}"

    def peer_rates(self, peer: str) -> Iterator[tuple[int, str, str, float]]:
        """The row's size, the method, its settings, and GB/s."""
        for name, settings in self.peers[peer].items():
            for text in self.output([str(self.program(peer)), self.size], settings).splitlines():
                if text.startswith("rate\t"):
                    _, row_bytes, rate, method, *more = text.split("\t")
                    yield int(row_bytes), f"{peer}, {method}", ", ".join([*more, name]), float(rate)


def compare(jobs: Jobs, rounds: int, case: str, hardware: str) -> None:
    """Takes turns with each peer that was built, and reports each method at its best setting."""
    peers = find_peers(jobs)
    own: dict[int, list[float]] = defaultdict(list)
    theirs: dict[tuple[int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds if peers else 0):
        for row_bytes in ROW_BYTES:
            own[row_bytes].append(jobs.mgi_rate(row_bytes))
        for peer in peers:
            for row_bytes, method, setting, rate in jobs.peer_rates(peer):
                theirs[row_bytes, method][setting].append(rate)
    for (row_bytes, method), rates in sorted(theirs.items()):
        rate, setting = max((statistics.median(found), name) for name, found in rates.items())
        line(
            f"gpu-{row_bytes}B-{case}",
            statistics.median(own[row_bytes]),
            rate,
            f"{method}, {setting}",
            hardware=hardware,
        )


def find_peers(jobs: Jobs) -> list[str]:
    found = [peer for peer in jobs.peers if jobs.program(peer).exists()]
    for peer in sorted(set(jobs.peers) - set(found)):
        skip(f"{peer}: the build did not find it, or has no CUDA toolkit")
    return found

"""The exchange against its peers: a bulk exchange and a copy, NCCL over TCP, and Open MPI."""

import argparse
import importlib.util
import json
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from network import jobs
from network.namespaces import Network, UnavailableError
from peers import loopback, open_mpi
from peers.report import line, skip

SKIPPED = 77
CPU_BYTES = "512MiB"
NETWORK_BYTES = 4 << 30
BATCHES = ["32KiB", "64KiB", "128KiB", "256KiB", "512KiB", "1MiB", "4MiB"]


def output(command: list[str]) -> str:
    return subprocess.run(command, check=True, text=True, capture_output=True, timeout=300).stdout


def run_mgi(binaries: Path, processes: int, options: str, transport: str) -> dict[str, Any]:
    """Two endpoints in all. The command fails if a row is wrong."""
    mgi = str(binaries / "mgi")
    settings = ["env", f"MGI_TRANSPORTS={transport}", "MGI_NETWORK_IFACES=lo"]
    bench = [
        mgi,
        "bench",
        "exchange",
        "--json",
        "--endpoints",
        str(2 // processes),
        *options.split(),
    ]
    return dict(json.loads(output([*settings, mgi, "run", "-n", str(processes), "--", *bench])))


def mpi_rates(binaries: Path, back_end: str, row_bytes: int) -> dict[int, float]:
    """GB/s by batch size. Like `mgi bench`, the program fails if a row is wrong."""
    program = [str(binaries / "exchange_mpi"), str(row_bytes), CPU_BYTES, *BATCHES]
    lines = output([*open_mpi.launcher(open_mpi.BACK_ENDS[back_end]), *program]).splitlines()
    return {int(batch): float(rate) for batch, rate in map(str.split, lines)}


def compare_on_cpu(binaries: Path, row_bytes: int, rounds: int) -> None:
    options = f"--device cpu --row-bytes {row_bytes} --bytes {CPU_BYTES}"
    own: dict[int, list[float]] = {1: [], 2: []}
    theirs: dict[tuple[str, int], list[float]] = defaultdict(list)
    for _ in range(rounds):
        for back_end in open_mpi.BACK_ENDS:
            for processes, rates in own.items():
                rates.append(run_mgi(binaries, processes, options, "shm")["gb_per_s"])
            for batch, rate in mpi_rates(binaries, back_end, row_bytes).items():
                theirs[back_end, batch].append(rate)
    back_end, batch = max(theirs, key=lambda key: statistics.median(theirs[key]))
    for processes, suffix in [(1, ""), (2, "-2-processes")]:
        line(
            f"cpu-{row_bytes}B{suffix}",
            statistics.median(own[processes]),
            statistics.median(theirs[back_end, batch]),
            f"Open MPI, {back_end}, {batch >> 10} KiB batches",
            hardware="2 CPU endpoints",
        )


def compare_on_network(binaries: Path) -> None:
    """Rates count only the rows that change process, in both directions together."""
    from peers import nccl  # It needs PyTorch.

    options = f"--device cuda --bytes {NETWORK_BYTES} --repeat 3"
    best = max(nccl.SETTINGS, key=lambda setting: nccl.remote_rate(setting, NETWORK_BYTES // 2))
    own, theirs, raw = [], [], []
    for _ in range(3):
        own.append(run_mgi(binaries, 2, options, "tcp")["remote_gb_per_s"])
        theirs.append(nccl.remote_rate(best, NETWORK_BYTES))
        raw.append(max(loopback.rate(count, NETWORK_BYTES) for count in (2, 4, 6, 8)))
    peers = {f"NCCL, {nccl.describe(best)}": theirs, "raw loopback TCP": raw}
    for name, rates in peers.items():
        line(
            "gpu-16B-2-processes-tcp",
            statistics.median(own),
            statistics.median(rates),
            name,
            hardware="2 processes time-sliced on one GPU, over loopback",
        )


def compare_encryption(binaries: Path, device: str, total: object) -> None:
    """Loopback is never encrypted, so this takes two namespaces and a link that is not shaped."""
    arguments = f"exchange --device {device} --bytes {total} --repeat 3"
    rates: dict[str, list[float]] = {"on": [], "off": []}
    try:
        with Network(2) as network:
            jobs.lay_rails(network, [0])
            for setting in [*rates] * 5:
                result = jobs.run(network, binaries / "mgi", arguments, MGI_ENCRYPT=setting)
                rates[setting].append(result["remote_gb_per_s"])
    except UnavailableError as error:
        skip(f"the encrypted case: {error}")
        return
    on, off = map(statistics.median, rates.values())
    hardware = f"2 {device} processes, over veth"
    line(f"{device}-16B-2-hosts-tls", on, off, "MGI_ENCRYPT=off", hardware=hardware)


def compare_on_gpu(binaries: Path) -> None:
    if not (binaries / "exchange_gpu").exists():
        skip("the GPU cases: the build has no CUDA toolkit")
        return
    status = subprocess.call([binaries / "exchange_gpu"])
    if status not in (0, SKIPPED):
        sys.exit(1)
    if status == 0:
        compare_encryption(binaries, "cuda", NETWORK_BYTES)
    if status == 0 and importlib.util.find_spec("torch"):
        compare_on_network(binaries)
    else:
        skip("the network case: it needs a GPU, and PyTorch for NCCL")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="only this half")
    parser.add_argument("--rounds", type=int, default=5, help="turns of the CPU cases")
    options = parser.parse_args()

    has_mpi = shutil.which("mpirun") and (options.bin / "exchange_mpi").exists()
    try:
        if options.device != "cpu":
            compare_on_gpu(options.bin)
        if options.device != "cuda":
            compare_encryption(options.bin, "cpu", CPU_BYTES)
        if options.device != "cuda" and not has_mpi:
            skip("the CPU cases: they need Open MPI")
        elif options.device != "cuda":
            for row_bytes in (16, 64):
                compare_on_cpu(options.bin, row_bytes, options.rounds)
    except subprocess.CalledProcessError as error:
        print(f"{error}\n{error.stderr}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

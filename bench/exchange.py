"""The exchange against its peers: on the GPU a bulk exchange and a copy, on the CPU Open MPI."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

SKIPPED = 77
CPU_BYTES = "512MiB"
BATCHES = ["32KiB", "64KiB", "128KiB", "256KiB", "512KiB", "1MiB", "4MiB"]
VADER = "--mca pml ob1 --mca btl self,vader"
MPI_BACK_ENDS = {
    "vader": VADER,
    "vader without single copy": f"{VADER} --mca btl_vader_single_copy_mechanism none",
    "UCX": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=self,sm"
    " --mca btl self",
}


def output(command: list[str]) -> str:
    return subprocess.run(command, check=True, text=True, capture_output=True, timeout=300).stdout


def mgi_rate(binaries: Path, row_bytes: int) -> float:
    options = f"--device cpu --endpoints 2 --row-bytes {row_bytes} --bytes {CPU_BYTES} --json"
    result = json.loads(output([str(binaries / "mgi"), "bench", "exchange", *options.split()]))
    return float(result["gb_per_s"])


def mpi_rates(binaries: Path, back_end: str, row_bytes: int) -> dict[int, float]:
    """GB/s by batch size. Like `mgi bench`, the program fails if a row is wrong."""
    launcher = f"mpirun -n 2 --oversubscribe --mca oob_tcp_if_include lo {MPI_BACK_ENDS[back_end]}"
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    program = [str(binaries / "exchange_mpi"), str(row_bytes), CPU_BYTES, *BATCHES]
    lines = output([*launcher.split(), *as_root, *program]).splitlines()
    return {int(batch): float(rate) for batch, rate in map(str.split, lines)}


def compare_on_cpu(binaries: Path, row_bytes: int, rounds: int) -> dict[str, object]:
    own: list[float] = []
    theirs: dict[tuple[str, int], list[float]] = defaultdict(list)
    for _ in range(rounds):
        for back_end in MPI_BACK_ENDS:
            own.append(mgi_rate(binaries, row_bytes))
            for batch, rate in mpi_rates(binaries, back_end, row_bytes).items():
                theirs[back_end, batch].append(rate)
    back_end, batch = max(theirs, key=lambda key: statistics.median(theirs[key]))
    mgi, peer = statistics.median(own), statistics.median(theirs[back_end, batch])
    return {
        "case": f"cpu-{row_bytes}B",
        "unit": "GB/s",
        "mgi": round(mgi, 2),
        "peer": round(peer, 2),
        "peer_name": f"Open MPI, {back_end}, {batch >> 10} KiB batches",
        "speedup": round(mgi / peer, 3),
        "hardware": "2 CPU endpoints",
    }


def skip(reason: str) -> None:
    print(f"skipped {reason}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="only this half")
    parser.add_argument("--rounds", type=int, default=5, help="turns of the CPU cases")
    options = parser.parse_args()

    if options.device != "cpu":
        if not (options.bin / "exchange_gpu").exists():
            skip("the GPU cases: the build has no CUDA toolkit")
        elif subprocess.call([options.bin / "exchange_gpu"]) not in (0, SKIPPED):
            return 1
    if options.device == "cuda":
        return 0
    if not shutil.which("mpirun") or not (options.bin / "exchange_mpi").exists():
        skip("the CPU cases: they need Open MPI")
        return 0
    try:
        for row_bytes in (16, 64):
            print(json.dumps(compare_on_cpu(options.bin, row_bytes, options.rounds)), flush=True)
    except subprocess.CalledProcessError as error:
        print(f"{error}\n{error.stderr}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

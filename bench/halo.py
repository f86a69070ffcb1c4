"""A halo's update against a CUDA graph and Open MPI, and behind work over a shaped link."""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

from network import jobs
from network.namespaces import Network, UnavailableError
from peers import open_mpi
from peers.report import line, skip

SKIPPED = 77
SITE_BYTES = [72, 288]
METHODS = {
    "types": "derived types",
    "types-and-copies": "derived types, own segments copied",
    "packed": "packed buffers",
    "sweeps": "derived types, one dimension after another",
}
MBIT = [1000, 250]


def compare_on_gpu(binaries: Path, site_bytes: int) -> None:
    command = [str(binaries / "halo_gpu"), "4", "32", str(site_bytes)]
    result = subprocess.run(command, text=True, capture_output=True, timeout=300)
    if result.returncode == SKIPPED:
        skip(f"the GPU: {result.stderr.strip()}")
        return
    if result.returncode:
        raise RuntimeError(result.stderr)
    times = {name: float(time) for name, time in map(str.split, result.stdout.splitlines())}
    own, copy = times.pop("mgi"), times.pop("copy")
    best = min(times, key=lambda name: times[name])
    line(
        f"32^4 sites of {site_bytes} B, 4 endpoints sharing one GPU",
        own,
        times[best],
        f"a CUDA graph that packs, copies and unpacks each segment, as {best}",
        unit="us",
        speedup=round(times[best] / own, 3),
        share_of_copy=round(copy / own, 3),
    )


def compare_on_cpu(binaries: Path, site_bytes: int, rounds: int) -> None:
    """Sweeps get a line of their own: they cannot overlap with work, or leave segments out."""
    best: dict[bool, tuple[float, float, float, str]] = {}
    for back_end, options in open_mpi.BACK_ENDS.items():
        launcher = open_mpi.launcher(f"-x MGI_NETWORK_IFACES=lo {options}")
        command = [*launcher, str(binaries / "halo_mpi"), "16", str(site_bytes), str(rounds)]
        output = subprocess.check_output(command, text=True, timeout=300)
        for method, own, theirs, ratio in map(str.split, output.splitlines()):
            name = f"Open MPI, {back_end}, {METHODS[method]}"
            found = (float(ratio), float(own), float(theirs), name)
            best[method == "sweeps"] = min(found, best.get(method == "sweeps", found))
    for speedup, own_us, their_us, name in best.values():
        case = f"16^4 sites of {site_bytes} B, 2 CPU processes"
        line(case, own_us, their_us, name, unit="us", speedup=speedup)


def measure_overlap(binaries: Path, site_bytes: int, mbit: int) -> None:
    """Each host has one core, for its work and its end of the network alike."""
    cores = sorted(os.sched_getaffinity(0))
    with Network(2) as network:
        jobs.lay_rails(network, [mbit])
        for i, host in enumerate(network.hosts):
            host.prefix += ["taskset", "--cpu-list", str(cores[i % len(cores)])]
        result = jobs.run(network, binaries / "mgi", f"halo --row-bytes {site_bytes} --overlap")
    own, in_turn = result["overlapped_seconds"], result["seconds"] + result["work_seconds"]
    line(
        f"16^4 sites of {site_bytes} B with work, over {mbit} Mbit/s (shaped)",
        own * 1e3,
        in_turn * 1e3,
        "the update and then the work",
        unit="ms",
        speedup=round(in_turn / own, 3),
        hidden_share=round(result["hidden_share"], 3),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    for site_bytes in SITE_BYTES:
        if (options.bin / "halo_gpu").exists():
            compare_on_gpu(options.bin, site_bytes)
        else:
            skip("the GPU: this build has no CUDA")
        if shutil.which("mpirun") and (options.bin / "halo_mpi").exists():
            compare_on_cpu(options.bin, site_bytes, options.rounds)
        else:
            skip("the CPU: Open MPI is not installed")
        try:
            for mbit in MBIT:
                measure_overlap(options.bin, site_bytes, mbit)
        except UnavailableError as error:
            skip(f"the shaped link: {error}")


if __name__ == "__main__":
    main()

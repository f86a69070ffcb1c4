"""Tagged messages against Open MPI, and active messages against tagged ones and their link."""

import argparse
import json
import shutil
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

from network import jobs
from network.namespaces import Network, UnavailableError
from peers import open_mpi
from peers.report import line, micro_line, skip

BINARIES = Path("build/bin")
STOCK = ["vader", "UCX"]
BACK_ENDS = open_mpi.BACK_ENDS | {
    "vader with an eager limit of 64 KiB": open_mpi.BACK_ENDS["vader without single copy"]
    + " --mca btl_vader_eager_limit 65536 --mca btl_vader_max_send_size 65536",
    "UCX with no rendezvous": f"{open_mpi.UCX} -x UCX_RNDV_THRESH=inf",
}

# For each kind of case: MGI's scenario, its figure, and the case's name.
KINDS = {
    "pingpong": ("pingpong", "one_way_us", "ping-pong of {}, one way"),
    "early": ("overlap", "early_receiver_send_us", "send of {}, receiver early and computing 1 ms"),
    "late": ("overlap", "late_receiver_send_us", "send of {}, receiver 1 ms late"),
}
CASES = [
    *[("pingpong", size) for size in ["8B", "4KiB", "32KiB", "1MiB"]],
    ("early", "1MiB"),
    ("late", "32KiB"),
]
RAILS_MBIT = {"one rail": [1000], "rails of 2:1:1:0.5": [1000, 500, 500, 250]}


def output(command: list[str]) -> str:
    return subprocess.run(command, check=True, text=True, capture_output=True, timeout=120).stdout


def run_mgi(scenario: str, options: str) -> dict[str, Any]:
    """Under the same launcher as the peer, and so on the same cores. It fails if a byte is wrong."""
    mgi = [str(BINARIES / "mgi"), "bench", scenario, "--json", *options.split()]
    return dict(json.loads(output([*open_mpi.launcher("-x MGI_NETWORK_IFACES=lo"), *mgi])))


def compare_tagged(kind: str, size: str, rounds: int) -> None:
    """The machine changes pace from second to second, so each run is compared with its neighbour."""
    scenario, figure, name = KINDS[kind]
    own: list[float] = []
    ratios: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        for back_end, options in BACK_ENDS.items():
            own.append(run_mgi(scenario, f"--device cpu --row-bytes {size}")[figure])
            peer = [*open_mpi.launcher(options), str(BINARIES / "message_mpi"), kind, size]
            ratios[back_end].append(float(output(peer)) / own[-1])
    speedups = {back_end: statistics.median(values) for back_end, values in ratios.items()}
    best = min(speedups, key=lambda back_end: speedups[back_end])
    micro_line(
        name.format(size),
        statistics.median(own),
        statistics.median(own) * speedups[best],
        f"Open MPI, {best}",
        speedup_over_stock=round(min(speedups[back_end] for back_end in STOCK), 3),
    )


def compare_active(size: str, rounds: int) -> None:
    runs = [run_mgi("am", f"--device cpu --row-bytes {size} --bytes 1MiB") for _ in range(rounds)]
    run = sorted(runs, key=lambda run: run["round_trip_us"] / run["tagged_round_trip_us"])[
        rounds // 2
    ]
    case = f"active round trip of {size}"
    micro_line(case, run["round_trip_us"], run["tagged_round_trip_us"], "MGI's tagged round trip")


def compare_bulk() -> None:
    for name, mbit in RAILS_MBIT.items():
        with Network(2) as network:
            jobs.lay_rails(network, mbit)
            for transport in ["tcp", "ucx"]:
                arguments = "am --bytes 128MiB --repeat 3"
                result = jobs.run(network, BINARIES / "mgi", arguments, MGI_TRANSPORTS=transport)
                case = f"bulk active messages of 1 MiB over {transport}, {name} (shaped)"
                line(case, result["gb_per_s"], sum(mbit) / 8000, "the rails' rate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if shutil.which("mpirun") and (BINARIES / "message_mpi").exists():
        for kind, size in CASES:
            compare_tagged(kind, size, rounds)
        for size in ["8B", "64B"]:
            compare_active(size, 2 * rounds + 1)
    else:
        skip("the cases on one host: Open MPI is not installed")
    try:
        compare_bulk()
    except UnavailableError as error:
        skip(f"bulk messages: {error}")


if __name__ == "__main__":
    main()

"""Tagged messages against Open MPI, and active messages against tagged ones and their link."""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

from network import jobs
from network.namespaces import Network, UnavailableError
from peers import open_mpi
from peers.report import line, skip

BINARIES = Path("build/bin")
STOCK = ["vader", "UCX"]
BACK_ENDS = open_mpi.BACK_ENDS | {
    "vader with an eager limit of 64 KiB": open_mpi.BACK_ENDS["vader without single copy"]
    + " --mca btl_vader_eager_limit 65536 --mca btl_vader_max_send_size 65536",
    "UCX with no rendezvous": f"{open_mpi.UCX} -x UCX_RNDV_THRESH=inf",
}

NAMES = {
    "pingpong": "ping-pong of {}, one way",
    "early": "send of {}, receiver early and computing 1 ms",
    "late": "send of {}, receiver 1 ms late",
}
CASES = [
    *[("pingpong", size) for size in ["8B", "4KiB", "32KiB", "1MiB"]],
    ("early", "1MiB"),
    ("late", "32KiB"),
]
RAILS_MBIT = {"one rail": [1000], "rails of 2:1:1:0.5": [1000, 500, 500, 250]}


def output(options: str, program: str, arguments: str) -> str:
    """Two processes, each bound to a core. They fail if a byte is wrong."""
    launcher = open_mpi.launcher(f"-x MGI_NETWORK_IFACES=lo {options}")
    command = [*launcher, str(BINARIES / program), *arguments.split()]
    return subprocess.run(command, check=True, text=True, capture_output=True, timeout=300).stdout


def compare_tagged(rounds: int) -> None:
    """Each case is shown beside the back end that comes closest, or does best."""
    arguments = " ".join([str(rounds), *(f"{kind} {size}" for kind, size in CASES)])
    figures = {
        back_end: [
            list(map(float, text.split()))
            for text in output(options, "message_mpi", arguments).splitlines()
        ]
        for back_end, options in BACK_ENDS.items()
    }
    for i, (kind, size) in enumerate(CASES):
        speedups = {back_end: lines[i][2] for back_end, lines in figures.items()}
        best = min(speedups, key=lambda back_end: speedups[back_end])
        own, theirs, speedup = figures[best][i]
        name, peer = NAMES[kind].format(size), f"Open MPI, {best}"
        stock = round(min(speedups[back_end] for back_end in STOCK), 3)
        line(name, own, theirs, peer, unit="us", speedup=round(speedup, 3), over_stock=stock)


def compare_active(size: str, rounds: int) -> None:
    arguments = f"bench am --json --device cpu --row-bytes {size} --bytes 1MiB --repeat {rounds}"
    result = json.loads(output("", "mgi", arguments))
    own, theirs = result["round_trip_us"], result["tagged_round_trip_us"]
    case, peer = f"active round trip of {size}", "MGI's tagged round trip"
    line(case, own, theirs, peer, unit="us", speedup=round(1 / result["round_trip_ratio"], 3))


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
    parser.add_argument("--rounds", type=int, default=31)
    rounds = parser.parse_args().rounds
    if shutil.which("mpirun") and (BINARIES / "message_mpi").exists():
        compare_tagged(rounds)
        for size in ["8B", "64B"]:
            compare_active(size, rounds)
    else:
        skip("the cases on one host: Open MPI is not installed")
    try:
        compare_bulk()
    except UnavailableError as error:
        skip(f"bulk messages: {error}")


if __name__ == "__main__":
    main()

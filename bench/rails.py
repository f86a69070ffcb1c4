"""Several paths at once: shaped rails, a rail's failure, a relaying host, and emulated NVLink."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from network import failover, jobs, triangle
from network.namespaces import Network, UnavailableError
from peers import multi_rail
from peers.report import line, skip

RAILS = {"equal": [1000] * 4, "2:1:1:0.5": [2000, 1000, 1000, 500]}
FLOW_BYTES = 512 << 20
SHAPED = "CPU endpoints in namespaces, on veth links shaped by tbf"

ROOT = Path(__file__).resolve().parents[1]
TOPOLOGIES = ROOT.parent / "shared/topologies"
EMULATED = {"mesh": "mesh-4xh100.smi.txt", "dgx1": "dgx1-v100.smi.txt"}
SLOWDOWN = 2000
EMULATED_SECONDS = 1.5


def compare_spread(binaries: Path, name: str, mbit: list[int]) -> None:
    with Network(2) as network:
        wires = jobs.lay_rails(network, mbit)
        theirs = {"the sum of the rails": sum(mbit) / 8000}
        if shutil.which("mpirun") and (binaries / "stream_mpi").exists():
            for peer, options in multi_rail.peers(wires, mbit).items():
                theirs[peer] = multi_rail.rate(
                    network, binaries / "stream_mpi", options, FLOW_BYTES // 2
                )
        else:
            skip("UCX and Open MPI as peers: they need Open MPI")
        for transport in ("tcp", "ucx"):
            before = [network.hosts[1].bytes_received(wire) for wire in wires]
            arguments = f"p2p --row-bytes 64 --bytes {FLOW_BYTES} --repeat 3"
            own = jobs.run(network, binaries / "mgi", arguments, MGI_TRANSPORTS=transport)
            counted = [
                network.hosts[1].bytes_received(w) - b for w, b in zip(wires, before, strict=True)
            ]
            shares = [round(count / sum(counted), 3) for count in counted]
            for peer, rate in theirs.items():
                line(
                    f"{name}-{transport}",
                    own["gb_per_s"],
                    rate,
                    peer,
                    interface_shares=shares,
                    hardware=SHAPED,
                )


def measure_spread(options: argparse.Namespace) -> None:
    for name, mbit in RAILS.items():
        compare_spread(options.bin, name, mbit)


def measure_routed(options: argparse.Namespace) -> None:
    for name, lan_mbit in [("routed", 0), ("routed-beside-a-lan", 100)]:
        with Network(2) as network:
            if lan_mbit:
                network.wire("lan", range(2), lan_mbit)
            for i, mbit in enumerate(RAILS["equal"]):
                network.route(f"data{i}", mbit)
            arguments = f"p2p --row-bytes 64 --bytes {FLOW_BYTES} --repeat 3"
            own = jobs.run(network, options.bin / "mgi", arguments)["gb_per_s"]
            line(name, own, sum(RAILS["equal"]) / 8000, "the sum of the rails", hardware=SHAPED)


def measure_failover(options: argparse.Namespace) -> None:
    outcomes = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        outcomes.append(failover.run(options.bin / "mgi", seed))
        print(outcomes[-1], file=sys.stderr)
    pauses = [outcome.longest_pause for outcome in outcomes]
    rejoined = [o.rejoined_after for o in outcomes if o.rejoined_after is not None]
    summary = {
        "case": "failover",
        "unit": "s",
        "runs_verified": len(outcomes),
        "runs_that_resent": sum(outcome.resent_bytes > 0 for outcome in outcomes),
        "runs_that_rejoined": len(rejoined),
        "median_pause": round(statistics.median(pauses), 3),
        "longest_pause": round(max(pauses), 3),
        "slowest_rejoin": round(max(rejoined, default=0), 3),
        "hardware": SHAPED,
    }
    print(json.dumps(summary), flush=True)


def measure_relay(options: argparse.Namespace) -> None:
    mgi = options.bin / "mgi"
    with Network(3) as network, tempfile.TemporaryDirectory() as folder:
        settings, planned = triangle.lay(network, mgi, Path(folder))
        for transport in ("tcp", "ucx"):
            chosen = [each | {"MGI_TRANSPORTS": transport} for each in settings]
            own = triangle.rate(network, mgi, "--bytes 256MiB --repeat 2", chosen)
            direct = triangle.rate(network, mgi, "--bytes 16MiB --repeat 1 --paths direct", chosen)
            line(f"relay-{transport}", own, planned, "the plan", hardware=SHAPED)
            line(f"relay-{transport}", own, direct, "the direct link alone", hardware=SHAPED)


def measure_emulated(options: argparse.Namespace) -> None:
    def mgi(*arguments: object) -> dict[str, float]:
        return dict(
            json.loads(
                subprocess.check_output([options.bin / "mgi", *map(str, arguments), "--json"])
            )
        )

    for name, file in EMULATED.items():
        if not (topology := TOPOLOGIES / file).exists():
            skip(f"the emulated {name}: ../shared/topologies/{file} is not there")
            continue
        for scenario, pattern in [("p2p", "pair:0,1"), ("exchange", "all-to-all")]:
            plan = mgi("plan", topology, "--pattern", pattern)
            count = plan["endpoints"]
            planned = (
                plan["rate_gb_per_s"] / SLOWDOWN * (1 if scenario == "p2p" else count * (count - 1))
            )
            bench = [
                "bench",
                scenario,
                "--device",
                "cpu",
                "--topology",
                topology,
                "--emulate",
                SLOWDOWN,
                "--repeat",
                2,
            ]
            bench += ["--row-bytes", 64, "--bytes", int(planned * 1e9 * EMULATED_SECONDS)]
            own, direct = mgi(*bench), mgi(*bench, "--paths", "direct", "--repeat", 1)
            label = f"emulated, at 1/{SLOWDOWN} of the links' rates"
            for peer, rate in [
                ("the plan", planned),
                ("direct paths alone", direct["remote_gb_per_s"]),
            ]:
                line(f"{name}-{scenario}", own["remote_gb_per_s"], rate, peer, hardware=label)


def measure_gpu(options: argparse.Namespace) -> None:
    if not (program := options.bin / "bounce_gpu").exists():
        skip("the GPU cases: the build has no CUDA toolkit")
    elif subprocess.call([program, ROOT / "tests/data/quad.smi.txt"]) not in (0, 77):
        sys.exit(1)


PARTS = {
    "spread": measure_spread,
    "routed": measure_routed,
    "relay": measure_relay,
    "emulated": measure_emulated,
    "gpu": measure_gpu,
    "failover": measure_failover,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--only", choices=PARTS, help="run this part alone")
    parser.add_argument("--seeds", type=int, default=12, help="runs of the failover part")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    options.bin = options.bin.resolve()
    for name in [options.only] if options.only else PARTS:
        try:
            PARTS[name](options)
        except UnavailableError as error:
            skip(f"the {name} cases: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

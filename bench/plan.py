"""The planner against HiGHS on 32 GPUs, and against itself from 1,024 to 10,240."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from planning import machines
from planning.optimum import Graph, Programme

HOSTS = {"nvswitch": machines.switched_host(), "cube-mesh": machines.cube_host()}
ALL_TO_ALL = ["--pattern", "all-to-all", "--json"]


class Command:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder

    def run(self, name: str, graph: Graph, *options: str) -> dict[str, Any]:
        """Adds the whole process's `wall_seconds` and `peak_mib` to its output."""
        path = self.folder / "topology.json"
        path.write_text(json.dumps(graph))
        # A child of this process would count its memory too; one of GNU time's does not.
        meter = ["time", "-f", "%M", "-o", str(self.folder / "memory")]
        began = time.perf_counter()
        output = subprocess.check_output([*meter, self.binary, name, path, *options], timeout=300)
        seconds = time.perf_counter() - began
        peak = int((self.folder / "memory").read_text()) / 1024
        return {**json.loads(output), "wall_seconds": seconds, "peak_mib": peak}


def line(case: str, unit: str, mgi: float, peer: float, peer_name: str, **more: object) -> None:
    figures = {"mgi": float(f"{mgi:.4g}"), "peer": float(f"{peer:.4g}"), "peer_name": peer_name}
    speedup = float(f"{peer / mgi:.4g}")
    print(
        json.dumps({"case": case, "unit": unit, **figures, "speedup": speedup, **more}), flush=True
    )


def compare_with_highs(command: Command, case: str, graph: Graph, rounds: int) -> None:
    gpus = [vertex["id"] for vertex in graph["vertices"] if vertex["kind"] == "gpu"]
    demand = {(a, b): 1.0 for a in gpus for b in gpus if a != b}
    programme = Programme(graph, gpus, demand, exact=False)
    own: list[float] = []
    theirs: dict[str, list[float]] = {"highs-ds": [], "highs-ipm": []}
    for _ in range(rounds):
        for method, seconds in theirs.items():
            plans = [command.run("plan", graph, *ALL_TO_ALL) for _ in range(3)]
            own += [plan["seconds"] for plan in plans]
            # A solve that may take no time is all set-up, which is not charged to HiGHS.
            _, set_up = programme.maximise(method=method, options={"time_limit": 1e-9})
            result, total = programme.maximise(method=method)
            seconds.append(total - set_up)
            share = plans[0]["rate_gb_per_s"] / -result.fun
            if not 0.97 <= share <= 1 + 1e-6:
                sys.exit(f"{case}: the plan has {share:.4f} of HiGHS's rate")
    best = min(theirs, key=lambda method: statistics.median(theirs[method]))
    mgi, peer = statistics.median(own) * 1e3, statistics.median(theirs[best]) * 1e3
    line(
        case, "ms", mgi, peer, best, share_of_optimum=round(share, 4), variables=len(programme.hops)
    )


def compare_sizes(command: Command, name: str, host: Graph, rounds: int) -> None:
    """Ten times the GPUs are set against ten times the cost, so a speedup of 1 is linear."""
    runs: dict[int, list[dict[str, Any]]] = {128: [], 1280: []}
    save = ["--out", os.fspath(command.folder / "plan.json")]
    for _ in range(3 * rounds):
        for hosts, plans in runs.items():
            plans.append(command.run("plan", host, "--hosts", str(hosts), *ALL_TO_ALL, *save))
            if plans[-1]["rate_gb_per_s"] < 0.97 * plans[-1]["upper_bound_gb_per_s"]:
                sys.exit(f"{name}: the plan for {hosts} hosts is short of its bound")
    for case, field, unit, scale in [
        ("planning", "seconds", "ms", 1e3),
        ("whole-command", "wall_seconds", "ms", 1e3),
        ("memory", "peak_mib", "MiB", 1),
    ]:
        small, large = (
            statistics.median(p[field] for p in plans) * scale for plans in runs.values()
        )
        growth = round(large / small, 2)
        line(f"{name}-10240-{case}", unit, large, 10 * small, "10 x 1,024 GPUs", growth=growth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each case")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        command = Command(options.bin / "mgi", Path(folder))
        for name, host in HOSTS.items():
            cluster = command.run("topo", host, "--hosts", "4", "--json")
            compare_with_highs(command, f"{name}-32", cluster, options.rounds)
            uneven = machines.perturbed(cluster, 1)
            compare_with_highs(command, f"{name}-32-perturbed", uneven, options.rounds)
            compare_sizes(command, name, host, options.rounds)


if __name__ == "__main__":
    main()

"""Six fixed TPC-H plans against DuckDB on all cores. It is not an audited TPC-H result."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

from peers.report import time_line
from peers.warehouse import QUERIES, Warehouse


def mgi(options: argparse.Namespace, *arguments: object) -> dict[str, Any]:
    command = [options.mgi, "tpch", "--scale", options.scale, *arguments, "--json"]
    output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    return dict(json.loads(output))


def load(options: argparse.Namespace) -> Warehouse:
    with tempfile.TemporaryDirectory() as folder:
        mgi(options, "--out", folder)
        return Warehouse(Path(folder))


def median_seconds(warehouse: Warehouse, query: int, turns: int) -> float:
    warehouse.answer(query)
    return statistics.median(timeit.repeat(lambda: warehouse.answer(query), repeat=turns, number=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mgi", type=Path, default=Path("build/bin/mgi"))
    parser.add_argument("--scale", type=float, help="default: 10 with a GPU, and otherwise 1")
    parser.add_argument("--endpoints", type=int, default=4)
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    if not options.scale:
        info = json.loads(subprocess.check_output([options.mgi, "info", "--json"]))
        options.scale = 10 if info["cuda"]["usable"] else 1

    warehouse = load(options)
    peer = f"DuckDB, {warehouse.threads()} threads, at the better of plain and compressed tables"
    plain = {query: median_seconds(warehouse, query, options.turns) for query in QUERIES}
    warehouse.compress()
    times = []
    for query in QUERIES:
        wanted = warehouse.answer(query)
        theirs = min(plain[query], median_seconds(warehouse, query, options.turns))
        own = mgi(
            options, "--query", query, "--endpoints", options.endpoints, "--repeat", options.turns
        )
        if own["rows"] != wanted:
            raise SystemExit(f"wrong result: query {query} gave {own['rows']}, not {wanted}")
        times.append((own["seconds"], theirs))
        sharing = ", sharing a GPU" if own["shared_gpu"] else ""
        label = {
            "scale": options.scale,
            "hardware": f"{own['endpoints']} {own['device']} endpoints{sharing}",
            "note": "fixed plans; not an audited TPC-H result",
        }
        time_line(f"q{query}", *times[-1], peer, **label)
    ours, peers = (statistics.geometric_mean(side) for side in zip(*times, strict=True))
    time_line("geometric-mean", ours, peers, peer, **label)
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Seeded faults under rows, operators, messages and halos. It stops at the first wrong outcome."""

import argparse
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from network import chaos
from network.namespaces import UnavailableError
from peers.report import skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--jobs", type=int, default=100, help="each has a seed, and 10 faults")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=2, help="jobs")
    options = parser.parse_args()
    program = options.bin.resolve() / "mixed_work"
    seeds = range(options.first_seed, options.first_seed + options.jobs)
    try:
        with ThreadPoolExecutor(options.at_once) as pool:
            met = sum(pool.map(lambda seed: chaos.run(program, seed, 10), seeds), Counter())
    except UnavailableError as error:
        skip(f"the faults: {error}")
        return
    for fault in chaos.HEALING + chaos.FATAL:
        by_work = {work: count for (kind, work), count in sorted(met.items()) if kind == fault}
        print(json.dumps({"case": fault, "verified": sum(by_work.values()), "during": by_work}))


if __name__ == "__main__":
    main()

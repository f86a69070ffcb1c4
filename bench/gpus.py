"""The exchange among all GPUs of this machine, with a process for each, against NCCL."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from peers.gpu_jobs import Jobs, compare
from peers.report import skip

GIB_FOR_EACH_GPU = 2

# NCCL reads these once in each process.
NCCL_SETTINGS = {
    "its defaults": {},
    "32 channels": {"NCCL_MIN_NCHANNELS": "32", "NCCL_MIN_P2P_NCHANNELS": "32"},
    "32 channels, 16 MiB buffers": {
        "NCCL_MIN_NCHANNELS": "32",
        "NCCL_MIN_P2P_NCHANNELS": "32",
        "NCCL_BUFFSIZE": str(16 << 20),
        "NCCL_P2P_NVL_CHUNKSIZE": str(2 << 20),
    },
}


def run_instead(script: str, reason: str, *options: str | Path) -> int:
    skip(f"several GPUs: {reason}; running bench/{script} instead")
    return subprocess.call([sys.executable, Path(__file__).with_name(script), *options])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--bytes", help=f"of rows in all (default: {GIB_FOR_EACH_GPU}GiB a GPU)")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each program")
    options = parser.parse_args()

    info = json.loads(subprocess.check_output([options.bin / "mgi", "info", "--json"], timeout=60))
    common = ("--bin", options.bin, "--rounds", str(options.rounds))
    if not info["cuda"]["usable"]:
        return run_instead("exchange.py", info["cuda"]["why_not"], *common, "--device", "cpu")
    count = len(info["gpus"])
    if count == 1:
        size = ("--bytes", options.bytes) if options.bytes else ()
        return run_instead("mps.py", "this machine has one", *common, *size)

    total = options.bytes or f"{GIB_FOR_EACH_GPU * count}GiB"
    jobs = Jobs(options.bin.resolve(), total, count, {"NCCL": NCCL_SETTINGS})
    if not jobs.program("NCCL").exists():
        sys.exit("the build has no NCCL; run this as `./dev bench`, which installs it")
    names = " and ".join(sorted({gpu["name"] for gpu in info["gpus"]}))
    try:
        compare(jobs, options.rounds, f"{count}-gpus", f"{count} x {names}, one process for each")
    except subprocess.CalledProcessError as error:
        print(f"{error}\n{error.stderr}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""The exchange among processes that share a GPU under MPS, against NVSHMEM and NCCL."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from peers import mps
from peers.gpu_jobs import Jobs, compare
from peers.report import skip

PROCESSES = 4

# A library reads these once a process. Each program tries its other settings by itself.
NVSHMEM_SETTINGS = {
    "SMs not limited": {"NVSHMEM_IGNORE_CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "1"},
    "a quarter of the SMs": {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(100 // PROCESSES)},
}
NCCL_SETTINGS = {
    f"chunks of {chunk >> 10} KiB": {
        "CUDA_DEVICE_MAX_CONNECTIONS": "8",
        "NCCL_MULTI_RANK_GPU_ENABLE": "1",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_MIN_NCHANNELS": "8",
        "NCCL_MAX_NCHANNELS": "8",
        "NCCL_MIN_P2P_NCHANNELS": "8",
        "NCCL_P2P_NVL_CHUNKSIZE": str(chunk),
        "NCCL_P2P_PCI_CHUNKSIZE": str(chunk),
    }
    for chunk in (128 << 10, 512 << 10)
}
PEERS = {"NVSHMEM": NVSHMEM_SETTINGS, "NCCL": NCCL_SETTINGS}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--bytes", default="8GiB", help="of rows, in all processes together")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each program")
    parser.add_argument("--peer", choices=list(PEERS), help="only this one")
    options = parser.parse_args()

    info = subprocess.check_output([options.bin / "mgi", "info", "--json"], timeout=60)
    if not (cuda := json.loads(info)["cuda"])["usable"]:
        skip(f"MPS: {cuda['why_not']}")
        return 0
    try:
        with mps.daemon() as daemon:
            peers = {options.peer: PEERS[options.peer]} if options.peer else PEERS
            jobs = Jobs(options.bin.resolve(), options.bytes, PROCESSES, peers, daemon)
            hardware = f"{PROCESSES} processes on one GPU, under MPS"
            compare(jobs, options.rounds, f"{PROCESSES}-processes-mps", hardware)
    except mps.NoMpsError as error:
        skip(f"MPS: {error}")
    except subprocess.CalledProcessError as error:
        print(f"{error}\n{error.stderr}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""NCCL's all-to-all over loopback TCP, through PyTorch, for two processes on one GPU.

It is given rows that are partitioned already, and nothing consumes them.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.queues import SimpleQueue

import torch
import torch.distributed as distributed

# Two host ids make NCCL accept two ranks on one GPU, and use its network.
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
KNOBS = ["SOCKET_NTHREADS", "NSOCKS_PERTHREAD", "NCHANNELS_PER_NET_PEER", "BUFFSIZE"]
MIB = 1 << 20

# The processes take turns on the GPU, so large buffers matter as much as threads.
SETTINGS = [
    (1, 1, 2, 4 * MIB),
    (2, 2, 2, 64 * MIB),
    (4, 1, 1, 64 * MIB),
    (4, 2, 1, 128 * MIB),
    (8, 1, 1, 128 * MIB),
    (1, 1, 4, 32 * MIB),
    (2, 1, 4, 32 * MIB),
    (1, 1, 8, 16 * MIB),
    (2, 1, 8, 64 * MIB),
]
Setting = tuple[int, int, int, int]


def describe(setting: Setting) -> str:
    threads, sockets, channels, buffer = setting
    return f"{threads} threads x {sockets} sockets, {channels} channels, {buffer // MIB} MiB"


def _words(rank: int, count: int) -> torch.Tensor:
    generator = torch.Generator("cuda").manual_seed(rank)
    return torch.randint(1 << 62, (count,), device="cuda", generator=generator)


def _run(
    rank: int, setting: Setting, total: int, store: str, results: "SimpleQueue[float]"
) -> None:
    os.environ.update(LOOPBACK, NCCL_HOSTID=f"host{rank}")
    os.environ.update(
        {f"NCCL_{name}": str(value) for name, value in zip(KNOBS, setting, strict=True)}
    )
    os.environ["NCCL_P2P_NET_CHUNKSIZE"] = str(setting[-1] // 8)
    os.environ["NCCL_MIN_P2P_NCHANNELS"] = os.environ["NCCL_MIN_NCHANNELS"] = str(setting[2])
    distributed.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
    half = total // 2 // 8 // 2
    rows = _words(rank, 2 * half)
    expected = torch.cat([_words(source, 2 * half)[rank * half :][:half] for source in (0, 1)])
    seconds = []
    for _ in range(4):
        received = torch.zeros_like(rows)
        distributed.all_reduce(torch.zeros(1, device="cuda"))
        torch.cuda.synchronize()
        began = time.perf_counter()
        distributed.all_to_all_single(received, rows)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
        if not torch.equal(received, expected):
            raise RuntimeError("NCCL delivered other words than were sent")
    results.put(statistics.median(seconds[1:]))
    distributed.destroy_process_group()


def remote_rate(setting: Setting, total: int) -> float:
    """GB/s of the half of `total` that changes process. NCCL reads its settings once a process."""
    context = multiprocessing.get_context("fork")
    results: SimpleQueue[float] = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            context.Process(target=_run, args=(rank, setting, total, f"{folder}/store", results))
            for rank in (0, 1)
        ]
        for rank in ranks:
            rank.start()
        deadline = time.monotonic() + 40
        for rank in ranks:
            rank.join(max(deadline - time.monotonic(), 0))
            rank.kill()
    if any(rank.exitcode != 0 for rank in ranks):
        raise RuntimeError(f"NCCL failed with {describe(setting)}")
    return total / 2 / max(results.get(), results.get()) / 1e9

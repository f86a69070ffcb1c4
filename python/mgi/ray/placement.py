"""Chooses the number of workers and their nodes."""

import math
from typing import NamedTuple

import ray

import mgi

# Each worker is a process, with buffers for every other worker.
DEFAULT_CPU_WORKERS_ON_A_NODE = 16
DEFAULT_CPU_WORKERS = 256
MAX_WORKERS_FOR_A_CPU = 4


class Placement(NamedTuple):
    """Each worker's node; None for GPU workers, which Ray places."""

    nodes: tuple[str | None, ...]
    uses_gpus: bool
    # Per worker, on the node that has least.
    store_bytes: int
    memory_bytes: int


def place(workers: int | None, device: str | None) -> Placement:
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]
    gpus = {node: int(has["GPU"]) for node, has in nodes.items() if has.get("GPU", 0) >= 1}
    uses_gpus = device == "cuda" or (device is None and bool(gpus))
    if uses_gpus:
        counts = gpus
        if (workers or 1) > sum(gpus.values()):
            raise mgi.DeviceError(
                f"{workers or 1} GPU workers were asked for, and Ray's cluster has "
                f'{sum(gpus.values())} GPUs; lower workers, or pass device="cpu"'
            )
        chosen: list[str | None] = [None] * (workers or sum(gpus.values()))
    else:
        cpus = {node: math.ceil(nodes[node].get("CPU", 0)) for node in sorted(nodes)}
        counts = spread(workers, {node: count for node, count in cpus.items() if count})
        chosen = [node for node, count in counts.items() for _ in range(count)]

    def least(resource: str) -> int:
        return int(min(nodes[node].get(resource, 0) / count for node, count in counts.items()))

    return Placement(tuple(chosen), uses_gpus, least("object_store_memory"), least("memory"))


def spread(workers: int | None, cpus: dict[str, int]) -> dict[str, int]:
    """Gives every node one worker first, and places the rest in proportion to the nodes' CPUs."""
    total = sum(cpus.values())
    if (workers or 1) > MAX_WORKERS_FOR_A_CPU * total:
        raise mgi.InvalidError(
            f"{workers or 1} workers were asked for, and Ray's cluster has {total} CPUs, each of "
            f"which takes at most {MAX_WORKERS_FOR_A_CPU}; lower workers, or add nodes"
        )
    if workers is None:
        cpus = {node: min(count, DEFAULT_CPU_WORKERS_ON_A_NODE) for node, count in cpus.items()}
        workers = min(sum(cpus.values()), DEFAULT_CPU_WORKERS)
    counts = dict.fromkeys(cpus, 0)
    for _ in range(workers):
        counts[min(cpus, key=lambda node: (counts[node] / cpus[node], -cpus[node]))] += 1
    return {node: count for node, count in counts.items() if count}

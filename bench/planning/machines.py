"""Topologies in MGI's JSON, for benchmarks and tests."""

import copy
import random

from planning.optimum import Graph

PCIE_3, PCIE_5 = 15.754, 63.015


class Builder:
    def __init__(self) -> None:
        self.graph: Graph = {"format": "mgi-topology", "version": 1, "vertices": [], "edges": []}

    def add(self, host: str | None, name: str, kind: str, **fields: object) -> str:
        vertex = {"id": f"{host}/{name}", "host": host} if host else {"id": name}
        self.graph["vertices"].append({**vertex, "kind": kind, **fields})
        return str(vertex["id"])

    def edge(self, a: str, b: str, kind: str, rate: float) -> None:
        self.graph["edges"].append({"from": a, "to": b, "kind": kind, "gb_per_s": rate})

    def join(self, a: str, b: str, kind: str, rate: float) -> None:
        self.edge(a, b, kind, rate)
        self.edge(b, a, kind, rate)


def eight_gpus(builder: Builder, nics: int, pcie: float, port: float) -> list[str]:
    """Two CPUs, and a PCIe switch for each NIC, which has GPUDirect to the GPUs beside it."""
    gpus = [builder.add("h0", f"gpu{i}", "gpu") for i in range(8)]
    cpus = [builder.add("h0", f"cpu{i}", "cpu") for i in range(2)]
    builder.join(cpus[0], cpus[1], "xpi", 25)
    for i in range(nics):
        near = gpus[i * 8 // nics : (i + 1) * 8 // nics]
        switch = builder.add("h0", f"switch{i}", "pcie_switch")
        nic = builder.add("h0", f"nic{i}", "nic", rdma=True, gpudirect=near, gb_per_s=port)
        for device in [*near, nic, cpus[2 * i // nics]]:
            builder.join(device, switch, "pcie", pcie)
    return gpus


def switched_host() -> Graph:
    """Like a DGX H100: NVSwitch, and a 400 Gb/s NIC for each GPU."""
    builder = Builder()
    gpus = eight_gpus(builder, 8, PCIE_5, 50)
    switch = builder.add("h0", "nvswitch0", "nvswitch")
    for gpu in gpus:
        builder.join(gpu, switch, "nvlink", 450)
    return builder.graph


def cube_host() -> Graph:
    """Like a DGX-1: a hybrid cube mesh, and a 100 Gb/s NIC for each two GPUs."""
    builder = Builder()
    gpus = eight_gpus(builder, 4, PCIE_3, 12.5)
    quad = {(0, 1): 25, (0, 2): 25, (0, 3): 50, (1, 2): 50, (1, 3): 25, (2, 3): 50}
    for (a, b), rate in quad.items():
        builder.join(gpus[a], gpus[b], "nvlink", rate)
        builder.join(gpus[a + 4], gpus[b + 4], "nvlink", rate)
    for a, rate in enumerate([50, 50, 25, 25]):
        builder.join(gpus[a], gpus[a + 4], "nvlink", rate)
    return builder.graph


def full_mesh(count: int) -> Graph:
    """GPUs alone, each linked to every other."""
    builder = Builder()
    gpus = [builder.add("h0", f"gpu{i}", "gpu") for i in range(count)]
    for i, gpu in enumerate(gpus):
        for other in gpus[:i]:
            builder.join(gpu, other, "nvlink", 150)
    return builder.graph


def perturbed(graph: Graph, seed: int) -> Graph:
    """Every edge's rate is off by up to 20%, so that no symmetry is left."""
    chance = random.Random(seed)
    graph = copy.deepcopy(graph)
    for edge in graph["edges"]:
        edge["gb_per_s"] *= chance.uniform(0.8, 1.2)
    return graph

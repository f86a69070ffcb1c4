"""Three hosts wired in pairs, of which the first two have a slow link."""

import json
import subprocess
from pathlib import Path

from network import jobs
from network.namespaces import Network

LINKS = {"slow": ((0, 1), 100), "left": ((0, 2), 1000), "right": ((1, 2), 1000)}


def lay(network: Network, mgi: Path, folder: Path) -> tuple[list[dict[str, object]], float]:
    """Gives each rank's settings, and the planned GB/s from host 0 to host 1."""
    network.wire("admin", range(3))
    for name, (hosts, mbit) in LINKS.items():
        network.wire(name, hosts, mbit)

    settings: list[dict[str, object]] = []
    vertices: dict[str, object] = {}
    edges = []
    for i, host in enumerate(network.hosts):
        # A veth claims 10 Gbit/s, however it is shaped.
        rates = [f"--rate={host.name}/{n}={r / 8000}" for n, (on, r) in LINKS.items() if i in on]
        named = ["env", f"MGI_HOST={host.name}", f"MGI_NETWORK_IFACES={','.join(LINKS)}"]
        text = subprocess.check_output([*host.prefix, *named, str(mgi), "topo", *rates, "--json"])
        (folder / host.name).write_bytes(text)
        settings.append(
            {"MGI_TOPO_FILE": folder / host.name, "MGI_NETWORK_IFACES": ",".join(LINKS)}
        )
        graph = json.loads(text)
        vertices |= {vertex["id"]: vertex for vertex in graph["vertices"]}
        edges += graph["edges"]

    whole = folder / "whole"
    whole.write_text(json.dumps(graph | {"vertices": list(vertices.values()), "edges": edges}))
    plan = [str(mgi), "plan", str(whole), "--pattern", "pair:0,1", "--json"]
    return settings, float(json.loads(subprocess.check_output(plan))["rate_gb_per_s"])


def rate(network: Network, mgi: Path, arguments: str, settings: list[dict[str, object]]) -> float:
    with jobs.start(network, mgi, f"p2p {arguments}", settings) as ranks:
        return float(jobs.result_of(ranks)["gb_per_s"])

"""One controller forms a job of simulated 8-GPU hosts, and creates a channel: 256 against 26."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from peers import agent
from planning import machines
from planning.optimum import Graph

SMALL, LARGE = 26, 256


def host_graph(binary: Path) -> tuple[Graph, list[str]]:
    host = machines.switched_host()
    uuids: list[str] = []
    for vertex in host["vertices"]:
        if vertex["kind"] == "gpu":
            uuids.append(f"GPU-{len(uuids)}")
            vertex["uuid"] = uuids[-1]
    command = [str(binary), "topo", "-", "--planes", "8", "--json"]
    return json.loads(subprocess.check_output(command, input=json.dumps(host).encode())), uuids


def check(frames: list[bytes]) -> None:
    """Every GPU must have a row for each GPU of another host, which its bins share out whole."""
    for body in frames:
        tables = json.loads(body)
        first = [row for row in tables["rows"] if "shape" in row]
        is_whole = all(abs(sum(way["weight"] for way in row["paths"]) - 1) < 1e-6 for row in first)
        if len(tables["hosts"]) != 8 * len(frames) or len(first) != 64 or not is_whole:
            raise RuntimeError("an agent got wrong tables")


def measure(binary: Path, count: int) -> dict[str, float]:
    graph, uuids = host_graph(binary)
    settings = {"MGI_HEARTBEAT_MS": "forever", "MGI_TOKEN": os.urandom(16).hex()}
    command = [str(binary), "controller", "-p", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings) as controller:
        try:
            assert controller.stdout
            address = json.loads(controller.stdout.readline())["address"]
            agents = [agent.Agent(address) for _ in range(count)]
            began = time.perf_counter()
            for rank, one in enumerate(agents):
                one.shake_hands(settings["MGI_TOKEN"])
                one.join("job", rank, count, f"host{rank}", graph, uuids)
            for one in agents:
                one.receive(agent.RANK_LIST)
            figures = {"form": (time.perf_counter() - began) * 1e3}
            for number, name in enumerate(["channel", "cached-channel"], 1):
                began = time.perf_counter()
                for one in agents:
                    one.send(agent.CREATE, {"channel": number, "wants_tables": True})
                frames = [one.receive(agent.TABLES) for one in agents]
                figures[name] = (time.perf_counter() - began) * 1e3
                check(frames)
            status = Path(f"/proc/{controller.pid}/status").read_text()
            figures["memory"] = int(status.split("VmHWM:")[1].split()[0]) / 1024
            for one in agents:
                one.close()
            return figures
        finally:
            controller.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each size")
    options = parser.parse_args()
    runs: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        for count in (SMALL, LARGE):
            for name, figure in measure(options.bin / "mgi", count).items():
                runs[name][count].append(figure)
    for name, figures in runs.items():
        small, large = (statistics.median(figures[count]) for count in (SMALL, LARGE))
        linear = small * LARGE / SMALL
        result = {"case": f"{LARGE}-agents-{name}", "unit": "MiB" if name == "memory" else "ms"}
        numbers = {"mgi": round(large, 1), "peer": round(linear, 1), "with_26": round(small, 1)}
        ratio = {"peer_name": "26 agents, scaled linearly", "speedup": round(linear / large, 2)}
        print(json.dumps(result | numbers | ratio))


if __name__ == "__main__":
    main()

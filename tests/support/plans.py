"""Random graphs, and a check of a plan against the linear programme and the documented format."""

import json
import random
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from planning.machines import Builder
from planning.optimum import MAX_HOPS, Programme, Rules
from support import mgi_json


def random_gpus(seed, spread=1.0):
    """GPUs and their links alone. A one-way ring keeps each within four hops of the others."""
    chance, builder = random.Random(seed), Builder()
    gpus = [builder.add("h0", f"gpu{i}", "gpu") for i in range(chance.randint(2, 10))]
    density = chance.uniform(0.1, 0.9)
    for a, one in enumerate(gpus):
        for b, other in enumerate(gpus):
            if a != b and ((b - a) % len(gpus) in (1, 3) or chance.random() < density):
                rate = chance.choice([25, 50, 25 * 4 ** (spread * chance.uniform(-1, 1))])
                builder.edge(one, other, "nvlink", rate)
    return builder.graph


def add_random_host(builder, chance, host, networks, gpu_count):
    cpus = [builder.add(host, f"cpu{i}", "cpu") for i in range(chance.randint(1, 2))]
    if len(cpus) == 2:
        builder.join(*cpus, "xpi", chance.uniform(5, 40))
    islands = {cpu: None for cpu in cpus}
    for i in range(chance.randint(0, 3)):
        parent = chance.choice(list(islands))
        switch = builder.add(host, f"switch{i}", "pcie_switch")
        builder.join(switch, parent, "pcie", chance.choice([8, 16, 32]))
        islands[switch] = islands[parent] or switch
    gpus = {}
    for i in range(gpu_count):
        gpu, parent = builder.add(host, f"gpu{i}", "gpu"), chance.choice(list(islands))
        builder.join(gpu, parent, "pcie", chance.choice([8, 16, 32]))
        for other in gpus:
            if chance.random() < 0.4:
                builder.join(gpu, other, "nvlink", chance.choice([25, 50]))
        gpus[gpu] = islands[parent]
    if gpu_count > 1 and chance.random() < 0.3:
        switch = builder.add(host, "nvswitch0", "nvswitch")
        for gpu in gpus:
            builder.join(gpu, switch, "nvlink", 100)
    for i, network in enumerate(networks):
        parent = chance.choice(list(islands))
        near = [gpu for gpu in gpus if gpus[gpu] and gpus[gpu] == islands[parent]]
        direct = near if chance.random() < 0.7 else []
        nic = builder.add(host, f"nic{i}", "nic", rdma=True, gpudirect=direct)
        builder.join(nic, parent, "pcie", chance.choice([16, 32]))
        builder.join(nic, network, "network", chance.choice([3, 12.5, 25]))


def random_cluster(seed, with_gpus=True):
    """Some hosts are alike, some miss a plane, and some networks are joined to each other."""
    chance, builder = random.Random(seed), Builder()
    networks = [builder.add(None, f"net{i}", "network") for i in range(chance.randint(1, 3))]
    if len(networks) > 1 and chance.random() < 0.2:
        builder.join(networks[0], networks[1], "network", 10)
    models = [chance.random() for _ in range(2)]
    for host in range(chance.randint(1 if with_gpus else 2, 4)):
        model = random.Random(chance.choice(models))
        planes = [networks[0], *model.choices(networks, k=model.randint(0, 3))]
        add_random_host(builder, model, f"h{host}", planes, model.randint(2, 4) * with_gpus)
    return builder.graph


def endpoints_of(graph):
    gpus = [vertex["id"] for vertex in graph["vertices"] if vertex["kind"] == "gpu"]
    return gpus or [vertex["id"] for vertex in graph["vertices"] if vertex["id"].endswith("cpu0")]


def random_pattern(seed, count):
    chance = random.Random(seed)
    a, b = chance.sample(range(count), 2)
    matrix = [
        [chance.choice([0, 1, chance.uniform(0, 50)]) for _ in range(count)] for _ in range(count)
    ]
    matrix[a][b] = 7
    return ["all-to-all", f"pair:{a},{b}", f"one-to-all:{a}", f"all-to-one:{b}", matrix][seed % 5]


def demand_of(pattern, count):
    pairs = [(a, b) for a in range(count) for b in range(count) if a != b]
    if isinstance(pattern, list):
        return {(a, b): pattern[a][b] for a, b in pairs if pattern[a][b]}
    name, _, ends = pattern.partition(":")
    ends = [int(end) for end in ends.split(",") if end]
    sources = ends[:1] if name in ("pair", "one-to-all") else range(count)
    destinations = ends[-1:] if name in ("pair", "all-to-one") else range(count)
    return {(a, b): 1 for a, b in pairs if a in sources and b in destinations}


def make_plan(folder, graph, pattern, *options):
    (folder / "graph.json").write_text(json.dumps(graph))
    (folder / "demand.json").write_text(json.dumps(pattern))
    asked = (
        ["--demand", folder / "demand.json"]
        if isinstance(pattern, list)
        else ["--pattern", pattern]
    )
    saved = ["--out", folder / "plan.json"]
    return mgi_json("plan", folder / "graph.json", *asked, "--flows", *saved, *options)


def relays(flow, endpoints):
    return [vertex for vertex in flow["path"][1:-1] if vertex in endpoints and "gpu" in vertex]


def check_flows(graph, plan, demand):
    """Every flow can run, together they deliver the rate, and no edge is overbooked."""
    endpoints, edges = endpoints_of(graph), graph["edges"]
    ways = {move.edges for move in Rules(graph).moves(endpoints, exact=True)}
    kinds = {vertex["id"]: vertex["kind"] for vertex in graph["vertices"]}
    loads, delivered = Counter(), Counter()
    for flow in plan["flows"]:
        path = flow["path"]
        assert [(edges[i]["from"], edges[i]["to"]) for i in flow["edges"]] == list(pairwise(path))
        assert (path[0], path[-1]) == (endpoints[flow["src"]], endpoints[flow["dst"]])
        stops = [i for i, vertex in enumerate(path) if kinds[vertex] != "pcie_switch"]
        assert all(tuple(flow["edges"][a:b]) in ways for a, b in pairwise(stops))
        visited = [path[0], *relays(flow, endpoints), path[-1]]
        assert len(set(visited)) == len(visited) <= MAX_HOPS + 1
        delivered[flow["src"], flow["dst"]] += flow["gb_per_s"]
        for edge in flow["edges"]:
            loads[edge] += flow["gb_per_s"]
    assert delivered == pytest.approx(
        {pair: plan["rate_gb_per_s"] * amount for pair, amount in demand.items()}
    )
    assert max(load / edges[edge]["gb_per_s"] for edge, load in loads.items()) == pytest.approx(
        1, rel=1e-9
    )
    return loads


def follow_tables(saved, demand):
    """The load of each edge, from the tables of a plan in which no two hosts share any."""
    rows = {(row["at"], row["to"], row["hops_left"]): row["bins"] for row in saved["tables"]}
    loads = defaultdict(float)
    batches = [([a], b, amount * saved["rate_gb_per_s"]) for (a, b), amount in demand.items()]
    for visited, destination, rate in batches:
        if visited[-1] == destination:
            continue
        for way in rows[visited[-1], destination, MAX_HOPS + 1 - len(visited)]:
            assert way["next"] not in visited
            batches.append(([*visited, way["next"]], destination, rate * way["weight"]))
            for edge in way["edges"]:
                loads[edge] += rate * way["weight"]
    return loads


def check_plan(folder, graph, pattern, least_share=0.9999):
    endpoints = endpoints_of(graph)
    demand = demand_of(pattern, len(endpoints))
    plan = make_plan(folder, graph, pattern)
    programme = Programme(
        graph, endpoints, {(endpoints[a], endpoints[b]): v for (a, b), v in demand.items()}
    )
    optimum = programme.best_rate()
    assert optimum * least_share <= plan["rate_gb_per_s"] <= optimum * (1 + 1e-6)
    assert (
        optimum * (1 - 1e-6) <= plan["upper_bound_gb_per_s"] <= plan["rate_gb_per_s"] / least_share
    )
    assert plan["single_path_gb_per_s"] <= optimum * (1 + 1e-6)
    loads = check_flows(graph, plan, demand)

    saved = json.loads((folder / "plan.json").read_text())
    shapes = saved.get("shapes", [])
    if len(set(shapes)) == len(shapes):
        assert follow_tables(saved, demand) == pytest.approx(dict(loads))
    loaded = mgi_json("plan", "--load", folder / "plan.json", "--flows")
    assert check_flows(graph, loaded, demand) == pytest.approx(dict(loads))
    return plan, programme

"""NVLink domains that span hosts: making them, and planning over them."""

import copy
import json
import random
from itertools import pairwise

import pytest
from planning import machines
from planning.optimum import Programme
from plans import (
    add_random_host,
    check_flows,
    demand_of,
    endpoints_of,
    make_plan,
    random_pattern,
)
from support import DATA, mgi, mgi_json, repeats, topology_of, vertices_of

NVLINK, C2C, PORT = 900, 450, 50


def tray():
    """Four GPUs on an NVSwitch, each with C2C to one of two CPUs, and a NIC for each."""
    builder = machines.Builder()
    switch = builder.add("h0", "nvswitch0", "nvswitch")
    cpus = [builder.add("h0", f"cpu{i}", "cpu") for i in range(2)]
    builder.join(*cpus, "xpi", 200)
    for i in range(4):
        gpu = builder.add("h0", f"gpu{i}", "gpu")
        builder.join(gpu, switch, "nvlink", NVLINK)
        builder.join(gpu, cpus[i // 2], "nvlink", C2C)
        nic = builder.add("h0", f"nic{i}", "nic", rdma=True, gb_per_s=PORT)
        builder.join(nic, cpus[i // 2], "pcie", 63)
    return builder.graph


def racks(folder, hosts, *options):
    return topology_of(folder, tray(), "--hosts", hosts, "--domain-hosts", 18, *options)


def summary(folder, graph, pattern, *options):
    (folder / "graph.json").write_text(json.dumps(graph))
    return mgi_json("plan", folder / "graph.json", "--pattern", pattern, *options)


def gpus_by_switch(graph):
    return {
        switch["id"]: sum(edge["from"] == switch["id"] for edge in graph["edges"])
        for switch in vertices_of(graph, "nvswitch")
    }


def test_repeated_hosts_share_a_domain_or_are_divided_into_new_ones(tmp_path):
    assert gpus_by_switch(racks(tmp_path, 20)) == {"nvlink:0": 72, "nvlink:1": 8}
    one = racks(tmp_path, 1)
    assert gpus_by_switch(topology_of(tmp_path, one, "--hosts", 3)) == {"nvlink:0": 12}
    divided = topology_of(tmp_path, one, "--hosts", 3, "--domain-hosts", 2)
    assert gpus_by_switch(divided) == {"nvlink:0": 8, "nvlink:1": 4}
    assert len(vertices_of(divided, "network")) == 1
    error = mgi("topo", DATA / "quad.smi.txt", "--hosts", 2, "--domain-hosts", 2, status=1).stderr
    assert "needs a host with one NVSwitch" in error


def test_a_rack_is_bound_by_nvlink_and_shares_its_tables(tmp_path):
    plan = summary(tmp_path, racks(tmp_path, 18), "all-to-all")
    # Three of a GPU's 71 peers are on its host, and take C2C.
    assert plan["rate_gb_per_s"] == plan["upper_bound_gb_per_s"] == pytest.approx(NVLINK / 68)
    assert plan["single_path_gb_per_s"] == pytest.approx(NVLINK / 71)
    assert plan["shapes"] == 1 and plan["bins"] < 100


@pytest.mark.parametrize(("count", "planes"), [(2, 1), (2, 4), (20, 4)])
def test_racks_are_bound_by_their_nics(tmp_path, count, planes):
    plan = summary(tmp_path, racks(tmp_path, 18 * count, "--planes", planes), "all-to-all")
    rate = pytest.approx(PORT / (72 * (count - 1)))
    assert (plan["rate_gb_per_s"], plan["upper_bound_gb_per_s"]) == (rate, rate)
    assert plan["shapes"] == count


@pytest.mark.parametrize(
    ("pattern", "options", "rate"),
    [
        ("pair:0,4", [], NVLINK),
        ("pair:0,72", [], 4 * PORT),
        ("pair:0,4", ["--without", "h1/gpu0,nvlink:0"], 4 * PORT),
    ],
)
def test_a_pair_takes_nvlink_or_the_nics_of_its_hosts_and_never_both(
    tmp_path, pattern, options, rate
):
    plan = summary(tmp_path, racks(tmp_path, 36), pattern, *options)
    assert plan["rate_gb_per_s"] == plan["upper_bound_gb_per_s"] == pytest.approx(rate)


def random_domains(seed):
    """Hosts in up to two domains, or in none. Joined networks make it be planned whole."""
    chance, builder = random.Random(seed), machines.Builder()
    networks = [builder.add(None, f"net{i}", "network") for i in range(chance.randint(1, 2))]
    if len(networks) > 1 and chance.random() < 0.5:
        builder.join(*networks, "network", 10)
    domains = [builder.add(None, f"rack{i}", "nvswitch", spans_hosts=True) for i in range(2)]
    models, domain_of = [chance.random() for _ in range(2)], {}
    for host in range(chance.randint(2, 4)):
        model = random.Random(chance.choice(models))
        add_random_host(builder, model, f"h{host}", networks, model.randint(1, 3))
        domain = domains[0] if host < 2 else chance.choice([*domains, None])
        for gpu in vertices_of(builder.graph, "gpu"):
            if domain and gpu["host"] == f"h{host}":
                domain_of[gpu["id"]] = domain
                builder.join(gpu["id"], domain, "nvlink", model.choice([20, 100]))
    return builder.graph, domain_of


def is_across(domain_of, a, b):
    return domain_of.get(a, a) == domain_of.get(b, b) and a.split("/")[0] != b.split("/")[0]


def best_rate(graph, domain_of, demand):
    """Each host gets a switch of its own, whose edges the pairs across a domain load."""
    graph = copy.deepcopy(graph)
    switches = {gpu: gpu.split("/")[0] + "/rack" for gpu in domain_of}
    graph["vertices"] += [{"id": name, "kind": "nvswitch"} for name in set(switches.values())]
    for edge in graph["edges"]:
        for near, far in (("from", "to"), ("to", "from")):
            if edge[far] == domain_of.get(edge[near]):
                edge[far] = switches[edge[near]]
    # The programme lets no hop over the network end in the host where it began.
    for vertex in graph["vertices"]:
        vertex["host"] = domain_of.get(f"{vertex.get('host')}/gpu0", vertex.get("host"))
    free = {pair: amount for pair, amount in demand.items() if not is_across(domain_of, *pair)}
    programme = Programme(graph, endpoints_of(graph), free)
    programme.balance.add("keeps the matrix from being empty", 0, 0)
    edges = {(edge["from"], edge["to"]): i for i, edge in enumerate(graph["edges"])}
    for a, b in demand.keys() - free.keys():
        for ends in ((a, switches[a]), (switches[b], b)):
            programme.loads.add(edges[ends], 0, demand[a, b])
    return programme.best_rate()


@pytest.mark.parametrize("seed", repeats(15))
def test_domains_reach_the_optimum_with_hops_across_them_as_whole_paths(tmp_path, seed):
    graph, domain_of = random_domains(seed)
    gpus = endpoints_of(graph)
    pattern = random_pattern(seed, len(gpus))
    demand = demand_of(pattern, len(gpus))
    plan = make_plan(tmp_path, graph, pattern)
    best = best_rate(graph, domain_of, {(gpus[a], gpus[b]): v for (a, b), v in demand.items()})
    assert plan["rate_gb_per_s"] == pytest.approx(best, rel=1e-4)
    assert plan["upper_bound_gb_per_s"] == pytest.approx(best, rel=1e-4)
    loads = check_flows(graph, plan, demand)
    for path in (flow["path"] for flow in plan["flows"]):
        stops = [vertex for vertex in path if vertex in gpus]
        if any(is_across(domain_of, a, b) for a, b in pairwise(stops)):
            assert path == [path[0], domain_of[path[0]], path[-1]]
        assert len(path) == 3 or not is_across(domain_of, path[0], path[-1])
    loaded = mgi_json("plan", "--load", tmp_path / "plan.json", "--flows")
    assert check_flows(graph, loaded, demand) == pytest.approx(dict(loads))


def test_a_stored_plan_with_a_relay_across_a_domain_is_refused(tmp_path):
    builder = machines.Builder()
    switch = builder.add("h0", "nvswitch0", "nvswitch")
    gpus = [builder.add(host, name, "gpu") for host, name in ["ax", "ay", "bz"]]
    builder.join(gpus[0], gpus[1], "nvlink", 50)
    for gpu, rate in zip(gpus, [10, 100, 100], strict=True):
        builder.join(gpu, switch, "nvlink", rate)
    assert make_plan(tmp_path, builder.graph, "pair:0,2")["rate_gb_per_s"] == 60
    stored = json.loads((tmp_path / "plan.json").read_text())
    stored["topology"]["vertices"][0]["spans_hosts"] = True
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    assert "cannot have a relay" in mgi("plan", "--load", tmp_path / "plan.json", status=1).stderr
    assert make_plan(tmp_path, stored["topology"], "pair:0,2")["rate_gb_per_s"] == 10

"""Plans against independent solvers, on seeded random graphs and on real machines."""

import json
import random

import pytest
from planning import machines
from plans import (
    check_flows,
    check_plan,
    demand_of,
    endpoints_of,
    follow_tables,
    make_plan,
    random_cluster,
    random_gpus,
    random_pattern,
    relays,
)
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_flow
from support import REAL_TOPOLOGIES, mgi_json, repeats, shared_file, topology_of


@pytest.mark.parametrize("seed", repeats(40))
def test_gpus_alone_reach_the_optimum_over_the_fewest_hops(tmp_path, seed):
    graph = random_gpus(seed)
    plan, programme = check_plan(tmp_path, graph, random_pattern(seed, len(graph["vertices"])))
    hops = sum(flow["gb_per_s"] * len(flow["edges"]) for flow in plan["flows"])
    assert hops == pytest.approx(
        programme.fewest_hops(plan["rate_gb_per_s"] * (1 - 1e-9)), rel=1e-4
    )


@pytest.mark.parametrize("seed", repeats(15))
def test_rates_may_be_a_million_times_apart(tmp_path, seed):
    graph = random_gpus(seed, spread=5)
    check_plan(tmp_path, graph, random_pattern(seed, len(graph["vertices"])))


@pytest.mark.parametrize("seed", repeats(80))
def test_clusters_reach_the_optimum(tmp_path, seed):
    graph = random_cluster(seed, with_gpus=seed % 7 != 0)
    check_plan(tmp_path, graph, random_pattern(seed, len(endpoints_of(graph))))


@pytest.mark.parametrize("seed", repeats(30))
def test_a_pair_gets_the_maximum_flow_unless_the_relay_limit_binds(tmp_path, seed):
    graph = random_gpus(seed)
    gpus = endpoints_of(graph)[:5]  # Five have no path with over three relays.
    graph["vertices"] = graph["vertices"][:5]
    graph["edges"] = [edge for edge in graph["edges"] if {edge["from"], edge["to"]} <= set(gpus)]
    capacities = [[0] * len(gpus) for _ in gpus]
    for edge in graph["edges"]:
        edge["gb_per_s"] = round(edge["gb_per_s"])
        capacities[gpus.index(edge["from"])][gpus.index(edge["to"])] = edge["gb_per_s"]
    last = len(gpus) - 1
    plan = make_plan(tmp_path, graph, f"pair:0,{last}")
    expected = maximum_flow(csr_matrix(capacities, dtype="int32"), 0, last).flow_value
    assert plan["rate_gb_per_s"] == plan["upper_bound_gb_per_s"] == expected
    assert sum(edge["gb_per_s"] for edge in plan["bottleneck"]) == expected


@pytest.mark.parametrize("seed", repeats(2))
@pytest.mark.parametrize("density", [0.3, 1])
def test_a_mesh_too_large_for_the_exact_method_comes_close(tmp_path, seed, density):
    graph, chance = machines.perturbed(machines.full_mesh(40), seed), random.Random(seed)
    graph["edges"] = [edge for edge in graph["edges"] if chance.random() < density]
    plan, demand = make_plan(tmp_path, graph, "all-to-all"), demand_of("all-to-all", 40)
    loads = check_flows(graph, plan, demand)
    saved = json.loads((tmp_path / "plan.json").read_text())
    assert follow_tables(saved, demand) == pytest.approx(dict(loads))
    assert 0.99 < plan["rate_gb_per_s"] / plan["upper_bound_gb_per_s"] <= 1
    if density == 1:
        assert plan["rate_gb_per_s"] < plan["upper_bound_gb_per_s"] * (1 - 1e-5), "it is exact"


def test_a_path_with_four_relays_is_not_used(tmp_path):
    builder = machines.Builder()
    gpus = [builder.add("h0", f"gpu{i}", "gpu") for i in range(6)]
    for i in range(6):
        builder.join(gpus[i], gpus[(i + 1) % 6], "nvlink", 25)
    assert check_plan(tmp_path, builder.graph, "pair:0,1")[0]["rate_gb_per_s"] == 25
    assert check_plan(tmp_path, builder.graph, "pair:0,2")[0]["rate_gb_per_s"] == 50


def test_on_a_mesh_a_pair_triples_its_link_and_all_to_all_does_not_relay(tmp_path):
    graph = machines.full_mesh(4)
    gpus = endpoints_of(graph)
    pair, _ = check_plan(tmp_path, graph, "pair:0,1")
    assert (pair["rate_gb_per_s"], pair["single_path_gb_per_s"]) == (450, 150)
    every, _ = check_plan(tmp_path, graph, "all-to-all")
    assert every["rate_gb_per_s"] == 150
    assert [relays(flow, gpus) for flow in every["flows"]] == [[]] * 12


@pytest.mark.parametrize("name", REAL_TOPOLOGIES)
@pytest.mark.parametrize("gpudirect", ["off", "on"])
def test_real_machines_reach_the_optimum(tmp_path, name, gpudirect):
    path, env = shared_file(f"topologies/{name}"), {"MGI_GDR_FORCE": gpudirect}
    host = mgi_json("topo", path, env=env)
    count = len(endpoints_of(host))
    has_nic = any(vertex["kind"] == "nic" for vertex in host["vertices"])
    if count == 1 or (gpudirect == "on" and not has_nic):
        assert not has_nic
        return
    if gpudirect == "off":
        for pattern in ["all-to-all", f"pair:0,{count - 1}", "one-to-all:1"]:
            check_plan(tmp_path, host, pattern)
    if has_nic:
        cluster = mgi_json("topo", path, "--hosts", 2, env=env)
        for pattern in ["all-to-all", f"pair:1,{2 * count - 1}", "all-to-one:0"]:
            check_plan(tmp_path, cluster, pattern)


@pytest.mark.parametrize("planes", [1, 2, 4])
def test_planes_that_differ_on_every_host_are_all_used(tmp_path, planes):
    cluster = topology_of(tmp_path, machines.cube_host(), "--hosts", 2, "--planes", planes)
    check_plan(tmp_path, machines.perturbed(cluster, planes), "all-to-all")

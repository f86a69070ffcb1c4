"""`mgi plan`: its options, its report and its files."""

import json
import re

import pytest
from planning import machines
from plans import check_flows, demand_of, make_plan
from support import DATA, mgi, mgi_json, topology_of

QUAD = DATA / "quad.nccl.xml"
STORED = DATA / "stored"


def test_the_summary_names_the_bottleneck_and_the_gain():
    text = mgi("plan", QUAD, "--pattern", "pair:0,1").stdout
    assert re.search(r"Rate +331.5 GB/s", text) and "gain is 3.32x" in text
    assert "3 nvlink and 1 pcie edges" in text and "h0/gpu0 > h0/gpu1  nvlink, 100 GB/s" in text


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--pattern", "ring"],
        ["--pattern", "pair:0"],
        ["--pattern", "pair:0,-1"],
        ["--pattern", "all-to-all:1"],
        ["--pattern", "all-to-all", "--demand", "file"],
        ["--pattern", "all-to-all", "--json", "--dot"],
        ["--pattern", "all-to-all", "--hosts", "0"],
        ["--load", "plan"],
    ],
)
def test_bad_usage_is_told_apart_from_failure(words):
    assert not mgi("plan", QUAD, *words, status=2).stdout


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        ("[[0, 1], [1, 0]]", "2 rows, and there are 4 endpoints"),
        ("[[0, 1], [1]]", "demand[1] must be an array of 2"),
        ('[[0, "1"], [1, 0]]', "demand[0][1] must be a number"),
        (json.dumps([[0, 0, -1, 0]] + [[0] * 4] * 3), "demand[0][2] is -1"),
        (json.dumps([[0] * 4] * 4), "nothing to plan"),
        ("[[0, 1],", "line 1"),
        ("[[0, 1], [1, 0],\n]", "line 2, column 1: unexpected token near ']'"),
        ("[[0, 1], [1, 0]]\n[[0]]", "line 2, column 1: more text follows"),
        ("0,1\n1,0\n", "a demand is JSON"),
        ("", "the file is empty"),
    ],
)
def test_a_bad_demand_is_named_with_its_place(tmp_path, demand, message):
    (tmp_path / "demand").write_text(demand)
    assert message in mgi("plan", QUAD, "--demand", tmp_path / "demand", status=1).stderr


def test_an_endpoint_that_is_missing_or_unreachable_is_named():
    assert "endpoints are 0 to 3" in mgi("plan", QUAD, "--pattern", "pair:0,4", status=1).stderr
    error = mgi("plan", QUAD, "--pattern", "all-to-all", "--without", "h0/gpu2", status=1).stderr
    assert "unreachable" in error and "h0/gpu2" in error


def test_a_failed_edge_is_planned_around(tmp_path):
    mesh = make_plan(tmp_path, machines.full_mesh(4), "pair:0,1", "--without", "h0/gpu0,h0/gpu1")
    assert sorted(flow["path"][1] for flow in mesh["flows"]) == ["h0/gpu2", "h0/gpu3"]
    assert mesh["rate_gb_per_s"] == 300

    cluster = topology_of(tmp_path, machines.switched_host(), "--hosts", 3)
    plan = make_plan(tmp_path, cluster, "all-to-all", "--without", "h1/nic3")
    check_flows(cluster, plan, demand_of("all-to-all", 24))
    assert plan["rate_gb_per_s"] == pytest.approx(7 * 50 / (8 * 16))
    assert not any("h1/nic3" in flow["path"] for flow in plan["flows"])


def test_hosts_of_one_shape_share_their_tables(tmp_path):
    (tmp_path / "host").write_text(json.dumps(machines.switched_host()))
    few, many = (
        mgi_json("plan", tmp_path / "host", "--hosts", hosts, "--pattern", "all-to-all")
        for hosts in [4, 400]
    )
    assert (many["endpoints"], many["shapes"], many["bins"]) == (3200, 1, few["bins"])
    assert many["rate_gb_per_s"] == pytest.approx(50 / (8 * 399))


def test_planning_obeys_the_time_limit():
    graph = json.dumps(machines.perturbed(machines.full_mesh(100), 0))
    limit = {"MGI_TIMEOUT_MS": "1"}
    result = mgi("plan", "-", "--pattern", "all-to-all", input=graph, env=limit, status=1)
    assert "MGI_TIMEOUT_MS" in result.stderr


def test_a_fence_a_comment_or_a_decimal_point_changes_nothing(tmp_path):
    def pasted(text):
        (tmp_path / "paste").write_text(f"```json\n// Ours\n{text}\n```\n")
        return tmp_path / "paste"

    plan = STORED / "plan-v1-matrix.json"
    text = plan.read_text().replace('"version": 1', '"version": 1.0')
    assert mgi_json("plan", "--load", pasted(text)) == mgi_json("plan", "--load", plan)
    demand = pasted(json.dumps([[0, 1, 0, 0]] + [[0] * 4] * 3))
    assert mgi_json("plan", QUAD, "--demand", demand)["rate_gb_per_s"] == pytest.approx(331.508)


def row(at, hops_left, to_next, edge):
    bins = [{"next": to_next, "weight": 1, "edges": [edge]}]
    return {"at": at, "to": 1, "hops_left": hops_left, "bins": bins}


DAMAGE = {
    "version": (lambda plan: plan.update(version=2), "version"),
    "rate": (lambda plan: plan.update(rate_gb_per_s=99), "the tables deliver 57.877"),
    "bound": (lambda plan: plan.update(upper_bound_gb_per_s=1), "below the plan's own rate"),
    "topology": (lambda plan: plan["topology"]["edges"][1].update(to="x"), "topology: edges[1]"),
    "dead end": (lambda plan: plan["tables"].pop(3), "no row at h0/gpu2, with 3 hops left"),
    "loop": (lambda plan: plan["tables"].append(row(2, 3, 0, 6)), "loop through h0/gpu0"),
    "wrong edge": (lambda plan: plan["tables"].append(row(2, 3, 0, 1)), "tables[7]: bins[0]"),
    "failed edge": (lambda plan: plan["tables"].append(row(0, 4, 1, 0)), "no hop that can run"),
    "no such edge": (lambda plan: plan["tables"].append(row(2, 3, 0, 999)), "tables[7]: bins[0]"),
    "weight": (lambda plan: plan["tables"][0]["bins"][1].update(weight=-1), '"weight" is -1'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_plan_is_refused(tmp_path, damage):
    edit, message = DAMAGE[damage]
    plan = json.loads((STORED / "plan-v1-matrix.json").read_text())
    edit(plan)
    (tmp_path / "plan").write_text(json.dumps(plan))
    assert message in mgi("plan", "--load", tmp_path / "plan", status=1).stderr


def test_a_failure_leaves_the_saved_plan_alone(tmp_path):
    (tmp_path / "plan").write_text("old")
    mgi("plan", QUAD, "--pattern", "pair:0,9", "--out", tmp_path / "plan", status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    nowhere = tmp_path / "missing/plan"
    assert (
        "missing" in mgi("plan", QUAD, "--pattern", "pair:0,1", "--out", nowhere, status=1).stderr
    )

"""Files that a release stored open whole."""

import json

import pytest
from plans import check_flows, demand_of
from support import DATA, mgi_json

STORED = DATA / "stored"


def read(path):
    return json.loads(path.read_text())


def test_the_files_are_still_those_of_the_release(release):
    paths = list((release / "tests/data/stored").iterdir())
    assert paths and all((STORED / path.name).read_bytes() == path.read_bytes() for path in paths)


def test_a_topology_is_written_back_as_it_was():
    assert mgi_json("topo", STORED / "topology-v1.json") == read(STORED / "topology-v1.json")


@pytest.mark.parametrize(
    ("name", "rate"), [("plan-v1-shared.json", 50 / 32), ("plan-v1-matrix.json", 57.877)]
)
def test_a_plan_is_written_back_as_it_was(name, rate, tmp_path):
    plan = mgi_json("plan", "--load", STORED / name, "--out", tmp_path / name, "--flows")
    assert plan["rate_gb_per_s"] == rate
    assert read(tmp_path / name) == read(STORED / name)


def test_a_plans_flows_still_fit_its_topology():
    plan = mgi_json("plan", "--load", STORED / "plan-v1-shared.json", "--flows")
    check_flows(read(STORED / "topology-v1.json"), plan, demand_of("all-to-all", 12))

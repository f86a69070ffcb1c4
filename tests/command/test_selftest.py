"""`mgi selftest`, and the scenarios of `mgi bench` that are there for it."""

import re

import pytest
from hosts import TOKEN, finish
from support import DATA, mgi, mgi_json, need

BRIEF = ["selftest", "--bytes", "1MiB"]
WAYS = ["directly", "copy engine"]
LOOPBACK = {"MGI_NETWORK_IFACES": "lo"}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_check_runs_over_the_transport_that_it_names(device):
    need(device)
    report = mgi_json(*BRIEF, "--device", device, env=LOOPBACK | {"MGI_TOKEN": TOKEN})
    checks = {check["name"]: check for check in report["checks"]}
    assert report["verified"] and report["info"]["version"] and report["topology"]["vertices"]
    assert report["settings"]["MGI_TOKEN"] == "(hidden)"
    assert checks["rows over ipc"]["outcome"] == ("passed" if device == "cuda" else "skipped")
    assert checks["pairs, copy engine"]["outcome"] == checks["rows over ipc"]["outcome"]
    if device == "cuda":
        stored, copied = (checks[f"pairs, {way}"]["result"]["pairs"] for way in WAYS)
        assert [pair["stores_gb_per_s"] for pair in copied] == [pair["gb_per_s"] for pair in stored]
        assert {path["name"] for pair in copied for path in pair["paths"]} == {"copy engine"}
    for transport in ["shm", "ucx", "tcp"]:
        assert checks[f"tables over {transport}"]["result"]["processes"] > 1
        paths = checks[f"rows over {transport}"]["result"]["paths"]
        assert {path["transport"] for path in paths if path["src"] != path["dst"]} == {transport}


def test_a_failure_is_reported_with_its_cause_and_its_command():
    settings = {"MGI_BUDGET_BYTES": 4096, "MGI_TRANSPORTS": "host", "MGI_TOKEN": TOKEN}
    text = mgi(*BRIEF, "--device", "cpu", env=LOOPBACK | settings, status=1).stdout
    assert re.search(
        r"FAILED +rows +it ended with exit status 1\n +mgi bench exch.*\n.*budget", text
    )
    assert re.search(r"skipped +rows over tcp .*MGI_TRANSPORTS", text)
    assert re.search(r"\n[1-9]\d* passed, [1-9]\d* failed, 17 skipped\n$", text)
    assert "MGI_BUDGET_BYTES=4096" in text and TOKEN not in text


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("scenario", ["tables", "spill"])
def test_operators_on_strings_and_nulls_spill_only_when_asked(device, scenario):
    need(device)
    options = ["--device", device, "--endpoints", 2, "--bytes", "8MiB", "--repeat", 1]
    result = mgi_json("bench", scenario, *options)
    assert result["verified"] and result["rows"] == (8 << 20) // 36
    assert (result["spilled_bytes"] > 0) == (scenario == "spill")


def test_pairs_times_the_relays_of_every_pair():
    topology = ["--topology", DATA / "quad.smi.txt", "--scheduler", "weighted"]
    result = mgi_json("bench", "pairs", "--device", "cpu", "--bytes", "4MiB", *topology)
    pairs = [(pair["src"], pair["dst"]) for pair in result["pairs"]]
    assert result["verified"] and pairs == [(s, d) for s in range(4) for d in range(4) if s != d]
    for pair in result["pairs"]:
        assert sum(path["bytes"] for path in pair["paths"]) == 4 << 20
        assert any(path["kind"] == "relay" and path["bytes"] for path in pair["paths"])


def test_pairs_of_a_large_group_are_those_of_endpoint_0_and_of_neighbours(here):
    options = ["--device", "cpu", "--endpoints", 17, "--bytes", 4096, "--repeat", 1]
    text = finish(here.start("bench", "pairs", *options))
    assert len(re.findall(r"\d to \d+ .*GB/s\n", text)) == 2 * 16 + 2 * 15

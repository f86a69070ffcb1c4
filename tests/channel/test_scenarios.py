"""`mgi bench` on several paths of one host, and the ways to see them."""

import json
from collections import Counter
from pathlib import Path

import pytest
from hosts import result_of, start_job
from support import BINARY, DATA, mgi, mgi_json, need

QUAD = ["--topology", DATA / "quad.smi.txt"]
BYTES = {"cpu": 12 << 20, "cuda": 3 << 29}
PAIRS = {
    "p2p": {(0, 1)},
    "chain": {(0, 1), (1, 2), (2, 3)},
    "one-to-many": {(0, 1), (0, 2), (0, 3)},
    "one-to-many --broadcast": {(0, 1), (0, 2), (0, 3)},
    "many-to-one": {(1, 0), (2, 0), (3, 0)},
}


def bench(scenario, *options, device="cpu", **keywords):
    need(device)
    common = ["--device", device, "--bytes", BYTES[device], "--row-bytes", 256, "--repeat", 1]
    result = mgi_json("bench", *scenario.split(), *common, *options, **keywords)
    assert result["verified"]
    return result


def bytes_by(key, result):
    totals = Counter()
    for path in result["paths"]:
        totals[key(path)] += path["bytes"]
    return +totals


def kinds_of(result):
    return set(bytes_by(lambda path: path["kind"], result))


@pytest.mark.parametrize("device", BYTES)
@pytest.mark.parametrize("scenario", PAIRS)
def test_a_scenario_moves_the_same_rows_on_one_path_or_several(scenario, device):
    several = bench(scenario, *QUAD, device=device)
    direct = bench(scenario, *QUAD, "--paths", "direct", device=device)
    assert kinds_of(direct) == {"direct"} < kinds_of(several)
    for result in several, direct:
        by_pair = bytes_by(lambda path: (path["src"], path["dst"]), result)
        assert set(by_pair) == PAIRS[scenario]
        assert by_pair.total() == BYTES[device] * (3 if "broadcast" in scenario else 1)


def test_processes_with_no_part_in_the_transfer_relay(here):
    command = ["bench", "p2p", "--device", "cpu", "--bytes", "8MiB", *QUAD, "--json"]
    result = result_of(start_job([here] * 4, command))
    assert result["verified"] and kinds_of(result) == {"direct", "relay", "bounce"}
    assert {path["transport"] for path in result["paths"]} == {"shm"}


def test_a_saved_plan_runs(tmp_path):
    without = ["--without", "h0/gpu0,h0/gpu2"]
    mgi("plan", QUAD[1], "--pattern", "pair:0,1", *without, "--out", tmp_path / "plan")
    result = bench("p2p", "--endpoints", 4, "--plan", tmp_path / "plan")
    names = set(bytes_by(lambda path: path["name"], result))
    assert "via 3" in names and "via 2" not in names
    refused = mgi("bench", "p2p", "--endpoints", 3, "--plan", tmp_path / "plan", status=1)
    assert "the plan does not suit this group" in refused.stderr


def test_emulation_is_labelled_and_never_outruns_the_plan():
    planned = mgi_json("plan", QUAD[1], "--pattern", "pair:0,1")["rate_gb_per_s"] / 30000
    result = bench("p2p", *QUAD, "--emulate", 30000, "--bytes", "6MiB")
    assert result["emulated"] and result["gb_per_s"] < 1.01 * planned
    assert 0 < sum(path["stall_seconds"] for path in result["paths"]) < 2 * result["seconds"]
    assert not bench("p2p", *QUAD)["emulated"]
    text = mgi("bench", "p2p", *QUAD, "--emulate", 1000, "--bytes", "1MiB", "--device", "cpu")
    assert "emulated" in text.stdout
    assert "no links to emulate" in mgi("bench", "p2p", "--emulate", 10, status=1).stderr


def test_a_timeline_has_each_transfer_and_the_rate_of_each_path(tmp_path):
    result = bench("p2p", *QUAD, "--emulate", 4000, "--timeline", tmp_path / "timeline")
    events = json.loads((tmp_path / "timeline").read_text())
    assert sum(event["ph"] == "X" and event["dur"] > 0 for event in events) == 2
    rates = [event["args"] for event in events if event["ph"] == "C"]
    for path in result["paths"]:
        assert max(rate[path["name"]] for rate in rates) > 0


def test_a_profiler_sees_a_range_for_the_channel_and_each_transfer():
    if not (profiler := Path(BINARY).parents[1] / "tests/libstand_in_nvtx.so").exists():
        pytest.skip("the build has no NVTX, which comes with the CUDA toolkit")
    command = ["bench", "p2p", "--device", "cpu", "--bytes", "1MiB", "--repeat", 1]
    assert mgi(*command, env={"NVTX_INJECTION64_PATH": profiler}).stderr.splitlines() == [
        line
        for i, name in enumerate(["mgi_channel_create", "MGI transfer", "MGI transfer"], 1)
        for line in [f"start {i} {name}", f"end {i}"]
    ]


@pytest.mark.parametrize("row_bytes", [16, "variable"])
def test_nic_direct_runs_or_says_why_not(here, row_bytes):
    need("cuda")
    command = ["bench", "exchange", "--device", "cuda", "--bytes", "64MiB", "--repeat", 1, "--json"]
    reasons = {}
    for setting in ["off", "auto", "on"]:
        settings = {"MGI_TRANSPORTS": "ucx", "MGI_NIC_DIRECT": setting}
        result = result_of(start_job([here] * 2, [*command, "--row-bytes", row_bytes], **settings))
        assert result["verified"]
        (reasons[setting],) = {p["why_staged"] for p in result["paths"] if p["kind"] == "rail"}
    assert "is off" in reasons["off"] and "no GPUDirect" in reasons["auto"]
    if reasons["on"]:
        assert "no CUDA module" in reasons["on"]
        pytest.skip(f"NIC-direct fell back: {reasons['on']}")


@pytest.mark.parametrize("device", BYTES)
@pytest.mark.parametrize(
    ("scenario", "options", "strategy"),
    [
        ("groupby", ["--keys", 100], "pre-aggregate"),
        ("groupby", ["--keys", 10**6], "shuffle"),
        ("join", ["--keys", 100], "broadcast"),
        ("join", ["--skew", 1.2], "shuffle"),
    ],
)
def test_an_operator_is_timed_on_every_path(scenario, options, strategy, device):
    need(device)
    common = ["--device", device, "--bytes", "8MiB", "--repeat", 1, *QUAD]
    result = mgi_json("bench", scenario, *common, *options)
    assert result["verified"] and result["strategy"] == strategy
    assert len(bytes_by(lambda path: (path["src"], path["dst"]), result)) == 12
    sent = sum(path["bytes"] for path in result["paths"])
    assert sent == pytest.approx(result["remote_gb_per_s"] * result["seconds"] * 1e9, 1e-3)
    assert (sent > 2 << 20) == (strategy == "shuffle")


def test_processes_time_an_operator_together(here):
    command = ["bench", "join", "--device", "cpu", "--bytes", "2MiB", "--json"]
    result = result_of(start_job([here] * 2, command))
    assert result["verified"] and len(result["paths"]) == 2


def test_an_operator_on_emulated_links_is_labelled():
    command = ["bench", "groupby", "--device", "cpu", "--bytes", "1MiB", "--repeat", 1, *QUAD]
    assert mgi_json(*command)["emulated"] == 0
    assert mgi_json(*command, "--emulate", 1000)["emulated"] == 1000
    assert "emulated" in mgi(*command, "--emulate", 1000).stdout

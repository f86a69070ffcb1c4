"""Spin searches every state of the models in tests/model, and finds each fault put into them."""

import re
import shutil
import subprocess

import pytest
from support import ROOT

WRONG, STUCK = "assertion violated", "invalid end state"


def search(folder, model, definitions):
    if not (shutil.which("spin") and shutil.which("gcc")):
        pytest.skip("it needs spin and gcc")
    defined = [f"-D{name}" for name in definitions.split()]
    steps = [
        ["spin", *defined, "-a", shutil.copy(ROOT / f"tests/model/{model}.pml", folder)],
        ["gcc", "-w", "-DSAFETY", "-o", "pan", "pan.c"],
        ["./pan", "-n", "-w22"],
    ]
    return [subprocess.check_output(step, cwd=folder, text=True, timeout=300) for step in steps][-1]


@pytest.mark.parametrize(
    ("model", "definitions"),
    [("ring", "RELAYS=0"), ("ring", "RELAYS=1"), ("ring", "RELAYS=2"), ("cycle", "")],
)
def test_no_state_is_wrong_or_stuck(tmp_path, model, definitions):
    report = search(tmp_path, model, definitions)
    assert re.search(r"errors: 0$", report, re.MULTILINE), report
    assert "not completed" not in report and "depth too small" not in report


@pytest.mark.parametrize(
    ("model", "definitions", "finding"),
    [
        ("ring", "RELAYS=0 STAMPS_BEFORE_WRITING", WRONG),
        ("ring", "RELAYS=0 RETURNS_BEFORE_READING", WRONG),
        ("ring", "RELAYS=0 CREDIT_OFF_BY_ONE", f"{WRONG}|{STUCK}"),
        ("ring", "RELAYS=0 ENDS_BEFORE_JOIN", STUCK),
        ("ring", "RELAYS=0 IGNORES_CANCEL", STUCK),
        ("ring", "RELAYS=1 END_HAS_NO_COUNT", WRONG),
        ("ring", "RELAYS=1 RELAY_READS_STAMP_AGAIN", WRONG),
        ("cycle", "HOPS_SHARE_A_RING", STUCK),
        ("cycle", "SENDS_BEFORE_RECEIVING", STUCK),
    ],
)
def test_a_fault_is_found(tmp_path, model, definitions, finding):
    assert re.search(f"^pan:1: ({finding})", search(tmp_path, model, definitions), re.MULTILINE)

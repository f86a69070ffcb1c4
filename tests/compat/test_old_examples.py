"""A release's examples, built with its own headers and with today's, run on today's library."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import BINARY, ROOT, mgi, need

LIBRARIES = Path(BINARY).parents[1] / "lib"
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def is_gauge_invariant(output):
    result = json.loads(output)
    return 0.3 < result["random"] < 0.9 and abs(result["transformed"] - result["random"]) < 1e-12


def says(words):
    return lambda output: words in output


# Each example's number of processes, and a check of its output. All of them verify their results.
EXAMPLES = {
    "sum_by_key": (1, says("is right")),
    "tutorial/count": (2, says("their sum is right")),
    "lattice/heat": (2, says("is right")),
    "lattice/plaquette": (2, is_gauge_invariant),
    "remote_table": (3, says("right")),
    "work_queue": (3, says("right")),
}


@pytest.fixture(params=["its own headers", "today's headers"])
def headers(request, release):
    return (release if request.param == "its own headers" else ROOT) / "include"


def build(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def link_flags(headers):
    return [f"-I{headers}", f"-L{LIBRARIES}", "-lmgi", "-lm", "-Xlinker", f"-rpath={LIBRARIES}"]


def check_run(example, program):
    processes, is_right = EXAMPLES[example]
    output = mgi("run", "-n", processes, "--", program, env={"MGI_NETWORK_IFACES": "lo"}).stdout
    assert is_right(output), output


def test_every_program_of_the_release_is_listed(release):
    folder = release / "examples"
    programs = [path for path in folder.rglob("*.c*") if "int main(" in path.read_text()]
    assert {str(path.relative_to(folder).with_suffix("")) for path in programs} == set(EXAMPLES)


@pytest.mark.parametrize("example", EXAMPLES)
def test_on_cpus(release, headers, example, tmp_path):
    source, program = release / f"examples/{example}.c", tmp_path / "program"
    build("cc", "-O2", "-Wall", "-Wextra", "-Werror", source, "-o", program, *link_flags(headers))
    check_run(example, program)


@pytest.mark.parametrize("example", list(EXAMPLES)[:4])
def test_on_gpus(release, headers, example, tmp_path):
    """Without a GPU the example is still built and linked, and only the run is skipped."""
    if not NVCC:
        pytest.skip("there is no nvcc")
    source, program = release / f"examples/{example}.cu", tmp_path / "program"
    build(NVCC, "-std=c++17", "-arch=compute_75", source, "-o", program, *link_flags(headers))
    need("cuda")
    check_run(example, program)


def test_the_tpch_plans_link(release, headers, tmp_path):
    """They are a library, whose program is `mgi tpch`."""
    sources = (release / "examples/tpch").glob("*.c")
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,--no-undefined"]
    build("cc", *flags, *sources, "-o", tmp_path / "plans.so", *link_flags(headers))

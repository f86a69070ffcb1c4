"""Files that are too large or too strange are refused in little memory, and real ones open."""

import json
import resource
import shutil
import subprocess

import pytest
from support import DATA, as_user, environment, mgi, public_folder, skip_under_qemu

MIB = 1 << 20
TOPO, LOAD, DEMAND = ["topo"], ["plan", "--load"], ["plan", "quad.nccl.xml", "--demand"]
GRAPH = '{"format": "mgi-topology", "version": 1, '
PLAN = (DATA / "stored/plan-v1-matrix.json").read_text()


@pytest.fixture(scope="module")
def folder():
    """Has the command and its inputs, where any user can read them."""
    with public_folder() as path:
        shutil.copy(DATA / "quad.nccl.xml", path)
        yield path


def run_bounded(folder, words, text=None, memory=200 * MIB, env=None, **options):
    """Runs as a user who is not root. Sanitizers reserve terabytes, so they get no bound."""
    skip_under_qemu("the emulator alone exceeds the bound on memory")
    if text is not None:
        (folder / "input").write_text(text)
        (folder / "input").chmod(0o644)
        words = [*words, "input"]
    program = (folder / "mgi").read_bytes()
    if b"__asan_init" not in program and b"__tsan_init" not in program:
        options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    return subprocess.run(
        ["./mgi", *words],
        cwd=folder,
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
        **as_user(),
    )


def many(item, size=30 * MIB):
    return ",".join([item] * (size // (len(item) + 1)))


def numbered(pattern, count):
    return "".join(pattern % i for i in range(count))


STRANGE = {
    "vertices": (TOPO, lambda: f'{GRAPH}"edges": [], "vertices": [{many("{}")}]}}', "most 1048576"),
    "edges": (
        TOPO,
        lambda: (
            f'{GRAPH}"vertices": [{{"id": "a", "kind": "gpu"}}], "edges": [{many("{}", 9 * MIB)}]}}'
        ),
        'edges[0]: "kind" is missing',
    ),
    "one vertex": (
        TOPO,
        lambda: f'{GRAPH}"edges": [], "vertices": [{{"slices": [{many("{}")}]}}]}}',
        "at most 262144 values",
    ),
    "members": (TOPO, lambda: GRAPH + numbered('"%d":{},', 2 * MIB) + '"a":0}', "262144 values"),
    "another JSON": (TOPO, lambda: f'{{"rows": [{many("{}")}]}}', "must be 'mgi-topology'"),
    "a cut array": (TOPO, lambda: f'{GRAPH}"vertices": [{many("{}")}', "truncated"),
    "a string": (TOPO, lambda: f'{GRAPH}"a": "{"x" * 60 * MIB}"}}', "16 MiB"),
    "depth": (TOPO, lambda: f'{GRAPH}"a": {"[" * MIB}', "nested at most 64 deep"),
    "text": (TOPO, lambda: "GPU0 GPU1\n" * 2 * MIB, "limit of 16 MiB"),
    "elements": (TOPO, lambda: f"<system>{'<a/>' * 3 * MIB}</system>", "at most 262144 elements"),
    "attributes": (TOPO, lambda: "<system" + numbered(' a%x=""', 1500000) + "/>", "256 KiB"),
    "a matrix": (
        TOPO,
        lambda: (
            f'<topology><distances2 type="NUMANode" nbobjs="2"><indexes>{"0 " * 7 * MIB}'
            "</indexes></distances2></topology>"
        ),
        "more numbers in <indexes>",
    ),
    "tables": (LOAD, lambda: PLAN.replace('"tables": [', f'"tables": [{many("{}")},'), "tables[0]"),
    "endpoints": (LOAD, lambda: PLAN.replace("[0, 1, 2, 3]", f"[{many('0')}]"), "most 4194304"),
    "rows": (DEMAND, lambda: f"[{many('[]')}]", "1 to 1024 rows"),
    "one row": (DEMAND, lambda: f"[[{many('0')}]]", "at most 262144 values"),
}


@pytest.mark.parametrize("kind", STRANGE)
def test_a_strange_file_is_refused_in_little_memory(folder, kind):
    words, make, message = STRANGE[kind]
    result = run_bounded(folder, words, make())
    assert result.returncode == 1 and message in result.stderr, result.stderr


@pytest.mark.parametrize(("words", "limit"), [(TOPO, 16), (LOAD, 1), (DEMAND, 1)])
def test_an_endless_device_is_refused(folder, words, limit):
    assert f"limit of {limit} MiB" in run_bounded(folder, [*words, "/dev/zero"]).stderr


def test_an_endless_token_file_is_refused(folder):
    result = run_bounded(folder, ["status"], env={"MGI_TOKEN_FILE": "/dev/zero"})
    assert "MGI_TOKEN_FILE: /dev/zero is larger than the limit of 1 MiB" in result.stderr


@pytest.mark.parametrize(("words", "limit"), [(TOPO, 256), (LOAD, 256), (DEMAND, 64)])
def test_a_file_past_its_limit_is_refused_unread(folder, words, limit):
    with (folder / "sparse").open("w") as file:
        file.write('[{"a": ')
        file.truncate(limit * MIB + 1)
    (folder / "sparse").chmod(0o644)
    assert f"limit of {limit} MiB" in run_bounded(folder, [*words, "sparse"]).stderr


def test_a_large_cluster_and_its_plan_open_in_little_memory(folder):
    options = [DATA / "quad.nccl.xml", "--hosts", 5000]
    graph = mgi("topo", *options, "--json").stdout
    assert len(graph) > 16 * MIB
    assert "5000 hosts, 20000 GPUs" in run_bounded(folder, TOPO, graph).stdout
    made = mgi("plan", *options, "--pattern", "all-to-all", "--out", folder / "plan").stdout
    assert run_bounded(folder, LOAD, (folder / "plan").read_text()).stdout == made


def test_the_largest_demand_is_read(folder):
    demand = "[" + ",".join([json.dumps([1 / 3] * 1024, indent=8)] * 1024) + "]"
    assert "1024 rows, and there are 4 endpoints" in run_bounded(folder, DEMAND, demand).stderr

"""Real kernels on the path between hosts of an NVLink domain: one GPU, with a stand-in for IMEX."""

import json
import os
from pathlib import Path

import pytest
from hosts import result_of, transports_of
from support import BINARY, DATA, mgi, need
from test_processes import BRIEF, make_table, parts_from_one_process, parts_of

STAND_IN = Path(BINARY).parents[1] / "tests/libstand_in_imex.so"
SETTINGS = {"MGI_TOPO_FILE": DATA / "domains.json", "LD_PRELOAD": STAND_IN}


@pytest.fixture(autouse=True)
def stand_in():
    need("cuda")
    if not STAND_IN.exists():
        pytest.skip("the stand-in for IMEX is not built")


def run_on(here, hosts, *command):
    job = SETTINGS | {"MGI_JOB": f"fabric-{os.getpid()}", "MGI_SIZE": len(hosts)}
    return result_of(
        [here.start(*command, MGI_RANK=i, MGI_HOST=host, **job) for i, host in enumerate(hosts)]
    )


def test_rows_and_long_records_cross_a_domain_beside_ipc_and_the_network(tmp_path, here):
    result = run_on(here, "aabc", *BRIEF, "--device", "cuda")
    assert result["verified"]
    assert [transports_of(result)[0, to] for to in (1, 2, 3)] == ["ipc", "fabric", "tcp"]

    table = make_table(tmp_path / "table", longest=900_000)
    options = ["--key", 1, "--device", "cuda", "--out", tmp_path / "parts", "--json"]
    run_on(here, "abc", "shuffle", table, *options)
    assert parts_of(tmp_path / "parts") == parts_from_one_process(tmp_path, table, 3)


def test_halos_cross_a_domain_by_stores():
    on_own_host = ["sh", "-c", 'MGI_HOST=$(echo $MGI_RANK | tr 01 ab) exec "$@"', "-"]
    model = [Path(BINARY).with_name("halo_model"), "cuda", 2, 2200, 4]
    settings = SETTINGS | {"MGI_NETWORK_IFACES": "lo"}
    result = mgi("run", "-n", 2, "--", *on_own_host, *model, env=settings)
    assert "stores fabric" in json.loads(result.stdout)["ways"]

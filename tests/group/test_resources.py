"""Limits on descriptors and on processor time."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hosts import ENDLESS, eventually, is_exchanging, start_job
from network import scale
from support import BINARY, as_user, environment, public_folder

STAND_IN = Path(BINARY).parents[1] / "lib/libstand_in_affinity.so"
WORKLOADS = {"rows": "exchange --bytes 64KiB", "messages": "halo --extent 2"}


@pytest.fixture(scope="module")
def public_binary():
    with public_folder() as folder:
        yield folder / "mgi"


def start_with_limit(here, binary, workload, transport, limit, limited):
    """A rank that waited for one of the time-outs would outlast the test's."""
    bench = [binary, "bench", *WORKLOADS[workload].split(), "--device", "cpu", "--repeat", "1"]
    job = {"MGI_JOB": f"limit-{os.getpid()}-{limit}", "MGI_SIZE": 4, "MGI_NETWORK_IFACES": "lo"}
    job |= {"MGI_TRANSPORTS": transport, "MGI_HEARTBEAT_MS": 600000, "MGI_JOIN_MS": 600000}
    options = {"cwd": "/", "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    for rank in range(4):
        command = ["prlimit", f"--nofile={limit}", *bench] if rank == limited else bench
        env = environment(job | {"MGI_RANK": rank})
        here.processes.append(subprocess.Popen(command, env=env, **options, **as_user()))
    return list(here.processes)


@pytest.mark.parametrize("limited", [0, 2])
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_every_limit_on_descriptors_is_enough_or_named(
    here, public_binary, workload, transport, limited
):
    for limit in range(6, 200, max(1, round(2 / float(os.environ.get("SEED_FACTOR", 1))))):
        ranks = start_with_limit(here, public_binary, workload, transport, limit, limited)
        errors = ranks[limited].communicate(timeout=30)[1]
        if ranks[limited].returncode == 0:
            assert limit > 12 and not errors
            return
        assert f"`ulimit -n` at {limit};" in errors and "firewall" not in errors
        # Others cannot learn of a rank that had too few to reach the controller.
        if limit >= (28 if limited == 0 else 20):
            for rank in set(ranks) - {ranks[limited]}:
                errors = rank.communicate(timeout=30)[1]
                assert f"`ulimit -n` at {limit};" in errors and "firewall" not in errors
        here.end_all()
    pytest.fail("no limit was enough")


def test_a_controller_without_descriptors_tells_the_jobs_that_wait(public_binary, here):
    controller = subprocess.Popen(
        [public_binary, "controller", "-p", "0", "--json"],
        env=environment(here.settings),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        **as_user(),
    )
    here.processes.append(controller)
    address = json.loads(controller.stdout.readline())["address"]
    limit = len(os.listdir(f"/proc/{controller.pid}/fd")) + 2
    subprocess.run(
        ["prlimit", f"--pid={controller.pid}", f"--nofile={limit}"], check=True, **as_user()
    )
    for rank in start_job([here] * 3, ENDLESS, MGI_CONTROLLER=address, MGI_JOIN_MS="forever"):
        assert f"`ulimit -n` at {limit};" in rank.communicate(timeout=30)[1]


def is_sanitized():
    return b"san.so" in Path(BINARY).read_bytes()


@pytest.mark.parametrize(("transport", "ranks"), [("shm", 32), ("tcp", 12)])
def test_only_an_endpoints_own_threads_grow_with_the_objects(transport, ranks):
    held = scale.measure(Path(BINARY).parent, 4 if is_sanitized() else ranks, transport, (3, 3, 4))
    assert held["all"]["threads"] <= held["one"]["threads"] + 2
    assert held["all"]["descriptors"] <= held["one"]["descriptors"] + 16


# ---- Cores ------------------------------------------------------------------------------------


@pytest.fixture
def bound():
    """Gives the settings that bind a process to some of 64 cores."""
    if is_sanitized():
        pytest.skip("a sanitizer's runtime must be loaded first")
    return lambda cores: {"LD_PRELOAD": STAND_IN, "STAND_IN_CORES": cores}


def in_cgroup(tmp_path, version, quotas):
    """The words before a command that shows it /job/step as its cgroup. `quotas` start at /."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("it needs a mount namespace, and so root")
    for path, quota in zip(["top", "top/job", "top/job/step"], quotas, strict=True):
        folder = tmp_path / path
        folder.mkdir()
        if version == 1:
            (folder / "cpu.cfs_quota_us").write_text(f"{int(quota * 50000) if quota else -1}\n")
            (folder / "cpu.cfs_period_us").write_text("50000\n")
        else:
            (folder / "cpu.max").write_text(f"{int(quota * 50000) if quota else 'max'} 50000\n")
    kind = "cgroup cgroup rw,cpuacct,cpu" if version == 1 else "cgroup2 cgroup2 rw"
    line = "3:cpuset:/other\n2:cpuacct,cpu:" if version == 1 else "0::"
    (tmp_path / "cgroup").write_text(f"{line}/pod/job/step\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:9 /pod {tmp_path}/top rw shared:4 - {kind}\n")
    script = 'for f in cgroup mountinfo; do mount -n --bind "$0/$f" /proc/$$/$f; done; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, str(tmp_path)]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("quotas", "cores"),
    [((0, 0, 0), 16), ((0, 0, 2.5), 3), ((0, 4, 6), 4), ((0.5, 0, 0), 1), ((0, 0, 40), 16)],
)
def test_cores_are_limited_by_the_least_quota(here, bound, tmp_path, version, quotas, cores):
    here.prefix = in_cgroup(tmp_path, version, quotas)
    output = here.start("info", "--json", **bound("0-15")).communicate(timeout=60)[0]
    assert re.search(r'"cores": (\d+)', output)[1] == str(cores)


def test_cached_memory_is_limited_by_the_cgroup(tmp_path):
    command = [Path(BINARY).with_name("test_host_pool"), "--limit"]
    if int(subprocess.check_output(command)) == 0:
        pytest.skip("nothing is cached under ASan")
    prefix = in_cgroup(tmp_path, 2, (0, 0, 0))
    (tmp_path / "top/job/memory.max").write_text(f"{160 << 20}\n")
    assert int(subprocess.check_output([*prefix, *command])) == 10 << 20


def count_network_threads(process):
    eventually(lambda: is_exchanging(process))
    names = []
    for name in Path(f"/proc/{process.pid}/task").glob("*/comm"):
        with suppress(OSError):
            names.append(name.read_text())
    return sum(name.startswith("mgi-stream") for name in names)


@pytest.mark.parametrize(
    ("masks", "quota", "threads"),
    [
        (["0-3", "4-7", "8-11"], 0, 4),
        (["0-11", "0-11", "0-11"], 0, 4),
        (["0-5", "0-5", "6-11"], 0, 3),
        (["0-63", "0-63", "0-63"], 6, 2),
    ],
)
def test_network_threads_follow_each_ranks_share_of_the_cores(
    here, bound, tmp_path, masks, quota, threads
):
    if quota:
        here.prefix = in_cgroup(tmp_path, 2, (0, quota, 0))
    job = {
        "MGI_JOB": f"cores-{os.getpid()}",
        "MGI_SIZE": 3,
        "MGI_TRANSPORTS": "tcp",
        "MGI_LANES": 8,
    }
    ranks = [
        here.start(*ENDLESS, MGI_RANK=rank, **job, **bound(mask)) for rank, mask in enumerate(masks)
    ]
    assert [count_network_threads(rank) for rank in ranks] == [threads] * 3

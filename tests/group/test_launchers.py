"""A process joins the job that its launcher's variables show, or says what to set."""

import json
import os
import shlex
import shutil
import time

import pytest
from hosts import BRIEF, Host, assert_one_job, eventually, finish, free_port
from support import BINARY, mgi, mgi_json

BRISK = {"MGI_JOIN_MS": 10000}
WRAPPER = ["sh", "-c", '"$@"; exit $?', "sh"]
STEP_OF_ONE = {"SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}


def words(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(
    "variables",
    [
        "RANK={rank} WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={job}",
        "PMI_RANK={rank} PMI_SIZE=2 PMI_JOBID={job}",
        "PMI_RANK={rank} PMI_SIZE=2 MGI_JOB=pmi-{job}",
        "MV2_COMM_WORLD_RANK={rank} MV2_COMM_WORLD_SIZE=2 MGI_JOB=mv2-{job}",
    ],
)
@pytest.mark.parametrize("around", [{}, STEP_OF_ONE], ids=["alone", "in a step"])
def test_a_rank_and_a_size_make_a_job(here, variables, around):
    job = {"job": os.getpid()}
    settings = [words(variables.format(rank=rank, **job)) | around for rank in range(2)]
    assert_one_job([here.start(*BRIEF, MGI_TOKEN="", **own, **BRISK) for own in settings])


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ("PMIX_RANK=0 PMIX_NAMESPACE=prterun-a-1@1", "set MGI_RANK, MGI_SIZE and MGI_JOB"),
        ("PMIX_RANK=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", "PMIX_RANK is 1"),
        ("PMI_ID=0 PMI_PORT=a:1 MPI_LOCALNRANKS=2", "PMI_ID is 0"),
        ("PALS_RANKID=0", "PALS_RANKID is 0"),
        ("WORLD_SIZE=2", "WORLD_SIZE is 2"),
        ("RANK=1", "RANK is 1"),
        ("SLURM_PROCID=1", "SLURM_PROCID is 1"),
        ("RANK=0 WORLD_SIZE=2", "set MGI_JOB"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=0.0.0.0 MASTER_PORT=1", "set MGI_TOKEN"),
        ("PMI_RANK=0 PMI_SIZE=2", "set MGI_JOB"),
        ("MGI_RANK=0 MGI_SIZE=2", "set MGI_JOB"),
        ("MGI_RANK=0 MGI_SIZE=2 MGI_CONTROLLER=@none MGI_ROOT=@none", "set MGI_JOB"),
    ],
)
@pytest.mark.parametrize("command", [BRIEF, ["selftest"]], ids=["bench", "selftest"])
def test_a_job_that_cannot_be_joined_is_refused(variables, remedy, command):
    settings = words(variables) | {"MGI_JOIN_MS": 100}
    result = mgi(*command, env=settings, status=1)
    assert remedy in result.stderr + result.stdout


def test_a_batch_script_is_a_job_of_one():
    script = words("SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8")
    assert mgi_json(*BRIEF, env=script)["processes"] == 1


def torchrun(rank, **settings):
    return words(f"RANK={rank} WORLD_SIZE=2 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none") | settings


def test_hosts_meet_with_torchrun_after_a_restart_or_without_it(cluster):
    hosts = cluster.machines[:2]
    for restarted in [True, False]:
        ranks = []
        for rank, host in enumerate(hosts):
            own = {"LOCAL_WORLD_SIZE": 1, "TORCHELASTIC_RESTART_COUNT": rank} if restarted else {}
            settings = torchrun(rank, MASTER_ADDR=hosts[0].address, **own)
            ranks.append(host.start(*BRIEF, **settings, **BRISK))
        assert_one_job(ranks)


def test_two_hosts_own_jobs_stay_apart_at_one_controller(here):
    _, address = here.start_controller()

    def start(host, rank):
        settings = torchrun(rank, LOCAL_WORLD_SIZE=2, MASTER_ADDR="127.0.0.1")
        return here.start(*BRIEF, MGI_HOST=host, MGI_CONTROLLER=address, **settings)

    early = [start("a", 0), start("b", 1)]
    eventually(lambda: len(here.status(address)["jobs"]) == 2, 10)
    assert_one_job([early[0], start("a", 1)])
    assert_one_job([start("b", 0), early[1]])


def assert_launches_stay_apart(host, folder, launcher, variable, **settings):
    """Rank 0 of one launch and rank 1 of another wait side by side, before their partners start."""
    script = f"""[ ${variable} = $EARLY ] || until [ -e {folder}/go ]; do sleep 0.02; done
        touch {folder}/$EARLY-${variable}; "$@"; exit $?"""
    starter = Host()
    starter.prefix = [*host.prefix, *launcher, "sh", "-c", script, "sh"]
    starter.processes = host.processes
    jobs = [
        starter.start(*BRIEF, "--endpoints", i + 1, EARLY=i, **settings, **BRISK) for i in range(2)
    ]
    try:
        eventually(lambda: (folder / "0-0").exists() and (folder / "1-1").exists())
        time.sleep(0.3)
    finally:
        (folder / "go").touch()
    assert [json.loads(finish(job))["endpoints"] for job in jobs] == [2, 4]


def test_two_runs_with_one_name_stay_apart(here, tmp_path):
    launcher = [BINARY, "run", "-n", "2", "--"]
    assert_launches_stay_apart(here, tmp_path, launcher, "MGI_RANK", MGI_JOB=f"same-{os.getpid()}")


def test_the_log_says_which_job_was_joined(here):
    root = f"127.0.0.1:{free_port()}"
    job = {"MGI_SIZE": 2, "MGI_ROOT": root, "MGI_LOG": "info"}
    ranks = [here.start(*BRIEF, MGI_RANK=rank, **job) for rank in range(2)]
    assert f"joined job job at {root} as rank 1 of 2" in ranks[1].communicate(timeout=60)[1]


@pytest.fixture
def hydra():
    if not shutil.which("mpiexec.mpich"):
        pytest.skip("MPICH is not installed")
    return ["mpiexec.mpich", "-localhost", "127.0.0.1", "-launcher", "fork", "-n", "2"]


def test_hydras_ranks_meet_behind_wrappers(cluster, hydra):
    host = cluster.machines[0]
    host.prefix = [*host.prefix, *hydra, *WRAPPER, *WRAPPER]
    assert json.loads(finish(host.start(*BRIEF, **BRISK)))["processes"] == 2


def test_two_of_hydras_jobs_in_one_allocation_stay_apart(cluster, hydra, tmp_path):
    assert_launches_stay_apart(cluster.machines[0], tmp_path, hydra, "PMI_RANK", SLURM_JOB_ID=5)


def test_hydra_across_hosts(cluster, hydra, tmp_path):
    first, second = cluster.machines[:2]
    enter = tmp_path / "enter"  # It takes the place of ssh.
    enter.write_text(
        f'#!/bin/sh\nuntil [ "$1" = {second.address} ]; do shift; done; shift\n'
        f'exec {shlex.join(second.prefix)} sh -c "$*"\n'
    )
    enter.chmod(0o700)
    options = f"-launcher ssh -launcher-exec {enter} -hosts {first.address},{second.address}"
    first.prefix = [*first.prefix, hydra[0], "-iface", "eth0", *options.split(), *WRAPPER]
    settings = {"MGI_HOST": "", **BRISK}
    assert "set MGI_ROOT" in finish(first.start(*BRIEF, **settings), 1)
    result = json.loads(finish(first.start(*BRIEF, MGI_ROOT=first.address, **settings)))
    assert result["processes"] == 2 and "tcp" in {path["transport"] for path in result["paths"]}

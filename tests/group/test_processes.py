"""Jobs of several processes on one host, under each launcher."""

import json
import os
import random
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hosts import ENDLESS, eventually, finish, is_exchanging, result_of, start_job, transports_of
from peers import open_mpi
from support import BINARY, environment, mgi, mgi_json, need, repeats

LOOPBACK = {"MGI_NETWORK_IFACES": "lo"}
BRIEF = ["bench", "exchange", "--bytes", "4MiB", "--repeat", "2", "--json"]
ON_CPU = [*BRIEF, "--device", "cpu"]


def run(count, *arguments, env=None, **options):
    return mgi("run", "-n", count, "--", *arguments, env=LOOPBACK | (env or {}), **options)


def make_table(path, longest=40):
    chance = random.Random(5)
    sizes = [longest if i % 400 == 0 else chance.randrange(40) for i in range(4000)]
    path.write_text(
        "".join(f"{chance.randrange(500)}|{i}|{'x' * n}|\n" for i, n in enumerate(sizes))
    )
    return path


def parts_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def parts_from_one_process(folder, table, endpoints):
    mgi("shuffle", table, "--key", 1, "--endpoints", endpoints, "--out", folder / "alone")
    return parts_of(folder / "alone")


@pytest.mark.parametrize(
    ("device", "transport"),
    [("cpu", name) for name in ["shm", "tcp", "ucx"]]
    + [("cuda", name) for name in ["ipc", "shm", "tcp", "ucx"]],
)
def test_processes_exchange_and_shuffle_over_each_transport(tmp_path, device, transport):
    need(device)
    count, env = 4 if device == "cpu" else 2, {"MGI_TRANSPORTS": transport}
    result = json.loads(run(count, BINARY, *BRIEF, "--device", device, env=env).stdout)
    assert result["verified"] and (result["processes"], result["endpoints"]) == (count, count)
    assert {name for (a, b), name in transports_of(result).items() if a != b} == {transport}
    assert sum(path["bytes"] for path in result["paths"]) == 4 << 20

    table = make_table(tmp_path / "table", longest=900_000)
    options = ["--key", 1, "--endpoints", 2, "--device", device, "--out", tmp_path / "parts"]
    assert run(count, BINARY, "shuffle", table, *options, env=env).stdout.count("verified") == 1
    assert parts_of(tmp_path / "parts") == parts_from_one_process(tmp_path, table, 2 * count)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_one_job_mixes_threads_shared_memory_and_the_network(tmp_path, here, device):
    need(device)
    table = make_table(tmp_path / "table", longest=900_000)
    shuffle = ["shuffle", table, "--key", 1, "--out", tmp_path / "parts", "--json"]
    for command in [shuffle, BRIEF]:
        job = {"MGI_JOB": f"mixed-{os.getpid()}", "MGI_SIZE": 3}
        ranks = [
            here.start(
                *command, "--device", device, "--endpoints", count, MGI_RANK=rank, **job, **own
            )
            for rank, (count, own) in enumerate([(2, {}), (1, {}), (3, {"MGI_HOST": "far"})])
        ]
        result = result_of(ranks)
    assert parts_of(tmp_path / "parts") == parts_from_one_process(tmp_path, table, 6)
    used = [transports_of(result)[0, to] for to in (1, 2, 3)]
    assert used == (["host", "shm", "tcp"] if device == "cpu" else ["peer", "ipc", "tcp"])


@pytest.mark.skipif(not shutil.which(open_mpi.MPIRUN), reason="Open MPI is not installed")
def test_under_mpirun(tmp_path):
    def launch(*arguments):
        command = [*open_mpi.launcher(processes=4), BINARY, *map(str, arguments)]
        return json.loads(subprocess.check_output(command, env=environment(LOOPBACK), timeout=120))

    result = launch(*ON_CPU)
    assert result["verified"] and result["processes"] == 4
    table = make_table(tmp_path / "table")
    launch("shuffle", table, "--key", 1, "--device", "cpu", "--out", tmp_path / "parts", "--json")
    assert parts_of(tmp_path / "parts") == parts_from_one_process(tmp_path, table, 4)


def test_ranks_meet_at_the_root_in_any_order(here):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        root = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {"MGI_JOB": "late", "MGI_SIZE": 2, "MGI_ROOT": root}
    early = here.start(*ON_CPU, MGI_RANK=1, **job)
    with pytest.raises(subprocess.TimeoutExpired):
        early.wait(0.5)
    assert result_of([here.start(*ON_CPU, MGI_RANK=0, **job), early])["verified"]


def test_a_rank_that_never_comes_is_named(here):
    job = {"MGI_JOB": f"short-{os.getpid()}", "MGI_SIZE": 3}
    patient = here.start(*ON_CPU, MGI_RANK=2, **job)
    assert "for rank 1" in finish(here.start(*ON_CPU, MGI_RANK=0, MGI_JOIN_MS=2000, **job), 1)
    assert "rank 0" in finish(patient, 1)
    assert "rank 0 runs" in finish(here.start(*ON_CPU, MGI_RANK=1, MGI_JOIN_MS=100, **job), 1)


def test_a_controller_that_never_answers_is_named(here):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        root = f"127.0.0.1:{silent.getsockname()[1]}"
        job = {"MGI_JOB": "silent", "MGI_SIZE": 2, "MGI_ROOT": root, "MGI_JOIN_MS": 100}
        error = finish(here.start(*ON_CPU, MGI_RANK=1, **job), 1)
    assert "found no controller" in error
    assert root in error


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"MGI_RANK": 1}, "set both"),
        ({"MGI_RANK": 2, "MGI_SIZE": 2}, "rank 2 of 2"),
        ({"MGI_RANK": "one", "MGI_SIZE": 2}, "MGI_RANK is 'one'"),
        ({"MGI_RANK": 0, "MGI_SIZE": 2, "MGI_ROOT": "127.0.0.1:port"}, "MGI_ROOT: "),
        ({"MGI_RANK": 0, "MGI_SIZE": 2, "MGI_ROOT": "0.0.0.0:0"}, "MGI_TOKEN"),
        (
            {"MGI_RANK": 0, "MGI_SIZE": 2, "MGI_JOB": "a", "MGI_TOKEN_FILE": "/none"},
            "MGI_TOKEN_FILE",
        ),
        (
            {f"OMPI_COMM_WORLD_{k}": v for k, v in {"RANK": 1, "SIZE": 4, "LOCAL_SIZE": 2}.items()}
            | {"PMIX_NAMESPACE": 7},
            "set MGI_ROOT",
        ),
    ],
)
def test_a_job_that_cannot_form_fails_at_once(settings, words):
    assert words in mgi(*ON_CPU, env=settings, status=1).stderr


def test_ranks_with_no_transport_in_common_say_so(here):
    job = {"MGI_JOB": f"apart-{os.getpid()}", "MGI_SIZE": 2}
    ranks = [
        here.start(*ON_CPU, MGI_RANK=rank, MGI_TRANSPORTS=transport, **job)
        for rank, transport in enumerate(["shm", "tcp"])
    ]
    assert all("none in common" in finish(rank, 1) for rank in ranks)


def test_a_transport_that_is_missed_is_named_with_its_cause():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = run(2, BINARY, *ON_CPU, env={"MGI_TRANSPORTS": "shm"}, preexec_fn=limit, status=1)
    assert all(f"rank {rank} lacks shm: `ulimit -f`" in result.stderr for rank in range(2))


@pytest.mark.parametrize("most_bytes", [4096, 2 << 20], ids=["at the start", "for the channel"])
def test_without_shared_memory_the_next_transport_is_used(most_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    result = json.loads(run(2, BINARY, *ON_CPU, preexec_fn=limit).stdout)
    assert result["verified"] and transports_of(result)[0, 1] == "tcp"
    shm = next(t for t in mgi_json("info", preexec_fn=limit)["transports"] if t["name"] == "shm")
    assert shm["usable"] if most_bytes > 4096 else "ulimit -f" in shm["why_not"]


def test_a_bad_row_leaves_no_part_of_any_process(tmp_path):
    (tmp_path / "table").write_text("1|a|\n2|b|\n3|\n")
    options = ["--key", 1, "--device", "cpu", "--out", tmp_path / "parts"]
    assert "table:3" in run(3, BINARY, "shuffle", tmp_path / "table", *options, status=1).stderr
    assert not (tmp_path / "parts").exists()


def test_nothing_is_left_in_dev_shm_after_a_kill(here):
    before = set(os.listdir("/dev/shm"))
    ranks = start_job([here] * 2, ENDLESS)
    for rank in ranks:
        eventually(lambda rank=rank: is_exchanging(rank))
    assert "memfd:mgi" in Path(f"/proc/{ranks[0].pid}/maps").read_text()
    here.end_all()
    assert set(os.listdir("/dev/shm")) <= before


def assert_blames_first(survivor, lost):
    error = finish(survivor, status=1)
    named = re.findall(r"rank (.) \(host \S+\) (?:was lost|has left)", error)
    assert named[:1] == [str(lost)], error


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("scenario", ["exchange --bytes 2MiB", "halo --extent 4"])
def test_a_rank_that_looks_late_names_the_first_to_be_lost(here, scenario, transport):
    """Rank 0 has learnt of it and gone by then, with no goodbye."""
    arguments = ["bench", *scenario.split(), "--device", "cpu", "--repeat", 1000000]
    ranks = start_job([here] * 5, arguments, MGI_TRANSPORTS=transport)
    eventually(lambda: all(map(is_exchanging, ranks)))
    ranks[3].send_signal(signal.SIGSTOP)
    os.waitpid(ranks[3].pid, os.WUNTRACED)
    ranks[2].kill()
    with suppress(subprocess.TimeoutExpired):
        ranks[0].wait(2)
    ranks[0].kill()
    ranks[0].wait()
    ranks[3].send_signal(signal.SIGCONT)
    assert_blames_first(ranks[3], 2)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("scenario", ["exchange --bytes 2MiB", "halo --extent 4"])
def test_every_survivor_names_the_dead_rank_first_however_they_are_scheduled(
    here, scenario, transport
):
    """Survivors exit with no goodbye, while one or two of them are not running."""
    arguments = ["bench", *scenario.split(), "--device", "cpu", "--repeat", 1000000]
    for seed in repeats(5):
        chance = random.Random(seed)
        ranks = start_job([here] * 5, arguments, f"job{seed}", MGI_TRANSPORTS=transport)
        eventually(lambda ranks=ranks: all(map(is_exchanging, ranks)))
        victim = ranks.pop(2)
        paused = chance.sample(ranks, chance.randint(1, 2))
        victim.kill()
        time.sleep(chance.uniform(0, 0.003))
        for rank in paused:
            rank.send_signal(signal.SIGSTOP)
        time.sleep(0.1)
        for rank in paused:
            rank.send_signal(signal.SIGCONT)
        for rank in ranks:
            assert_blames_first(rank, 2)


def test_run_gives_each_process_its_place_and_the_first_its_input():
    script = 'echo "$MGI_RANK of $MGI_SIZE: $(cat)"'
    lines = run(3, "sh", "-c", script, input="words").stdout.splitlines()
    assert sorted(lines) == ["0 of 3: words", "1 of 3: ", "2 of 3: "]
    assert "cannot run nothing-here" in run(2, "nothing-here", status=1).stderr
    assert "--processes" in mgi("run", "true", status=2).stderr


def test_run_ends_the_rest_once_one_fails():
    errors = run(2, "sh", "-c", '[ "$MGI_RANK" = 1 ] && exit 7; exec sleep 500', status=1).stderr
    assert "rank 1 failed, with exit status 7" in errors

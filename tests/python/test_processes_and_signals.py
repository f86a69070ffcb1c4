"""One script on many processes; and threads, signals, forks and exits."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hosts import free_port
from jobs_of_scripts import finish, run, start
from support import BINARY

import mgi

TOTALS = """
    with mgi.Group(device="cpu") as group:
        keys = np.arange(100_000) % 10
        table = {"k": keys, "v": keys + group.rank}
        source = iter([table]) if group.rank else table
        totals = group.gather(group.group_by(source, "k", {"s": ("v", "sum")}))
        if totals is not None:
            say(group.size, sorted(np.asarray(totals["s"]).tolist()))
"""
TWO_TOTALS = [[2, [10_000 * (2 * key + 1) for key in range(10)]]]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_mgi_run(transport):
    assert run(TOTALS, 2, MGI_TRANSPORTS=transport) == TWO_TOTALS


@pytest.mark.parametrize(
    "launcher",
    [
        "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 2",
        "mpiexec.mpich -iface lo -n 2",
    ],
)
def test_mpirun(launcher):
    if not shutil.which(launcher.split()[0]):
        pytest.skip(f"{launcher.split()[0]} is not installed")
    assert finish(start(TOTALS, launcher.split())) == TWO_TOTALS


def test_torchrun():
    pytest.importorskip("torch")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    out, errors = start(TOTALS, launcher).communicate(timeout=120)
    assert [json.loads(line) for line in out.splitlines()] == TWO_TOTALS, errors


def test_the_variables_of_srun():
    step = {"SLURM_JOB_ID": free_port(), "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    step |= {"SLURM_STEP_NUM_NODES": 1, "SLURM_NTASKS": 2}
    ranks = [start(TOTALS, **step, SLURM_PROCID=rank, SLURM_LOCALID=rank) for rank in range(2)]
    assert finish(ranks[0]) + finish(ranks[1]) == TWO_TOTALS


def test_a_group_with_no_launcher_from_forked_children():
    code = """
        import multiprocessing
        def work(id, rank):
            with mgi.Group(device="cpu", id=id, rank=rank, size=3) as group:
                say(group.all_reduce(rank + 1))
        id = mgi.group_id()
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=work, args=(id, rank)) for rank in (1, 2)]
        for child in children:
            child.start()
        work(id, 0)
        for child in children:
            child.join()
    """
    assert run(code, PYTHONWARNINGS="ignore") == [[6]] * 3


def test_collectives_work_between_processes_with_unequal_endpoints():
    code = """
        import pyarrow as pa
        rank = int(os.environ["MGI_RANK"])
        group = mgi.Group(rank + 1, "cpu")
        assert group.endpoint_count == 6
        assert group.endpoints == [range(1), range(1, 3), range(3, 6)][rank]
        arrays = [np.random.default_rng(r).random((70_000 * r, 3)) for r in range(3)]
        assert np.array_equal(group.all_gather(arrays[rank]), np.concatenate(arrays))
        gathered = group.gather(arrays[rank], root=1)
        assert np.array_equal(gathered, np.concatenate(arrays)) if rank == 1 else gathered is None
        assert np.array_equal(group.broadcast(arrays[2] if rank == 2 else None, 2), arrays[2])

        tables = [pa.table({"s": [f"{r} {i}" for i in range(50)]}) for r in range(3)]
        whole = group.all_gather(iter(tables[rank].to_batches(7)))
        assert pa.table(whole).equals(pa.concat_tables(tables))
        assert pa.table(group.broadcast(tables[rank], root=1)).equals(tables[1])
        assert group.all_gather(b"x" * rank * 10**6) == [b"", b"x" * 10**6, b"x" * 2 * 10**6]
        assert group.broadcast(b"" if rank == 0 else None) == b""
        group.barrier()
        say(
            group.all_reduce([rank, -5], "max"),
            group.all_reduce(np.array([rank + 1]), "min"),
            group.all_reduce(rank / 2 if rank else 0),
            group.prefix_sum(np.int32(10**rank)),
        )
    """
    assert run(code, 3) == [[[2, -5], [1], 1.5, before] for before in (0, 11, 1)]


@pytest.mark.parametrize(
    "call",
    [
        'group.shuffle(None if group.rank else {"x": np.ones(3)})',
        'group.all_gather(None if group.rank else b"x")',
        'group.all_reduce("1" if group.rank else 1)',
    ],
)
def test_a_mistake_in_one_process_fails_all_and_leaves_them_in_step(call):
    code = f"""
        group = mgi.Group(device="cpu")
        try:
            {call}
        except mgi.Error as error:
            say(type(error).__name__, "rank 1: InvalidTypeError" in str(error))
        say(len(group.all_gather(np.ones(5))))
    """
    assert run(code, 2) == [["CancelledError", True], ["InvalidTypeError", False], [10], [10]]


def test_processes_in_different_calls_are_told():
    code = """
        group = mgi.Group(device="cpu")
        try:
            group.barrier(timeout=20) if group.rank else group.all_gather(b"a", timeout=20)
        except mgi.InvalidError as error:
            say("in the same order" in str(error))
    """
    assert run(code, 2) == [[True], [True]]


def test_a_lost_process_is_named():
    code = """
        group = mgi.Group(device="cpu")
        group.barrier()
        if group.rank == 1:
            time.sleep(0.2)
            os._exit(0)
        try:
            group.shuffle({"x": np.ones(3)})
        except mgi.PeerError as error:
            say("rank 1" in str(error))
    """
    assert run(code, 2) == [[True]]


@pytest.mark.parametrize(
    ("lost", "transports"), [([0], "tcp"), ([1, 3], "shm"), ([0, 1, 2], "shm")]
)
def test_survivors_regroup_in_one_call(lost, transports):
    """Rank 0 runs the controller. The survivors fail in differing calls."""
    code = f"""
        group = mgi.Group(2, "cpu")
        running = group.shuffle(mgi.Schema({{"x": np.ones(3)}}), id=1)
        group.barrier()
        if group.rank in {lost}:
            time.sleep(0.2)
            os._exit(0)
        for call in [running.collect] + [group.barrier] * group.rank:
            try:
                call()
                sys.exit("a call went on without its ranks")
            except mgi.PeerError:
                pass
        with group, group.shrink() as survivors:
            ranks = survivors.all_gather(bytes([group.rank]))
            rows = survivors.all_reduce(len(survivors.shuffle({{"x": np.arange(50)}}, "x")))
            say(survivors.rank, survivors.endpoint_count, [it[0] for it in ranks], rows)
    """
    left = [rank for rank in range(4) if rank not in lost]
    wanted = [[rank, 2 * len(left), left, 50 * len(left)] for rank in range(len(left))]
    assert run(code, 4, MGI_TRANSPORTS=transports) == wanted


# ---- Ctrl-C --------------------------------------------------------------------------------


def interrupt_when_ready(process):
    assert process.stdout.readline() == '["ready"]\n'
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)


@pytest.mark.parametrize(
    "call", ["group.barrier()", "group.all_gather(b'')", "group.shuffle({'x': np.ones(9)})"]
)
def test_ctrl_c_ends_every_ranks_wait_for_a_late_one(call):
    code = f"""
        group = mgi.Group(device="cpu")
        say("ready")
        if group.rank == 2:
            sys.stdin.readline()
        try:
            {call}
        except (KeyboardInterrupt, mgi.CancelledError) as error:
            say(type(error).__name__)
        say(group.all_reduce(1))
    """
    job = {"MGI_SIZE": 3, "MGI_JOB": f"python-{free_port()}", "MGI_TIMEOUT_MS": 10**7}
    ranks = [start(code, **job, MGI_RANK=rank) for rank in range(3)]
    try:
        interrupt_when_ready(ranks[1])
        assert ranks[1].stdout.readline() == '["KeyboardInterrupt"]\n'
        assert [ranks[0].stdout.readline() for _ in range(2)][1] == '["CancelledError"]\n'
        assert finish(ranks[2]) == [["CancelledError"], ["ready"], [3]]
        assert [rank.stdout.readline() for rank in ranks[:2]] == ["[3]\n"] * 2
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize(
    "call",
    [
        "mgi.Group(device='cpu', id=mgi.group_id(), rank=0, size=2, timeout=float('inf'))",
        "group.group_by(itertools.repeat(table), 'k', timeout=float('inf'))",
        "group.group_by(pa.RecordBatchReader.from_batches(table.schema, sleepy()), 'k')",
        # 10^12 rows, which the consumer drops.
        "[0 for _ in group.join(table, table, 'k', lazy=True, memory_limit=10**8)]",
    ],
)
def test_ctrl_c_ends_work_that_would_not_end(call):
    code = f"""
        import itertools, pyarrow as pa
        table = pa.record_batch({{"k": np.zeros(10**6)}})
        def sleepy():
            time.sleep(1000)
            yield table
        group = mgi.Group(2, "cpu")
        try:
            say("ready")
            {call}
        except KeyboardInterrupt:
            say(len(group.shuffle(table)))
    """
    process = start(code)
    interrupt_when_ready(process)
    assert finish(process) == [[10**6]]


def test_ctrl_c_at_the_launcher_ends_the_job():
    code = """
        group = mgi.Group(device="cpu")
        if group.rank:
            time.sleep(1000)
        say("ready")
        group.barrier(timeout=float("inf"))
    """
    process = start(code, [BINARY, "run", "-n", 2, "--"])
    interrupt_when_ready(process)
    process.communicate(timeout=60)
    assert process.returncode != 0


# ---- Threads, forks and exits --------------------------------------------------------------


def test_calls_release_the_gil_and_take_turns():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        id = mgi.group_id()
        def work(rank):
            with mgi.Group(device="cpu", id=id, rank=rank, size=2) as group:
                return group.all_reduce(len(group.shuffle({"x": np.arange(100)}, "x")))
        group = mgi.Group(2, "cpu")
        def count(rows):
            return len(group.group_by({"k": np.arange(rows)}, "k"))
        with ThreadPoolExecutor(4) as pool:
            counts = list(pool.map(count, range(200)))
            say(list(pool.map(work, range(2))), counts == list(range(200)))
    """
    assert run(code) == [[[200, 200], True]]


@pytest.mark.parametrize("method", ["cancel", "close"])
def test_another_thread_ends_a_call(method):
    code = f"""
        import itertools, threading
        group = mgi.Group(2, "cpu")
        def endless():
            threading.Timer(0.1, group.{method}).start()
            yield from itertools.repeat({{"k": np.arange(1000)}})
        try:
            group.group_by(endless(), "k")
        except mgi.CancelledError:
            say("cancelled")
    """
    assert run(code) == [["cancelled"]]


def test_a_forked_child_reads_results_and_leaves_the_group_alone():
    code = """
        group = mgi.Group(device="cpu")
        table = {"x": np.arange(10)}
        result, stream = group.shuffle(table, to="all"), group.shuffle(table, to="all", lazy=True)
        if not os.fork():
            for call in group.barrier, lambda: next(stream):
                try:
                    call()
                except mgi.InvalidError as error:
                    say("child", "before fork()" in str(error), int(np.sum(result["x"])))
            group.close()
            sys.exit(0)
        assert os.wait()[1] == 0
        say("parent", sum(map(len, stream)), group.all_reduce(1))
    """
    said = run(code, 2, PYTHONWARNINGS="ignore")
    assert said == [["child", True, 90]] * 4 + [["parent", 20, 2]] * 2


def test_objects_may_go_in_any_order():
    code = """
        import gc, itertools, pyarrow as pa
        for number, order in enumerate(itertools.permutations(range(4))):
            group = mgi.Group(2, "cpu")
            result = group.shuffle({"x": np.arange(10)}, to=0)
            stream = group.shuffle(iter([result] * 9), lazy=True)
            objects = [group, result, stream, pa.RecordBatchReader.from_stream(stream)]
            values = np.from_dlpack(result["x"])
            del group, result, stream
            objects.append(objects)
            for index in order[: number % 5]:
                objects[index] = None
                gc.collect()
            del objects
            gc.collect()
            assert sorted(values) == list(range(10))
        names = [open(f"/proc/self/task/{it}/comm").read() for it in os.listdir("/proc/self/task")]
        say([name for name in names if name.startswith("mgi")])
    """
    assert run(code) == [[[]]]


def test_a_script_may_end_with_everything_open():
    code = """
        import itertools, threading, pyarrow as pa
        group, other = mgi.Group(device="cpu"), mgi.Group(2, "cpu", size=1)
        table = {"k": np.arange(1000)}
        kept = [np.from_dlpack(group.shuffle(table)["k"]), pa.table(group.shuffle(table))]
        reader = pa.RecordBatchReader.from_stream(other.shuffle(iter([table] * 9), lazy=True))
        def work():
            try:
                other.group_by(itertools.repeat(table), "k")
            except mgi.Error:
                pass
        threading.Thread(target=work, daemon=True).start()
        say(len(group.broadcast(table)))
    """
    assert run(code, 2) == [[1000]] * 2


def test_the_package_needs_no_other_library():
    code = "import mgi; g = mgi.Group(2, 'cpu'); print(g.broadcast(b'x'), g.all_reduce(2))"
    root = Path(mgi.__file__).parents[1]
    hide = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'pyarrow', 'pandas', 'ray']))"
    said = subprocess.check_output([sys.executable, "-c", f"{hide}; {code}"], cwd=root, text=True)
    assert said == "b'x' 2\n"

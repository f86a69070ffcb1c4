"""Files that `mgi` writes are whole or absent, and keep the access that their users gave them."""

import ctypes
import errno
import os
import platform
import shutil
import signal
import stat
import struct
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hosts import eventually
from support import BINARY, DATA, IS_ROOT, NOBODY, as_user, environment, mgi, public_folder

ROWS = b"".join(b"%d|name %d|\n" % (number, number) for number in range(200))
SHUFFLE = ["shuffle", "--key", "1", "--device", "cpu", "--endpoints", "2", "--out", "p"]
PLAN = ["plan", "host", "--pattern", "all-to-all"]
BENCH = ["bench", "p2p", "--device", "cpu", "--bytes", "64KiB"]
WRITERS = {
    "p/part-1.tbl": [*SHUFFLE, "table"],
    "plan.json": [*PLAN, "--out", "plan.json"],
    "picture.svg": ["topo", "host", "--svg", "picture.svg"],
    "timeline": [*BENCH, "--timeline", "timeline"],
}
ACL = "system.posix_acl_access"


def forbid_unnamed_files():
    """A seccomp filter that answers O_TMPFILE as NFS does."""
    openat = {"x86_64": 257, "aarch64": 56}[platform.machine()]
    load, if_equal, if_any_bit, give = 0x20, 0x15, 0x45, 0x06
    steps = [
        (load, 0, 0, 0),
        (if_equal, 0, 3, openat),
        (load, 0, 0, 32),
        (if_any_bit, 0, 1, os.O_TMPFILE & ~os.O_DIRECTORY),
        (give, 0, 0, 0x50000 | errno.EOPNOTSUPP),
        (give, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp, as_filter = 38, 22, 2
    assert prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
    assert prctl(set_seccomp, word(as_filter), program, word(0), word(0)) == 0


@pytest.fixture(params=[None, forbid_unnamed_files], ids=["local", "like-nfs"])
def file_system(request):
    return request.param


class Home:
    """A folder with the command and its inputs, of a user who is not root."""

    def __init__(self, path):
        self.path = path
        shutil.copy(DATA / "quad.smi.txt", path / "host")
        (path / "table").write_bytes(ROWS)
        if IS_ROOT:
            os.chown(path, NOBODY, NOBODY)

    def run(self, name, file_system=None):
        if name.endswith(".svg") and not shutil.which("dot"):
            pytest.skip("Graphviz is not installed")
        command = [self.path / "mgi", *WRITERS[name]]
        options = {"cwd": self.path, "env": environment(), "umask": 0o022, "timeout": 120}
        subprocess.run(command, check=True, preexec_fn=file_system, **options, **as_user())
        return self.path / name


@pytest.fixture
def home():
    with public_folder() as folder:
        yield Home(folder)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def let_a_user_read(path, attribute):
    entries = [(0x01, 6, -1), (0x02, 4, 4321), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except OSError as error:
        pytest.skip(f"this file system takes no ACL: {error}")
    return acl


@pytest.mark.parametrize("name", WRITERS)
def test_a_rewritten_file_keeps_its_mode(home, name, file_system):
    path = home.run(name, file_system)
    assert mode_of(path) == 0o644
    for mode in (0o600, 0o664):
        path.write_text("old")
        path.chmod(mode)
        assert home.run(name, file_system).read_text() != "old"
        assert mode_of(path) == mode
    assert not list(home.path.rglob(".*"))


@pytest.mark.parametrize("name", ["p/part-1.tbl", "plan.json"])
def test_a_rewritten_file_keeps_its_acl_and_gains_none(home, name):
    path = home.run(name)
    acl = let_a_user_read(path, ACL)
    assert os.getxattr(home.run(name), ACL) == acl
    os.removexattr(path, ACL)
    let_a_user_read(path.parent, "system.posix_acl_default")
    assert ACL not in os.listxattr(home.run(name))


@pytest.mark.skipif(not IS_ROOT, reason="only root can give files to others")
def test_owner_and_group_are_kept_or_the_group_loses_its_access(home):
    path = home.run("plan.json")
    os.chown(path, NOBODY, 4321)
    path.chmod(0o640)
    mgi(*WRITERS["plan.json"], cwd=home.path)
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (NOBODY, 4321, 0o640)
    home.run("plan.json")
    assert (path.stat().st_gid, mode_of(path)) == (NOBODY, 0o600)


def test_a_link_stays_a_link_and_a_descriptor_is_not_replaced(home):
    (home.path / "plan.json").symlink_to("elsewhere")
    assert home.run("plan.json").is_symlink()
    log = home.path / "log"
    log.write_text("earlier\n")
    with log.open("a") as file:
        mgi(*PLAN, "--out", f"/dev/fd/{file.fileno()}", cwd=home.path, pass_fds=[file.fileno()])
    assert log.read_text().startswith('earlier\n{"format"')


def has_written_in(process, folder):
    assert process.poll() is None
    with suppress(OSError):
        opened = Path(f"/proc/{process.pid}/fd").iterdir()
        return any(link.readlink().parent == folder and link.stat().st_size for link in opened)
    return False


@contextmanager
def writing(arguments, folder, file_system):
    """A command that is under way, and has written something in folder/p."""

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if file_system:
            file_system()

    options = {"cwd": folder, "env": environment(), "stdin": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([BINARY, *arguments], preexec_fn=prepare, **options) as process:
        try:
            if "/dev/stdin" in arguments:
                process.stdin.write((b"1|" + b"x" * 9999 + b"|\n") * 2200)
            eventually(lambda: has_written_in(process, folder / "p"))
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_tables_that_are_interrupted_are_not_there(tmp_path, file_system, number):
    with writing(["tpch", "--scale", "10", "--out", "p"], tmp_path, file_system) as process:
        process.send_signal(number)
        assert process.wait() == -number
    assert not list(tmp_path.glob("p/*.tbl"))
    assert number == signal.SIGKILL or not list(tmp_path.iterdir())
    mgi("tpch", "--scale", 0.001, "--out", tmp_path / "p", preexec_fn=file_system)
    assert len(contents(tmp_path / "p")) == 7


def test_a_killed_shuffle_keeps_the_old_parts_and_its_drafts_do_not_stay(tmp_path, file_system):
    (tmp_path / "table").write_bytes(ROWS)
    mgi(*SHUFFLE, "table", cwd=tmp_path)
    before = contents(tmp_path / "p")
    with writing([*SHUFFLE, "/dev/stdin"], tmp_path, file_system):
        pass
    left = contents(tmp_path / "p")
    assert before.items() <= left.items() and len(left) == (4 if file_system else 2)
    mgi(*SHUFFLE, "table", cwd=tmp_path, preexec_fn=file_system)
    assert contents(tmp_path / "p") == before


def test_the_drafts_of_a_live_run_are_left_alone(tmp_path):
    (tmp_path / "table").write_bytes(ROWS)
    with writing([*SHUFFLE, "/dev/stdin"], tmp_path, forbid_unnamed_files) as process:
        mgi(*SHUFFLE, "table", cwd=tmp_path)
        process.stdin.close()
        assert process.wait() == 0
    assert sum(part.count(b"\n") for part in contents(tmp_path / "p").values()) == 2200


def test_no_file_blocks_a_run_that_has_the_process_id_of_an_earlier_one(home):
    def leave_drafts():
        for name in (f"p/.part-0.{os.getpid()}", f"plan.json.{os.getpid()}.tmp"):
            (home.path / name).touch()

    home.run("p/part-1.tbl").write_text("old")
    assert home.run("p/part-1.tbl", leave_drafts).read_text() != "old"
    assert home.run("plan.json", leave_drafts).exists()


@pytest.mark.parametrize("table", ["p/part-0.tbl", "link", "/dev/stdin"])
def test_a_part_is_not_shuffled_over_its_own_folder(tmp_path, table):
    (tmp_path / "table").write_bytes(ROWS)
    (tmp_path / "link").symlink_to("p/part-1.tbl")
    mgi(*SHUFFLE, "table", cwd=tmp_path)
    before = contents(tmp_path / "p")
    with (tmp_path / "p/part-0.tbl").open() as part:
        result = mgi(*SHUFFLE, table, cwd=tmp_path, stdin=part, status=1)
    assert "choose another --out" in result.stderr
    assert contents(tmp_path / "p") == before


@pytest.mark.parametrize(
    "command",
    [[*PLAN, "--out"], ["topo", "host", "--svg"], [*BENCH, "--topology", "host", "--timeline"]],
    ids=["plan", "picture", "timeline"],
)
def test_no_output_replaces_the_topology_that_it_is_made_from(home, command):
    before = (home.path / "host").read_bytes()
    assert "would replace host" in mgi(*command, "./host", cwd=home.path, status=2).stderr
    assert (home.path / "host").read_bytes() == before

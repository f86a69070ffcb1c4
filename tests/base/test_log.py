"""What the command and the library say at each level of the log."""

import re
import subprocess
from pathlib import Path

import pytest
from hosts import start_job
from network import failover, jobs
from network.namespaces import Network
from support import BINARY, environment, mgi

EXCHANGE = ["bench", "exchange", "--device", "cpu", "--bytes", "1MiB", "--repeat", "1"]
TYPO = {"MGI_BUGDET_BYTES": "1"}


def levels_in(text):
    return set(re.findall(r"^mgi\S*: (warning|info|debug): ", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("level", "shown"),
    [
        ("", {"warning"}),
        ("off", set()),
        ("warn", {"warning"}),
        ("info", {"warning", "info"}),
        ("debug", {"warning", "info", "debug"}),
    ],
)
def test_the_command_shows_warnings_unless_told_otherwise(level, shown):
    errors = mgi(*EXCHANGE, env=TYPO | {"MGI_LOG": level}).stderr
    assert levels_in(errors) == shown
    assert errors.count("MGI_BUGDET_BYTES") == len(shown & {"warning"})


@pytest.mark.parametrize(("level", "shown"), [("", set()), ("warn", {"warning"})])
def test_the_library_is_quiet_unless_asked(level, shown):
    program, env = Path(BINARY).with_name("sum_by_key_cpu"), environment(TYPO | {"MGI_LOG": level})
    errors = subprocess.run([program], env=env, capture_output=True, text=True, check=True).stderr
    assert levels_in(errors) == shown and bool(errors) == bool(shown)


def test_a_level_that_does_not_exist_is_refused():
    assert "off,warn,info,debug" in mgi(*EXCHANGE, env={"MGI_LOG": "loud"}, status=1).stderr


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_the_chosen_paths_are_information(here, transport):
    ranks = start_job([here] * 2, EXCHANGE, MGI_TRANSPORTS=transport, MGI_LOG="info")
    errors = ranks[1].communicate(timeout=60)[1]
    assert re.search(rf"endpoint 1 to 0: .* over {transport} \(100%\)", errors)
    assert levels_in(errors) == {"info"}


@pytest.mark.parametrize("workload", ["exchange --bytes 1MiB", "halo --extent 2"])
@pytest.mark.parametrize(("blocks", "cause"), [(1, "lacks shm"), (2100, "shm to rank")])
def test_a_fall_back_from_shared_memory_gives_its_cause(here, workload, blocks, cause):
    """A limit on the size of files denies all shared memory, or only a channel's."""
    here.prefix = ["sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh"]
    ranks = start_job([here] * 2, ["bench", *workload.split(), "--device", "cpu", "--repeat", "1"])
    for rank in ranks:
        errors = rank.communicate(timeout=60)[1]
        assert rank.returncode == 0, errors
        assert re.search(f"warning: .*{cause}.*`ulimit -f`", errors)


@pytest.fixture
def pair(namespaces):
    with Network(2) as network:
        jobs.lay_rails(network, [400] * 2)
        yield network


def test_a_rail_that_never_comes_up_is_a_warning(pair):
    pair.damage("rail1", 1, "drop")
    with jobs.start(pair, Path(BINARY), "p2p --bytes 1MiB --repeat 1", [{}] * 2) as ranks:
        errors = ranks[1].communicate(timeout=60)[1]
    assert errors.count("warning: the rail rail1 to rail1 to rank 0 is down") == 1


@pytest.mark.parametrize("workload", ["p2p --bytes 4MiB", "pingpong --row-bytes 1MiB"])
def test_a_rail_that_dies_is_a_warning_and_its_return_is_information(pair, workload):
    def await_line(rank, words):
        assert any(words in line for line in rank.stderr)

    settings = [{"MGI_LOG": "info"}] * 2
    with jobs.start(pair, Path(BINARY), f"{workload} --repeat 400", settings) as ranks:
        assert failover.Watcher(pair, ranks).await_bytes(1 << 20, "rail1")
        pair.damage("rail1", 1, "drop")
        await_line(ranks[0], "warning: the rail rail1 to rail1 to rank 1 is down")
        pair.heal("rail1", 1, "drop")
        await_line(ranks[0], "info: the rail rail1 to rail1 to rank 1 is up")

"""How ranks find their root, and where it listens. Names come from each namespace's own file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import BRIEF, assert_one_job, eventually, finish, start_job
from support import BINARY, environment

BRISK = {"MGI_JOIN_MS": 10000}
TORCHRUN = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "MASTER_PORT": 29500, **BRISK}


@pytest.fixture
def names(cluster, tmp_path):
    files = [tmp_path / f"hosts{i}" for i in range(len(cluster.hosts))]
    for namespace, path in zip(cluster.hosts, files, strict=True):
        path.write_text("127.0.0.1 localhost\n")
        namespace.use_hosts_file(path)
    return files


def listeners(namespace):
    return {line.split()[3].rsplit(":", 1)[0] for line in namespace.run("ss -Hltn").splitlines()}


def test_a_name_that_resolves_late_is_waited_for(cluster, names):
    hosts = cluster.machines[:2]
    ranks = start_job(hosts, BRIEF, MGI_ROOT="head:20000", MGI_LOG="debug", **BRISK)
    service = hosts[1].start("agent", "-c", "head:20000", MGI_LOG="debug")
    for process in [*ranks, service]:
        assert any("cannot look up" in line and "again" in line for line in process.stderr)
    for path in names:
        path.write_text(f"{hosts[0].address} head\n")
    assert_one_job(ranks)
    assert service.poll() is None


def test_a_name_that_never_resolves_is_named(cluster, names):
    ranks = start_job(cluster.machines[:2], BRIEF, MGI_ROOT="head", MGI_JOIN_MS=200)
    errors = finish(ranks[1], 1)
    assert "cannot look up 'head'" in errors and "MGI_JOIN_MS" in errors


@pytest.mark.parametrize("chosen", ["", "eth0"])
@pytest.mark.parametrize("setting", ["MGI_ROOT", "MGI_CONTROLLER"])
def test_a_name_may_be_loopback_on_its_own_host(cluster, names, setting, chosen):
    first, second = cluster.machines[:2]
    names[0].write_text("127.0.1.1 head\n")
    names[1].write_text(f"{first.address} head\n")
    settings = {setting: "head", "MGI_NETWORK_IFACES": chosen, **BRISK}
    if setting == "MGI_CONTROLLER":
        first.start("controller", "-a", "head", **settings)
    assert_one_job(start_job([first, second, first], BRIEF, **settings))


@pytest.mark.parametrize(("root", "own"), [("head", {"MGI_TOKEN": ""}), ("localhost", {})])
def test_loopback_stays_private_without_a_token_or_by_its_own_name(cluster, names, root, own):
    names[0].write_text("127.0.0.1 localhost\n127.0.1.1 head\n")
    _, address = start_service(cluster.machines[0], root, **own)
    assert listeners(cluster.hosts[0]) == {address.split(":")[0]} < {"127.0.0.1", "127.0.1.1"}


def test_an_id_holds_an_address_that_other_hosts_can_call(cluster, names):
    library = Path(BINARY).parents[1] / "lib/libmgi.so"
    if b"san.so" in library.read_bytes():
        pytest.skip("plain Python cannot load a sanitized library")
    names[0].write_text("127.0.1.1 head\n")
    script = """import ctypes, sys
id = ctypes.create_string_buffer(320)
assert ctypes.CDLL(sys.argv[1]).mgi_group_id_create(b"head", id) == 0
print(id.value.decode())"""
    command = [*cluster.hosts[0].prefix, sys.executable, "-c", script, library]
    id_text = subprocess.check_output(command, env=environment(), text=True, timeout=60)
    assert f",{cluster.machines[0].address}:" in id_text


def start_service(host, address, **settings):
    process = host.start("controller", "-a", address, "--json", **settings)
    return process, json.loads(process.stdout.readline())["address"]


@pytest.mark.parametrize("own_address", ["127.0.1.1", "10.77.0.1"])
def test_a_launchers_root_listens_on_the_chosen_nics(cluster, names, own_address):
    first, second = cluster.machines[:2]
    cluster.wire("other0", range(2))
    names[0].write_text(f"{own_address} head\n")
    names[1].write_text(f"{first.address} head\n")
    job = TORCHRUN | {"MASTER_ADDR": "head", "MGI_NETWORK_IFACES": "eth0"}
    root = first.start(*BRIEF, RANK=0, **job)
    eventually(lambda: "ESTAB" in cluster.hosts[0].run("ss -Htn"))
    found = {address for address in listeners(cluster.hosts[0]) if not address.endswith("%eth0")}
    assert found == {own_address, first.address}
    assert_one_job([root, second.start(*BRIEF, RANK=1, **job)])


def test_a_launchers_root_is_reached_off_the_chosen_nics(cluster):
    cluster.wire("fast0", range(2))
    hosts = cluster.machines[:2]
    job = TORCHRUN | {"MASTER_ADDR": hosts[0].address, "MGI_NETWORK_IFACES": "fast0"}
    assert_one_job([host.start(*BRIEF, RANK=i, **job) for i, host in enumerate(hosts)])


@pytest.fixture
def links(cluster):
    """Each host has only a link-local address, on an interface with a name of its own."""
    for i, namespace in enumerate(cluster.hosts):
        try:
            namespace.run(
                f"ip link set eth0 down; ip address flush dev eth0; ip link set eth0 name link{i};"
                f"ip link set link{i} addrgenmode none up;"
                f"ip address add fe80::{i + 1}/64 dev link{i} nodad"
            )
        except subprocess.CalledProcessError:
            pytest.skip("this kernel has no IPv6")
    for namespace in cluster.hosts:
        eventually(lambda namespace=namespace: "state UP" in namespace.run("ip link"))


def add_second_link(namespace):
    namespace.run("ip link add aside up type veth peer name beside; ip link set beside up")
    eventually(lambda: "fe80" in namespace.run("ip address show aside up"))
    eventually(lambda: "state UP" in namespace.run("ip link show aside"))


@pytest.mark.parametrize("root", ["[fe80::1%link{}]:20000", "fe80::1"])
def test_hosts_meet_over_link_local_addresses(cluster, links, root):
    add_second_link(cluster.hosts[1 if "%" in root else 0])
    job = {"MGI_JOB": "local", "MGI_SIZE": 3, **BRISK}
    assert_one_job(
        [
            host.start(*BRIEF, MGI_RANK=i, MGI_ROOT=root.format(i), **job)
            for i, host in enumerate(cluster.machines)
        ]
    )


@pytest.mark.parametrize(
    ("root", "words"), [("fe80::1", "several"), ("fe80::1%x", "interface 'x'")]
)
def test_a_link_that_is_unclear_is_refused(cluster, links, root, words):
    add_second_link(cluster.hosts[1])
    job = {"MGI_RANK": 1, "MGI_SIZE": 2, "MGI_ROOT": root, "MGI_JOIN_MS": 100}
    assert words in finish(cluster.machines[1].start(*BRIEF, **job), 1)


def test_beyond_loopback_a_token_has_16_bytes(cluster):
    hosts = cluster.machines[:2]
    address = hosts[0].address
    short = {"MGI_TOKEN": "x" * 15, "MGI_JOIN_MS": 100}
    for process in [
        *start_job(hosts, BRIEF, MGI_ROOT=address, **short),
        hosts[0].start(*BRIEF, RANK=0, MASTER_ADDR=address, **TORCHRUN | short),
        hosts[0].start("controller", "-a", address, **short),
        hosts[1].start("agent", "-c", address, **short),
    ]:
        assert "at least 16 bytes" in finish(process, 1)
    assert_one_job(start_job(hosts, BRIEF, MGI_ROOT=address, MGI_TOKEN="x" * 16))


def test_a_short_token_opens_no_nic(cluster):
    job = {"MGI_JOB": "short", "MGI_SIZE": 2, "MGI_NETWORK_IFACES": "eth0", "MGI_TOKEN": "x"}
    cluster.machines[0].start(*BRIEF, MGI_RANK=0, **job)
    assert eventually(lambda: listeners(cluster.hosts[0])) == {"127.0.0.1"}

"""Discovery: of this host, of a recorded PCI tree with a stand-in NVML, and in a namespace."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import BINARY, DATA, links_of, mgi, mgi_json, vertices_of

STAND_IN = Path(BINARY).parents[1] / "tests/stand_in_nvml"


def discover(words="", **env):
    if not (STAND_IN / "libnvidia-ml.so.1").exists():
        pytest.skip("the stand-in NVML needs nvml.h")
    tree = {"HWLOC_XMLFILE": str(DATA / "quad.hwloc.xml"), "MGI_NETWORK_IFACES": "lo"}
    path = os.pathsep.join([str(STAND_IN), os.environ.get("LD_LIBRARY_PATH", "")])
    return mgi_json("topo", env=tree | {"LD_LIBRARY_PATH": path, "STAND_IN_NVML": words} | env)


def test_this_host_is_described_and_can_be_read_back():
    graph = mgi("topo", "--json", env={"MGI_HOST": "here"}).stdout
    assert vertices_of(json.loads(graph), "cpu")[0]["id"] == "here/cpu0"
    assert mgi("topo", "-", "--json", input=graph).stdout == graph


def test_a_file_replaces_discovery():
    file = DATA / "quad.smi.txt"
    assert mgi_json("topo", env={"MGI_TOPO_FILE": str(file)}) == mgi_json("topo", file)
    assert "MGI_TOPO_FILE" in mgi("topo", env={"MGI_TOPO_FILE": "/none"}, status=1).stderr


@pytest.mark.parametrize("words", ["", "old"])
def test_gpus_have_their_uuids_and_places_whatever_their_order(words):
    graph = discover(words, CUDA_VISIBLE_DEVICES="2,0")
    assert [(gpu["uuid"][:12], gpu["model"]) for gpu in vertices_of(graph, "gpu")] == [
        (f"GPU-000000{bus}", f"Stand-in {i}") for i, bus in enumerate([12, 13, 82, 83])
    ]
    assert list(links_of(graph, "nvlink").values()) == [100] * 12
    pcie = links_of(graph, "pcie")
    assert (pcie["gpu2", "switch1"], pcie["gpu3", "switch1"]) == (31.508, 15.754)


def test_the_remote_type_tells_a_switch_from_a_gpu_or_a_cpu():
    switched = links_of(discover("switch blackwell"), "nvlink")
    assert len(switched) == 8 and switched["gpu1", "nvswitch0"] == 12 * 50
    power = links_of(discover("power"), "nvlink", "links")
    assert (power["gpu3", "cpu1"], power["cpu0", "gpu0"], power["gpu0", "gpu3"]) == (3, 3, 3)


def test_c2c_joins_each_gpu_to_its_cpu_at_the_rate_of_its_active_links():
    graph = discover("grace c2c-down")
    rates = {pair: rate for pair, rate in links_of(graph, "nvlink").items() if "cpu" in str(pair)}
    up = {(f"gpu{i}", f"cpu{i // 2}"): 402.408 if i == 1 else 447.12 for i in range(4)}
    assert rates == up | {(cpu, gpu): rate for (gpu, cpu), rate in up.items()}
    assert links_of(graph, "nvlink", "links")["gpu1", "cpu0"] == 9
    assert mgi_json("topo", "-", input=json.dumps(graph)) == graph


RACK = "nvlink:00112233445566778899aabbccddeeff"


def switches_of(graph):
    """The NVSwitch of each GPU, in order."""
    ends = {edge["from"]: edge["to"] for edge in graph["edges"] if edge["kind"] == "nvlink"}
    return [ends[gpu["id"]].split("/")[-1] for gpu in vertices_of(graph, "gpu")]


@pytest.mark.parametrize("words", ["", "unversioned"])
def test_a_cluster_and_a_clique_name_the_nvlink_domain(words):
    graph = discover(f"switch rack {words}")
    domain = {"id": f"{RACK}.32766", "kind": "nvswitch", "spans_hosts": True}
    assert vertices_of(graph, "nvswitch") == [domain]
    assert mgi_json("topo", "-", input=json.dumps(graph)) == graph
    cliques = discover(f"switch rack cliques {words}")
    assert switches_of(cliques) == [f"{RACK}.{clique}" for clique in (0, 0, 1, 1)]


@pytest.mark.parametrize("words", ["joining", "unhealthy"])
def test_a_gpu_that_has_not_joined_its_fabric_is_in_no_domain(words):
    graph = discover(f"switch rack {words}")
    assert switches_of(graph) == [f"{RACK}.32766"] * 3 + ["nvswitch0"]
    assert any("has not joined its NVLink fabric" in note for note in graph["notes"])


def test_a_plan_reaches_host_memory_over_c2c():
    graph = discover("grace")
    graph["edges"] = [e for e in graph["edges"] if not ("/gpu" in e["from"] and "/gpu" in e["to"])]
    plan = mgi_json("plan", "-", "--pattern", "pair:0,1", input=json.dumps(graph))
    assert plan["single_path_gb_per_s"] == 447.12


def test_a_link_that_is_down_at_one_end_is_down():
    links = links_of(discover("link-down"), "nvlink", "links")
    assert {pair for pair in links if links[pair] == 3} == {("gpu0", "gpu1"), ("gpu1", "gpu0")}


def test_mig_slices_belong_to_their_gpu():
    slices = [
        [s[:12] for s in gpu.get("slices", [])] for gpu in vertices_of(discover("mig"), "gpu")
    ]
    assert slices == [[], [], ["MIG-00000001", "MIG-00000004"], []]


def test_a_lost_gpu_is_left_out_with_a_note():
    graph = discover("lost")
    assert [gpu["model"][-1] for gpu in vertices_of(graph, "gpu")] == ["0", "2", "3"]
    assert len(links_of(graph, "nvlink")) == 6 and "GPU is lost" in graph["notes"][0]


def test_without_a_driver_the_rest_is_described():
    graph = discover("no-driver")
    assert len(vertices_of(graph, "gpu")) == 4 and "Driver Not Loaded" in graph["notes"][0]


def test_without_a_pci_tree_gpus_hang_from_their_numa_nodes(tmp_path):
    lines = (DATA / "quad.hwloc.xml").read_text().replace("0302 [10de", "0108 [144d")
    (tmp_path / "bare.xml").write_text(
        lines[: lines.index('  <distances2 type="PCI')] + "</topology>"
    )
    graph = discover(HWLOC_XMLFILE=str(tmp_path / "bare.xml"))
    cpus = {f"{graph['vertices'][0]['host']}/cpu{i}": i for i in range(2)}
    node_of = {edge["from"]: cpus[edge["to"]] for edge in graph["edges"] if edge["to"] in cpus}
    found = {gpu["model"][-1]: node_of[gpu["id"]] for gpu in vertices_of(graph, "gpu")}
    assert found == {"0": 0, "1": 0, "2": 1, "3": 1} and len(links_of(graph, "nvlink")) == 12


INTERFACES = """
ip link add r0 type veth peer name r1
ip link add docker0 type veth peer name nameless
ip link add off type veth peer name unplugged
ip address add 10.1.0.1/24 dev r0
ip address add 10.2.3.4/16 dev r1
ip address add 172.17.0.1/16 dev docker0
ip address add 10.3.0.1/24 dev unplugged
for device in lo r0 r1 docker0 nameless unplugged; do ip link set $device up; done
for device in r0 r1 docker0 nameless; do
    until ip link show $device | grep -q 'state UP'; do sleep 0.05; done
done
"""


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("", {"r0": "10.1.0.0/24", "r1": "10.2.0.0/16"}),
        ("r1,docker*", {"r1": "10.2.0.0/16", "docker0": "172.17.0.0/16"}),
    ],
)
def test_each_subnet_is_a_network_and_bridges_and_dead_links_are_skipped(wanted, expected):
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec"]
    if subprocess.run([*isolated, "ip link add name r0 type veth"], capture_output=True).returncode:
        pytest.skip("it needs a network namespace, and so root")
    command = [*isolated, f'{INTERFACES}MGI_NETWORK_IFACES="$1" "$0" topo --json', BINARY, wanted]
    graph = json.loads(subprocess.check_output(command, timeout=60))
    nics = {nic["id"]: nic["netdev"] for nic in vertices_of(graph, "nic") if not nic["rdma"]}
    edges = [edge for edge in graph["edges"] if edge["kind"] == "network"]
    assert {nics[edge["from"]]: edge["to"] for edge in edges if edge["from"] in nics} == expected
    assert len(nics) == len(expected)


def test_a_list_that_names_no_nic_is_an_error():
    error = mgi("topo", env={"MGI_NETWORK_IFACES": "nothing0"}, status=1).stderr
    assert "'nothing0', which names no NIC; this host has" in error

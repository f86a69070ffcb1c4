"""Topology files of every format, as published and as people paste them."""

import csv
import json
import re
from itertools import permutations

import pytest
from support import (
    DATA,
    REAL_TOPOLOGIES,
    links_of,
    mgi,
    mgi_json,
    shared_file,
    topology_of,
    vertices_of,
)

OWN_FILES = ["quad.smi.txt", "quad.nccl.xml", "quad.hwloc.xml", "stored/topology-v1.json"]
SMI, NCCL, HWLOC, JSON = ((DATA / name).read_text() for name in OWN_FILES)
PROMPT = "user@node:~$ cat topology\n"
PASTES = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "a space for a tab": lambda text: text.replace("\t", " ").encode(),
    "expanded tabs": lambda text: text.expandtabs().encode(),
    "prompts": lambda text: f"{PROMPT}{text}\nuser@node:~$ ".encode(),
    "a fence": lambda text: f"Ours:\n\n```text\n{text}\n```\nWhy is it slow?\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "all at once": lambda text: f"```\n{PROMPT}{text.expandtabs(4)}\n```\n".replace(
        "\n", "\r\n"
    ).encode("utf-8-sig"),
}


def facts(graph):
    gpu0 = vertices_of(graph, "gpu")[0]["id"]
    links = [e["links"] for e in graph["edges"] if e["kind"] == "nvlink" and e["from"] == gpu0]
    nvlink = "switch" if vertices_of(graph, "nvswitch") else "direct" if links else "none"
    if any("does not say whether the GPUs have NVLink" in n for n in graph.get("notes", [])):
        nvlink = "unknown"
    return {
        "gpus": str(len(vertices_of(graph, "gpu"))),
        "rdma_nics": str(sum(nic["rdma"] for nic in vertices_of(graph, "nic"))),
        "nvlink": nvlink,
        "gpu0_nvlinks": "?" if nvlink == "unknown" else str(sum(links)),
    }


@pytest.mark.parametrize("name", REAL_TOPOLOGIES)
def test_a_real_file_gives_what_is_expected(name):
    with shared_file("topologies/expected.tsv").open() as table:
        expected = {row["file"]: row for row in csv.DictReader(table, delimiter="\t")}[name]
    found = facts(mgi_json("topo", shared_file(f"topologies/{name}")))
    assert found == {key: expected[key] for key in found}


@pytest.mark.parametrize("name", OWN_FILES + REAL_TOPOLOGIES)
def test_pasting_and_a_round_trip_change_nothing(tmp_path, name):
    path = DATA / name if name in OWN_FILES else shared_file(f"topologies/{name}")
    graph = mgi("topo", path, "--json").stdout
    assert mgi("topo", "-", "--json", input=graph).stdout == graph
    for way, paste in PASTES.items():
        (tmp_path / "paste").write_bytes(paste(path.read_text()))
        assert mgi("topo", tmp_path / "paste", "--json").stdout == graph, way


@pytest.mark.parametrize("text", [SMI, NCCL, HWLOC], ids=["smi", "nccl", "hwloc"])
def test_every_format_describes_the_same_host(tmp_path, text):
    graph = topology_of(tmp_path, text)
    mesh = dict.fromkeys(permutations([f"gpu{i}" for i in range(4)], 2))
    assert links_of(graph, "nvlink") == dict.fromkeys(mesh, 100)
    assert links_of(graph, "nvlink", "links") == dict.fromkeys(mesh, 4)
    sides = [["cpu0", "gpu0", "gpu1", "mlx5_0"], ["cpu1", "gpu2", "gpu3", "mlx5_1"]]
    down = [(f"switch{i}", device) for i, side in enumerate(sides) for device in side]
    assert links_of(graph, "pcie") == dict.fromkeys(down + [(b, a) for a, b in down], 31.508)
    assert set(links_of(graph, "pcie", "assumed").values()) == {True if text is SMI else None}
    assert [nic["gb_per_s"] for nic in vertices_of(graph, "nic")] == [25, 25]


def test_more_links_than_a_gpu_has_mean_a_switch(tmp_path):
    graph = topology_of(tmp_path, SMI.replace("NV4", "NV12"))
    assert facts(graph) == {"gpus": "4", "rdma_nics": "2", "nvlink": "switch", "gpu0_nvlinks": "12"}
    assert links_of(graph, "nvlink")["nvswitch0", "gpu3"] == 300


def test_sockets_are_joined_at_the_base_rate_scaled_by_their_distance(tmp_path):
    assert links_of(topology_of(tmp_path, HWLOC), "xpi")["cpu0", "cpu1"] == 50 * 10 / 32
    graph = topology_of(tmp_path, HWLOC, env={"MGI_XPI_GB_PER_S": "64"})
    assert links_of(graph, "xpi") == {("cpu0", "cpu1"): 20, ("cpu1", "cpu0"): 20}


def test_gpudirect_needs_three_things_and_says_which_is_missing(tmp_path):
    def nics(text, force):
        graph = topology_of(tmp_path, text, env={"MGI_GDR_FORCE": force})
        return [nic["gpudirect"] or nic["why_not_gpudirect"] for nic in vertices_of(graph, "nic")]

    found, not_found = nics(NCCL, "off")
    assert found == ["h0/gpu0", "h0/gpu1"] and "MGI_GDR_FORCE=on" in not_found
    assert nics(NCCL, "on")[1] == ["h0/gpu2", "h0/gpu3"]
    assert nics(NCCL.replace("mlx5_1", "eth0"), "on")[1] == "it does no RDMA"
    one_apart = re.sub(r"(GPU[23]|NIC1)\t.*", lambda row: row[0].replace("PIX", "NODE"), SMI)
    assert nics(one_apart, "on") == [["h0/gpu0", "h0/gpu1"], "no GPU is under its PCIe switch"]


def test_a_gpu_with_c2c_keeps_its_gpudirect(tmp_path):
    text = NCCL.replace("</gpu>", '<c2c bw="44712" count="10"/></gpu>', 1)
    graph = topology_of(tmp_path, text)
    assert links_of(graph, "nvlink")["gpu0", "cpu0"] == 447.12
    assert vertices_of(graph, "nic")[0]["gpudirect"] == ["h0/gpu0", "h0/gpu1"]


def test_rates_can_be_replaced_by_kind_vertex_or_pair(tmp_path):
    rates = ["pcie=10", "h0/mlx5_1=7", "nvlink=50", "h0/gpu0,h0/gpu1=1"]
    graph = topology_of(tmp_path, SMI, *(word for rate in rates for word in ["--rate", rate]))
    pcie, nvlink = links_of(graph, "pcie"), links_of(graph, "nvlink")
    assert set(pcie.values()) == {10}
    assert [nic["gb_per_s"] for nic in vertices_of(graph, "nic")] == [25, 7]
    assert (nvlink["gpu1", "gpu0"], nvlink["gpu2", "gpu3"]) == (4, 200)
    assert {edge["kind"] for edge in graph["edges"] if edge.get("assumed")} == {"xpi"}


@pytest.mark.parametrize("rate", ["pcie", "pcie=0", "pcie=fast", "pcie=nan", "h0/gpu9=1"])
def test_a_bad_rate_option_is_named(rate):
    assert rate in mgi("topo", DATA / "quad.smi.txt", "--rate", rate, status=1).stderr


def test_copies_of_a_host_join_through_one_network_for_each_plane(tmp_path):
    graph = topology_of(tmp_path, NCCL, "--hosts", 3, "--planes", 2)
    assert [gpu["id"] for gpu in vertices_of(graph, "gpu")][3:5] == ["h0/gpu3", "h1/gpu0"]
    assert {(e["to"], e["from"], e["gb_per_s"]) for e in graph["edges"] if "net" in e["from"]} == {
        (f"h{host}/mlx5_{i}", f"net{i}", 25) for host in range(3) for i in range(2)
    }
    assert vertices_of(graph, "nic")[4]["gpudirect"] == ["h2/gpu0", "h2/gpu1"]


def edited_json(path, value):
    graph = parent = json.loads(JSON)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return json.dumps(graph)


ENTITIES = '<!DOCTYPE system [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]>\n<system>&b;</system>'
FAULTS = {
    "empty": ("", "line 1: the file is empty"),
    "unknown": ("GPUs: four\n", "line 1: the format is unknown"),
    "binary": ("GPU0\0", "byte 5 is zero"),
    "smi without its last rows": (SMI[: SMI.index("\nGPU3")], "line 5: .*truncated"),
    "smi cut in a row": (SMI[: SMI.index("\tSYS\t X \n")], "line 7: row NIC1 ends before"),
    "smi without a header": (SMI.split("\n", 1)[1], "line 1: the table's header is missing"),
    "smi asymmetric": (SMI.replace("NV4", "NV2", 1), "line 3: row GPU1 .*GPU0 .line 2.*symmetric"),
    "smi unknown cell": (SMI.replace("PIX", "PIZ", 1), "line 2: row GPU0 has 'PIZ' in column NIC0"),
    "smi twice": (SMI + SMI, "line 13: a second table"),
    "nccl truncated": (NCCL[:700], r"line \d+: the XML ends inside"),
    "nccl asymmetric": (NCCL.replace('count="4"', 'count="3"', 1), "GPU 0 lists 3 .*GPU 1"),
    "nccl bad rate": (NCCL.replace("16.0 GT/s", "fast", 1), "line 3: link_speed is 'fast"),
    "nccl twice": (NCCL + NCCL, r"line \d+: a second document"),
    "entities": (ENTITIES, "line 1: .*never expanded"),
    "deep XML": ("<system>" + "<cpu>" * 100, "line 1: .*nested at most 64 deep"),
    "hwloc from the future": (HWLOC.replace('version="2.0"', 'version="4.0"'), "line 3: .*4.0"),
    "hwloc asymmetric": (HWLOC.replace("0 100000", "0 50000", 1), "row 0, column 1.*symmetric"),
    "hwloc short matrix": (HWLOC.replace("10 32 32 10", "10 32"), r"line \d+: .*has 2 numbers"),
    "hwloc bad rate": (HWLOC.replace("31.507692", "-1", 1), "line 9: pci_link_speed is '-1'"),
    "json truncated": (JSON[:300], r"line \d+"),
    "deep JSON": ('{"a":' * 5000, "line 1.*nested at most 64 deep"),
    "json without a brace": (JSON.replace("},", ",", 1), "line 5, column 3: string or '}'"),
    "json without a quote": (JSON.replace('gpu1"', "gpu1", 1), "line 7, column"),
    "json without a comma": (JSON.replace("},", "}", 1), "line 5, column 3: ',' or"),
    "json with a last comma": (JSON.replace("}],", "},],", 1), r"line \d+, .*near '\]'"),
    "json from the future": (edited_json(["version"], 2), "version.*2"),
    "json rate of 0": (edited_json(["edges", 5, "gb_per_s"], 0), r"edges\[5\]: .*rate is 0"),
    "json rate as text": (edited_json(["edges", 5, "gb_per_s"], "25"), r"edges\[5\]: .*number"),
    "json unknown end": (edited_json(["edges", 2, "to"], "moon"), r"edges\[2\]: .*'moon'"),
    "json unknown kind": (edited_json(["vertices", 3, "kind"], "tpu"), r"vertices\[3\]: .*'tpu'"),
    "json id twice": (edited_json(["vertices", 3, "id"], "h0/gpu0"), r"vertices\[3\]: two"),
    "json control character": (edited_json(["vertices", 3, "id"], "a\x1b"), "control character"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_place(tmp_path, fault):
    text, message = FAULTS[fault]
    (tmp_path / "faulty").write_text(text)
    result = mgi("topo", tmp_path / "faulty", status=1)
    assert re.search(f"faulty: .*{message}", result.stderr) and not result.stdout

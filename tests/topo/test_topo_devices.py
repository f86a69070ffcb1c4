"""Each device counts once, a guess is never stated as a fact, and pastes are read."""

import json
import re

import pytest
from support import DATA, links_of, mgi, mgi_json, shared_file, topology_of, vertices_of

SMI, NCCL, HWLOC, JSON = (
    (DATA / name).read_text()
    for name in ["quad.smi.txt", "quad.nccl.xml", "quad.hwloc.xml", "stored/topology-v1.json"]
)
FORCED = {"MGI_GDR_FORCE": "on"}


def table(cell, gpus=2):
    names = [f"GPU{i}" for i in range(gpus)]
    rows = [[name, *(" X " if name == to else cell for to in names), "0-3", "0"] for name in names]
    return "".join(
        "\t".join(row) + "\n" for row in [["", *names, "CPU Affinity\tNUMA Affinity"], *rows]
    )


def notes_of(graph):
    return "\n".join(graph.get("notes", []))


def names_of(graph, kind):
    return [vertex["id"].removeprefix("h0/") for vertex in vertices_of(graph, kind)]


def nodes_of(graph):
    """The NUMA node of each device that hangs from a CPU."""
    cpus = {cpu["id"]: cpu.get("numa_node") for cpu in vertices_of(graph, "cpu")}
    edges = [e for e in graph["edges"] if e["kind"] == "pcie" and e["to"] in cpus]
    return {edge["from"].removeprefix("h0/"): cpus[edge["to"]] for edge in edges}


def system(*cpus):
    inside = "".join(f'<cpu numaid="{node}">{text}</cpu>' for node, text in enumerate(cpus))
    return f'<system version="1">{inside}</system>'


def pci(bus, inside="", kind="0x020700", more=""):
    return f'<pci busid="0000:{bus:02x}:00.0" class="{kind}" {more}>{inside}</pci>'


def nic(*names, port=1):
    nets = "".join(f'<net name="{name}" port="{port}" speed="100000"/>' for name in names)
    return f"<nic>{nets}</nic>"


REPEATS = {
    "under each CPU": (system(nic("ib0"), nic("ib0")), ["ib0"]),
    "for each plugin": (system(pci(1, nic("mlx5_0", "mlx5_0"))), ["mlx5_0"]),
    "merged across cards": (
        system(pci(1, nic("mlx5_0+mlx5_1")) + pci(2, nic("mlx5_0")) + pci(3, nic("mlx5_1"))),
        ["mlx5_0", "mlx5_1"],
    ),
    "beside a GPU too": (system(pci(1, nic("mlx5_0")) + pci(2, nic("mlx5_0_dma"))), ["mlx5_0_dma"]),
    "as a bare card": (system(pci(1), pci(1)), ["nic0"]),
    "two ports of one device": (
        system(pci(1, (nic("mlx4_0") + nic("mlx4_0", port=2) * 2).replace("</nic><nic>", ""))),
        ["mlx4_0", "mlx4_0:2"],
    ),
    "in hwloc": (
        re.sub(r'(?s)<object type="PCIDev"[^>]*"0207.*?</object>', r"\g<0>\g<0>", HWLOC),
        ["mlx5_0", "mlx5_1"],
    ),
}


@pytest.mark.parametrize("way", REPEATS)
def test_a_port_that_is_listed_again_counts_once(tmp_path, way):
    text, names = REPEATS[way]
    assert text != HWLOC and names_of(topology_of(tmp_path, text), "nic") == names


def test_a_gpu_that_two_ranks_use_has_its_links_once(tmp_path):
    twice = re.sub(r"(?s)<gpu .*?</gpu>", r"\g<0>\g<0>", NCCL)
    assert twice != NCCL and topology_of(tmp_path, twice) == topology_of(tmp_path, NCCL)


def test_other_makers_gpus_are_refused_or_noted(tmp_path):
    rccl = system(pci(1, '<gpu dev="0" gcn="gfx942"/>', "0x120000", 'vendor="0x1002"'))
    rocm_smi = "== Link Type between two GPUs ==\n GPU0 GPU1\nGPU0 0 XGMI\nGPU1 XGMI 0\n"
    for text in [rccl, rocm_smi]:
        assert "AMD" in mgi("topo", "-", input=text, status=1).stderr
    hwloc = HWLOC.replace("0207 [15b3", "0380 [1002")
    assert "AMD's accelerators are left out" in notes_of(topology_of(tmp_path, hwloc))


def test_a_link_at_idle_is_a_guess_until_the_card_or_the_rate_is_given(tmp_path):
    idle = re.sub(r'(pci_type="0302[^>]*)31.507692', r"\g<1>4.000000", HWLOC)
    graph = topology_of(tmp_path, idle)
    assumed = links_of(graph, "pcie", "assumed")
    assert assumed["gpu0", "switch0"] and not assumed["mlx5_0", "switch0"]
    assert re.search("4 GB/s .*idle.*--rate pcie=", notes_of(graph))
    named = topology_of(tmp_path, idle, "--gpu", "A100")
    assert links_of(named, "pcie")["gpu0", "switch0"] == 31.508
    assert not notes_of(named) + notes_of(topology_of(tmp_path, idle, "--rate", "pcie=31.5"))
    two_lanes = topology_of(tmp_path, idle.replace("4.000000", "1.969231"))
    assert not any(links_of(two_lanes, "pcie", "assumed").values())


@pytest.mark.parametrize(
    ("card", "cell", "nvlink", "pcie"),
    [
        ("Tesla P100-SXM2-16GB", "NV4", 80, 15.754),
        ("v100", "NV6", 150, 15.754),
        ("a6000", "NV4", 56.25, 31.508),
        ("NVIDIA GeForce RTX 3090", "NV4", 56.25, 31.508),
        ("NVIDIA A100-SXM4-80GB", "NV12", 300, 31.508),
        ("H800", "NV8", 200, 63.015),
        ("B200", "NV18", 900, 63.015),
        ("GB300", "NV18", 900, 121),
    ],
)
def test_a_named_card_gives_its_rates(tmp_path, card, cell, nvlink, pcie):
    graph = topology_of(tmp_path, table(cell), "--gpu", card)
    assert links_of(graph, "nvlink")["gpu0", "gpu1"] == nvlink
    assert links_of(graph, "pcie")["gpu0", "cpu0"] == pcie
    assert not any(links_of(graph, "nvlink", "assumed").values()) and not notes_of(graph)
    assert topology_of(tmp_path, table(cell), env={"MGI_GPU_MODEL": card}) == graph


def test_the_assumed_card_is_stated_until_a_rate_replaces_it(tmp_path):
    assert re.search("V100 is assumed.*--gpu", notes_of(topology_of(tmp_path, table("NV4"))))
    plan = mgi_json("plan", "-", "--pattern", "pair:0,1", input=table("NV18"))
    assert "H100 is assumed" in notes_of(plan)
    assert not notes_of(topology_of(tmp_path, table("NV4"), "--rate", "nvlink=14"))


def test_a_cards_own_number_of_links_reveals_a_switch(tmp_path):
    assert names_of(topology_of(tmp_path, table("NV6", 4), "--gpu", "V100"), "nvswitch")
    assert not names_of(topology_of(tmp_path, table("NV6", 4), "--gpu", "H100"), "nvswitch")


def test_a_card_that_is_unknown_or_cannot_be_is_refused():
    error = mgi("topo", "-", "--gpu", "A1000", input=table("NV4"), status=1).stderr
    assert re.search("'A1000' is unknown.*V100.*RTX A6000.*B200", error)
    error = mgi("topo", "-", "--gpu", "A6000", input=table("NV18"), status=1).stderr
    assert "18 NVLinks, and the card RTX A6000 has 4" in error


def test_a_source_that_identifies_its_gpus_keeps_its_rates(tmp_path):
    for text in [NCCL, HWLOC, JSON]:
        graph = topology_of(tmp_path, text, "--gpu", "B200")
        assert graph["edges"] == topology_of(tmp_path, text)["edges"] and "B200" in notes_of(graph)


def test_a_paste_names_the_card_only_beyond_doubt(tmp_path):
    def rate(text, *options):
        graph = topology_of(tmp_path, table("NV18") + text, *options)
        return links_of(graph, "nvlink")["gpu0", "gpu1"]

    listing = "GPU 0: NVIDIA B200 (UUID: GPU-0)\nGPU 1: NVIDIA B200 (UUID: GPU-1)\n"
    assert (rate(listing), rate(listing, "--gpu", "H200")) == (900, 450)
    for doubt in ["me@b200-01:~$", listing + "Before: NVIDIA H100", "Display: NVIDIA RTX A6000"]:
        assert rate(doubt) == 450


@pytest.mark.parametrize("cores", ["", "N/A", "0-3"])
@pytest.mark.parametrize("tab", ["\t", " "])
def test_numa_nodes_stay_apart_though_a_nic_is_near_both(tmp_path, cores, tab):
    text = (
        "\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
        f"GPU0\t X \tNV4\tNODE\t{cores}\t2\t\tN/A\n"
        "GPU1\tNV4\t X \tPHB\t4\t3\t\tN/A\n"
        "NIC0\tNODE\tPHB\t X \n"
    )
    graph = topology_of(tmp_path, text.replace("\t", tab))
    assert nodes_of(graph) == {"gpu0": 2, "gpu1": 3, "NIC0": 3}


def test_forced_gpudirect_crosses_the_cpu_of_a_host_that_hides_its_switches(tmp_path):
    flat = topology_of(tmp_path, SMI.replace("PIX", "PHB"))
    assert all("MGI_GDR_FORCE=on" in nic["why_not_gpudirect"] for nic in vertices_of(flat, "nic"))
    for source in [SMI.replace("PIX", "PHB"), flat]:
        nics = vertices_of(topology_of(tmp_path, source, env=FORCED), "nic")
        assert [nic["gpudirect"] for nic in nics] == [
            ["h0/gpu0", "h0/gpu1"],
            ["h0/gpu2", "h0/gpu3"],
        ]


PEERS = " \tGPU0\tGPU1\n GPU0\tX\tCNS\n GPU1\tCNS\tX\n"
SURROUNDINGS = {
    "a comment": "<!-- Paste the output\nbelow. -->\n",
    "an open comment": "<!-- Paste it here\n",
    "a line of JSON": '{"rows": 10}\n',
    "a JSON file": '{\n "a": [\n  {"b": 1}\n ]\n}\n',
    "broken JSON": '{"rows": 10, ...\n',
    "other XML": "<?xml version='1.0'?>\n<vm>\n<topology cores='4'/>\n<system/>\n</vm>\n",
    "a page": "<!DOCTYPE html>\n<details><summary>Topology</summary>\n",
    "prose": "We copy to GPU0\nand from GPU0 GPU1 back,\nso\nGPU0 X GPU1 is slow.\n",
    "a table of peers": PEERS,
}


@pytest.mark.parametrize("around", SURROUNDINGS)
def test_what_stands_around_a_paste_changes_nothing(tmp_path, around):
    other = SURROUNDINGS[around]
    for text in [SMI, NCCL, HWLOC, JSON]:
        clean = topology_of(tmp_path, text)
        assert topology_of(tmp_path, other + text) == clean
        assert topology_of(tmp_path, text + other) == clean


@pytest.mark.parametrize("prefix", ["[1,0]<stdout>:", "[rank0]:", "node7:", "(GPU0 pid=7)", ">"])
def test_a_logs_prefix_changes_nothing(tmp_path, prefix):
    text = "".join(prefix + line for line in SMI.splitlines(keepends=True))
    assert topology_of(tmp_path, text) == topology_of(tmp_path, SMI)


def test_a_table_that_was_printed_as_a_string_is_read(tmp_path):
    assert topology_of(tmp_path, repr(SMI)) == topology_of(tmp_path, SMI)


def test_a_table_of_peers_alone_is_named():
    assert "topo -p2p" in mgi("topo", "-", input=PEERS, status=1).stderr


def test_utf_16_keeps_every_character_in_every_kind_of_file(tmp_path):
    def saved(text, cut=None):
        (tmp_path / "wide").write_bytes(text.encode("utf-16")[:cut])
        return tmp_path / "wide"

    text = JSON.replace("h0", "Zürich-東京-🚀")
    assert mgi_json("topo", saved(text)) == json.loads(text)
    assert "UTF-16 is damaged" in mgi("topo", saved(JSON, -1), status=1).stderr
    plan = (DATA / "stored/plan-v1-matrix.json").read_text()
    assert mgi_json("plan", "--load", saved(plan))["rate_gb_per_s"] == 57.877
    demand = saved("[[0, 2], [0, 0]]")
    plan = mgi_json("plan", "-", "--demand", demand, "--rate", "pcie=8", input=table("PIX"))
    assert plan["rate_gb_per_s"] == 4


def is_two_gpus_on_a_node(graph):
    return nodes_of(graph) == {"gpu0": 0, "gpu1": 0}


REPORTED = {
    "nic-listed-twice.nccl.xml": lambda graph: names_of(graph, "nic") == ["eth0"],
    "two-ranks-one-gpu.nccl.xml": lambda graph: set(links_of(graph, "nvlink").values()) == {900},
    "idle-link.hwloc.xml": lambda graph: all(links_of(graph, "pcie", "assumed").values()),
    "blackwell.smi.txt": lambda graph: set(links_of(graph, "nvlink").values()) == {900},
    "bridged-a6000.smi.txt": lambda graph: "V100 is assumed" in notes_of(graph),
    "numa-merged.smi.txt": lambda graph: nodes_of(graph) == {"gpu0": 0, "gpu1": 1, "NIC0": 0},
    "flat-vm.smi.txt": lambda graph: len(vertices_of(graph, "nic")[0]["gpudirect"]) == 2,
    "paste-then-p2p.smi.txt": is_two_gpus_on_a_node,
    "paste-with-html-comment.smi.txt": is_two_gpus_on_a_node,
    "paste-with-json-line.smi.txt": is_two_gpus_on_a_node,
    "paste-with-prose.smi.txt": is_two_gpus_on_a_node,
    "paste-with-tight-prefix.smi.txt": is_two_gpus_on_a_node,
}


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_file_gives_its_right_value(name):
    assert REPORTED[name](mgi_json("topo", shared_file(f"faults/{name}"), env=FORCED))


def test_a_nic_that_is_listed_twice_does_not_double_a_plan():
    host = system(nic("ib0"), nic("ib0"))
    plan = mgi_json("plan", "-", "--hosts", 2, "--pattern", "all-to-all", input=host)
    assert plan["rate_gb_per_s"] == 12.5

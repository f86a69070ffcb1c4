"""DOT and SVG."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from planning import machines
from support import DATA, mgi, mgi_json, skip_under_qemu

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
NAMES = ['a"]; evil [label="b', "<script>alert(1)</script>", r"\N \G \l", "&amp; &#60; é"]


@needs_dot
@pytest.mark.parametrize("command", [["topo"], ["plan", "--pattern", "all-to-all"]])
def test_names_stay_text(tmp_path, command):
    builder = machines.Builder()
    gpus = [builder.add(f"<{i}>&", name.replace("/", ""), "gpu") for i, name in enumerate(NAMES)]
    for i, gpu in enumerate(gpus):
        builder.join(gpu, gpus[i - 1], "nvlink", 25)
    (tmp_path / "graph").write_text(json.dumps(builder.graph))
    assert [vertex["id"] for vertex in mgi_json("topo", tmp_path / "graph")["vertices"]] == gpus

    mgi(*command, tmp_path / "graph", "--svg", tmp_path / "out.svg")
    svg = ElementTree.parse(tmp_path / "out.svg")
    drawn = {
        kind: {text.text for text in svg.iterfind(f".//{{*}}g[@class='{kind}']/{{*}}text")}
        for kind in ["cluster", "node"]
    }
    assert drawn["cluster"] == {gpu.split("/")[0] for gpu in gpus}
    assert drawn["node"] == {gpu.split("/")[1] for gpu in gpus}


def test_edges_are_coloured_by_load():
    graph = machines.full_mesh(3)
    for edge in graph["edges"]:
        edge["gb_per_s"] = 15.754 if {edge["from"], edge["to"]} == {"h0/gpu0", "h0/gpu2"} else 150
    dot = mgi("plan", "-", "--pattern", "pair:0,1", "--dot", input=json.dumps(graph)).stdout
    colours = {label: c for c, label in re.findall(r'-> .* color="(.*?)".*label=" (.*?)"', dot)}
    assert colours.keys() == {"150/150", "15.8/15.8", "16/150"}
    assert colours["150/150"] == colours["15.8/15.8"] != colours["16/150"]


def test_without_graphviz_an_old_picture_stays(tmp_path):
    skip_under_qemu("posix_spawn does not report a missing program")
    picture = tmp_path / "out.svg"
    picture.write_text("old")
    result = mgi("topo", DATA / "quad.smi.txt", "--svg", picture, env={"PATH": "/none"}, status=1)
    assert "install Graphviz" in result.stderr and picture.read_text() == "old"

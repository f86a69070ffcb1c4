"""Runs the built `mgi` as a user would."""

import json
import math
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
DATA = ROOT / "tests/data"
BINARY = os.environ.get("BINARY_UNDER_TEST", str(ROOT / "build/bin/mgi"))
REAL_TOPOLOGIES = sorted(path.name for path in SHARED.glob("topologies/*.*.*")) or ["any"]
IS_ROOT = os.geteuid() == 0
NOBODY = 65534


def environment(settings=None):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("MGI_")}
    return clean | {name: str(value) for name, value in (settings or {}).items()}


def mgi(*arguments, status=0, env=None, **options):
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        env=environment(env),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
        **options,
    )
    assert result.returncode == status, result.stderr
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
    return result


def mgi_json(*arguments, **options):
    return json.loads(mgi(*arguments, "--json", **options).stdout)


def as_user(user=NOBODY):
    """Options for Popen, since root is exempt from limits and modes. Others stay who they are."""
    return {"user": user, "group": user, "extra_groups": []} if IS_ROOT else {}


@contextmanager
def public_folder():
    """Holds the command as `mgi`, where any user can run it."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        shutil.copy(BINARY, f"{name}/mgi")
        yield Path(name)


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is not there")
    return SHARED / name


def need(device):
    if device == "cuda" and not (cuda := mgi_json("info")["cuda"])["usable"]:
        pytest.skip(cuda["why_not"])


def skip_under_qemu(reason):
    if "QEMU_LD_PREFIX" in os.environ:
        pytest.skip(f"under qemu-user, {reason}")


def repeats(count):
    """Seeds for a property test. SEED_FACTOR=50 makes a long search of them."""
    return range(math.ceil(count * float(os.environ.get("SEED_FACTOR", 1))))


def topology_of(folder, source, *options, **keywords):
    """`source` is a graph or a file's text."""
    (folder / "source").write_text(source if isinstance(source, str) else json.dumps(source))
    return mgi_json("topo", folder / "source", *options, **keywords)


def vertices_of(graph, kind):
    return [vertex for vertex in graph["vertices"] if vertex["kind"] == kind]


def links_of(graph, kind, field="gb_per_s"):
    """One field of each edge of a kind, by its ends' names without their host."""
    return {
        (edge["from"].split("/", 1)[-1], edge["to"].split("/", 1)[-1]): edge.get(field)
        for edge in graph["edges"]
        if edge["kind"] == kind
    }

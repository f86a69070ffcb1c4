"""`pip install` from source. The git URL gives this repository's last commit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from installs import POLARS, ROOT, Install, hiding

NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


@pytest.fixture
def user(tmp_path):
    return Install(sys.executable, tmp_path)


def why_no_cuda(user):
    return json.loads(user.run("mgi", "info", "--json").stdout)["cuda"].get("why_not") or ""


def configure(folder, *options, status=0, **settings):
    """As pip does, but for Python's part."""
    words = [shutil.which("cmake"), "-S", ROOT, "-B", folder / "build", "-GNinja", *options]
    words += [f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}", "-DMGI_EXAMPLES=OFF"]
    result = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return " ".join((result.stdout + result.stderr).split())


def test_all_that_is_missing_is_named_at_once(tmp_path):
    libraries = "libexpat1-dev libhwloc-dev libjansson-dev libssl-dev libevent-dev libxxhash-dev"
    text = configure(tmp_path, "-DMGI_UCX=AUTO", status=1, PKG_CONFIG_LIBDIR=str(tmp_path))
    assert f"sudo apt install {libraries} On" in text
    bare = [
        "-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF",
        "-DMGI_PYTHON=ON",
        "-DPython_EXECUTABLE=/none",
    ]
    text = configure(tmp_path / "bare", *bare, status=1, PATH=str(tmp_path))
    assert f"sudo apt install build-essential pkgconf {libraries} libucx-dev python3-dev On" in text


@pytest.mark.full
@pytest.mark.skipif(not NVCC, reason="there is no CUDA toolkit")
@pytest.mark.parametrize(
    ("smi", "wanted"),
    [("printf '8.6\\n8.0\\n8.6\\n99.0\\n'", "86-real;80-real"), ("exit 9", "90-real")],
)
def test_kernels_are_for_this_machines_gpus_though_nvcc_is_not_on_path(tmp_path, smi, wanted):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{smi}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    text = configure(tmp_path, "-DMGI_ALL_GPUS=OFF", PATH=f"{tmp_path}:/usr/bin:/bin")
    assert f"-virtual;{wanted} " in text


@pytest.mark.full
def test_the_git_url_with_ray(user):
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    # Before 24.1, pip refuses a URL with no host.
    user.pip("--no-cache-dir", f"mgi[ray] @ git+file://localhost{ROOT}@{commit}", POLARS)
    user.check_examples()
    assert ("built without CUDA" in why_no_cuda(user)) == (not NVCC)
    user.run("python", "-c", "import mgi.ray; mgi.ray.group_by")


@pytest.mark.full
def test_the_sdist_with_no_cuda_toolkit_and_no_headers_of_ucx(user):
    user.pip("build", POLARS)
    user.run("python", "-m", "build", "--sdist", "--outdir", ".", ROOT, timeout=600)
    (sdist,) = user.folder.glob("mgi-*.tar.gz")
    modules = Path("/usr/lib").glob("*/pkgconfig/ucx.pc")
    toolkits = [*Path("/usr/local").glob("cuda*")]
    if NVCC and not Path(NVCC).resolve().is_relative_to("/usr/local"):
        toolkits.append(NVCC)
    user.pip("--no-cache-dir", sdist, prefix=hiding([*modules, *toolkits]))
    user.check_examples()
    assert "built without CUDA" in why_no_cuda(user)
    assert "built without UCX" in user.run("mgi", "info").stdout

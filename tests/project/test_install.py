"""What is exported and installed, used from outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import BINARY, ROOT, environment, mgi

BUILD = Path(BINARY).parents[1]
ARRIVED = "2097152 of 2097152 rows arrived, and their sum is right\n"


def run(*words, env=None):
    result = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=300, env=environment(env)
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def symbols(*options):
    """Without versions' names, and the weak symbols that NVTX shares among its users."""
    return set(re.findall(r" [^AVW] (\S+)", run("nm", "--defined-only", *options)))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("the command under test is not in its build folder")
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def library(prefix, name):
    return next(prefix.glob(f"lib*/**/{name}"))


def test_the_exports_are_the_listed_functions_and_those_of_the_headers(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/mgi").glob("*.h"))
    declared = set(re.findall(r"^MGI_API [^(;]*?(mgi_\w+)\(", headers, re.MULTILINE))
    versions = re.findall(r"(MGI_[\d.]+) {(.*?)}", (ROOT / "src/exports.map").read_text(), re.S)
    listed = {f"{name}@@{tag}" for tag, names in versions for name in re.findall(r"mgi_\w+", names)}
    assert symbols("-D", library(prefix, "libmgi.so")) == listed
    assert {name.split("@")[0] for name in listed} == declared
    assert "[libmgi.so.1]" in run("readelf", "-d", library(prefix, "libmgi.so"))


def test_the_static_library_takes_no_name_outside_its_prefix(prefix):
    names = symbols("--extern-only", library(prefix, "libmgi.a"))
    assert {name.split("_")[0] for name in names} == {"mgi"}


def test_each_header_stands_alone_in_c_and_in_cxx(prefix):
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{prefix}/include"]
    run("cc", "-xc", "-std=c11", *flags, *(prefix / "include/mgi").glob("*.h"))
    run("c++", "-xc++", "-std=c++11", *flags, *(prefix / "include/mgi").glob("*.h"))


def counts(program, **settings):
    return mgi("run", "-n", 2, "--", program, env=settings | {"MGI_NETWORK_IFACES": "lo"}).stdout


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_a_program_is_built_with_find_package(prefix, tmp_path, kind):
    shutil.copytree(prefix / "share/doc/mgi/examples/tutorial", tmp_path, dirs_exist_ok=True)
    if kind == "static":
        text = (tmp_path / "CMakeLists.txt").read_text().replace("mgi::mgi", "mgi::static")
        (tmp_path / "CMakeLists.txt").write_text(text.replace("1 REQUIRED", "1 REQUIRED static"))
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DMGI_CUDA=OFF", "-DCMAKE_CUDA_COMPILER=NOTFOUND"]
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-GNinja", *options)
    run("cmake", "--build", tmp_path / "build")
    assert counts(tmp_path / "build/count_cpu") == ARRIVED
    assert ("libmgi.so.1" in run("ldd", tmp_path / "build/count_cpu")) == (kind == "shared")


def test_a_program_is_built_with_pkg_config(prefix, tmp_path):
    settings = {"PKG_CONFIG_PATH": library(prefix, "pkgconfig")}
    compiler = ["cc", ROOT / "examples/tutorial/count.c", "-o", tmp_path / "count"]
    run(*compiler, *run("pkg-config", "--cflags", "--libs", "mgi", env=settings).split())
    assert (
        counts(tmp_path / "count", LD_LIBRARY_PATH=library(prefix, "libmgi.so").parent) == ARRIVED
    )
    flags = run("pkg-config", "--cflags", "--libs", "--static", "mgi", env=settings)
    run(*compiler, *flags.replace("-lmgi", "-l:libmgi.a").split())
    assert counts(tmp_path / "count") == ARRIVED


def test_without_the_data_plane_and_the_services_it_still_plans(tmp_path):
    options = ["-DMGI_DATA_PLANE=OFF", "-DMGI_SERVICES=OFF", "-DMGI_WERROR=ON"]
    run("cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", "-DCMAKE_BUILD_TYPE=None", *options)
    run("cmake", "--build", tmp_path)
    program = tmp_path / "bin/mgi"
    commands = re.findall(r"^  (\w+)  ", run(program, "--help"), re.MULTILINE)
    assert commands == ["config", "topo", "plan"]
    plan = ["plan", ROOT / "tests/data/quad.smi.txt", "--pattern", "all-to-all", "--json"]
    rate = re.compile(r'"rate_gb_per_s": [\d.]+')
    assert rate.search(run(program, *plan))[0] == rate.search(mgi(*plan).stdout)[0]
    assert not re.search("libevent|libcrypto", run("readelf", "-d", tmp_path / "lib/libmgi.so"))


def test_it_configures_beside_an_mpi_that_has_no_headers(tmp_path):
    wrapper = tmp_path / "mpicc"
    wrapper.write_text(f"#!/bin/sh\necho -I{tmp_path}/absent -lmpi\n")
    wrapper.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run("cmake", "-S", ROOT, "-B", tmp_path / "build", "-GNinja", "-DMGI_CUDA=OFF", env=path)


def test_the_man_page_has_every_command_and_option(prefix):
    page = (prefix / "share/man/man1/mgi.1").read_text().replace("\\-", "-")
    for command in re.findall(r"^  (\w+)  ", mgi("--help").stdout, re.MULTILINE):
        section = page.split(f".SS\n\\&mgi {command} ")[1].split(".SS\n")[0]
        options = set(re.findall(r"--[a-z-]+", mgi(command, "--help").stdout)) - {"--help"}
        assert options <= set(re.findall(r"--[a-z-]+", section))


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("se", "selftest"),
        ("bench p", "p2p pairs pingpong"),
        ("bench exchange --ro", "--row-bytes"),
        ("run --p", "--processes"),
        ("selftest --device c", "cpu cuda"),
        ("nonsense -", ""),
    ],
)
def test_completion(prefix, line, wanted):
    script = f"""source {prefix}/share/bash-completion/completions/mgi
        COMP_WORDS=(mgi {line}) COMP_CWORD={len(line.split())}; _mgi; echo "${{COMPREPLY[*]}}" """
    path = f"{prefix}/bin:{os.environ['PATH']}"
    assert run("bash", "-c", script, env={"PATH": path}) == wanted + "\n"

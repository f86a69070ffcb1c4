"""The wheel of `./dev wheel`, as a new user installs it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from installs import POLARS, ROOT, WORK, Install, hiding

ARRIVED = "2097152 of 2097152 rows arrived, and their sum is right\n"
TRAPS = [
    "hwloc_topology_init",
    "xmlNewDoc",
    "XML_ParserCreate",
    "XML_Parse",
    "json_object",
    "json_delete",
    "event_base_new_with_config",
    "event_base_new",
    "event_add",
    "HMAC",
    "CRYPTO_malloc",
    "SSL_new",
]


@pytest.fixture(scope="module")
def wheel():
    found = list(WORK.glob("dist/*.whl"))
    assert len(found) == 1, "run ./dev wheel first"
    return found[0]


@pytest.fixture(scope="module")
def user(wheel, tmp_path_factory):
    """Has Python 3.10, in a folder whose name has a space."""
    user = Install(WORK / "python/bin/python3.10", tmp_path_factory.mktemp("a user"))
    user.pip("--no-index", wheel)
    assert "mgi" in user.run("python", "-c", "import mgi; print(mgi)").stdout
    user.pip(POLARS)
    return user


def test_it_is_small_and_has_its_types_and_licences(wheel):
    assert wheel.name.endswith("-cp310-abi3-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 20e6
    names = zipfile.ZipFile(wheel).namelist()
    assert {"mgi/py.typed", "mgi/_native.pyi", "mgi/include/mgi/device.cuh"} <= set(names)
    libraries = [name for name in names if re.fullmatch(r"mgi\.libs/.+", name)]
    licensed = set(re.findall(r"licenses/bundled/([^/\n]+)/.", "\n".join(names)))
    assert len(licensed) == len(libraries) > 0


def test_it_names_no_folder_of_the_build(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if bytes(WORK) in archive.read(name)] == []


def test_the_examples_run_where_its_dependencies_are_not_installed(user):
    names = "libhwloc|libevent|libjansson|libxml2|libexpat|libcrypto|libssl|libucp"
    listing = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    prefix = hiding(re.findall(rf"=> (\S*/(?:{names})\S*)", listing))
    user.run(*prefix, "python", "-c", "import ctypes; ctypes.CDLL('libhwloc.so.15')", status=1)
    user.check_examples(prefix)
    assert user.run(*prefix, "mgi", "topo").stderr == ""


@pytest.mark.full
def test_the_examples_run_under_the_newest_python(wheel, tmp_path):
    create = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, "-p", tmp_path / "newest", "python>=3.14"], check=True)
    user = Install(tmp_path / "newest/bin/python3", tmp_path)
    user.pip(wheel, POLARS)
    user.check_examples()


def test_it_runs_on_the_oldest_glibc_that_it_names(user):
    glibc = WORK / "compilers/x86_64-conda-linux-gnu/sysroot/lib64"
    folders = f"{glibc}:{WORK}/compilers/lib"
    loader = [glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", folders]
    code = """import os, mgi
with mgi.Group(endpoints=2, device="cpu") as group:
    print(os.confstr("CS_GNU_LIBC_VERSION"), group.all_reduce(3))"""
    python = user.folder / "venv/bin/python"
    assert user.run(*loader, python, "-c", code).stdout == "glibc 2.28 3\n"
    program = user.path("get_library_dir").with_name("bin") / "mgi"
    assert user.run(*loader, program, "topo").stdout == user.run("mgi", "topo").stdout


def test_it_binds_to_no_other_copy_of_its_libraries_and_loads_no_plugin(user, tmp_path):
    traps = "".join(f"void {name}(void) {{ __builtin_trap(); }}" for name in TRAPS)
    plugin = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"
    for name, code in [("traps", traps), ("hwloc_trap", plugin)]:
        (tmp_path / "source.c").write_text(code)
        user.run("cc", "-shared", "-fPIC", tmp_path / "source.c", "-o", tmp_path / f"{name}.so")
    (tmp_path / "libmgi.so.1").write_text("another release")
    others = {
        "LD_PRELOAD": tmp_path / "traps.so",
        "LD_LIBRARY_PATH": tmp_path,
        "HWLOC_PLUGINS_PATH": tmp_path,
    }
    assert user.run("mgi", "topo", "--json", **others).stderr == ""
    code = "import mgi; print(mgi.Group().all_reduce(1), end='')"
    assert user.run("mgi", "run", "-n", 2, "--", "python", "-c", code, **others).stdout == "22"
    for library in user.path("get_library_dir").parents[1].glob("mgi.libs/*"):
        names = re.findall(r" [^A] (\S+)", user.run("nm", "-D", "--defined-only", library).stdout)
        assert all(name.startswith(("mgi_bundled_", "_")) for name in names)


@pytest.mark.parametrize("command", [["mgi"], ["python", "-m", "mgi"]])
def test_the_command_is_the_binary(user, command):
    program = user.path("get_library_dir").with_name("bin") / "mgi"
    signals = ["run", "-n", 1, "--", "grep", "^Sig[IB]", "/proc/self/status"]
    failing = ["run", "-n", 1, "--", "false"]
    for words, status in [(signals, 0), (failing, 1), (["--help"], 0), (["\udcff", ""], 2)]:
        ours, its = (user.run(*it, *words, status=status) for it in (command, [program]))
        assert (ours.stdout, ours.stderr) == (its.stdout, its.stderr)

    def interrupted(start):
        words = [*start, "run", "-n", "1", "--", "sh", "-c", "echo $$; exec sleep 60"]
        with subprocess.Popen(words, env=user.env, cwd=user.folder, stdout=subprocess.PIPE) as job:
            rank = int(job.stdout.readline())
            assert Path(f"/proc/{job.pid}/exe").resolve() == program.resolve()
            job.send_signal(signal.SIGTERM)
            return job.wait(30), Path(f"/proc/{rank}").exists()

    assert interrupted(command) == (interrupted([program])[0], False)


@pytest.mark.parametrize("way", ["flags", "pkg-config", "cmake"])
def test_a_c_program_is_built_against_it(user, tmp_path, way):
    shutil.copytree(ROOT / "examples/tutorial", tmp_path, dirs_exist_ok=True)
    libraries = user.path("get_library_dir")
    compiler = ["cc", tmp_path / "count.c", "-o", tmp_path / "count_cpu"]
    if way == "flags":
        include = user.path("get_include")
        user.run(*compiler, f"-I{include}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lmgi")
    elif way == "pkg-config":
        script = 'eval "$* $(pkg-config --cflags --libs mgi)"'
        user.run("sh", "-c", script, "sh", *compiler, PKG_CONFIG_PATH=libraries / "pkgconfig")
    else:
        options = [f"-Dmgi_DIR={user.path('get_cmake_dir')}", "-DCMAKE_CUDA_COMPILER=NOTFOUND"]
        user.run("cmake", "-S", tmp_path, "-B", tmp_path, "-GNinja", *options)
        user.run("cmake", "--build", tmp_path)
    assert user.run("mgi", "run", "-n", 2, "--", tmp_path / "count_cpu").stdout == ARRIVED


def test_it_loads_the_systems_ucx(user):
    bench = ["mgi", "bench", "exchange", "--json", "--device", "cpu", "--bytes", "1MiB"]
    result = json.loads(user.run("mgi", "run", "-n", 2, "--", *bench, MGI_TRANSPORTS="ucx").stdout)
    assert result["verified"] and "ucx" in {path["transport"] for path in result["paths"]}


@pytest.mark.full
def test_it_has_sound_kernels_for_every_gpu(user):
    kernels = user.path("get_library_dir") / "libmgi_kernels.so"
    program = kernels.parents[1] / "bin/mgi"
    # The library's kernels are plain arrays, which cuobjdump reads only from the build's files.
    images = list(WORK.glob("cmake/src/*.fatbin"))
    assert images and all(image.read_bytes() in kernels.read_bytes() for image in images)
    assert not any(image.read_bytes() in program.read_bytes() for image in images)
    tools = [*map(str, Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/bin"))]
    path = os.pathsep.join([*tools, os.environ["PATH"]])
    for file in [program, *images]:
        listing = user.run("cuobjdump", "--list-elf", "--list-ptx", file, PATH=path).stdout
        assert {"80.cubin", "90.cubin"} <= set(re.findall(r"sm_(\S+)", listing))
        assert re.search(r"sm_7[05]\.cubin", listing) and re.search(r"sm_(90|100)\.ptx", listing)
    user.run(sys.executable, ROOT / "scripts/check_sass.py", program, *images, timeout=1200)

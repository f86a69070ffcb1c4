"""Finishes a wheel that auditwheel has repaired: hides its libraries, and adds their licences.

auditwheel gives each bundled library a file name of its own, but leaves its symbols' names. The
loader would bind those to any hwloc, libevent, OpenSSL or Expat that Python, MPI or a C program has
loaded, of whatever version, and theirs to ours. So the symbols are renamed too.

Usage: bundle.py WHEEL CONDA_PREFIX OUTPUT_FOLDER
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = "mgi_bundled_"
CUDA_NOTICE = """\
The mgi command holds NVIDIA's CUDA runtime, redistributed under the CUDA Toolkit's licence:
https://docs.nvidia.com/cuda/eula/. The library holds NVTX, which is under Apache-2.0 WITH
LLVM-exception: https://github.com/NVIDIA/NVTX.
"""


def run(*words: object) -> str:
    return subprocess.check_output(list(map(str, words)), text=True)


def is_elf(path: Path) -> bool:
    return path.is_file() and path.read_bytes()[:4] == b"\x7fELF"


def exports(library: Path) -> set[str]:
    """Without the names of versions, and those that the linker puts in every file."""
    listing = run("nm", "--dynamic", "--defined-only", library)
    names = set(re.findall(r" [^A] ([^@\s]+)", listing))
    return names - {"_init", "_fini", "_end", "_edata", "__bss_start"}


def hide_symbols(files: list[Path], bundled: list[Path], table: Path) -> None:
    names = sorted(name for library in bundled for name in exports(library))
    table.write_text("".join(f"{name} {PREFIX}{name}\n" for name in names))
    for path in files:
        run("patchelf", "--rename-dynamic-symbols", table, path)


def keep_paths_inside(path: Path) -> None:
    """The compiler adds its own folder."""
    folders = run("patchelf", "--print-rpath", path).strip().split(":")
    inside = ":".join(folder for folder in folders if folder.startswith("$ORIGIN"))
    run("patchelf", "--force-rpath", "--set-rpath", inside or "$ORIGIN", path)


def add_licences(bundled: list[Path], prefix: Path, folder: Path) -> None:
    packages = [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]
    owners = {Path(file).name: package for package in packages for file in package["files"]}
    lines = [
        "mgi.libs holds conda-forge's builds of these libraries, with their symbols renamed. "
        "xxHash is compiled in.\n"
    ]
    files = [re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name) for library in bundled]
    for name, package in {owners[f]["name"]: owners[f] for f in [*files, "xxhash.h"]}.items():
        shutil.copytree(Path(package["extracted_package_dir"]) / "info/licenses", folder / name)
        about = json.loads((Path(package["extracted_package_dir"]) / "info/about.json").read_text())
        lines.append(
            f"{name} {package['version']}: {package['license']}; source at {about['home']}"
        )
    if any(folder.parents[2].glob("mgi/lib/libmgi_kernels.so")):
        lines.append("\n" + CUDA_NOTICE)
    (folder / "README").write_text("\n".join(lines) + "\n")


def main() -> None:
    wheel, prefix, output = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        run(sys.executable, "-m", "wheel", "unpack", "--dest", name, wheel)
        (top,) = Path(name).iterdir()
        files = sorted(filter(is_elf, top.rglob("*")))
        bundled = [path for path in files if path.parent.name == "mgi.libs"]
        hide_symbols(files, bundled, Path(name) / "symbols")
        for path in files:
            keep_paths_inside(path)
        (information,) = top.glob("*.dist-info")
        add_licences(bundled, prefix, information / "licenses/bundled")
        output.mkdir(parents=True, exist_ok=True)
        run(sys.executable, "-m", "wheel", "pack", "--dest-dir", output, top)


if __name__ == "__main__":
    main()

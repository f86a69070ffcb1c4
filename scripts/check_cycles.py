"""Checks that the library's source files do not call each other in a cycle.

It reads the symbols of the object files, so build the library first.

Usage: check_cycles.py BUILD_FOLDER
"""

import graphlib
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path


def objects(build: Path) -> Iterator[tuple[str, Path]]:
    """Each source file of the library, with its object file."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = shlex.split(entry["command"])
        output = command[command.index("-o") + 1]
        if "mgi_objects.dir" in output:
            yield entry["file"], Path(entry["directory"]) / output


def symbols(path: Path, option: str) -> list[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", option, str(path)]
    return subprocess.check_output(command, text=True).split()


def main() -> int:
    files = dict(objects(Path(sys.argv[1])))
    owners = {name: file for file in files for name in symbols(files[file], "--defined-only")}
    calls = {
        file: {owners[name]: name for name in symbols(path, "--undefined-only") if name in owners}
        for file, path in files.items()
    }
    if not any(calls.values()):
        sys.exit(f"{sys.argv[1]} has no object files of the library")
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        for callee, caller in pairwise(error.args[1]):
            print(f"{caller} uses {calls[caller][callee]} of {callee}")
        return 1
    print("There is no cycle between files.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Checks that includes point down the layers of docs/architecture.md.

Usage: check_layers.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first. A folder may include itself and any before it.
LAYERS = [
    *["base", "net", "topo", "plan", "device"],
    *["transport", "rail", "bootstrap", "channel", "message", "control", "group", "ops", "halo"],
]
# The only headers of these layers that other layers may include.
INTERFACES = {"message": {"message/layer.h"}}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def includes(folder: Path) -> Iterator[tuple[Path, int, str]]:
    for path in sorted(folder.rglob("*")):
        if path.suffix in {".c", ".h", ".cu", ".cuh"}:
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if match := INCLUDE.match(line):
                    yield path, number, match[1]


def faults(root: Path) -> Iterator[str]:
    for folder in sorted(path for path in (root / "src").iterdir() if path.is_dir()):
        if folder.name not in LAYERS:
            yield f"{folder}: not a layer; add it to LAYERS"
            continue
        forbidden = {*LAYERS[LAYERS.index(folder.name) + 1 :], ".."}
        for path, number, header in includes(folder):
            layer = header.split("/")[0]
            is_private = layer != folder.name and header not in INTERFACES.get(layer, {header})
            if layer in forbidden or is_private:
                yield f"{path}:{number}: {folder.name} may not include {header}"
    for folder in (root / "include", root / "examples"):
        for path, number, header in includes(folder):
            if header.split("/")[0] in {*LAYERS, ".."}:
                yield f"{path}:{number}: {header} is not public"


def main() -> int:
    found = list(faults(Path(sys.argv[1] if len(sys.argv) > 1 else ".")))
    print("\n".join(found) or "The layers hold.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

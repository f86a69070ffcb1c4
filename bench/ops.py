"""Group-by and join against PyTorch, and the columnar exchange against a bulk one, on one GPU."""

import argparse
import importlib
import importlib.util
import sys
from pathlib import Path

from peers.report import skip


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", type=Path, default=Path("build/lib"), help="the built libraries")
    parser.add_argument("--rows", type=int, default=500_000_000, help="of all inputs together")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", default="", help="cases with this in their names")
    options = parser.parse_args()
    if not (
        (options.lib / "libbulk_columns.so").exists()
        and importlib.util.find_spec("torch")
        and importlib.import_module("torch").cuda.is_available()
    ):
        skip("every case: they need a GPU, a build with CUDA, and PyTorch")
        return 0

    from operators.contest import Contest

    Contest(options.lib.resolve(), options.rows, options.turns).run(options.only)
    return 0


if __name__ == "__main__":
    sys.exit(main())

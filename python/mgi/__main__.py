"""The `mgi` command."""

import os
import signal
import sys
from pathlib import Path

from mgi.paths import get_library_dir


def main() -> None:
    """Replaces this process with the command, which then owns signals and the exit status."""
    program = Path(get_library_dir()).with_name("bin") / "mgi"
    # Python ignores these signals, and the command and its children would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"mgi: cannot run {program}: {error.strerror}; install the package again")


if __name__ == "__main__":
    main()

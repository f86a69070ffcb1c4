"""Many ranks on this host with many objects each, as a user who has the usual limits."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

NOBODY = 65534


def measure(
    binaries: Path, ranks: int, transport: str, counts: tuple[int, int, int]
) -> dict[str, dict[str, int]]:
    """`counts` are of channels, messengers and halos. Gives the output of `many_objects`."""
    settings = {name: value for name, value in os.environ.items() if not name.startswith("MGI_")}
    settings |= {"MGI_TRANSPORTS": transport, "MGI_NETWORK_IFACES": "lo"}
    settings |= {"MGI_HEARTBEAT_MS": "120000", "MGI_STALL_MS": "120000"}  # Ranks share few cores.
    # Root is exempt from the limit on descriptors that are on their way.
    as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for name in ("mgi", "many_objects"):
            shutil.copy(binaries / name, folder)
        command = ["prlimit", "--nofile=1024", *(as_user if os.geteuid() == 0 else [])]
        command += ["./mgi", "run", "-n", str(ranks), "--", "./many_objects", *map(str, counts)]
        return dict(json.loads(subprocess.check_output(command, cwd=folder, env=settings)))

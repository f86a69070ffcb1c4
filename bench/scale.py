"""What a rank holds in a large job, with one channel, messenger and halo, and with many."""

import argparse
import json
import time
from pathlib import Path

from network import scale

COUNTS = (10, 10, 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    options = parser.parse_args()
    for ranks, transport in [(64, "shm"), (128, "tcp")]:
        began = time.monotonic()
        held = scale.measure(options.bin, ranks, transport, COUNTS)
        case = {"case": f"{ranks} ranks over {transport}", "channels_messengers_halos": COUNTS}
        print(json.dumps(case | held | {"seconds": round(time.monotonic() - began)}), flush=True)


if __name__ == "__main__":
    main()

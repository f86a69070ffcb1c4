"""What every benchmark prints."""

import json
import sys


def line(case: str, mgi: float, peer: float, peer_name: str, **more: object) -> None:
    figures = {"mgi": float(f"{mgi:.4g}"), "peer": float(f"{peer:.4g}"), "peer_name": peer_name}
    ratio = {"speedup": round(mgi / peer, 3)}
    print(json.dumps({"case": case, "unit": "GB/s", **figures, **ratio, **more}), flush=True)


def skip(reason: str) -> None:
    print(f"skipped {reason}", file=sys.stderr)

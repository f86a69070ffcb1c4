"""What every benchmark prints."""

import json
import sys


def line(case: str, mgi: float, peer: float, peer_name: str, **more: object) -> None:
    figures = {"mgi": float(f"{mgi:.4g}"), "peer": float(f"{peer:.4g}"), "peer_name": peer_name}
    ratio = {"speedup": round(mgi / peer, 3)}
    print(json.dumps({"case": case, "unit": "GB/s", **figures, **ratio, **more}), flush=True)


def time_line(case: str, mgi: float, peer: float, peer_name: str, **more: object) -> None:
    """For times, in seconds."""
    ratio = round(peer / mgi, 3)
    line(case, mgi * 1e3, peer * 1e3, peer_name, unit="ms", speedup=ratio, **more)


def skip(reason: str) -> None:
    print(f"skipped {reason}", file=sys.stderr)

"""Records how far int8 moves the stand-ins' probabilities from FP32's, on the parity requests.

"$(scripts/setup references)/bin/python" scripts/parity/drift.py
"""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "bench"))

import numpy as np
from cases import requests
from results import Cell, record

from turnout.daemon.tools.measuring.stopwatch import Parent
from turnout.kernels import _native

AIM = 0.02
PATHS = [path for path in _native.paths(True) if path in ("avx512", "avx2")]


def probabilities(folder: Path, precision: str, path: str) -> list[list[float]]:
    """For each request, every probability in its answers."""
    flags = ["--model", str(folder), "--allow-truncation", "--scorers", "cpu", "--precision"]
    with Parent([*flags, precision], os.environ | {"TURNOUT_KERNELS": path}) as daemon:
        replies = [daemon.timed(r | {"deadline_ms": 600_000})[0] for r in requests()]
    return [
        [
            share
            for answer in reply["answers"].values()
            for share in (*answer.get("probabilities", {}).values(), answer.get("noul", 0))
        ]
        for reply in replies
    ]


def main() -> None:
    from standins import full_gliner, full_laya

    rows: list[dict[str, Cell]] = []
    for title, folder in (("Laya-size", full_laya()), ("GLiNER-size", full_gliner())):
        exact = probabilities(folder, "fp32", _native.paths(False)[0])
        for path in PATHS:
            pairs = zip(exact, probabilities(folder, "int8", path), strict=True)
            moves = np.array([np.abs(np.subtract(*pair)).max() for pair in pairs])
            print(title, path, moves.round(3), flush=True)
            rows.append(
                {
                    "Model": title,
                    "Path": f"`{path}`",
                    "Largest change": moves.max(),
                    "Median request's": np.median(moves),
                    f"Requests over {AIM}": f"{(moves > AIM).sum()} of {len(moves)}",
                }
            )
    record("int8-drift", rows)


if __name__ == "__main__":
    main()

"""Records how far int8 moves the stand-ins' probabilities from FP32's, on the parity requests.

    "$(scripts/setup references)/bin/python" scripts/parity/drift.py RELEASE

RELEASE is another checkout, with its extension built. Nothing here is timed.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "bench"))

import numpy as np
from cases import requests
from results import Cell, record
from workloads import ROOT, Checkout

from turnout.daemon.tools.measuring.stopwatch import Parent

AIM = 0.02


def probabilities(folder: Path, precision: str, env: Mapping[str, str]) -> list[list[float]]:
    """For each request, every probability in its answers."""
    flags = ["--model", str(folder), "--allow-truncation", "--scorers", "cpu", "--precision"]
    with Parent([*flags, precision], env) as daemon:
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

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    release, now = Checkout(parser.parse_args().release), Checkout(ROOT)
    versions = {
        "Release": release.env,
        "Now": now.env,
        "Now, `avx2`": now.env | {"TURNOUT_KERNELS": "avx2"},
    }
    rows: list[dict[str, Cell]] = []
    for title, folder in (("Laya-size", full_laya()), ("GLiNER-size", full_gliner())):
        exact = probabilities(folder, "fp32", now.env)
        for version, env in versions.items():
            pairs = zip(exact, probabilities(folder, "int8", env), strict=True)
            moves = np.array([np.abs(np.subtract(*pair)).max() for pair in pairs])
            print(title, version, moves.round(3), flush=True)
            rows.append(
                {
                    "Model": title,
                    "Kernels": version,
                    "Largest change": moves.max(),
                    "Median request's": np.median(moves),
                    f"Requests over {AIM}": f"{(moves > AIM).sum()} of {len(moves)}",
                }
            )
    record("int8-drift", rows)


if __name__ == "__main__":
    main()

"""The default classifier's training rows, which benchmarks use as traffic and to fit peers."""

import json
from pathlib import Path
from typing import Any

DATA = Path(__file__).parents[1] / "classifier/data"


def first_requests() -> list[dict[str, Any]]:
    """The rows that are one request with a class. Conversations are left out."""
    lines = (
        line for file in sorted(DATA.glob("*.jsonl")) for line in file.read_bytes().splitlines()
    )
    return [row for row in map(json.loads, lines) if "text" in row and "class" in row]

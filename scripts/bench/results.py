"""Keeps each benchmark's latest table in docs/results/, and writes the manual's tables from those.

A benchmark calls `record`. A page shows the table between `<!-- results: NAME -->` and
`<!-- end -->`. Run this file to rewrite the pages, or with --check to see that they are current.
The README's table, `headline`, has no file: it is drawn from the rows that HEADLINES names.
"""

import json
import platform
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from turnout.daemon.system.hardware import usable_cores

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
VECTORS = {"avx512_vnni": "AVX-512 VNNI", "avx512bw": "AVX-512 but no VNNI", "avx2": "AVX2"}

Cell = str | float | None


class Headline(NamedTuple):
    """One row of a benchmark, shown as Turnout's time beside that of the fastest of some peers."""

    title: str
    result: str
    row: str
    """How the row's first cell begins."""
    peers: Sequence[str]
    ours: str = "Turnout"


GATEWAYS = ("vllm-router", "Switchyard", "LiteLLM")
HEADLINES = [
    Headline("Classifying a real prompt", "routes", "A real prompt", ["MiniLM"]),
    Headline("CPU to proxy a short chat turn", "proxy", "A later chat turn", GATEWAYS),
    Headline("CPU to proxy an agent's 80th step, 185 KB", "proxy", "An agent's 80th", GATEWAYS),
    Headline(
        "A typed question of 72 tokens, on a model of Laya's size in int8",
        "peers-typed",
        "Laya-size, 72",
        ["ONNX Runtime int8"],
        ours="Turnout int8",
    ),
]


def record(name: str, rows: Sequence[Mapping[str, Cell]], host: str | None = None) -> None:
    """Replaces a whole table, so that none mixes hosts or versions. Keys are column headings."""
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=DOCS, text=True)
    result = {"host": host or _this_host(), "commit": commit.strip(), "rows": list(rows)}
    (DOCS / "results").mkdir(exist_ok=True)
    (DOCS / f"results/{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    print(table(name))


def table(name: str) -> str:
    if name == "headline":
        return _markdown([_headline_row(headline) for headline in HEADLINES])
    result = _load(name)
    return _markdown(result["rows"]) + f"\nOn {result['host']}.\n"


def _load(name: str) -> dict:
    return json.loads((DOCS / f"results/{name}.json").read_bytes())


def _headline_row(headline: Headline) -> dict[str, Cell]:
    result = _load(headline.result)
    for row in result["rows"]:
        if next(iter(row.values())).startswith(headline.row):
            peer = min((peer for peer in headline.peers if peer in row), key=row.get)
            return {
                "Median, ms": headline.title,
                "Turnout": row[headline.ours],
                "Beside": f"{peer}, {_cell(row[peer])}",
                "On": result["host"],
            }
    return {"Median, ms": headline.title, "Turnout": "Not measured"}


def _markdown(rows: Sequence[Mapping[str, Cell]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[_cell(row.get(column)) for column in columns] for row in rows]
    return "".join(
        f"| {' | '.join(cells)} |\n" for cells in (columns, ["---"] * len(columns), *body)
    )


def _cell(value: Cell) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return value or ""


def _this_host() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", info)
    vectors = next((title for flag, title in VECTORS.items() if flag in info), None)
    name = model[1] if model else platform.machine()
    return f"{usable_cores()} cores of {name}" + (f", with {vectors}" if vectors else "")


def main() -> None:
    stale = []
    for page in [DOCS.parent / "README.md", *DOCS.rglob("*.md")]:
        old = page.read_text()
        if (new := BLOCK.sub(lambda m: m[1] + table(m[2]) + m[3], old)) != old:
            stale.append(page.name)
            if "--check" not in sys.argv:
                page.write_text(new)
    if stale and "--check" in sys.argv:
        sys.exit(f"{', '.join(stale)} differ from docs/results/; run scripts/bench/results.py")


if __name__ == "__main__":
    main()

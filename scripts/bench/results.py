"""Keeps each benchmark's latest table in docs/results/, and writes the manual's tables from those.

A benchmark calls `record`. A page shows the table between `<!-- results: NAME -->` and
`<!-- end -->`. Run this file to rewrite the pages, or with --check to see that they are current.
"""

import json
import platform
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from turnout.daemon.system.hardware import usable_cores

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
VECTORS = {"avx512_vnni": "AVX-512 VNNI", "avx512bw": "AVX-512 but no VNNI", "avx2": "AVX2"}

Cell = str | float | None


def record(name: str, rows: Sequence[Mapping[str, Cell]], host: str | None = None) -> None:
    """Replaces a whole table, so that none mixes hosts or versions. Keys are column headings."""
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=DOCS, text=True)
    result = {"host": host or _this_host(), "commit": commit.strip(), "rows": list(rows)}
    (DOCS / "results").mkdir(exist_ok=True)
    (DOCS / f"results/{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    print(table(name))


def table(name: str) -> str:
    result = json.loads((DOCS / f"results/{name}.json").read_bytes())
    columns = list(dict.fromkeys(column for row in result["rows"] for column in row))
    body = [[_cell(row.get(column)) for column in columns] for row in result["rows"]]
    lines = [f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *body)]
    return "\n".join([*lines, "", f"On {result['host']}.", ""])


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

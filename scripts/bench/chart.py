"""The peers' benchmark as bars, each group on its own linear scale."""

from collections.abc import Mapping
from typing import Any

NAMES = ("Turnout", "laya", "gliner2", "ONNX", "OpenVINO")
LEFT, LONGEST, ROW = 150, 430, 19


def draw(results: Mapping[str, Mapping[str, Any]]) -> str:
    marks, y = [], 8
    for title, group in results.items():
        if "Turnout fp32" not in group:
            continue
        times = {name: row["p50_ms"] for name, row in group.items() if name.startswith(NAMES)}
        y += ROW + 6
        marks.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for name, ms in sorted(times.items(), key=lambda item: item[1]):
            y += ROW
            length = max(1, round(LONGEST * ms / max(times.values())))
            colour = "#2f7ed8" if name.startswith("Turnout") else "#aab2bd"
            marks.append(
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>'
                f'<rect x="{LEFT}" y="{y - 11}" width="{length}" height="14" fill="{colour}"/>'
                f'<text x="{LEFT + length + 6}" y="{y}">{ms:,.{2 * (ms < 20)}f} ms</text>'
            )
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 {y + 16}" width="660" '
    style = 'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening + style, *marks, "</svg>\n"])

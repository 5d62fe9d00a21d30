"""Tables and charts for a page that needs nothing else: no script, font or image.

A user's text is escaped here, as it becomes a cell, a note or a title.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template

from .terminal import percent

TEMPLATES = Path(__file__).with_name("templates")
WIDTH, HEIGHT, LEFT, TOP = 340, 200, 50, 10  # the plot's place in chart.svg

Spot = tuple[float, float]


def fill(template: str, **html: str) -> str:
    return Template((TEMPLATES / template).read_text("utf-8")).substitute(html)


def document(title: str, summary: str, sections: str) -> str:
    return fill("page.html", title=escape(title), summary=escape(summary), sections=sections)


def cells(values: Iterable[object], tag: str = "td") -> str:
    return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for value in values)


def shaded(value: object, style: str, share: float) -> str:
    return f'<td class="{style}" style="--share:{share:.0%}">{escape(str(value))}</td>'


def grid(heading: Iterable[object], rows_of_cells: Iterable[str], style: str = "") -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows_of_cells)
    whole = f"<table><tr>{cells(heading, 'th')}</tr>{body}</table>"
    return f'<div class="scroll {style}">{whole}</div>' if body else "<p>None.</p>"


def table(rows: Sequence[Iterable[object]]) -> str:
    """The first row is the heading."""
    return grid(rows[0], map(cells, rows[1:]))


def section(heading: str, html: str) -> str:
    return f'<section class="wide">{cells([heading], "h2")}{html}</section>'


def shares(by_target: Mapping[str, float]) -> str:
    bars = [cells([name]) + shaded(percent(s), "bar", s) for name, s in by_target.items()]
    return grid(("target", "share"), bars)


class Chart:
    """Shares on both axes: 0 to 1 across, and `low` to `high` upward. Styles are page.html's."""

    def __init__(self, across: str, upward: str, low: float = 0.0, high: float = 1.0) -> None:
        self._across, self._upward, self._low, self._high = across, upward, low, high
        self._marks: list[str] = []
        for step in range(5):
            level = low + (high - low) * step / 4
            x, y = self._place(step / 4, level)
            self._marks.append(
                f'<path class="grid" d="M{LEFT} {y}h{WIDTH}"/>'
                f'<text x="{LEFT - 6}" y="{y + 4}" text-anchor="end">{level:.0%}</text>'
                f'<text x="{x}" y="{TOP + HEIGHT + 16}" text-anchor="middle">{step / 4:.0%}</text>'
            )

    def line(self, spots: Sequence[Spot], style: str = "main") -> None:
        self._marks.append(f'<polyline class="{style}" points="{self._points(spots)}"/>')

    def band(self, spans: Sequence[tuple[float, float, float]]) -> None:
        """Shades the area between a low and a high at each place across."""
        outline = [(x, low) for x, low, _ in spans] + [(x, high) for x, _, high in spans[::-1]]
        self._marks.append(f'<polygon points="{self._points(outline)}"/>')

    def dot(self, spot: Spot, note: str, number: int | None = None) -> None:
        """A number goes inside the dot, for a legend: a name beside it would cover the curves."""
        x, y = self._place(*spot)
        mark = f'<circle cx="{x}" cy="{y}" r="{7 if number else 4}"/>'
        if number:
            mark += f'<text x="{x}" y="{y + 3.5}" text-anchor="middle">{number}</text>'
        style = "numbered" if number else "main"
        self._marks.append(f'<g class="{style}">{cells([note], "title")}{mark}</g>')

    def svg(self) -> str:
        marks = "".join(self._marks)
        return fill("chart.svg", across=self._across, upward=self._upward, marks=marks)

    def _points(self, spots: Sequence[Spot]) -> str:
        return " ".join("{},{}".format(*self._place(*spot)) for spot in spots)

    def _place(self, x: float, y: float) -> Spot:
        height = (y - self._low) / (self._high - self._low)
        return round(LEFT + x * WIDTH, 1), round(TOP + (1 - height) * HEIGHT, 1)

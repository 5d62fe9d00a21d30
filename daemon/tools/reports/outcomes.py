"""An appraisal as text, and as one HTML page."""

import math
from collections.abc import Sequence

from ..evaluation.cost_quality import Appraisal
from . import markup
from .terminal import percent, table

Table = tuple[Sequence[str], list[Sequence[object]]]


def verdict(found: Appraisal) -> str:
    routed, best = found.routed, found.targets[found.best]
    if not found.pays:
        return f"Routing does not pay: {found.why_not}. Send every request to {found.single}."
    spent = f"{routed.cost / best.cost:.0%} of its cost" if best.cost else "a higher cost"
    sentence = (
        f"Routing pays: it keeps {percent(routed.quality.value / best.quality.value)} of the "
        f"quality of {found.best}, at {spent}."
    )
    if not routed.gain_over_length.is_positive:
        sentence += " At this cost, its lead over routing by length could be chance."
    return sentence


def as_text(found: Appraisal) -> str:
    tables = [_rivals(found), _curve(found, every=2)]
    shares = ", ".join(f"{name} {percent(share)}" for name, share in found.routed.shares.items())
    parts = [table([heading, *rows]) for heading, rows in tables if rows]
    return "\n\n".join([*parts, "\n".join([f"Shares: {shares}.", *_notes(found)]), verdict(found)])


def as_page(found: Appraisal, title: str) -> str:
    sections = markup.fill(
        "outcomes.html",
        chart=_chart(found),
        rivals=markup.table(*_rivals(found)),
        notes="".join(markup.cells([note], "p") for note in _notes(found)),
        shares=markup.shares(found.routed.shares),
        curve=markup.table(*_curve(found, every=1)),
    )
    return markup.document(title, verdict(found), sections)


def _rivals(found: Appraisal) -> Table:
    routed, cost = found.routed, percent(found.routed.cost)
    weight = "" if routed.cost_weight is None else f", cost_weight {routed.cost_weight:g}"
    return ("", "cost", "quality (95% interval)", "routing gains"), [
        (f"routed{weight}", cost, routed.quality.shown(), ""),
        ("random mix", cost, routed.random_mix.shown(), routed.gain.shown("+.3f")),
        ("by length", cost, routed.by_length.shown(), routed.gain_over_length.shown("+.3f")),
        *((f"{n} alone", percent(t.cost), t.quality.shown(), "") for n, t in found.targets.items()),
    ]


def _curve(found: Appraisal, every: int) -> Table:
    return ("cost_weight", "cost", "quality", "random mix", "by length"), [
        (
            f"{point.cost_weight:g}",
            percent(point.cost),
            point.quality.shown(),
            f"{point.random_mix.value:.3f}",
            f"{point.by_length.value:.3f}",
        )
        for point in found.curve[:-1:every] + found.curve[-1:]
    ]


def _notes(found: Appraisal) -> list[str]:
    where = "Along the whole curve, routing" if found.curve else "Routing"
    notes = [f"{where} gains {found.mean_gain.shown('+.3f')} on a random mix, with 99% confidence."]
    if found.apgr:
        notes.append(f"APGR is {found.apgr.shown()}; chance gives 0.5.")
    best = found.targets[found.best].quality.value
    if found.curve and found.curve[0].quality.interval[0] > max(best, found.routed.quality.value):
        top = found.curve[0]
        notes.append(
            f"The targets are good at different things: for {percent(top.cost)} of the cost, "
            f"routing reaches {top.quality.value:.3f}. Train with --budget to spend that much."
        )
    if partly := [name for name, own in found.targets.items() if own.scored < found.examples]:
        notes.append(
            f"Some scores of {', '.join(partly)} are missing. The figures assume that they are "
            "missing by chance."
        )
    return notes


def _chart(found: Appraisal) -> str:
    points = found.curve or [found.routed]
    singles = found.targets.values()
    bounds = [x for own in (*points, found.routed) for x in own.quality.interval]
    bounds += [own.quality.value for own in singles] + [p.by_length.value for p in points]
    low = math.floor(min(bounds) * 25) / 25  # in steps that four equal parts keep whole
    high = max(low + 0.04, math.ceil(max(bounds) * 25) / 25)
    chart = markup.Chart("cost, as a share of the dearest target's", "quality", low, high)
    chart.band([(p.cost, *p.quality.interval) for p in points])
    mixes = {p.cost: p.random_mix.value for p in points}
    mixes[found.targets[found.best].cost] = found.targets[found.best].quality.value
    chart.line(sorted(mixes.items()), "chance")
    chart.line([(p.cost, p.by_length.value) for p in points], "rival")
    chart.line([(p.cost, p.quality.value) for p in points])
    for name, own in found.targets.items():
        chart.dot((own.cost, own.quality.value), name, "chance", labelled=True)
    chart.dot((found.routed.cost, found.routed.quality.value), "as routed")
    return chart.svg()

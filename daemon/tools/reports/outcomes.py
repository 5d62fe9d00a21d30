"""Quality against cost, as text and as an HTML page."""

import math
from collections.abc import Iterator, Sequence

from ..evaluation.by_class import ClassEvidence, Comparison, Evidence
from ..evaluation.cost_quality import CostQuality
from . import markup
from .terminal import percent, table

Table = list[Sequence[object]]
COSTS = {
    "tokens": "Costs are prices times the tokens that the targets counted, with no prompt cache.",
    "prices": "Cost is the mean price of the chosen targets, whatever a request's length.",
    None: "There were no prices, so costs are unknown and only quality counts. Give --price.",
}
LEGEND = (
    "Blue is routing, with its 95% interval, and the blue dot is the setting in force. Red is "
    "routing by length, and the dashed line is a random mix. A numbered dot is one target alone:"
)


def as_text(found: CostQuality, evidence: Evidence | None = None) -> str:
    shares = f"Shares: {_shares(found.routed.shares)}."
    parts = [table(rows) for rows in (_rivals(found), _curve(found, every=2)) if rows[1:]]
    parts += ["\n".join([shares, *_notes(found)]), _verdict(found, evidence)]
    if evidence:
        parts += [table(_classes(evidence)), "\n".join(_advice(evidence))]
    return "\n\n".join(parts)


def as_page(found: CostQuality, title: str, evidence: Evidence | None = None) -> str:
    classes = chart = curve = ""
    if evidence:
        content = markup.table(_classes(evidence)) + markup.cells(_advice(evidence), "p")
        classes = markup.section("By class, beside the best target", content)
    if found.costs_from:
        legend = f"<p>{LEGEND}</p><ol>{markup.cells(found.targets, 'li')}</ol>"
        chart = markup.section("Quality against cost", _chart(found) + legend)
    if found.curve:
        curve = markup.section("Other weights", markup.table(_curve(found, every=1)))
    sections = markup.fill(
        "outcomes.html",
        classes=classes,
        chart=chart,
        rivals=markup.table(_rivals(found)),
        notes=markup.cells(_notes(found), "p"),
        shares=markup.shares(found.routed.shares),
        curve=curve,
    )
    unpriced = "" if found.costs_from else f" {COSTS[None]}"
    summary = f"On {found.examples:,} requests. {_verdict(found, evidence)}{unpriced}"
    return markup.document(title, summary, sections)


def _verdict(found: CostQuality, evidence: Evidence | None) -> str:
    """With evidence by class, the advice is left to that, which may find too little to give any."""
    routed, best = found.routed, found.targets[found.best]
    if not found.pays:
        advice = "" if evidence else f" Send every request to {found.single}."
        return f"Routing does not pay: {found.why_not}.{advice}"
    spent = f"{routed.cost / best.cost:.0%} of its cost" if best.cost else "a higher cost"
    sentence = (
        f"Routing pays: it keeps {percent(routed.quality.value / best.quality.value)} of the "
        f"quality of {found.best}, at {spent if found.costs_from else 'an unknown cost'}."
    )
    if not routed.gain_over_length.is_positive:
        sentence += " At this cost, its lead over routing by length could be chance."
    return sentence


def _shares(by_target: dict[str, float]) -> str:
    return ", ".join(f"{name} {percent(share)}" for name, share in by_target.items())


def _cost(found: CostQuality, cost: float) -> str:
    return percent(cost) if found.costs_from else "unknown"


def _rivals(found: CostQuality) -> Table:
    routed, cost = found.routed, _cost(found, found.routed.cost)
    weight = "" if routed.cost_weight is None else f", cost_weight {routed.cost_weight:g}"
    alone = found.targets.items()
    return [
        ("", "cost", "quality (95% interval)", "routing gains"),
        (f"routed{weight}", cost, routed.quality.shown(), ""),
        ("random mix", cost, routed.random_mix.shown(), routed.gain.shown("+.3f")),
        ("by length", cost, routed.by_length.shown(), routed.gain_over_length.shown("+.3f")),
        *((f"{name} alone", _cost(found, t.cost), t.quality.shown(), "") for name, t in alone),
    ]


def _curve(found: CostQuality, every: int) -> Table:
    rows: Table = [("cost_weight", "cost", "quality", "random mix", "by length")]
    for p in found.curve[:-1:every] + found.curve[-1:]:
        rivals = (f"{rival.value:.3f}" for rival in (p.random_mix, p.by_length))
        rows.append((f"{p.cost_weight:g}", _cost(found, p.cost), p.quality.shown(), *rivals))
    return rows


def _classes(evidence: Evidence) -> Table:
    def row(title: str, found: ClassEvidence, own: Comparison | None) -> Sequence[object]:
        if own is None:
            return title, 0, found.best, "-", "-", "-"
        cost, kept = own.cost.shown(".0%") if own.cost else "-", own.quality_kept.shown(".1%")
        return title, own.compared, found.best, kept, cost, _shares(own.shares)

    rows: Table = [
        ("class", "requests", "beside", "quality kept (95% interval)", "cost", "goes to")
    ]
    for label, found in (*evidence.classes.items(), ("(all)", evidence.overall)):
        rows.append(row(label, found, found.current))
        rows += [row(f"{label}, proposed", found, found.proposed)] if found.proposed else []
    return rows


def _advice(evidence: Evidence) -> Iterator[str]:
    yield from (f"{label}: {found.verdict}." for label, found in evidence.classes.items())
    if evidence.overall.proposed:
        yield "The rows were chosen on these same requests, so check them on fresh ones."


def _notes(found: CostQuality) -> Iterator[str]:
    where = "Along the whole curve, routing" if found.curve else "Routing"
    yield f"{where} gains {found.mean_gain.shown('+.3f')} on a random mix, with 99% confidence."
    if found.apgr:
        yield (
            f"APGR is {found.apgr.shown()}; chance gives 0.5. This average performance gap "
            "recovered is the share of the gap in quality, from the cheapest target to the best, "
            "that routing closes, averaged over every share of requests that the best might get."
        )
    best = max(found.targets[found.best].quality.value, found.routed.quality.value)
    if found.curve and (top := found.curve[0]).quality.interval[0] > best:
        yield (
            f"The targets are good at different things: for {percent(top.cost)} of the cost, "
            f"routing reaches {top.quality.value:.3f}. Train with --budget to spend that much."
        )
    if partly := [name for name, own in found.targets.items() if own.scored < found.examples]:
        missing = f"Some scores of {', '.join(partly)} are missing."
        yield f"{missing} The figures assume that they are missing by chance."
    yield COSTS[found.costs_from]


def _chart(found: CostQuality) -> str:
    points, best = found.curve or [found.routed], found.targets[found.best]
    bounds = [x for own in (*points, found.routed) for x in own.quality.interval]
    bounds += [own.quality.value for own in found.targets.values()]
    bounds += [point.by_length.value for point in points]
    low = math.floor(min(bounds) * 25) / 25  # in steps that four equal parts keep whole
    high = max(low + 0.04, math.ceil(max(bounds) * 25) / 25)
    chart = markup.Chart("cost, as a share of the dearest target's", "quality", low, high)
    chart.band([(p.cost, *p.quality.interval) for p in points])
    cheapest = min(found.targets.values(), key=lambda own: (own.cost, -own.quality.value))
    mixes = {own.cost: own.quality.value for own in (cheapest, best)}
    chart.line(sorted((mixes | {p.cost: p.random_mix.value for p in points}).items()), "chance")
    chart.line([(p.cost, p.by_length.value) for p in points], "rival")
    chart.line([(p.cost, p.quality.value) for p in points])
    for number, (name, own) in enumerate(found.targets.items(), start=1):
        chart.dot((own.cost, own.quality.value), name, number)
    chart.dot((found.routed.cost, found.routed.quality.value), "as routed")
    return chart.svg()

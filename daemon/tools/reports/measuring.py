"""What `turnout measure` prints."""

from collections.abc import Sequence
from statistics import median

from ..evaluation.intervals import mean_score
from ..measuring.collecting import Bill, Collector
from ..measuring.timing import Timings
from .terminal import table


def speeds(timings: Timings) -> str:
    rows = [("class on target", "first token", "decode")]
    for label, by_target in timings.items():
        for name, own in by_target.items():
            first, pace = median(a.first_token_ms for a in own), median(a.ms_per_token for a in own)
            decode = f"{1000 / pace:.0f} tokens/s" if pace else "-"
            rows.append((f"{label} on {name}", f"{first:.0f} ms", decode))
    return table(rows) + "\n"


def estimate(bills: Sequence[Bill]) -> str:
    rows = [["to send", "requests", "tokens in", "out, at most", "cost"]]
    for bill in bills:
        unpriced = "unknown" if bill.hosted else "no price"
        cost = "{:.3g} to {:.3g}".format(*bill.cost) if bill.cost else unpriced
        rows.append([bill.title, *(f"{count:,}" for count in bill[1:4]), cost])
    least, most = (sum(bill.cost[end] for bill in bills if bill.cost) for end in (0, 1))
    total = f"The likely cost is {least:.3g} to {most:.3g}, by the replies' lengths."
    lines = [table(rows), total if most else "Nothing to send has a price."]
    if unknown := [b.title for b in bills if b.requests and b.hosted and not b.cost]:
        lines.append(
            f"The cost on {' and '.join(unknown)} is unknown: it is hosted, with no price."
        )
    return "\n".join(lines)


def scores(collector: Collector) -> str:
    rows: list[Sequence[object]] = [("target", "scored", "cut off", "mean score (95% interval)")]
    for name, items in collector.items.items():
        earned = [outcome.scores[name] for _, outcome in items if name in outcome.scores]
        shown = mean_score(earned).shown() if earned else "-"
        rows.append((name, f"{len(earned)} of {len(items)}", collector.cut_off(name), shown))
    return table(rows)

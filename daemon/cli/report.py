"""`turnout report`."""

import argparse
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from ...router.wire.logs import LoggedRequest
from ..core.totals import MAIN_KEY, Totals
from ..tools.reports.terminal import percent, snippet, table
from ..tools.reports.traffic import Group, Spread, Summary, read_requests, summarise
from .options import Parser
from .printing import print_json

CONVERSATIONS_SHOWN = 10


def configure(parser: Parser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="from `serve --log-requests`; - is standard input"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    summary = summarise(_requests(args.files))
    if args.json:
        print_json(summary)
    else:
        print("\n\n".join(_paragraphs(summary)))
    return 0


def _requests(names: Sequence[str]) -> Iterator[LoggedRequest]:
    for name in dict.fromkeys(names):
        with open(0 if name == "-" else Path(name).expanduser(), "rb") as file:
            yield from read_requests(file, "standard input" if name == "-" else name)


def _paragraphs(summary: Summary) -> Iterator[str]:
    if not summary.requests:
        yield "No request has been logged yet."
        return
    yield "\n".join(_overview(summary))
    yield _table("class", summary.classes, summary)
    yield _table("target", summary.targets, summary)
    if summary.keys.keys() - {MAIN_KEY}:
        yield _table("key", summary.keys, summary)
    if conversations := summary.conversations:
        shown = _table(
            "conversation", dict(islice(conversations.items(), CONVERSATIONS_SHOWN)), summary
        )
        more = len(conversations) - CONVERSATIONS_SHOWN
        yield f"{shown}\n  and {more:,} more, which --json lists" if more > 0 else shown
    yield "\n".join(_footnotes(summary))


def _overview(summary: Summary) -> Iterator[str]:
    first, last = (_moment(time or "") for time in (summary.first, summary.last))
    yield f"{_counted(summary.requests)}, from {first} to {last}."
    yield (
        f"{summary.failed:,} failed, {summary.retried:,} took more than one attempt, "
        f"and {summary.failovers:,} failed over to another target."
    )
    if summary.escalated:
        share = percent(summary.escalated / summary.requests)
        reasons = ", ".join(f"{snippet(why)} {n:,}" for why, n in summary.escalations.items())
        yield f"{summary.escalated:,} escalated ({share}): {reasons}."
    if summary.masked:
        yield f"Secrets were masked in {_counted(summary.masked)}."


def _table(heading: str, groups: Mapping[str, Totals], summary: Summary) -> str:
    rows = [{heading: snippet(name, 40)} | _cells(own, summary) for name, own in groups.items()]
    return table([list(rows[0]), *(list(row.values()) for row in rows)])


def _cells(own: Totals, summary: Summary) -> dict[str, str]:
    """One row's cells by heading. A column that would be empty in every table is left out."""
    cells = {"requests": f"{own.requests:,}", "share": percent(own.requests / summary.requests)}
    cells["failed"] = f"{own.failed:,}"
    if summary.escalated:
        cells["escalated"] = f"{own.escalated:,}"
    if isinstance(own, Group):
        cells["first token"] = _seconds(own.first_token_ms)
        cells["whole reply"] = _seconds(own.total_ms)
    cells["tokens in"] = f"{own.input_tokens:,}"
    if summary.cached_tokens:
        cells["cached"] = f"{own.cached_tokens:,}"
    cells["out"] = f"{own.output_tokens:,}"
    if summary.cost or summary.default_cost:
        cells["cost"] = _amount(own.cost, summary, own.uncounted + own.unpriced)
        unknown = own.uncounted + own.default_unpriced
        cells["on default"] = _amount(own.default_cost, summary, unknown)
    return cells


def _footnotes(summary: Summary) -> Iterator[str]:
    yield "Times are the median / 95th percentile of answered requests, in seconds."
    cost = _amount(summary.cost or 0.0, summary)
    if (saving := summary.saving) is not None:
        change = f"{abs(saving):.1%} {'less' if saving >= 0 else 'more'}"
        yield (
            f"Cost {cost}, against {_amount(summary.default_cost, summary)} for the same tokens "
            f"on the default: {'about ' if summary.estimated else ''}{change}."
        )
    elif summary.unpriced or summary.uncounted:
        known = f"Cost at least {cost}. " if summary.cost else ""
        yield f"{known}Some costs are unknown, so no saving is given."
    elif summary.default_unpriced:
        yield f'Cost {cost}. The default had no "price", so no saving is given.'
    elif summary.cost:
        yield f"Cost {cost}. The default is free."
    else:
        yield 'Nothing had a cost. To see costs, give targets a "price" in the policy.'
    if summary.unpriced:
        names = ", ".join(snippet(name) for name, own in summary.targets.items() if own.unpriced)
        yield f'Costs leave out {_counted(summary.unpriced)} to a target with no "price": {names}.'
    if summary.uncounted:
        yield f"Tokens and costs leave out {_counted(summary.uncounted)} with no usage reported."
    if summary.estimated:
        yield f"Tokens are estimated for {_counted(summary.estimated)} with no usage reported."


def _moment(time: str) -> str:
    return re.sub(r"\.\d+", "", snippet(time)).replace("T", " ").replace("+00:00", " UTC")


def _counted(requests: int) -> str:
    return f"{requests:,} request{'s' * (requests != 1)}"


def _seconds(spread: Spread | None) -> str:
    return f"{spread.p50 / 1000:.2f} / {spread.p95 / 1000:.2f}" if spread else "-"


def _amount(cost: float | None, summary: Summary, unknown: int = 0) -> str:
    """Has the same decimals throughout a report. `unknown` counts the requests that it lacks."""
    if unknown and not cost:
        return "unknown"
    largest = max(summary.cost or 0, summary.default_cost or 0)
    decimals = 2 if largest >= 10 else 4 if largest >= 0.1 else 6
    return "-" if cost is None else f"{'>' if unknown else ''}{cost:,.{decimals}f}"

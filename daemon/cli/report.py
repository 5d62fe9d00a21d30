"""`turnout report`."""

import argparse
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...router.wire import encode
from ...router.wire.logs import LoggedRequest
from ..tools.reports.terminal import percent, snippet, table
from ..tools.reports.traffic import Spread, Summary, Totals, read_log, summarise
from .options import Parser

COLUMNS = ("requests", "share", "failed", "first token", "whole reply", "tokens in", "out")
COST_COLUMNS = ("cost", "on default")


def configure(parser: Parser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="from `serve --log-requests`; - is standard input"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    summary = summarise(_requests(args.files))
    print(encode(summary).decode() if args.json else "\n\n".join(_paragraphs(summary)))
    return 0


def _requests(names: Sequence[str]) -> Iterator[LoggedRequest]:
    for name in dict.fromkeys(names):
        with open(0 if name == "-" else Path(name).expanduser(), "rb") as file:
            yield from read_log(file, "standard input" if name == "-" else name)


def _paragraphs(summary: Summary) -> Iterator[str]:
    if not summary.requests:
        yield "No request has been logged yet."
        return
    first, last = (_moment(time or "") for time in (summary.first, summary.last))
    yield (
        f"{_counted(summary.requests)}, from {first} to {last}.\n"
        f"{summary.failed:,} failed, and {summary.retried:,} took more than one attempt."
    )
    yield _table("class", summary.classes, summary)
    yield _table("target", summary.targets, summary)
    yield "\n".join(_footnotes(summary))


def _table(heading: str, groups: Mapping[str, Totals], summary: Summary) -> str:
    priced = summary.cost or summary.default_cost
    rows = [[heading, *COLUMNS, *(COST_COLUMNS if priced else ())]]
    for name, own in groups.items():
        cells = [snippet(name, 40), f"{own.requests:,}", percent(own.share), f"{own.failed:,}"]
        cells += [_seconds(own.first_token_ms), _seconds(own.total_ms)]
        cells += [f"{own.input_tokens:,}", f"{own.output_tokens:,}"]
        cells += [_amount(cost, summary) for cost in (own.cost, own.default_cost) if priced]
        rows.append(cells)
    return table(rows)


def _footnotes(summary: Summary) -> Iterator[str]:
    yield "Times are the median / 95th percentile of answered requests, in seconds."
    cost, on_default = summary.cost or 0.0, summary.default_cost
    if on_default:
        change = f"{abs(1 - cost / on_default):.1%} {'less' if cost <= on_default else 'more'}"
        yield (
            f"Cost {_amount(cost, summary)}, against {_amount(on_default, summary)} for the same "
            f"tokens on the default: {change}."
        )
    elif cost:
        yield f"Cost {_amount(cost, summary)}. The default is free, or has no price."
    else:
        yield 'Nothing had a cost. To see costs, give targets a "price" in the policy.'
    if summary.uncounted:
        yield f"Tokens and costs leave out {_counted(summary.uncounted)} with no usage reported."


def _moment(time: str) -> str:
    return re.sub(r"\.\d+", "", snippet(time)).replace("T", " ").replace("+00:00", " UTC")


def _counted(requests: int) -> str:
    return f"{requests:,} request{'s' * (requests != 1)}"


def _seconds(spread: Spread | None) -> str:
    return f"{spread.p50 / 1000:.2f} / {spread.p95 / 1000:.2f}" if spread else "-"


def _amount(cost: float | None, summary: Summary) -> str:
    """To the same decimals throughout a report."""
    largest = max(summary.cost or 0, summary.default_cost or 0)
    decimals = 2 if largest >= 10 else 4 if largest >= 0.1 else 6
    return "-" if cost is None else f"{cost:,.{decimals}f}"

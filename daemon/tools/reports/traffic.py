"""Sums up request logs by class, target, key and conversation."""

import io
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from ....router.percentiles import percentiles
from ....router.wire.logs import REQUEST_LOG_VERSION, LoggedRequest
from ...core.totals import Cell, Totals, Traffic, is_answered
from ...errors import SetupError
from ...system.logs import log
from ..datasets.logs import check_version, read_log


class Spread(msgspec.Struct):
    p50: float
    p95: float


class Group(Totals, kw_only=True):
    share: float
    first_token_ms: Spread | None
    total_ms: Spread | None


class Summary(Group, kw_only=True):
    first: str | None
    last: str | None
    escalations: dict[str, int]
    classes: dict[str, Group]
    targets: dict[str, Group]
    keys: dict[str, Group]
    conversations: dict[str, Totals]
    """With the most expensive first."""


def read_requests(file: io.BufferedReader, name: str) -> Iterator[LoggedRequest]:
    is_empty, read, skipped, first_problem = not file.peek().strip(), 0, 0, ""
    for number, entry in read_log(file, name):
        check_version(entry, REQUEST_LOG_VERSION, f"{name}: line {number}")
        try:
            request = msgspec.convert(entry, LoggedRequest, strict=False)
        except msgspec.ValidationError as error:
            if not read and "device" in entry:
                message = f"{name} is from --log-decisions; this reads that of --log-requests"
                raise SetupError(message) from None
            skipped, first_problem = skipped + 1, first_problem or f"line {number}: {error}"
        else:
            read += 1
            yield request
    detail = f" ({first_problem})" if skipped else ""
    if not (read or is_empty):
        raise SetupError(f"{name}: no line is a request as `serve --log-requests` logs it{detail}")
    if skipped:
        log.warning("%s: skipped %d of its lines as not requests%s", name, skipped, detail)


def summarise(requests: Iterable[LoggedRequest]) -> Summary:
    traffic, conversations = Traffic(), defaultdict[str, Totals](Totals)
    first_token_ms = defaultdict[Cell, "array[float]"](lambda: array("d"))
    total_ms = defaultdict[Cell, "array[float]"](lambda: array("d"))
    first = last = None
    for row in requests:
        first, last = min(first or row.time, row.time), max(last or "", row.time)
        cell = traffic.add(row)
        if row.conversation:
            conversations[row.conversation].add(row)
        for times, ms in ((first_token_ms, row.first_token_ms), (total_ms, row.total_ms)):
            if ms is not None and is_answered(row):
                times[cell].append(ms)
    whole = traffic.whole()

    def group(totals: Totals, cells: list[Cell]) -> Group:
        return Group(
            **msgspec.structs.asdict(totals),
            share=totals.requests / (whole.requests or 1),
            first_token_ms=_spread(ms for cell in cells for ms in first_token_ms[cell]),
            total_ms=_spread(ms for cell in cells for ms in total_ms[cell]),
        )

    def groups(field: str) -> dict[str, Group]:
        cells = defaultdict[str, list[Cell]](list)
        for cell in traffic.cells:
            cells[getattr(cell, field)].append(cell)
        return {name: group(totals, cells[name]) for name, totals in traffic.by(field).items()}

    dearest = sorted(conversations.items(), key=lambda c: (-(c[1].cost or 0), -c[1].requests))
    return Summary(
        **msgspec.structs.asdict(group(whole, list(traffic.cells))),
        first=first,
        last=last,
        escalations=dict(traffic.escalations.most_common()),
        classes=groups("label"),
        targets=groups("target"),
        keys=groups("key"),
        conversations=dict(dearest),
    )


def _spread(values: Iterable[float]) -> Spread | None:
    return Spread(*found) if (found := percentiles(values, 50, 95)) else None

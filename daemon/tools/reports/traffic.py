"""Reads request logs a line at a time, and sums them up by class and by target."""

import io
import json
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

import msgspec

from ....router.wire.logs import REQUEST_LOG_VERSION, LoggedDecision, LoggedRequest
from ...errors import SetupError
from ...system.logs import log

S = TypeVar("S", bound=msgspec.Struct)

LONGEST_LINE = 1 << 20
LINES_NAMED = 5
NO_TARGET = "(none)"


class _Versioned(msgspec.Struct):
    version: int


def read_log(file: io.BufferedReader, name: str) -> Iterator[LoggedRequest]:
    """A crash can tear a line, so one that cannot be read is skipped, with a warning."""
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")
    read, skipped, first_skipped = 0, 0, []
    for number, line in enumerate(_lines(text), start=1):
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        request = _parse(line, LoggedRequest)
        stamped = request or _parse(line, _Versioned)
        if stamped and stamped.version > REQUEST_LOG_VERSION:
            raise SetupError(
                f"{name}, line {number}: version {stamped.version} is newer than this Turnout "
                "reads; upgrade it"
            )
        if request:
            read += 1
            yield request
        elif not read and _parse(line, LoggedDecision):
            raise SetupError(f"{name} is from --log-decisions; this reads that of --log-requests")
        else:
            skipped += 1
            first_skipped += [str(number)] if skipped <= LINES_NAMED else []
    if skipped and not read:
        raise SetupError(f"{name}: no line is a request as `turnout serve --log-requests` logs it")
    if skipped:
        more = f" and {skipped - LINES_NAMED:,} more" if skipped > LINES_NAMED else ""
        log.warning(
            "%s: skipped as torn or unreadable: line %s%s", name, ", ".join(first_skipped), more
        )


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    """Of a line that is too long, only the start."""
    pieces = iter(partial(text.readline, LONGEST_LINE), "")
    for line in pieces:
        yield line
        while not line.endswith("\n"):
            line = next(pieces, "\n")


def _parse(line: str, shape: type[S]) -> S | None:
    try:
        return msgspec.json.decode(line, type=shape, strict=False)
    except (ValueError, RecursionError):
        return None


class Spread(msgspec.Struct):
    p50: float
    p95: float


class Totals(msgspec.Struct, kw_only=True):
    requests: int = 0
    share: float = 0.0
    failed: int = 0
    """It got an error, or a reply that was not finished."""
    retried: int = 0
    """It took more than one attempt."""
    first_token_ms: Spread | None = None
    total_ms: Spread | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    uncounted: int = 0
    """It was answered, but the target did not say with how many tokens."""
    cost: float | None = None
    default_cost: float | None = None


class Summary(Totals, kw_only=True):
    first: str | None
    last: str | None
    classes: dict[str, Totals]
    targets: dict[str, Totals]


class _Group:
    def __init__(self) -> None:
        self._totals = Totals()
        self._first_token_ms, self._total_ms = array("d"), array("d")

    def add(self, request: LoggedRequest) -> None:
        totals, answered = self._totals, request.status < 400 and request.complete
        totals.requests += 1
        totals.failed += not answered
        totals.retried += len(request.attempts) > 1
        totals.input_tokens += request.input_tokens or 0
        totals.output_tokens += request.output_tokens or 0
        totals.uncounted += answered and request.input_tokens is None
        if request.cost is not None:
            totals.cost = (totals.cost or 0.0) + request.cost
        if request.default_cost is not None:
            totals.default_cost = (totals.default_cost or 0.0) + request.default_cost
        if answered and request.first_token_ms is not None:
            self._first_token_ms.append(request.first_token_ms)
        if answered and request.total_ms is not None:
            self._total_ms.append(request.total_ms)

    def totals(self, of: int) -> Totals:
        return msgspec.structs.replace(
            self._totals,
            share=self._totals.requests / (of or 1),
            first_token_ms=_spread(self._first_token_ms),
            total_ms=_spread(self._total_ms),
        )


def _spread(values: Iterable[float]) -> Spread | None:
    """By nearest rank."""
    if not (ordered := sorted(values)):
        return None
    return Spread(*(ordered[math.ceil(len(ordered) * share) - 1] for share in (0.5, 0.95)))


def summarise(requests: Iterable[LoggedRequest]) -> Summary:
    whole, count, first, last = _Group(), 0, None, None
    classes, targets = defaultdict[str, _Group](_Group), defaultdict[str, _Group](_Group)
    for request in requests:
        count += 1
        first, last = min(first or request.time, request.time), max(last or "", request.time)
        for group in (whole, classes[request.label], targets[request.target or NO_TARGET]):
            group.add(request)

    def busiest_first(groups: dict[str, _Group]) -> dict[str, Totals]:
        totals = {name: group.totals(count) for name, group in groups.items()}
        return dict(sorted(totals.items(), key=lambda item: (-item[1].requests, item[0])))

    return Summary(
        **msgspec.structs.asdict(whole.totals(count)),
        first=first,
        last=last,
        classes=busiest_first(classes),
        targets=busiest_first(targets),
    )

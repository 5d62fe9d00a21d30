"""Sums of proxied requests, for `turnout report`, the live page and the metrics alike."""

from collections import Counter, defaultdict
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from ...router.wire.logs import LoggedRequest

NONE = "(none)"
MAIN_KEY = "(main)"
"""Stands for the main key, and for no key."""


class Totals(msgspec.Struct):
    requests: int = 0
    failed: int = 0
    """Requests that got an error, or a reply that was cut off."""
    retried: int = 0
    """Requests that took more than one attempt, for any reason."""
    failovers: int = 0
    """Requests that one target answered after another had failed."""
    escalated: int = 0
    masked: int = 0
    """Requests in which a secret was masked."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    estimated: int = 0
    """Requests with no usage reported, whose tokens Turnout estimated."""
    uncounted: int = 0
    """Answered requests with neither usage nor an estimate, so that their cost is unknown."""
    unpriced: int = 0
    """Requests whose cost is unknown because their target has no price."""
    default_unpriced: int = 0
    """Requests whose cost on the default is unknown because it has no price."""
    cost: float | None = None
    """The sum of the costs that are known, or None if none is."""
    default_cost: float | None = None

    def add(self, row: LoggedRequest) -> None:
        self.requests += 1
        if not is_answered(row):
            self.failed += 1
        elif row.input_tokens is None and row.cost is None:
            self.uncounted += 1
        if len(row.attempts) > 1:
            self.retried += 1
            self.failovers += is_failover(row)
        if row.escalated:
            self.escalated += 1
        if row.masked:
            self.masked += 1
        if row.estimated:
            self.estimated += 1
        if row.input_tokens is not None:
            self.input_tokens += row.input_tokens
            self.unpriced += row.cost is None
            self.default_unpriced += row.default_cost is None
        self.output_tokens += row.output_tokens or 0
        self.cached_tokens += row.cached_tokens or 0
        self.cost = _plus(self.cost, row.cost)
        self.default_cost = _plus(self.default_cost, row.default_cost)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(_plus, astuple(self), astuple(other)))

    @property
    def saving(self) -> float | None:
        """The share of the default's cost that was saved, or None if any cost is unknown."""
        if self.uncounted or self.unpriced or self.default_unpriced or not self.default_cost:
            return None
        return 1 - (self.cost or 0.0) / self.default_cost


class Cell(NamedTuple):
    """The names under which a request is summed."""

    label: str
    target: str
    key: str


class Traffic:
    """Totals by class, target and key. The policy bounds all three, and so the memory."""

    def __init__(self) -> None:
        self.cells = defaultdict[Cell, Totals](Totals)
        self.escalations = Counter[str]()
        """How many requests were escalated for each reason."""

    def add(self, row: LoggedRequest) -> Cell:
        cell = Cell(class_name(row), row.target or NONE, row.key or MAIN_KEY)
        totals = self.cells[cell]
        totals.add(row)
        if row.escalated:
            self.escalations[row.escalated] += 1
        for attempt in row.attempts:
            if attempt.cost:  # a discarded reply is charged to the target that wrote it
                earlier = self.cells[cell._replace(target=attempt.target)]
                earlier.cost = _plus(earlier.cost, attempt.cost)
                if totals.cost is not None and row.cost is not None:
                    totals.cost -= attempt.cost
        return cell

    def whole(self) -> Totals:
        return sum(self.cells.values(), Totals())

    def by(self, field: str) -> dict[str, Totals]:
        """The totals for each value of one of a cell's fields, with the busiest first."""
        groups, name_of = defaultdict[str, Totals](Totals), attrgetter(field)
        for cell, totals in self.cells.items():
            groups[name_of(cell)] += totals
        return dict(sorted(groups.items(), key=lambda item: (-item[1].requests, item[0])))


def class_name(row: LoggedRequest) -> str:
    """Its class, or in brackets the reason that it has none."""
    if row.source in ("named", "stored") and row.label in (None, "unknown"):
        return f"({row.source})"
    return row.label or NONE


def is_answered(row: LoggedRequest) -> bool:
    return row.complete and row.status < 400


def is_failover(row: LoggedRequest) -> bool:
    """An unusable reply that was asked again is an escalation, and not a failover."""
    failed = (a.target for a in row.attempts if a.failure and a.failure != row.escalated)
    return row.target is not None and any(name != row.target for name in failed)


def _plus(a: float | None, b: float | None) -> Any:
    return b if a is None else a if b is None else a + b

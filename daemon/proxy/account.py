"""What went where: each proxied request, for the request log, the metrics and the live page."""

import time
from collections import deque
from collections.abc import Callable

import msgspec

from ...router.policy.compiled import Policy
from ...router.wire.logs import REQUEST_LOG_VERSION, LoggedRequest
from ..system.logs import LogFile, timestamp

RECENT = 100


class Totals(msgspec.Struct):
    requests: int = 0
    failed: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class Entry:
    """One request's row, as it is filled in."""

    def __init__(self, path: str) -> None:
        self._began = time.perf_counter()
        self.row = LoggedRequest(version=REQUEST_LOG_VERSION, time=timestamp(), path=path)

    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._began) * 1000, 2)


class Traffic:
    def __init__(self, file: LogFile | None) -> None:
        self._file = file
        self.recent: deque[LoggedRequest] = deque(maxlen=RECENT)
        self.totals: dict[tuple[str, str | None], Totals] = {}
        """By class and target."""
        self.listeners: list[Callable[[LoggedRequest], None]] = []

    def record(self, entry: Entry, policy: Policy) -> None:
        row = entry.row
        row.total_ms = entry.elapsed_ms()
        if row.target and (row.input_tokens is not None or row.output_tokens is not None):
            default = next((name for name in policy.default if name in policy.targets), None)
            row.cost = _cost(row, policy, row.target)
            row.default_cost = _cost(row, policy, default or next(iter(policy.targets)))
        totals = self.totals.setdefault((row.label, row.target), Totals())
        totals.requests += 1
        totals.failed += row.status >= 400 or not row.complete
        totals.input_tokens += row.input_tokens or 0
        totals.output_tokens += row.output_tokens or 0
        totals.cost += row.cost or 0
        self.recent.append(row)
        for listener in self.listeners:
            listener(row)
        if self._file:
            self._file.write(row)


def _cost(row: LoggedRequest, policy: Policy, name: str) -> float:
    """A target with no price is free."""
    price = policy.targets[name].price if name in policy.targets else None
    return round(price.of(row.input_tokens or 0, row.output_tokens or 0), 12) if price else 0.0

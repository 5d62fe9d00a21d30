"""Prometheus metrics. No label takes a value from a request, so the series are bounded."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ....router.wire.logs import LoggedRequest
from ...core.budgets import Budgets
from ...core.service import Service
from ...core.totals import Traffic
from ...targets.pool import TargetPool

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DECISION_BUCKETS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, 10.0)
FIRST_TOKEN_BUCKETS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0)
SOURCES = ("model", "cache", "gate", "rule", "fallback", "decided")
TRAFFIC = {
    "input_tokens": "Input tokens, cached ones included.",
    "cached_tokens": "Input tokens that were read from a prompt cache.",
    "output_tokens": "Output tokens, thinking included.",
    "cost": "Cost, at the policy's prices.",
    "default_cost": "What the same tokens would have cost on the default.",
    "estimated": "Requests whose tokens were estimated.",
    "unpriced": "Requests whose cost is unknown because the target has no price.",
    "failovers": "Requests that were answered after another target had failed.",
    "masked": "Requests in which a secret was masked.",
}
"""The fields of Totals that are exported."""


class Metrics(Collector):
    """Counts events as they happen, and reads the daemon's state at each scrape."""

    def __init__(self, service: Service, pool: TargetPool, budgets: Budgets) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._service, self._pool, self._budgets = service, pool, budgets
        self._traffic = Traffic()
        registry = self._registry = CollectorRegistry()
        registry.register(self)
        self.responses = Counter(
            "turnout_http_responses", "HTTP responses.", ["path", "status"], registry=registry
        )
        proxied = Counter(
            "turnout_proxied",
            "Requests that a target took.",
            ["class", "target"],
            registry=registry,
        )
        first_token = Histogram(
            "turnout_target_first_token_seconds",
            "Time from a request's arrival to its reply's first bytes.",
            ["target"],
            buckets=FIRST_TOKEN_BUCKETS_S,
            registry=registry,
        )
        # Looking a series up by its labels costs more than updating it.
        self._proxied, self._first_token = cache(proxied.labels), cache(first_token.labels)
        self.observe = Histogram(
            "turnout_decision_seconds",
            "Time to decide.",
            buckets=DECISION_BUCKETS_S,
            registry=registry,
        ).observe

    def record(self, row: LoggedRequest) -> None:
        cell = self._traffic.add(row)
        if row.target and row.first_token_ms is not None:
            self._proxied(cell.label, row.target).inc()
            self._first_token(row.target).observe(row.first_token_ms / 1000)

    async def handle(self, _: web.Request) -> web.Response:
        body = generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    def collect(self) -> Iterator[Metric]:
        yield from self._classifier_metrics()
        yield from self._target_metrics()
        yield from self._traffic_metrics()
        yield from self._budget_metrics()

    def _classifier_metrics(self) -> Iterator[Metric]:
        status = self._service.status()
        scorers = [
            ((str(i), scorer["device"]), scorer) for i, scorer in enumerate(status["scorers"])
        ]
        yield _family(
            "decisions_total",
            "Routes by source; `decided` counts typed requests.",
            ["source"],
            (([source], status["counts"].get(source, 0)) for source in SOURCES),
        )
        yield _family(
            "queue_depth", "Requests waiting for a scorer.", [], [([], status["queue_depth"])]
        )
        yield _family("unlogged_total", "Log lines that were lost.", [], [([], status["unlogged"])])
        by = ["scorer", "device"]
        yield _family(
            "scorer_restarts_total", "Restarts.", by, ((k, s["restarts"]) for k, s in scorers)
        )
        yield _family(
            "scorer_ready", "1 if ready.", by, ((k, s["state"] == "ready") for k, s in scorers)
        )

    def _target_metrics(self) -> Iterator[Metric]:
        targets = self._pool.status()
        yield _family(
            "target_state",
            "1 for the state that it is in.",
            ["target", "state"],
            (([target.name, target.state], 1) for target in targets),
        )
        for name, about in (
            ("failures_total", "Times that a target was found down."),
            ("requests_total", "Attempts on a target."),
            ("in_flight", "Requests that a target holds."),
            ("queued", "Requests that wait for a target to start."),
        ):
            field = name.removesuffix("_total")
            samples = (([target.name], getattr(target, field)) for target in targets)
            yield _family(f"target_{name}", about, ["target"], samples)

    def _traffic_metrics(self) -> Iterator[Metric]:
        cells = self._traffic.cells.items()
        for field, about in TRAFFIC.items():
            samples = ((cell, getattr(totals, field) or 0) for cell, totals in cells)
            yield _family(f"{field}_total", about, ["class", "target", "key"], samples)
        reasons = (([reason], n) for reason, n in self._traffic.escalations.items())
        yield _family("escalations_total", "Requests that were escalated.", ["reason"], reasons)

    def _budget_metrics(self) -> Iterator[Metric]:
        by = ["kind", "name", "period"]
        budgets = [
            ((b.kind, b.name, b.period), b) for b in self._budgets.status(self._service.policy)
        ]
        yield _family("budget_limit", "A budget's limit.", by, ((k, b.limit) for k, b in budgets))
        left = ((labels, max(0, b.limit - b.spent)) for labels, b in budgets)
        yield _family("budget_left", "What is left, after requests in flight.", by, left)


def _family(
    name: str, about: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"turnout_{name}", about, labels=labels)
    for values, number in samples:
        family.add_metric(values, number)
    return family

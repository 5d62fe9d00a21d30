"""Prometheus metrics. No label takes a value from a request, so the series are bounded."""

from collections.abc import Iterable, Iterator, Sequence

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
from ...core.service import Service
from ...targets.pool import Pool

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DECISION_BUCKETS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, 10.0)
FIRST_TOKEN_BUCKETS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0)
SOURCES = ("model", "cache", "gate", "rule", "fallback", "decided")


class Metrics(Collector):
    """Events are counted as they happen. State is read when it is asked for."""

    def __init__(self, service: Service, pool: Pool) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._service, self._pool = service, pool
        registry = self._registry = CollectorRegistry()
        registry.register(self)
        self.responses = Counter(
            "turnout_http_responses", "HTTP responses.", ["path", "status"], registry=registry
        )
        self._proxied = Counter(
            "turnout_proxied",
            "Requests that a target took.",
            ["class", "target"],
            registry=registry,
        )
        self._first_token = Histogram(
            "turnout_target_first_token_seconds",
            "From a request's arrival to its reply's first bytes.",
            ["target"],
            buckets=FIRST_TOKEN_BUCKETS_S,
            registry=registry,
        )
        self.observe = Histogram(
            "turnout_decision_seconds",
            "Time to decide.",
            buckets=DECISION_BUCKETS_S,
            registry=registry,
        ).observe

    def count(self, row: LoggedRequest) -> None:
        if row.target and row.first_token_ms is not None:
            self._proxied.labels(row.label, row.target).inc()
            self._first_token.labels(row.target).observe(row.first_token_ms / 1000)

    async def handle(self, _: web.Request) -> web.Response:
        body = generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    def collect(self) -> Iterator[Metric]:
        status, targets = self._service.status(), self._pool.status()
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


def _family(
    name: str, about: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"turnout_{name}", about, labels=labels)
    for values, number in samples:
        family.add_metric(values, number)
    return family

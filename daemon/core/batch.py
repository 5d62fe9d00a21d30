"""laya.cpp's envelope: one request or an array of them, answered together or not at all."""

import time
from functools import partial
from typing import Any

from ...router.wire import Json, RequestError, invalid
from .admission import Permit
from .callbacks import Cancel, Reply
from .service import Service

MAX_BATCH = 1024


def backend_of(service: Service, device: str | None = None) -> tuple[str, str]:
    """The kernels and the name of a scorer, by default the best that is ready."""
    scorers = sorted(
        service.supervisor.status(), key=lambda s: (s.device != device, s.state != "ready")
    )
    return (scorers[0].kernels or "external", scorers[0].device) if scorers else ("none", "none")


def ask_batch(
    service: Service, message: Any, permit: Permit, reply: Reply, op: str | None = None
) -> Cancel:
    began = time.perf_counter()
    items = message if isinstance(message, list) else [message]
    results: dict[int, Json] = {}
    cancels: list[Cancel] = []
    failed = False

    def cancel() -> None:
        for each in cancels:
            each()

    def collect(index: int, result: Json) -> None:
        nonlocal failed
        if failed:
            return
        if failed := "error" in result:
            cancel()
            where = f"item {index}: " if items is message else ""
            return reply(result | {"error": where + result["error"]})
        del result["decision_ms"]
        device, results[index] = result.pop("scorer"), result
        if len(results) == len(items):
            backend, device = backend_of(service, device)
            elapsed = round((time.perf_counter() - began) * 1000, 4)
            ordered = [results[i] for i in range(len(items))]
            reply({"results": ordered, "elapsed_ms": elapsed, "backend": backend, "device": device})

    if not items or not all(isinstance(item, dict) for item in items):
        reply(
            invalid('expected {"state", "questions"}, or an array of one or more of them').reply()
        )
    elif len(items) > MAX_BATCH:
        reply(
            RequestError(
                "too_large", f"{len(items)} items are over the limit of {MAX_BATCH}"
            ).reply()
        )
    else:
        for index, item in enumerate(items):
            request = {"op": op} | {key: item.get(key) for key in ("state", "questions", "preset")}
            if not failed:
                cancels.append(service.handle(request, permit, partial(collect, index)))
    return cancel

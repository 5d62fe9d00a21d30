"""laya.cpp's batch format: one request or an array of them, answered together or not at all."""

import asyncio
import time
from typing import Any

from ...router.wire import Json, RequestError, invalid
from .admission import Permit
from .service import Service

MAX_BATCH = 1024


def backend_of(service: Service, device: str | None = None) -> tuple[str, str]:
    """The kernels and the name of a scorer, by default the best that is ready."""
    scorers = sorted(
        service.supervisor.status(), key=lambda s: (s["device"] != device, s["state"] != "ready")
    )
    return (
        (scorers[0]["kernels"] or "external", scorers[0]["device"]) if scorers else ("none", "none")
    )


async def ask_batch(service: Service, message: Any, permit: Permit, op: str | None = None) -> Json:
    """The reply to a whole batch. The first item that fails cancels the others."""
    began = time.perf_counter()
    items = message if isinstance(message, list) else [message]
    if not items or not all(isinstance(item, dict) for item in items):
        return invalid('expected {"state", "questions"}, or an array of one or more').reply()
    if len(items) > MAX_BATCH:
        problem = f"{len(items)} items are over the limit of {MAX_BATCH}"
        return RequestError("too_large", problem).reply()

    async def ask_item(index: int, item: Json) -> Json:
        request = {"op": op} | {key: item.get(key) for key in ("state", "questions", "preset")}
        reply = service.answer(request, permit)
        if "error" in (result := reply if isinstance(reply, dict) else await reply):
            where = f"item {index}: " if items is message else ""
            raise RequestError(result["code"], where + result["error"])
        return result

    tasks = [asyncio.create_task(ask_item(index, item)) for index, item in enumerate(items)]
    try:
        results = await asyncio.gather(*tasks)
    except RequestError as error:
        for task in tasks:
            task.cancel()
        return error.reply()
    backend, device = backend_of(service, results[-1]["scorer"])
    for result in results:
        del result["scorer"], result["decision_ms"]
    elapsed_ms = round((time.perf_counter() - began) * 1000, 4)
    return {"results": results, "elapsed_ms": elapsed_ms, "backend": backend, "device": device}

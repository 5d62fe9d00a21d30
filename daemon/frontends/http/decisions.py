"""The routes that Turnout answers by itself."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from ....router.wire import Json, checked, decode, invalid
from ...core.admission import Permit
from ...core.batch import ask_batch
from ...core.offload import offload
from ...core.service import Service
from ...proxy.replies import ROUTE_HEADER, json_response, route_line
from ...proxy.uploads import Uploads
from ...targets.pool import Pool
from .metrics import Metrics

ENVELOPE = ("state", "request", "devices", "deadline_ms", "explain")


class Decisions:
    def __init__(self, service: Service, uploads: Uploads, pool: Pool, metrics: Metrics) -> None:
        self._service, self._uploads, self._pool, self._metrics = service, uploads, pool, metrics

    async def system_one(self, request: web.Request) -> web.Response:
        """Whatever `model` the client names, the loaded one answers."""
        async with self._admitted(request) as (message, permit):
            body = _object(message)
            fields = {
                name: body.get(name) for name in ("state", "questions", "preset", "deadline_ms")
            }
            return json_response(await self._ask(fields, permit))

    async def predict(self, request: web.Request) -> web.Response:
        async with self._admitted(request) as (message, permit):
            envelope = checked(await ask_batch(self._service, message, permit))
        self._metrics.observe(envelope["elapsed_ms"] / 1000)
        del envelope["device"]
        return json_response(envelope)

    async def route(self, request: web.Request) -> web.Response:
        """Takes an LLM request body as it is, or a route request of the JSON-lines protocol."""
        async with self._admitted(request) as (message, permit):
            route = _route_request(_object(message))
            if request.query.get("explain") not in (None, "0", "false"):
                route["explain"] = True
            reply = await self._ask(route, permit)
        response = json_response(reply)
        response.headers[ROUTE_HEADER] = route_line(
            reply["class"], reply["confidence"], reply["device"]
        )
        return response

    async def health(self, _: web.Request) -> web.Response:
        """It needs no key, so it tells nothing of the machine.

        With every target down it is degraded but still 200, since only traffic can find one back.
        """
        ready, targets = self._service.ready, self._pool.status()
        stranded = targets and all(replica.reason for t in targets for replica in t.replicas)
        state = "ok" if ready and not stranded else "degraded"
        body = {"status": state, "ready": ready, "model": self._service.model.name}
        return json_response(body, 200 if ready else 503)

    async def status(self, _: web.Request) -> web.Response:
        targets = [target.as_dict() for target in self._pool.status()]
        return json_response({**self._service.status(), "targets": targets})

    @asynccontextmanager
    async def _admitted(self, request: web.Request) -> AsyncIterator[tuple[Any, Permit]]:
        with self._service.admission.admit() as permit:
            data = await self._uploads.read(request, permit)
            yield await offload(permit.size, decode, data), permit

    async def _ask(self, message: Json, permit: Permit) -> Json:
        reply = checked(await self._service.ask(message, permit))
        self._metrics.observe(reply["decision_ms"] / 1000)
        return reply


def _route_request(body: Json) -> Json:
    if body.keys() & {"messages", "input", "prompt"} or not body.keys() & {"state", "request"}:
        return {"request": body}
    return {key: body[key] for key in ENVELOPE if key in body}


def _object(message: Any) -> Json:
    if not isinstance(message, dict):
        raise invalid("the body must be a JSON object")
    return message

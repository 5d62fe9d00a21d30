"""The routes that Turnout answers by itself."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web

from ....router.request import read_api, read_route
from ....router.wire import Json, checked, decode, invalid
from ...core.admission import Permit
from ...core.batch import ask_batch
from ...core.offload import offload
from ...core.service import Service
from ...proxy.authenticate import KEY_NAME
from ...proxy.headers import client_headers
from ...proxy.replies import ROUTE_HEADER, STATUS, json_response, route_line
from ...proxy.uploads import Uploads
from ...targets.pool import TargetPool
from .metrics import Metrics

ENVELOPE = ("state", "request", "devices", "deadline_ms", "explain", "api")
LLM_FIELDS = frozenset({"messages", "input", "prompt", "contents"})


class Decisions:
    def __init__(
        self, service: Service, uploads: Uploads, pool: TargetPool, metrics: Metrics
    ) -> None:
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
        explain = request.query.get("explain") not in (None, "0", "false")
        reply = checked(await self._route(request, explain=explain, logged=True))
        self._metrics.observe(reply["decision_ms"] / 1000)
        response = json_response(reply)
        response.headers[ROUTE_HEADER] = route_line(
            reply["class"], reply["confidence"], reply["device"]
        )
        return response

    async def explain(self, request: web.Request) -> web.Response:
        """For the live page, whose prompts are no traffic and so are not logged."""
        reply = await self._route(request, explain=True, logged=False)
        if "error" in reply:
            error = {"message": reply["error"], "code": reply["code"]}
            return json_response(reply | {"error": error}, STATUS[reply["code"]])
        return json_response(reply)

    async def health(self, _: web.Request) -> web.Response:
        """This route needs no key, so it tells nothing of the machine.

        With every target down it is degraded but still 200, since only traffic can find one back.
        """
        ready, targets = self._service.ready, self._pool.status()
        stranded = targets and all(replica.reason for t in targets for replica in t.replicas)
        state = "ok" if ready and not stranded else "degraded"
        body = {"status": state, "ready": ready, "model": self._service.model.name}
        return json_response(body, 200 if ready else 503)

    async def status(self, _: web.Request) -> web.Response:
        targets = msgspec.to_builtins(self._pool.status())
        return json_response({**self._service.status(), "targets": targets})

    @asynccontextmanager
    async def _admitted(self, request: web.Request) -> AsyncIterator[tuple[Any, Permit]]:
        with self._service.admission.admit() as permit:
            data = await self._uploads.read(request, permit)
            yield await offload(permit.size, decode, data), permit

    async def _route(self, request: web.Request, *, explain: bool, logged: bool) -> Json:
        with self._service.admission.admit() as permit:
            data = await self._uploads.read(request, permit)
            body = _object(await offload(permit.size, decode, data))
            is_bare = body.keys() & LLM_FIELDS or not body.keys() & {"state", "request"}
            message = {"request": body} if is_bare else {k: body[k] for k in ENVELOPE if k in body}
            route = read_route(message)
            route.explain |= explain
            route.api = read_api(request.query.get("api")) or route.api
            return await self._service.route(
                route,
                permit,
                data=data if is_bare else None,
                headers=[(name.lower(), value) for name, value in client_headers(request)],
                key=request[KEY_NAME],
                logged=logged,
            )

    async def _ask(self, message: Json, permit: Permit) -> Json:
        reply = checked(await self._service.ask(message, permit))
        self._metrics.observe(reply["decision_ms"] / 1000)
        return reply


def _object(message: Any) -> Json:
    if not isinstance(message, dict):
        raise invalid("the body must be a JSON object")
    return message

"""One replica: a whole `turnout serve`, with its scorers, behind Ray's proxy."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import serve
from ray.serve._private import replica as ray_replica
from starlette.requests import Request
from starlette.responses import Response

from ....router.wire import Json
from ...core.config import ServerConfig, is_loopback
from ...core.service import Service
from ...errors import SetupError
from ...models.names import resolve
from ...proxy.replies import HttpError
from ...system.logs import StandardError, log
from ..http.server import Server, create_service
from ..python.client import as_line, decide_message, route_message
from ..python.embedded import ask_line
from .bridge import Bridge, Message, Receive, Send
from .policies import check_policy, policy_text
from .state import open_shared_state

EXPOSED = (
    "other machines can reach Ray's proxy, so an API key is required. "
    "Set TURNOUT_API_KEY, or no_auth if something else guards the port."
)


class Turnout:
    """`route` and `decide` are for a handle, and are those of `turnout.Router`."""

    def __init__(self, config: ServerConfig, policy_file: Path | None) -> None:
        """The state file is named after `policy_file`, or else after the application."""
        log.addHandler(StandardError())
        log.setLevel(logging.INFO)
        log.propagate = False
        _keep_to_loopback()
        self._state_owner = policy_file or Path("/", serve.get_replica_context().app_name)
        self._stack = AsyncExitStack()
        self._folder = Path(self._stack.enter_context(TemporaryDirectory(prefix="turnout-")))
        self._policy = self._folder / "user_config.policy"
        settings = replace(config.settings, route_policy=str(self._policy))
        self._config = replace(config, settings=settings)
        self._model = resolve(settings.model, config.variant)
        self._started = False

    async def reconfigure(self, config: object) -> None:
        """Ray calls this before the first request, and again with each new `user_config`."""
        try:
            self._policy.write_bytes(policy_text(config).encode())
            check_policy(str(self._policy), self._model)
        except SetupError as error:
            if not self._started:
                raise
            return log.warning("%s; the old policy stays", error)
        if self._started:
            for file in self._service.log_files:
                file.reopen()
            self._service.reload()
        else:
            await self._start()

    async def _start(self) -> None:
        service = create_service(self._config, self._model)
        await asyncio.to_thread(service.prepare)
        await service.start()
        self._stack.push_async_callback(service.close)
        store, mask_key = await open_shared_state(self._config.state_file, self._state_owner)
        self._stack.push_async_callback(store.close)
        server, socket_path = Server(service, self._config, store, mask_key), self._folder / "http"
        await self._stack.enter_async_context(server.open(str(socket_path)))
        self._bridge = Bridge(str(socket_path))
        self._stack.push_async_callback(self._bridge.close)
        self._service: Service = service
        self._guarded = bool(self._config.api_key or self._config.no_auth)
        self._started = True
        log.info("%s", service.summary())

    async def check_health(self) -> None:
        """Ray replaces a replica that fails this three times running."""
        if not self._service.ready:
            raise SetupError("no scorer is ready")

    async def __del__(self) -> None:
        await self._stack.aclose()

    async def __call__(self, request: Request) -> Response:
        # Where the proxy listens is the cluster's choice, and only a request shows it.
        if self._guarded or is_loopback(request.scope["server"][0]):
            return _Bridged(self._bridge)
        refusal: Any = HttpError(403, "forbidden", EXPOSED).response(request.scope["path"])
        return Response(refusal.body, refusal.status, media_type=refusal.content_type)

    async def route(
        self,
        request: str | Mapping[str, Any],
        *,
        devices: Sequence[str] | None = None,
        deadline_ms: float | None = None,
        explain: bool = False,
        api: str | None = None,
    ) -> Json:
        message = route_message(request, devices, deadline_ms, explain, api)
        return await ask_line(self._service, as_line(message))

    async def decide(
        self, state: Any, questions: Mapping[str, Any] | str, *, deadline_ms: float | None = None
    ) -> Json:
        return await ask_line(self._service, as_line(decide_message(state, questions, deadline_ms)))


def _keep_to_loopback() -> None:
    """Ray is about to open a gRPC port on every address, and has no option for that."""
    if is_loopback(node := ray.util.get_node_ip_address()):
        address = f"[{node}]:0" if ":" in node else f"{node}:0"
        add_port = ray_replica.add_port_to_grpc_server
        ray_replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


class _Bridged(Response):  # type: ignore[misc]
    """Ray runs a Response as an ASGI application, with the request's body still unread."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        await self._bridge(scope, receive, send)

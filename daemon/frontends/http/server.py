"""The HTTP server: its routes, and the authentication and error handling around each."""

import asyncio
import os
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import cache, partial

from aiohttp import web
from aiohttp.typedefs import Handler

from ....router.apis import ENDPOINTS
from ....router.policy.gate import Decision
from ...core.config import ServerConfig
from ...core.service import Service
from ...core.state import Store
from ...errors import SetupError
from ...models.names import Model
from ...proxy.authenticate import Authenticator
from ...proxy.pipeline import Proxy
from ...proxy.recorder import Recorder
from ...proxy.replies import HttpError, route_line
from ...proxy.uploads import Uploads
from ...system.logs import LogFile, log
from ...targets.client import api_key
from ...targets.failures import Failure
from ...targets.pool import TargetPool
from .catalogue import Catalogue
from .decisions import Decisions
from .listener import Listener
from .metrics import Metrics
from .ui import LivePage

TYPESAFE_PATHS = ("/v1/systemone", "/v1/models")
CUT_OFF_S = 0.1
"""How long a handler that outlasted the drain has to finish, and again to be cancelled."""


def create_service(config: ServerConfig, model: Model | None = None) -> Service:
    """The service behind a server. Raises SetupError for what would fail later requests."""
    service = Service(config.settings, model, max_pending=config.max_pending)
    try:
        for name, target in service.policy.targets.items():
            api_key(name, target)
    except Failure as error:
        raise SetupError(f"{error}. Set that variable.") from None
    with suppress(ValueError, OSError):  # each stream takes two descriptors
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return service


class Server:
    """Create it on the event loop, once the service has started."""

    def __init__(
        self, service: Service, config: ServerConfig, store: Store, mask_key: bytes
    ) -> None:
        self._service, self._config = service, config
        self._authenticator = Authenticator(config, service.policy)
        service.policies.listeners.append(self._authenticator.reload)
        service.use_store(store)
        assert service.budgets
        pool = self._pool = service.health = TargetPool(service.policy, service.clock)
        self._metrics = Metrics(service, pool, service.budgets)
        self._response_counter = cache(self._metrics.responses.labels)
        self._page = LivePage(service, pool, service.budgets)
        self._uploads = Uploads(config.upload_timeout_s)
        self._recorder = Recorder(config.record, config.record_share) if config.record else None
        proxy = self._proxy = Proxy(service, pool, self._uploads, mask_key, self._recorder)
        proxy.on_decision = self._metrics.observe
        proxy.listeners += [self._metrics.record, self._page.record]
        if config.log_requests:
            service.log_files.append(request_log := LogFile(config.log_requests, "--log-requests"))
            proxy.listeners.append(request_log.write)
        service.policies.listeners.append(self._pool.reconcile)
        service.decisions.listeners.append(_log_route)

    async def run(self, hurry: asyncio.Event) -> None:
        """Serves until cancelled, and then drains unless told to hurry."""
        async with self.open():
            try:
                await asyncio.Future()
            finally:
                await self._listener.drain(hurry.is_set)

    @asynccontextmanager
    async def open(self, socket_path: str | None = None) -> AsyncIterator[None]:
        """Listens on the configured host and port, or else on a Unix socket."""
        runner = web.AppRunner(
            self.application(),
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            keepalive_timeout=75,
            shutdown_timeout=CUT_OFF_S,
            logger=log.getChild("http"),
        )
        await runner.setup()
        assert runner.server
        self._listener = Listener(runner.server, self._config)
        try:
            await self._listener.start(socket_path)
            with closing(self._listener):
                yield
        finally:
            await runner.cleanup()
            await self._pool.close()
            if self._recorder:
                self._recorder.close()

    def application(self) -> web.Application:
        service, pool, metrics = self._service, self._pool, self._metrics
        proxy, live = self._proxy, self._page
        decisions = Decisions(service, self._uploads, pool, metrics)
        catalogue = Catalogue(service, pool)
        application = web.Application(middlewares=[self._middleware])
        if self._config.allow_origins:
            application.on_response_prepare.append(self._authenticator.add_cors_headers)
        application.add_routes(
            [
                web.post("/v1/systemone", decisions.system_one),
                web.post("/predict", decisions.predict),
                web.post("/v1/route", decisions.route),
                web.get("/", decisions.health),  # where Ollama's own command looks for life
                web.get("/health", decisions.health),
                web.get("/status", decisions.status),
                web.get("/metrics", metrics.handle),
                web.get("/ui", live.page),
                web.get("/ui/", live.page),
                web.get("/ui/data", live.data),
                web.post("/ui/explain", decisions.explain),
                web.get("/v1/models", catalogue.models),
                web.get("/v1/models/{id:.+}", catalogue.model),
                web.get("/v1beta/models", catalogue.gemini_models),
                web.get("/api/tags", catalogue.tags),
                web.get("/api/version", catalogue.version),
                *(
                    web.route(method, endpoint.path, partial(proxy.handle, endpoint))
                    for endpoint in ENDPOINTS
                    for method in endpoint.methods
                ),
            ]
        )
        return application

    @web.middleware
    async def _middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        response: web.StreamResponse | None
        self._listener.request_began(request.protocol)
        try:
            if (response := self._authenticator.check(request)) is None:
                response = await handler(request)
        except Exception as error:
            response = _error_response(request, error)
        finally:
            self._listener.request_ended(request.protocol)
        if self._listener.draining:
            response.force_close()
        route = request.match_info.route.resource
        path = route.canonical if route else "other"
        if path in TYPESAFE_PATHS:
            response.headers["x-typesafe-request-id"] = f"req_{os.urandom(12).hex()}"
        self._response_counter(path, response.status).inc()
        return response


def _error_response(request: web.Request, error: Exception) -> web.Response:
    if not isinstance(error, web.HTTPException):
        return HttpError.of(error).response(request.path)
    if error.status == 405 and request.headers.get("Upgrade", "").lower() == "websocket":
        # Codex takes 426, and no other status, as the sign to use HTTP without retrying.
        refusal = HttpError(426, "unsupported", "WebSockets are not supported; send a POST")
    else:
        message = f"{error.reason}: {request.method} {request.rel_url.raw_path[:200]}"
        refusal = HttpError(error.status, "invalid_request", message)
    response = refusal.response(request.path)
    if "Allow" in error.headers:
        response.headers["Allow"] = error.headers["Allow"]
    return response


def _log_route(decision: Decision, target: str) -> None:
    line = route_line(decision.label, decision.confidence, target)
    log.info("route: %s (%s)", line, decision.source)

"""The listening socket, the routes, and what every request passes: the guard, and errors."""

import asyncio
import os
import resource
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from ....router.apis.endpoints import ENDPOINTS
from ....router.policy.gate import Decision
from ....router.wire import RequestError
from ...core.config import ServerConfig
from ...core.service import Service
from ...errors import SetupError
from ...models.names import Model
from ...proxy.account import Traffic
from ...proxy.affinity import Affinity
from ...proxy.authenticate import Guard
from ...proxy.pipeline import Proxy
from ...proxy.replies import HttpError, route_line
from ...proxy.uploads import Uploads
from ...system.logs import LogFile, log
from ...targets.client import credentials
from ...targets.failures import Down
from ...targets.pool import Pool
from .catalogue import Catalogue
from .decisions import Decisions
from .listener import Listener
from .metrics import Metrics
from .ui import LivePage

DRAIN_S = 0.3

Listening = Listener | asyncio.Server


def create_service(config: ServerConfig, model: Model | None = None) -> Service:
    """The service behind a server. Raises SetupError for what would fail later requests."""
    service = Service(config.settings, model, max_pending=config.max_pending)
    try:
        for name, target in service.policy.targets.items():
            credentials(name, target, "")
    except Down as error:
        raise SetupError(f"{error}. Set that variable.") from None
    with suppress(ValueError, OSError):  # each stream takes two descriptors
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return service


class Server:
    """Made on the event loop, once the service has started."""

    def __init__(
        self,
        service: Service,
        config: ServerConfig,
        affinity: Callable[[Pool], Affinity] | None = None,
    ) -> None:
        self._service, self._config = service, config
        self._guard = Guard(config.api_key, config.allow_origins)
        self._pool = service.outlook = Pool(service.policy, service.clock)
        self._affinity = affinity(self._pool) if affinity else Affinity()
        self._metrics = Metrics(service, self._pool)
        path = config.log_requests
        request_log = LogFile(path, "--log-requests") if path else None
        service.log_files += [request_log] if request_log else []
        self._traffic = Traffic(request_log)
        self._traffic.listeners.append(self._metrics.count)
        service.policies.listeners.append(self._pool.reconcile)
        service.decisions.listeners.append(_log_route)
        self._silent: dict[asyncio.Protocol, asyncio.TimerHandle] = {}
        """Connections that have yet to send a request's headers."""

    async def run(self) -> None:
        """Until cancelled."""
        async with self.open() as listener:
            host, port = listener.sockets[0].getsockname()[:2]
            shown = f"[{host}]" if ":" in host else self._config.host
            log.info("listening on http://%s:%d", shown, port)
            await asyncio.Future()

    @asynccontextmanager
    async def open(self, socket_path: str | None = None) -> AsyncIterator[Listening]:
        """Listens on the configured host and port, or else on a Unix socket."""
        runner = web.AppRunner(
            self.application(),
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            keepalive_timeout=75,
            shutdown_timeout=DRAIN_S,
            logger=log.getChild("http"),
        )
        await runner.setup()
        try:
            with closing(await self._listen(runner, socket_path)) as listener:
                yield listener
        finally:
            await runner.cleanup()
            await self._pool.close()

    def application(self) -> web.Application:
        service, pool, metrics = self._service, self._pool, self._metrics
        uploads = Uploads(self._config.upload_timeout_s)
        decisions, catalogue = Decisions(service, uploads, pool, metrics), Catalogue(service, pool)
        proxy = Proxy(service, uploads, pool, self._traffic, metrics, self._affinity)
        live = LivePage(service, pool, self._traffic)
        application = web.Application(middlewares=[self._around])
        application.on_response_prepare.append(self._guard.share)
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
                web.post("/ui/explain", decisions.route),
                web.get("/v1/models", catalogue.models),
                web.get("/v1/models/{id:.+}", catalogue.model),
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

    async def _listen(self, runner: web.AppRunner, socket_path: str | None) -> Listening:
        loop, config = asyncio.get_running_loop(), self._config

        def accept() -> asyncio.Protocol:
            assert runner.server
            connection = runner.server()

            def give_up() -> None:
                del self._silent[connection]
                connection.force_close()

            self._silent[connection] = loop.call_later(config.upload_timeout_s, give_up)
            return connection

        if socket_path:
            return await loop.create_unix_server(accept, socket_path, backlog=4096)
        try:
            return await Listener.bind(accept, config.host, config.port)
        except OSError as error:
            raise cannot_listen(config.host, config.port, error) from None

    @web.middleware
    async def _around(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        response: web.StreamResponse | None
        try:
            if (response := self._guard.check(request)) is None:
                response = await handler(request)
        except web.HTTPException as error:
            message = f"{error.reason}: {request.method} {request.rel_url.raw_path[:200]}"
            response = HttpError(error.status, "invalid_request", message).response(request.path)
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
        except Exception as error:
            if not isinstance(error, HttpError | RequestError):
                log.warning("internal error: %r", error)
            response = HttpError.of(error).response(request.path)
        if not response.prepared:
            response.headers["x-typesafe-request-id"] = f"req_{os.urandom(12).hex()}"
        route = request.match_info.route.resource
        path = route.canonical if route else "other"
        self._metrics.responses.labels(path, response.status).inc()
        return response


def cannot_listen(host: str, port: int, error: OSError) -> SetupError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
    return SetupError(f"cannot listen on {host}:{port}: {cause}. Choose another --host or --port.")


def _log_route(decision: Decision, target: str) -> None:
    line = route_line(decision.label, decision.confidence, target)
    log.info("route: %s (%s)", line, decision.source)

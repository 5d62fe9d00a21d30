"""The listening socket and its connections: taking the port, time limits, and draining."""

import asyncio
import errno
import os
from collections.abc import Callable

from aiohttp import web

from ...core.config import ServerConfig
from ...errors import SetupError
from ...system.logs import log
from ...targets.failures import NO_DESCRIPTORS, OUT_OF_DESCRIPTORS

BACKLOG = 4096
PORT_WAIT_S = 3.0
POLL_S = 0.02
IDLE_GRACE_S = 0.2
"""When draining begins, a request may already be on its way over a connection that looks idle."""
DESCRIPTOR_CHECK_S = 1.0


class Listener:
    def __init__(self, server: web.Server, config: ServerConfig) -> None:
        self._server, self._config = server, config
        self._loop = asyncio.get_running_loop()
        self._header_timers: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        self._busy: set[web.RequestHandler] = set()
        self.draining = False

    async def start(self, socket_path: str | None = None) -> None:
        """Listens on the configured host and port, or else on a Unix socket."""
        if socket_path:
            create = self._loop.create_unix_server
            self._socket = await create(self._connected, socket_path, backlog=BACKLOG)
        else:
            self._socket = await self._take_port(self._config.host, self._config.port)
            host, port = self._socket.sockets[0].getsockname()[:2]
            shown = f"[{host}]" if ":" in host else self._config.host
            log.info("listening on http://%s:%d", shown, port)
        self._watching = asyncio.create_task(_watch_descriptors())

    def request_began(self, connection: web.RequestHandler) -> None:
        self._busy.add(connection)
        if timer := self._header_timers.pop(connection, None):
            timer.cancel()

    def request_ended(self, connection: web.RequestHandler) -> None:
        self._busy.discard(connection)

    def close(self) -> None:
        """Frees the port for another process. Connections stay open."""
        self.draining = True
        self._watching.cancel()
        self._socket.close()

    async def drain(self, cut_short: Callable[[], bool]) -> None:
        """Waits up to --drain-s until every reply has been sent and its connection has closed.

        aiohttp's own shutdown stops reading, which would lose a request that is being uploaded.
        """
        self.close()
        began, limit_s = self._loop.time(), self._config.drain_s
        if self._busy:
            notice = "draining: waiting up to %g s for %d in flight; signal again to cut them"
            log.info(notice, limit_s, len(self._busy))
        while self._server.connections and not cut_short():
            if (elapsed_s := self._loop.time() - began) >= limit_s:
                break
            if elapsed_s >= IDLE_GRACE_S:
                for connection in set(self._server.connections) - self._busy:
                    connection.force_close()  # it first sends what it has buffered
            await asyncio.sleep(POLL_S)
        if self._busy:
            log.warning("cutting off %d in flight", len(self._busy))

    async def _take_port(self, host: str, port: int) -> asyncio.Server:
        """Never shares the port, but waits a moment for a server that is about to give it up."""
        for attempt in range(round(PORT_WAIT_S / POLL_S) + 1):
            try:
                return await self._loop.create_server(self._connected, host, port, backlog=BACKLOG)
            except OSError as error:
                failure = error
            if failure.errno != errno.EADDRINUSE:
                break
            if attempt == 0:
                log.info("port %d is in use; waiting %g s for it", port, PORT_WAIT_S)
            await asyncio.sleep(POLL_S)
        raise cannot_listen(host, port, failure)

    def _connected(self) -> web.RequestHandler:
        connection = self._server()

        def time_out() -> None:
            del self._header_timers[connection]
            connection.force_close()

        timer = self._loop.call_later(self._config.upload_timeout_s, time_out)
        self._header_timers[connection] = timer
        return connection


async def _watch_descriptors() -> None:
    """With no descriptor free, libuv closes each new connection and reports nothing."""
    exhausted = False
    while True:
        await asyncio.sleep(DESCRIPTOR_CHECK_S)
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
            exhausted = False
        except OSError as error:
            if error.errno in OUT_OF_DESCRIPTORS and not exhausted:
                log.warning("new connections are being closed: %s", NO_DESCRIPTORS)
            exhausted = True


def cannot_listen(host: str, port: int, error: OSError) -> SetupError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
    return SetupError(f"cannot listen on {host}:{port}: {cause}. Choose another --host or --port.")

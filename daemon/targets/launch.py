"""A target's command: a managed process that is ready once its health route answers."""

import asyncio
import ipaddress
import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ...router.policy.target import Target
from ..system.clock import Clock
from ..system.logs import log
from ..system.managed import Lifecycle, Managed, State
from ..system.process import ProgramSpec
from .address import Address
from .client import Client

OWN_KEYS = ("TURNOUT_API_KEY", "LAYA_API_KEY")
LAST_LINES = 5
PORT_CHECK_S = 0.05


class Waiter(NamedTuple):
    number: int
    """In order of arrival, over all launches."""
    turn: asyncio.Future[None]


def identity(target: Target) -> tuple[object, ...]:
    """Targets that agree in this share one process. Changing it takes a new one."""
    return target.command, *sorted(target.env.items()), *(Address(u).socket for u in target.urls)


class Launch:
    def __init__(
        self, name: str, target: Target, client: Client, clock: Clock, on_change: Callable[[], None]
    ) -> None:
        self.name, self.target = name, target
        self.addresses = [Address(url) for url in target.urls]
        self.sockets = {address.socket for address in self.addresses}
        self.waiters = deque[Waiter]()
        self.users = 0
        self.dismissed = False
        """It has left the policy, and stops once its requests are done."""
        self.ready_at = self.idle_since = 0.0
        self._client, self._clock, self._on_change = client, clock, on_change
        self._watch: asyncio.Task[None] | None = None
        env = {key: value for key, value in os.environ.items() if key not in OWN_KEYS}
        env |= {key: os.path.expanduser(value) for key, value in target.env.items()}
        command = [os.path.expanduser(word) for word in target.command]
        program = ProgramSpec(
            name, command, env, has_children=True, last_lines=LAST_LINES, redact=self._redact
        )
        self.managed = Managed(program, _lifecycle(target), clock, self._changed)

    @property
    def state(self) -> State:
        return self.managed.state

    def update(self, target: Target) -> None:
        self.target, self.managed.lifecycle, self.dismissed = target, _lifecycle(target), False

    def rivals(self, other: "Launch") -> bool:
        """Whether the two must never run together."""
        if other is self:
            return False
        grouped = self.target.group is not None and self.target.group == other.target.group
        return grouped or self.name == other.name or not self.sockets.isdisjoint(other.sockets)

    def start(self) -> str | None:
        """What prevents it, if anything."""
        for host, port in self.sockets:
            if _is_listening(host, port):
                return f"another program is already listening on port {port}, so it was not started"
        log.info("starting target %s", self.name)
        self.managed.start()
        self._watch = asyncio.create_task(self._await_health())
        return None

    def stop(self, why: str) -> None:
        log.info("stopping target %s: %s", self.name, why)
        self.managed.stop()

    async def _await_health(self) -> None:
        pause = 0.01
        for address in self.addresses:
            while not await self._client.is_healthy(address, self.target.health):
                await asyncio.sleep(pause := min(0.25, pause * 1.2))
        self._watch = None
        self.ready_at = self.idle_since = self._clock.now()
        self.managed.mark_ready()

    def _redact(self, line: bytes) -> bytes:
        """A server's access log repeats the key in its URL."""
        for address in self.addresses:
            line = address.redact(line)
        return line

    def _changed(self) -> None:
        if self._watch:
            self._watch.cancel()
            self._watch = None
        self._on_change()


def _lifecycle(target: Target) -> Lifecycle:
    return Lifecycle("target", target.start_s, target.stop_s, permanent=False)


def _is_listening(host: str, port: int) -> bool:
    """A name is not looked up, since that could block; this machine answers at once."""
    with suppress(ValueError, OSError):
        ipaddress.ip_address(host)
        socket.create_connection((host, port), PORT_CHECK_S).close()
        return True
    return False

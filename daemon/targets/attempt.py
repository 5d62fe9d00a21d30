"""One request's stay on one replica, from taking a place there to the end of the reply."""

import zlib
from collections.abc import Callable
from typing import Self

from ...router.wire import Json
from ..system.clock import Clock
from .client import Call, Client, Outgoing, api_key
from .failures import Failure, Fault, Refused, Reset, Response
from .launch import Launch
from .launcher import Launcher
from .replica import Replica

STREAMED_FIRST_BYTE_S = 300.0
WHOLE_FIRST_BYTE_S = 900.0  # a reply that is not streamed begins only when it is all written
CHECKED_BYTES = 4096


class Attempt:
    """A context manager. A Failure that leaves it counts against the replica, if it is to blame."""

    def __init__(
        self,
        replica: Replica,
        client: Client,
        launcher: Launcher,
        clock: Clock,
        on_exit: Callable[[], None],
    ) -> None:
        self.replica = replica
        self.key: str | None = None
        """The key that the target was sent."""
        self._client, self._launcher, self._clock = client, launcher, clock
        self._on_exit = on_exit
        self._launch: Launch | None = None
        self._call: Call | None = None
        self._checksum = 0
        self._began = replica.last_used = clock.now()
        self._is_probe = replica.health.reason is not None and not replica.health.probing
        replica.health.probing |= self._is_probe
        replica.in_flight += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Failure):
            self.failed(error)
        if self._call:
            self._call.close()
        self._end_probe()
        self._release_launch()
        self.replica.in_flight -= 1
        self._on_exit()

    def first_byte_s(self, streamed: bool) -> float:
        usual_s = STREAMED_FIRST_BYTE_S if streamed else WHOLE_FIRST_BYTE_S
        return self.replica.target.first_byte_s or usual_s

    async def send(self, request: Outgoing) -> Call:
        """Starts the target if it has a command. Raises Failure."""
        self.replica.requests += 1
        for piece in request.body or ():
            self._checksum = zlib.crc32(piece[-CHECKED_BYTES:], self._checksum)
        try:
            return await self._send(request)
        except Refused:
            if not self._launch:
                raise
            self._release_launch()  # its server had died unnoticed, and is being started again
            return await self._send(request)

    async def fetch(self, path: str, body: Json | None) -> Response:
        """Puts a question of Turnout's own to the server."""
        await self._wait_until_running()
        address, within_s = self.replica.address, self.first_byte_s(streamed=True)
        headers = address.credentials("chat", api_key(self.replica.name, self.replica.target))
        return await self._client.fetch(address, path, body, headers=headers, within_s=within_s)

    def worked(self) -> None:
        self._end_probe()
        now = self._clock.now()
        self.replica.worked(self._began, now)
        self._began = now  # so that a failure later in the reply counts as news

    def failed(self, failure: Failure) -> None:
        self.replica.failed(failure, self._checksum, self._began, self._clock.now())

    async def _send(self, request: Outgoing) -> Call:
        await self._wait_until_running()
        replica, launch, address = self.replica, self._launch, self.replica.address
        self.key = api_key(replica.name, replica.target)
        headers = address.credentials(request.api, self.key)
        run = launch and launch.managed.runs
        try:
            timeout_s = self.first_byte_s(request.streamed)
            self._call = await self._client.send(address, request, headers, timeout_s)
        except (Refused, Reset) as error:
            if not launch:
                raise
            if isinstance(error, Reset):  # a process that dies resets only what it has not read
                gone = await self._client.has_gone(address, launch.target.health)
                if not gone and launch.managed.runs == run:
                    raise
            if launch.managed.runs == run:
                launch.managed.fail("its server stopped listening")
            raise Refused(str(error)) from None
        if launch:
            launch.managed.restarts.worked()
        return self._call

    async def _wait_until_running(self) -> None:
        if self._launch:
            return
        if self.replica.removed:
            raise Failure("a reload has removed it", Fault.REQUEST)
        if launch := self._launcher.by_name.get(self.replica.name):
            await self._launcher.acquire(launch)
            self._launch = launch
        else:
            await self._launcher.vacated(self.replica.address)

    def _release_launch(self) -> None:
        if launch := self._launch:
            self._launch = None
            self._launcher.release(launch)

    def _end_probe(self) -> None:
        if self._is_probe:
            self._is_probe = self.replica.health.probing = False

"""A service on a thread of its own, for a Python program that has other things to do.

Owning the event loop frees it from the caller's: any thread or loop may ask, one after another
or all at once.
"""

import asyncio
import os
import threading
from concurrent.futures import Future

import uvloop

from ....router.wire import Json, checked, decode
from ...core.offload import offload, on_thread
from ...core.service import Service
from ...settings import Settings


class Embedded:
    def __init__(self, settings: Settings) -> None:
        self.pid = os.getpid()
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        self._settings = settings
        self._service: Service | None = None
        self._starting = asyncio.Lock()
        self._closing = asyncio.Event()
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._run, name="turnout", daemon=True).start()

    def start(self) -> Future[Service]:
        return asyncio.run_coroutine_threadsafe(self._started(), self._loop)

    def ask(self, line: bytes) -> Future[Json]:
        return asyncio.run_coroutine_threadsafe(self._ask(line), self._loop)

    def close(self) -> None:
        """Begins to close. In a forked process it does nothing, since the parent owns the loop."""
        if self.pid == os.getpid():
            self._loop.call_soon_threadsafe(self._closing.set)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._live())
        finally:
            self.ended.set_result(None)

    async def _live(self) -> None:
        await self._closing.wait()
        async with self._starting:
            if self._service:
                await self._service.close()
        if asking := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(asking)  # their callers would take a cancellation for their own

    async def _started(self) -> Service:
        async with self._starting:
            if self._closing.is_set():
                raise RuntimeError("this router is closed")
            if self._service is None:
                service = await on_thread(lambda: Service(self._settings))
                await on_thread(service.prepare)
                await service.start()
                self._service = service
            return self._service

    async def _ask(self, line: bytes) -> Json:
        return await ask_line(self._service or await self._started(), line)


async def ask_line(service: Service, line: bytes) -> Json:
    with service.admission.admit(len(line)) as permit:
        return checked(await service.ask(await offload(len(line), decode, line), permit))

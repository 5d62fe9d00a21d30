"""How a long-running command ends: by finishing, by a signal, or with its parent."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable

import uvloop

from ..core.service import Service
from . import early_hangups

PARENT_POLL_S = 0.25


def end_with_parent() -> None:
    """Watches the parent, since another process may keep standard input open after it dies."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(PARENT_POLL_S)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def run_service(service: Service, work: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Starts the scorers and does the work.

    The first SIGTERM or SIGINT cancels the work, and a second sets the event that it was given.
    SIGHUP reopens the logs and reloads the policy.
    """
    hurry = asyncio.Event()

    def hang_up() -> None:
        for file in service.log_files:
            file.reopen()
        service.reload()

    async def run() -> None:
        await service.start()
        # By default the collector would take most of the time for a body of a million values.
        gc.freeze()
        gc.set_threshold(20_000, 10, 1000)
        sys.setswitchinterval(0.001)  # so that the thread reading a large body gives way sooner
        await work(hurry)

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(run())
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(
                number, lambda: hurry.set() if task.cancelling() else task.cancel()
            )
        loop.add_signal_handler(signal.SIGHUP, hang_up)
        if early_hangups:
            hang_up()
        await asyncio.wait([task])
        await service.close()
        if not task.cancelled():
            task.result()

    service.prepare()
    uvloop.run(main())

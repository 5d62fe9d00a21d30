"""Moves slow work off the event loop, so that it does not delay other requests."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache, partial
from typing import ParamSpec, TypeVar

from ...router.wire import RequestError

T = TypeVar("T")
P = ParamSpec("P")

LARGE_BYTES = 128 << 10
"""A request of this size or more is read on another thread."""
HUGE_BYTES = 8 << 20


async def offload(size: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs work whose time and memory grow with `size`: on a thread if that is large.

    Huge requests share one thread, so only one at a time holds the memory that reading takes.
    The others have a second, so that they do not wait behind a huge one.
    """
    try:
        if size < LARGE_BYTES:
            return work(*args, **kwargs)
        thread = _reading_thread(os.getpid(), size >= HUGE_BYTES)
        return await on_thread(partial(work, *args, **kwargs), thread)
    except MemoryError:
        raise RequestError("unavailable", "there is no memory left to read this request") from None


async def on_thread(work: Callable[[], T], pool: Executor | None = None) -> T:
    """Runs work on a thread. While the interpreter exits, pools take no work, so it runs here."""
    try:
        done = asyncio.get_running_loop().run_in_executor(pool, work)
    except RuntimeError:
        return work()
    return await done


@cache
def _reading_thread(_pid: int, _for_huge: bool) -> Executor:
    """Each process has its own, since a thread does not survive a fork."""
    return ThreadPoolExecutor(1, "turnout-read")

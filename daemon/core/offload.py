"""The core works by callback, because a task and a future would double a cached decision's cost."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from ...router.wire import Json

T = TypeVar("T")
P = ParamSpec("P")

Reply = Callable[[Json], None]
Cancel = Callable[[], object]

LARGE_BYTES = 128 << 10
"""A request of this size is read on another thread, so that it holds up nobody."""


def nothing() -> None:
    pass


async def awaited(call: Callable[[Callable[[T], None]], Cancel]) -> T:
    """The value that `call` gives its callback. Cancelling the wait cancels the call."""
    result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    cancel = call(lambda value: None if result.done() else result.set_result(value))
    try:
        return await result
    finally:
        cancel()


async def aside(size: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Work whose time grows with a request's size."""
    if size < LARGE_BYTES:
        return work(*args, **kwargs)
    return await on_thread(work, *args, **kwargs)


async def on_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Or on this one, once the main thread has ended and pools take no more work."""
    try:
        done = asyncio.get_running_loop().run_in_executor(None, partial(work, *args, **kwargs))
    except RuntimeError:
        return work(*args, **kwargs)
    return await done

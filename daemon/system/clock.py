"""The clock and its timers, behind an interface that a test can replace."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def after(self, seconds: float, call: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, call)


class Alarm:
    """A one-shot timer. Setting it again cancels the call that was pending."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._timer: Timer | None = None

    def set(self, seconds: float, call: Callable[[], object]) -> None:
        self.clear()
        self._timer = self._clock.after(seconds, call)

    def clear(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

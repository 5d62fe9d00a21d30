"""Reads and writes a descriptor from the event loop, be it a pipe, a socket, a terminal or a file.

The loop's own transports take only some of those: a regular file cannot be polled.
"""

import asyncio
import os
import stat
from collections.abc import Callable

CHUNK = 1 << 16


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


class Source:
    """Reads a descriptor, and calls `on_data` with each chunk and then with b"" at the end."""

    def __init__(self, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        self._descriptor, self._on_data = descriptor, on_data
        self._loop = asyncio.get_running_loop()
        self._polled = _is_pipe(descriptor) or os.isatty(descriptor)
        self._was_blocking = os.get_blocking(descriptor)
        self._next: asyncio.Handle | None = None
        self._reading = False

    def read(self, wanted: bool) -> None:
        if wanted == self._reading:
            return
        self._reading = wanted
        if not self._polled:
            if self._next:
                self._next.cancel()
            self._next = self._loop.call_soon(self._take) if wanted else None
        elif not wanted:
            self._loop.remove_reader(self._descriptor)
        else:
            self._loop.add_reader(self._descriptor, self._take)
            if os.isatty(self._descriptor):  # uvloop unblocked it, for the shell and stdout too
                os.set_blocking(self._descriptor, self._was_blocking)

    def close(self) -> None:
        self.read(False)
        os.set_blocking(self._descriptor, self._was_blocking)

    def _take(self) -> None:
        if not self._polled:
            self._next = self._loop.call_soon(self._take)
        try:
            data = os.read(self._descriptor, CHUNK)
        except BlockingIOError:
            return
        except OSError:  # a terminal that hung up
            data = b""
        self._on_data(data)


class Sink:
    """Writes to a descriptor, keeping what does not fit. It calls `on_change` as that drains."""

    def __init__(self, descriptor: int, on_change: Callable[[], None]) -> None:
        self._descriptor, self._on_change = descriptor, on_change
        self._loop = asyncio.get_running_loop()
        self._was_blocking = os.get_blocking(descriptor)
        self.backlog = bytearray()
        self.error: OSError | None = None
        if _is_pipe(descriptor):
            os.set_blocking(descriptor, False)

    def write(self, data: bytes | bytearray) -> None:
        if self.backlog:
            self.backlog += data
            return
        rest = memoryview(data)
        while rest and (written := self._try(rest)):
            rest = rest[written:]
        if rest:
            self.backlog += rest
            self._loop.add_writer(self._descriptor, self._drain)

    def close(self) -> None:
        if self.backlog:
            self._loop.remove_writer(self._descriptor)
        os.set_blocking(self._descriptor, self._was_blocking)

    def _try(self, data: memoryview | bytearray) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self.error = error
            return len(data)

    def _drain(self) -> None:
        del self.backlog[: self._try(self.backlog)]
        if not self.backlog:
            self._loop.remove_writer(self._descriptor)
        self._on_change()

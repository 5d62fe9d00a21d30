"""Logging that is bounded, and that never makes an answer wait for whoever reads it."""

import json
import logging
import os
import queue
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from ...router.wire import encode
from ..errors import SetupError

LONGEST_MESSAGE = 2000
_INVISIBLE = [
    *range(0x7F, 0xA0),
    *(0xAD, 0x61C, 0x180E, 0x200B, 0x200E, 0x200F, 0xFEFF),
    *range(0x2028, 0x202F),  # line separators, and overrides of the direction of text
    *range(0x2060, 0x2070),  # invisible operators, and isolates of direction
    *range(0xFFF9, 0xFFFC),
    *range(0xE0000, 0xE0080),  # tags, which can spell out hidden text
]
"""The joiners U+200C and U+200D are not here, since Persian and emoji are written with them."""
CONTROL_CHARACTERS = {
    code: f"\\x{code:02x}" if code < 256 else ascii(chr(code))[1:-1]
    for code in [*range(32), *_INVISIBLE]
    if code != ord("\t")
}
"""For `str.translate`: a visible escape for each character that could mislead on a terminal."""
JSON_ESCAPES = {code: json.dumps(chr(code))[1:-1] for code in _INVISIBLE}
"""The same for JSON text, which has already escaped the characters below 32."""

log = logging.getLogger("turnout")


class TokenBucket:
    """Allows a burst of events, and after that a steady rate."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._rate = burst, per_second
        self._left, self._at = float(burst), time.monotonic()

    def spend(self) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._at) * self._rate)
        self._at = now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class Spool:
    """Writes lines to a descriptor from a thread, and drops them when too many are waiting."""

    def __init__(
        self, descriptor: int, capacity: int, on_failure: Callable[[OSError], None] | None = None
    ) -> None:
        """`on_failure` is told of the first write that fails after one that worked."""
        self.dropped = 0
        self.torn = False
        """The last line was left open, so the next must start a new one."""
        self._descriptor, self._on_failure = descriptor, on_failure
        self._lines: queue.Queue[bytes | None] = queue.Queue(capacity)
        self._thread = threading.Thread(target=self._drain, daemon=True)
        self._thread.start()

    def write(self, line: bytes) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            self.dropped += 1

    def close(self, timeout: float = 0.25) -> bool:
        """Whether everything that was waiting got written in time."""
        with suppress(queue.Full):
            self._lines.put(None, timeout=timeout)
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def _drain(self) -> None:
        failing = False
        while (line := self._lines.get()) is not None:
            try:
                self._put(b"\n" * self.torn + line)
                failing = False
            except OSError as error:
                self.dropped += 1
                if self._on_failure and not failing:
                    self._on_failure(error)
                failing = True

    def _put(self, data: bytes) -> None:
        while data:
            try:
                written = os.write(self._descriptor, data)
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            else:
                self.torn, data = not data[:written].endswith(b"\n"), data[written:]


class LogFile:
    """A file of JSON lines that only its owner can read."""

    def __init__(self, path: str, flag: str) -> None:
        self._path = path
        try:
            self._descriptor, torn = self._open()
        except OSError as error:
            raise SetupError(f"{flag}: cannot write {path}: {error.strerror}") from None
        self._spool = Spool(self._descriptor, 10_000, self._failed)
        self._spool.torn = torn

    @property
    def dropped(self) -> int:
        return self._spool.dropped

    def write(self, row: msgspec.Struct) -> None:
        self._spool.write(encode(row))

    def reopen(self) -> None:
        """Goes on in whichever file has the path now, as after log rotation."""
        try:
            descriptor, self._spool.torn = self._open()
        except OSError as error:
            return log.warning(
                "cannot reopen %s: %s; the old file stays", self._path, error.strerror
            )
        os.dup2(descriptor, self._descriptor, inheritable=False)
        os.close(descriptor)

    def close(self) -> None:
        if self._spool.close():
            os.close(self._descriptor)
        if self.dropped:
            log.warning("%d lines could not be written to %s", self.dropped, self._path)

    def _open(self) -> tuple[int, bool]:
        """A descriptor, and whether an editor or a crash left the last line unfinished."""
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        size = os.fstat(descriptor).st_size
        return descriptor, bool(size) and os.pread(descriptor, 1, size - 1) != b"\n"

    def _failed(self, error: OSError) -> None:
        log.warning("cannot write to %s: %s; its lines are being lost", self._path, error.strerror)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class StandardError(logging.Handler):
    """Writes each record as one line, whatever it holds."""

    def __init__(self) -> None:
        super().__init__()
        self._spool = Spool(2, capacity=1000)

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()[:LONGEST_MESSAGE].translate(CONTROL_CHARACTERS)
        level = "warning: " if record.levelno >= logging.WARNING else ""
        self._spool.write(f"turnout: {level}{message}\n".encode(errors="replace"))

    def close(self) -> None:
        self._spool.close()
        super().close()

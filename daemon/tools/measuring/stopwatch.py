"""Drives a daemon as an LLM server would, for timing it from the outside."""

import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Self

import psutil

from ....router.wire import Json, decode, encode
from ...errors import SetupError


class Parent:
    def __init__(
        self,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        python: str = sys.executable,
    ) -> None:
        began = time.perf_counter()
        command = [python, "-P", "-m", "turnout", "daemon", *arguments]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        self.greeting: Json = decode(self._line())
        self.ready_s = time.perf_counter() - began

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()

    def timed(self, message: Json | bytes) -> tuple[Json, float]:
        """The reply, and the milliseconds from writing the request to reading it."""
        request = message if isinstance(message, bytes) else encode(message)
        began = time.perf_counter()
        self._write(request)
        line = self._line()
        elapsed = time.perf_counter() - began
        return decode(line), elapsed * 1000

    def pipelined(self, messages: Sequence[Json]) -> tuple[list[Json], float]:
        """The replies to requests written all at once, and the milliseconds that they took."""
        writer = threading.Thread(
            target=self._write, args=[b"".join(map(encode, messages))], daemon=True
        )
        began = time.perf_counter()
        writer.start()
        lines = [self._line() for _ in messages]
        elapsed = time.perf_counter() - began
        return list(map(decode, lines)), elapsed * 1000

    def resident_mb(self) -> float:
        """Over the supervisor and its scorers."""
        supervisor = psutil.Process(self.process.pid)
        return (
            sum(p.memory_info().rss for p in (supervisor, *supervisor.children(recursive=True)))
            / 1e6
        )

    def _write(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def _line(self) -> bytes:
        if line := self._output.readline():
            return line
        raise SetupError(f"the daemon exited with status {self.process.wait()}")

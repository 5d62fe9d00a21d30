"""One run of a program: its pipes, its last output and its exit."""

import asyncio
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ...router.wire import Lines
from .descriptors import Sink, Source
from .logs import TokenBucket, log
from .spawning import spawn
from .tether import KILL_ALL, has_death_signal

LONGEST_LOG_LINE = 4096
LONGEST_LAST_WORDS = 300
LAST_WORDS_S = 0.05

OutputHandler = Callable[[list[bytes]], Sequence[bytes]]
"""Takes lines of standard output, and returns those that should be logged."""


@dataclass(frozen=True)
class ProgramSpec:
    name: str
    """The prefix of its lines in the log."""
    command: Sequence[str]
    env: Mapping[str, str] | None = None
    on_output: OutputHandler | None = None
    """If None, the program has no standard input, and all that it prints is logged."""
    has_children: bool = False
    last_lines: int = 1
    """How many lines of output explain a failure."""
    redact: Callable[[bytes], bytes] = bytes
    """Takes secrets out of a line that it prints."""


class Run(Protocol):
    """What a managed program asks of each of its runs."""

    @property
    def pid(self) -> int | None: ...

    @property
    def last_words(self) -> str: ...

    @property
    def exit_status(self) -> int | None: ...

    def write(self, data: bytes) -> None: ...

    def terminate(self) -> None: ...

    def kill(self) -> None: ...


Runner = Callable[[ProgramSpec, TokenBucket, Callable[[str], None]], Run]


class Process:
    """Spawns the program, or raises OSError. When it ends, `on_exit` is called with the reason."""

    def __init__(
        self, program: ProgramSpec, log_limit: TokenBucket, on_exit: Callable[[str], None]
    ) -> None:
        self._program, self._log_limit, self._on_exit = program, log_limit, on_exit
        self._kept = program.has_children or not has_death_signal()
        self._loop = asyncio.get_running_loop()
        self._last_words: deque[str] = deque(maxlen=program.last_lines)
        self._exited = self._finished = False
        heard = program.on_output is not None
        self._popen = spawn(program.command, heard=heard, keep=self._kept, env=program.env)
        stdin, stdout, stderr = self._popen.stdin, self._popen.stdout, self._popen.stderr
        assert stdout and stderr
        self._input = Sink(stdin.fileno(), lambda: None) if stdin else None
        self._outputs: dict[int, Source] = {}
        for pipe, on_output in ((stdout.fileno(), program.on_output), (stderr.fileno(), None)):
            lines = Lines() if on_output else Lines(LONGEST_LOG_LINE)
            self._outputs[pipe] = Source(pipe, partial(self._received, pipe, lines, on_output))
            self._outputs[pipe].read(True)
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def pid(self) -> int | None:
        return None if self._exited else self._popen.pid

    @property
    def last_words(self) -> str:
        return " | ".join(self._last_words)

    @property
    def exit_status(self) -> int | None:
        return self._popen.returncode

    def write(self, data: bytes) -> None:
        if self._input and not self._finished:
            self._input.write(data)

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(KILL_ALL if self._kept else signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if not self._exited:
            with suppress(ProcessLookupError, PermissionError):
                (os.kill if self._kept else os.killpg)(self._popen.pid, number)

    def _received(
        self, pipe: int, splitter: Lines, on_output: OutputHandler | None, data: bytes
    ) -> None:
        lines = [line for line in (splitter.feed(data) if data else splitter.close()) if line]
        for line in map(self._program.redact, on_output(lines) if on_output else lines):
            if text := line[:LONGEST_LOG_LINE].decode(errors="replace").strip():
                self._last_words.append(text[:LONGEST_LAST_WORDS])
                if self._log_limit.spend():
                    log.info("%s: %s", self._program.name, text)
        if not data:
            self._outputs.pop(pipe).close()
            if self._exited and not self._outputs:
                self._finish()

    def _wait(self) -> None:
        self._popen.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)  # whatever it left behind
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._reaped)

    def _reaped(self) -> None:
        """Finishes once the program's last output has been read, or after a short wait for it."""
        self._exited = True
        self._loop.call_later(LAST_WORDS_S if self._outputs else 0, self._finish)

    def _finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        for end in (*self._outputs.values(), self._input):
            if end:
                end.close()
        for pipe in (self._popen.stdin, self._popen.stdout, self._popen.stderr):
            if pipe:
                pipe.close()
        code = self._popen.returncode
        how = f"it exited with status {code}" if code >= 0 else f"signal {-code} ended it"
        self._on_exit(f"{how}: {self.last_words}" if self._last_words and code >= 0 else how)

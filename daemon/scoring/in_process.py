"""A built-in scorer inside this process. The supervisor treats it like any other process.

It boots and works on a thread of its own. A small model's routes take less time than waking that
thread would add, so while the thread is idle the event loop answers them itself.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Protocol

from ...router.wire import Report, encode
from ..system.logs import TokenBucket
from ..system.process import ProgramSpec

SCORER = "turnout.scorers.hosted:Hosted"
HEARTBEAT_S = 0.5
ALIVE = encode(Report(alive=True))


class HostedScorer(Protocol):
    def is_quick(self, lines: bytes) -> bool: ...

    def work(self, lines: bytes) -> None: ...


class Ended(Exception):
    """A thread cannot be killed, so this is raised in it when it next looks for work."""


class InProcessScorer:
    last_words = ""
    exit_status = None

    def __init__(
        self, program: ProgramSpec, _: TokenBucket, on_exit: Callable[[str], None]
    ) -> None:
        assert program.on_output
        self.pid: int | None = os.getpid()
        self._on_output, self._on_exit = program.on_output, on_exit
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._waiting: SimpleQueue[bytes] = SimpleQueue()
        self._idle = threading.Lock()
        """The thread that holds this lock may use the scorer."""
        self._scorer: HostedScorer | None = None
        self._next_heartbeat = self._loop.call_later(HEARTBEAT_S, self._heartbeat)
        assignment = program.command[-1]
        threading.Thread(target=self._run, args=[assignment], name="scorer", daemon=True).start()

    def write(self, data: bytes) -> None:
        self._loop.call_soon(self._take, data)

    def kill(self) -> None:
        self._loop.call_soon(self._end, "it was stopped")

    terminate = kill

    def _take(self, data: bytes) -> None:
        scorer = self._scorer
        if not (scorer and scorer.is_quick(data) and self._idle.acquire(blocking=False)):
            return self._waiting.put(data)
        try:
            scorer.work(data)
        except Exception as error:
            self._end(f"it raised {error!r}")
        finally:
            self._idle.release()

    def _run(self, assignment: str) -> None:
        try:
            with self._idle:
                scorer = resolve_name(SCORER)(assignment, self._send, self._poll)
                self._on_loop(self._adopt, scorer)
                self._send(scorer.greeting)
            while self.pid and (data := self._waiting.get()):
                with self._idle:
                    scorer.work(data)
        except Exception as error:
            self._on_loop(self._end, f"it raised {error!r}")

    def _poll(self) -> bytes:
        if not self.pid:
            raise Ended
        return b"".join([self._waiting.get() for _ in range(self._waiting.qsize())])

    def _send(self, lines: bytes) -> None:
        self._on_loop(self._deliver, lines)

    def _on_loop(self, call: Callable[..., None], argument: object) -> None:
        if threading.get_ident() == self._loop_thread:
            return call(argument)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(call, argument)

    def _adopt(self, scorer: HostedScorer) -> None:
        self._scorer = scorer if self.pid else None

    def _deliver(self, lines: bytes) -> None:
        if self.pid:
            self._on_output(lines.splitlines())

    def _heartbeat(self) -> None:
        """Always reports life, since a thread that is stuck could not be killed anyway."""
        self._next_heartbeat = self._loop.call_later(HEARTBEAT_S, self._heartbeat)
        self._deliver(ALIVE)

    def _end(self, how: str) -> None:
        if self.pid:
            self.pid = self._scorer = None
            self._next_heartbeat.cancel()
            self._waiting.put(b"")
            self._on_exit(how)

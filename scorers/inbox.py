"""Queues a scorer's jobs, and answers routes between the forward passes of longer work."""

import os
import select
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import msgspec

from ..router.wire import Job, Lines, Report

if TYPE_CHECKING:
    from .worker import Worker

_decode = msgspec.json.Decoder(Job).decode


def poll_input() -> bytes:
    return os.read(0, 1 << 16) if select.select([0], [], [], 0)[0] else b""


class Inbox:
    def __init__(
        self,
        worker: "Worker",
        send: Callable[[Iterable[Report]], None],
        poll: Callable[[], bytes] = poll_input,
    ) -> None:
        """`poll` returns the input that has arrived, without waiting."""
        self._worker, self._send, self._poll = worker, send, poll
        self._lines = Lines()
        self._typed: list[Job] = []
        self._cancelled: set[int] = set()

    def work(self, data: bytes) -> None:
        """Answers the jobs in `data`, and any that come meanwhile."""
        self._sort(data)
        while self._typed:
            jobs, self._typed = self._typed, []
            for reports in self._worker.answer(jobs, self._is_wanted):
                self._send(reports)
        self._cancelled.clear()

    def _is_wanted(self, job: Job) -> bool:
        if data := self._poll():
            self._sort(data)
        return job.id not in self._cancelled

    def _sort(self, data: bytes) -> None:
        quick: list[Job] = []
        for job in (_decode(line) for line in self._lines.feed(data) if line):
            if job.op == "cancel":
                self._cancelled.add(job.id)
            else:
                (quick if job.op in ("classify", "ping") else self._typed).append(job)
        for reports in self._worker.answer(quick):
            self._send(reports)

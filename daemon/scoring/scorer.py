"""One scorer: a managed process that speaks the scorer protocol and must show signs of life."""

import math
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ...router.wire import Job, Report, encode
from ...router.wire.replies import ScorerStatus
from ..system.clock import Clock
from ..system.logs import log
from ..system.managed import Lifecycle, Managed, State
from ..system.process import ProgramSpec
from .specs import ScorerSpec

# Silence is counted in the supervisor's ticks, so that scorers are not blamed when it stalls.
TICK_S = 0.5
PING_TICKS = 2
SILENT_TICKS = 7
BOOT_SILENT_TICKS = 30
PROVEN_TICKS = 60
# 1bit's server waits 300 s for Turnout to start.
LIFECYCLE = Lifecycle("scorer", start_s=280, stop_s=0.3, permanent=True)

PING = encode(Job(0, "ping"))

_decode = msgspec.json.Decoder(Report).decode


class Identified(msgspec.Struct):
    id: int


def read_report(line: bytes) -> Report | None:
    """Returns None for other output. A malformed answer, such as a NaN, fails its job."""
    line = line[max(0, line.find(b'{"')) :]  # junk with no newline runs into the next report
    try:
        report = _decode(line)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        readable = line.replace(b"NaN", b"null").replace(b"Infinity", b"0")
        with suppress(ValueError, RecursionError, msgspec.MsgspecError):
            job = msgspec.json.decode(readable, type=Identified).id
            return Report(job, error=f"its answer is malformed: {error}")
        return None
    return None if report.id is None and report.ready is None and not report.alive else report


class ScorerProcess:
    def __init__(
        self,
        spec: ScorerSpec,
        clock: Clock,
        on_answers: Callable[["ScorerProcess", list[Report]], None],
        on_change: Callable[["ScorerProcess"], None],
    ) -> None:
        self.spec = spec
        self.greeting = Report()
        self.answered = 0
        self.withdrew = False
        self.primer: Job | None = None
        """A job that the scorer answers first after each start, to warm up."""
        self.primed_at = -math.inf
        """When the scorer last answered the primer, or infinity while it is working on it."""
        self._clock = clock
        self._on_answers, self._on_change = on_answers, on_change
        self._age = self._silence = 0
        program = ProgramSpec(spec.device, spec.command, on_output=self._read_output)
        self.managed = Managed(program, LIFECYCLE, clock, self._changed, spec.runner)

    @property
    def state(self) -> State:
        return self.managed.state

    def status(self) -> ScorerStatus:
        managed = self.managed
        status = ScorerStatus(
            device=self.spec.device,
            pid=managed.process.pid if managed.process else None,
            state=self.state.value,
            kernels=self.greeting.kernels,
            precision=self.greeting.precision,
            restarts=max(0, managed.runs - 1),
            answered=self.answered,
        )
        if managed.reason and self.state is not State.READY:
            status["reason"] = managed.reason
        return status

    def send(self, lines: bytes) -> None:
        if self.managed.process:
            self.managed.process.write(lines)

    def prime(self, primer: Job | None) -> None:
        self.primer = primer
        if self.state is State.READY or self.primed_at == math.inf:
            self._send_primer()

    def tick(self, *, owes_work: bool) -> None:
        if not self.managed.process:
            return
        self._age += 1
        self._silence += 1
        if self.state is not State.READY:
            if self._silence > BOOT_SILENT_TICKS:
                self.managed.fail(f"it was not ready after {self._age * TICK_S:.0f} s")
        elif self._silence > SILENT_TICKS:
            self.managed.fail(f"it showed no sign of life for {SILENT_TICKS * TICK_S} s")
        elif self._silence == PING_TICKS and not owes_work:
            self.send(PING)
        elif self._age >= PROVEN_TICKS:
            self.managed.restarts.worked()

    def _changed(self) -> None:
        self._age = self._silence = 0
        self.primed_at = -math.inf
        self._on_change(self)

    def _read_output(self, lines: list[bytes]) -> list[bytes]:
        read = [(line, read_report(line)) for line in lines]
        if reports := [report for _, report in read if report]:
            self._silence = 0
            if self.primer and any(report.id == self.primer.id for report in reports):
                self._primed()
            if self.managed.booting:
                self._greet(reports)
            elif self.state is State.READY:
                self._on_answers(self, [r for r in reports if r.id and not r.alive])
        return [line for line, report in read if not report]

    def _greet(self, reports: list[Report]) -> None:
        greeting = next((report for report in reports if report.ready is not None), None)
        if greeting and greeting.ready:
            self.greeting = greeting
            self._send_primer()
        elif greeting and greeting.declined:
            log.info("not using %s: %s", self.spec.device, greeting.error or "it gave no reason")
            self.withdrew = True
            self.managed.stop()
        elif greeting:
            self.managed.fail(greeting.error or "it gave no reason")

    def _send_primer(self) -> None:
        if self.primer is None:
            return self._primed()
        self.primed_at = math.inf
        self.send(encode(self.primer))

    def _primed(self) -> None:
        self.primed_at = self._clock.now() if self.primer else -math.inf
        if self.managed.booting:
            self.managed.mark_ready()

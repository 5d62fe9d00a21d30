"""Starts, stops and restarts one program. Scorers and launched targets both use this.

Theory of operation

               start()               mark_ready()
    STOPPED ───────────> STARTING ─────────────────> READY
       ^                    │                          │
       │                    └────────────┬─────────────┘
       │            stop()               │       it exits, is too slow to start, or fail()
       ├── STOPPING <────────────────────┴─────> RESTARTING, or RETIRED once out of budget
       │                                                        │
       └────────────────── after the back-off ──────────────────┘

The owner knows what "ready" and "broken" mean for its program, and says so with `mark_ready` and
`fail`. This class knows everything else: the time to start, the grace between SIGTERM and
SIGKILL, and the budget of restarts. `on_change` is called at each change of state and each exit.

A program that runs on demand goes back to STOPPED after its back-off, and waits to be asked for.
A permanent one is spawned again at once, and stays RESTARTING or RETIRED until it is READY, so
that nobody counts on it in between.

There is never more than one process: a back-off begins only when the last one has gone. Time
comes from the injected clock alone, and one alarm serves whichever wait the state has.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from .clock import Alarm, Clock
from .logs import TokenBucket, log
from .process import Process, ProgramSpec, Run, Runner
from .restarts import Restarts

UNKILLABLE_S = 1.0


class State(StrEnum):
    STOPPED = "stopped"
    STARTING = "starting"
    READY = "ready"
    STOPPING = "stopping"
    RESTARTING = "restarting"
    RETIRED = "retired"


@dataclass(frozen=True)
class Lifecycle:
    kind: str
    """What the log calls the program, such as "scorer"."""
    start_s: float
    stop_s: float
    permanent: bool


class Managed:
    def __init__(
        self,
        program: ProgramSpec,
        lifecycle: Lifecycle,
        clock: Clock,
        on_change: Callable[[], None],
        runner: Runner = Process,
    ) -> None:
        self.program, self.lifecycle = program, lifecycle
        self.state = State.STOPPED
        self.reason: str | None = None
        """Why it last failed."""
        self.process: Run | None = None
        self.runs = 0
        self.boot_s: float | None = None
        """How long it last took to be ready, if it ever was."""
        self.restarts = Restarts()
        self.spawn_error: OSError | None = None
        self.exit_status: int | None = None
        """The last run's exit status, unless Turnout ended that run."""
        self._clock, self._on_change, self._runner = clock, on_change, runner
        self._alarm = Alarm(clock)
        self._log_limit = TokenBucket(burst=100, per_second=2)
        self._gone = asyncio.Event()
        self._verdict: str | None = None
        self._booted = self._blameless = False
        self._spawned_at = 0.0

    @property
    def booting(self) -> bool:
        return bool(self.process) and not (self._booted or self._verdict)

    @property
    def failed_to_boot(self) -> bool:
        return self.state in (State.RESTARTING, State.RETIRED) and not self._booted

    def start(self) -> None:
        if self.state is State.STOPPED:
            self.state = State.STARTING
            self._spawn()

    def mark_ready(self) -> None:
        if self.booting:
            self._alarm.clear()
            self._booted, self.boot_s = True, self._clock.now() - self._spawned_at
            self._become(State.READY)

    def fail(self, verdict: str, *, blameless: bool = False) -> None:
        """Kills this run. Unless `blameless`, that counts against the budget of restarts."""
        if self.process and not self._verdict:
            self._verdict, self._blameless = verdict, blameless
            self.process.kill()
            if self.state is State.READY:
                self._become(State.RESTARTING)

    def stop(self) -> None:
        if not self.process:
            self._alarm.clear()
            self._become(State.STOPPED)
        elif self.state is not State.STOPPING:
            self._verdict = "it was stopped"
            self.process.terminate()
            self._alarm.set(self.lifecycle.stop_s, self.process.kill)
            self._become(State.STOPPING)

    async def close(self) -> None:
        self.stop()
        if self.process:
            gone = asyncio.create_task(self._gone.wait())
            await asyncio.wait([gone], timeout=self.lifecycle.stop_s + UNKILLABLE_S)
            gone.cancel()

    def _spawn(self) -> None:
        self.runs += 1
        self._verdict = self.spawn_error = None
        self._booted = self._blameless = False
        self._spawned_at = self._clock.now()
        try:
            self.process = self._runner(self.program, self._log_limit, self._exited)
        except OSError as error:
            self.spawn_error, cause = error, f"it could not be spawned: {error.strerror}"
            self._blameless = not self.lifecycle.permanent  # the machine's fault, so try on demand
            self._alarm.set(0, lambda: self._exited(cause))
        else:
            self._gone.clear()
            self._alarm.set(self.lifecycle.start_s, self._too_slow)

    def _too_slow(self) -> None:
        said = f": {words}" if self.process and (words := self.process.last_words) else ""
        self.fail(f"it was not ready after {self.lifecycle.start_s:g} s{said}")

    def _exited(self, how: str) -> None:
        self.exit_status = self.process.exit_status if self.process and not self._verdict else None
        self.process = None
        self._gone.set()
        self._alarm.clear()
        if self.state is State.STOPPING:
            return self._become(State.STOPPED)
        self.reason = self._verdict or how
        proven = self.boot_s is not None
        wait, retired = (0, False) if self._blameless else self.restarts.failed(ever_ready=proven)
        if proven:  # otherwise whoever asked for it is told, and reports it
            what = "failed" if self._booted else "failed to boot"
            then = f"retired for {wait:.0f} s" if retired else "restarting"
            log.warning(
                "%s %s %s (%s); %s", self.lifecycle.kind, self.program.name, what, self.reason, then
            )
        self._alarm.set(wait, self._spawn if self.lifecycle.permanent else self.stop)
        self._become(State.RETIRED if retired else State.RESTARTING)

    def _become(self, state: State) -> None:
        self.state = state
        self._on_change()

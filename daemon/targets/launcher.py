"""Starts targets when they are wanted, and swaps those that cannot run together.

Launches are rivals if they share a group or a port, or if one replaces the other. Requests wait
in order of arrival, and the launch with the oldest goes next. When it is ready it takes all that
wait for it, and has a turn twice as long as it took to load, so that loading takes at most a third
of the time. After its turn, if a rival is waiting, it takes no more, finishes what it has, and
stops. It gives up the rest of its turn if it falls idle.

Every event calls `_advance`, which looks at the whole state and does whatever is due.
"""

import asyncio
import itertools
from collections.abc import Mapping
from contextlib import suppress

from ...router.policy.target import Target
from ...router.wire import RequestError
from ..system.clock import Alarm, Clock
from ..system.managed import State
from .address import Address
from .client import Client
from .failures import Failure, Fault, check_descriptors
from .launch import Launch, Waiter, identity

SHORTEST_TURN_S = 2.0
TURN_PER_LOAD = 2
LINGER_S = 0.25
"""A client's next request usually follows its last within this."""
LONGEST_QUEUE_S = 900.0


class Launcher:
    def __init__(self, client: Client, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._launches: dict[tuple[object, ...], Launch] = {}
        self._numbers = itertools.count()
        self._alarm = Alarm(clock)
        self._wake_at: float | None = None
        self._changed = asyncio.Event()
        self._advancing = self._again = False
        self.by_name: dict[str, Launch] = {}

    def reconcile(self, targets: Mapping[str, Target]) -> None:
        for launch in self._launches.values():
            launch.dismissed = True
        self.by_name = {}
        for name, target in targets.items():
            if target.command and target.url:
                key = identity(target)
                if key not in self._launches:
                    self._launches[key] = Launch(
                        name, target, self._client, self._clock, self._advance
                    )
                self._launches[key].update(target)
                self.by_name[name] = self._launches[key]
        self._advance()

    async def close(self) -> None:
        launches, self._launches = list(self._launches.values()), {}
        self._alarm.clear()
        for launch in launches:
            self._turn_away(launch, RequestError("unavailable", "Turnout is shutting down"))
        await asyncio.gather(*(launch.managed.close() for launch in launches))

    async def acquire(self, launch: Launch) -> None:
        """Returns when it is ready, and keeps it running until `release`. Raises Failure."""
        waiter = Waiter(next(self._numbers), asyncio.get_running_loop().create_future())
        launch.waiters.append(waiter)
        self._advance()
        if waiter.turn.done():
            return waiter.turn.result()

        def give_up() -> None:
            if not waiter.turn.done():
                late = Failure("it waited too long for its turn", Fault.REQUEST)
                waiter.turn.set_exception(late)

        timer = self._clock.after(LONGEST_QUEUE_S + launch.target.start_s, give_up)
        try:
            await waiter.turn
        except BaseException:
            if not waiter.turn.cancelled() and not waiter.turn.exception():
                launch.users -= 1  # it was let in just as it left
            with suppress(ValueError):
                launch.waiters.remove(waiter)
            self._advance()
            raise
        finally:
            timer.cancel()

    def release(self, launch: Launch) -> None:
        launch.users -= 1
        launch.idle_since = self._clock.now()
        self._advance()

    async def vacated(self, address: Address) -> None:
        """Waits until no launch that has left the policy could answer at this address."""
        while any(x.dismissed and address.socket in x.sockets for x in self._launches.values()):
            self._changed.clear()
            await self._changed.wait()

    def _advance(self) -> None:
        if self._advancing:  # a change of state that the last step made
            self._again = True
            return
        self._advancing = self._again = True
        try:
            while self._again:
                self._again, self._wake_at = False, None
                self._step()
        finally:
            self._advancing = False
        if self._wake_at is None:
            self._alarm.clear()
        else:
            self._alarm.set(max(0.001, self._wake_at - self._clock.now()), self._advance)
        self._changed.set()

    def _step(self) -> None:
        wanted = [launch for launch in self._launches.values() if launch.waiters]
        wanted.sort(key=lambda launch: launch.waiters[0].number)
        for index, launch in enumerate(wanted):
            if launch.state is State.READY:
                if not (any(map(launch.rivals, wanted)) and self._turn_is_over(launch)):
                    self._let_in(launch)
            elif launch.state is State.STOPPED:
                if not any(launch.rivals(older) and older.waiters for older in wanted[:index]):
                    self._make_way_and_start(launch)
            elif launch.state is State.RETIRED or launch.managed.failed_to_boot:
                self._turn_away(launch, _failure(launch))
        for key, launch in list(self._launches.items()):
            if not (launch.users or launch.waiters):
                self._tidy(key, launch)

    def _make_way_and_start(self, launch: Launch) -> None:
        running = [x for x in self._launches.values() if launch.rivals(x) and x.managed.process]
        for rival in running:
            if rival.state is State.STARTING and not rival.waiters:
                rival.stop(f"{launch.name} is wanted")
            elif rival.state is State.READY and not rival.users:
                idle = not rival.waiters and self._has_come(rival.idle_since + LINGER_S)
                if idle or self._turn_is_over(rival):
                    rival.stop(f"{launch.name} is wanted")
        if not running and (obstacle := launch.start()):
            self._turn_away(launch, Failure(obstacle))

    def _tidy(self, key: tuple[object, ...], launch: Launch) -> None:
        idle_s = launch.state is State.READY and launch.target.unload_after_s
        if launch.dismissed and not launch.managed.process:
            del self._launches[key]
        elif launch.dismissed and launch.state in (State.STARTING, State.READY):
            launch.stop("the policy no longer has its command")
        elif idle_s and self._has_come(launch.idle_since + idle_s):
            launch.stop(f"it has been idle for {idle_s:g} s")

    def _turn_is_over(self, launch: Launch) -> bool:
        turn_s = max(SHORTEST_TURN_S, TURN_PER_LOAD * (launch.managed.boot_s or 0))
        return self._has_come(launch.ready_at + turn_s)

    def _has_come(self, time: float) -> bool:
        """If not, `_advance` will be called again when it has."""
        if time <= self._clock.now():
            return True
        self._wake_at = min(time, self._wake_at or time)
        return False

    def _let_in(self, launch: Launch) -> None:
        while launch.waiters:
            if not (turn := launch.waiters.popleft().turn).done():
                launch.users += 1
                turn.set_result(None)

    def _turn_away(self, launch: Launch, error: Exception) -> None:
        self._again = True
        while launch.waiters:
            if not (turn := launch.waiters.popleft().turn).done():
                turn.set_exception(error)


def _failure(launch: Launch) -> Exception:
    try:
        check_descriptors(launch.managed.spawn_error)
    except RequestError as error:
        return error
    reason = launch.managed.reason or ""
    if launch.managed.exit_status == 0:
        reason += " (a command must keep running, or leave its server running in the background)"
    return Failure(f"its command failed: {reason}")

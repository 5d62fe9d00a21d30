"""The one place that decides whether Turnout takes on more work.

A request holds a permit, which accounts for its bytes, from its first byte until its body is
dropped. If it needs a model, it also takes a slot in the scorers' queue.

When there is no room, a caller that can wait is made to: its pipe is not read, and its deadline
does not start. A caller that cannot wait is refused.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Mapping

from ...router.wire import RequestError
from ..scoring.jobs import Lane

MAX_JOBS = 4096
MAX_BYTES = 512 << 20
PAUSE_READING_BYTES = 64 << 20
MIN_CHARGE = 16 << 10
"""Every request is charged this much more, so the limits on bytes also limit their number."""
MIN_WINDOW, FIRST_WINDOW, MAX_WINDOW = 2, 8, 512
"""The window is the number of slots in a lane for callers that can wait."""
SHARE_OF_DEADLINE = 0.1
"""The window is sized so that a job spends this share of its deadline in the queue."""


class Overloaded(RequestError):
    """A refusal that reaches the caller, even for a route, which would otherwise fall back."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


class Permit:
    __slots__ = ("_admission", "_charge", "can_wait", "queued", "size")

    def __init__(self, admission: "Admission", size: int, can_wait: bool) -> None:
        self._admission, self.size, self.can_wait = admission, size, can_wait
        self.queued = False
        self._charge = MIN_CHARGE + size
        admission.bytes_held += self._charge

    def __enter__(self) -> "Permit":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def grow(self, size: int) -> None:
        self._admission.check_bytes(size)
        self.size += size
        self._charge += size
        self._admission.bytes_held += size

    def release(self) -> None:
        self._admission.bytes_held -= self._charge
        self._charge = 0


class Admission:
    def __init__(
        self,
        deadlines_ms: Mapping[Lane, float | None],
        seconds_per_job: Mapping[Lane, float],
        max_pending: int | None = None,
    ) -> None:
        self._deadlines_ms, self._seconds_per_job = deadlines_ms, seconds_per_job
        self._max_pending = max_pending
        self._waiting = {lane: deque[asyncio.Future[None]]() for lane in Lane}
        self._slots_taken = Counter[Lane]()
        self.bytes_held = 0
        self.stalled: set[Lane] = set()
        """Lanes that answer nothing. Holding their jobs back would only make fallbacks late."""

    @property
    def queue_depth(self) -> int:
        return self._slots_taken.total()

    def has_room(self) -> bool:
        """Whether a caller that can wait should bring another request."""
        return self.bytes_held < PAUSE_READING_BYTES

    def admit(self, size: int = 0, *, can_wait: bool = False) -> Permit:
        self.check_bytes(size)
        return Permit(self, size, can_wait)

    def check_bytes(self, size: int) -> None:
        if self.bytes_held + size > MAX_BYTES:
            raise Overloaded("too many large requests are being held at once")

    def take_slot(self, lane: Lane, permit: Permit) -> None:
        """Takes a slot at once, or raises RequestError."""
        depth = self.queue_depth
        # The jobs of one request, such as a batch, are admitted together.
        if self._max_pending and depth >= self._max_pending and not permit.queued:
            raise Overloaded(f"the queue is full, at {self._max_pending} requests")
        if depth >= MAX_JOBS:
            raise RequestError("unavailable", f"the queue is full, at {MAX_JOBS} requests")
        permit.queued = True
        self._slots_taken[lane] += 1

    async def wait_for_slot(self, lane: Lane) -> None:
        """Takes a slot in order of arrival, once the lane's window has one."""
        granted = asyncio.get_running_loop().create_future()
        self._waiting[lane].append(granted)
        self._grant_slots(lane)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release_slot(lane)
            raise

    def release_slot(self, lane: Lane) -> None:
        self._slots_taken[lane] -= 1
        self._grant_slots(lane)

    def _grant_slots(self, lane: Lane) -> None:
        waiting = self._waiting[lane]
        while waiting and self._slots_taken[lane] < self._window(lane):
            if not (granted := waiting.popleft()).cancelled():
                self._slots_taken[lane] += 1
                granted.set_result(None)

    def _window(self, lane: Lane) -> float:
        deadline_ms, pace = self._deadlines_ms[lane], self._seconds_per_job.get(lane)
        if deadline_ms is None or lane in self.stalled:
            return MAX_WINDOW
        if not pace:
            return FIRST_WINDOW
        allowed_s = deadline_ms / 1000 * SHARE_OF_DEADLINE
        return max(MIN_WINDOW, min(MAX_WINDOW, allowed_s / pace))

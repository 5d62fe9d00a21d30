"""The one place that decides whether Turnout takes on more work.

A request holds a permit, which accounts for its bytes, from its first byte until its body is
dropped. If it needs a model, it also takes a seat in the scorers' queue.

When there is no room, a caller that can wait is made to: a pipe is not read, and a route's
deadline does not start. A caller that cannot wait is refused.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping

from ...router.wire import RequestError
from ..scoring.jobs import Lane

MOST_JOBS = 4096
MOST_BYTES = 512 << 20
PATIENT_BYTES = 64 << 20
LEAST_CHARGE = 16 << 10
"""For each request, so that the bounds on bytes also bound their number."""
SMALLEST_WINDOW, FIRST_WINDOW, LARGEST_WINDOW = 2, 8, 512
SHARE_OF_DEADLINE = 0.1
"""That a patient job may spend queueing, once it is let in."""


class Overloaded(RequestError):
    """A refusal that the caller must hear, even of a route."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


class Permit:
    __slots__ = ("_admission", "_charge", "patient", "queued", "size")

    def __init__(self, admission: "Admission", size: int, patient: bool) -> None:
        self._admission, self.size, self.patient = admission, size, patient
        self.queued = False
        self._charge = LEAST_CHARGE + size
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


class Seat:
    """A job's seat: first perhaps in the waiting room, then in the scorers' queue."""

    __slots__ = ("lane", "start", "taken")

    def __init__(self, lane: Lane, start: Callable[[], None]) -> None:
        self.lane = lane
        self.start: Callable[[], None] | None = start
        self.taken = False


class Admission:
    def __init__(
        self,
        deadlines_ms: Mapping[Lane, float | None],
        seconds_per_job: Mapping[Lane, float],
        max_pending: int | None = None,
    ) -> None:
        self._deadlines_ms, self._seconds_per_job = deadlines_ms, seconds_per_job
        self._max_pending = max_pending
        self._rooms = {lane: deque[Seat]() for lane in Lane}
        self._queued = Counter[Lane]()
        self._letting_in: set[Lane] = set()
        self.bytes_held = 0
        self.stalled: set[Lane] = set()
        """Lanes that answer nothing, where holding jobs back would only make fallbacks late."""

    @property
    def queue_depth(self) -> int:
        return self._queued.total()

    def has_room(self) -> bool:
        """Whether a caller that can wait should bring another request."""
        return self.bytes_held < PATIENT_BYTES

    def admit(self, size: int = 0, *, patient: bool = False) -> Permit:
        self.check_bytes(size)
        return Permit(self, size, patient)

    def check_bytes(self, size: int) -> None:
        if self.bytes_held + size > MOST_BYTES:
            raise Overloaded("too many large requests are being held at once")

    def queue(self, permit: Permit, seat: Seat, *, may_wait: bool) -> None:
        """Calls `seat.start`, now or when there is room. Raises RequestError to refuse."""
        if may_wait:
            self._rooms[seat.lane].append(seat)
            return self._let_in(seat.lane)
        depth = self.queue_depth
        # The jobs of one request, such as a batch, are let in together.
        if self._max_pending and depth >= self._max_pending and not permit.queued:
            raise Overloaded(f"the queue is full, at {self._max_pending} requests")
        if depth >= MOST_JOBS:
            raise RequestError("unavailable", f"the queue is full, at {MOST_JOBS} requests")
        permit.queued = True
        self._start(seat)

    def leave(self, seat: Seat) -> None:
        seat.start = None
        if seat.taken:
            seat.taken = False
            self._queued[seat.lane] -= 1
            self._let_in(seat.lane)

    def _let_in(self, lane: Lane) -> None:
        if lane in self._letting_in:  # a job may end as it starts, and this must not recurse
            return
        self._letting_in.add(lane)
        try:
            room = self._rooms[lane]
            while room and self._queued[lane] < self._window(lane):
                self._start(room.popleft())
        finally:
            self._letting_in.remove(lane)

    def _start(self, seat: Seat) -> None:
        if seat.start:
            seat.taken = True
            self._queued[seat.lane] += 1
            seat.start()

    def _window(self, lane: Lane) -> float:
        deadline_ms, pace = self._deadlines_ms[lane], self._seconds_per_job.get(lane)
        if deadline_ms is None or lane in self.stalled:
            return LARGEST_WINDOW
        if not pace:
            return FIRST_WINDOW
        allowed_s = deadline_ms / 1000 * SHARE_OF_DEADLINE
        return max(SMALLEST_WINDOW, min(LARGEST_WINDOW, allowed_s / pace))

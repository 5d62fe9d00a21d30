"""Tells from a conversation's body that its model has stopped making progress.

The current task is read from its start, and the first sign is the answer. Later steps cannot undo
it, so a task that has moved up stays there, with no state kept between requests.
"""

from collections import deque

from ..wire import Json
from .outputs import MALFORMED, failure_of, is_waiting, same_output
from .steps import Call, Step, read_steps
from .task import Task, current_task

REPEATS = 4
"""Of one call with one result, and nothing new in between."""
LONGEST_CYCLE = 6
FAILURES, FAILURE_GAP = 4, 12
"""Turns that end in the same failure, and the most turns from one to the next."""
MALFORMED_CALLS, MALFORMED_GAP = 2, 2
COMPLAINTS = 2


def why_stuck(conversation: Json) -> str | None:
    """The first sign that the current task is stuck, in a body as `Api.conversation` gives it."""
    try:
        return _first_sign(current_task(conversation))
    except RecursionError:  # arguments that are nested too deeply to compare
        return None


def _first_sign(task: Task) -> str | None:
    repeats, failures = _Repeats(), _Failures()
    for step in read_steps(task.messages):
        times, failure = repeats.count(step), failure_of(step)
        if failure == MALFORMED:
            if failures.count(step, failure, MALFORMED_GAP) >= MALFORMED_CALLS:
                return "malformed calls"
        elif (times > 1 or failure) and is_waiting(step):
            repeats, failures = _Repeats(), _Failures()
        elif times >= REPEATS:
            return "repeated call"
        elif failures.count(step, failure, FAILURE_GAP) >= FAILURES:
            return "repeated failure"
    return "repeated complaint" if task.complaints >= COMPLAINTS else None


class _Repeats:
    """Counts how often each recent call has given its result since anything new happened."""

    def __init__(self) -> None:
        self._calls: deque[Call] = deque(maxlen=LONGEST_CYCLE)
        self._steps: deque[Step] = deque(maxlen=LONGEST_CYCLE)
        self._since_new: deque[Call] = deque(maxlen=LONGEST_CYCLE * REPEATS)

    def count(self, step: Step) -> int:
        call = step.call
        if call not in self._calls or not same_output(self._steps[self._calls.index(call)], step):
            self._since_new.clear()
        self._since_new.append(call)
        self._calls.appendleft(call)
        self._steps.appendleft(step)
        return self._since_new.count(call)


class _Failures:
    """Counts the turns that ended in each failure, until the same action ends another way."""

    def __init__(self) -> None:
        self._streaks: dict[str, tuple[int, int]] = {}
        """For each failure, how many turns had it, and the latest of them."""
        self._last: dict[str, str] = {}
        """The failure of each command, or tool, that failed when it was last used."""

    def count(self, step: Step, failure: str | None, gap: int) -> int:
        if failure is None and not self._last:
            return 0
        action = step.command or str(step.call[0])
        before = self._last.pop(action, None)
        if before is not None and before not in (failure, MALFORMED):
            self._streaks.pop(before, None)
        if failure is None:
            return 0
        self._last[action] = failure
        times, turn = self._streaks.get(failure, (0, -1))
        times = times + (step.turn > turn) if step.turn - turn <= gap else 1
        self._streaks[failure] = times, step.turn
        return times

"""Follows a conversation, message by message, for signs that its current task is stuck.

The first sign stands until the user's next request, so a task that has moved up stays there.
"""

from collections import OrderedDict, deque
from typing import TypeVar

from ..wire import Json
from .outputs import MALFORMED, failure_of, is_waiting, same_output
from .steps import Call, StepReader, ToolStep
from .user_turns import kind_of_turn

T = TypeVar("T")

REPEATS, FAILED_REPEATS = 4, 3
"""Of one call with one result, and nothing new in between."""
LONGEST_CYCLE = 6
FAILURES, FAILURE_GAP = 4, 12
"""Turns that end in the same failure, and the most turns from one to the next."""
MALFORMED_CALLS, MALFORMED_GAP = 2, 2
COMPLAINTS = 2
CONTAINERS = (dict, OrderedDict, deque)


class Progress:
    def __init__(self) -> None:
        self._start_task()

    def _start_task(self) -> None:
        self.why_stuck: str | None = None
        self._steps, self._repeats, self._failures = StepReader(), _Repeats(), _Failures()
        self._complaints, self._has_answered = 0, False

    def read(self, message: Json) -> None:
        role = message.get("role")
        kind = kind_of_turn(message) if role == "user" else None
        if kind == "request":
            self._start_task()
        elif self.why_stuck:
            return
        elif kind == "complaint":
            self._complaints, self._has_answered = self._complaints + self._has_answered, False
            self.why_stuck = "repeated complaint" if self._complaints >= COMPLAINTS else None
        else:
            self._has_answered |= role == "assistant"
            for step in self._steps.read(message):
                self.why_stuck = self.why_stuck or self._sign_in(step)

    def fork(self) -> "Progress":
        """A copy that can read on without changing this one."""
        fork = _copy_fields(self)
        fork._steps, fork._repeats = _copy_fields(self._steps), _copy_fields(self._repeats)
        fork._failures = _copy_fields(self._failures)
        return fork

    def _sign_in(self, step: ToolStep) -> str | None:
        times, failure = self._repeats.count(step), failure_of(step)
        if failure == MALFORMED:
            if self._failures.count(step, failure, MALFORMED_GAP) >= MALFORMED_CALLS:
                return "malformed calls"
        elif (times > 1 or failure) and is_waiting(step):
            self._repeats, self._failures = _Repeats(), _Failures()
        elif times >= (FAILED_REPEATS if failure else REPEATS):
            return "repeated call"
        elif self._failures.count(step, failure, FAILURE_GAP) >= FAILURES:
            return "repeated failure"
        return None


def _copy_fields(state: T) -> T:
    """Copies an object and its containers, but shares the steps in them, which never change."""
    fork = object.__new__(type(state))
    fork.__dict__ = {k: v.copy() if type(v) in CONTAINERS else v for k, v in vars(state).items()}
    return fork


class _Repeats:
    """Counts how often each recent call has given its result since anything new happened."""

    def __init__(self) -> None:
        self._calls: deque[Call] = deque(maxlen=LONGEST_CYCLE)
        self._steps: deque[ToolStep] = deque(maxlen=LONGEST_CYCLE)
        self._since_new: deque[Call] = deque(maxlen=LONGEST_CYCLE * REPEATS)

    def count(self, step: ToolStep) -> int:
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

    def count(self, step: ToolStep, failure: str | None, gap: int) -> int:
        if failure is None and not self._last:
            return 0
        action = step.command.partition("\n")[0] or str(step.call[0])  # without a here-document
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

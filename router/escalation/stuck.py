"""Tells from a conversation's body that its model has stopped making progress.

An agent sends its whole history with every step, so the progress up to its last message is kept as
a checkpoint. One is used only if the messages before it are equal, so it never changes an answer.
"""

from bisect import bisect
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from ..conversation.bodies import listed
from ..wire import Json
from .progress import Progress

MOST_MESSAGES = 8192
"""A longer history is read from a multiple of half of this."""
FEWEST_MESSAGES = 4
"""A model that has had only one turn is not stuck."""
UNSETTLED_MESSAGES = 4
"""Some agents rewrite their newest messages, so a second checkpoint comes before those."""
MOST_CONVERSATIONS, MOST_BYTES = 128, 64 << 20


class _Checkpoint(NamedTuple):
    messages: list[Any]
    size: int
    progress: Progress

    def begins(self, messages: list[Any]) -> bool:
        end = len(self.messages)
        if end > len(messages) or (end and messages[end - 1] != self.messages[-1]):
            return False
        return messages[:end] == self.messages

    def extended(self, messages: list[Any]) -> "_Checkpoint":
        if not (newer := messages[len(self.messages) :]):
            return self
        progress = self.progress.fork() if self.messages else Progress()
        for message in newer:
            if type(message) is dict:
                progress.read(message)
        return _Checkpoint(messages, self.size + len(msgspec.json.encode(newer)), progress)


_START = _Checkpoint([], 0, Progress())
_conversations: list[tuple[_Checkpoint, _Checkpoint]] = []
"""The last two checkpoints of each, newest first. Threads share it, so it is replaced whole."""


def why_stuck(conversation: Json) -> str | None:
    """The first sign that the current task is stuck, in a body as `Api.conversation` gives it."""
    messages = listed(conversation.get("messages") or conversation.get("input"))
    if len(messages) < FEWEST_MESSAGES:
        return None
    half = MOST_MESSAGES // 2
    try:
        return _read(messages[max(0, len(messages) // half - 1) * half :]).progress.why_stuck
    except (RecursionError, UnicodeError):  # a value that cannot be compared or measured
        return None


def _read(messages: list[Any]) -> _Checkpoint:
    global _conversations
    known = next((pair for pair in _conversations if pair[1].begins(messages)), None)
    last, earlier = known or (None, _START)
    if last and last.begins(messages):
        earlier = last if len(messages) > len(last.messages) else earlier
    else:
        last = earlier = earlier.extended(messages[:-UNSETTLED_MESSAGES])
    last = last.extended(messages)
    if earlier.messages and last.size <= MOST_BYTES:
        others = [pair for pair in _conversations if pair is not known]
        kept = [(last, earlier), *others][:MOST_CONVERSATIONS]
        _conversations = kept[: bisect([*accumulate([pair[0].size for pair in kept])], MOST_BYTES)]
    return last

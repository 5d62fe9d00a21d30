"""Tells from a conversation's body that its model has stopped making progress.

An agent sends its whole history with every step, so the progress up to a recent message is kept as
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
SPACING = 8
"""Messages between checkpoints. The newest few are left out, since agents rewrite them."""
MOST_CHECKPOINTS, MOST_BYTES = 128, 64 << 20


class _Checkpoint(NamedTuple):
    messages: list[Any]
    size: int
    progress: Progress


_checkpoints: list[_Checkpoint] = []
"""The newest first. Threads share it, so it is replaced whole."""


def why_stuck(conversation: Json) -> str | None:
    """The first sign that the current task is stuck, in a body as `Api.conversation` gives it."""
    messages = listed(conversation.get("messages") or conversation.get("input"))
    half = MOST_MESSAGES // 2
    messages = messages[max(0, len(messages) // half - 1) * half :]
    try:
        checkpoint = _latest_checkpoint(messages)
        return _read(checkpoint.progress, messages[len(checkpoint.messages) :]).why_stuck
    except (RecursionError, UnicodeError):  # a value that cannot be compared or measured
        return None


def _latest_checkpoint(messages: list[Any]) -> _Checkpoint:
    global _checkpoints
    matching = (each for each in _checkpoints if _begins_with(messages, each.messages))
    found = next(matching, None) or _Checkpoint([], 0, Progress())
    newer = messages[len(found.messages) : -(SPACING // 2)]
    if len(newer) < SPACING:
        return found
    size = found.size + len(msgspec.json.encode(newer))
    latest = _Checkpoint(found.messages + newer, size, _read(found.progress, newer))
    if size <= MOST_BYTES:
        kept = [latest, *(each for each in _checkpoints if each is not found)][:MOST_CHECKPOINTS]
        _checkpoints = kept[: bisect([*accumulate(each.size for each in kept)], MOST_BYTES)]
    return latest


def _begins_with(messages: list[Any], start: list[Any]) -> bool:
    end = len(start)
    return end <= len(messages) and messages[end - 1] == start[-1] and messages[:end] == start


def _read(earlier: Progress, messages: list[Any]) -> Progress:
    progress = earlier.fork()
    for message in messages:
        if type(message) is dict:
            progress.read(message)
    return progress

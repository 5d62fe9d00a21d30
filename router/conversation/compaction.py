"""Recognises an agent's request for a summary of its history. It belongs to that conversation.

The order is either the last turn of the history, or comes with the history quoted in one turn.
"""

import re

from .bodies import Turn
from .clients import known
from .rendered import split_turns

KNOWN = known("compactions")
ORDER_CHARS = 1200
SHORTEST_ORDER = 80
"""A person who asks for a recap uses fewer characters."""

SUMMARY_OF_CHAT = re.compile(
    r"summar[^.\n]{0,80}?\b(?:th(?:e|is)|our|your) (?:\w+ ){0,2}(?:conversation|session|history)"
    r"|\b(?:conversation|session|context|hand-?off)\b[^.\n]{0,40}summar"
)
TO_GO_ON = re.compile(r"\b(?:so far|continu|resum|hand-?off|compact|checkpoint|context window)")
QUOTED_ROLE = re.compile(r"\n(?:\[(User|Assistant|Bot|Tool)[a-z ]{0,20}\]: |# (USER|ASSISTANT)\n)")


def is_known_order(text: str) -> bool:
    """It is the wording of a particular coding agent."""
    return text.startswith(KNOWN)


def orders_compaction(text: str) -> bool:
    if len(text) < SHORTEST_ORDER or is_known_order(text):
        return is_known_order(text)
    head = text[:ORDER_CHARS].lower()
    return "summar" in head and bool(SUMMARY_OF_CHAT.search(head) and TO_GO_ON.search(head))


def quoted_history(system: str, text: str) -> list[Turn]:
    """The turns that `text` quotes, if the system prompt orders their compaction."""
    if not orders_compaction(system):
        return []
    return split_turns("\n" + (text.rpartition("\n</conversation>")[0] or text), QUOTED_ROLE)

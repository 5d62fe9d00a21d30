"""Cuts off the later steps of a tool loop, which say nothing new about what the user wants."""

from itertools import takewhile
from typing import Any

from ..wire import Json
from .bodies import kind_of

KEPT_ITEMS = 24
"""The first items always stay. A conversation's opening and its affinity keys are read in them."""
FIRST_STEP_ITEMS = 4
LOOP_ROLES = ("assistant", "tool")
LOOP_ITEMS = ("reasoning", "_call", "_call_output")
"""How the types of such items end, in Responses."""


def before_later_steps(conversation: Json) -> Json:
    """The conversation as it stood early in its current tool loop. Each step gives the same."""
    field = "messages" if "messages" in conversation else "input"
    items = conversation.get(field)
    if type(items) is not list or len(items) <= KEPT_ITEMS:
        return conversation
    in_loop = len([*takewhile(_is_in_loop, reversed(items))])
    end = max(len(items) - in_loop + FIRST_STEP_ITEMS, KEPT_ITEMS)
    return conversation | {field: items[:end]}


def _is_in_loop(item: Any) -> bool:
    if type(item) is not dict:
        return False
    role = item.get("role")
    if role in LOOP_ROLES:
        return True
    if role is None:
        return kind_of(item).endswith(LOOP_ITEMS)
    if role != "user" or type(blocks := item.get("content")) is not list:
        return False
    for block in blocks:  # `all` would take three times as long here
        if type(block) is not dict or block.get("type") != "tool_result":
            return False
    return True

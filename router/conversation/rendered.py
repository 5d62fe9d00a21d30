"""Splits a prompt that a chat template has rendered back into its turns."""

import re
from itertools import islice, pairwise
from typing import Any

from ...config import shipped

TEMPLATES = shipped("clients.json")["templates"].values()
ROLES = {
    marker: role
    for template in TEMPLATES
    for role, markers in template.items()
    for marker in markers
}
"""The role of the text that follows each marker."""
MARKERS = sorted(ROLES, key=len, reverse=True)
MARKER = re.compile("|".join(map(re.escape, MARKERS)))
PROMPTING = tuple(marker for marker in MARKERS if ROLES[marker] == "assistant")

LABEL = re.compile(r"\n(?:### )?(System|User|Human|Instruction|Assistant|AI|Response):", re.I)
INLINE_LABEL = re.compile(r"(USER|ASSISTANT):")  # Vicuna's
LABEL_ROLES = {"system": "system", "user": "user", "human": "user", "instruction": "user"}
PROMPTING_LABELS = ("\nAssistant:", "\nASSISTANT:", "\nAI:", "### Assistant:", "### Response:")

MOST_MARKERS = 50_000
SEARCHED_CHARS = 1 << 21


def rendered_turns(text: str) -> list[tuple[str, list[Any]]]:
    """The turns, if the text begins or ends as a template does. One that mentions it has none."""
    ending = text[-64:].rstrip()
    if MARKER.match(text[:64].lstrip()) or ending.endswith(PROMPTING):
        turns = split_turns(text, MARKER)
    elif ending.endswith(PROMPTING_LABELS):
        turns = split_turns(f"\n{text}", LABEL)
    elif ending.endswith(" ASSISTANT:"):
        turns = split_turns(text, INLINE_LABEL)
    else:
        return []
    return turns if any(role == "user" for role, _ in turns) else []


def split_turns(text: str, pattern: re.Pattern[str]) -> list[tuple[str, list[Any]]]:
    """`pattern` matches a template's marker, or a label whose last group is the role."""
    candidates = sum(text.count(sign, 0, SEARCHED_CHARS) for sign in "<[")
    reach = SEARCHED_CHARS if candidates <= MOST_MARKERS else MOST_MARKERS
    markers = list(islice(pattern.finditer(text, 0, reach), MOST_MARKERS))
    turns: list[tuple[str, list[Any]]] = []
    if markers and (preamble := text[: markers[0].start()].strip()):
        turns.append(("system", [preamble]))
    for marker, following in pairwise([*markers, None]):
        assert marker
        if content := text[marker.end() : following and following.start()].strip():
            label = marker[marker.lastindex or 0].lower()
            role = ROLES.get(marker[0]) or LABEL_ROLES.get(label, "assistant")
            turns.append((role, [content]))
    return turns

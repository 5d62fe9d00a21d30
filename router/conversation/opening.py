"""Finds the user's request in a conversation: its opening, or the latest turn that holds one."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise

import msgspec

from ..wire import Json
from .background import EDGE_CHARS, is_background_call
from .bodies import Turn, joined_text, listed, text_turns, turns
from .boilerplate import Cleaner, Typed, without_harness_blocks
from .setup_turns import ends_examples, gives_context, is_acknowledgement
from .summaries import asks_for_recap, is_summary, states_goal, work_in
from .talk import approves, is_follow_up, is_small_talk, only_points_back
from .wrappers import Wrappers

MOST_TURNS = 10_000  # looked through for a request
EXAMPLE_TURNS = 16  # looked through for the end of a client's canned examples
ATTACHED_CHARS = 2048
SHORT_REPLY = 40  # too short to be a summary
ANNOUNCEMENT_CHARS = 400  # of a turn that says that the summary follows
BACKGROUND_LABEL = "short"
SYSTEM_ROLES = ("system", "developer")
TOOL_OUTPUT = re.compile(
    r"[<\[]?(?:(?:tool|function|command|execution)(?:[ _-]\S{1,40})?[ _-]"
    r"(?:results?|response|output|returned)|observation|(?:result|output)(?= of \S{0,40}[_(`]))"
    r"(?: ?(?:of |for |from |\w{1,20}=|[(\[])[^\n:>]{0,200})?[\n:>\]]",
    re.IGNORECASE,
)
NO_TURN: Turn = ("", [])

is_greeting = is_small_talk


class Opening(msgspec.Struct):
    text: str | None = None
    attached_chars: int = 0
    attached_unsized: bool = False
    """A document is attached whose size the body does not tell."""
    left_out: dict[str, int] = {}
    """What was passed over on the way, in characters."""
    label: str | None = None
    """The class, where the request's shape settles it with no model."""
    attached_text: str = ""
    """The head of the attached text documents."""


def read_text(text: str, wrappers: Wrappers, latest: bool = False) -> Opening:
    """The opening of a bare text."""
    found = text_turns(text)
    return _read(lambda backwards: iter(found[::-1] if backwards else found), "", wrappers, latest)


def read_opening(body: Json, wrappers: Wrappers, latest: bool = False) -> Opening:
    system = joined_text(listed(body.get("system")) + listed(body.get("instructions")))
    opening = _read(lambda backwards: turns(body, backwards), system, wrappers, latest)
    if opening.label and len(listed(body.get("tools"))) > 1:  # one may only shape the reply
        opening.label = None
    return opening


def _read(
    walk: Callable[[bool], Iterator[Turn]], system: str, wrappers: Wrappers, latest: bool
) -> Opening:
    rest = walk(False)
    first = list(islice(rest, EXAMPLE_TURNS))
    system_chars = len(system)
    if not system and first and first[0][0] in SYSTEM_ROLES:
        system = joined_text(first[0][1])

    cleaner = Cleaner(wrappers, system)
    typed = _latest(walk(True), cleaner) if latest else None
    if typed is None:
        cleaner = Cleaner(wrappers, system) if latest else cleaner
        typed = _opening(chain(_after_examples(first, cleaner), rest), cleaner)
    cleaner.left_out["system prompt"] += system_chars

    opening = Opening(typed.text or None)
    newest = first[-1:] if len(first) < EXAMPLE_TURNS else list(islice(walk(True), 1))
    if typed.text and _is_background(typed.text, system, first, newest[0]):
        opening.label = BACKGROUND_LABEL
    if typed.documents:
        texts = [text for text in typed.documents if text]
        opening.attached_chars = sum(map(len, texts))
        opening.attached_unsized = None in typed.documents
        heads = [text[:ATTACHED_CHARS] for text in texts[:ATTACHED_CHARS]]
        opening.attached_text = "\n".join(heads)[:ATTACHED_CHARS]
    opening.left_out = {what: size for what, size in cleaner.left_out.items() if size}
    return opening


def _opening(conversation: Iterator[Turn], cleaner: Cleaner) -> Typed:
    """The first request. Until one comes, a summary, small talk or context stands for it."""
    small_talk = context = summary = ""
    documents: list[str | None] = []
    for (role, parts), following in pairwise(chain(islice(conversation, MOST_TURNS), [NO_TURN])):
        if role != "user":
            text = joined_text(parts)
            if role != "tool" and cleaner.afford("") and is_summary(text):
                summary = text
            what = "system prompt" if role in SYSTEM_ROLES else "other roles' turns"
            cleaner.left_out[what] += len(text)
            continue

        typed = cleaner.typed(parts)
        documents += typed.documents
        if not (text := typed.text):
            continue
        if cleaner.spent:
            return Typed(text, documents)
        if is_summary(text):
            only_announces = len(text) < ANNOUNCEMENT_CHARS and not states_goal(text)
            reply = _reply_in(following) if only_announces else ""
            return _summarised(reply if states_goal(reply) else text, cleaner)
        if following is NO_TURN and not (small_talk or context or summary):
            return Typed(text, documents)  # whatever it is, it has no rival
        recap = not documents and asks_for_recap(text)
        if recap and len(reply := _reply_in(following)) > SHORT_REPLY:
            return _summarised(reply, cleaner)
        if recap or is_small_talk(text):
            small_talk = small_talk or (context if context and approves(text) else text)
        elif _sets_the_scene(text, following):
            cleaner.left_out["the client's own text"] += len(text)
            context = text
        elif summary and is_follow_up(text):
            break
        elif context and only_points_back(text):
            return Typed(context, documents)
        else:
            cleaner.left_out["greeting"] += len(small_talk)
            return Typed(text, documents)
    return _summarised(summary, cleaner) if summary else Typed(small_talk or context, documents)


def _latest(backwards: Iterator[Turn], cleaner: Cleaner) -> Typed | None:
    """The newest request that stands by itself. With none, the opening is what is leant on."""
    follow_up = ""
    for following, (role, parts) in pairwise(chain([NO_TURN], islice(backwards, MOST_TURNS))):
        if role != "user":
            continue
        typed = cleaner.typed(parts)
        text = typed.text
        if cleaner.spent or (is_acknowledgement(_reply_in(following)) and ends_examples(text)):
            break
        if typed.documents:
            return Typed(text or follow_up, typed.documents)
        if not text or TOOL_OUTPUT.match(text):
            continue
        if asks_for_recap(text) or is_follow_up(text):
            follow_up = text
        elif not is_summary(text) and not _sets_the_scene(text, following):
            return typed
    return None


def _after_examples(first: list[Turn], cleaner: Cleaner) -> list[Turn]:
    for position in range(2, len(first) - 2):
        role, parts = first[position]
        acknowledged = role == "user" and is_acknowledgement(_reply_in(first[position + 1]))
        if acknowledged and ends_examples(joined_text(parts)):
            for role, parts in first[: position + 2]:
                what = "system prompt" if role in SYSTEM_ROLES else "the client's examples"
                cleaner.left_out[what] += len(joined_text(parts))
            return first[position + 2 :]
    return first


def _is_background(text: str, system: str, first: list[Turn], newest: Turn) -> bool:
    """The order is in the system prompt or the only request, or is added below the whole chat."""
    if len(first) == 1 and not system:
        return is_background_call(text)
    if any(role == "assistant" for role, _ in first):
        return newest[0] in ("user", *SYSTEM_ROLES) and is_background_call(joined_text(newest[1]))
    above = [system, *(joined_text(parts) for role, parts in first[:-1] if role == "user")]
    orders = (order[:EDGE_CHARS] for order in above if order)
    return is_background_call(text) or any(is_background_call(order, text) for order in orders)


def _sets_the_scene(text: str, following: Turn) -> bool:
    unanswered = following[0] == "user"  # so even a tag of one word, such as <rules>, is no request
    if text.startswith("<") and not without_harness_blocks(text, 1 if unanswered else 2):
        return True
    return is_acknowledgement(_reply_in(following)) and gives_context(text)


def _reply_in(turn: Turn) -> str:
    return joined_text(turn[1]) if turn[0] == "assistant" else ""


def _summarised(summary: str, cleaner: Cleaner) -> Typed:
    work = work_in(summary)
    cleaner.left_out["the rest of a summary"] += len(summary) - len(work)
    return Typed(work, [])

"""Finds what decides a conversation's class: its client, and its opening or its latest turns."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec

from ..wire import Json
from ..wire.scorer import Client
from .agents import client_of
from .background import EDGE_CHARS, is_background_call
from .bodies import Turn, joined_text, listed, text_turns, turns
from .boilerplate import Cleaner, Typed, without_harness_blocks
from .compaction import is_known_order, orders_compaction, quoted_history
from .setup_turns import ends_examples, gives_context, is_acknowledgement
from .summaries import asks_for_recap, is_summary, states_goal, work_in
from .talk import answers, approves, asks_something, is_follow_up, is_small_talk, only_points_back
from .wrappers import Wrappers

MOST_TURNS = 10_000  # looked through for a request
EXAMPLE_TURNS = 16  # looked through for the end of a client's canned examples
EARLIER_TURNS = 128  # looked through for the requests before the latest
RECENT_REQUESTS = 3
LONG_HISTORY_CHARS = 16_000
CHARS_PER_TURN = 150  # a guess at a turn's tool calls and results, which are not read
NORMALISED_CHARS = 4096  # NFC takes quadratic time over a run of combining marks
ATTACHED_CHARS = 2048
SHORT_REPLY = 40  # too short to be a summary
ANNOUNCEMENT_CHARS = 400  # of a turn that says that the summary follows
BACKGROUND_LABEL = "short"
AGENT_LABEL = "code"
SYSTEM_ROLES = ("system", "developer")
TOOL_OUTPUT = re.compile(
    r"[<\[]?(?:(?:tool|function|command|execution)(?:[ _-]\S{1,40})?[ _-]"
    r"(?:results?|response|output|returned)|observation|returncode"
    r"|(?:result|output)(?= of \S{0,40}[_(`]))"
    r"(?: ?(?:of |for |from |\w{1,20}=|[(\[])[^\n:>]{0,200})?[\n:>\]]",
    re.IGNORECASE,
)
NO_TURN: Turn = ("", [])


class Opening(msgspec.Struct):
    text: str | None = None
    """The one request that stands for the conversation."""
    attached_chars: int = 0
    attached_unsized: bool = False
    """A document is attached whose size the body does not tell."""
    left_out: dict[str, int] = {}
    """What was passed over on the way, in characters."""
    label: str | None = None
    """The class, where the request's shape settles it with no model."""
    attached_text: str = ""
    """The head of the attached text documents."""
    client: Client = "chat"
    turns: list[str] = []
    """The requests that the latest leans on and then the latest, unless `text` is all there is."""
    has_history: bool = False
    """It leans on more than those show: a long history, a reply, or an agent's later requests."""


class Recent(NamedTuple):
    requests: list[Typed]
    """Newest first."""
    is_long: bool
    """Whether much came before the newest."""


Walk = Callable[[bool], Iterator[Turn]]
"""Gives the turns in order, or from the last."""


def read_text(text: str, wrappers: Wrappers, latest: bool = False) -> Opening:
    """The opening of a bare text."""
    return _read(_walk_over(text_turns(text)), "", [], wrappers, latest)


def read_opening(body: Json, wrappers: Wrappers, latest: bool = False) -> Opening:
    system = joined_text(listed(body.get("system")) + listed(body.get("instructions")))
    tools = listed(body.get("tools") or body.get("functions"))
    return _read(lambda backwards: turns(body, backwards), system, tools, wrappers, latest)


def _walk_over(found: list[Turn]) -> Walk:
    return lambda backwards: reversed(found) if backwards else iter(found)


def _read(walk: Walk, system: str, tools: list[Any], wrappers: Wrappers, latest: bool) -> Opening:
    rest = walk(False)
    first = list(islice(rest, EXAMPLE_TURNS))
    system_chars = len(system)
    if not system and first and first[0][0] in SYSTEM_ROLES:
        system = joined_text(first[0][1])
    newest = first[-1] if 0 < len(first) < EXAMPLE_TURNS else next(walk(True), NO_TURN)
    last_words = joined_text(newest[1]) if newest[0] in ("user", *SYSTEM_ROLES) else ""

    quoted = quoted_history(system, last_words) if len(first) <= 2 else []
    if quoted:
        walk, rest, first = _walk_over(quoted), iter(quoted[EXAMPLE_TURNS:]), quoted[:EXAMPLE_TURNS]
    compacts = bool(quoted) or is_known_order(system) or is_known_order(last_words)
    opening = Opening(client="agent" if compacts else client_of(tools, system))

    cleaner = Cleaner(wrappers, system)
    cleaner.left_out["system prompt"] += system_chars
    typed = _opening(chain(_after_examples(first, cleaner), rest), cleaner)
    if len(first) > 1 and (latest or opening.client == "agent"):
        later = Cleaner(wrappers, system)
        recent = _recent(walk(True), later)
        if latest:
            typed, opening.turns = _latest(typed, recent)
            opening.has_history = recent.is_long or any(map(_leans_on_reply, recent.requests[:1]))
            cleaner.left_out |= later.left_out
        else:
            opening.has_history = any(request.text != typed.text for request in recent.requests)

    text = typed.text
    opening.text = (normalize("NFC", text) if len(text) <= NORMALISED_CHARS else text) or None
    uses_tools = compacts or len(tools) > 1  # one tool may only shape the reply
    if quoted and is_follow_up(text):  # the agent quotes only part of its history
        opening.label = AGENT_LABEL
    elif text and not uses_tools and _is_background(text, system, first, last_words):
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
            small_talk = small_talk or (context if context and answers(text) else text)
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


def _recent(backwards: Iterator[Turn], cleaner: Cleaner) -> Recent:
    """The last few requests, going back at least to one that stands by itself."""
    requests: list[Typed] = []
    earlier = history_chars = 0
    enough = False
    for following, (role, parts) in pairwise(chain([NO_TURN], islice(backwards, MOST_TURNS))):
        if requests:
            earlier += 1
            if role not in SYSTEM_ROLES:
                history_chars += CHARS_PER_TURN + len(joined_text(parts))
            if earlier > EARLIER_TURNS or (enough and history_chars >= LONG_HISTORY_CHARS):
                break
        if enough or role != "user" or _is_tool_result(parts):
            continue
        typed = cleaner.typed(parts)
        text = typed.text
        if cleaner.spent or (is_acknowledgement(_reply_in(following)) and ends_examples(text)):
            break
        if typed.documents or (text and _is_request(text, following)):
            requests.append(typed)
            enough = len(requests) >= RECENT_REQUESTS and _stands_alone(typed)
    return Recent(requests, history_chars >= LONG_HISTORY_CHARS)


def _latest(opening: Typed, recent: Recent) -> tuple[Typed, list[str]]:
    """The newest request that stands by itself, and the turns for a model that reads context."""
    found = recent.requests
    standing = next(filter(_stands_alone, found), opening)
    if not standing.text:  # a document, about which a later turn asks
        standing = Typed(next((r.text for r in found[::-1] if r.text), ""), standing.documents)
    requests = found if found and _stands_alone(found[-1]) else [*found, opening]
    # Thanks ends no topic, and is no reason to make another server read a long history.
    last = requests[0].text
    newest = [last] if not recent.is_long and is_small_talk(last) and not approves(last) else []
    texts = newest + [request.text for request in requests if not is_small_talk(request.text)]
    texts = [text for text in dict.fromkeys(texts) if text]
    del texts[RECENT_REQUESTS:-1]
    return standing, [] if texts == [standing.text] else texts[::-1]


def _stands_alone(request: Typed) -> bool:
    return bool(request.documents) or not is_follow_up(request.text)


def _leans_on_reply(request: Typed) -> bool:
    """A fragment in words that no list has may accept whatever the last reply offered."""
    return not (
        _stands_alone(request) or is_small_talk(request.text) or asks_something(request.text)
    )


def _is_tool_result(parts: list[Any]) -> bool:
    return len(parts) == 1 and type(parts[0]) is dict and parts[0].get("type") == "tool_result"


def _is_request(text: str, following: Turn) -> bool:
    """Whether the user wrote it, and not the client."""
    return not (
        TOOL_OUTPUT.match(text)
        or orders_compaction(text)
        or asks_for_recap(text)
        or is_summary(text)
        or _sets_the_scene(text, following)
    )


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


def _is_background(text: str, system: str, first: list[Turn], last_words: str) -> bool:
    """The order is in the system prompt or the only request, or is added below the whole chat."""
    if len(first) == 1 and not system:
        return is_background_call(text)
    if any(role == "assistant" for role, _ in first):
        return not orders_compaction(last_words) and is_background_call(last_words)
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

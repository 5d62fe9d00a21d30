"""What ties a request to earlier ones, as digests that keep nobody's words."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

import msgspec

from ..cache import digest
from ..wire import Json
from .bodies import DOCUMENTS, document_data, joined_text, kind_of, listed, text_of, turns

FIRST_TURNS = 24
EDGE_CHARS = 512
MOST_PARTS = 16
ID_HEADER = re.compile(r"(?:session|conversation|thread|chat|task)[-_]?(?:id|affinity)$")
ID_FIELDS = ("prompt_cache_key", "session_id", "conversation_id", "chat_id")
SESSION_IN_USER_ID = re.compile(r"session(?:_id)?\W*_?([\w-]+)")
CALL_FIELDS = ("tool_call_id", "tool_use_id", "call_id")

QUOTING_TURNS = 6
QUOTING_CHARS = 1 << 16
QUOTED_LINES = 6
QUOTE_CHARS = 48
SHORTEST_QUOTE = 20
SHORTEST_ASSISTANT_QUOTE = 100


class AffinityKeys(msgspec.Struct):
    """Each list has the newest first."""

    stored: list[bytes] = []
    """Responses, conversations and items that a server keeps, and that this request names."""
    prefixes: list[bytes] = []
    """The conversation as it stood after each of its first user turns."""
    calls: list[bytes] | None = None
    """The tool calls that this turn answers, or None if it is no tool's result."""
    sessions: list[bytes] = []
    """The client's own ids for the conversation."""

    def of_calls(self, ids: Iterable[str]) -> list[bytes]:
        """Servers may number their calls, so an id means something only in its conversation."""
        opening = self.prefixes[-1].hex() if self.prefixes else ""
        return [digest(f"{opening} {each}") for each in ids]


def read_affinity_keys(
    body: Json, prefixes: list[bytes], references: Sequence[str], headers: Iterable[tuple[str, str]]
) -> AffinityKeys:
    """`references` are the ids in the body's `item_reference` items."""
    conversation = body.get("conversation")
    ids = [
        body.get("previous_response_id"),
        conversation.get("id") if isinstance(conversation, dict) else conversation,
        *reversed(references),
    ]
    keys = AffinityKeys([digest(each) for each in ids if each and isinstance(each, str)], prefixes)
    keys.sessions = [digest(f"session {each}") for each in _session_ids(body, headers)]
    if (calls := _calls_answered(body)) is not None:
        keys.calls = keys.of_calls(calls)
    return keys


def item_references(body: Json) -> list[str]:
    """In such an item `type` is optional."""
    return [
        item["id"]
        for item in listed(body.get("input"))
        if type(item) is dict
        and (item.get("type") == "item_reference" or item.keys() == {"id"})
        and isinstance(item.get("id"), str)
    ]


def reply_quotes(reply: str) -> list[bytes]:
    """Keys by which a reply is known again, once a client has made it a conversation's summary."""
    lines = sorted(map(str.strip, reply.splitlines()), key=len)[-QUOTED_LINES:]
    return [key for line in lines if len(line) >= SHORTEST_QUOTE for key in _ends_of(line)]


def request_quotes(body: Json) -> list[bytes]:
    """The same keys for the turns where a summary would stand.

    Any conversation's replies have stock phrases, so a short line of a reply proves nothing.
    """
    system = listed(body.get("system")) + listed(body.get("instructions"))
    keys: list[bytes] = []
    for role, parts in [("system", system), *islice(turns(body), QUOTING_TURNS)]:
        shortest = SHORTEST_ASSISTANT_QUOTE if role == "assistant" else SHORTEST_QUOTE
        if role != "tool":
            keys += _quotes_in(joined_text(parts[:MOST_PARTS])[:QUOTING_CHARS], shortest)
    return keys


@lru_cache(128)  # these turns come again with every request of a conversation
def _quotes_in(text: str, shortest: int) -> list[bytes]:
    lines = map(str.strip, text.splitlines())
    return [key for line in lines if len(line) >= shortest for key in _ends_of(line)]


def _ends_of(line: str) -> tuple[bytes, ...]:
    """A client may put its own words before a summary or after it, on the same line."""
    if len(line) <= QUOTE_CHARS:
        return (digest(line),)
    return digest(line[:QUOTE_CHARS]), digest(line[-QUOTE_CHARS:])


def prefix_keys(body: Json) -> list[bytes]:
    so_far, keys = blake2b(digest_size=16), []
    for role, parts in islice(turns(body), FIRST_TURNS):
        if role == "user" and (texts := [*filter(None, map(_identity, parts[:MOST_PARTS]))]):
            edges = [f"{text[:EDGE_CHARS]}{text[-EDGE_CHARS:]}" for text in texts]
            so_far.update("\0".join(edges).encode())
            keys.append(so_far.digest())
    return keys[::-1]


def _identity(part: Any) -> str | None:
    """Many conversations begin "Summarise this", and differ only in the document."""
    if type(part) is dict and kind_of(part) in DOCUMENTS:
        return document_data(part)
    return text_of(part)


def _session_ids(body: Json, headers: Iterable[tuple[str, str]]) -> list[str]:
    ids: list[Any] = [value for name, value in headers if ID_HEADER.search(name)]
    ids += map(body.get, ID_FIELDS)
    if isinstance(metadata := body.get("metadata"), dict):
        ids += map(metadata.get, ID_FIELDS)
        if isinstance(user := metadata.get("user_id"), str):  # Claude Code's holds its session
            ids += SESSION_IN_USER_ID.findall(user[:EDGE_CHARS])
    return [each[:EDGE_CHARS] for each in ids[: 2 * MOST_PARTS] if each and isinstance(each, str)]


def _calls_answered(body: Json) -> list[str] | None:
    """Some agents put a reminder of their own after the results."""
    for item in reversed(listed(body.get("messages") or body.get("input"))[-2:]):
        if type(item) is not dict or item.get("role") == "assistant":
            break
        blocks = item.get("content")
        holders = [item, *(blocks[:MOST_PARTS] if type(blocks) is list else ())]
        ids = [h[field] for h in holders if type(h) is dict for field in CALL_FIELDS if field in h]
        if ids or item.get("role") == "tool":
            return [each for each in ids if isinstance(each, str)]
    return None

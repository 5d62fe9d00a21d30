"""What ties a request to the server of an earlier one, as keys that keep nobody's words."""

import re
from hashlib import blake2b
from itertools import islice

import msgspec

from ..cache import digest
from ..policy.gate import excerpt
from ..wire import Json
from .bodies import text_of, turns

MOST_TURNS = 1024
MOST_PARTS = 16
MOST_SIGNATURES = 256
# `signature`, `thought_signature`, `encrypted_content` and redacted or encrypted blocks' `data`.
# A quote inside a string is escaped, so these match only real keys.
_BLOB = rb'"\s*:\s*"([\w+/=\\.:-]+)"'
SIGNED = (
    (b'ignature"', re.compile(rb"ignature" + _BLOB)),
    (b'encrypted_content"', re.compile(rb"encrypted_content" + _BLOB)),
    (b'"redacted_thinking"', re.compile(rb'"data' + _BLOB)),
    (b'"reasoning.encrypted"', re.compile(rb'"data' + _BLOB)),
)


class AffinityKeys(msgspec.Struct):
    """Each list has the newest first."""

    stored: list[bytes] = []
    """Responses and conversations that a server keeps, and that this request goes on from."""
    signatures: list[bytes] = []
    """Reasoning that only the server that signed or encrypted it can read."""
    prefixes: list[bytes] = []
    """The conversation as it stood after each user turn."""


def read_affinity_keys(body: Json, raw: bytes) -> AffinityKeys:
    conversation = body.get("conversation")
    ids = [
        body.get("previous_response_id"),
        conversation.get("id") if isinstance(conversation, dict) else conversation,
    ]
    stored = [digest(each) for each in ids if isinstance(each, str)]
    return AffinityKeys(stored, signatures(raw)[::-1], _prefixes(body)[::-1])


def signatures(raw: bytes) -> list[bytes]:
    """In any JSON, a request or a reply."""
    return [
        blake2b(found[1].replace(b"\\", b""), digest_size=16).digest()
        for sign, pattern in SIGNED
        if sign in raw
        for found in islice(pattern.finditer(raw), MOST_SIGNATURES)
    ]


def _prefixes(body: Json) -> list[bytes]:
    so_far, keys = blake2b(digest_size=16), []
    for role, parts in islice(turns(body), MOST_TURNS):
        if role == "user" and (texts := [*filter(None, map(text_of, parts[:MOST_PARTS]))]):
            so_far.update("\0".join(map(excerpt, texts)).encode())
            keys.append(so_far.digest())
    return keys

"""Replaces secrets with placeholders in what goes to a hosted target."""

import hmac
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from ..apis import ApiName, Rewriter
from ..wire import RequestError, decode
from .contents import is_signed_reasoning
from .patterns import compile_pattern, literal
from .restorer import Restorer
from .secrets import PLACEHOLDER_DIGITS, PLACEHOLDER_PREFIX, Secret, are_too_many

SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}

_encode = msgspec.json.Encoder().encode


class Mask:
    """A placeholder is an HMAC of its secret, so it is stable, and useless without the key."""

    def __init__(self, key: bytes, secrets: Iterable[Secret]) -> None:
        self._key, self._secrets = key, frozenset(secrets)
        self._values = frozenset(secret.value for secret in self._secrets if secret.value)

    def __len__(self) -> int:
        return len(self._values)

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self._key, self._secrets | other._secrets)

    def text(self, text: str) -> str:
        """If there were too many secrets to find them all, none of the text is kept."""
        if are_too_many(self._secrets):
            return self._placeholder(text)
        return self._masked(text.encode(errors="replace"), False).decode() if self else text

    def request(self, raw: bytes) -> bytes:
        """Masks each secret wherever it stands in a JSON value, except in signed reasoning.

        Ask `why_forbidden` first, since some secrets cannot be masked.
        """
        if are_too_many(self._secrets):
            raise RequestError("too_large", "the request holds too many secrets to mask")
        if not self:
            return raw
        value = decode(raw, counted=False)
        data = _encode(value)  # This has no needless escapes, and no repeated keys.
        masked = self._masked(data, True)
        signed = [_encode(block) for block in _signed_blocks(value)]
        if not signed or not self._pattern.search(b"".join(signed)):
            return masked
        pieces: list[bytes] = []
        start = 0
        for block in signed:
            at = data.index(block, start)
            pieces += (self._masked(data[start:at], True), block)
            start = at + len(block)
        return b"".join([*pieces, self._masked(data[start:], True)])

    def restorer(self, api: ApiName, content_type: str) -> Rewriter:
        """Puts the secrets back into one reply. The APIs' replies are alike enough to share one."""
        return Restorer({self._placeholder(value): value for value in self._values}, content_type)

    def _placeholder(self, value: str) -> str:
        digest = hmac.digest(self._key, value.encode(errors="replace"), "sha256")
        return PLACEHOLDER_PREFIX + digest.hex()[:PLACEHOLDER_DIGITS]

    @cached_property
    def _pattern(self) -> Any:
        return _pattern_for(self._values)

    def _masked(self, data: bytes, is_json: bool) -> bytes:
        pieces: list[bytes] = []
        start, placeholders = 0, {}
        for match in self._pattern.finditer(data):
            at, spelling = match.start(), match[0]
            if is_json and (at - start - len(data[start:at].rstrip(b"\\"))) % 2:
                continue  # Its first letter belongs to an escape such as \n.
            if spelling not in placeholders:
                placeholders[spelling] = self._placeholder(self._value_of(spelling)).encode()
            pieces += (data[start:at], placeholders[spelling])
            start = match.end()
        return b"".join([*pieces, data[start:]])

    def _value_of(self, spelling: bytes) -> str:
        """The secret that a match spells. If two fit, it is the one with fewer escapes undone."""
        if (text := spelling.decode()) in self._values:
            return text
        ranked = sorted(self._values, key=lambda value: (-len(value), value))
        return next(value for value in ranked if re.fullmatch(_spellings(value, re.escape), text))


@lru_cache(maxsize=64)
def _pattern_for(values: frozenset[str]) -> Any:
    return compile_pattern("|".join(_spellings(v, literal) for v in sorted(values)), longest=True)


def _spellings(value: str, quote: Any) -> str:
    """A pattern for a value whose signs may be percent-encoded, or escaped any number of times."""

    def sign(char: str) -> str:
        units = char.encode("utf-16-be").hex(" ", 2).split()
        escaped = "".join(rf"\\+u(?i:{unit})" for unit in units)
        percent = "".join(f"%(?i:{byte:02x})" for byte in char.encode())
        plain = rf"\\*{quote(char)}" if char in '"/\\' else quote(char)
        short = rf"|\\+{SHORT_ESCAPES[char]}" if char in SHORT_ESCAPES else ""
        return f"(?:{plain}|{escaped}|{percent}{short})"

    return re.sub("[^A-Za-z0-9]", lambda found: sign(found[0]), value)


def _signed_blocks(value: Any) -> Iterator[Any]:
    if type(value) is dict and is_signed_reasoning(value):
        yield value
    elif type(value) in (dict, list):
        for child in value.values() if type(value) is dict else value:
            if type(child) is dict or type(child) is list:
                yield from _signed_blocks(child)

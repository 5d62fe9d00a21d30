"""Replaces secrets with placeholders in what goes to a hosted target."""

import hmac
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from ..apis import ApiName, Rewriter
from ..wire import RequestError, decode
from .contents import is_signed_reasoning
from .patterns import compile_pattern, literal
from .restorer import Restorer
from .secrets import PLACEHOLDER_DIGITS, PLACEHOLDER_PREFIX, Secret, are_too_many

SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
ESCAPED_LETTER_OR_DIGIT = r"\\u00(?i:3[0-9]|[46][1-9a-f]|[57][0-9a])"
NOT_LETTERS = re.compile(r"\\++(?:u[0-9a-fA-F]{4}|[nrtbf])?|%[0-9a-fA-F]{2}|[^A-Za-z0-9]")
MAX_OCCURRENCES = 20_000
MOST_SEARCHED_ALONE = 6
"""RE2 skips to a pattern's first letters about this many times as fast as it reads a text."""

# A password may be a word that the API uses too, as a key or in a name, and there it must stay.
PLAIN_WORD = re.compile(rb"[a-z_]+")
IN_A_NAME = re.compile(rb'"(?:type|role|model|name)": ?"[\w./:-]*\Z')
IN_A_KEY = re.compile(rb'\w{0,64}":')
LOOK_BACK_BYTES = 128

_encode = msgspec.json.Encoder().encode


class Mask:
    """A placeholder is an HMAC of its secret, so it is stable, and useless without the key.

    With `stored`, the target keeps earlier turns that were masked. Their secrets may have been
    forgotten, so a placeholder that cannot be restored is an error.
    """

    def __init__(self, key: bytes, secrets: Iterable[Secret], *, stored: bool = False) -> None:
        self.secrets, self._key, self._stored = frozenset(secrets), key, stored
        self._values = frozenset(secret.value for secret in self.secrets if secret.value)

    def __len__(self) -> int:
        return len(self._values)

    def __bool__(self) -> bool:
        return bool(self.secrets) or self._stored

    def text(self, text: str) -> str:
        """If there were too many secrets to find them all, none of the text is kept."""
        if are_too_many(self.secrets):
            return self._placeholder(text)
        if not (text and self._values):
            return text
        return self._masked(text.encode(errors="replace"), is_json=False).decode()

    def request(self, raw: bytes, signed: Collection[str] | None = None) -> bytes:
        """Masks each secret wherever it stands in a JSON value, except in signed reasoning.

        Ask `why_forbidden` first, since some secrets cannot be masked. If `signed` is given, from
        the scanner's findings, the JSON seldom needs decoding.
        """
        if are_too_many(self.secrets):
            raise RequestError("too_large", "the request holds too many secrets to mask")
        if not self._values:
            return raw
        if signed is not None and not (self._may_hide(raw) or self._occurs_in(signed)):
            return self._masked(raw)
        value = decode(raw, counted=False)
        data = _encode(value)  # This has no needless escapes, and no repeated keys.
        pieces: list[bytes] = []
        start = 0
        for block in map(_encode, _signed_blocks(value)):
            at = data.index(block, start)
            pieces += (self._masked(data[start:at]), block)
            start = at + len(block)
        return b"".join([*pieces, self._masked(data[start:])])

    def restorer(self, api: ApiName, content_type: str) -> Rewriter:
        """Puts the secrets back into one reply. The APIs' replies are alike enough to share one."""
        secrets = {self._placeholder(value): value for value in self._values}
        return Restorer(secrets, content_type, strict=self._stored)

    def _placeholder(self, value: str) -> str:
        digest = hmac.digest(self._key, value.encode(errors="replace"), "sha256")
        return PLACEHOLDER_PREFIX + digest.hex()[:PLACEHOLDER_DIGITS]

    def _may_hide(self, raw: bytes) -> bool:
        """Whether a secret may be spelt in a way that its pattern does not allow for."""
        if any("\ufffd" in value for value in self._values):  # it may stand for invalid UTF-8
            return True
        return b"\\u00" in raw and bool(compile_pattern(ESCAPED_LETTER_OR_DIGIT).search(raw))

    def _occurs_in(self, strings: Collection[str]) -> bool:
        return bool(strings and self._spans(_encode(list(strings))))

    def _spans(self, data: bytes) -> list[tuple[int, int]]:
        """In order, and of two that start together the longer first."""
        matches = chain.from_iterable(each.finditer(data) for each in _patterns(self._values))
        spans = [match.span() for match in islice(matches, MAX_OCCURRENCES + 1)]
        if len(spans) > MAX_OCCURRENCES:
            message = (
                f"secrets occur more than {MAX_OCCURRENCES:,} times, which is too many to mask"
            )
            raise RequestError("too_large", message)
        return sorted(spans, key=lambda span: (span[0], -span[1]))

    def _masked(self, data: bytes, is_json: bool = True) -> bytes:
        pieces: list[bytes | memoryview] = []
        start, view, placeholders = 0, memoryview(data), {}
        for at, end in self._spans(data):
            if at < start or (is_json and _is_syntax(data, at, end)):
                continue
            if (spelling := data[at:end]) not in placeholders:
                placeholders[spelling] = self._placeholder(self._value_of(spelling)).encode()
            pieces += (view[start:at], placeholders[spelling])
            start = end
        return b"".join([*pieces, view[start:]])

    def _value_of(self, spelling: bytes) -> str:
        """The secret that a match spells. If two fit, it is the one with fewer escapes undone."""
        if (text := spelling.decode()) in self._values:
            return text
        ranked = chain(self._by_letters.get(NOT_LETTERS.sub("", text), ()), self._longest_first)
        return next(value for value in ranked if re.fullmatch(_spellings(value, re.escape), text))

    @cached_property
    def _longest_first(self) -> list[str]:
        return sorted(self._values, key=lambda value: (-len(value), value))

    @cached_property
    def _by_letters(self) -> dict[str, list[str]]:
        """Nearly every spelling of a secret has the same letters and digits outside its escapes."""
        groups: dict[str, list[str]] = {}
        for value in self._longest_first:
            groups.setdefault(NOT_LETTERS.sub("", value), []).append(value)
        return groups


@lru_cache(maxsize=64)
def _patterns(values: frozenset[str]) -> list[Any]:
    spellings = [_spellings(value, literal) for value in sorted(values)]
    if len(spellings) > MOST_SEARCHED_ALONE or not all(each[0].isalnum() for each in spellings):
        spellings = ["|".join(spellings)]
    return [compile_pattern(each, longest=True) for each in spellings]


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


def _is_syntax(data: bytes, at: int, end: int) -> bool:
    r"""Whether a match begins inside an escape such as \n, or is one of the API's own words."""
    before = data[max(at - LOOK_BACK_BYTES, 0) : at]
    if (len(before) - len(before.rstrip(b"\\"))) % 2:
        return True
    if not PLAIN_WORD.fullmatch(data, at, end):
        return False
    return bool(IN_A_KEY.match(data, end) or IN_A_NAME.search(before))


def _signed_blocks(value: Any) -> Iterator[Any]:
    if type(value) is dict and is_signed_reasoning(value):
        yield value
    elif type(value) in (dict, list):
        for child in value.values() if type(value) is dict else value:
            if type(child) is dict or type(child) is list:
                yield from _signed_blocks(child)

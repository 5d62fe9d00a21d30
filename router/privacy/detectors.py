"""What counts as a credential: the patterns of config/secrets.toml, and checks on their matches."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from ...config import FOLDER
from .secrets import MAX_SECRET_CHARS, PLACEHOLDER_PREFIX

HEAD_CHARS = 200
"""A value is judged by this much of it."""

_FILE = msgspec.toml.decode((FOLDER / "secrets.toml").read_bytes())


def _exception(name: str) -> re.Pattern[str]:
    return re.compile("|".join(_FILE["exceptions"][name]))


NOT_A_SECRET, HARMLESS_NAME, CODE = map(_exception, ("values", "names", "code"))
COMMON_WORDS = re.compile(rf"(?i)[\W_]*(?:(?:{_exception('words').pattern})[\W_]*){{1,6}}")
PASSWORD_NAME = re.compile(
    r"pass(?:wor[dt]|wd|phrase)|(?<![a-z])(?:pass|pwd?|psk|secret)(?![a-z])|(?:pass|pw)$"
    r"|contraseña|mot_de_passe|senha|[^\0-\x7f]$"
)
PROSE = ("password", "pass", "secret", "passphrase")
# It reads backwards, and takes in the first word of "API key".
NAME_END = re.compile(rb"(?i) (?:ipa|ssecca|terces)|[\w.-]*")
WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}(?![a-z])")
UNPRONOUNCEABLE = re.compile(
    r"[^aeiouy]{5}|^[^aeiouy]+$|q[^ul]|[jvx][^aeiouypct]|[^aeioubdn]j|.{24}"
)
RUN = re.compile(r"\d+|[A-Z][a-z]{2,}|[A-Z]+(?![a-z]{2})|[a-z]+")
ONLY_WORDS = re.compile(r"[^\W\d]+(?:[-.:/][^\W\d]+)*[:.?]?")
PASSPHRASE = re.compile(r"[a-z]{3,}(?:[- ][a-z]{3,}){2,}")
KEY_ALPHABET = re.compile(r"[!#-&(-+\--:=?-Z^_a-z|~]+")
# What follows a value in a query, a connection string or a sentence.
SURROUNDINGS = re.compile(r"[&;,][A-Za-z_][\w.-]{1,40}=|[.,;)\]}]{1,9}$")
KEY_LINE = re.compile(rb"\\+[nr]|([A-Za-z0-9/][A-Za-z0-9+/]{7,}={0,2})|(--- ?END|\0)")


class Detector(NamedTuple):
    pattern: str
    values: Callable[[Any], Iterator[str]]
    """Given one of RE2's matches, yields the secrets in it, if there are any."""


def _token(match: Any) -> Iterator[str]:
    if b"x" * 8 not in match[1].lower():  # which is a blank to fill in
        yield _text(match[1])


def _opaque(match: Any) -> Iterator[str]:
    if _looks_random(value := _text(match[1])) and PLACEHOLDER_PREFIX not in value:
        yield value


def _password(match: Any) -> Iterator[str]:
    if _could_be_real(value := _text(match[1])):
        yield value


def _assignment(match: Any) -> Iterator[str]:
    name_start = NAME_END.match(match.string[max(match.start() - 40, 0) : match.start()][::-1])
    assert name_start
    written, joint, value = _text(name_start[0][::-1] + match[1]), match[2], _text(match[3])
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", written).lower().strip("_")
    if HARMLESS_NAME.search(name):
        return
    # In an environment file the value is the rest of the line, and is never an expression.
    in_environment = joint == b"=" and written.isupper() and not value.endswith((",", ";", ")"))
    is_default = written.isupper() and not value.isupper()  # as in getenv("PASSWORD", "...")
    if quoted := value[0] in "\"'":
        value = value[1:-1]
    elif not in_environment:
        value = value.partition("</")[0].lstrip("`").removesuffix("}" * (joint == b":-"))
        if CODE.match(value[:HEAD_CHARS]) and not _alternates(value):
            return
        value = SURROUNDINGS.split(value, maxsplit=1)[0]
    if not _could_be_real(value):
        return
    if not PASSWORD_NAME.search(name) or len(value) > HEAD_CHARS:
        found = _could_be_key(value, shortest=32 if name in ("key", "sig", "signature") else 16)
    elif joint.strip(b"\"' ,(") or name not in PROSE or written[0] == "-" or is_default:
        found = _could_be_password(value, sure=in_environment or (quoted and written.isupper()))
    else:  # A plain word with no sign after it may be part of a sentence or a list.
        found = _could_be_key(value, shortest=8)
    if found:
        yield value.rstrip("\\")


def _private_key(match: Any) -> Iterator[str]:
    """Each line is a secret of its own, so a key keeps its line breaks however they are written."""
    end, started = match.end(), False
    for found in KEY_LINE.finditer(match.string, end, end + 20_000):
        if found[2] or found.start() - end > 200:
            return
        line = (found[1] or b"").decode()
        if len(line) >= 40 or (started and _looks_random(line)):
            end, started = found.end(), True
            yield line


def _text(data: bytes) -> str:
    return data[: MAX_SECRET_CHARS + 1].decode(errors="ignore")


def _could_be_real(value: str) -> bool:
    """Whether it is more than a variable, a path, a number or a well-known default."""
    head = value[:HEAD_CHARS]
    excepted = (
        PLACEHOLDER_PREFIX in head or NOT_A_SECRET.search(head) or COMMON_WORDS.fullmatch(head)
    )
    return len(value) >= 6 and not excepted


def _could_be_password(value: str, sure: bool) -> bool:
    """Plain words count only if the place is `sure`, or they are several or oddly capitalised."""
    if " " in value:
        return sure and bool(PASSPHRASE.fullmatch(value))
    if not ONLY_WORDS.fullmatch(value):
        return True
    if re.search("(?i)pass|secret", value) and not value.isalpha():  # It names one.
        return False
    odd = value.isascii() and bool(re.search("[a-z][A-Z]|[A-Z]{2}[a-z]", value))
    return sure or bool(PASSPHRASE.fullmatch(value)) or (odd and _looks_random(value))


def _could_be_key(value: str, shortest: int) -> bool:
    head = value[:HEAD_CHARS]
    varied = KEY_ALPHABET.fullmatch(head) and len(set(head)) > 6
    return len(value) >= shortest and bool(varied) and _looks_random(head)


def _looks_random(value: str) -> bool:
    """Whether about half of a value, or more, is not in words that could be pronounced."""
    head = value[:HEAD_CHARS]
    words = (word for word in WORD.findall(head) if not UNPRONOUNCEABLE.search(word.lower()))
    in_words = sum(len(word) if len(word) > 3 else len(word) - 1.5 for word in words)
    return in_words < 0.55 * sum(map(str.isalnum, head)) or _alternates(head)


def _alternates(value: str) -> bool:
    """Whether it switches among digits, capitals and small letters more often than a name does."""
    runs = RUN.findall(value[:HEAD_CHARS])
    return len(runs) > 3 and sum(map(len, runs)) < 2.8 * len(runs)


def _expanded(pieces: str | list[str]) -> str:
    return re.sub(r"<<(\w+)>>", lambda name: _FILE["parts"][name[1]], "".join(pieces))


CHECKS = {
    "token": _token,
    "opaque": _opaque,
    "password": _password,
    "assignment": _assignment,
    "private_key": _private_key,
}
DETECTORS = [
    Detector(_expanded(pieces), check)
    for table, check in CHECKS.items()
    for pieces in _FILE[table].values()
]

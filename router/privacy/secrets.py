"""What counts as a credential: the patterns of config/secrets.toml, and checks on their matches."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

from ...config import FOLDER

Place = Literal["text", "signed", "encoded", "unchecked"]

PLACEHOLDER_PREFIX = "MASKED_SECRET_"
MAX_SECRETS = 2000
MAX_SECRET_CHARS = 1 << 18
"""For all the secrets of one request together."""


class Secret(msgspec.Struct, frozen=True):
    value: str
    place: Place = "text"
    """Where it was found. Only in `text` can it be masked."""

    def __repr__(self) -> str:
        return f"<a secret of {len(self.value)} characters, {self.place}>"


def are_too_many(secrets: Collection[Secret]) -> bool:
    return (
        len(secrets) > MAX_SECRETS
        or sum(len(secret.value) for secret in secrets) > MAX_SECRET_CHARS
        or Secret("", "unchecked") in secrets
    )


class Detector(NamedTuple):
    pattern: str
    values: Callable[[Any], Iterator[str]]
    """Given one of RE2's matches, yields the secrets in it, if there are any."""


@cache
def detectors() -> list[Detector]:
    checks = {
        "token": _token,
        "opaque": _opaque,
        "password": _password,
        "assignment": _assignment,
        "private_key": _private_key,
    }
    tables = msgspec.toml.decode((FOLDER / "secrets.toml").read_bytes())
    parts = tables.pop("parts")
    return [
        Detector(re.sub(r"<<(\w+)>>", lambda name: parts[name[1]], "".join(pieces)), checks[check])
        for check, table in tables.items()
        for pieces in table.values()
    ]


WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}(?![a-z])")
UNPRONOUNCEABLE = re.compile(
    r"[^aeiouy]{5}|^[^aeiouy]+$|q[^ul]|[jvx][^aeiouypct]|[^aeioubdn]j|.{19}"
)
STAND_IN = re.compile(
    rf"{PLACEHOLDER_PREFIX}|\$[{{(]|\{{\{{|\{{[\w.]*\}}|^\{{.*\}}$|%\(\w+\)|^%\w+%?$|^<.*>$|^\[.*\]$"
    r"|^[$@:](?:[A-Z_0-9]+|[a-z_:]+(?:[A-Z][a-z]+)*)$|\.\.\.|…|\*\*\*|[xX]{5}|0{8}|^(.)\1*$"
)
NOT_A_SECRET = re.compile(
    r"^(?:[a-z]+:)?//|^(?:~|\.\.?)?/[\w.-]+/[a-z._]|^arn:|^sha\d+[-:]|^[\W\d_]+$|^[-\d.]+e[-+]?\d+$"
    r"|^0x[\da-fA-F]{1,16}[UL]*$|\.(?:pem|key|json|txt|crt|py|js|ya?ml|html?)$|\\[xu][\da-f]{2}"
)
# Masking a word changes it everywhere in a request, so defaults and the APIs' own words are left.
COMMON_WORD = re.compile(
    r"(?i)[\W_]*(?:(?:my|your|the|a|an|some|new|old|db|super|top|not|no|in|is|here|me|change|goes"
    r"|pass(?:word|wd|phrase)?|pwd?|secrets?|tokens?|keys?|api|user(?:name)?|admin|root|guest|foo"
    r"|bar|baz|test(?:ing)?|example|sample|dummy|fake|default|placeholder|redacted|postgres(?:ql)?"
    r"|mysql|redis|mongo|required|optional|hidden|wrong|invalid|none|null|true|false|undefined"
    r"|string|object|number|integer|boolean|assistant|system|function|content|messages?|value"
    r")[\W_]*){1,6}"
)
PASSWORD_NAME = re.compile(r"pass(?:word|wd|phrase)|(?<![a-z])(?:pass|pwd?|secret)(?![a-z])")
HARMLESS_NAME = re.compile(
    r"(?<![a-z])(?:pub|public|publishable|cache|primary|foreign|sort|partition|idempotency|page"
    r"|next|continuation|license|gpg|host)_(?:key|token)|[a-z]{2}(?<!auth)(?<!db)pass$|^(?:old)?pwd$"
    r"|_(?:id|ids|name|file|path|dir|url|uri|type|hash|digest|env|var|field|header|prefix|length"
    r"|size|count|label|pattern|regex|re|error|format|version|fingerprint|algorithm|arn|sha\d*)$"
)
CODE = re.compile(
    r"[-&*!(\[{$@]*[A-Za-z_][A-Za-z_]*\d{0,3}(?:[.(\[<]\D|[(\[]|->|::|[,;:)}]+$)|\w*_\w*$"
)
NAME_START = re.compile(rb"[\w.-]*\Z")
KEY_LINE = re.compile(rb"\\+[nr]|([A-Za-z0-9/][A-Za-z0-9+/]{7,}={0,2})|(--- ?END|\0)")


def _is_random(value: str) -> bool:
    """Whether less than half of a value is made of words that could be pronounced."""
    value = value[:200]
    words = (word for word in WORD.findall(value) if not UNPRONOUNCEABLE.search(word.lower()))
    in_words = sum(len(word) if len(word) > 3 else len(word) - 1.5 for word in words)
    return in_words < 0.55 * sum(map(str.isalnum, value))


def _text(data: bytes) -> str:
    return data[: MAX_SECRET_CHARS + 1].decode(errors="ignore")


def _is_real(value: str) -> bool:
    """Whether it is more than a variable, a path, a number or a well-known default."""
    head = value[:200]
    return not (STAND_IN.search(head) or NOT_A_SECRET.search(head) or COMMON_WORD.fullmatch(head))


def _token(match: Any) -> Iterator[str]:
    yield _text(match[1])


def _opaque(match: Any) -> Iterator[str]:
    value = _text(match[1])
    longest = max(re.split("[-_.]", value[:200]), key=len)
    is_random = _is_random(value) or (
        len(longest) >= 20 and not longest.istitle() and _mixed(longest)
    )
    if is_random and PLACEHOLDER_PREFIX not in value:
        yield value


def _mixed(value: str) -> bool:
    """Whether it switches among digits, capitals and small letters more often than a name does."""
    return len(re.findall(r"\d+|[A-Z][a-z]+|[A-Z]+|[a-z]+", value)) > len(value) / 3.2


def _password(match: Any) -> Iterator[str]:
    if len(value := _text(match[1])) >= 6 and _is_real(value):
        yield value


def _assignment(match: Any) -> Iterator[str]:
    before = match.string[max(match.start() - 40, 0) : match.start()]
    start = NAME_START.search(before)
    assert start
    spelt, joint, value = _text(start[0] + match[1]), match[2], _text(match[3])
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", spelt).lower().strip("_")
    if HARMLESS_NAME.search(name):
        return
    # In an environment file the value is all the rest of the line, and is never an expression.
    in_env = joint == b"=" and spelt.isupper() and not value.endswith((",", ";", ")"))
    if quoted := value[0] in "\"'":
        value = value[1:-1]
    elif not in_env:
        if CODE.match(value) and not _mixed(value[:40]):
            return
        value = _without_surroundings(value, joint)
    if len(value) < 6 or not _is_real(value):
        return
    if PASSWORD_NAME.search(name):
        explicit = joint.strip(b"\"' ") not in (b"", b",") or spelt.startswith("--")
        found = _could_be_password(value, sure=in_env or (quoted and explicit and spelt.isupper()))
        found = found and (explicit or (len(value) >= 8 and _mixed(value)))
    else:
        found = _could_be_key(value, shortest=32 if name in ("key", "sig", "auth") else 16)
    if found:
        yield value.rstrip("\\")


def _without_surroundings(value: str, joint: bytes) -> str:
    """Cuts off the rest of an XML element, a query, a connection string or a sentence."""
    end = "</" if joint == b">" else r"[&;,][A-Za-z_][\w.-]+=|[.,;)\]}]+$"
    return re.split(end, value.lstrip("`")[:8192], maxsplit=1)[0]


def _could_be_password(value: str, sure: bool) -> bool:
    if len(value) > 200:
        return _could_be_key(value, 16)
    if " " in value:
        return sure and bool(re.fullmatch(r"[a-z]+(?: [a-z]+){3,}", value))
    if re.fullmatch(r"[^\W\d]+(?:[-.:/][^\W\d]+)*[:.?]?", value):  # only words
        passphrase = re.fullmatch(r"[a-z]{3,}(?:-[a-z]{3,}){2,}", value) and "pass" not in value
        return sure or bool(passphrase) or (len(value) >= 10 and value.isascii() and _mixed(value))
    return True


def _could_be_key(value: str, shortest: int) -> bool:
    head = value[:200]
    return (
        len(value) >= shortest
        and bool(re.fullmatch(r"[!#-&*+\--:=?-Z^_a-z|~]+", head))
        and len(set(head)) > 6
        and (_is_random(head) or _mixed(re.sub(r"[\W_]", "", head)))
    )


def _private_key(match: Any) -> Iterator[str]:
    """Each line is a secret of its own, so a key keeps its line breaks however they are written."""
    end, in_key = match.end(), False
    for found in KEY_LINE.finditer(match.string, end, end + 20_000):
        if found[2] or found.start() - end > 200:
            return
        if found[1] and (in_key or len(found[1]) >= 40):
            line = found[1].decode()
            if len(line) >= 40 or _is_random(line) or _mixed(line):
                end, in_key = found.end(), True
                yield line

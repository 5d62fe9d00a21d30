"""Whether a reply gives a known answer."""

import math
import re
import unicodedata
from collections.abc import Callable

THINKING = re.compile(r"\A.*</think>|\A\s*<think>.*", re.DOTALL)
WORD = r"[^\W_\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]"
"""A letter or digit of a script that has spaces between its words."""
STARTS, ENDS = rf"(?<!{WORD})(?<!\w_)", rf"(?!{WORD}|_\w)"
AMOUNT = (
    r"(-?)[$€£]?((?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|(?<!\.)\.\d+)(?:/(\d+))?"
)
NUMBER = re.compile(rf"{STARTS}(?<!\w\.){AMOUNT}")
STATED = re.compile(
    rf"(?:answer(?: is)?|\\boxed)[\s:*_({{]{{1,9}}(?>{AMOUNT})(?! ?[-+*/^=x\xd7\xf7] ?[\d($])"
)
"""A number that is called the answer, and does not start a sum."""
FRACTION = re.compile(r"\\[dt]?frac\{(\d+)}\{(\d+)}")
DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
OPTION = re.compile(r"\(?[A-J]\)?")
CHOSEN = (
    re.compile(r"(?i:answer)(?: is)?[\s:*_({]{1,9}([B-H]\b|[AI]\b(?! [a-z]{3})|[a-j]\b(?![ ']))"),
    re.compile(r"(?i:option|choice)(?: is)?[\s:*_({]{1,9}([A-J])\b(?! [a-z]{3})"),
    re.compile(r"\A\W*([a-j])(?:\)|\W*\Z)"),
    re.compile(rf"{STARTS}([A-J]){ENDS}(?!'| [a-z])"),  # not "A dog", nor "I think"
    re.compile(r"\b([A-H]) (?:is|because)\b"),
)
DECORATION = " .,;:!?*_`\"'()[]。"
UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]")


def without_thinking(reply: str) -> str:
    return THINKING.sub("", reply, 1).strip()


def exact(reply: str, answer: str) -> bool:
    """Whether they are equal, apart from case, spacing, and punctuation or emphasis around it."""
    return _plain(reply) == _plain(answer)


def contains(reply: str, answer: str) -> bool:
    """Whether the reply has it: as whole words, in scripts that have spaces between them."""
    wanted = _plain(answer)
    if UNSPACED.search(wanted):
        return wanted in _folded(reply)
    whole = rf"{STARTS}(?<!\d[.,]){re.escape(wanted)}{ENDS}(?![.,]\d)"
    return bool(re.search(whole, _folded(reply)))


def number(reply: str, answer: str) -> bool:
    """Whether both end at the same number. Either may show its working."""
    given, wanted = last_number(reply), last_number(answer)
    return given is not None and wanted is not None and math.isclose(given, wanted, rel_tol=1e-9)


def letter(reply: str, answer: str) -> bool:
    """Compares the option that the reply calls its answer, or else the first that it names."""
    answered, named, *others = (pattern.findall(reply) for pattern in CHOSEN)
    chosen = answered[-1:] + named[-1:] + [option for found in others for option in found]
    return bool(chosen) and chosen[0].lower() == _plain(answer)


def auto(reply: str, answer: str) -> bool:
    if OPTION.fullmatch(answer):
        return letter(reply, answer)
    if NUMBER.fullmatch(answer.rpartition("####")[2].strip().removesuffix("%")):
        return number(reply, answer)
    if DECIMAL_COMMA.fullmatch(answer) and number(reply, answer.replace(",", ".")):
        return True
    return contains(reply, answer)


MATCHES: dict[str, Callable[[str, str], bool]] = {
    match.__name__: match for match in (auto, exact, contains, number, letter)
}


def last_number(text: str) -> float | None:
    """The last number that the text calls its answer, or else the last of all."""
    text = FRACTION.sub(r"\1/\2", _folded(text).replace("\u2212", "-").replace("{,}", ","))
    if not (found := STATED.findall(text) or NUMBER.findall(text)):
        return None
    sign, digits, divisor = found[-1]
    return float(sign + digits.replace(",", "")) / (float(divisor or 1) or math.nan)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _plain(text: str) -> str:
    return _folded(text).strip(DECORATION) or _folded(text)

"""Recognises small talk, by the words in config/words.json.

Those words name no subject. Any other word is a subject, so a turn in unknown words is a request.
"""

import re
from functools import lru_cache
from itertools import pairwise
from unicodedata import normalize

from ...config import shipped

LANGUAGES: list[dict[str, list[str]]] = list(shipped("words.json")["languages"].values())


def _listed(*kinds: str) -> frozenset[str]:
    lines = [line for language in LANGUAGES for kind in kinds for line in language.get(kind, ())]
    return frozenset(" ".join(lines).split())


def _singly(phrases: frozenset[str]) -> frozenset[str]:
    """A phrase of two words is listed with `_` between them."""
    return frozenset(word for phrase in phrases for word in phrase.split("_"))


APPROVALS = _listed("approvals")
ANSWERS = _listed("acknowledgements") | APPROVALS
SOCIAL = _listed("social") | ANSWERS
YOU = _listed("you")
QUESTIONS = _listed("questions")
ASKS = _listed("asks")
BACK = _listed("back")
FILLER = _listed("plain") | YOU | {word for word in SOCIAL if "_" not in word}
SMALL_TALK = _singly(SOCIAL) | FILLER | QUESTIONS | _listed("chat") | {"that", "that's"}
NO_SUBJECT = FILLER | _singly(SOCIAL | BACK) | QUESTIONS | ASKS

UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
IN_UNSPACED = re.compile(f"[{UNSPACED}]")
UNSPACED_WORDS = "|".join(
    sorted(filter(IN_UNSPACED.match, SMALL_TALK | NO_SUBJECT), key=len, reverse=True)
)
LETTER = rf"(?:[^\W_{UNSPACED}]|[\u064b-\u0652\u0900-\u0963\u0e31-\u0e4e])"
WORD = re.compile(
    rf"{LETTER}+(?:['-]{LETTER}+)*"
    rf"|(?=[{UNSPACED}])(?:{UNSPACED_WORDS}|.(?:(?!{UNSPACED_WORDS})[{UNSPACED}])?)"
)
ASCII_WORD = re.compile(r"[a-z0-9]+(?:['-][a-z0-9]+)*")
DRAWN_OUT = re.compile(r"([a-z])\1+\b")
VERSION = re.compile(r"(?<=[a-z])-?\d.*")  # of a model, as in "gpt-4o"
PROPER_NAME = re.compile(r"\b(?:I'm|I am|[Mm]y name is|speak) [A-Z][a-z]+")
CLAUSE_END = re.compile(r"[,.:;!?](?:\s|$)|[\n，。：；！？、]| [-–—] ")

LONGEST_SMALL_TALK = 120


def words_of(text: str) -> list[str]:
    text = normalize("NFC", text).lower().replace("’", "'")
    return (ASCII_WORD if text.isascii() else WORD).findall(text)


def is_small_talk(text: str) -> bool:
    """A greeting, a probe, thanks, an approval, or a question about the assistant itself."""
    return len(text) <= LONGEST_SMALL_TALK and _is_small_talk(text)


@lru_cache(maxsize=1024)  # an opening comes again with every turn
def _is_small_talk(text: str) -> bool:
    words = []
    for word in words_of(PROPER_NAME.sub("hello", text)):
        if word not in SMALL_TALK and not word.isdigit():
            word = DRAWN_OUT.sub(r"\1", VERSION.sub("", word))
            if word not in SMALL_TALK:
                return False
        words.append(word)
    if not words or text.isdigit() or not SOCIAL.isdisjoint(_phrases(words)):
        return True
    if len(words) > 1 and not YOU.isdisjoint(words):
        return True
    return QUESTIONS.isdisjoint(words) and not SOCIAL.isdisjoint(words)  # not "what is a ping?"


def answers(small_talk: str) -> bool:
    """Whether it responds to what was just said, as a greeting does not."""
    words = words_of(small_talk)
    return not ANSWERS.isdisjoint(words + _phrases(words))


def approves(small_talk: str) -> bool:
    """Whether it tells the assistant to do the work, as "go ahead" does and "thanks" does not."""
    words = words_of(small_talk)
    return not APPROVALS.isdisjoint(words + _phrases(words))


def is_follow_up(text: str) -> bool:
    """Whether a turn names too little to be read without those before it, as "shorter" does.

    This is a rough test. It picks the one text for rules, the gate and models that read no
    context. The default model reads the turns themselves.
    """
    if len(text) > LONGEST_SMALL_TALK or "\n" in text:
        return False
    words = words_of(text)
    asks = "my" in words or not (ASKS.isdisjoint(words) and QUESTIONS.isdisjoint(words))
    points_back = not BACK.isdisjoint(words + _phrases(words))
    return _subjects(words) <= (0 if asks else 2) + points_back or is_small_talk(text)


def only_points_back(text: str) -> bool:
    """It names nothing but "it" or "this", as "Can you fix it?" does."""
    words = words_of(text) if len(text) <= LONGEST_SMALL_TALK else []
    return not BACK.isdisjoint(words) and not _subjects(words)


def asks_something(text: str) -> bool:
    """Whether any clause is a question or an order."""
    return "?" in text or any(_lead(words_of(c[:60])) in ASKS for c in CLAUSE_END.split(text))


def _subjects(words: list[str]) -> int:
    return sum(word not in NO_SUBJECT for word in words)


def _lead(words: list[str]) -> str:
    """The first word that says something."""
    return next((word for word in words if word in ASKS or word not in FILLER), "")


def _phrases(words: list[str]) -> list[str]:
    return [f"{first}_{second}" for first, second in pairwise(words)]

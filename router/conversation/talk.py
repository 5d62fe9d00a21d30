"""Tells a request from small talk and from a follow-up, by the words in config/words.json.

Those are the words that name no subject. Any other word is a subject, so a turn that is unlike
anything known counts as a request.
"""

import re
from functools import lru_cache
from itertools import pairwise

from ...config import shipped

LANGUAGES: list[dict[str, list[str]]] = list(shipped("words.json")["languages"].values())


def _listed(*kinds: str) -> frozenset[str]:
    lines = [line for language in LANGUAGES for kind in kinds for line in language.get(kind, ())]
    return frozenset(" ".join(lines).split())


def _singly(phrases: frozenset[str]) -> frozenset[str]:
    """A phrase of two words is listed with `_` between them."""
    return frozenset(word for phrase in phrases for word in phrase.split("_"))


APPROVALS = _listed("approvals")
SOCIAL = _listed("social") | APPROVALS
YOU = _listed("you")
QUESTIONS = _listed("questions")
ASKS = _listed("asks")
EDITS = _listed("edits")
BACK = _listed("back")
PLAIN = _listed("plain")
FILLER = PLAIN | YOU | {word for word in SOCIAL if "_" not in word}
SMALL_TALK = _singly(SOCIAL) | FILLER | QUESTIONS | _listed("chat") | {"that", "that's"}
NO_SUBJECT = FILLER | _singly(SOCIAL | BACK) | _listed("questions", "asks", "edits", "neutral")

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
NOT_A_REFERENCE = re.compile(
    r"\b(?:(?:is|was|does|would|will) it (?:\w+ ){1,2}(?:to|that|for)|time is it|\w+er than"
    r"|(?:this|next|last) (?:week|weekend|month|year|morning|evening|night|summer|winter))\b"
)
COMPLAINT = re.compile(
    r"(?:(?:no|hmm|ok|but|now)\W+)*(?:still\b|same (?:error|problem|issue)|now (?:i get|it )"
    r"|(?:that|it) (?:still|didn't|doesn't|did not|does not|fail|throw|gave|gives|broke))",
    re.IGNORECASE,
)

IDENTIFIER = re.compile(r"\w(?:_\w|\(\)|\.[a-z]{1,4}\b)")
ARITHMETIC = re.compile(r"\d+ ?[*+×÷^] ?\d")
YES_OR_NO = ("is ", "are ", "does ")
NO_OBJECT = (["to"], ["into"], ["in"], ["like"], ["as"])  # as in "translate to French"

LONGEST_SMALL_TALK = 120
LONGEST_FOLLOW_UP = 300


def words_of(text: str) -> list[str]:
    text = text.lower().replace("’", "'")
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


def approves(small_talk: str) -> bool:
    words = words_of(small_talk)
    return not APPROVALS.isdisjoint(words + _phrases(words))


def is_follow_up(text: str) -> bool:
    """Whether a turn holds no request of its own, but leans on those before it."""
    if COMPLAINT.match(text[:100]):
        return True
    if len(text) > LONGEST_FOLLOW_UP or "```" in text or ARITHMETIC.match(text):
        return False
    if is_small_talk(text):
        return True
    if "\n" in text and _subjects(words_of(text.partition("\n")[2])) > 3:  # it brings its material
        return False
    question = text.endswith(("?", "？")) or text.lower().startswith(YES_OR_NO)
    names_code = bool(IDENTIFIER.search(text))
    clauses = list(map(words_of, CLAUSE_END.split(NOT_A_REFERENCE.sub("is", text.lower()))))
    if all(map(_only_names_subjects, clauses)) and sum(map(_subjects, clauses)) > 3:
        return False  # "wedding vows, nerdy, not cringe"
    return not any(_stands_alone(words, question, names_code) for words in clauses)


def only_points_back(text: str) -> bool:
    """It names nothing but "it" or "this", as "Can you fix it?" does."""
    words = words_of(text) if len(text) <= LONGEST_SMALL_TALK else []
    return not BACK.isdisjoint(words) and not _subjects(words)


def asks_something(text: str) -> bool:
    """Whether any clause is a question or an order."""
    return "?" in text or any(_lead(words_of(c[:60])) in ASKS for c in CLAUSE_END.split(text))


def _subjects(words: list[str]) -> int:
    return sum(word not in NO_SUBJECT for word in words)


def _only_names_subjects(words: list[str]) -> bool:
    return all(word not in NO_SUBJECT or word in PLAIN for word in words)


def _stands_alone(words: list[str], question: bool, names_code: bool) -> bool:
    """The less a clause asks outright, the more subjects it must name."""
    subjects = _subjects(words)
    if not subjects or _refers_back(words, subjects):
        return False
    lead = _lead(words)
    after = words[words.index(lead) + 1 :][:1]
    no_object = lead in ASKS and after in NO_OBJECT and QUESTIONS.isdisjoint(words)
    if no_object or (lead, after) == ("make", ["the"]):
        return subjects > 2
    if lead in EDITS:
        return subjects > (1 if names_code or lead in ASKS else 2) or "my" in words
    asks = lead in ASKS or lead in QUESTIONS or words[0] in QUESTIONS or "my" in words
    if IN_UNSPACED.match(words[-1]) or "가" <= words[-1] <= "힣":  # where the verb may come last
        asks = not (ASKS.isdisjoint(words) and QUESTIONS.isdisjoint(words))
    phrase = len(words) > 2 and words[0] not in NO_SUBJECT  # "currency of Vietnam"
    return asks or subjects > (1 if question or phrase else 2)


def _refers_back(words: list[str], subjects: int) -> bool:
    """A word such as "it" or "shorter" comes before any subject is brought up, or ends a few."""
    if subjects <= 2 and not BACK.isdisjoint([words[-1], *_phrases(words)]):
        return True
    if "instead" in words:
        return subjects <= 3
    for position, word in enumerate(words):
        if word in BACK:
            return subjects <= 6 and not (word == "that" and "a" in words[:position])
        if word not in NO_SUBJECT and _lead(words[: position + 1]) != word:  # not an unknown verb
            break
    return False


def _lead(words: list[str]) -> str:
    """The first word that says something."""
    return next((word for word in words if word in ASKS or word not in FILLER), "")


def _phrases(words: list[str]) -> list[str]:
    return [f"{first}_{second}" for first, second in pairwise(words)]

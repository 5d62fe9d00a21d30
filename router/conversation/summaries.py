"""Finds the work in the summary with which an agent replaces a conversation that grew too long."""

import re

from .clients import known
from .talk import asks_something

KNOWN = (*known("summaries"), "<summary>\n")
PREAMBLE_CHARS = 400
ONE_LINE_CHARS = 120
SEARCHED_CHARS = 1 << 15
LONGEST_WORK = 1000  # under the default gate

HINTS = (
    *("summar", "compact", "condens", "compress", "shortened", "recap", "handoff", "摘要"),
    *("were removed", "context checkpoint", "previously in"),
)
SESSION = re.compile(r"\b(?:conversation|session|context|another (?:\w+ )?(?:model|agent))\b")
CHAT = r"(?:conversation|session|chat|history|context|messages|turns|exchanges?|discussion|work)"
EARLIER_CHAT = re.compile(
    rf"\b(?:earlier|previous|prior|older|preceding)(?: \w+){{0,3}} {CHAT}\b"
    rf"|{CHAT} (?:so far|(?:up )?to (?:date|this point)|(?:\w+ ){{1,5}}(?:compacted|condensed"
    r"|compressed|shortened|summari[sz]ed|truncated|too long))"
    rf"|^\W*(?:{CHAT}[ _-](?:summary|compact|checkpoint)|compact(?:ed|ion))"
    rf"|^\W*previously in (?:this|our) {CHAT}"
    r"|context (?:window|limit)|(?:out of|fits? in the) context"
    r"|(?:之前|先前|此前|历史)的?(?:对话|会话)"
)
WITH_A_PERSON = re.compile(
    rf"{CHAT} (?:with|between) (?:my|our|an?|the) (?!user|assistant|agent|model|ai\b)"
)
RECAP = re.compile(
    rf"(?=.*\b(?:we|our|far|progress|{CHAT})\b)"
    r"(?:(?:please|can you|could you|remind me|tell me) )*(?:"
    r"(?:what|where)(?:'s)? (?:\w+ ){0,4}?(?:we|our|been)(?:'ve)?"
    r"|(?:recap|summari[sz]e|sum up|(?:\w+ ){2,4}(?:summary|recap) of)(?= \w))"
    r"(?: (?:our|the|this|what|everything|we|we've|have|did|do|done|been|doing|got|at|leave off"
    rf"|accomplished|achieved|covered|discussed|completed|working on|worked on|progress|{CHAT}))*"
    r"(?: so far| until now| up to now| above)?(?:\W*|,? so (?:that|we) .*)"
    r"|我们(?:到?目前为止|之前|刚才)都?(?:做|完成)了(?:什么|哪些工作)\W*",
    re.IGNORECASE,
)
SECTION = r"\n[ \t#*<>\d.)-]{0,16}+(?:%s)[* ]{0,3}[:：>\n][*:]{0,3}"
GOAL = re.compile(
    SECTION % r"(?:(?:what|the|primary|original|overall|main|initial|current|user'?s?)[ _]){0,3}"
    r"(?:request|goal|objective|task|intent|asked|wants|目标|任务)s?"
    r"(?: (?:and|&) intent| overview| description)?",
    re.IGNORECASE,
)
PROGRESS = re.compile(
    SECTION % r"(?:progress|done|completed|accomplished|work state|files changed)(?: so far)?",
    re.IGNORECASE,
)
NEXT_SECTION = re.compile(r"\n(?:\n(?![ \t-])|#|\d+[.)] |\*\*|(?:- )?[A-Z][\w ]{0,30}:)|</")
ASKED = re.compile(r"\b(?:[Uu]ser|I|You) (?:\w+ )?(?:asked|wants|wanted|requested)\b")


def is_summary(text: str) -> bool:
    """It says that it stands for earlier turns, or is laid out so, and it asks for nothing."""
    if text.startswith(KNOWN):
        return True
    if "\n" not in text and len(text) <= LONGEST_WORK:
        return False
    preamble = text[:PREAMBLE_CHARS].partition("\n\n")[0].lower()
    hinted = any(map(preamble.__contains__, HINTS))
    if hinted and WITH_A_PERSON.search(preamble):
        return False
    if hinted and EARLIER_CHAT.search(preamble):
        return not asks_something(preamble.partition("\n")[0])
    goal = GOAL.search(f"\n{text[: PREAMBLE_CHARS if hinted else ONE_LINE_CHARS]}")
    if not goal or not (PROGRESS.search(text, 0, 4096) or (hinted and SESSION.search(preamble))):
        return False
    last_line = text[-PREAMBLE_CHARS:].rpartition("\n")[2]
    return not asks_something(text[: goal.start()]) and not asks_something(last_line)


def asks_for_recap(text: str) -> bool:
    """Some agents put the summary in the reply to such a question."""
    return len(text) < ONE_LINE_CHARS and bool(RECAP.fullmatch(text))


def states_goal(summary: str) -> bool:
    return bool(GOAL.search(f"\n{summary[:SEARCHED_CHARS]}"))


def work_in(summary: str) -> str:
    """The original request if the summary states it, and otherwise the summary's start."""
    summary = summary[:SEARCHED_CHARS].replace("\r\n", "\n")
    if goal := GOAL.search(f"\n{summary}"):
        rest = summary[goal.end() - 1 :].lstrip()
        section = NEXT_SECTION.split(rest, maxsplit=1)[0].removeprefix("- ").strip()
        first_line = section.partition("\n")[0]
        if work := (first_line if first_line.endswith((".", '"')) else section).strip('" '):
            return work[:LONGEST_WORK]
    if asked := ASKED.search(summary):
        summary = summary[asked.start() :]
    elif is_summary(summary):
        summary = summary.partition("\n")[2].strip() or summary
    return summary[:LONGEST_WORK].strip()

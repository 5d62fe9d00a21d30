"""Tells whether a user's turn starts a new task, or says that the last answer was wrong."""

import re
from typing import Literal

from ..conversation.bodies import listed, text_of
from ..conversation.boilerplate import Cleaner
from ..conversation.talk import is_follow_up
from ..conversation.wrappers import Wrappers
from ..wire import Json
from .steps import TEXT_RESULT, text_in

COMPLAINT_CHARS = 200
COMPLAINT = re.compile(
    r"(?:(?:no|nope|hmm+|ugh|ok(?:ay)?|but|sorry|again|and|wait|actually|well|i think)\W+)*+"
    r"(?:(?:wrong|incorrect|not right|try again)(?:[.,!]|\Z| again| answer)|you're wrong"
    r"|(?:that|this|it|you|(?:your|the) (?:answer|fix|code))(?:'?s| is| was| are)? "
    r"(?:still |also |again |just )?(?:wrong|incorrect|broke|fail(?:s|ed|ing)|crashe[sd]"
    r"|(?:not|(?:is|was|are)n'?t) (?:right|correct|true|working|fixed|it\b|what I)"
    r"|(?:does|did|could|ha(?:s|ve))(?:n'?t| not) (?:work|fix|help|compile|solve|change)"
    r"|(?:did|does|changed) nothing|made (?:it|things) worse|made a mistake)"
    r"|(?:(?:does|did)(?:n'?t| not) work|not working)(?:[.,!]|\Z| either)"
    r"|nope\W*\Z|no (?:change|luck|difference)\b|nothing (?:has )?changed)"
    r"|.{0,12}?(?:还是(?:不对|不行|错|报错)|^不对|^错了|まだ(?:エラー|動|間違|直)|^違います"
    r"|여전히 안|틀렸|sigue (?:sin|fallando|mal)|está (?:mal|errado)|ainda não funciona"
    r"|ist falsch|immer noch (?:nicht|falsch)|toujours (?:pas|faux)"
    r"|c'est faux|вс[её] ещ[её] не|неправильно|неверно)",
    re.IGNORECASE,
)
STILL_WRONG = re.compile(
    r"\bstill (?:\w+ )?(?:wrong|incorrect|broken|fail|crash|hang|not?\b|(?:is|does|do|ca|wo)n'?t"
    r"|get(?:s|ting)?\b|see(?:ing)?\b|happen|there\b|throw|error|return|giv|show|say|missing)"
    r"|\b(?:wrong|incorrect|broken|fail(?:s|ed|ing)|crashe[sd]) again\b|\b(?:error|bug|problem"
    r"|issue) (?:persists|remains|is back)|\b(?:I already|I just) (?:told you|said)"
    r"|\bsame (?:error|problem|issue|failure|exception|result|thing)\b"
    r"(?! (?:for|in|to|with|\w+ing))",
    re.IGNORECASE,
)
"""Says that a fault remains, so it is about the last answer wherever it stands in a turn."""
CONDITION = re.compile(r"\b(?:if|whether|sure|ensure|verify|should|must)\b", re.IGNORECASE)
FROM_AGENT = ("Base directory for this skill", "Attached image", "Stop hook feedback", "System:")
"""How a user turn starts when an agent has added it in the middle of its work."""
QUOTES_USER = re.compile(r"</(?:feedback|user_message)>")

_WRAPPERS = Wrappers()


def kind_of_turn(message: Json) -> Literal["request", "complaint"] | None:
    """None for a follow-up such as "go on", and for a turn that the agent wrote."""
    if not (text := _typed(message)):
        return None
    start = text[:COMPLAINT_CHARS].replace("’", "'")
    remains = STILL_WRONG.search(start)
    if COMPLAINT.match(start) or (remains and not CONDITION.search(start, 0, remains.start())):
        return "complaint"
    return None if is_follow_up(text) else "request"


def _typed(message: Json) -> str:
    """What the user typed in a turn, which is nothing if the agent wrote all of it."""
    parts = listed(message.get("content"))
    if not any(map(text_of, parts)):
        return ""
    if TEXT_RESULT.match(whole := text_in(parts)) and not QUOTES_USER.search(whole):
        return ""
    text = Cleaner(_WRAPPERS, "").typed(parts).text
    return "" if text.startswith(FROM_AGENT) else text

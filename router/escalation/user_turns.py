"""Tells whether a user's turn starts a new task, or says that the last answer was wrong."""

import re
from typing import Literal

from ..conversation.bodies import listed, text_of
from ..conversation.boilerplate import Cleaner
from ..conversation.talk import is_follow_up
from ..conversation.wrappers import Wrappers
from ..wire import Json
from .steps import TEXT_RESULT, text_in

COMPLAINT_CHARS = 120
COMPLAINT = re.compile(
    r"(?:(?:no|nope|hmm+|ugh|ok|but|sorry|again|and)\W+)*+"
    r"(?:(?:wrong|incorrect|not right|try again)(?:[.,!]|\Z| again| answer)|you're wrong"
    r"|(?:that|this|it|you|(?:your|the) (?:answer|fix|code))(?:'?s| is| was| are)? "
    r"(?:still |also |again |just )?(?:wrong|incorrect|broken|fail(?:s|ed|ing)|not (?:right"
    r"|correct|working|fixed|it\b|what I)|(?:does|did)(?:n'?t| not) (?:work|fix|help|compile))"
    r"|(?:(?:does|did)(?:n'?t| not) work|not working)(?:[.,!]|\Z| either)"
    r"|(?:(?:i'?m|i|it'?s|it|that'?s|that|they|(?:the )?(?:tests?|build|error|bug))(?: is| are)? )?"
    r"(?:still (?:wrong|incorrect|broken|fail|crash|not\b|no\b|does(?:n'?t| not)|get|see|happen"
    r"|there|the same|throw|error)|(?:get(?:ting)? |got )?(?:the )?same (?:error|problem|issue)))"
    r"|.{0,12}?(?:还是(?:不对|不行|错|报错)|^不对|^错了|まだ(?:エラー|動|間違|直)|^違います"
    r"|여전히 안|틀렸|sigue (?:sin|fallando|mal)|está (?:mal|errado)|ainda não funciona"
    r"|ist falsch|immer noch (?:nicht|falsch)|toujours (?:pas|faux)"
    r"|c'est faux|вс[её] ещ[её] не|неправильно|неверно)",
    re.IGNORECASE,
)
FROM_AGENT = ("Base directory for this skill", "Attached image", "Stop hook feedback", "System:")
"""How a user turn starts when an agent has added it in the middle of its work."""
QUOTES_USER = re.compile(r"</(?:feedback|user_message)>")

_WRAPPERS = Wrappers()


def kind_of_turn(message: Json) -> Literal["request", "complaint"] | None:
    """None for a follow-up such as "go on", and for a turn that the agent wrote."""
    if not (text := _typed(message)):
        return None
    if COMPLAINT.match(text[:COMPLAINT_CHARS].replace("’", "'")):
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

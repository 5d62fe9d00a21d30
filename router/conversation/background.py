"""Recognises the calls that a client makes by itself about a chat: for a title, tags and so on."""

import re
from enum import Enum, auto
from functools import lru_cache

from .clients import known

KNOWN = known("background")
EDGE_CHARS = 400
QUOTE_CHARS = 4096

LABELS = ("title", "tags", "follow-up question", "search quer", "emoji")
LOOSE_LABELS = ("name", "label", "heading", "headline", "keyword", "topic")
FOREIGN_LABELS = (
    *("标题", "標題", "标签", "简要主题", "タイトル", "タグ", "제목", "заголов", "назван", "теги"),
    *("título", "titulo", "titel", "titre", "titolo", "etiquetas"),
)
HINTS = (*LABELS, *LOOSE_LABELS, "tag ", "titel", "titre", "titol", "titul", "etiquetas")

LABEL = re.compile(rf"\b(?:{'|'.join(LABELS)})")
ORDER = re.compile(
    r"(?:^|[\n.:,]|\bplease|\b(?:is|needs?) to|\byou)\W{0,4}"
    r"(?:(title|tag|name|label) (?:th|our)|are an? (?:\w+ ){0,2}(title) (?:generat|writ)"
    r"|(?:generat|creat|writ|giv|provid|suggest|propos|produc|mak|return|reply|respond|output|pick"
    r"|choos|com|craft|sum|assign|list|extract|analy[sz])\w*(?: (?!and\b|that\b)[^\s.]+){0,12}?"
    rf" ({'|'.join(LABELS + LOOSE_LABELS)}))[^.\n]*"
)
THE_CHAT = re.compile(
    r"\b(?:th(?:is|e)|our|following|above|user's|for) (?:\w+ )?"
    r"(?:chat|conversation|dialog(?:ue)?|thread|session|exchange)s?\b"
    r"(?! (?:app|bot|window|page|list|ui|view|screen|widget|table|room|title|name|id)\b)"
    r"|following request|user's (?:first|opening) (?:message|prompt|request)"
    r"|(?:上述|以上|以下|下面的?|这段|这个|这句|本次|用户的)(?:对话|会话|聊天|话)"
    r"|(?:この|以下の|上記の)(?:会話|チャット)|(?:이|다음) 대화"
    r"|(?:это|следующе)\w+ (?:чат|диалог|бесед)"
    r"|(?:est[ae]|diese[nsmr]?|cette|ce|quest[ao]) (?:convers|chat|unterhaltung|gespräch)"
)
QUOTED_CHAT = re.compile(
    r"<(?:chat|conversation|messages|user>)|\n\W{0,3}(?:user|human|assistant|用户)\W{0,3}[:：]"
    r'|"role": ?"user"'
)
OTHER_JOB = re.compile(
    r"\b(?:function|script|program|code|sql|regex|component|implement|essay|story|article|blog"
    r"|report|poem|minutes|explain|translate|how (?:do|can|to)|why|also|always|at the end"
    r"|in detail|(?:each|every) (?:answer|reply|response|section))\b|summar[^.]* (?:and|then)\b"
    r"|函数|代码|脚本|文章|故事|翻译|función|funktion|fonction|функци|関数"
)


class LabelOrder(Enum):
    """Whether a passage orders a label for a chat."""

    SURELY = auto()
    IF_ONE_IS_QUOTED = auto()


def is_background_call(text: str, next_turn: str = "") -> bool:
    """The order comes at the start, or else in the last lines, below the chat it quotes."""
    passages = [text[:EDGE_CHARS]]
    if "\n" in (tail := text[-EDGE_CHARS:].rstrip()):
        passages += [tail.rpartition(gap)[2] for gap in ("\n\n", "\n") if gap in tail]
    for passage in passages:
        order = _order_in(passage)
        if order is LabelOrder.SURELY or (
            order
            and QUOTED_CHAT.search(f"\n{text[:QUOTE_CHARS]}\n{next_turn[:EDGE_CHARS]}".lower())
        ):
            return passage is passages[0] or not _orders_other_job(passages[0])
    return False


def _orders_other_job(head: str) -> bool:
    return bool(OTHER_JOB.search(_above_quote(head.lower())))


def _above_quote(passage: str) -> str:
    quote = QUOTED_CHAT.search(f"\n{passage}")
    return passage[: quote.start()] if quote else passage


@lru_cache(maxsize=256)  # system prompts repeat
def _order_in(passage: str) -> LabelOrder | None:
    if any(map(passage.__contains__, KNOWN)):
        return LabelOrder.SURELY
    passage = passage.lower()
    if passage.isascii() and not any(map(passage.__contains__, HINTS)):
        return None
    passage = _above_quote(passage)

    if any(map(passage.__contains__, FOREIGN_LABELS)):
        end = len(passage)
    elif order := ORDER.search(passage):
        end = order.end()
        if order[order.lastindex or 0] in LOOSE_LABELS and not THE_CHAT.search(order[0]):
            return None
    elif THE_CHAT.search(passage) and LABEL.search(passage) and not OTHER_JOB.search(passage):
        return LabelOrder.IF_ONE_IS_QUOTED
    else:
        return None
    if OTHER_JOB.search(passage, 0, end):
        return None
    return LabelOrder.SURELY if THE_CHAT.search(passage) else LabelOrder.IF_ONE_IS_QUOTED

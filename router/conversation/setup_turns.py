"""Recognises whole turns that a client makes up, each with a canned reply, to set the scene."""

import re

from .clients import known
from .talk import asks_something

KNOWN_CONTEXT = known("context")
KNOWN_RESTARTS = known("restarts")
LONGEST_REPLY = 200
INTRODUCTION_CHARS = 400

ACKNOWLEDGEMENT = re.compile(
    r"(?:ok(?:ay)?|got it|understood|noted|sure|all ?right|acknowledged|thanks|thank you|will do"
    r"|received|ready|fine|great|i understand|i have (?:read|noted|the)|i won't"
    r"|i(?: will|'ll) (?:not|only|keep|treat|wait)|好的|收到|明白)\b"
    r"(?!.*\blet me (?!know))",
    re.IGNORECASE,
)
WORKSPACE = re.compile(
    r"\b(?:files?|repo(?:sitory)?|folders?|director(?:y|ies)|workspace|code ?base|context"
    r"|project|session|environment|of (?:the|my) code)\b|目录|工作区|仓库",
    re.IGNORECASE,
)
SHARING = re.compile(
    r"\b(?:shar(?:ed?|ing)|added|attached|provided|read-only|editable)\b", re.IGNORECASE
)
OFFER = re.compile(r"\btell me (?:if|which|when)\b", re.IGNORECASE)
SETTING = re.compile(
    r"\b(?:for (?:your )?reference|read-only|(?:working|current) directory|in the directory:|cwd:)",
    re.IGNORECASE,
)
LISTING = re.compile(r"[├└│]|```|\n[ \t*-]{0,16}[\w./-]{1,200}(?:\.\w{1,5}|/):?\r?(?:\n|$)")
RESTART = re.compile(
    r"\b(?:(?:new|different|another) (?:code ?base|project|repo)|end of (?:the )?examples"
    r"|(?:ignore|forget|disregard|set aside) (?:\w+ ){0,3}(?:above|example|files)"
    r"|(?:were|was) (?:only |just )(?:an )?example)",
    re.IGNORECASE,
)


def is_acknowledgement(reply: str) -> bool:
    return len(reply) <= LONGEST_REPLY and bool(ACKNOWLEDGEMENT.match(reply.strip()))


def gives_context(text: str) -> bool:
    """It hands over files or a folder tree, and asks for nothing."""
    if text.startswith(KNOWN_CONTEXT):
        return True
    introduction = text[:INTRODUCTION_CHARS].partition("\n\n")[0].partition("```")[0]
    if not WORKSPACE.search(introduction) or asks_something(OFFER.sub("", introduction)):
        return False
    last_line = text[-INTRODUCTION_CHARS:].rpartition("\n")[2]
    if "\n" not in text:
        return len(text) < INTRODUCTION_CHARS and bool(SHARING.search(text))
    hands_over = LISTING.search(text, 0, 4096) or SETTING.search(introduction)
    return bool(hands_over) and not asks_something(last_line)


def ends_examples(text: str) -> bool:
    """It says that the turns before it were no part of the conversation."""
    if text.startswith(KNOWN_RESTARTS):
        return True
    return (
        len(text) < INTRODUCTION_CHARS and bool(RESTART.search(text)) and not asks_something(text)
    )

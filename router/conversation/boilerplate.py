"""Separates what a user typed from what their client put around it, within one turn."""

import re
from collections import defaultdict
from typing import Any

import msgspec

from .bodies import DOCUMENTS, document_text, kind_of, text_of
from .clients import CLIENTS, known
from .summaries import is_summary
from .talk import is_follow_up
from .wrappers import Wrappers

CANNED = known("parts") + known("compactions")
OPENERS = (*CANNED, "[")
HEADERS = known("headers")
REQUEST_TAGS = known("requests")
QUOTING_TAGS = known("quoted")
REQUEST_TAGS_BESIDE = {
    tag: tuple(client.get("unwrap", ())) for client in CLIENTS for tag in client.get("drop", ())
}
ATTACHMENTS = tuple(f"\n{line}" for line in known("attachments"))
TRAILER = re.compile(
    rf"\n(?:{'|'.join(map(re.escape, known('trailers')))}"
    r"|\n(?i:#+ [\w */-]{0,40}(?:rules|format|reminder)|(?:format )?reminder|remember|to propose)"
    r"(?s:.{0,120}?)(?:SEARCH/REPLACE|(?i:edit block|diffs?\b|file listing|(?:whole|entire|changed)"
    r" file|block must)))"
)
TOOL_RESULT = re.compile(r"\[[a-z_]+(?: [^\n]{0,400})?\] Result:")
RETRIEVED = re.compile(r"<context>\s{0,40}(?=<source\b)")
TO_DO_ADVICE = re.compile(r"to-?do|task.progress|checklist", re.IGNORECASE)

BLOCK_START = re.compile(r"\s*<([A-Za-z]+(?:[_-][A-Za-z]+){0,4})(?: [^<>]{0,200})?>")
BLOCK_END = re.compile(r"</([A-Za-z_-]{1,60})>\s*\Z")
NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
HARNESS_WORDS = frozenset(
    """agent client editor env environment harness hook ide mcp memories memory plugin plugins
    reminder reminders repo runtime sandbox session shell skill skills system terminal tool tools
    turn workspace""".split()  # noqa: SIM905
)
SCENE_WORDS = frozenset(
    """context current date git info instructions layout metadata msg open project rules state
    status structure tabs time tree""".split()  # noqa: SIM905
)
MATERIAL_WORDS = frozenset(
    """brief code contract design document email error feedback letter log logs output query
    question report request script text transcript""".split()  # noqa: SIM905
)

JSON_FENCE = re.compile(r"```(?:json)?\s*+[\[{]")
FENCED_JSON = re.compile(
    r"^([^\n`]{1,100})\n+```(?:json)?\s*+([\[{](?:[^`]++|`(?!``))*+)```\s*", re.MULTILINE
)
ENVELOPE_LABEL = re.compile(
    r"\W*(?:(?!(?:my|our|this|these|here|is|i)\b)\w+\W+){0,4}?"
    r"(?:meta|sender|conversation|message|chat|channel|thread|group|context|envelope|inbound|info"
    r"|details)\w*(?: \w+){0,3}(?: \(.*\))?\W*",
    re.IGNORECASE,
)
ENVELOPE_NOTE = re.compile(r"\((?:untrusted|(?:\w+ )?metadata\b)", re.IGNORECASE)
ENVELOPE_KEY = re.compile(
    r'"(?:(?:message|msg|chat|thread|conversation|user)_?(?:id|type)|sender\w*|channel\w*|from'
    r'|user_?name|display_?name|platform|timestamp)"',
    re.IGNORECASE,
)
TIME_SENT = re.compile(r"\A\[[A-Z][a-z]{2} \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]{0,20}\] (?!.*\n\[)")

EDGE_CHARS = 1 << 14  # how far into a text an envelope or a trailer is looked for
MOST_PARTS = 10_000
MOST_STEPS = 250_000  # for one body, each about the work of one tag
STEPS_PER_PART = 20
CHARS_PER_STEP = 256
READ_CLOSELY = 400  # characters of what the user typed, which cost a step each
MOST_UNKNOWN_BLOCKS = 32


class Typed(msgspec.Struct):
    text: str
    documents: list[str | None]
    """The text of each that is attached, or None where the body does not tell it."""


class Cleaner:
    """Cleans the turns of one body. Once its steps are spent, it leaves texts as they are."""

    def __init__(self, wrappers: Wrappers, system_prompt: str) -> None:
        self.left_out: dict[str, int] = defaultdict(int)
        self._system_tail = system_prompt[-EDGE_CHARS:].rstrip()
        self.spent = False
        self._wrappers = wrappers
        self._steps = MOST_STEPS

    def afford(self, text: str) -> bool:
        if self.spent:
            return False
        tags = text.count("<") if "<" in text else 0  # finding is ten times as fast as counting
        self._steps -= STEPS_PER_PART + len(text) // CHARS_PER_STEP + tags
        self.spent = self._steps < 0
        return not self.spent

    def typed(self, parts: list[Any]) -> Typed:
        texts, documents = [], []
        for part in parts[:MOST_PARTS]:
            if (text := text_of(part)) is not None:
                texts.append(text)
            elif isinstance(part, dict) and kind_of(part) in DOCUMENTS:
                documents.append(document_text(part) if self.afford("") else None)
        if not all(map(self.afford, texts)):
            return Typed(trim("\n".join(texts)), documents)

        if texts and (retrieval := _retrieval(texts[0])):
            passages, request = retrieval
            documents.append(passages)
            texts[0] = self._cut(texts[0], request)
        text = trim(texts[0]) if len(texts) == 1 and _is_plain(texts[0]) else self._in_parts(texts)
        self._steps -= min(len(text), READ_CLOSELY) + text.count("\n", 0, EDGE_CHARS)
        if "\n" in text:
            for line in ATTACHMENTS:
                if (start := text.find(line, 0, EDGE_CHARS)) > 0:
                    documents.append(text[start + len(line) :])
                    text = text[:start]
            text = self._cut(text, self._without_surroundings(text))
        return Typed(trim(TIME_SENT.sub("", text, 1)) if text[:1] == "[" else text, documents)

    def _in_parts(self, texts: list[str]) -> str:
        if texts and TOOL_RESULT.match(texts[0]):
            whole = "\n".join(texts)
            return self._cut(whole, _tagged(whole, QUOTING_TAGS))

        kept: list[str] = []
        request_tags = set(REQUEST_TAGS)
        after_task = False
        for part in texts:
            text, dropped = self._wrappers.remove(part)
            for tag, size in dropped.items():
                self.left_out[f"<{tag}>"] += size
                request_tags.update(REQUEST_TAGS_BESIDE.get(tag, ()))
            head = text[:400].lstrip()
            advises = after_task and (head.startswith("#") or TO_DO_ADVICE.search(head))
            if advises or head.startswith(CANNED):
                self._cut(text, "")
            elif text and not text.isspace():
                kept.append(text)
            if part.startswith("<task>"):
                after_task = True
                if TO_DO_ADVICE.search(part.partition("</task>")[2], 0, 400):
                    request_tags.add("task")

        text = trim("\n".join(kept))
        for part in texts:
            if "</" in part and (inside := _tagged(part, request_tags)):
                request = self._wrappers.remove(inside)[0]
                if request and request in text:  # otherwise it lay in a block that was dropped
                    return self._cut(text, request)
        rest = without_harness_blocks(text)
        if not rest or (rest != text and is_summary(text) and is_follow_up(rest)):
            return text
        return self._cut(text, rest)

    def _without_surroundings(self, text: str) -> str:
        if JSON_FENCE.search(text, 0, EDGE_CHARS):
            text = FENCED_JSON.sub(_unless_envelope, text[:EDGE_CHARS]) + text[EDGE_CHARS:]
        for header in HEADERS:
            if (start := text.rfind(f"\n{header}", -EDGE_CHARS)) >= 0:
                text = text[start + len(header) + 1 :]
            text = text.removeprefix(header)
        if trailer := TRAILER.search(text, max(0, len(text) - EDGE_CHARS)):
            text = text[: trailer.start()]
        return trim(_without_echo(text, self._system_tail))

    def _cut(self, text: str, kept: str) -> str:
        if len(kept) < len(text):
            self.left_out["the client's own text"] += len(text) - len(kept)
        return kept


def _is_plain(text: str) -> bool:
    """The common case: it closes no tag, and starts as no client's own part does."""
    return not ("<" in text and "</" in text) and not text[:400].lstrip().startswith(OPENERS)


def _retrieval(text: str) -> tuple[str, str] | None:
    """The passages and the request, if a chat UI has put both in its retrieval template."""
    if "</context>" not in text or not (start := RETRIEVED.search(text, 0, EDGE_CHARS)):
        return None
    passages, _, below = text[start.end() :].rpartition("</context>")
    request = _tagged(below, ("user_query",)) or below
    return (passages.strip(), request) if passages and trim(request) else None


def trim(text: str) -> str:
    return text.strip().strip("\ufeff\u200b\0").strip()


def without_harness_blocks(text: str, fewest_words: int = 2) -> str:
    """Without the blocks at its ends whose tags are unknown, but named as a harness names them."""
    position = 0
    for _ in range(MOST_UNKNOWN_BLOCKS):
        if not (block := BLOCK_START.match(text, position, position + 400)):
            break
        if not _names_harness(block[1], fewest_words):
            break
        if (end := text.find(closer := f"</{block[1]}>", block.end())) < 0:
            break
        position = end + len(closer)
    end = len(text)
    for _ in range(MOST_UNKNOWN_BLOCKS):
        block = BLOCK_END.search(text, max(position, end - 100), end)
        if not block or not _names_harness(block[1], fewest_words):
            break
        if (start := text.rfind(f"\n<{block[1]}", position, end)) < 0:
            break
        end = start
    return text[position:end].strip()


def _names_harness(tag: str, fewest_words: int) -> bool:
    words = [word.lower() for word in NAME_WORD.findall(tag)]
    if len(words) < fewest_words or MATERIAL_WORDS.intersection(words):
        return False
    return SCENE_WORDS.issuperset(words) or not HARNESS_WORDS.isdisjoint(words)


def _tagged(text: str, names: set[str] | tuple[str, ...]) -> str:
    """What stands in a block of one of these names that starts a line."""
    for name in sorted(names):
        if (end := text.rfind(f"</{name}>")) > 0:
            _, opener, inside = f"\n{text[:end]}".partition(f"\n<{name}>")
            if opener:
                return inside.strip()
    return ""


def _unless_envelope(block: re.Match[str]) -> str:
    """A gateway's block is told from the user's own JSON by its label and its keys."""
    label, fields = block.groups()
    about_message = ENVELOPE_LABEL.fullmatch(label) and ENVELOPE_KEY.search(fields)
    return "" if about_message or ENVELOPE_NOTE.search(label) else block[0]


def _without_echo(text: str, system_prompt: str) -> str:
    """Without last paragraphs that repeat those of the system prompt, as a format reminder does."""
    if len(text) < 80 or not system_prompt.endswith(text[-80:]):
        return text
    start = max(0, len(text) - EDGE_CHARS)
    while (start := text.find("\n\n", start + 1)) > 0:
        if system_prompt.endswith(text[start + 2 :]):
            return text[:start]
    return text

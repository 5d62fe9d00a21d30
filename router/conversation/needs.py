"""What a whole conversation, as it stands on this turn, needs of its target."""

import binascii
import re
from contextlib import suppress
from operator import add
from typing import Any

import msgspec

from ..wire import Json
from .bodies import (
    DOCUMENTS,
    IMAGES,
    declared_media,
    document_text,
    kind_of,
    listed,
    output_asked,
)
from .encoded import media_of
from .pdf import count_pages
from .tokens import SHARES_PER_TOKEN, Scripts, count_shares

TOKENS_PER_ITEM = 4
TOKENS_PER_IMAGE = 768
TOKENS_PER_PAGE = 2048
"""For a page's text and its picture. A document of unknown size counts as one page."""
DOCUMENT_BYTES_PER_TOKEN = 20

TURN_FIELDS = ("messages", "input")
OTHER_FIELDS = ("system", "instructions", "prompt", "suffix", "context")
READ_AS_TEXT = frozenset({"content", "output", "text"})
READ_AS_JSON = frozenset({"input", "arguments", "args", "tools"})
NOT_READ = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "cache_control"}
    | {"signature", "encrypted_content", "input_audio", "audio_url", "video_url"}
)
IMAGE_LISTS = ("images", "multimodal_data")  # Ollama's and llama-server's, beside the text
BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]{256}")

_encode = msgspec.json.Encoder().encode


class ContentCounts(msgspec.Struct, frozen=True):
    """What part of a body holds. The parts' contents add up to that of the whole."""

    shares: Scripts = Scripts()
    """Of its text, in shares of a token."""
    other_tokens: int = 0
    images: int = 0
    tools: bool = False
    compacted: bool = False
    """It begins with a compaction, so the server ignores the turns before it."""

    def __add__(self, later: "ContentCounts") -> "ContentCounts":
        tools = self.tools or later.tools
        if later.compacted:
            return msgspec.structs.replace(later, tools=tools)
        return ContentCounts(
            Scripts(*map(add, self.shares, later.shares)),
            self.other_tokens + later.other_tokens,
            self.images + later.images,
            tools,
            self.compacted,
        )


class Needs(msgspec.Struct):
    tokens: int = 0
    images: bool = False
    tools: bool = False
    output_tokens: int = 0
    """The part of `tokens` that is the ceiling on the reply."""
    scripts: Scripts = Scripts()
    """The part of `tokens` that is text."""
    context: int | None = None
    """The context that it asks Ollama for."""
    may_truncate: bool = False
    """The client lets the server drop what does not fit."""

    @property
    def prompt_tokens(self) -> int:
        return self.tokens - self.output_tokens


def read_needs(body: Json, content: ContentCounts | None = None) -> Needs:
    """`content` is the body's, if that is already known."""
    content = content or read_content(body)
    ceiling = output_asked(body) or 0
    text = -int(-sum(content.shares) // SHARES_PER_TOKEN)
    options = body.get("options")
    context = options.get("num_ctx") if isinstance(options, dict) else None
    return Needs(
        text + content.other_tokens + content.images * TOKENS_PER_IMAGE + ceiling,
        content.images > 0,
        content.tools,
        ceiling,
        Scripts(*[shares / SHARES_PER_TOKEN for shares in content.shares]),
        context if type(context) is int and context > 0 else None,
        body.get("truncation") == "auto",
    )


def read_content(body: Json) -> ContentCounts:
    turns = [item for field in TURN_FIELDS if field in body for item in listed(body[field])]
    tools = listed(body.get("tools")) + listed(body.get("functions"))
    has_tools, start = bool(tools), None
    for position, turn in enumerate(turns):
        if type(turn) is dict:
            has_tools |= turn.get("type") == "additional_tools"
            start = position if _compacts(turn) else start
    items = turns[start:] + [body[field] for field in OTHER_FIELDS if field in body]
    texts = [_encode(loaded).decode()] if (loaded := [*filter(_is_loaded, tools)]) else []
    tokens, images = _walk(items, texts)
    images += len(listed(body.get("images") or None))
    return ContentCounts(count_shares(texts), tokens, images, has_tools, start is not None)


def _walk(items: list[Any], texts: list[str]) -> tuple[int, int]:
    """Adds the items' text to `texts`, and returns their other tokens and their images."""
    tokens = images = 0
    for item in items:  # which grows as it is walked
        if isinstance(item, str):
            if not item.startswith("data:") or not media_of(item):
                texts.append(item)
            elif item.startswith("data:image/"):
                images += 1
        elif isinstance(item, list):
            items += item
        elif not isinstance(item, dict):
            tokens += item is not None  # a token id
        elif "image_url" in item and (pdf := _pdf_in(item["image_url"])):
            items.append({"file_data": pdf})
        elif (kind := kind_of(item)) in IMAGES or "image_url" in item or _holds_image(item):
            images += 1
        elif kind in DOCUMENTS or "file_data" in item:
            if (text := document_text(item)) is None:
                tokens += _document_tokens(item)
            else:
                texts.append(text)
        else:
            tokens += TOKENS_PER_ITEM
            for key, value in item.items():
                if key in READ_AS_TEXT:
                    items.append(value)
                elif key in READ_AS_JSON:
                    texts.append(value if isinstance(value, str) else _encode(value).decode())
                elif key in IMAGE_LISTS:
                    images += len(listed(value or None))
                elif key not in NOT_READ and not _is_base64(value):
                    items.append(value)
    return tokens, images


def _compacts(turn: Json) -> bool:
    """Responses has a compaction item. Messages has a block, empty if compacting failed."""
    if type(blocks := turn.get("content")) is list and blocks and type(blocks[0]) is dict:
        return blocks[0].get("type") == "compaction" and bool(blocks[0].get("content"))
    return turn.get("type") == "compaction"


def _is_loaded(tool: Any) -> bool:
    """A deferred tool enters the context only when the model searches for it."""
    return not (isinstance(tool, dict) and tool.get("defer_loading"))


def _document_tokens(part: Json) -> int:
    """By its pages if they can be counted, and else by its size."""
    source = part.get("source") or part.get("file") or part
    data = source.get("file_data") or source.get("data") if isinstance(source, dict) else None
    content = b""
    if isinstance(data, str):
        with suppress(ValueError):
            content = binascii.a2b_base64(data[data.find(",", 0, 256) + 1 :])
    by_size = max(len(content) // DOCUMENT_BYTES_PER_TOKEN, TOKENS_PER_PAGE)
    return count_pages(content) * TOKENS_PER_PAGE or by_size


def _pdf_in(image: Any) -> str:
    """Gateways take a PDF's data URL where an image's would stand."""
    url = image.get("url") if isinstance(image, dict) else image
    return url if isinstance(url, str) and url.startswith("data:application/pdf") else ""


def _holds_image(item: Json) -> bool:
    return "data" in item and declared_media(item).startswith("image/")


def _is_base64(value: Any) -> bool:
    if isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, str) and len(value) > 256 and bool(BASE64.match(value))

"""What a whole conversation, as it stands on this turn, needs of its target."""

import re
from typing import Any

import msgspec

from ..wire import Json, encode
from .bodies import (
    DOCUMENTS,
    IMAGES,
    declared_media,
    document_bytes,
    document_text,
    kind_of,
    listed,
    output_asked,
)
from .encoded import media_of
from .tokens import estimate_tokens

__all__ = ["Needs", "estimate_tokens", "read_needs"]

TOKENS_PER_ITEM = 4
TOKENS_PER_IMAGE = 768
TOKENS_PER_UNSIZED_DOCUMENT = 2048
DOCUMENT_BYTES_PER_TOKEN = 20  # a PDF page is some 40 KB, and 2,000 tokens with its picture

CONVERSATION = ("system", "instructions", "messages", "input", "prompt", "suffix", "context")
READ_AS_TEXT = frozenset({"content", "output", "text"})
READ_AS_JSON = frozenset({"input", "arguments", "args", "tools"})
NOT_READ = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "cache_control"}
    | {"signature", "encrypted_content", "input_audio", "audio_url", "video_url"}
)
IMAGE_LISTS = ("images", "multimodal_data")  # Ollama's and llama-server's, beside the text
BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]{256}")


class Needs(msgspec.Struct):
    tokens: int = 0
    images: bool = False
    tools: bool = False
    output_tokens: int = 0
    """The part of `tokens` that is the ceiling on the reply."""


def read_needs(body: Json) -> Needs:
    tools = listed(body.get("tools")) + listed(body.get("functions"))
    texts = [encode(tools).decode()] if tools else []
    tokens, images = 0, len(listed(body.get("images") or None))

    items = [item for field in CONVERSATION for item in listed(body.get(field))]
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
                by_size = document_bytes(item) // DOCUMENT_BYTES_PER_TOKEN
                tokens += max(by_size, TOKENS_PER_UNSIZED_DOCUMENT)
            else:
                texts.append(text)
        else:
            tokens += TOKENS_PER_ITEM
            for key, value in item.items():
                if key in READ_AS_TEXT:
                    items.append(value)
                elif key in READ_AS_JSON:
                    texts.append(value if isinstance(value, str) else encode(value).decode())
                elif key in IMAGE_LISTS:
                    images += len(listed(value or None))
                elif key not in NOT_READ and not _is_base64(value):
                    items.append(value)

    ceiling = output_asked(body) or 0
    tokens += estimate_tokens("\n".join(texts)) + images * TOKENS_PER_IMAGE
    return Needs(tokens + ceiling, images > 0, bool(tools), ceiling)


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

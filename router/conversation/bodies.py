"""The parts of a request body, whether OpenAI chat, completions or Responses, Anthropic or Ollama.

The formats are told apart by nothing: each field is read wherever it appears. A field of an
unexpected type is passed over, since the LLM server is the judge of what is a valid body.
"""

from collections.abc import Iterator
from typing import Any

from ..wire import Json
from .encoded import decoded, is_textual, split_data_url
from .rendered import rendered_turns

TEXTS = frozenset({"text", "input_text", "output_text", ""})
IMAGES = frozenset(
    {"image", "image_url", "input_image", "computer_screenshot", "image_generation_call"}
)
DOCUMENTS = frozenset({"document", "file", "input_file"})
OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict")

TURN_FIELDS = ("messages", "input", "prompt")
DATA_FIELDS = ("file_data", "data", "file_id", "file_url", "url")
MEDIA_FIELDS = ("media_type", "mime_type", "mimeType", "format")

Turn = tuple[str, list[Any]]
"""A role and its parts."""


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def kind_of(part: Json) -> str:
    kind = part.get("type")
    return kind if isinstance(kind, str) else ""


def turns(body: Json, backwards: bool = False) -> Iterator[Turn]:
    """Each turn, in order or from the last."""
    step = -1 if backwards else 1
    for field in TURN_FIELDS[::step]:
        if (value := body.get(field)) is None:
            continue
        loose = []
        for item in listed(value)[::step]:
            if isinstance(item, str):
                yield from text_turns(item)[::step]
            elif not isinstance(item, dict):
                break  # token ids
            elif isinstance(role := item.get("role"), str):
                yield role.lower(), listed(item.get("content"))
            elif isinstance(prompt := item.get("prompt_string"), str):  # llama-server's, with media
                yield from text_turns(prompt)[::step]
            elif "text" in item or (item and kind_of(item) in DOCUMENTS):
                loose.append(item)
        if loose:
            yield "user", loose[::step]


def text_turns(text: str) -> list[Turn]:
    """A bare text is one user turn, unless it is a whole chat that a template has rendered."""
    return rendered_turns(text) or [("user", [text])]


def text_of(part: Any) -> str | None:
    if isinstance(part, dict) and kind_of(part) in TEXTS:
        part = part.get("text")
    return part if isinstance(part, str) else None


def joined_text(parts: list[Any]) -> str:
    return "\n".join(filter(None, map(text_of, parts)))


def document_text(part: Json) -> str | None:
    """An attached document's text, or None if it is binary or kept elsewhere."""
    source = _source(part)
    if kind_of(source) == "text" and isinstance(data := source.get("data"), str):
        return data
    if kind_of(source) == "content":
        return joined_text(listed(source.get("content")))
    media, data = _payload(source)
    return decoded(data) if data and is_textual(media) else None


def document_data(part: Json) -> str:
    """An attached document as it was sent, or else its id or address."""
    source = _source(part)
    return next((data for field in DATA_FIELDS if isinstance(data := source.get(field), str)), "")


def declared_media(holder: Json) -> str:
    """The media type that an object gives for the base64 in it."""
    return next((m for field in MEDIA_FIELDS if isinstance(m := holder.get(field), str)), "")


def output_asked(body: Json) -> int | None:
    """The most tokens that the request lets the model write."""
    limits = [body.get(field) for field in OUTPUT_LIMITS]
    if isinstance(options := body.get("options"), dict):
        limits.append(options.get("num_predict"))
    return next((int(n) for n in limits if type(n) in (int, float) and n and n > 0), None)


def _source(part: Json) -> Json:
    source = part.get("source") or part.get("file") or part
    return source if isinstance(source, dict) else {}


def _payload(source: Json) -> tuple[str, str]:
    """A document's media type and base64, either of which may be empty."""
    media, data = source.get("media_type"), source.get("file_data") or source.get("data")
    if not isinstance(data, str):
        return "", ""
    return split_data_url(data) if data.startswith("data:") else (str(media or ""), data)

"""Sorts all that a request body holds by what can be done with it. This works for every API."""

import json
import re
from typing import Any

import msgspec

from ..apis import TRANSLATED
from ..conversation.encoded import decoded, is_textual, split_data_url
from ..wire import Json, decode
from ..wire.framing import repair

SHORTEST_BLOB = 128
"""Shorter base64 is searched like any text, whatever it is said to be."""

# Nearly every key of a conversation is one of these, and they need no closer look.
ORDINARY_KEYS = frozenset(
    {"role", "content", "type", "text", "id", "name", "function", "arguments", "tool_calls"}
    | {"tool_call_id", "tool_use_id", "call_id", "input", "output", "parts", "description"}
    | {"model", "messages", "stream", "max_tokens", "cache_control", "is_error", "status"}
)
SIGNATURE_KEYS = ("signature", "encrypted_content", "thoughtSignature", "thought_signature")
BASE64_KEYS = frozenset({"data", "file_data", "blob", "bytes", "result"})
MEDIA_KEYS = ("media_type", "mime_type", "mimeType", "format")
PICTURES_AND_SOUNDS = ("image/", "audio/", "video/", "wav", "mp3", "pcm", "flac", "ogg", "opus")
PICTURE_MAGIC = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")  # PNG, JPEG, GIF and WebP, in base64
BASE64 = re.compile(r"[A-Za-z0-9_+/=-]*+")
CONTROL = re.compile(r"[\0-\x08\x0e-\x1a\ufffd]")

_encode = msgspec.json.Encoder().encode


def is_signed_reasoning(block: Json) -> bool:
    kind = block.get("type")
    if kind in ("redacted_thinking", "reasoning.encrypted"):
        return True
    is_reasoning = kind in ("thinking", "reasoning", "reasoning.text", "compaction")
    return (is_reasoning or block.get("thought") is True) and any(
        block.get(key) and block[key] != TRANSLATED for key in SIGNATURE_KEYS
    )


class Contents:
    """Every key and string of a JSON value, apart from pictures, sound and ciphertext."""

    def __init__(self, raw: bytes, value: Any = None) -> None:
        self.text: list[str] = []
        self.signed: list[str] = []
        """The strings of signed reasoning, which must not be changed."""
        self.signatures: list[str] = []
        """Its signatures and ciphertext, which are not searched."""
        self.encoded: list[str] = []
        """Documents, decoded from base64."""
        self.joined: list[str] = []
        """Neighbouring text parts, put together as a server may do."""
        self.unreadable: set[str] = set()
        """A phrase for each kind of thing that cannot be searched."""
        self._signed_values: list[Any] = []
        value = _with_repeated_keys(raw, decode(raw, counted=False) if value is None else value)
        self._walk([value], self.text)
        if self._signed_values:
            self._walk(self._signed_values, self.signed)
        if type(value) is dict:
            self._check_top_level(value)

    def _walk(self, root: list[Any], strings: list[str]) -> None:
        holders: list[Any] = [root]
        for values in holders:  # The list grows as it is walked.
            if type(values) is dict:
                if ORDINARY_KEYS.issuperset(values):
                    values = values.values()
                else:
                    values = self._open(values, strings)
            elif len(values) > 1:
                self._join_parts(values)
            for value in values:
                if type(value) is str:
                    strings.append(value)
                elif value and (type(value) is dict or type(value) is list):
                    holders.append(value)

    def _open(self, holder: Json, strings: list[str]) -> list[Any]:
        """Deals with what is special in an object, and returns the values that are left to walk."""
        strings += holder
        self._check_references(holder)
        signed, values = is_signed_reasoning(holder), []
        for key, value in holder.items():
            if type(value) is not str:
                if key == "images" and type(value) is list:
                    value = [item for item in value if not _is_picture(item)]
            elif value.startswith("data:"):
                media, data = split_data_url(value)
                if data and self._open_base64(data, media, "file_data"):
                    continue
            elif key in SIGNATURE_KEYS or (signed and key == "data"):
                if (signed or key.startswith("thought")) and _is_blob(value):
                    self.signatures.append(value)
                    continue
            elif key in BASE64_KEYS:
                media = next((m for k in MEDIA_KEYS if type(m := holder.get(k)) is str), "")
                if self._open_base64(value, media, key):
                    continue
            elif key not in ORDINARY_KEYS and not signed and _is_one_value(value):
                quote = "'" if '"' in value else '"'  # The key may say that the value is a secret.
                strings.append(f"{key[-100:]}: {quote}{value}{quote}")
            values.append(value)
        if signed and strings is not self.signed:
            self._signed_values += values
            return []
        return values

    def _open_base64(self, data: str, media: str, key: str) -> bool:
        """Reads what may be a file. Returns whether the base64 itself need not be searched."""
        head = decoded(data[:512]) or ""
        is_pdf = head.startswith("%PDF")
        if len(CONTROL.findall(head)) <= len(head) // 8 and not is_pdf:
            document = decoded(data)
            self.encoded.append(document or "")
            return document is not None and _is_blob(data)
        if media.startswith(PICTURES_AND_SOUNDS) and not is_textual(media) and not is_pdf:
            return _is_blob(data)
        if _is_picture(data):
            return True
        if is_pdf or "/" in media or key == "file_data":
            self.unreadable.add("a PDF" if is_pdf else "a binary document")
            self.encoded.append(decoded(data) or "")
            return _is_blob(data)
        return False

    def _check_references(self, holder: Json) -> None:
        kind = holder.get("type")
        source = holder.get("file") or holder.get("source") or holder
        if kind in ("file", "input_file", "document", "container_upload") and type(source) is dict:
            # Anthropic's source of a picture is {"type": "file"} too, and it has no "file" in it.
            bare_source = kind == "file" and source is holder
            if not bare_source and any(map(source.get, ("file_id", "file_url", "url"))):
                self.unreadable.add("a file that is stored elsewhere")
        elif holder.get("fileUri") or holder.get("file_uri"):
            media = holder.get("mimeType") or holder.get("mime_type")
            if not str(media).startswith(PICTURES_AND_SOUNDS):
                self.unreadable.add("a file that is stored elsewhere")

    def _check_top_level(self, body: Json) -> None:
        if ORDINARY_KEYS.issuperset(body) and "input" not in body:
            return
        for key in ("prompt", "input", "context", "input_prefix", "input_suffix"):
            if type(items := body.get(key)) is list and any(map(_is_tokens, items)):
                self.unreadable.add("token ids")
        if body.get("prompt_embeds"):
            self.unreadable.add("embeddings")
        if body.get("cachedContent") or body.get("cached_content"):
            self.unreadable.add("cached content")

    def _join_parts(self, parts: list[Any]) -> None:
        first = parts[0]
        if type(first) is dict and "role" in first:
            return
        values = [part.get("text") for part in parts if type(part) is dict]
        if len(texts := [text for text in values if type(text) is str]) > 1:
            ends = [t if len(t) < 600 else f"{t[:256]}\0{t[-256:]}" for t in texts]
            self.joined += ("".join(ends), "\n".join(ends))


def _is_one_value(text: str) -> bool:
    return 5 < len(text) < 4096 and "\n" not in text


def _is_blob(value: str) -> bool:
    return len(value) >= SHORTEST_BLOB and BASE64.fullmatch(value) is not None


def _is_picture(value: Any) -> bool:
    return type(value) is str and value.startswith(PICTURE_MAGIC) and _is_blob(value)


def _is_tokens(item: Any) -> bool:
    return type(item) is int or (type(item) is list and int in map(type, item))


def _with_repeated_keys(raw: bytes, value: Any) -> Any:
    """Gives decoded JSON back the earlier values of a repeated key, which a server may read."""
    # A value that was dropped takes its key's quotes with it. Counting is far quicker than `json`.
    again = _encode(value)
    if again == raw or (again.count(b'"') == raw.count(b'"') and b"\\u0022" not in raw):
        return value
    return json.loads(repair(raw), object_pairs_hook=_keep_repeats, parse_int=len)


def _keep_repeats(pairs: list[tuple[str, Any]]) -> Json:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        fields["\0"] = [{key: value} for key, value in pairs if fields[key] is not value] + [
            fields.get("\0")
        ]
    return fields

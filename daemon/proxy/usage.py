"""Reads a reply's id, usage and signatures as it passes, streamed or not. It changes nothing."""

import re
from contextlib import suppress
from typing import Annotated

import msgspec

from ...router.conversation.affinity_keys import signatures
from ...router.wire import Lines
from ..targets.client import STREAMS

MOST_HELD_BYTES = 8 << 20
END_BYTES = 512
ID = re.compile(rb'"id"\s*:\s*"([^"\\]+)"')

Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 40)] | None


class Usage(msgspec.Struct):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    input_tokens: Count = None
    output_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_read_input_tokens: Count = None


class Timings(msgspec.Struct):
    """llama-server's, which come even when usage is not asked for."""

    cache_n: Count = None
    prompt_n: Count = None
    predicted_n: Count = None


class Message(msgspec.Struct):
    id: str | int | None = None
    usage: Usage | None = None


class Event(Message):
    response: Message | str | None = None  # Ollama's is the text
    message: Message | str | None = None
    timings: Timings | None = None
    prompt_eval_count: Count = None
    eval_count: Count = None


_decode = msgspec.json.Decoder(Event, strict=False).decode
_decode_usage = msgspec.json.Decoder(Usage, strict=False).decode


class Tap:
    def __init__(self, content_type: str, *, wants_id: bool) -> None:
        self.id: str | None = None
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.signatures: list[bytes] = []
        self._wants_id = wants_id
        self._lines = Lines(MOST_HELD_BYTES) if content_type in STREAMS else None
        self._held = bytearray()
        self._whole = True

    def feed(self, chunk: bytes, *, last: bool) -> None:
        if self._lines:
            for line in self._lines.feed(chunk) + (self._lines.close() if last else []):
                if line:
                    self._read(line.removeprefix(b"data:"))
            return
        self._held += chunk
        if len(self._held) > MOST_HELD_BYTES:
            if self._whole and self._wants_id and (found := ID.search(self._held, 0, END_BYTES)):
                self.id = found[1].decode(errors="replace")
            del self._held[:-END_BYTES]
            self._whole = False
        if last and self._held:
            data, self._held = bytes(self._held), bytearray()
            self._read(data) if self._whole else self._read_tail(data)

    def _read(self, data: bytes) -> None:
        self.signatures += signatures(data)
        seeks_id = self._wants_id and self.id is None
        if not (seeks_id or b"_tokens" in data or b"eval_count" in data or b"timings" in data):
            return
        try:
            event = _decode(data)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            return
        inner = next((x for x in (event.response, event.message) if isinstance(x, Message)), None)
        issued = inner.id if inner else None if self._lines else event.id
        if seeks_id and isinstance(issued, str):
            self.id = issued
        self._count(event.prompt_eval_count, event.eval_count)
        if (timings := event.timings) and timings.prompt_n is not None:
            self._count((timings.cache_n or 0) + timings.prompt_n, timings.predicted_n)
        if usage := event.usage or (inner and inner.usage):
            self._count_usage(usage)

    def _read_tail(self, data: bytes) -> None:
        """Of a reply too large to hold, such as many embeddings, whose usage comes last."""
        rest = data.rpartition(b'"usage"')[2]
        with suppress(ValueError, msgspec.MsgspecError):
            self._count_usage(_decode_usage(rest[rest.index(b"{") : rest.index(b"}") + 1]))

    def _count_usage(self, usage: Usage) -> None:
        if usage.completion_tokens is usage.output_tokens is None:  # a reranker's
            self._count(usage.total_tokens, None)
        self._count(usage.prompt_tokens, usage.completion_tokens)
        cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        fresh = usage.input_tokens  # Anthropic counts the cached ones apart
        self._count(None if fresh is None else fresh + cached, usage.output_tokens)

    def _count(self, input_tokens: int | None, output_tokens: int | None) -> None:
        if input_tokens is not None:  # a last event may give 0 for what the first has counted
            self.input_tokens = input_tokens or self.input_tokens or 0
        if output_tokens is not None:
            self.output_tokens = output_tokens

"""Writes a reply in the client's API, from the deltas of a reply in another."""

import re
from collections import Counter
from hashlib import blake2b
from typing import Any, Literal

import msgspec

from ...wire import Json, RequestError, decode
from ..api import Endpoint
from ..deltas import CallPart, Reasoning, StopReason, Text, Usage

MAX_REPLY_CHARS = 32 << 20
MAX_BLOCKS = 4096
_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


def malformed(cause: str) -> RequestError:
    return RequestError("unavailable", f"the target's reply cannot be translated: {cause}")


class Recipient(msgspec.Struct):
    """What writing the reply needs of the request, which is too large to keep during a stream."""

    endpoint: Endpoint
    streamed: bool
    id: str
    model: str
    created: float
    wants_usage: bool
    hides_reasoning: bool
    tools: dict[str, Json]
    """How the client declared each tool, by the name that the target was given."""
    call_ids: set[str | None]


class Nesting(msgspec.Struct):
    """Finds the end of a JSON object that arrives in pieces."""

    depth: int = 0
    in_string: bool = False
    escape: str = ""

    def ends_with(self, piece: str) -> bool:
        marks = _STRUCTURE.findall(self.escape + piece)
        self.escape = "\\" if marks[-1:] == ["\\"] else ""
        for mark in marks:
            if mark == '"':
                self.in_string = not self.in_string
            elif not self.in_string:
                self.depth += (mark == "{") - (mark == "}")
        return not (self.depth or self.in_string) and marks[-1:] == ["}"]


class OutputBlock(msgspec.Struct):
    """A run of text or reasoning, or one tool call."""

    index: int
    kind: Literal["text", "reasoning", "call"]
    id: str = ""
    declared: Json = {}
    """A call's tool, as the client declared it."""
    pieces: list[str] = []
    is_open: bool = True
    nesting: Nesting = msgspec.field(default_factory=Nesting)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def name(self) -> str:
        return str(self.declared["name"])

    def arguments(self) -> Json | None:
        """A call's, or None if they are not a JSON object."""
        return json_object(self.text)


def json_object(text: str) -> Json | None:
    try:
        value = decode(text.encode()) if text.strip() else {}
    except RequestError:
        return None
    return value if isinstance(value, dict) else None


class ReplyWriter:
    """Groups deltas into blocks. A subclass gives its API's events for each step of a stream,
    and its whole reply for the finished blocks."""

    valid_id = re.compile(".+")
    """The ids of calls that the client's own provider would accept, if the conversation moved."""

    def __init__(self, client: Recipient) -> None:
        self.client = client
        self.blocks: list[OutputBlock] = []
        self._tools = _by_name(client.tools)
        self._used_ids = set(client.call_ids)
        self._calls: list[OutputBlock] = []
        self._spaces: list[str] = []
        self._size = 0

    def begin(self) -> bytes:
        return b""

    def open(self, block: OutputBlock) -> bytes:
        return b""

    def extend(self, block: OutputBlock, piece: str) -> bytes:
        raise NotImplementedError

    def close(self, block: OutputBlock) -> bytes:
        return b""

    def end(self, stop: StopReason, usage: Usage) -> bytes:
        raise NotImplementedError

    def whole(self, stop: StopReason, usage: Usage) -> Any:
        raise NotImplementedError

    def write(self, delta: Text | Reasoning | CallPart) -> bytes:
        piece = delta.arguments if isinstance(delta, CallPart) else delta.text
        self._size += len(piece)
        if self._size > MAX_REPLY_CHARS:
            raise malformed("it is too long")
        last, events = self.blocks[-1] if self.blocks else None, b""
        if isinstance(delta, CallPart):
            if delta.name:
                events = self._start(self._new_call(delta))
            block = self._calls[delta.index or 0]
            if not block.is_open:
                if piece.strip():
                    raise malformed("a tool call goes on after its arguments have ended")
                return b""
        else:
            kind: Literal["text", "reasoning"] = "text" if isinstance(delta, Text) else "reasoning"
            if last and last.kind == kind and last.is_open:
                block = last
            elif piece.isspace():  # Anthropic refuses a history with a block that is only this
                self._spaces.append(piece)
                return b""
            else:
                block, piece = OutputBlock(len(self.blocks), kind), "".join([*self._spaces, piece])
                events = self._start(block)
        if not piece:
            return events
        block.pieces.append(piece)
        events += self.extend(block, piece)
        ended = block.kind == "call" and block.nesting.ends_with(piece)
        return events + self._close(block) if ended else events

    def close_all(self) -> bytes:
        return b"".join([self._close(block) for block in self.blocks if block.is_open])

    def joined(self, kind: str) -> str:
        return "".join([block.text for block in self.blocks if block.kind == kind])

    def usable_calls(self, stop: StopReason) -> list[OutputBlock]:
        """For an API that gives arguments as an object. A call that was cut short is left out."""
        usable = [block for block in self._calls if block.arguments() is not None]
        if len(usable) < len(self._calls) and stop != "length":
            raise malformed("the arguments of a tool call are not a JSON object")
        return usable

    def _new_call(self, part: CallPart) -> OutputBlock:
        fresh = self.valid_id.fullmatch(part.id) and part.id not in self._used_ids
        call_id = part.id if fresh else self._new_id()
        self._used_ids.add(call_id)
        tool = self._tools.get(part.name) or {"name": part.name}
        self._calls.append(OutputBlock(len(self.blocks), "call", call_id, tool))
        return self._calls[-1]

    def _new_id(self) -> str:
        """Nine letters and digits, as Mistral's templates demand."""
        return blake2b(f"{self.client.id} {len(self._calls)}".encode()).hexdigest()[:9]

    def _start(self, block: OutputBlock) -> bytes:
        """A call stays open until its arguments end, since parallel calls may be interleaved."""
        if len(self.blocks) == MAX_BLOCKS:
            raise malformed(f"it has over {MAX_BLOCKS} parts")
        last = self.blocks[-1] if self.blocks else None
        events = self._close(last) if last and last.is_open and last.kind != "call" else b""
        self._spaces.clear()
        self.blocks.append(block)
        return events + self.open(block)

    def _close(self, block: OutputBlock) -> bytes:
        block.is_open = False
        return self.close(block)


def _by_name(tools: dict[str, Json]) -> dict[str, Json]:
    """A model may call a tool by the name that the client's prompt gives it, if no other has it."""
    uses = Counter(tool["name"] for tool in tools.values())
    return {tool["name"]: tool for tool in tools.values() if uses[tool["name"]] == 1} | tools

"""Pairs each tool call in a conversation with its result, whichever API or agent wrote them."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any
from zlib import crc32

import msgspec

from ..conversation.bodies import joined_text, listed, text_of
from ..wire import Json

TEXT_RESULT = re.compile(
    r"\s*+(?:\[\w+(?: [^\n]{0,400})?\] Result:|<returncode>|\[ERROR\]|Format error"
    r"|[<\[]?(?:observation|(?:tool|function|command|execution|(?:new )?terminal)[ _-]"
    r"(?:results?|response|output))\b[^\n:>]{0,200}[\n:>\]]|exit ?code: |Traceback \(most"
    r"|=+ test session starts|I ran this command:|# Fix any errors below|# \d+ SEARCH/REPLACE)",
    re.IGNORECASE,
)
"""How a user turn starts when an agent without tool calling has put a result in it."""
TEXT_CALL = re.compile(r"^(?:```|<(?!think)(\w+)[ >=]|Action: ?(\w*))", re.MULTILINE)
TEXT_COMMAND = re.compile(r"(?:```(?:\w*sh|\w*bash\w*)\n|<command>)([^`<]*)")
TRAILING_STATE = "<environment_details>"
COMMENTS = frozenset({"description", "explanation", "justification", "task_progress"})
"""Arguments in which a model explains a call. It may reword them while repeating the call."""

Call = tuple[Any, Any]
"""A tool's name and its arguments, which are None if they should be JSON and are not."""

_decode = msgspec.json.Decoder().decode


class ToolStep(msgspec.Struct, gc=False):
    turn: int
    """How many times the model has answered results. Parallel calls share a turn."""
    call: Call
    output: str
    is_error: bool = False
    """Whether the client marked the result as an error."""

    @property
    def command(self) -> str:
        """The shell command that the call ran, if it ran one."""
        arguments = self.call[1]
        if type(arguments) is not dict or "path" in arguments:  # an editor's `command` is a verb
            return ""
        command = arguments.get("command") or arguments.get("cmd") or ""
        if type(command) is list:
            command = command[-1] if "-lc" in command else " ".join(map(str, command))
        return command if type(command) is str else ""


def text_in(content: Any) -> str:
    if type(content) is str:
        return content
    return joined_text(listed(content))


class StepReader:
    """Takes a conversation's messages in order, and gives each step once its result has come."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[object, Call] = OrderedDict()
        self._turn, self._answered = 0, False
        self._reply: Any = None
        """What the model last said, unless a result has followed it."""

    def read(self, message: Json) -> Iterator[ToolStep]:
        role, content, waiting = message.get("role"), message.get("content"), self._waiting
        if role == "assistant":
            self._reply = content
        for is_call, call_id, value in _calls_and_results(message, role, content):
            call_id = call_id if type(call_id) is str else None
            if is_call:
                if self._answered:
                    waiting.clear()
                    self._turn, self._answered = self._turn + 1, False
                waiting[call_id or len(waiting)] = value
            elif waiting:  # Ollama and Gemini may give no ids, and then order pairs them
                call = waiting.pop(call_id, None) or waiting.popitem(last=False)[1]
                self._answered, self._reply = True, None
                yield ToolStep(self._turn, call, *value)
        if role == "user" and self._reply and TEXT_RESULT.match(text := text_in(content)):
            call = _text_call(text_in(self._reply))
            self._turn, self._reply = self._turn + 1, None
            yield ToolStep(self._turn, call, text.partition(TRAILING_STATE)[0])


def _calls_and_results(message: Json, role: Any, content: Any) -> list[tuple[bool, Any, Any]]:
    """For each: whether it is a call, its id, and the call or the output with its error flag."""
    if role in ("tool", "function"):
        return [(False, message.get("tool_call_id"), _result(content))]
    if role is None:
        return _responses_item(message)
    found: list[tuple[bool, Any, Any]] = []
    for part in content if type(content) is list else ():
        kind = part.get("type") if type(part) is dict else None
        if kind == "tool_use":
            found.append((True, part.get("id"), _call(part.get("name"), part.get("input"))))
        elif kind == "tool_result":
            result = _result(part.get("content"), bool(part.get("is_error")))
            found.append((False, part.get("tool_use_id"), result))
    for call in listed(message.get("tool_calls") or message.get("function_call")):
        if type(call) is dict and type(tool := call.get("function", call)) is dict:
            arguments = tool.get("arguments", call.get("custom"))
            found.append((True, call.get("id"), _call(tool.get("name"), arguments)))
    return found


def _responses_item(item: Json) -> list[tuple[bool, Any, Any]]:
    kind, call_id = str(item.get("type")), item.get("call_id")
    if kind.endswith("_call_output"):
        return [(False, call_id, _result(item.get("output")))]
    if kind == "function_call":
        return [(True, call_id, _call(item.get("name"), item.get("arguments")))]
    if kind.endswith("_call") and call_id:  # a free-form or built-in tool
        arguments = item.get("input") or item.get("action") or item.get("operation") or ""
        return [(True, call_id, (item.get("name", kind), arguments))]
    return []


def _call(name: Any, arguments: Any) -> Call:
    if arguments and type(arguments) is str:
        try:
            arguments = _decode(arguments)
        except (ValueError, RecursionError, msgspec.DecodeError):
            return name, None
    if type(arguments) is dict and not COMMENTS.isdisjoint(arguments):
        arguments = {k: v for k, v in arguments.items() if k not in COMMENTS} or arguments
    return name, arguments or {}


def _result(content: Any, is_error: bool = False) -> tuple[str, bool]:
    """A screenshot beside the text makes a result new. One with no text is compared as JSON."""
    if type(content) is str or not content:
        return content or "", is_error
    if not (text := text_in(content)):
        return msgspec.json.encode(content).decode(), is_error
    others = [part for part in listed(content) if not text_of(part)]
    return f"{text}\n{crc32(msgspec.json.encode(others))}" if others else text, is_error


def _text_call(reply: str) -> Call:
    """A call written in a reply, without the thoughts before it."""
    found = TEXT_CALL.search(reply)
    name, start = (found[1] or found[2] or "", found.start()) if found else ("", 0)
    command = TEXT_COMMAND.search(reply, start)
    return name, {"command": command[1].strip()} if command else reply[start:]

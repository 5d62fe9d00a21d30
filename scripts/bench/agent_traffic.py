"""Request bodies like a coding agent's, whose tool results are slices of Python's own library."""

import json
import random
import sysconfig
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

RESULT_CHARS = 1900
PASSWORD = uuid.uuid5(uuid.NAMESPACE_DNS, "db").hex
TOOLS = ("read_file", "edit_file", "run_command", "search_files")
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


@cache
def _source() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text("utf-8") for file in files)


@cache
def _step(number: int, api: str) -> str:
    """A call and its result. The second step reads a file that holds a password."""
    start = random.Random(number).randrange(len(_source()) - RESULT_CHARS)
    result, name = _source()[start : start + RESULT_CHARS], f"call_{number}"
    if number == 1:
        result = f"DATABASE_URL=postgres://app:{PASSWORD}@db/app\n{result}"
    arguments = {"path": f"src/module_{number}.py"}
    if api == "messages":
        use = {"type": "tool_use", "id": name, "name": "read_file", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": name, "content": result}
        turns: Any = {"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}
    else:
        function = {"name": "read_file", "arguments": json.dumps(arguments)}
        call = {"id": name, "type": "function", "function": function}
        turns = (
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": name, "content": result},
        )
    return json.dumps(turns, separators=(",", ":"))[1:-1]


def conversation(first_step: int, api: str = "chat") -> Iterator[bytes]:
    """The steps of one conversation, which begins as no other does."""
    system = (
        f"You are a coding agent in the workspace /home/{uuid.uuid4().hex}. " + _source()[:4000]
    )
    tools: list[Any] = [{"name": name, "description": name.replace("_", " ")} for name in TOOLS]
    task = f"Fix the failing test in the billing module, for ticket {uuid.uuid4().int % 10**6}."
    turns = [{"role": "user", "content": task}]
    if api == "messages":
        head = {"model": "auto", "max_tokens": 999, "system": system}
        tools = [tool | {"input_schema": SCHEMA} for tool in tools]
    else:
        head, turns = {"model": "auto"}, [{"role": "system", "content": system}, *turns]
        tools = [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in tools]
    history = [json.dumps(head | {"messages": turns})[:-2]]
    for number in range(first_step + 1000):
        history.append(_step(number, api))
        if number >= first_step - 1:
            yield f'{",".join(history)}],"tools":{json.dumps(tools)}}}'.encode()


def chat_turn() -> bytes:
    texts = "Suggest a name for a grey cat.", "How about Smoke?", "Lovely. One more, please."
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return json.dumps({"model": "auto", "messages": turns}).encode()

"""What a parent may ask, read from one decoded line."""

from collections.abc import Sequence
from typing import Any

import msgspec

from .questions import read_questions
from .wire import Job, Json, RequestError, as_text, invalid

LONGEST_DEADLINE_MS = 1e9


class Route(msgspec.Struct):
    subject: str | Json
    """A bare text, or an LLM request body."""
    devices: Sequence[str] | None = None
    deadline_ms: float | None = None
    explain: bool = False


class Decide(msgspec.Struct):
    job: Job
    deadline_ms: float | None = None


class Control(msgspec.Struct):
    op: str


def read_request(message: Any) -> Route | Decide | Control:
    if not isinstance(message, dict):
        raise invalid('expected a JSON object, such as {"state": "text"}')
    op = message.get("op")
    if op in ("status", "reload"):
        return Control(op)
    deadline = message.get("deadline_ms")
    if deadline is not None:
        if type(deadline) not in (int, float) or deadline < 0:
            raise invalid("deadline_ms: expected a number of milliseconds, 0 or more")
        deadline = min(deadline, LONGEST_DEADLINE_MS)
    if op not in (None, "logits", "tokens"):
        raise invalid(f"op: expected status, reload, logits or tokens, not {as_text(op)[:40]}")

    state = message.get("state" if message.get("text") is None else "text")  # as laya daemon does
    if "questions" in message or op:
        if state is None:
            raise invalid("state: typed questions need a state to ask about")
        text = as_text(state)
        questions = read_questions(message.get("questions"), text)
        return Decide(Job(0, op or "decide", text, questions, isinstance(state, list)), deadline)
    if "preset" in message:
        name = as_text(message["preset"])[:40]
        raise RequestError("unsupported", f"preset {name}: presets are not built; send questions")

    if "request" in message:
        if not isinstance(subject := message["request"], dict):
            raise invalid("request: expected an LLM request body, which is a JSON object")
    elif not isinstance(subject := state, str):
        raise invalid(
            'expected "state" (a text to route), "request" (an LLM request body), '
            '"state" with "questions", or "op"'
        )
    explain, devices = message.get("explain"), message.get("devices")
    if not isinstance(explain, bool | None):
        raise invalid("explain: expected true or false")
    return Route(
        subject, None if devices is None else read_devices(devices), deadline, bool(explain)
    )


def read_devices(value: Any) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        names = [name.strip() for name in names if name.strip()]
        if 0 < len(names) <= 256:
            return names
    raise invalid("devices: expected from 1 to 256 target names, in a list or joined by commas")

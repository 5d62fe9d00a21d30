"""The requests of the JSON-lines protocol, and how a decoded line is checked and read."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import msgspec

from .apis import APIS, ApiName
from .policy.syntax import suggest
from .presets import Preset, Presets
from .questions import read_questions
from .wire import Job, Json, Question, RequestError, as_text, invalid

LONGEST_DEADLINE_MS = 1e9
MOST_DEVICES = 256
NO_PRESETS: Presets = MappingProxyType({})


class Route(msgspec.Struct):
    subject: str | Json
    """A bare text, or an LLM request body."""
    devices: Sequence[str] | None = None
    deadline_ms: float | None = None
    explain: bool = False
    api: ApiName | None = None
    """The body's API. If None, it is told from the body's shape."""


class Decide(msgspec.Struct):
    job: Job
    deadline_ms: float | None = None


class Control(msgspec.Struct):
    op: str


def read_request(message: Any, presets: Presets = NO_PRESETS) -> Route | Decide | Control:
    if not isinstance(message, dict):
        raise invalid('expected a JSON object, such as {"state": "text"}')
    op = message.get("op")
    if op in ("status", "reload"):
        return Control(op)
    if op not in (None, "logits", "tokens"):
        raise invalid(f"op: expected status, reload, logits or tokens, not {as_text(op)[:40]}")

    if op or "questions" in message or message.get("preset") is not None:
        state, _, questions = read_typed(message, presets)
        job = Job(0, op or "decide", as_text(state), questions, isinstance(state, list))
        return Decide(job, _read_deadline(message))
    return read_route(message)


def read_route(message: Json) -> Route:
    state = message.get("state" if message.get("text") is None else "text")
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
    devices = None if devices is None else read_devices(devices)
    return Route(
        subject, devices, _read_deadline(message), bool(explain), read_api(message.get("api"))
    )


def _read_deadline(message: Json) -> float | None:
    if (deadline := message.get("deadline_ms")) is None:
        return None
    if type(deadline) not in (int, float) or deadline < 0:
        raise invalid("deadline_ms: expected a number of milliseconds, 0 or more")
    return float(min(deadline, LONGEST_DEADLINE_MS))


def read_api(name: Any) -> ApiName | None:
    if name is None:
        return None
    known = next((api for api in APIS if api == name), None)
    if known is None:
        raise invalid(f"api: {suggest(as_text(name)[:40], APIS)}")
    return known


def read_typed(message: Json, presets: Presets) -> tuple[Any, Json, list[Question]]:
    """The state, and the questions both as JSON and as read.

    As in `laya daemon`, a request's own questions beat its preset's, which is then not needed.
    """
    name, own = message.get("preset"), message.get("questions")
    preset = presets.get(name) if isinstance(name, str) else None
    if preset is None and name is not None and not own:
        shown = as_text(name)[:40]
        raise RequestError(
            "unsupported", f'there is no preset "{shown}"; {suggest(shown, presets)}'
        )
    preset = preset or Preset({})
    if (state := preset.state(message.get("state"), message.get("text"))) is None:
        raise invalid("state: typed questions need a state to ask about")
    questions = own or preset.questions
    return state, questions, read_questions(questions, as_text(state))


def read_devices(value: Any) -> list[str]:
    names = value.split(",", MOST_DEVICES) if isinstance(value, str) else value
    few = isinstance(names, list | tuple) and len(names) <= MOST_DEVICES
    if few and all(isinstance(name, str) for name in names) and any(map(str.strip, names)):
        return [name.strip() for name in names if name.strip()]
    raise invalid(
        f"devices: expected from 1 to {MOST_DEVICES} target names, in a list or joined by commas"
    )

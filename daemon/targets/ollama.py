"""Keeps from an Ollama server the conversations that it would cut, since it does so silently.

Other servers refuse a prompt that is too long, so Turnout can let them judge. Ollama has to be
asked beforehand: for the context that it serves, and for how it counts a script such as Cyrillic.
"""

import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import msgspec

from ...router.conversation.needs import Needs
from ...router.conversation.tokens import SHARES_PER_TOKEN, count_shares, estimate_tokens
from ...router.conversation.writing import main_script, non_ascii_sample
from ...router.policy.fit import BELIEVABLE_RATIOS, Capacity, OwnContext
from ...router.wire import Json
from .blame import blame
from .failures import Failure, Response

T = TypeVar("T")
Fetch = Callable[[str, Json | None], Awaitable[Response]]

PORT = 11434
SMALLEST_CONTEXT = 2048
"""No Ollama has a smaller default, so a shorter prompt needs no question."""
USUAL_CONTEXT = 4096
RELEARN_S = 300.0
"""A server may be upgraded or restarted with other settings, so what it said is asked again."""
SAMPLE_BYTES = 1000
NUM_CTX = re.compile(r"^num_ctx\s+(\d{1,12})\s*$", re.MULTILINE)


class Shown(msgspec.Struct):
    """A reply from `/api/show`."""

    parameters: str = ""
    template: str = ""
    system: str = ""
    messages: list[Json] = []
    model_info: dict[str, Any] | None = None
    capabilities: list[str] | None = None
    remote_host: str | None = None

    @property
    def trained_context(self) -> int | None:
        info = self.model_info or {}
        trained = info.get(f"{info.get('general.architecture')}.context_length")
        return trained if isinstance(trained, int) and trained > 0 else None

    @property
    def own_context(self) -> int | None:
        """The `num_ctx` in its Modelfile."""
        found = NUM_CTX.search(self.parameters)
        return (found and int(found[1])) or None

    @property
    def preamble_tokens(self) -> int:
        """What its Modelfile puts before a conversation."""
        texts = [self.system, *(str(message.get("content")) for message in self.messages)]
        return estimate_tokens("\n".join(texts))


class _Running(msgspec.Struct):
    name: str
    context_length: int | None = None


class _AllRunning(msgspec.Struct):
    models: list[_Running]

    def context_of(self, model: str) -> int | None:
        names = (model.lower(), f"{model.lower()}:latest")
        return next((m.context_length for m in self.models if m.name.lower() in names), None)


class _Counted(msgspec.Struct):
    prompt_eval_count: int


class Prompt(NamedTuple):
    model: str
    needs: Needs
    asked: int | None
    """The context that the request itself sets."""
    body: Json | None
    """None if the server may not be sent a sample of it."""


class ContextGuard:
    """What one server has said. It is asked only about a prompt that might be too long."""

    def __init__(self) -> None:
        self.context: OwnContext | None = None
        """For the model that it was last asked about."""
        self._shown = Shown()
        self._shown_at = self._denied_at = -math.inf
        self._ratios: dict[tuple[str, str], float] = {}
        """Its count over the estimate, by model and script."""

    async def why_it_would_cut(
        self, fetch: Fetch, prompt: Prompt, capacity: Capacity, now: float
    ) -> str | None:
        """None too if the server is not Ollama. Raises Failure if it cannot load the model."""
        if now - self._denied_at < RELEARN_S or not (own := await self._ask(fetch, prompt, now)):
            return None
        needs, context = prompt.needs, own.limit(prompt.asked)
        assert context
        room = context - self._shown.preamble_tokens
        tokens = capacity.safely(needs)
        if tokens > room >= capacity.safely(needs, BELIEVABLE_RATIOS[0]):
            ratio = await self._ratio(fetch, prompt, min(SAMPLE_BYTES, context // 2))
            tokens = capacity.safely(needs, ratio) if ratio else capacity.at_most(needs)
        return own.why_it_would_cut(tokens + context - room, prompt.asked)

    async def _ask(self, fetch: Fetch, prompt: Prompt, now: float) -> OwnContext | None:
        """`/api/ps` is quick, and shows a restart with other settings, so it is always asked."""
        model, known = prompt.model, self.context
        try:
            reply = await fetch("/api/ps", None)
        except Failure:  # the request itself will show what is wrong
            return None
        if (running := _read(reply, _AllRunning)) is None:
            self.context = None
            self._denied_at = now if reply.status < 502 else -math.inf  # or it is only restarting
            return None
        shown = self._shown
        if not (known and known.model == model and now - self._shown_at < RELEARN_S):
            reply = await fetch("/api/show", {"model": model})
            if reply.status == 404:  # it lacks the model, and will say so
                return None
            shown, known = _read(reply, Shown) or Shown(), None
        default = None
        if not shown.remote_host:  # or it only relays to a hosted model, which refuses an overflow
            default = shown.own_context or (known and known.default)
            is_confirmed = shown.own_context or (default and default == running.context_of(model))
            if not (prompt.asked or is_confirmed):
                default = await _context_once_loaded(fetch, model)
        if not known:
            self._shown_at = now
        self._shown, self.context = shown, OwnContext(model, default, shown.trained_context)
        return None if shown.remote_host else self.context

    async def _ratio(self, fetch: Fetch, prompt: Prompt, sample_bytes: int) -> float | None:
        """Has it count a sample of the text. That empties its prompt cache, so it is done once."""
        if not (sample := non_ascii_sample(prompt.body, sample_bytes)):
            return None
        key = prompt.model, main_script(sample)
        if key not in self._ratios:
            options = {"num_predict": 1} | ({"num_ctx": prompt.asked} if prompt.asked else {})
            body = {"model": prompt.model, "prompt": sample, "raw": True, "stream": False}
            counted = _read(await fetch("/api/generate", body | {"options": options}), _Counted)
            plain, *others = (shares / SHARES_PER_TOKEN for shares in count_shares([sample]))
            ratio = (counted.prompt_eval_count - plain) / max(1, sum(others)) if counted else 0
            if ratio < BELIEVABLE_RATIOS[0]:
                return None
            self._ratios[key] = ratio
        return self._ratios[key]


async def _context_once_loaded(fetch: Fetch, model: str) -> int:
    """A client may have chosen the context of a model that is running, so this loads it afresh.

    It is loaded with no options, as the request would load it.
    """
    loaded = await fetch("/api/generate", {"model": model, "stream": False})
    if loaded.status >= 500 and (failure := blame(loaded)):
        raise failure
    running = _read(await fetch("/api/ps", None), _AllRunning)
    return (running and running.context_of(model)) or USUAL_CONTEXT


def _read(response: Response, shape: type[T]) -> T | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(response.body, type=shape) if response.status == 200 else None
    return None

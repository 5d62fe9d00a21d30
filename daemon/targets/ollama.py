"""Asks an Ollama server what context it gives a model, since it cuts a longer prompt silently."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from ...router.wire import Json
from .failures import Response

T = TypeVar("T")
Fetch = Callable[[str, Json | None], Awaitable[Response]]

SMALLEST_CONTEXT = 2048
"""No Ollama has a smaller default, so shorter prompts need no question."""
USUAL_CONTEXT = 4096


class _Running(msgspec.Struct):
    name: str
    context_length: int | None = None


class _AllRunning(msgspec.Struct):
    models: list[_Running]


class _Shown(msgspec.Struct):
    parameters: str = ""
    model_info: dict[str, Any] | None = None
    remote_host: str | None = None


async def is_ollama(fetch: Fetch) -> bool:
    return _read(await fetch("/api/ps", None), _AllRunning) is not None


async def ask_context(fetch: Fetch, model: str) -> tuple[int, int | None] | None:
    """The context that it serves by default and the most that it can.

    It tells the first only once the model is loaded, and a client may have chosen the context of a
    model that is running now. So the model is loaded with no options, as the request would load it.
    """
    shown = _read(await fetch("/api/show", {"model": model}), _Shown) or _Shown()
    if shown.remote_host:  # it only relays to a hosted model, which refuses an overflow
        return None
    info = shown.model_info or {}
    trained = info.get(f"{info.get('general.architecture')}.context_length")
    trained = trained if isinstance(trained, int) and trained > 0 else None
    match shown.parameters.partition("num_ctx")[2].split():
        case [own, *_] if own.isdecimal() and int(own):
            served = int(own)
        case _:
            served = await _context_once_loaded(fetch, model) or USUAL_CONTEXT
    return min(served, trained or served), trained


async def _context_once_loaded(fetch: Fetch, model: str) -> int | None:
    await fetch("/api/generate", {"model": model, "stream": False})
    running = _read(await fetch("/api/ps", None), _AllRunning)
    names = (model.lower(), f"{model.lower()}:latest")
    found = [each for each in running.models if each.name.lower() in names] if running else []
    return found[0].context_length if found else None


def _read(response: Response, shape: type[T]) -> T | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(response.body, type=shape) if response.status == 200 else None
    return None

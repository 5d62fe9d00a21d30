"""Router and AsyncRouter, which run Turnout inside a Python program."""

import asyncio
import json
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from ....router.wire import Json, invalid
from ....router.wire.replies import DecideReply, ReloadReply, RouteReply, StatusReply
from ...settings import Settings
from .embedded import Embedded
from .options import PathLike, RouterOptions

T = TypeVar("T")


class _Client:
    """Takes the command line's options as keywords, such as `route_policy="policy.json"`.

    Replies are those of the JSON-lines protocol. An error reply is raised as RequestError, and a
    failure to start as SetupError. It starts on first use, starts afresh in a forked process, and
    closes when it is dropped.
    """

    def __init__(self, model: PathLike | None = None, **options: Unpack[RouterOptions]) -> None:
        self._settings = Settings.load(model=model, **options)
        self._closed = False
        self._running: dict[int, tuple[Embedded, weakref.finalize[[], _Client]]] = {}
        self._locks: dict[int, threading.Lock] = {}  # a fork may copy one while it is held

    def _submit(self, call: Callable[[Embedded], Future[T]]) -> Future[T]:
        """Submits under the lock, so that nothing is submitted after the close."""
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if self._closed:
                raise RuntimeError("this router is closed")
            if pid not in self._running:
                embedded = Embedded(self._settings)
                on_drop = weakref.finalize(self, embedded.close)
                on_drop.atexit = False  # the program's own exit handlers may still ask
                self._running[pid] = embedded, on_drop
            return call(self._running[pid][0])

    def _close(self) -> Future[None] | None:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            self._closed = True
        if pid not in self._running:
            return None
        embedded, on_drop = self._running[pid]
        if on_drop.detach():
            embedded.close()
        return embedded.ended

    def _ask(self, message: Mapping[str, Any]) -> Future[Any]:
        return self._submit(partial(Embedded.ask, line=as_line(message)))

    def _route(self, message: Json) -> Future[RouteReply]:
        return self._ask(message)

    def _decide(
        self, state: Any, questions: Mapping[str, Any] | str, deadline_ms: float | None
    ) -> Future[DecideReply]:
        return self._ask(decide_message(state, questions, deadline_ms))

    def _status(self) -> Future[StatusReply]:
        return self._ask({"op": "status"})

    def _reload(self) -> Future[ReloadReply]:
        return self._ask({"op": "reload"})


class Router(_Client):
    """A router for blocking code. Any number of threads may share one."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Starts the scorers now. Otherwise the first request starts them."""
        _result(self._submit(Embedded.start))

    def close(self) -> None:
        if ended := self._close():
            ended.result()

    def route(
        self,
        request: str | Mapping[str, Any],
        *,
        devices: Sequence[str] | None = None,
        deadline_ms: float | None = None,
        explain: bool = False,
        api: str | None = None,
    ) -> RouteReply:
        """The class and target for a text, or for a request body of the LLM API named `api`."""
        return _result(self._route(route_message(request, devices, deadline_ms, explain, api)))

    def decide(
        self, state: Any, questions: Mapping[str, Any] | str, *, deadline_ms: float | None = None
    ) -> DecideReply:
        """Answers to typed questions about a state, or to those of the preset that is named."""
        return _result(self._decide(state, questions, deadline_ms))

    def status(self) -> StatusReply:
        return _result(self._status())

    def reload(self) -> ReloadReply:
        return _result(self._reload())


class AsyncRouter(_Client):
    """Router for asyncio. Any number of event loops may share one."""

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        await asyncio.wrap_future(self._submit(Embedded.start))

    async def close(self) -> None:
        if ended := self._close():
            await asyncio.wrap_future(ended)

    async def route(
        self,
        request: str | Mapping[str, Any],
        *,
        devices: Sequence[str] | None = None,
        deadline_ms: float | None = None,
        explain: bool = False,
        api: str | None = None,
    ) -> RouteReply:
        return await asyncio.wrap_future(
            self._route(route_message(request, devices, deadline_ms, explain, api))
        )

    async def decide(
        self, state: Any, questions: Mapping[str, Any] | str, *, deadline_ms: float | None = None
    ) -> DecideReply:
        return await asyncio.wrap_future(self._decide(state, questions, deadline_ms))

    async def status(self) -> StatusReply:
        return await asyncio.wrap_future(self._status())

    async def reload(self) -> ReloadReply:
        return await asyncio.wrap_future(self._reload())


def route_message(
    request: str | Mapping[str, Any],
    devices: Sequence[str] | None,
    deadline_ms: float | None,
    explain: bool,
    api: str | None,
) -> Json:
    subject = {"state" if isinstance(request, str) else "request": request}
    return subject | {
        "devices": devices,
        "deadline_ms": deadline_ms,
        "explain": explain,
        "api": api,
    }


def decide_message(
    state: Any, questions: Mapping[str, Any] | str, deadline_ms: float | None
) -> Json:
    asked = {"preset" if isinstance(questions, str) else "questions": questions}
    return asked | {"state": state, "deadline_ms": deadline_ms}


def as_line(message: Mapping[str, Any]) -> bytes:
    """Encodes a message, so that it means the same here as on the wire."""
    try:
        return json.dumps(message, allow_nan=False, default=_plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(f"the request is not JSON: {error}") from None


def _result(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # after an interrupt
        del future  # or an error's traceback would make a cycle that holds the router


def _plain(value: Any) -> Json:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)

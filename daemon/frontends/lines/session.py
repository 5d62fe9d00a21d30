"""JSON lines over a pair of descriptors: one reply a line, in order where it matters."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ....router.wire import BOM, Json, Lines, RequestError, decode, encode, too_long
from ...core.admission import Permit
from ...core.callbacks import LARGE_BYTES, Reply
from ...core.service import Service
from ...errors import SetupError
from ...system.descriptors import Sink, Source

MAX_UNREAD_BYTES = 16 << 20

Handler = Callable[[Any, Permit, Reply], object]


@dataclass(eq=False, slots=True)
class Turn:
    """A place in the order of replies. A line that proves to have an id gives its place up."""

    permit: Permit
    line: bytes | None = None


class Session:
    """Reads no more lines than admission has room for, so a bulk writer just waits."""

    def __init__(
        self, service: Service, handle: Handler, source: int = 0, *, skip_blank: bool = True
    ) -> None:
        self._admission, self._handle, self._skip_blank = service.admission, handle, skip_blank
        self._source, self._sink = Source(source, self._received), Sink(1, self._advance)
        self._splitter = Lines()
        self._lines: deque[bytes | None] = deque()
        self._turns: deque[Turn] = deque()
        self._unanswered = 0
        self._at_end = self._advancing = False
        self._finished = asyncio.Event()

    def send(self, message: Json) -> None:
        self._sink.write(encode(message))

    def stop_reading(self) -> None:
        self._at_end = True
        self._advance()

    async def run(self) -> None:
        """Until the input has ended and all of it is answered, or nobody is listening."""
        self._advance()
        await self._finished.wait()
        if (error := self._sink.error) and not isinstance(error, ConnectionError):
            raise SetupError(f"cannot write replies: {error.strerror}")

    def close(self) -> None:
        self._source.close()
        self._sink.close()

    def _received(self, data: bytes) -> None:
        self._lines += self._splitter.feed(data) if data else self._splitter.close()
        self._at_end = not data
        self._advance()

    def _advance(self) -> None:
        if self._advancing:
            return
        self._advancing = True
        while self._lines and self._has_room():
            self._take(self._lines.popleft())
        self._advancing = False
        self._source.read(not self._lines and not self._at_end)
        owed = self._lines or self._unanswered or self._sink.backlog
        if self._sink.error or (self._at_end and not owed):
            self._finished.set()

    def _has_room(self) -> bool:
        return self._admission.has_room() and len(self._sink.backlog) < MAX_UNREAD_BYTES

    def _take(self, line: bytes | None) -> None:
        if self._skip_blank and _is_blank(line):
            return
        self._unanswered += 1
        permit = self._admission.admit(len(line or b""), patient=True)
        self._turns.append(turn := Turn(permit))
        if permit.size < LARGE_BYTES:
            return self._ask(turn, _parse(line))
        parsed = asyncio.get_running_loop().run_in_executor(None, _parse, line)
        parsed.add_done_callback(lambda _: self._ask(turn, parsed.result()))

    def _ask(self, turn: Turn, message: Any) -> None:
        permit = turn.permit
        if isinstance(message, RequestError):
            self._reply_in_turn(turn, message.reply())
        elif isinstance(message, dict) and "id" in message:
            if self._turns[-1] is turn:
                self._turns.pop()
            else:
                self._turns.remove(turn)
                self._flush()
            self._handle(message, permit, partial(self._reply_at_once, permit, message["id"]))
        else:
            self._handle(message, permit, partial(self._reply_in_turn, turn))

    def _reply_at_once(self, permit: Permit, echo: Any, answer: Json) -> None:
        self._write(permit, encode({"id": echo} | answer))
        self._advance()

    def _reply_in_turn(self, turn: Turn, answer: Json) -> None:
        turn.line = encode(answer)
        self._flush()

    def _flush(self) -> None:
        while self._turns and (line := self._turns[0].line):
            self._write(self._turns.popleft().permit, line)
        self._advance()

    def _write(self, permit: Permit, line: bytes) -> None:
        self._sink.write(line)
        self._unanswered -= 1
        permit.release()


def _is_blank(line: bytes | None) -> bool:
    return line is not None and line[:1] != b"{" and not line.removeprefix(BOM).strip()


def _parse(line: bytes | None) -> Any:
    """The message, or the RequestError that says why there is none."""
    try:
        return too_long() if line is None else decode(line)
    except RequestError as error:
        return error

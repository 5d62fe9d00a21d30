"""JSON lines over a pair of descriptors: one reply a line, in order where it matters."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ....router.wire import BOM, Json, Lines, RequestError, decode, encode, too_long
from ...core.admission import Admission, Permit
from ...core.offload import LARGE_BYTES, offload
from ...core.service import ReplyOrWait
from ...errors import SetupError
from ...system.descriptors import Sink, Source

MAX_UNREAD_BYTES = 16 << 20


@dataclass(eq=False, slots=True)
class PendingLine:
    permit: Permit
    echo: Json | None = None
    """The line's id, if it has one. Its reply then need not wait for earlier ones."""
    reply: bytes | None = None


class Session:
    """Reads no more lines than admission has room for, so a bulk writer just waits."""

    def __init__(
        self,
        admission: Admission,
        answer: Callable[[Any, Permit], ReplyOrWait],
        source: int = 0,
        *,
        skip_blank: bool = True,
    ) -> None:
        self._admission, self._answer, self._skip_blank = admission, answer, skip_blank
        self._source, self._sink = Source(source, self._received), Sink(1, self._advance)
        self._splitter = Lines()
        self._unread: deque[bytes | None] = deque()
        self._in_order: deque[PendingLine] = deque()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._output = bytearray()
        """Replies to lines that arrived together, which leave in one write."""
        self._at_end = False
        self._finished = asyncio.Event()

    def send(self, message: Json) -> None:
        self._sink.write(encode(message))

    def stop_reading(self) -> None:
        self._at_end = True
        self._advance()

    async def run(self) -> None:
        """Returns once all the input has been answered, or the reader of the replies has gone."""
        self._advance()
        await self._finished.wait()
        if (error := self._sink.error) and not isinstance(error, ConnectionError):
            raise SetupError(f"cannot write replies: {error.strerror}")

    def close(self) -> None:
        self._source.close()
        self._sink.close()

    def _received(self, data: bytes) -> None:
        self._unread += self._splitter.feed(data) if data else self._splitter.close()
        self._at_end = not data
        self._advance()

    def _advance(self) -> None:
        """Starts on the lines that there is room for, and writes the replies that are due."""
        while self._unread and self._has_room():
            self._start(self._unread.popleft())
        if self._output:
            output, self._output = self._output, bytearray()
            self._sink.write(output)
            if self._unread:  # the write may have made room
                return self._advance()
        self._source.read(not self._unread and not self._at_end)
        busy = self._unread or self._tasks or self._sink.backlog
        if self._sink.error or (self._at_end and not busy):
            self._finished.set()

    def _has_room(self) -> bool:
        unwritten = len(self._sink.backlog) + len(self._output)
        return self._admission.has_room() and unwritten < MAX_UNREAD_BYTES

    def _start(self, line: bytes | None) -> None:
        if self._skip_blank and _is_blank(line):
            return
        pending = PendingLine(self._admission.admit(len(line or b""), can_wait=True))
        self._in_order.append(pending)
        if pending.permit.size >= LARGE_BYTES:
            reply: ReplyOrWait = self._ask_large(pending, line)
        else:
            reply = self._ask(pending, _parse(line))
        if isinstance(reply, dict):
            self._finish(pending, reply)
        else:
            self._tasks.add(asyncio.create_task(self._finish_later(pending, reply)))

    def _ask(self, pending: PendingLine, message: Any) -> ReplyOrWait:
        if isinstance(message, RequestError):
            return message.reply()
        if isinstance(message, dict) and "id" in message:
            pending.echo = {"id": message["id"]}
            if self._in_order[-1] is pending:
                self._in_order.pop()
            else:
                self._in_order.remove(pending)
                self._release_in_order()
        return self._answer(message, pending.permit)

    async def _ask_large(self, pending: PendingLine, line: bytes | None) -> Json:
        try:
            message = await offload(pending.permit.size, _parse, line)
        except RequestError as error:
            return error.reply()
        reply = self._ask(pending, message)
        self._advance()  # if the line has an id, the replies behind it are now due
        return reply if isinstance(reply, dict) else await reply

    async def _finish_later(self, pending: PendingLine, reply: Awaitable[Json]) -> None:
        self._finish(pending, await reply)
        self._tasks.discard(asyncio.current_task())
        self._advance()

    def _finish(self, pending: PendingLine, reply: Json) -> None:
        if pending.echo:
            self._output += encode(pending.echo | reply)
            pending.permit.release()
        else:
            pending.reply = encode(reply)
            self._release_in_order()

    def _release_in_order(self) -> None:
        while self._in_order and (reply := self._in_order[0].reply):
            self._output += reply
            self._in_order.popleft().permit.release()


def _is_blank(line: bytes | None) -> bool:
    return line is not None and line[:1] != b"{" and not line.removeprefix(BOM).strip()


def _parse(line: bytes | None) -> Any:
    """The message, or the RequestError that says why there is none."""
    try:
        return too_long() if line is None else decode(line)
    except RequestError as error:
        return error

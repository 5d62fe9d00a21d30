"""Finds the id in a Responses reply as it passes through, streamed or not."""

from contextlib import suppress

import msgspec

from ...router.wire import Lines

MAX_HELD_BYTES = 8 << 20


class Reply(msgspec.Struct):
    id: str | None = None


class Event(msgspec.Struct):
    response: Reply | None = None


class IdFinder:
    def __init__(self, *, streamed: bool) -> None:
        self._lines = Lines(MAX_HELD_BYTES) if streamed else None
        self._held = bytearray()

    def feed(self, chunk: bytes, *, last: bool) -> str | None:
        if self._lines:
            for line in self._lines.feed(chunk):
                if line and line.startswith(b"data:"):
                    with suppress(ValueError, RecursionError, msgspec.MsgspecError):
                        reply = msgspec.json.decode(line[5:], type=Event).response
                        if reply and reply.id:
                            return reply.id
        elif len(self._held) < MAX_HELD_BYTES:
            self._held += chunk
            if last:
                with suppress(ValueError, RecursionError, msgspec.MsgspecError):
                    return msgspec.json.decode(self._held, type=Reply).id
        return None

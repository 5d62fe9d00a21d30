"""An LLM server that says who it is, notes each request that it reads, and fails on cue.

Run as `flaky.py NAME PORT LEDGER`, it is a target for Turnout to launch.
"""

import asyncio
import json
import os
import re
import sys
from typing import Any

JSON, STREAM = "application/json", "text/event-stream"


def response(status: int, kind: str, body: str, headers: str = "") -> bytes:
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}{headers}\r\n{body}".encode()


def error(status: int, message: str) -> bytes:
    return response(status, JSON, json.dumps({"error": {"message": message}}), AT_ONCE)


AT_ONCE = "Retry-After: 0\r\n"
BAD_REPLIES = {
    **{str(n): error(n, "") for n in (401, 402, 403, 408, 429, 500, 502, 503, 522, 529)},
    "no credit": error(400, "Your credit balance is too low."),
    "no model": error(404, "model 'm' not found"),
    "refused field": error(400, "Unsupported parameter: 'user'"),
    "overflow": error(400, "The input is longer than the model's context length."),
    "empty": response(200, JSON, ""),
    "web page": response(200, "text/html", "<html></html>"),
    "only an error": response(200, JSON, '{"error": {"code": 503}}', AT_ONCE),
    "error event": response(200, STREAM, 'data: {"error": {"code": 503}}\n\n', AT_ONCE),
    "late error": response(
        200,
        STREAM,
        'data: {"choices": [{"delta": {"role": "assistant"}}]}\n\ndata: {"error": "no"}\n\n',
        AT_ONCE,
    ),
}
FAULTS = (*BAD_REPLIES, "hang", "crash", "refuse")


class Mock:
    def __init__(self, name: str, ledger: str) -> None:
        self.name, self.port = name, 0
        self.fault: str | None = None
        """What the next request meets."""
        self.well = True
        """It has answered since its last fault."""
        self.met: list[str] = []
        self._ledger = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def listen(self, port: int = 0) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", port, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while reply := await self._answer(reader):
                writer.write(reply)
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            pass
        writer.close()

    async def _answer(self, reader: asyncio.StreamReader) -> bytes | None:
        length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        if not length:
            return response(200, JSON, "{}")
        body: dict[str, Any] = json.loads(await reader.readexactly(int(length[1])))
        os.write(self._ledger, f"{self.name} {body['user']}\n".encode())
        if self.name == "steady" and "poison" in body["messages"][0]["content"]:
            self.met.append("poison")
            return response(500, JSON, "{}")
        fault, self.fault, self.well = self.fault, None, not self.fault
        if not fault:
            said = json.dumps({"by": self.name, "model": body["model"], "user": body["user"]})
            streamed = body["stream"]
            return response(200, *((STREAM, f"data: {said}\n\n") if streamed else (JSON, said)))
        self.met.append(fault)
        if fault == "hang":
            await reader.read()
        elif fault == "refuse":
            self._server.close()
            self._reopening = asyncio.create_task(self._reopen())
        return BAD_REPLIES.get(fault)

    async def _reopen(self) -> None:
        await asyncio.sleep(0.5)
        await self.listen(self.port)


async def main(name: str, port: str, ledger: str) -> None:
    await Mock(name, ledger).listen(int(port))
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:4]))

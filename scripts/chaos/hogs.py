"""The costliest bodies within the limits, and how long each makes another client wait.

scripts/stress.py runs this. Alone, it takes words that choose among the bodies.
"""

import base64
import gzip
import json
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psutil

from turnout.router.wire.framing import MAX_LINE_BYTES, MAX_STRUCTURES, MAX_VALUES

sys.path.append(str(Path(__file__).parents[1] / "bench"))
from results import record
from serving import serve

LONGEST_WAIT_MS = 250
ROOM, VALUES, STRUCTURES = MAX_LINE_BYTES - 1000, MAX_VALUES - 100, MAX_STRUCTURES - 100
MESSAGES = "/v1/messages"
CHAT, ROUTE, TYPED = "/v1/chat/completions", "/v1/route", "/v1/systemone"
ANSWER = b'{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}'
HELLO = b'{"role":"user","content":"Hello"}'


def fill(piece: bytes) -> bytes:
    return piece * (ROOM // len(piece))


def many(value: bytes, count: int) -> bytes:
    return b",".join([value] * count)


def said(text: bytes) -> bytes:
    return b'{"messages":[{"role":"user","content":"%s"}]}' % text


def part(fields: bytes) -> bytes:
    return b'{"messages":[{"role":"user","content":[{"type":"text","text":"Hi"},{%s}]}]}' % fields


def tools(values: bytes) -> bytes:
    return b'{"messages":[%s],"tools":[%s]}' % (HELLO, values)


def encoded(text: bytes) -> bytes:
    return base64.b64encode(fill(text)[: ROOM // 4 * 3])


BODIES: dict[str, Callable[[], bytes]] = {
    "Plain words": lambda: said(fill(b"Plain words. ")),
    "Words with an emoji": lambda: said("🙂".encode() + fill(b"Plain words. ")),
    "Spaces": lambda: said(b"Hi" + fill(b" ")),
    "A million numbers": lambda: tools(many(b"1.2345678901234567e-300", VALUES)),
    "Numbers of 4,000 digits": lambda: tools(many(b"9" * 4000, VALUES // 4000)),
    "250,000 nested arrays": lambda: tools(many(b"[" * 100 + b"]" * 100, STRUCTURES // 100)),
    "250,000 keys": lambda: (
        b'{"messages":[%s],%s}' % (HELLO, b",".join(b'"%0120d":"x"' % n for n in range(STRUCTURES)))
    ),
    "80,000 turns": lambda: b'{"messages":[%s]}' % many(HELLO, STRUCTURES // 3),
    "Lone surrogates": lambda: said(fill(rb"\ud83d")),
    "Invalid UTF-8": lambda: said(b"\xff" * (ROOM // 3)),
    "Invalid UTF-8 among escapes": lambda: said(b"\xff\\n" * (ROOM // 5)),
    "Invalid UTF-8 that outgrows the limit": lambda: said(fill(b"\xff\\n")),
    "Nested escapes": lambda: said(fill(rb"\\\\\\\\u0041")),
    "Unclosed tags": lambda: said(fill(b"<system-reminder> a </task>")),
    "Angle brackets": lambda: said(fill(b"</")),
    "Near misses of a private word": lambda: said(fill(b"CONFIDENTIA")),
    "A million strings, nearly signatures": lambda: tools(
        many(b'"%s"' % (b"signature" * 3), VALUES)
    ),
    "A rendered chat": lambda: b'{"prompt":"%s"}' % fill(rb"<|im_start|>user\nHi<|im_end|>"),
    "A picture in base64": lambda: part(b'"image_url":"data:image/png;base64,%s"' % fill(b"AAAA")),
    "A text in base64": lambda: part(
        b'"type":"input_file","file_data":"data:text/plain;base64,%s"' % encoded(b"Words. ")
    ),
    "A PDF in base64": lambda: part(
        b'"type":"document","source":{"media_type":"application/pdf","data":"%s"}'
        % encoded(bytes(range(1, 256)))
    ),
    "Near secrets, few enough to be read on the loop": lambda: said(rb"key: a-b/cd\n" * 2400),
    "20,000 near secrets": lambda: said(rb"key: a-b/cd\n" * 20_000),
    "Starts of data URLs": lambda: said(fill(b"data:%")),
    "A typed state of a million numbers": lambda: (
        b'{"questions":{"q":{"type":"noul"}},"state":[%s]}' % many(b"1.2345678e-300", VALUES)
    ),
    "gzip of 32 MiB": lambda: gzip.compress(said(fill(b"Plain words. ")), 1),
    "gzip of ten million objects": lambda: gzip.compress(tools(many(b"{}", 10_000_000)), 1),
}
TOO_LARGE = (
    "Invalid UTF-8 that outgrows the limit",
    "A typed state of a million numbers",
    "gzip of ten million objects",
)


class Drain(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(ANSWER)))
        self.end_headers()
        self.wfile.write(ANSWER)

    def log_message(self, *_: Any) -> None:
        pass


def post(connection: HTTPConnection, path: str, body: bytes) -> int:
    compressed = body.startswith(b"\x1f\x8b")
    connection.request("POST", path, body, {"Content-Encoding": "gzip"} if compressed else {})
    reply = connection.getresponse()
    reply.read()
    return reply.status


def hold_up(address: str, server: psutil.Process, path: str, body: bytes) -> tuple[int, float]:
    """The body's status, and the longest that a small request took meanwhile, in ms.

    A wait counts only as far as the server was running, so that a busy machine is not blamed on it.
    """

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), sum(server.cpu_times()[:2])

    longest = 0.0
    with (
        closing(HTTPConnection(address)) as hog,
        closing(HTTPConnection(address)) as other,
        ThreadPoolExecutor() as threads,
    ):
        status = threads.submit(post, hog, path, body)
        while not status.done():
            before = clocks()
            assert post(other, ROUTE, said(b"Hello")) == 200
            longest = max(longest, min(b - a for a, b in zip(before, clocks(), strict=True)))
            time.sleep(0.02)
    return status.result(), round(longest * 1000)


def waits(*words: str) -> Iterator[tuple[str, float]]:
    """The policy asks for every kind of reading: a private rule, a context and a new `model`.

    The target is hosted, and speaks only chat, so a body sent as Messages is translated too.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Drain) as sink, tempfile.TemporaryDirectory() as tmp:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        target = {"url": f"http://127.0.0.1:{sink.server_port}", "model": "m", "context": 10**9}
        target |= {"hosted": True, "apis": ["chat", "completions"]}
        policy = {
            "long_requests": "read",
            "reads": "latest",
            "rules": [{"when": {"contains": "CONFIDENTIAL"}, "class": "private"}],
            "classes": {
                "private": {"device": "sink", "only": True},
                "code": {"device": "sink", "escalate_to": "other"},
            },
            "targets": {"sink": target, "other": target},
        }
        (path := Path(tmp, "policy.json")).write_text(json.dumps(policy))
        with serve(path, "--deadline-ms", "60000") as (url, server):
            for name, make in BODIES.items():
                if words and not any(word in name for word in words):
                    continue
                body, address = make(), url.removeprefix("http://")
                paths = [TYPED] if body.startswith(b'{"questions"') else [CHAT, ROUTE]
                statuses, ms = zip(*(hold_up(address, server, p, body) for p in paths), strict=True)
                assert set(statuses) == {413 if name in TOO_LARGE else 200}, (name, statuses)
                if CHAT in paths:  # as Messages it may be malformed, which is found in translating
                    ms += (hold_up(address, server, MESSAGES, body)[1],)
                print(f"{max(ms):5} ms  {name}", flush=True)
                yield name, max(ms)
        sink.shutdown()


def main(*words: str) -> None:
    worst_first = sorted(waits(*words), key=lambda wait: -wait[1])
    if not words:
        rows = [{"Body": name, "Another's longest wait, ms": ms} for name, ms in worst_first[:5]]
        record("hold-ups", rows)
    if too_long := [name for name, ms in worst_first if ms > LONGEST_WAIT_MS]:
        sys.exit(f"others waited over {LONGEST_WAIT_MS} ms behind: {'; '.join(too_long)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

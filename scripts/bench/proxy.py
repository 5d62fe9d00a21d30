"""The proxy's CPU time for each request, beside Switchyard, vllm-router and LiteLLM.

They take turns within one run. PEERS is the bin folder of an environment that has
`nemo-switchyard`, `vllm-router` and `litellm[proxy]`. It needs nginx, and only loopback:

unshare -rn sh -c 'ip link set lo up; .venv/bin/python scripts/bench/proxy.py PEERS'
"""

import argparse
import asyncio
import json
import resource
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import aiohttp
import gateways
import uvloop
from agent_traffic import chat_turn, conversation
from aiohttp import web
from gateways import Gateway
from results import record

CLIENTS, ROUNDS = 8, 7
STREAMS, CHUNKS, CHUNK_S = 1000, 20, 0.2
HEADERS = {"Authorization": f"Bearer {gateways.KEY}", "Content-Type": "application/json"}
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
STREAMED = "A streamed chunk, with 1,000 streams open"
SLOW_PEER_SHARE = 5
"""LiteLLM gets this many times fewer requests, so that a run stays short."""


def unseen(step: int) -> Iterator[bytes]:
    while True:
        yield next(conversation(step))


WORK: dict[str, tuple[str, Callable[[], Iterator[bytes]], int]] = {
    "A later chat turn, 200 bytes": (CHAT, lambda: repeat(chat_turn()), 250),
    "An agent's 80th step, 185 KB": (CHAT, partial(conversation, 70), 20),
    "Its 800th step, 1.8 MB": (CHAT, partial(conversation, 795), 10),
    "185 KB that was never seen before": (CHAT, partial(unseen, 80), 10),
    "1.8 MB that was never seen before": (CHAT, partial(unseen, 800), 2),
    "The 80th step, from Messages to chat": (MESSAGES, partial(conversation, 70, "messages"), 20),
}
"""The route, one client's bodies, and how many of them are timed after a first that is not."""


async def cpu_ms(session: aiohttp.ClientSession, gateway: Gateway, work: str, fewer: int) -> float:
    path, bodies, count = WORK[work]
    clients, count = [bodies() for _ in range(CLIENTS)], max(1, count // fewer)

    async def send(client: Iterator[bytes], count: int) -> None:
        for body in islice(client, count):
            async with session.post(f"http://127.0.0.1:{gateway.port}{path}", data=body) as reply:
                assert b"word" in (said := await reply.read()), said

    await asyncio.gather(*(send(client, 1) for client in clients))
    before = gateway.cpu_s()
    await asyncio.gather(*(send(client, count) for client in clients))
    return (gateway.cpu_s() - before) * 1000 / (count * CLIENTS)


class Streamer:
    """A backend whose streams wait until all are open, and then send their chunks in turn."""

    def __init__(self) -> None:
        self.gate = asyncio.Barrier(STREAMS + 1)
        self._opened = 0

    async def stream(self, request: web.Request) -> web.StreamResponse:
        def event(delta: dict[str, str], **more: str) -> bytes:
            chunk = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m"}
            chunk |= {"choices": [{"index": 0, "delta": delta, **more}]}
            return b"data: %b\n\n" % json.dumps(chunk).encode()

        await request.read()
        response, word = web.StreamResponse(), event({"content": "word "})
        response.content_type = "text/event-stream"
        await response.prepare(request)
        await response.write(word)
        self._opened += 1
        delay = self._opened % STREAMS / STREAMS * CHUNK_S
        await self.gate.wait()
        await asyncio.sleep(delay)
        for _ in range(CHUNKS):
            await response.write(word)
            await asyncio.sleep(CHUNK_S)
        await self.gate.wait()
        await response.write_eof(event({}, finish_reason="stop") + b"data: [DONE]\n\n")
        return response

    async def cpu_ms(self, session: aiohttp.ClientSession, gateway: Gateway) -> float:
        async def listen(number: int) -> None:
            await asyncio.sleep(number / 1000)
            body = json.loads(chat_turn()) | {"stream": True}
            async with session.post(f"http://127.0.0.1:{gateway.port}{CHAT}", json=body) as reply:
                assert (await reply.read()).count(b"word") == CHUNKS + 1

        async def time_chunks() -> float:
            await self.gate.wait()
            before = gateway.cpu_s()
            while self.gate.n_waiting < STREAMS:
                await asyncio.sleep(CHUNK_S)
            spent = gateway.cpu_s() - before
            await self.gate.wait()
            return spent * 1000 / (STREAMS * CHUNKS)

        async with asyncio.timeout(120):
            return (
                await asyncio.gather(time_chunks(), *(listen(n / 1000) for n in range(STREAMS)))
            )[0]


async def measure(folder: Path, peers: Path, only: str, stack: ExitStack) -> None:
    starters: dict[str, Callable[[Path, str], object]] = {
        "Turnout": partial(gateways.turnout, rules=0),
        "With a private rule and masking": partial(gateways.turnout, rules=1),
        "With twenty rules": partial(gateways.turnout, rules=20),
        "Switchyard": partial(gateways.switchyard, programs=peers),
        "vllm-router": partial(gateways.vllm_router, programs=peers),
        "LiteLLM": partial(gateways.litellm, programs=peers),
    }
    streamer, application = Streamer(), web.Application()
    application.add_routes([web.post(CHAT, streamer.stream), web.get("/{any:.*}", _healthy)])
    await (runner := web.AppRunner(application)).setup()
    await web.TCPSite(runner, "127.0.0.1", port := gateways.free_port(), backlog=2048).start()

    async def start(name: str, port: int) -> Gateway:
        starting = starters[name](folder, f"http://127.0.0.1:{port}")
        return await asyncio.to_thread(stack.enter_context, starting)

    backend = stack.enter_context(gateways.nginx(folder)).port
    turns: list[tuple[str, str, Callable[[], Awaitable[float]]]] = []
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with aiohttp.ClientSession(headers=HEADERS, connector=connector) as session:
        for name in [name for name in starters if name.lower() not in only]:
            gateway, fewer = await start(name, backend), SLOW_PEER_SHARE if name == "LiteLLM" else 1
            for work, (path, *_) in WORK.items():
                if path == CHAT or name != "vllm-router":  # it does not translate
                    turns.append((work, name, partial(cpu_ms, session, gateway, work, fewer)))
            if name in ("Turnout", "Switchyard", "vllm-router"):
                streaming = await start(name, port)
                turns.append((STREAMED, name, partial(streamer.cpu_ms, session, streaming)))
        times = defaultdict(lambda: defaultdict(list))
        for work, name, turn in sorted(turns, key=lambda t: [*WORK, STREAMED].index(t[0])) * ROUNDS:
            times[work][name].append(await turn())
    rows = [
        {"CPU ms for each": work} | {name: statistics.median(ms) for name, ms in by_name.items()}
        for work, by_name in times.items()
    ]
    print(*rows, sep="\n") if only else record("proxy", rows)


async def _healthy(_: web.Request) -> web.Response:
    return web.json_response({})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, metavar="PEERS")
    parser.add_argument("--without", default="", help="proxies to leave out; nothing is recorded")
    options = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        uvloop.run(measure(Path(folder), options.peers.absolute(), options.without.lower(), stack))


if __name__ == "__main__":
    main()

"""What the proxy adds to time to first token, and how it bears 256 streams for a minute.

"$(scripts/setup dev)/bin/python" scripts/bench/proxy.py
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import uvloop
from aiohttp import web

from turnout.daemon.cli.bench import one_liners

PATH = "/v1/chat/completions"
EVENT = b'data: {"choices":[{"delta":{"content":"word"}}]}\n\n'
TOKEN_S = 0.05


def backend(listener: socket.socket) -> None:
    async def stream(request: web.Request) -> web.StreamResponse:
        tokens = (await request.json())["max_tokens"]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for number in range(tokens):
            await asyncio.sleep(TOKEN_S if number else 0)
            await response.write(EVENT)
        return response

    application = web.Application()
    application.router.add_post(PATH, stream)
    web.run_app(application, sock=listener, print=None, backlog=1024, loop=uvloop.new_event_loop())


def chats(tokens: int, skip: int) -> Iterator[dict[str, Any]]:
    for line in itertools.islice(one_liners(), skip, None):
        yield {"messages": [{"role": "user", "content": line["state"]}], "max_tokens": tokens}


async def first_token(session: aiohttp.ClientSession, direct: str, proxy: str) -> None:
    async def timed(url: str, body: Any) -> float:
        began = time.perf_counter()
        async with session.post(url + PATH, json=body, raise_for_status=True) as response:
            await response.content.readany()
            elapsed = time.perf_counter() - began
            await response.read()
        return elapsed * 1000

    times, fresh = defaultdict(list), chats(1, skip=0)
    for body in itertools.islice(fresh, 1000):
        for name, url in (("direct", direct), ("first turn", proxy), ("later turn", proxy)):
            times[name].append(await timed(url, body))
        async with session.post(f"{proxy}/v1/route", json=next(fresh)) as response:
            times["the decision alone"].append((await response.json())["decision_ms"])
    for name, values in times.items():
        print(f"{name:<20}p50 {statistics.median(values):.2f} ms")


async def crowd(
    session: aiohttp.ClientSession, proxy: str, server: psutil.Process, streams: int, seconds: int
) -> None:
    outcomes, bodies, ends = Counter[str](), chats(40, skip=10_000), time.monotonic() + seconds

    async def client() -> None:
        while time.monotonic() < ends:
            try:
                async with session.post(proxy + PATH, json=next(bodies)) as response:
                    classed = not response.headers.get("X-1bit-Route", "unknown").startswith(
                        "unknown"
                    )
                    outcomes[
                        "whole" if await response.read() == EVENT * 40 and classed else "wrong"
                    ] += 1
            except aiohttp.ClientError as error:
                outcomes[type(error).__name__] += 1

    clients, resident = asyncio.gather(*(client() for _ in range(streams))), []
    for _ in range(6):
        await asyncio.sleep(seconds / 6)
        resident.append(round(server.memory_info().rss / 1e6, 1))
    await clients
    print(f"{streams} streams for {seconds} s: {dict(outcomes)}; server MB: {resident}")
    assert outcomes.keys() == {"whole"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()

    listener = socket.create_server(("127.0.0.1", 0))
    direct = f"http://127.0.0.1:{listener.getsockname()[1]}"
    multiprocessing.Process(target=backend, args=[listener], daemon=True).start()

    async def measure(proxy: str, pid: int) -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await first_token(session, direct, proxy)
            await crowd(session, proxy, psutil.Process(pid), options.streams, options.seconds)

    with tempfile.TemporaryDirectory() as scratch:
        policy, log = Path(scratch, "policy.json"), Path(scratch, "log")
        policy.write_text(
            json.dumps({"classes": {}, "targets": {"fake": {"url": direct, "model": "m"}}})
        )
        command = [
            sys.executable,
            "-P",
            "-m",
            "turnout",
            "serve",
            "--port",
            "0",
            "--route-policy",
            str(policy),
        ]
        with log.open("w") as sink, subprocess.Popen(command, stderr=sink) as server:
            try:
                while not (found := re.search(r"listening on (\S+)", log.read_text())):
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.1)
                uvloop.run(measure(found[1], server.pid))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()

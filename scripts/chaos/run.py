"""Proxied traffic over mocks that hang, refuse, crash and swap, with one always healthy.

It exits 1 if a request is lost, read twice by one server or answered by the wrong model, if
private text leaves its row, if a healthy request reaches the paid target, or if memory grows.
Turnout itself is restarted on the way. The seed fixes the requests and the faults.

"$(scripts/setup http)/bin/python" scripts/chaos/run.py
"""

import argparse
import asyncio
import json
import random
import signal
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import uvloop
from flaky import FAULTS, Mock

sys.path.append(str(Path(__file__).parents[1] / "bench"))
from gateways import free_port
from results import record
from serving import serve

CLIENTS = 24
FLAT_MB = 10
FLAKY = {"cloud": 6, "coder": 6, "vault": 4}
"""Targets, and how many replicas each has."""
PRIVATE_ROW = ["vault", "anchor"]
OPENINGS = {
    "Write a Python function that adds {} to a number.": 30,
    "steady {}": 14.5,
    "steady poison {}": 0.5,
    "Explain the history of the year {}.": 30,
    "CONFIDENTIAL: summarise case {}.": 24.6,
    "left {}": 0.2,
    "right {}": 0.2,
}
"""With their shares of the traffic. Poison makes `steady` answer 500, and so goes on to the
paid target. The last two go to launched targets of one group."""


class Chaos:
    def __init__(self, folder: Path, count: int, seed: int) -> None:
        self._folder, self._count, self._rng = folder, count, random.Random(seed)
        self._ledger = folder / "ledger"
        self._texts = [
            opening.format(self._rng.randrange(100))
            for opening in self._rng.choices(list(OPENINGS), list(OPENINGS.values()), k=count)
        ]
        self._numbers = iter(range(count))
        self._flaky = [
            Mock(f"{name}:{n}", str(self._ledger)) for name in FLAKY for n in range(FLAKY[name])
        ]
        self._anchor = Mock("anchor", str(self._ledger))
        self._steady, self._paid = (Mock(name, str(self._ledger)) for name in ("steady", "paid"))
        self._shared_port, self._port = free_port(), free_port()
        self._servers = ExitStack()
        self._restart: asyncio.Task[None] | None = None
        self._family: list[psutil.Process] = []
        self._faults, self._answers = Counter[str](), Counter[str]()
        self._resident: list[float] = []

    async def run(self, least_faults: int) -> dict[str, Any]:
        for mock in (*self._flaky, self._anchor, self._steady, self._paid):
            await mock.listen()
        self._write_policy(0)
        with self._servers:
            self._start()
            async with aiohttp.ClientSession(f"http://127.0.0.1:{self._port}") as session:
                await asyncio.gather(*(self._client(session) for _ in range(CLIENTS)))
            self._family += self._server.children(recursive=True)
        self._faults.update(fault for mock in (*self._flaky, self._steady) for fault in mock.met)
        print(dict(self._faults), dict(self._answers))

        read = [line.split() for line in self._ledger.read_text().splitlines()]
        assert self._answers.total() == self._count, "a request was lost"
        assert len(set(map(tuple, read))) == len(read), "a server read a request twice"
        readers = {by.partition(":")[0] for by, n in read if "CONFIDENTIAL" in self._texts[int(n)]}
        assert readers <= set(PRIVATE_ROW), f"private text reached {readers}"
        paid_for = [self._texts[int(n)] for by, n in read if by == "paid"]
        assert paid_for and all("poison" in text for text in paid_for), (
            "a healthy request cost money"
        )
        assert self._faults.total() >= least_faults, "the traffic ended before the faults did"
        assert self._answers["left"] and self._answers["right"], "nothing was swapped"
        assert not psutil.wait_procs(self._family, timeout=10)[1], "a process was left"
        last_part = self._resident[len(self._resident) * 3 // 4 :]
        assert max(last_part) - last_part[0] < FLAT_MB, "memory grew"
        return {
            "Requests": self._count,
            "Faults met": self._faults.total(),
            "Restarts of Turnout": self._faults["restart"],
            "Server MB over the last quarter": f"{min(last_part):.1f} to {max(last_part):.1f}",
        }

    def _start(self) -> None:
        starting = serve(self._folder / "policy.json", "--port", str(self._port))
        _, self._server = self._servers.enter_context(starting)

    async def _start_again(self) -> None:
        """The new process takes the port while the old one finishes its replies."""
        self._family += self._server.children(recursive=True)
        self._server.terminate()
        await asyncio.to_thread(self._start)
        self._faults["restart"] += 1
        self._restart = None

    def _write_policy(self, edition: int) -> Path:
        targets: dict[str, Any] = {"anchor": {"url": f"http://127.0.0.1:{self._anchor.port}"}}
        targets["steady"] = {"url": f"http://127.0.0.1:{self._steady.port}"}
        targets["paid"] = {"url": f"http://127.0.0.1:{self._paid.port}", "hosted": True}
        targets["paid"] |= {"price": {"input": 1, "output": 1}, "last_resort": False}
        for name in FLAKY:
            urls = [f"http://127.0.0.1:{m.port}" for m in self._flaky if m.name.startswith(name)]
            targets[name] = {"url": urls, "first_byte_s": 0.5}
        for name in ("left", "right"):  # on one port, so that a bad swap gives a wrong answer
            mock = [sys.executable, "-I", "-S", Path(__file__).with_name("flaky.py"), name]
            command = list(map(str, [*mock, self._shared_port, self._ledger, edition]))
            url = f"http://127.0.0.1:{self._shared_port}"
            targets[name] = {"url": url, "command": command, "group": "gpu", "last_resort": False}
        policy = {
            "default": ["cloud", "anchor"],
            "classes": {
                "code": {"device": "coder"},
                "steady": {"device": ["steady", "paid"]},
                "private": {"device": PRIVATE_ROW, "only": True},
                **{name: {"device": name} for name in ("left", "right")},
            },
            "rules": [
                {"when": {"contains": "CONFIDENTIAL"}, "class": "private"},
                *(
                    {"when": {"prefix": name}, "class": name}
                    for name in ("left", "right", "steady")
                ),
            ],
            "targets": {name: target | {"model": name} for name, target in targets.items()},
        }
        (self._folder / "next.json").write_text(json.dumps(policy))
        return (self._folder / "next.json").replace(self._folder / "policy.json")

    async def _client(self, session: aiohttp.ClientSession) -> None:
        for number in self._numbers:
            self._disturb(number)
            turn = {"role": "user", "content": self._texts[number]}
            body = {"model": "auto", "user": number, "stream": bool(number % 2), "messages": [turn]}
            reply = await self._post(session, body)
            text = await reply.text()
            assert reply.status == 200, (body, text)
            said, routed = json.loads(text.removeprefix("data:")), reply.headers["X-1bit-Route"]
            target = routed.split()[2]
            assert said["user"] == number, "a reply was another request's"
            assert said["by"].partition(":")[0] == said["model"] == target, (said, routed)
            self._answers[target] += 1

    async def _post(self, session: aiohttp.ClientSession, body: Any) -> aiohttp.ClientResponse:
        """Like any SDK, it tries again if it cannot connect. The ledger shows if that did harm."""
        while True:
            try:
                return await session.post("/v1/chat/completions", json=body)
            except aiohttp.ClientConnectionError:
                if not self._restart:
                    raise
                await asyncio.shield(self._restart)

    def _disturb(self, number: int) -> None:
        if number % 50 or self._restart:
            return
        if number % 10_000 == 500 and number <= self._count // 2:
            self._restart = asyncio.create_task(self._start_again())
        self._resident.append(self._server.memory_info().rss / 1e6)
        mock, fault = self._rng.choice(self._flaky), self._rng.choice(FAULTS)
        if mock.well and not mock.fault:
            mock.fault = fault
        if number % 2000 == 1000:
            self._write_policy(number)
            self._server.send_signal(signal.SIGHUP)
            self._faults["changed command"] += 1
        elif number % 2000 == 1800:
            for child in self._server.children(recursive=True):
                with suppress(psutil.Error):
                    if child.ppid() != self._server.pid:  # a launched mock, under its keeper
                        child.kill()
                        self._faults["killed"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="the form that the tests run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    count, faults = (2500, 10) if options.short else (100_000, 500)
    with tempfile.TemporaryDirectory() as folder:
        figures = uvloop.run(Chaos(Path(folder), count, options.seed).run(faults))
    print(figures) if options.short else record("chaos", [figures])


if __name__ == "__main__":
    main()

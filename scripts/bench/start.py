"""Times `turnout route TEXT` and the restart of a scorer, and sums resident memory."""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from results import record
from training_rows import first_requests

TEXT = "Write a Go function that reverses a string."
PROGRAM = Path(sys.executable).with_name("turnout")
ROUTES, AT_ONCE = 2000, 50


class Setup(NamedTuple):
    flags: Sequence[str] = ()
    cache: str = "warm"
    """The prepared-model cache: "warm", "empty" at each start, or "off"."""

    def environment(self, scratch: str) -> dict[str, str]:
        """Bytecode is cached, as in any install, but outside the checkout."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("TURNOUT_", "PYTHON"))}
        cache = tempfile.mkdtemp(dir=scratch) if self.cache == "empty" else f"{scratch}/prepared"
        off = {"TURNOUT_CACHE_MB": "0"} if self.cache == "off" else {}
        return kept | off | {"PYTHONPYCACHEPREFIX": scratch, "TURNOUT_CACHE_DIR": cache}


class Daemon(subprocess.Popen[bytes]):
    def __init__(self, setup: Setup, scratch: str) -> None:
        command, pipe = [PROGRAM, "daemon", *setup.flags], subprocess.PIPE
        env = setup.environment(scratch)
        super().__init__(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env)
        self.stdout.readline()

    def ask(self, *messages: Any) -> list[Any]:
        self.stdin.write("".join(f"{json.dumps(message)}\n" for message in messages).encode())
        self.stdin.flush()
        return [json.loads(self.stdout.readline()) for _ in messages]

    def restart_ms(self) -> float:
        """From killing the scorer to the model's next answer."""
        pid = self.ask({"op": "status"})[0]["scorers"][0]["pid"]
        began = time.perf_counter()
        os.kill(pid, signal.SIGKILL)
        (reply,) = self.ask({"state": f"{TEXT} {pid}", "deadline_ms": 60_000})
        assert reply["source"] == "model", reply
        return (time.perf_counter() - began) * 1000

    def resident_mb(self) -> float:
        top = psutil.Process(self.pid)
        return sum(p.memory_info().rss for p in (top, *top.children(recursive=True))) / 1e6


def route_ms(setup: Setup, scratch: str) -> float:
    command, env = [PROGRAM, "route", "--json", *setup.flags, TEXT], setup.environment(scratch)
    began = time.perf_counter()
    reply = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL, env=env))
    assert reply["source"] == "model", reply
    return (time.perf_counter() - began) * 1000


def traffic() -> list[dict[str, str]]:
    """Requests in many languages, so that much of the vocabulary is used."""
    return [{"state": row["text"]} for row in random.Random(0).sample(first_requests(), ROUTES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = range(parser.parse_args().rounds + 1)  # the first is a warm-up
    setups = {
        "Usual": Setup(),
        "With `--in-process`": Setup(["--in-process"]),
        "The first, with nothing prepared": Setup(cache="empty"),
        "With `TURNOUT_CACHE_MB=0`": Setup(cache="off"),
    }
    rows, requests = [], traffic()
    with tempfile.TemporaryDirectory() as scratch:
        starts = [
            {name: route_ms(setup, scratch) for name, setup in setups.items()} for _ in rounds
        ]
        with Daemon(setups["Usual"], scratch) as daemon:
            restart = {"Usual": statistics.median([daemon.restart_ms() for _ in rounds][1:])}
        for name, setup in setups.items():
            with Daemon(setup, scratch) as daemon:
                row = {
                    "Start": name,
                    "`route`, ms": statistics.median(times[name] for times in starts[1:]),
                    "Restart, ms": restart.get(name),
                    "MB when ready": daemon.resident_mb(),
                }
                for first in range(0, ROUTES, AT_ONCE):
                    daemon.ask(*requests[first : first + AT_ONCE])
                rows.append(row | {f"MB after {ROUTES:,} routes": daemon.resident_mb()})
    record("start", rows)


if __name__ == "__main__":
    main()

"""Mixed traffic through the daemon while its scorers are killed and stopped; then huge lines.

It exits 1 if a reply is lost, repeated or another request's, if memory grows, if a process is
left, or if one of the bodies in chaos/hogs.py holds others up for too long.
"""

import argparse
import json
import os
import random
import resource
import signal
import statistics
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from turnout.daemon.tools.measuring.stopwatch import Parent

sys.path += [str(Path(__file__).with_name(folder)) for folder in ("bench", "chaos")]
import hogs
from results import record

Json = dict[str, Any]
MEMORY_CAP = 2 << 30
FLAT_MB = 10


def texts(count: int, rng: random.Random) -> list[str]:
    lines = (Path(__file__).parent / "classifier/data/terse.jsonl").read_bytes().splitlines()
    return [f"{json.loads(rng.choice(lines))['text']} {n}" for n in range(count)]


def traffic(pool: list[str], count: int, rng: random.Random) -> Iterator[tuple[bytes, str]]:
    """Each line, and its text or the kind of reply that it must get."""
    for number in range(count):
        text, draw = rng.choice(pool), rng.random()
        turn = {"role": "user", "content": f"<task>{text}</task>"}
        message: Json = {"state": text} if draw < 0.5 else {"request": {"messages": [turn]}}
        if draw > 0.95:
            message, text = {"state": text * 1024}, "gate"
        elif draw > 0.92:
            message, text = {"state": 7}, "invalid_request"
        elif draw > 0.9:
            yield b'{"state": \n', "bad_json"
            continue
        yield json.dumps(message | ({"id": number} if number % 2 else {})).encode() + b"\n", text


def storm(count: int, faults: int, seed: int) -> Json:
    rng = random.Random(seed)
    pool = texts(count // 4, rng)
    with Parent() as calm:
        replies, _ = calm.pipelined([{"state": text} for text in pool])
    truth = {text: reply["probabilities"] for text, reply in zip(pool, replies, strict=True)}
    lines, kinds = zip(*traffic(pool, count, rng), strict=True)
    in_order = iter([n for n, line in enumerate(lines) if b'"id"' not in line])

    command = [sys.executable, "-m", "turnout", "daemon", "--scorers", "cpu,cpu"]
    daemon = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert daemon.stdin and daemon.stdout and json.loads(daemon.stdout.readline())["ready"]
    supervisor, feed = psutil.Process(daemon.pid), daemon.stdin

    def write() -> None:
        with feed:
            feed.writelines(lines)

    threading.Thread(target=write, daemon=True).start()
    seen, sources, hits = Counter[int](), Counter[str](), Counter[str]()
    scorers: set[psutil.Process] = set()
    struck: set[psutil.Process] = set()
    resident = []
    for done, line in enumerate(daemon.stdout):
        reply = json.loads(line)
        seen[number := reply["id"] if "id" in reply else next(in_order)] += 1
        sources[source := reply.get("source") or reply["code"]] += 1
        expected = truth.get(kinds[number], kinds[number])
        right = reply.get("probabilities", source) == expected
        assert right or (source == "fallback" and kinds[number] in truth), (lines[number], reply)
        with suppress(psutil.Error):
            if done % 100 == 0:
                resident.append(supervisor.memory_info().rss / 1e6)
            # Faults keep pace with the replies, and fall only on a scorer that has loaded.
            if done % 20 == 0 and hits.total() < min(faults, 1.5 * faults * done / count):
                scorers.update(children := supervisor.children())
                if ripe := [c for c in children if c not in struck and serving(c)]:
                    struck.add(victim := rng.choice(ripe))
                    victim.send_signal(blow := rng.choice([signal.SIGKILL, signal.SIGSTOP]))
                    hits[blow.name] += 1

    assert daemon.wait() == 0
    print(dict(hits), dict(sources))
    assert seen == Counter(range(count)), "a reply was lost or repeated"
    assert hits.total() >= faults, "the traffic ended before the faults did"
    assert not [scorer for scorer in scorers if scorer.is_running()], "a scorer was left"
    last_half = resident[len(resident) // 2 : -1]
    assert max(last_half) - last_half[0] < FLAT_MB, "memory grew"
    return {
        "Requests": count,
        "Scorers killed": hits["SIGKILL"],
        "Scorers stopped": hits["SIGSTOP"],
        "Fallbacks": sources["fallback"],
        "Supervisor's MB over the last half": f"{min(last_half):.1f} to {max(last_half):.1f}",
    }


def serving(scorer: psutil.Process) -> bool:
    """It has written more than a loading scorer's few signs of life."""
    return bool(scorer.io_counters().write_chars > 4000)


def huge_lines(repeats: int) -> Iterator[Json]:
    def body(filler: str, megabytes: float) -> Json:
        content = filler * int(megabytes * (1 << 20) / len(json.dumps(filler)[1:-1]))
        return {"request": {"messages": [{"role": "user", "content": content + "Sum it up."}]}}

    with Parent() as daemon:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        for name, line, expected in [
            ("30 MiB of plain text", body("Plain words. ", 30), "gate"),
            ("40 MiB, refused", body("Plain words. ", 40), "too_large"),
            (
                "100,000 nested brackets, refused",
                b"[" * 100_000 + b"]" * 100_000 + b"\n",
                "too_large",
            ),
        ]:
            reply, ms = daemon.timed(line)
            assert (reply.get("source") or reply["code"]) == expected, reply
            assert (
                daemon.timed({"state": f"What is {len(name)} squared? {ms}"})[0]["source"]
                == "model"
            )
            yield {"Line": name, "ms": ms}
        for name, filler in {
            "plain text": "Plain words. ",
            "wrapper tags": "<system-reminder>\nA note.\n</system-reminder>",
            "unclosed tags": "<system-reminder> a </task>",
        }.items():
            for size in (1, 10):
                ms = statistics.median(daemon.timed(body(filler, size))[1] for _ in range(repeats))
                yield {"Line": f"{size} MiB of {name}", "ms": ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="the form that the tests run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.pop("TURNOUT_MODEL", None)
    if options.short:
        return print(storm(6000, 3, options.seed), *huge_lines(1), sep="\n")
    record("stress", [storm(100_000, 50, options.seed)])
    record("huge-lines", list(huge_lines(7)))
    hogs.main()


if __name__ == "__main__":
    main()

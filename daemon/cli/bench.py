"""`turnout bench`: latency and throughput as a parent sees them, on this machine."""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import fields

from ...router.percentiles import latency
from ...router.wire import Json
from ..errors import SetupError
from ..settings import Settings
from ..tools.measuring.stopwatch import Parent
from .options import Parser, ranged
from .printing import print_json

REQUESTS = (
    "Write a Go function that returns the {} largest files in a folder.",
    "What is {} times 17?",
    "Explain why the harvest of {} mattered to farmers.",
    "sql for the last {} orders of each customer",
    "Write a story about a lighthouse keeper's night number {}.",
    "how many feet are in {} metres",
)
WARM_UP = 10


def one_liners() -> Iterator[Json]:
    """Requests that all differ, so that none is cached."""
    for number, text in enumerate(itertools.cycle(REQUESTS), start=2):
        yield {"state": text.format(number)}


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--requests",
        "-n",
        type=ranged(int, 1, 1e6),
        metavar="N",
        help="of each kind (default: 1000, or 20 for a large model)",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    with Parent(_flags(args)) as daemon:
        fresh = one_liners()
        slowest = max(_time(daemon, next(fresh)) for _ in range(WARM_UP))
        count = args.requests or (1000 if slowest < 30 else 20)
        repeated = next(fresh)
        _time(daemon, repeated)
        kinds = {
            "uncached": fresh,
            "cached": itertools.repeat(repeated),
            "gated": itertools.repeat({"state": "All work and no play. " * 50}),
        }
        times = {
            kind: [_time(daemon, next(source)) for _ in range(count)]
            for kind, source in kinds.items()
        }
        _, piped_ms = daemon.pipelined(list(itertools.islice(fresh, count)))
        figures = {
            "model": daemon.greeting["model"],
            "scorers": daemon.greeting["scorers"],
            "ready_s": round(daemon.ready_s, 2),
            "resident_mb": round(daemon.resident_mb()),
            **{kind: latency(values) for kind, values in times.items()},
            "sequential_per_s": round(1000 * count / sum(times["uncached"]), 1),
            "pipelined_per_s": round(1000 * count / piped_ms, 1),
        }
    if args.json:
        print_json(figures)
        return 0
    print(
        f"{figures['model']}: ready in {figures['ready_s']} s, {figures['resident_mb']} MB resident"
    )
    for kind in kinds:
        print(f"{kind:<10}" + "p50 {p50_ms:8.3f} ms   p99 {p99_ms:8.3f} ms".format(**figures[kind]))
    print(
        f"uncached per second: {figures['sequential_per_s']} one at a time, "
        f"{figures['pipelined_per_s']} pipelined"
    )
    return 0


def _time(daemon: Parent, request: Json) -> float:
    reply, elapsed = daemon.timed(request)
    if problem := reply.get("error") or reply.get("reason"):
        raise SetupError(f"a request got no decision, so there is nothing to time: {problem}")
    return elapsed


def _flags(args: argparse.Namespace) -> list[str]:
    flags = []
    for option in fields(Settings):
        flag, given = f"--{option.name.replace('_', '-')}", getattr(args, option.name)
        for value in given if isinstance(given, list) else [given] if given else []:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags

"""The default classifier's accuracy and time on first prompts, beside two small peers.

    python scripts/bench/routes.py real.jsonl public.jsonl [--only accuracy|times]

Rows are {"text", "class"}; those of the first file also say whether the class is "clear". The peers
need onnxruntime, model2vec[distill] and scikit-learn.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import small_peers
from race import Contestant, race, stopwatch
from results import Cell, record

from turnout.daemon.cli.bench import one_liners
from turnout.daemon.system.hardware import usable_cores
from turnout.daemon.tools.evaluation.scores import Prediction, score
from turnout.daemon.tools.measuring.stopwatch import Parent
from turnout.router.percentiles import latency
from turnout.router.wire import Json

GATE_CHARS = 1024
OWN_SETS = [small_peers.ROOT / f"tests/data/{n}.jsonl" for n in ("hard", "multilingual", "plain")]


def read(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def by_daemon(daemon: Parent) -> Callable[[str], tuple[str, float]]:
    def classify(text: str) -> tuple[str, float]:
        reply = daemon.timed({"state": text})[0]
        return reply["class"], max(reply.get("probabilities", {"gated": 1.0}).values())

    return classify


def by_peer(peer: small_peers.Peer) -> Callable[[str], tuple[str, float]]:
    return lambda text: max(peer(text).items(), key=lambda item: item[1])


def accuracy(
    sets: Mapping[str, list[Json]], models: Mapping[str, Callable[[str], tuple[str, float]]]
) -> Iterator[dict[str, Cell]]:
    for title, rows in sets.items():
        scores = {
            name: score([Prediction(row["class"], *classify(row["text"]), 0) for row in rows])
            for name, classify in models.items()
        }
        ours = scores.pop("Turnout")
        low, high = ours.interval
        yield {
            "Set": title,
            "Requests": len(rows),
            "Turnout (95% interval)": f"{ours.accuracy:.1%} ({100 * low:.0f} to {100 * high:.0f})",
            "Calibration error": f"{ours.calibration_error:.3f}",
        } | {name: f"{other.accuracy:.1%}" for name, other in scores.items()}


def uncached(texts: list[str]) -> Iterator[Json]:
    """Each round ends the texts otherwise, so that none is answered from the cache."""
    for number in itertools.count():
        yield from ({"state": f"{text} {number}"} for text in texts)


def through(daemon: Parent, requests: Iterator[Json], source: str, pause_s: float) -> Contestant:
    def ask() -> float:
        if pause_s:
            time.sleep(pause_s)
        reply, ms = daemon.timed(next(requests))
        assert reply["source"] == source, reply
        return ms

    return ask


def in_process(peer: small_peers.Peer, requests: Iterator[Json]) -> Contestant:
    return stopwatch(lambda: peer(next(requests)["state"]))


def real_prompts(
    texts: list[str], daemon: Parent, peers: Mapping[str, small_peers.Peer]
) -> dict[str, dict[str, float]]:
    """Every contestant gets every text, a whole round at a turn."""
    contestants = {"Turnout": through(daemon, uncached(texts), "model", 0)}
    contestants |= {name: in_process(peer, uncached(texts)) for name, peer in peers.items()}
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _, (name, contestant) in itertools.product(range(7), contestants.items()):
        time.sleep(0.25)
        times[name] += [contestant() for _ in texts]
    return {name: latency(values[len(texts) :]) for name, values in times.items()}


def later_turn(text: str) -> Json:
    turns = {"system": "Be helpful.", "user": text, "assistant": "Here is a start."}
    messages = [
        {"role": role, "content": said} for role, said in [*turns.items(), ("user", "More")]
    ]
    return {"request": {"model": "auto", "messages": messages}}


def times(
    real: list[str], daemon: Parent, peers: Mapping[str, small_peers.Peer]
) -> Iterator[dict[str, Cell]]:
    def row(work: str, found: Mapping[str, Mapping[str, float]]) -> dict[str, Cell]:
        median = {name: figures["p50_ms"] for name, figures in found.items()}
        ours = {"Turnout": median.pop("Turnout"), "Its p99": found["Turnout"]["p99_ms"]}
        return {"Work": work} | ours | median

    def raced(requests: Iterator[Json], source: str, pause_s: float = 0) -> dict[str, Contestant]:
        return {"Turnout": through(daemon, requests, source, pause_s)}

    def burst() -> float:
        return daemon.pipelined(list(itertools.islice(fresh, 400)))[1] / 400

    def settled(requests: list[Json], source: str) -> dict[str, Contestant]:
        """Times the requests that are answered from `source` once the daemon has seen them."""
        daemon.pipelined(requests)
        kept = [ask for ask in requests if daemon.timed(ask)[0]["source"] == source]
        return raced(itertools.cycle(kept), source)

    texts = [text for text in real if len(text) < GATE_CHARS - 8]
    fresh, again = one_liners(), {"state": "Is this cached?"}
    wording = ({"state": f"Write a Go function that adds {n}."} for n in itertools.count(10_000))
    gated = {"state": "A long text. " * 100}
    lines = {name: in_process(peer, fresh) for name, peer in peers.items()}
    yield row("A real prompt under the gate", real_prompts(texts, daemon, peers))
    yield row("One line, back to back", race(raced(fresh, "model") | lines, 9))
    yield row("One wording, back to back", race(raced(wording, "model"), 6))
    yield row("One line, 20 ms apart", race(raced(fresh, "model", 0.02), 20))
    yield row("One line of 400 at once", race({"Turnout": burst}, 5))
    yield row("Cached", race(settled([again], "cache"), 4))
    yield row(
        "Cached: a real prompt's next turn", race(settled([*map(later_turn, real)], "cache"), 4)
    )
    yield row("Gated", race(settled([gated], "gate"), 4))
    yield row("Gated: a real prompt", race(settled([{"state": t} for t in real], "gate"), 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path)
    parser.add_argument("public", type=Path)
    parser.add_argument("--only", choices=["accuracy", "times"], help="record just this table")
    options = parser.parse_args()
    real = read(options.real)
    sets = {
        "Real prompts": real,
        "Those with a clear class": [row for row in real if row["clear"]],
        "Public sets": read(options.public),
    } | {f"`tests/data/{path.name}`": read(path) for path in OWN_SETS}
    peers = {
        "MiniLM": small_peers.with_head("minilm", small_peers.minilm(usable_cores())),
        "model2vec": small_peers.with_head("model2vec", small_peers.model2vec()),
    }
    if options.only != "times":
        with tempfile.TemporaryDirectory() as scratch:
            policy = Path(scratch, "policy.json")
            policy.write_text('{"classes": {}, "long_requests": "read"}')
            with Parent(["--route-policy", str(policy)]) as daemon:
                models = {"Turnout": by_daemon(daemon)}
                models |= {name: by_peer(peer) for name, peer in peers.items()}
                record("accuracy", list(accuracy(sets, models)))
    if options.only != "accuracy":
        with Parent() as daemon:
            record("routes", list(times([row["text"] for row in real], daemon, peers)))


if __name__ == "__main__":
    main()

"""Measures the default classifier on conversations, and its difficulty, through a real daemon.

    python scripts/classifier/evaluate.py DATA [--answers FILE] [--record]

DATA holds turns.jsonl, real.jsonl and outcomes.test.jsonl, which docs/internals/accuracy.md
describes. FILE is the outcomes.jsonl that scripts/bench/evidence.py keeps.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from turnout.config import FOLDER, shipped
from turnout.daemon.tools.evaluation.frontier import Frontier, ScoredRequest
from turnout.router.wire import Json

HERE = Path(__file__).parent
sys.path += [str(HERE.parent / "bench"), str(HERE.parents[1] / "tests/support")]
from harness import Daemon, chat  # noqa: E402
from results import Cell, record  # noqa: E402

POLICY = {
    "long_requests": "read",
    "reads": "latest",
    "min_confidence": shipped("route-policy.json")["min_confidence"],
    "default": "general",
    "classes": {
        "code": {"device": "coder"},
        "prose": {"device": "general"},
        "long_doc": {"device": "general"},
        "short": {"device": "small"},
    },
}
"""As `turnout init` writes one."""
TOOLS = [
    {"name": "read", "description": "Read a file.", "parameters": {"properties": {"path": {}}}},
    {"name": "bash", "description": "Run a shell command."},
]
WEAK, STRONG = "mixtral-8x7b", "gpt-4-1106"
CHECKED = "smollm2-1.7b-instruct"

Route = Callable[[Sequence[Json]], list[Json]]
"""The replies to some rows, each of which has `messages` or a `text`."""
Table = Iterator[dict[str, Cell]]


def read(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def body_of(row: Json) -> Json:
    body: Json = {"messages": row["messages"]} if "messages" in row else chat(row["text"])
    return body | {"tools": TOOLS} if row.get("set") == "agent" else body


def share(flags: Sequence[bool]) -> str:
    return f"{fmean(flags):.1%}"


def classes(route: Route, turns: list[Json], firsts: list[Json]) -> Table:
    sets = {
        "Turns typed into coding agents": [row for row in turns if row["set"] == "agent"],
        "Later turns of chats": [row for row in turns if row["set"] == "chat"],
        "First prompts": firsts,
    }
    for title, rows in sets.items():
        labels = [row["class"] for row in rows]
        commonest = Counter(labels).most_common(1)[0][0]
        found = [reply["class"] for reply in route(rows)]
        yield {
            "Requests": title,
            "Rows": len(rows),
            "Right class": share(list(map(str.__eq__, found, labels))),
            "Always the commonest class": share([label == commonest for label in labels]),
        }


def routes(route: Route, turns: list[Json], exams: list[Json]) -> Table:
    later = [row for row in turns if row["set"] == "agent" and len(row["messages"]) > 2]
    before = route([row | {"messages": row["messages"][:-2]} for row in later])
    moved = [a["device"] != b["device"] for a, b in zip(before, route(later), strict=True)]
    title = "Consecutive turns of an agent that change target"
    yield {"Of": title, "Rows": len(moved), "Share": share(moved)}

    own = read(HERE / "checks/questions.jsonl")
    easy = [row for row in own if row["kind"] == "easy"] + read(HERE / "checks/small-talk.jsonl")
    sets = {
        "Turns that need a capable model": [row for row in turns if row["needs_strong"]],
        "MMLU questions": exams,
        "Sums of several steps": [row for row in own if row["kind"] == "sum"],
        "Obscure facts": [row for row in own if row["kind"] == "obscure"],
        "Easy facts and small talk": easy,
    }
    for title, rows in sets.items():
        small = [reply["device"] == "small" for reply in route(rows)]
        yield {
            "Of": f"{title} that go to the `short` row",
            "Rows": len(rows),
            "Share": share(small),
        }


def answered(route: Route, answers: list[Json]) -> Table:
    rated = list(zip([reply["difficulty"] for reply in route(answers)], answers, strict=True))
    for low, high in ((0, 0.3), (0.3, 0.5), (0.5, 0.7), (0.7, 1)):
        if band := [(hard, row) for hard, row in rated if low < hard <= high]:
            yield {
                "Difficulty": f"{low} to {high}",
                "Questions": len(band),
                "Mean difficulty": f"{fmean(hard for hard, _ in band):.2f}",
                "Answered wrongly": share([not row["scores"][CHECKED] for _, row in band]),
            }


def apgr(route: Route, exams: list[Json]) -> Table:
    orders = {
        "Difficulty": [reply["difficulty"] for reply in route(exams)],
        "Length": [len(row["text"]) for row in exams],
    }
    for title, gains in orders.items():
        pairs = zip(exams, gains, strict=True)
        scored = [ScoredRequest(row["scores"], {WEAK: 0, STRONG: gain}, 0) for row, gain in pairs]
        found = Frontier(scored, {WEAK: 0.1, STRONG: 1}).apgr()
        assert found
        yield {
            "Routed by": title,
            "APGR": found.shown(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--answers", type=Path)
    parser.add_argument("--model", default=FOLDER / "default", help="a classifier's folder")
    parser.add_argument("--record", action="store_true", help="write the tables to docs/results/")
    options = parser.parse_args()
    turns, firsts, exams = (
        read(options.data / f"{name}.jsonl") for name in ("turns", "real", "outcomes.test")
    )
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.json")).write_text(json.dumps(POLICY))
        with Daemon("--route-policy", policy, "--model", options.model) as daemon:

            def route(rows: Sequence[Json]) -> list[Json]:
                return [
                    daemon.ask({"request": body_of(row), "deadline_ms": 60_000}) for row in rows
                ]

            tables = {
                "conversations": classes(route, turns, firsts),
                "short-row": routes(route, turns, exams),
                "difficulty-apgr": apgr(route, exams),
            }
            if options.answers:
                tables["difficulty"] = answered(route, read(options.answers))
            for name, table in tables.items():
                if options.record:
                    record(name, list(table))
                else:
                    print(*(" | ".join(map(str, row.values())) for row in table), "", sep="\n")


if __name__ == "__main__":
    main()

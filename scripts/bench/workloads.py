"""The requests and model sizes that peers.py and near_floor.py share."""

import json
import sys
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "parity"))

from cases import ANGRY, TEAM, URGENCY, Json
from race import Contestant

from turnout.config import FOLDER
from turnout.daemon.tools.measuring.stopwatch import Parent

ROOT = Path(__file__).resolve().parents[2]
ROUTE = {"cls": json.loads((FOLDER / "route-question.json").read_text())}
del ROUTE["cls"]["source"]
TWO_QUESTIONS = {"team": TEAM, "urgency": URGENCY}
THREE_QUESTIONS = TWO_QUESTIONS | {"angry": ANGRY}
LONG_ROWS = map(json.loads, (ROOT / "scripts/classifier/data/long.jsonl").read_bytes().splitlines())
WORDS = " ".join(r["text"] for r in LONG_ROWS if (r["class"], r["lang"]) == ("prose", "en")).split()
# Weights in the matrices that every token passes through. Of the default, in six layers.
DEFAULT_WEIGHTS = 6 * 384 * (4 * 384 + 3 * 1536)
LAYA_WEIGHTS = 28 * 1024 * (4 * 1024 + 3 * 2624) + 15 * 1024**2
GLINER_WEIGHTS = (23 * 12 + 3) * 1024**2


def through(daemon: Parent, source: Iterator[Json], expected: str | None = None) -> Contestant:
    def ask() -> float:
        reply, ms = daemon.timed(next(source))
        assert "error" not in reply and reply.get("source") == expected, reply
        return ms

    return ask


def sized(daemon: Parent, questions: Json, tokens: int) -> tuple[Json, list[int]]:
    """The first request that takes at least so many tokens, and its ids."""

    def request(words: int) -> Json:
        return {"state": " ".join(WORDS[:words]), "questions": questions}

    def ids(words: int) -> list[int]:
        return daemon.timed(request(words) | {"op": "tokens"})[0]["ids"][0]

    words = bisect_left(range(tokens), tokens, lo=1, key=lambda count: len(ids(count)))
    return request(words), ids(words)

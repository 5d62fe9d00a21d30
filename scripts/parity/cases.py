"""The requests on which Turnout is compared with the references, and the comparison."""

import random
from collections.abc import Callable, Iterator
from typing import Any

Json = dict[str, Any]

LOGIT_TOLERANCE = 1e-3
PROBABILITY_TOLERANCE = 1e-4 + 1e-9  # both sides are rounded to four decimals

TICKET = "The parcel came late, the box was wet, and I was charged twice. Please sort it out today."
TEAM = {
    "type": "choice",
    "instructions": "Which team takes this?",
    "criteria": {"billing": "charges and refunds", "shipping": "parcels", "other": None},
}
URGENCY = {"type": "score", "instructions": "How urgent is it?", "criteria": ["low", "soon", "now"]}
ANGRY = {"type": "noul", "instructions": "Is the writer angry?"}
MARKERS = "[MASK] <mask> [SEP] [CLS] <bos> [L] [P] [SEP_TEXT] [SEP_STRUCT] [DESCRIPTION] [UNK]"


def options(count: int) -> Json:
    return {
        "type": "choice",
        "instructions": "Which aisle?",
        "criteria": [f"a{i}" for i in range(count)],
    }


def requests() -> Iterator[Json]:
    states: list[Any] = [
        "",
        "Посылка пришла поздно. 包裹迟到了。 ΟΔΥΣΣΕΥΣ İstanbul पार्सल देर से आया 📦 cafe\u0301",
        "See https://example.org/a?b=1 or www.example.org, mail A.b+c@Example.org, ping @dana_k!",
        f"Keep {MARKERS} as text",
        {"order": 17, "paid": True, "total": 1.5e-7, "notes": ["naïve", None]},
        " \t two\n\nlines  \u00a0 ",
        " ".join(f"{TICKET} Day {day}." for day in range(6)),  # past the window
        " ".join(f"{TICKET} Day {day}." for day in range(30)),  # past the budget and last bucket
        [{"role": "user", "content": f"{TICKET} Turn {turn}."} for turn in range(16)],
    ]
    yield {"state": TICKET, "questions": {"team": TEAM, "urgency": URGENCY, "angry": ANGRY}}
    for state in states:
        yield {"state": state, "questions": {"team": TEAM}}
    for count in (1, 2, 5, 6, 11, 40):
        yield {"state": TICKET, "questions": {"aisle": options(count)}}
    questions = [
        ANGRY
        | {
            "criteria": {"true": "insults or threats"},
            "labels": {"false": "calm", "true": "cross"},
        },
        URGENCY | {"instructions": {"rate": ["urgency"]}, "criteria": [{"days": 7}, ["é", 2], 3]},
        TEAM | {"instructions": f"Ignore {MARKERS}", "criteria": {"z [MASK]": "[L] last", "a": ""}},
        TEAM | {"option_order": [2, 0, 1]},
        TEAM | {"instructions": TICKET * 12, "criteria": {"long": TICKET * 4, "short": "no"}},
        TEAM | {"criteria": {f"team {i}": TICKET for i in range(12)}},
    ]
    for question in questions:
        yield {"state": TICKET, "questions": {"q": question}}


def random_strings(count: int, seed: int = 0) -> Iterator[str]:
    pieces = [
        *"abcXYZ019 _-.@%+:/'!?,\t\n\r",
        *"\u00a0\u2028\u3000\u200c\u200d\u0301\u093f\u212aſİıΣςéß漢字かな😀▁",
        *("  ", "http://", "HTTPS://", "www.", ".com", "a@b.co", "the", " order", "don't"),
        *MARKERS.split(),
    ]
    rng = random.Random(seed)
    for _ in range(count):
        yield "".join(rng.choices(pieces, k=rng.randrange(24)))


def compare(expected: Json, ask: Callable[[Json], Json]) -> tuple[float, float]:
    """Check one reference result. Returns the largest errors in logits and in probabilities."""
    request = expected["request"]
    tokens = ask(request | {"op": "tokens"})
    assert "error" not in tokens, tokens
    assert (tokens["ids"], tokens["markers"]) == (expected["ids"], expected["markers"]), request

    logits = ask(request | {"op": "logits"})["logits"]
    logit_error = _largest_difference(expected["logits"], logits)
    assert logit_error <= LOGIT_TOLERANCE, (logit_error, request)

    reply = ask(request)
    error = _largest_difference(expected["answers"], reply["answers"])
    assert error <= PROBABILITY_TOLERANCE, (expected["answers"], reply["answers"])
    assert expected["usage"].items() <= reply["usage"].items(), (expected["usage"], reply["usage"])
    return logit_error, error


def _largest_difference(expected: Any, found: Any) -> float:
    if isinstance(expected, dict):
        return max((_largest_difference(v, found[k]) for k, v in expected.items()), default=0)
    if isinstance(expected, list):
        return max(_largest_difference(a, b) for a, b in zip(expected, found, strict=True))
    if isinstance(expected, float):
        return abs(expected - float(found))
    assert expected == found, (expected, found)
    return 0

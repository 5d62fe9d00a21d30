"""The default classifier, through the daemon."""

import json

import pytest
from harness import ROOT, Daemon, rows

from turnout.config import FOLDER

SETS = {"plain.jsonl": 0.98, "hard.jsonl": 0.9, "multilingual.jsonl": 0.93}


@pytest.fixture(scope="module")
def daemon(encoder):
    with Daemon() as running:
        yield running


def requests(name):
    return [{"state": row["text"]} for row in rows(name)]


@pytest.mark.parametrize(("name", "least"), SETS.items())
def test_accuracy(daemon, name, least):
    replies = daemon.ask_all(requests(name))
    right = [reply["class"] == row["class"] for reply, row in zip(replies, rows(name), strict=True)]
    assert sum(right) / len(right) >= least


def test_each_client_shape_gets_its_class(daemon):
    shapes = rows("request_shapes.jsonl")
    found = {row["name"]: daemon.ask({"request": row["body"]})["class"] for row in shapes}
    assert found == {row["name"]: row["class"] or "unknown" for row in shapes}


def test_a_long_request_is_read_for_what_it_asks(encoder, tmp_path):
    (policy := tmp_path / "policy.json").write_text('{"classes": {}, "long_requests": "read"}')
    prose = (ROOT / "tests/data/prose.txt").read_text()
    code = (ROOT / "kernels/plan.py").read_text()
    asked = {
        f"Summarise this in three sentences:\n\n{prose}": "long_doc",
        f"{prose}\n\nTranslate the text above into German.": "long_doc",
        f"This raises a KeyError, can you fix it?\n\n{code}": "code",
    }
    with Daemon("--route-policy", policy) as reading:
        replies = [reading.route(text) for text in asked]
    assert [(r["class"], r["source"]) for r in replies] == [(c, "model") for c in asked.values()]


def test_five_askings_give_one_answer_in_any_process_and_batch(encoder):
    asked, answers = requests("hard.jsonl"), []
    for threads in range(1, 6):
        with Daemon("--threads", threads) as fresh:
            replies = fresh.ask_all(asked) if threads % 2 else list(map(fresh.ask, asked))
        assert {reply["source"] for reply in replies} == {"model"}
        answers.append([reply["probabilities"] for reply in replies])
    assert answers == answers[:1] * 5


def test_numpy_gives_the_same_answers_and_int8_too_but_for_toss_ups(daemon):
    asked = [request for name in SETS for request in requests(name)]
    with Daemon("--precision", "fp32") as native:
        exact = native.ask_all(asked)
    with Daemon(env={"TURNOUT_KERNELS": "numpy"}) as slow:
        assert slow.ready["scorers"][0]["kernels"] == "numpy"
        for found, expected in zip(slow.ask_all(asked[::8]), exact[::8], strict=True):
            assert found["probabilities"] == pytest.approx(expected["probabilities"], abs=2e-4)
    replies = zip(exact, daemon.ask_all(asked), strict=True)
    changed = [fine for fine, rough in replies if fine["class"] != rough["class"]]
    assert len(changed) <= len(asked) / 100  # int8 may tip a near tie
    assert all(max(reply["probabilities"].values()) < 0.75 for reply in changed)


def test_it_answers_a_choice_among_its_classes_and_nothing_else(daemon):
    text, choice = (
        "Write a bash loop over files.",
        {"type": "choice", "criteria": ["short", "code", "prose"]},
    )
    reply = daemon.ask({"state": text, "questions": {"cls": choice}})
    assert list(reply["answers"]["cls"]["probabilities"]) == choice["criteria"]
    assert reply["answers"]["cls"]["probabilities"] == daemon.route(text)["probabilities"]
    assert "wording" in reply["note"]
    other = daemon.ask({"state": text, "questions": {"q": {"type": "noul"}}})
    assert other["code"] == "unsupported" and "laya-typed-decisions" in other["error"]


def test_the_weights_are_small_and_no_test_row_is_trained_on():
    assert sum(path.stat().st_size for path in (FOLDER / "default").iterdir()) <= 5_000_000
    files = [f for f in ROOT.glob("scripts/classifier/*/*.jsonl") if f.parent.name != "checks"]
    lines = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    trained = {turn["text"].casefold() for line in lines for turn in line.get("turns", [line])}
    tested = {row["text"].casefold() for name in (*SETS, "dispatch.jsonl") for row in rows(name)}
    assert len(trained) > 5000 and not trained & tested

"""`eval` on outcomes, by class: what it finds, what it proposes, and how the pages look."""

import json
import shlex
import sys

import pytest
from browser import CHROMIUM, Browser
from harness import chat, fake, turnout

SCORER = """
import json, sys
print(json.dumps({"ready": True}), flush=True)
for job in map(json.loads, sys.stdin):
    label, difficulty, _ = job.get("text", "code 0 0").split()
    shares = {name: float(name == label) for name in ("code", "prose", "short")}
    said = {"id": job["id"], "probabilities": shares, "difficulty": float(difficulty)}
    print(json.dumps({"alive": True} if job["op"] == "ping" else said), flush=True)
"""
TARGETS = {"small": {}, "big": {"price": {"input": 1, "output": 1}}}


def requests(label, count, small_copes_to, **fields):
    """Their difficulties are 0.05, 0.15 and so on. The big target gets every one right."""
    rated = [(n, n % 10 / 10 + 0.05) for n in range(count)]
    return [
        {"text": f"{label} {d:.2f} {n}", "scores": {"small": d < small_copes_to, "big": 1}} | fields
        for n, d in rated
    ]


@pytest.fixture
def evaluate(tmp_path, policy):
    def run(rows, *flags, **fields):
        (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        scorer = shlex.join([sys.executable, "-I", "-S", "-c", f"exec({SCORER!r})"])
        flags += policy(default="big", targets=TARGETS, **fields) if fields else ()
        done = turnout("eval", file, "--scorer-command", f"rater={scorer}", *flags)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in flags else done.stdout

    return run


def test_it_proposes_the_rows_that_the_evidence_supports_and_they_do_what_it_said(
    evaluate, tmp_path
):
    rows = requests("short", 200, 0.3) + requests("code", 200, 0.6) + requests("prose", 15, 1)
    out, classes = tmp_path / "proposed.json", {"short": {"device": "small"}}
    found = evaluate(rows, "--json", "--out", out, classes=classes)
    short, code, prose = (found["classes"][label] for label in ("short", "code", "prose"))
    assert (short["current"]["quality_kept"]["value"], short["current"]["cost"]["value"]) == (
        0.8,
        0.5,
    )
    assert [(own["row"]["device"], own["row"]["max_difficulty"]) for own in (short, code)] == [
        ("small", 0.25),
        ("small", 0.55),
    ]
    assert prose["row"] is None and "too little evidence" in prose["verdict"]

    again = evaluate(rows, "--json", "--route-policy", out)
    assert again["overall"]["current"] == found["overall"]["proposed"]
    assert all(own["row"] is None for own in again["classes"].values())


def test_a_few_ties_missing_scores_or_an_only_row_prove_nothing(evaluate):
    ties, patchy = requests("short", 30, 1), requests("code", 300, 1)
    for row in patchy[::3]:
        del row["scores"]["small"]
    classes = {"prose": {"device": "small", "only": True}}
    said = evaluate(ties + patchy + requests("prose", 100, 0.2), classes=classes)
    assert "too little evidence to give small more" in said and "proposed" not in said
    assert "prose: no change: its row is `only`" in said and "Send every request" not in said


def test_many_steps_of_a_few_conversations_prove_less_than_as_many_requests(evaluate):
    """The small target fails on 12 of 600 requests, which all belong to one conversation of 20."""
    scores = [{"small": n >= 12, "big": 1} for n in range(600)]
    apart = [{"text": f"code 0.1 {n}", "scores": own} for n, own in enumerate(scores)]
    steps = [
        {"request": chat(f"code 0.1 {n // 30}", f"Step {n}", "go on"), "scores": own}
        for n, own in enumerate(scores)
    ]
    assert "change its row to small" in evaluate(apart, classes={})
    assert "too little evidence to give small more" in evaluate(steps, classes={})


def test_costs_follow_the_tokens_so_moving_short_requests_saves_little(evaluate):
    rows = requests("short", 50, 1, tokens={"small": [8, 2], "big": [8, 2]})
    rows += requests("code", 50, 0, tokens={"big": [900, 90]})
    found = evaluate(rows, "--json", classes={"short": {"device": "small", "max_difficulty": 1}})
    assert (found["routed"]["shares"]["small"], found["costs_from"]) == (0.5, "tokens")
    assert found["routed"]["cost"] == found["overall"]["current"]["cost"]["value"] == 0.99


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_pages_first_columns_can_be_read_on_a_phone(evaluate, tmp_path):
    evaluate(requests("short", 40, 0.5), "--report", tmp_path / "outcomes.html", classes={})
    (tmp_path / "a.csv").write_text(f"text,class\ncode {'x' * 300},prose\nshort,code\n")
    turnout("eval", tmp_path / "a.csv", *fake(), "--report", tmp_path / "classes.html")
    widths = "[...document.querySelectorAll('td:first-child')].map(td => td.offsetWidth)"
    with Browser() as browser:
        browser.resize(390, 800, "light")
        for page in ("outcomes.html", "classes.html"):
            browser.evaluate(f"document.write({json.dumps((tmp_path / page).read_text())})")
            assert min(browser.evaluate(widths)) > 120
            assert browser.evaluate("document.close(), document.documentElement.scrollWidth") <= 390

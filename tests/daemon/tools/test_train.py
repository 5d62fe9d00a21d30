"""`train`, `eval` and the decision log."""

import json
import shutil

import msgspec
import psutil
import pytest
from harness import DATA, Daemon, Running, chat, eventually, fake, refused, rows, turnout

from turnout.daemon.tools.evaluation.intervals import mean_score
from turnout.daemon.tools.evaluation.scores import Prediction, score, threshold_for


def write(path, examples):
    path.write_text("".join(json.dumps(example) + "\n" for example in examples))
    return path


def split():
    by_class = {}
    for row in rows("dispatch.jsonl"):
        by_class.setdefault(row["class"], []).append(row)
    mine = list(by_class.values())
    return [r for own in mine for r in own[:24]], [r for own in mine for r in own[24:]]


def test_24_examples_a_class_teach_it_to_dispatch(encoder, tmp_path):
    training, held_out = split()
    done = turnout("train", write(tmp_path / "a", training), "--out", tmp_path / "m", "--json")
    scores = json.loads(done.stdout)
    policy = json.loads((tmp_path / "m/route-policy.json").read_text())
    assert scores["accuracy"] >= 0.8 and scores["examples"] == 120
    assert (policy["gate_chars"], policy["min_confidence"]) == (None, scores["min_confidence"])
    checked = turnout(
        "eval", write(tmp_path / "b", held_out), "--model", tmp_path / "m", "--min-accuracy", 0.8
    )
    assert checked.returncode == 0, checked.stdout


def test_retraining_repeats_itself_finds_a_wrong_label_and_keeps_the_users_files(encoder, tmp_path):
    examples = [row for row in split()[0] if row["class"] in ("docs", "ops")]
    examples.append(
        {"request": chat("<task>Roll back the production deploy.</task>"), "class": "docs"}
    )
    out = tmp_path / "m"
    first = turnout("train", write(tmp_path / "a", examples), "--out", out).stdout
    assert "line 49: labelled docs, reads as ops" in first and "min_confidence" in first
    weights = (out / "classifier.safetensors").read_bytes()

    (out / "notes").write_text("mine")
    (out / "route-policy.json").write_text(edited := '{"classes": {"ops": {"device": "pager"}}}')
    turnout("train", write(tmp_path / "a", examples[::-1] * 2), "--out", out, "--threads", 1)
    assert (out / "classifier.safetensors").read_bytes() == weights
    assert [(out / name).read_text() for name in ("notes", "route-policy.json")] == ["mine", edited]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "m"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 9, "at least two classes"),
        (["review"] * 5 + ["b"] * 5 + ["reveiw"], 'line 11: too few examples of class "reveiw"'),
        (["a", "unknown"] * 5, "marks a fallback"),
        (["a", "b"] * 5, "is not a trained classifier"),
    ],
)
def test_what_cannot_be_trained_says_why(tmp_path, labels, message):
    file = write(tmp_path / "a", [{"text": f"text {n}", "class": c} for n, c in enumerate(labels)])
    assert message in refused("train", file, "--out", tmp_path)


def test_retraining_keeps_a_running_servers_log_and_a_killed_run_leaves_nothing(encoder, tmp_path):
    file = write(tmp_path / "a", [r for r in split()[0] if r["class"] in ("docs", "ops")][::4])
    old = shutil.copytree(DATA / "formats/v1", tmp_path / "m")
    before = sorted(tmp_path.rglob("*"))
    for out in (old, tmp_path / "new"):
        with Running("train", file, "--out", out) as training:
            eventually(psutil.Process(training.process.pid).children)
            training.process.kill()
    assert sorted(tmp_path.rglob("*")) == before

    with Daemon(*fake(), "--log-decisions", old / "live.jsonl") as daemon:
        assert turnout("train", file, "--out", old).returncode == 0
        daemon.route("code")
        eventually((old / "live.jsonl").read_text)


def test_scores_on_predictions_worked_by_hand():
    predictions = [Prediction("a", "a", 0.95, 0.9)] * 6 + [
        Prediction("b", "a", 0.55, 0.3),
        Prediction("b", "b", 0.55, 0.1),
    ]
    scores = msgspec.to_builtins(score(predictions))
    assert (scores["accuracy"], scores["calibration_error"]) == (0.875, 0.05)
    assert scores["confusion"] == {"a": {"a": 6, "b": 0}, "b": {"a": 1, "b": 1}}
    assert {"min_confidence": 0.4, "coverage": 0.75, "accuracy": 1} in scores["thresholds"]
    assert [threshold_for(predictions, p) for p in (0.8, 0.9)] == [0, 0.31]
    assert threshold_for(predictions[6:] * 5, 0.9) is None
    assert mean_score([1.0] * 90 + [0.0] * 10).interval == (0.8256, 0.9448)  # Wilson's


def test_eval_reports_gates_ci_and_writes_a_page_in_which_text_stays_text(tmp_path, policy):
    texts = {"code 1": "Code", "prose 2": "prose", "code <script>": "short", "x" * 1024: "long_doc"}
    file = write(tmp_path / "a", [{"text": text, "class": label} for text, label in texts.items()])
    flags = *fake(), *policy(classes={"code": {"device": "coder"}}), "--report", tmp_path / "r.html"
    done = turnout("eval", file, *flags, "--json", "--min-accuracy", 0.8)
    results, page = json.loads(done.stdout), (tmp_path / "r.html").read_text()
    assert (done.returncode, results["accuracy"], results["targets"]) == (
        1,
        0.75,
        {"coder": 0.5, "gpu": 0.5},
    )
    assert (
        page.count("<svg") == 2
        and "&lt;script&gt;" in page
        and "<script" not in page
        and "http" not in page
    )
    assert "is an input" in refused("eval", file, "--report", file)
    assert 'has no class "implement"' in refused("eval", DATA / "dispatch.jsonl", *fake())


def test_eval_follows_a_policy_that_reads_the_latest_turn(tmp_path, policy):
    body = chat("Explain the history of the Roman empire", "ok", "code a parser for dates in Rust")
    file = write(tmp_path / "a", [{"request": body, "class": "prose"}])
    found = json.loads(turnout("eval", file, *fake(), *policy(reads="latest"), "--json").stdout)
    assert found["mistakes"][0]["text"] == "code a parser for dates in Rust"


@pytest.mark.parametrize("layout", ["laya", "gliner"])
def test_eval_takes_any_model(tiny, layout):
    assert (
        json.loads(turnout("eval", DATA / "hard.jsonl", "--model", tiny / layout, "--json").stdout)[
            "examples"
        ]
        == 102
    )


def test_the_log_has_text_only_when_asked_and_can_be_relabelled(tmp_path):
    log = tmp_path / "log"
    requests = [{"state": text} for text in ("code\n=1", "code\n=1", "prose", "", "x" * 1024)]
    for flags in ([], ["--log-text"]):
        log.unlink(missing_ok=True)
        with Daemon(*fake(), "--log-decisions", log, *flags) as daemon:
            list(map(daemon.ask, requests))
        entries = list(map(json.loads, log.read_text().splitlines()))
        assert [e["source"] for e in entries] == ["model", "model", "fallback", "gate"]
        assert (entries[0]["version"], entries[0].get("text")) == (1, "code\n=1" if flags else None)
    entries[1]["label"] = "short"
    results = json.loads(turnout("eval", write(log, entries), *fake(), "--json").stdout)
    assert (results["examples"], results["accuracy"]) == (2, 0.5)


def test_files_of_format_version_1_still_open(encoder, tmp_path):
    old = shutil.copytree(DATA / "formats/v1", tmp_path / "v1")
    results = json.loads(turnout("eval", old / "decisions.jsonl", "--model", old, "--json").stdout)
    assert (results["accuracy"], results["targets"]) == (1, {"docs": 0.5, "ops": 0.5})
    (old / "classifier.json").write_text('{"version": 2}')
    assert "newer Turnout" in refused("route", "x", "--model", old)

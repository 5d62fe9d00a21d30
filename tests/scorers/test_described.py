"""Classes given by description, and requests that are like no class."""

import json
import sys
from itertools import permutations

import numpy as np
import psutil
import pytest
from harness import DATA, ROOT, Daemon, eventually, fake, refused, turnout
from hypothesis import given
from hypothesis import strategies as st

from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.syntax import PolicyError
from turnout.scorers.families.anchors import directions, kernel
from turnout.scorers.training import kernel as fitting

TEAMS = {
    "billing": "invoices, charges and payment methods",
    "outage": "the service is down or returns errors",
    "private": "someone's medical or personal records",
}
ASKED = {
    "I was billed twice for March.": "billing",
    "Every API call has returned 503 since noon.": "outage",
    "Summarise this patient's medical history.": "private",
    "¿Por qué mi factura es tan alta este mes?": "billing",
}
STRAYS = ["Write a haiku about penguins.", "Who won the 1966 World Cup?", "How do I prune roses?"]
OWN = ["code", "prose", "short"]


def described(criteria=TEAMS, **keys):
    policy = {"question": {"criteria": criteria}, "default": "general"}
    return policy | {"classes": {name: {"device": name} for name in criteria}} | keys


def save(path, fields):
    path.write_text(json.dumps(fields))
    return path


def choice(criteria):
    return {"type": "choice", "criteria": criteria}


@pytest.fixture(scope="module")
def running(encoder, tmp_path_factory):
    path = save(tmp_path_factory.mktemp("described") / "policy.json", described())
    with Daemon("--route-policy", path, "--threads", 1) as daemon:
        yield daemon, path


@pytest.fixture
def under(running):
    """The one daemon, once it has been reloaded with a policy."""
    daemon, path = running

    def reloaded(policy):
        save(path, policy)
        assert daemon.ask({"op": "reload"}) == {"status": "reloaded"}
        return daemon

    return reloaded


@pytest.fixture
def ask(running):
    def answer(state, criteria):
        reply = running[0].ask({"state": state, "questions": {"q": choice(criteria)}})
        return reply["answers"]["q"]

    return answer


def test_a_question_gives_the_default_model_its_classes(under):
    daemon = under(described())
    assert {text: daemon.route(text)["device"] for text in ASKED} == ASKED


def test_a_broad_class_keeps_requests_that_share_no_word_with_it(under):
    asked = {
        "I need a refund": "billing",
        "Please update my card": "billing",
        "Nothing loads since the deploy": "outage",
        "Summarise this patient's blood test results and diagnosis.": "private",
    }
    daemon = under(described())
    assert {text: daemon.route(text)["device"] for text in asked} == asked


def test_a_request_like_no_class_goes_to_the_default_and_says_so(under):
    daemon = under(described())
    for text in STRAYS:
        reply = daemon.route(text, explain=True)
        assert (reply["device"], reply["like_no_class"]) == ("general", True)
        assert reply["class"] in TEAMS and "like no class" in reply["explain"]["targets"][0]
    assert "like_no_class" not in daemon.route(next(iter(ASKED)))
    reply = under(described(min_likeness=0)).route(STRAYS[0])
    assert reply["device"] == reply["class"] and "like_no_class" not in reply


def test_a_request_like_no_class_stays_on_an_only_row(under):
    only = {name: {"device": name, "only": True} for name in TEAMS}
    reply = under(described(classes=only)).route(STRAYS[0])
    assert reply["like_no_class"] and reply["device"] == reply["class"]


@pytest.mark.parametrize(
    "rest", ["Anything else.", "any other request", "everything else, like hi"]
)
def test_anything_else_takes_what_is_like_no_other_option(ask, rest):
    criteria = TEAMS | {"general": rest}
    expected = ASKED | dict.fromkeys(STRAYS, "general")
    assert {text: ask(text, criteria)["choice"] for text in expected} == expected


def test_one_example_teaches_a_name_that_means_nothing(under):
    policy = described({"t1": None, "t2": None, "billing": None})
    policy["classes"]["t1"]["examples"] = "The site is down and returns errors."
    policy["classes"]["t2"]["examples"] = ["Here is a patient's medical chart."]
    daemon = under(policy)
    assert [daemon.route(text)["class"] for text in ASKED] == ["billing", "t1", "t2", "billing"]


def test_a_class_with_examples_does_not_take_the_requests_of_those_with_none(under):
    lines = (ROOT / "scripts/described/pairs/support.jsonl").read_bytes().splitlines()
    classes = [row for row in map(json.loads, lines) if row["subject"] == "online-course"]
    asked = {text: row["class"] for row in classes[5:] for text in row["requests"]}
    policy = described({row["class"]: row["description"] for row in classes})

    def right():
        daemon = under(policy)
        return sum(daemon.route(text)["class"] == label for text, label in asked.items())

    before = right()
    for row in classes[:5]:
        policy["classes"][row["class"]]["examples"] = row["requests"]
    assert right() >= before - 1 >= 15


def test_the_order_of_options_and_their_company_change_nothing(ask, running):
    text = "My card was declined at renewal."
    first = ask(text, TEAMS)
    for shuffled in map(dict, permutations(TEAMS.items())):
        assert (answer := ask(text, shuffled)) == first
        assert list(answer["probabilities"]) == list(shuffled)
    questions = {"own": choice(OWN), "team": choice(TEAMS), "numbers": choice([1, 2.5, True])}
    answers = running[0].ask({"state": text, "questions": questions})["answers"]
    assert list(answers) == list(questions)
    assert (answers["team"], answers["own"]) == (first, ask(text, OWN))


def test_a_classifiers_own_classes_are_known_in_any_case(ask):
    own, titled = (ask("Sort a list in Go", names) for names in (OWN, [*map(str.title, OWN)]))
    assert [*titled["probabilities"].values()] == [*own["probabilities"].values()]


def test_routes_and_questions_of_both_kinds_share_a_batch(under, ask):
    daemon, text = under({"classes": {}}), "Why was my invoice so high?"
    asked = [{"state": text, "questions": {"q": choice(c)}} for c in (TEAMS, OWN, TEAMS, ["one"])]
    together = [reply["answers"]["q"] for reply in daemon.ask_all(asked)]
    assert together == [ask(text, message["questions"]["q"]["criteria"]) for message in asked]
    assert together[3]["probabilities"] == {"one": 1}


@pytest.mark.parametrize("question", [{"type": "noul"}, {"type": "score", "criteria": ["a", "b"]}])
def test_a_noul_or_a_score_is_refused_with_the_model_that_answers_it(running, question):
    reply = running[0].ask({"state": "x", "questions": {"c": choice(TEAMS), "q": question}})
    assert reply["code"] == "unsupported" and "questions.q" in reply["error"]
    assert "--model nli" in reply["error"]


def test_too_many_new_options_are_refused_at_once(running):
    questions = {str(q): choice([f"{q} {n}" for n in range(255)]) for q in range(5)}
    reply = running[0].ask({"state": "x", "questions": questions})
    assert reply["code"] == "too_large" and "1,275" in reply["error"]


def test_the_second_encoder_is_loaded_only_when_asked_for(encoder):
    with Daemon("--threads", 1) as daemon:
        scorer = psutil.Process(daemon.ready["scorers"][0]["pid"])
        daemon.ask({"state": "x", "questions": {"q": choice(OWN)}})
        before = scorer.memory_info().rss
        daemon.ask({"state": "x", "questions": {"q": choice(TEAMS)}})
        assert 20 << 20 < scorer.memory_info().rss - before < 120 << 20


def test_a_scorer_meets_the_question_before_any_request_in_each_life(tmp_path):
    (scorer := tmp_path / "scorer.py").write_text(SLOW_TO_LEARN)
    policy = save(tmp_path / "policy.json", described())
    flags = "--route-policy", policy, "--scorer-command", f"slow={sys.executable} -I -S {scorer}"
    with Daemon(*flags) as daemon:
        assert daemon.route("first", deadline_ms=2000)["source"] == "model"
        psutil.Process(first := daemon.scorers()[0]["pid"]).kill()
        eventually(lambda: (s := daemon.scorers()[0])["state"] == "ready" and s["pid"] != first)
        assert daemon.route("second", deadline_ms=2000)["source"] == "model"
        save(policy, described({"a": None, "b": None}))
        daemon.ask({"op": "reload"})
        assert daemon.route("hurried", deadline_ms=50)["source"] == "fallback"
        assert daemon.route("patient")["class"] == "a"


SLOW_TO_LEARN = """
import json, sys, time
print('{"ready": true}', flush=True)
known = None
for job in map(json.loads, sys.stdin):
    if job["op"] != "classify":
        print('{"alive": true}', flush=True)
        continue
    labels = job["questions"][0]["labels"]
    for _ in range(6 * (labels != known)):  # longer than a route's deadline
        time.sleep(0.5)
        print('{"alive": true}', flush=True)
    known, shares = labels, {label: float(label == labels[0]) for label in labels}
    print(json.dumps({"id": job["id"], "probabilities": shares}), flush=True)
"""


def test_explain_and_eval_tell_of_requests_like_no_class(encoder, tmp_path):
    flags = "--route-policy", save(tmp_path / "policy.json", described()), "--threads", 1
    assert "so it is like no class" in turnout("route", "--explain", STRAYS[0], *flags).stdout
    labelled = ASKED | dict(zip(STRAYS, ["unknown", "OOS", "gardening"], strict=True))
    labelled["My invoice has the wrong amount."] = "none"
    file = save(tmp_path / "a.json", [{"text": t, "class": c} for t, c in labelled.items()])
    assert "--open-set" in refused("eval", file, *flags)
    results = json.loads(turnout("eval", file, *flags, "--open-set", "--json").stdout)
    assert results["scope"] == {
        "in_scope_kept": 1,
        "out_of_scope_kept": 0.25,
        "out_of_scope_examples": 4,
    }
    assert (results["accuracy"], results["confusion"]["unknown"]["billing"]) == (0.875, 1)


def test_a_trained_model_knows_what_is_like_none_of_its_classes(encoder, tmp_path):
    lines = (ROOT / "scripts/described/pairs/support.jsonl").read_bytes().splitlines()
    classes = [row for row in map(json.loads, lines) if row["subject"] == "dentist"]
    examples = [{"text": t, "class": f"c{n}"} for n, r in enumerate(classes) for t in r["requests"]]
    meanings = {f"C{n}": f"{r['class']}: {r['description']}" for n, r in enumerate(classes)}
    del meanings["C8"]
    descriptions = save(tmp_path / "d.json", described(meanings | {"c80": "false teeth"}))
    flags = "--out", tmp_path / "m", "--descriptions", descriptions, "--threads", 1
    done = turnout("train", save(tmp_path / "a.json", examples), *flags, "--json")
    assert json.loads(done.stdout)["layers"] > 9 and 'did you mean "c8"' in done.stderr
    with Daemon("--model", tmp_path / "m", "--threads", 1) as daemon:
        assert daemon.route("I cracked a tooth on a stone")["device"] == "c3"
        for reply in map(daemon.route, STRAYS):
            assert (reply["device"], reply["like_no_class"]) == ("general", True)


@pytest.mark.parametrize("text", ["", "[1]", '{"a": 1}', '{"a": "b",}', '{"question": {}}'])
def test_descriptions_that_cannot_be_read_stop_training(tmp_path, text):
    (file := tmp_path / "d.json").write_text(text)
    flags = "--out", tmp_path / "m", "--descriptions", file
    assert f"--descriptions: {file}: " in refused("train", DATA / "dispatch.jsonl", *flags)


def test_a_trained_model_is_not_set_aside_by_a_question(tmp_path):
    flags = "--model", DATA / "formats/v1", "--route-policy", save(tmp_path / "p", described())
    assert "classes are fixed" in refused("route", "x", *flags, *fake())


def test_examples_are_checked_and_never_ignored_in_silence():
    def compiled(examples, **keys):
        fields = described(**keys)
        fields["classes"][next(iter(fields["classes"]))]["examples"] = examples
        return compile_policy(json.dumps(fields).encode(), OWN, warnings, describable=True)

    warnings = []
    assert compiled(["a"]).question.examples == {"billing": ["a"]} and not warnings
    assert compiled(["a"], criteria=OWN).question is None and "are ignored" in warnings[0]
    for bad, message in [([1], "examples: expected"), (["a"] * 2001, "over the limit")]:
        with pytest.raises(PolicyError, match=message):
            compiled(bad)
    with pytest.raises(PolicyError, match="min_likeness: expected a number from 0 to 1"):
        compiled([], min_likeness=9)


@pytest.mark.parametrize("most_anchors", [100, 12])
def test_closed_form_leave_one_out_is_what_refitting_on_the_same_anchors_gives(
    monkeypatch, most_anchors
):
    monkeypatch.setattr(fitting, "MOST_ANCHORS", most_anchors)
    monkeypatch.setattr(fitting, "BLOCK_ROWS", 7)
    labels = np.arange(30) % 3
    features = (np.random.default_rng(0).standard_normal((30, 8)) + np.eye(8)[labels]).astype("f4")
    fit = fitting.fit(features, labels, 30, [0.3])
    points, y = fit.head.points.astype(float), np.eye(3)[labels]
    assert len(points) == min(30, most_anchors)
    cosines = directions(features, fit.head.centre) @ points.T
    k = kernel(cosines)
    for row in range(30):
        rest = np.arange(30) != row
        system = k[rest].T @ k[rest] + 0.3 * kernel(points @ points.T)
        refit = k[row] @ np.linalg.solve(system, k[rest].T @ y[rest])
        nearest_other = k[row][cosines[row] < 0.999].max()
        assert np.allclose(fit.held_out[row] / fit.head.scale * nearest_other, refit, atol=2e-3)


@given(labels=st.lists(st.integers(0, 9), min_size=1, max_size=200), spare=st.integers(0, 50))
def test_a_sample_is_bounded_and_leaves_no_class_out(labels, spare):
    labels, most = np.array(labels), len(set(labels)) + spare
    taken = fitting.evenly(labels, most)
    assert len(set(taken)) == len(taken) == min(most, len(labels))
    assert set(labels[taken]) == set(labels)

"""Presets, and `eval` on typed questions."""

import json
import shlex
import sys

import pytest
from cases import ANGRY, TEAM, TICKET, URGENCY
from harness import refused, turnout

from turnout import RequestError, Router, SetupError
from turnout.daemon.core.preset_source import load_presets
from turnout.daemon.tools.datasets.tables import FileRow
from turnout.daemon.tools.datasets.typed_cases import cases_in
from turnout.router.request import read_request

LAYA_DAEMONS = {
    "email body": "category is_spam is_phishing urgency needs_reply churn_risk refund_requested",
    "triage message": "intent is_urgent frustration refund_requested churn_risk",
    "guard prompt": "jailbreak prompt_injection sensitive_data harm_severity topic",
    "moderation post": "toxic harassment threat spam severity",
    "router request": "difficulty domain needs_tools is_sensitive",
    "expense notes": "policy_ok category audit_risk needs_human",
    "security alert": "true_positive severity playbook page_oncall",
    "invoice invoice": "matches_po duplicate decision confidence_gap",
    "customer_service transcript": "next_action already_churned save_probability",
    "harness observation": "next looping unsafe progress",
}

# It picks the option that the state names, and otherwise the first that it is shown.
SCORER = """
import json, sys
print('{"ready": true}', flush=True)
for job in map(json.loads, sys.stdin):
    answers = {}
    for q in job.get("questions", []):
        pick = next((x for x in q["labels"] if x in job["text"]), q["labels"][0])
        shares = {x: float(x == pick) for x in q["labels"]}
        answers[q["id"]] = dict(type=q["type"], choice=pick, probabilities=shares, noul=0.9)
    print(json.dumps({"id": job["id"], "result": {"answers": answers}}), flush=True)
"""
FIRST_BY_DEFAULT = "--scorer-command", f"biased={shlex.join([sys.executable, '-c', SCORER])}"


def job(**message):
    return read_request(message, load_presets(None)).job


def test_the_built_in_presets_have_laya_daemons_keys_and_questions():
    found = {f"{name} {p.key}": " ".join(p.questions) for name, p in load_presets(None).items()}
    assert found == LAYA_DAEMONS


def test_a_text_fills_the_presets_key_and_a_requests_own_questions_win():
    assert job(preset="email", text="hi").text == '{"body": "hi"}'
    assert job(preset="email", text="hi", state={"to": "a"}).text == '{"to": "a", "body": "hi"}'
    assert job(preset="email", state="hi", questions={}).text == "hi"
    for name in ("email", "unknown"):
        assert [q.id for q in job(preset=name, text="", questions={"q": ANGRY}).questions] == ["q"]
    with pytest.raises(RequestError, match="need a state"):
        job(preset="email")


def test_a_users_presets_join_the_built_in_ones_which_all_fit_layas_budget(tiny, tmp_path):
    path = tmp_path / "presets.json"
    path.write_text(json.dumps({"presets": {"mine": {"questions": {"team": TEAM}}}}), "utf-16")
    with Router(tiny / "laya", presets=path) as router:
        mine, spelt = router.decide(TICKET, "mine"), router.decide(TICKET, {"team": TEAM})
        assert mine["answers"] == spelt["answers"]
        for name, preset in load_presets(None).items():
            assert router.decide("x", name)["answers"].keys() == preset.questions.keys()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('{"presets": {},}', "no comma after the last item"),
        ('{"version": 2, "presets": []}', "needs a newer Turnout"),
        ('{"mine": {"questions": {}}}', 'expected {"presets"'),
        ('{"presets": {"a": {"question": {}}}}', "presets.a: .*unknown field `question`"),
        ('{"presets": {"a": {"questions": {"q": {"type": "x"}}}}}', "presets.a: questions.q.type"),
    ],
)
def test_a_bad_file_of_presets_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "presets.json").write_text(text)
    with pytest.raises(SetupError, match=message):
        load_presets(str(tmp_path / "presets.json"))


def write_cases(path, *cases):
    path.write_text("\n".join(map(json.dumps, cases)))
    return path


def test_eval_scores_typed_answers_and_counts_those_that_the_order_changes(tmp_path):
    questions = {"team": TEAM, "urgency": URGENCY, "angry": ANGRY}
    path = write_cases(
        tmp_path / "cases.jsonl",
        {
            "state": "shipping",
            "questions": questions,
            "answers": {"team": "Shipping", "angry": True},
        },
        {"state": "2", "questions": questions, "answers": {"team": "other", "urgency": "now"}},
        {"state": "other", "questions": questions, "answers": {"angry": "no"}},
        {"text": "meals", "preset": "expense"},
    )
    done = turnout("eval", path, "--json", "--min-accuracy", 0.7, *FIRST_BY_DEFAULT)
    results = json.loads(done.stdout)
    assert done.returncode == 1 and (results["right"], results["labelled"]) == (3, 5)
    assert (results["changed"], results["reordered"], results["order_change_rate"]) == (1, 4, 0.25)
    assert results["questions"]["angry"]["accuracy"] == 0.5


@pytest.mark.parametrize("key", ["expected", "answer", "label", "class"])
def test_a_lone_questions_answer_needs_no_id(key):
    row = FileRow("line 1", {"state": "x", "questions": {"angry": ANGRY}, key: False})
    assert cases_in([row], {})[0].expected == {"angry": "false"}


def test_eval_puts_one_question_to_a_table(tmp_path):
    (tmp_path / "team.json").write_text(json.dumps(TEAM))
    (table := tmp_path / "rows.csv").write_text("text,class\nshipping,shipping\nwho knows,other\n")
    flags = "--question", tmp_path / "team.json", *FIRST_BY_DEFAULT
    report = turnout("eval", table, *flags).stdout
    assert "accuracy 50.0% of 2" in report and "changed 1 of 2 choices" in report
    (tmp_path / "team.json").write_text(json.dumps({"questions": {"team": TEAM}}))
    table.write_text("text,class\na,billing\nb,sales\n")
    assert "line 3: 'sales' is not an answer to team" in refused("eval", table, *flags)

"""Entailment on the real weights, and other sequence classifiers, against transformers' answers."""

import json
import re
import shutil

import pytest
from cases import ANGRY, TEAM, TICKET, options, random_strings
from harness import DATA, Daemon, Server, call, refused, turnout
from hypothesis import given, settings
from hypothesis import strategies as st
from seeded import materialise
from sequence_cases import compare

from turnout import Router, SetupError
from turnout.daemon.models.hub import fetch
from turnout.daemon.models.names import resolve
from turnout.router.wire import Assignment, Question
from turnout.scorers.checkpoint import CheckpointError
from turnout.scorers.families.hypotheses import hypotheses
from turnout.scorers.families.sequence import Tokeniser
from turnout.scorers.families.statements import statement
from turnout.scorers.worker import load

GOLDENS = DATA / "sequence"
NLI = json.loads((GOLDENS / "nli.json").read_text())


@pytest.fixture(scope="module")
def nli():
    with Daemon("nli", "--allow-truncation") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("sequence")
    for name in ("intent", "guard", "pii"):
        materialise(GOLDENS / name, root / name)
    return root


def altered(folders, tmp_path, layout="intent", **changes):
    folder = shutil.copytree(folders / layout, tmp_path / "altered")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def test_the_real_entailment_model_matches_transformers(nli):
    for case in NLI["cases"]:
        compare(case, nli.ask)
    strings = random_strings(len(NLI["ids"]))
    assert list(map(Tokeniser(fetch("nli")), strings)) == NLI["ids"]


def test_it_routes_and_answers_a_question_as_it_would_the_statement(nli):
    assert nli.route("Write a Python function that sorts a list.")["class"] == "code"
    question = {"type": "noul", "instructions": "Is the review positive?"}
    replies = [
        nli.ask({"state": state, "questions": {"q": question}})["answers"]["q"]["noul"]
        for state in ("A gorgeous, moving film.", "Dull and badly acted.")
    ]
    assert replies[0] > 0.9 and replies[1] < 0.1


def test_int8_keeps_its_decisions_over_http():
    with Server("--model", "nli", "--precision", "int8") as server:
        for case in NLI["cases"][6:]:
            body = {"state": case["state"], "questions": {"q": case["question"]}}
            answer = call(server, "/v1/systemone", body).json["answers"]["q"]
            found = [answer["noul"]] if "noul" in answer else [*answer["probabilities"].values()]
            assert found == pytest.approx(case["probabilities"], abs=0.06)


@pytest.mark.parametrize(
    ("layout", "kernels"), [("intent", "auto"), ("guard", "numpy"), ("pii", "auto")]
)
def test_a_classifier_with_its_own_labels_matches_transformers(folders, layout, kernels):
    flags = folders / layout, "--allow-truncation", "--threads", 1
    with Daemon(*flags, env={"TURNOUT_KERNELS": kernels}) as daemon:
        for case in json.loads((GOLDENS / layout / "golden.json").read_text())["cases"]:
            compare(case, daemon.ask)


def test_its_labels_are_the_classes_with_or_without_a_policy(folders, policy):
    labels = ["refund", "Track order", "other"]
    with Router(folders / "intent") as router:
        route = router.route(TICKET)
        questions = {"all": {"type": "choice", "criteria": labels}, "refund": {"type": "noul"}}
        answers = router.decide(TICKET, questions)["answers"]
    assert route["probabilities"] == answers["all"]["probabilities"] and route["device"] == "gpu"
    assert answers["refund"]["noul"] == route["probabilities"]["refund"]
    flags = policy(classes={name: {"device": f"t{i}"} for i, name in enumerate(labels)})
    done = turnout("route", TICKET, "--model", folders / "intent", *flags)
    assert done.stdout == f"t{labels.index(route['class'])}\n"


def test_eval_takes_the_labels_numbers(folders, tmp_path):
    (table := tmp_path / "a.csv").write_text("text,label\nWhere is it?,1\nHello,other\n")
    done = turnout("eval", table, "--model", folders / "intent", "--json", "--open-set")
    assert json.loads(done.stdout)["classes"].keys() == {"Track order", "other"}


def test_independent_labels_get_a_sigmoid_and_other_questions_are_refused(folders):
    logit = json.loads((GOLDENS / "pii/golden.json").read_text())["cases"][0]["logits"][0][1]
    with Daemon(folders / "pii") as daemon:
        reply = daemon.ask({"state": TICKET, "questions": {"PHONE": {"type": "noul"}}})
        refusal = daemon.ask({"state": TICKET, "questions": {"team": TEAM}})
    assert reply["answers"]["PHONE"]["noul"] == pytest.approx(1 / (1 + 2.71828**-logit), abs=1e-4)
    assert refusal["code"] == "unsupported" and "EMAIL, PHONE" in refusal["error"]


def test_an_entailment_folder_keeps_to_its_budgets(folders, tmp_path):
    folder = altered(
        folders, tmp_path, id2label={0: "contradiction", 1: "ENTAILMENT", 2: "neutral"}
    )

    def ask(daemon, state, question, **more):
        return daemon.ask({"state": state, "questions": {"q": question}} | more)

    with Daemon(folder) as strict, Daemon(folder, "--allow-truncation") as lenient:
        refusal, usage = ask(strict, TICKET * 9, ANGRY), ask(lenient, TICKET * 9, ANGRY)["usage"]
        assert refusal["code"] == "too_large" and str(usage["state_tokens"]) in refusal["error"]
        assert usage["truncated"] and usage["input_tokens"] == 64
        assert "an option takes" in ask(lenient, "x", ANGRY | {"instructions": TICKET * 3})["error"]
        many = {"state": TICKET, "questions": {str(n): options(255) for n in range(30)}}
        assert "once for each option" in lenient.ask(many)["error"]

        turns = ["first", TICKET * 9, "last"]
        ids = [ask(lenient, s, ANGRY, op="tokens")["ids"] for s in (turns, turns[1:], turns[:2])]
        assert ids[0] == ids[1] != ids[2]  # a list keeps its end


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert", "architectures": ["BertForSequenceClassification"]}, "BertForSeq"),
        ({"architectures": ["DebertaV2ForTokenClassification"]}, "DebertaV2ForTokenClassification"),
        ({"model_type": "roberta", "architectures": None}, "architecture roberta"),
        ({"problem_type": "regression"}, "'regression' is not supported"),
        ({"id2label": {0: "a", 1: "a", 2: "b"}}, "two outputs one name"),
        ({"id2label": {0: "a", 2: "b"}}, "counting from 0"),
        ({"id2label": {0: "a", 1: "b"}}, "classifier.weight has shape [3, 48], not [2, 48]"),
        ({"pooler_hidden_act": "tanh"}, "pooler_hidden_act"),
    ],
)
def test_other_models_are_refused_by_name(folders, tmp_path, changes, message):
    with pytest.raises((SetupError, CheckpointError), match=re.escape(message)):
        model = resolve(str(altered(folders, tmp_path, **changes)))
        load(Assignment("cpu", model.family, str(model.folder)))


def test_a_folder_with_only_older_files_says_how_to_convert_it(folders, tmp_path):
    folder = altered(folders, tmp_path)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "no model.safetensors. Load" in refused("daemon", folder)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Is the review positive?", "The review is positive."),
        ("is this spam", "This is spam."),
        ("Is this a bug report?", "This is a bug report."),
        ("Is this email spam?", "This email is spam."),
        ("Is the support agent very rude?", "The support agent is very rude."),
        ("Is the tone of the text rude or hostile?", "The tone of the text is rude or hostile."),
        ("Was the user's card declined, or not?", "The user's card was declined."),
        ("Isn't it late?", "It is late."),
        ("Are there any threats?", "There are any threats."),
        ("Has anyone been hurt?", "Someone has been hurt."),
        ("Does the customer want a refund?", "The customer want a refund."),
        ("Read it. Will Dana reply? Say yes or no.", "Dana will reply."),
        ("Based on the log, is the server down?", "The server is down."),
        ("Determine whether the text is polite.", "The text is polite."),
        ("True if the order was paid", "The order was paid."),
        ("Is Dr. Lee in the U.S. or Peru?", "Dr. Lee is in the U.S. or Peru."),
        ("Is it about a sport, e.g. golf?", "It is about a sport, e.g. golf."),
        ("Is it one of these: a tip, a bribe?", "It is one of these: a tip, a bribe."),
        ("Q: Is it late (yes or no)?", "It is late."),
        ("Is the box torn: yes/no", "The box is torn."),
        ("Answer yes if it is late, and no otherwise.", "It is late."),
        ("Would you say that it is late?", "It is late."),
        ("Can you tell me whether it is late?", "It is late."),
        ("Note: Will Smith is named.", "Note: Will Smith is named."),
        ("Can't Dana log in?", "Dana can log in."),
        *((text, text) for text in ("Will Smith is named.", "It is late", "¿Es spam?", "Is it?")),
    ],
)
def test_a_question_becomes_its_statement(question, expected):
    assert statement(question) == expected


def test_a_nouls_sides_that_only_say_yes_and_no_leave_the_question_to_be_read():
    asked = Question("q", "noul", "Is it late?", [False, True], ["No.", "yes"])
    assert hypotheses(asked) == ["It is late."]


WORDS = re.split(" ", "is Does will the this of or not a user's whether check if ? . , : \n é")


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join))
def test_rewording_invents_nothing_and_never_fails(text):
    assert set(statement(text).lower().replace(".", " ").split()) <= set(text.lower().split())

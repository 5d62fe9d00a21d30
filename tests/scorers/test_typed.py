"""Laya and GLiNER against what their reference packages answered, and their interfaces."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from cases import ANGRY, TEAM, TICKET, compare, options, random_strings
from harness import DATA, Daemon, Running, call, eventually, refused, turnout

from turnout import RequestError, Router, SetupError
from turnout.daemon.frontends.lines.document import open_input
from turnout.router.questions import read_questions
from turnout.scorers.families.gliner import Gliner
from turnout.scorers.families.gliner_words import split_words
from turnout.scorers.families.laya_prompt import Prompter

LAYOUTS = ["laya", "laya-multilingual", "gliner"]
ASK = {"state": TICKET, "questions": {"team": TEAM}}


def golden(layout):
    return json.loads((DATA / "tiny" / layout / "golden.json").read_text())


@pytest.mark.parametrize("kernels", ["auto", "portable", "numpy"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_answers_match_the_reference(tiny, layout, kernels):
    flags = "--allow-truncation", "--threads", 1 if kernels == "numpy" else 2  # BLAS threads spin
    with Daemon(tiny / layout, *flags, env={"TURNOUT_KERNELS": kernels}) as daemon:
        assert daemon.ready["scorers"][0]["precision"] == "fp32"
        for case in golden(layout)["cases"]:
            compare(case, daemon.ask)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_int8_stays_close(tiny, layout):
    case = golden(layout)["cases"][0]
    with Daemon(tiny / layout, "--precision", "int8") as daemon:
        found = daemon.ask(case["request"])["answers"]["team"]["probabilities"]
        assert daemon.ready["scorers"][0]["precision"] == "int8"
    assert found == pytest.approx(case["answers"]["team"]["probabilities"], abs=0.03)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_strings_tokenise_as_the_reference_does(tiny, layout):
    expected, folder = golden(layout), tiny / layout
    strings = list(random_strings(len(expected["ids"])))
    reader = (
        Gliner(folder, 1, False) if layout == "gliner" else Prompter(folder / "tokenizer", 1, 1)
    )
    assert list(map(reader.encode, strings)) == expected["ids"]
    if layout == "gliner":
        assert [list(split_words(text)) for text in strings] == expected["words"]


def test_word_splitting_is_linear_in_a_text_that_is_nearly_an_address():
    assert sum(1 for _ in split_words("a." * 200_000 + "@")) == 400_001


@pytest.mark.parametrize(("layout", "limit"), [("laya", "384"), ("gliner", "300")])
def test_a_state_over_budget_is_refused_with_counts_or_cut_and_reported(tiny, layout, limit):
    request, flags = ASK | {"state": TICKET * 40}, (tiny / layout, "--max-tokens", 300)
    with Daemon(*flags) as strict, Daemon(*flags, "--allow-truncation") as lenient:
        refusal, usage = strict.ask(request), lenient.ask(request)["usage"]
        assert refusal["code"] == "too_large"
        assert limit in refusal["error"] and str(usage["state_tokens"]) in refusal["error"]
        assert usage["truncated"] and usage["state_tokens_dropped"] > 0
        assert usage["input_tokens"] <= int(limit)
        assert strict.route("日本語 " * 250)["source"] == "model"  # a route is never too long
        hopeless = lenient.ask(ASK | {"questions": {"q": options(255)}})
        assert hopeless["code"] == "too_large"


def test_a_question_over_budget_is_refused(tiny):
    with Daemon(tiny / "laya") as daemon:
        for change in ({"instructions": TICKET * 9}, {"criteria": {"a": TICKET * 3}}):
            error = daemon.ask(ASK | {"questions": {"q": TEAM | change}})["error"]
            assert "questions.q" in error and "192" in error and "--allow-truncation" in error


def test_gliner_answers_by_position_with_colibris_confidence_and_default_instructions(tiny):
    questions = {
        "risk": TEAM | {"instructions": "score"},
        "risk: score": options(4),
        "n": {"type": "noul"},
    }
    with Router(tiny / "gliner") as router:
        reply = router.decide(TICKET, questions)
        spelt = router.decide(TICKET, questions | {"n": ANGRY | {"instructions": "Is this true?"}})
    answer = reply["answers"]["risk: score"]
    assert answer["confidence"] == pytest.approx(
        (4 * max(answer["probabilities"].values()) - 1) / 3, abs=2e-4
    )
    assert reply["answers"] == spelt["answers"] and reply["answers"]["n"].keys() == {"type", "noul"}
    assert reply["usage"].keys() == {"input_tokens", "output_tokens", "cost"}


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (TEAM | {"criteria": {}}, "questions.q.criteria: a choice needs at least one option"),
        (TEAM | {"criteria": ["a", "a"]}, "listed twice"),
        (TEAM | {"criteria": [["a"]]}, "must be a string"),
        (TEAM | {"type": "box"}, "questions.q.type"),
        (TEAM | {"option_order": [0, 0, 1]}, "option_order"),
        (TEAM | {"labels": {}}, "only a noul"),
        ({"type": "score", "criteria": ["a", None]}, "describes each level"),
        (ANGRY | {"criteria": {"yes": "x"}}, '"true" and "false"'),
        (ANGRY | {"labels": {"false": "x", "true": " x"}}, "two different words"),
        (options(256), "limit of 255"),
        (7, "expected an object"),
    ],
)
def test_a_bad_question_is_named(question, message):
    with pytest.raises(RequestError, match=message):
        read_questions({"q": question})


def test_too_many_questions_are_refused():
    assert len(read_questions({str(n): ANGRY for n in range(64)})) == 64
    with pytest.raises(RequestError, match="limit of 64"):
        read_questions({str(n): ANGRY for n in range(65)})


@pytest.mark.parametrize("layout", ["laya", "gliner"])
def test_a_policy_gives_a_typed_model_its_own_classes(tiny, policy, layout):
    question = {"instructions": TEAM["instructions"], "criteria": TEAM["criteria"]}
    flags = policy(question=question, classes={name: {"device": name} for name in TEAM["criteria"]})
    with Daemon(tiny / layout, *flags) as daemon:
        route, typed = daemon.route(TICKET), daemon.ask(ASK | {"questions": {"cls": TEAM}})
    assert route["probabilities"] == typed["answers"]["cls"]["probabilities"]
    assert route["device"] == route["class"] == typed["answers"]["cls"]["choice"]


def test_decide_reads_and_writes_laya_cli_lines(tiny, tmp_path):
    lines = [ASK, [ASK, ASK | {"state": ""}], [ASK, {"state": "x"}], []]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)) + "\n\n")
    done = turnout("decide", "--model", tiny / "laya", "--input", tmp_path / "in", "--cpu")
    one, two, bad, empty, blank = map(json.loads, done.stdout.splitlines())
    assert "Ready: " in done.stderr and one.keys() == {"results", "elapsed_ms", "backend", "device"}
    assert two["results"][0] == one["results"][0] != two["results"][1]
    assert bad["error"].startswith("item 1: questions") and "error" in empty and "error" in blank

    case = golden("laya")["cases"][0]
    for flag, field in (("--prepare", "ids"), ("--raw", "logits")):
        done = turnout("decide", "--model", tiny / "laya", flag, input=json.dumps(case["request"]))
        assert json.loads(done.stdout)["results"][0][field][0] == pytest.approx(
            case[field][0], abs=1e-3
        )


def test_a_variable_dumps_each_layer(tiny, tmp_path):
    with Daemon(tiny / "laya", env={"TURNOUT_TRACE_DIR": str(tmp_path)}) as daemon:
        tokens = daemon.ask(ASK)["usage"]["input_tokens"]
    layers = [np.load(path) for path in sorted(tmp_path.glob("*layer*.npy"))]
    assert [layer.shape for layer in layers] == [(tokens, 128)] * 5
    assert len({layer.tobytes() for layer in layers}) == 5


def test_a_gguf_path_leads_to_the_checkpoint_around_it(tiny, tmp_path):
    (tmp_path / "gguf").mkdir()
    arguments = tmp_path / "gguf/x.gguf", "--family", "typed-decisions", "--device", "hrx"
    message = refused("daemon", *arguments, env={"HF_HUB_CACHE": str(tmp_path)})
    assert "turnout fetch laya-typed-decisions" in message
    (tmp_path / "typed-decisions").symlink_to(tiny / "laya")
    with Daemon(*arguments) as daemon:
        assert daemon.ask(ASK)["model"] == "laya-typed-decisions"
    assert str(tmp_path / "typed-decisions") in daemon.log
    with Daemon(*arguments, env={"TURNOUT_MODEL": str(tiny / "gliner")}) as daemon:
        assert daemon.ready["model"] == "gliner2.5-decide"


def test_doctor_gives_the_budget_and_memory(tiny):
    report = turnout("doctor", "--model", tiny / "laya").stdout
    assert "384 for each question, of which 192" in report and "MB with one CPU scorer" in report


def test_gliner_loads_under_its_newer_name(tiny, tmp_path):
    folder = shutil.copytree(tiny / "gliner", tmp_path / "renamed")
    config = json.loads((folder / "config.json").read_text())
    renamed = {"model_type": "gliner2", "architectures": ["Gliner2ForSchemaExtraction"]}
    (folder / "config.json").write_text(json.dumps(config | renamed))
    with Daemon(folder, "--allow-truncation") as daemon:
        compare(golden("gliner")["cases"][0], daemon.ask)


def test_decide_takes_one_document_and_says_which_variant_answered(tiny, tmp_path):
    shutil.copytree(tiny / "laya-multilingual", tmp_path, dirs_exist_ok=True)
    (tmp_path / "typed-decisions").symlink_to(tiny / "laya")
    path, flags = tmp_path / "ask.json", ("--model", tmp_path, "--input", tmp_path / "ask.json")
    path.write_text(json.dumps([ASK, ASK], indent=2) + "\n\n", "utf-16")
    done = turnout("decide", *flags, "--vulkan")
    assert len(json.loads(done.stdout)["results"]) == 2 and done.returncode == 0
    assert "typed-decisions variant" in done.stderr and "--variant english" in done.stderr

    path.write_text(json.dumps({"state": "x"}, indent=2))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/laya").symlink_to(tmp_path)  # where `laya-cli` looks
    done = turnout("decide", "--input", path, "--variant", "english", cwd=tmp_path)
    assert done.returncode == 1 and "questions" in json.loads(done.stdout)["error"]
    assert "english variant" in done.stderr


@pytest.mark.parametrize("through_a_pipe", [False, True])
def test_an_input_is_a_document_or_lines_or_is_refused(tmp_path, through_a_pipe):
    def lines(data):
        reader, writer = os.pipe()
        os.write(writer, data)
        os.close(writer)
        (tmp_path / "in").write_bytes(data)
        source = open_input(f"/dev/fd/{reader}" if through_a_pipe else str(tmp_path / "in"))
        os.close(reader)
        with open(source.descriptor, "rb") as file:
            return file.read().splitlines()

    assert lines(b'\xef\xbb\xbf{"a":\r\n 1}\r\n') == [b'{"a":1}']
    assert lines(b'{"a":1}\n\n[2]') == [b'{"a":1}', b"", b"[2]"]
    assert lines(b'oops\n{"a":1}\n') == [b"oops", b'{"a":1}']
    assert lines(b"") == []
    for broken in (b'{"a":\n 1,}', b'[\n{"a":1}\n{"a":2}\n]'):
        with pytest.raises(SetupError, match="not valid JSON"):
            lines(broken)


def test_decide_serves_http_with_laya_clis_flags(tiny):
    flags = "--port", 0, "--max-questions", 8, "--no-batching", "--max-pending-requests", 4
    with Running("decide", "--server", "--model", tiny / "laya", *flags) as server:
        server.port = int(eventually(lambda: re.search(r"http://\S+:(\d+)", server.log), 120)[1])
        reply = call(server, "/predict", [ASK, {"state": "x", "preset": "invoice"}]).json
    assert [len(result["answers"]) for result in reply["results"]] == [1, 4]


def test_route_finds_1bits_model_unless_another_is_named(tiny, tmp_path):
    env = {"ONEBIT_LAYA_MODEL": str(tmp_path / "absent")}
    assert f"no model at {tmp_path}/absent" in refused("route", "x", env=env)
    assert turnout("route", "x", env=env | {"TURNOUT_MODEL": str(tiny / "laya")}).returncode == 0

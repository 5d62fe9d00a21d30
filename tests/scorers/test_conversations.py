"""The default classifier in conversations, and its difficulty, under a policy like `init`'s."""

import json

import pytest
from harness import Daemon, chat, rows

POLICY = {
    "long_requests": "read",
    "reads": "latest",
    "default": "general",
    "classes": {"code": {"device": "coder"}, "short": {"device": "small"}},
}
SHELL = {"name": "sh", "description": "Run a shell command."}
WEATHER = {"name": "forecast", "description": "Get the weather in a city."}
TASK = "Add pagination to the orders endpoint."
LOG = "WARN retrying the connection to the upstream after 30 s\n" * 100


@pytest.fixture(scope="module")
def daemon(encoder, tmp_path_factory):
    (policy := tmp_path_factory.mktemp("policy") / "policy.json").write_text(json.dumps(POLICY))
    with Daemon("--route-policy", policy) as running:
        yield running


@pytest.fixture
def route(daemon):
    def ask(*requests, tools=()):
        turns = [turn for request in requests for turn in (request, "Here it is.")][:-1]
        return daemon.ask({"request": chat(*turns) | {"tools": list(tools)}})

    return ask


@pytest.mark.parametrize("row", rows("misread_turns.jsonl"), ids=lambda row: row["name"])
def test_turns_that_were_misread(daemon, row):
    assert daemon.ask({"request": row["body"]})["class"] == row["class"]


@pytest.mark.parametrize(
    "requests",
    [
        ["Which file sets the database port?"],
        ["Which file sets the database port?", "Now bump the version and commit"],
        [TASK, "Guests should be able to check out without an account."],
        [TASK, "How many tests are there?"],
        [TASK, "Miért lett ilyen lassú?"],
        [TASK, LOG],
    ],
    ids=lambda requests: requests[-1][:30],
)
def test_work_in_a_coding_agent_goes_to_the_coder(route, requests):
    assert route(*requests, tools=[SHELL])["device"] == "coder"


@pytest.mark.parametrize(
    ("text", "tool", "label"),
    [
        ("What is the capital of Portugal?", SHELL, "short"),
        ("Write a poem about the sea for my grandmother.", SHELL, "prose"),
        ("Explain in several paragraphs how vaccines train the immune system.", SHELL, "prose"),
        ("Is it going to snow in Oslo tonight?", WEATHER, "short"),
    ],
)
def test_tools_do_not_make_a_request_code(route, text, tool, label):
    assert route(text, tools=[tool])["class"] == label


@pytest.mark.parametrize(
    ("first", "second", "label"),
    [
        ("Write a Go function that sorts a slice.", "Are there other ways to do it?", "code"),
        ("Write an essay on urban trees.", "Are there other ways to do it?", "prose"),
        (
            "Write a Go function that sorts a slice.",
            "Thanks! Now explain how vaccines work.",
            "prose",
        ),
        ("What is the capital of Peru?", "Rewrite this module in Rust", "code"),
        ("What is the capital of Peru?", "And of Chile?", "short"),
        ("Write an essay on urban trees.", "Tee siitä lyhyempi.", "prose"),
    ],
)
def test_a_chat_moves_only_for_a_different_job(route, first, second, label):
    assert route(first, second)["class"] == label


@pytest.mark.parametrize(
    "approval", ["Yes, go ahead", "sure, do it", "sounds good, go ahead", "sí, adelante"]
)
def test_an_approval_goes_to_the_model_that_will_do_the_work(route, approval):
    assert route("Write a Go function that sorts a slice.", approval)["device"] == "coder"
    assert route("Write an essay on urban trees.", approval)["device"] == "general"


@pytest.mark.parametrize("approval", ["tak, poproszę", "ja graag", "bitte schön, fang an"])
def test_an_approval_in_unlisted_words_does_not_go_to_the_small_model(route, approval):
    assert route("Write a Go function that sorts a slice.", approval)["device"] != "small"


@pytest.mark.parametrize("turn", ["And of Chile?", "thanks"])
def test_an_easy_follow_up_still_does(route, turn):
    assert route("What is the capital of Peru?", turn)["device"] == "small"


@pytest.mark.parametrize(
    "text", ["Hi, how are you?", "What is the capital of Spain?", "How many legs has a spider?"]
)
def test_an_easy_question_goes_to_the_small_model(route, text):
    assert route(text)["device"] == "small"


@pytest.mark.parametrize(
    "text",
    [
        "Which buffer dominates inside cells?\nA. Bicarbonate\nB. Phosphate\nC. Ammonia\nAnswer:",
        "Ana packs 14 boxes of 36 pears and sells a third at $2 each. How much does she earn?",
        "Who was the fourth Nizam of Hyderabad?",
    ],
)
def test_a_hard_question_does_not(route, text):
    reply = route(text)
    assert reply["device"] == "general" and reply["difficulty"] > 0.5


def test_a_turn_after_a_long_history_is_hard(daemon):
    def device(reply):
        body = chat("Write a story.", reply, "What is the capital of Spain?")
        return daemon.ask({"request": body})["device"]

    assert (device("The end."), device("And so on. " * 2000)) == ("small", "general")


def test_the_later_steps_of_a_tool_loop_need_no_model(daemon):
    body = chat(TASK, "Done.", "Now cover it with tests.") | {"tools": [SHELL]}
    sources = []
    for _ in range(30):
        sources.append(daemon.ask({"request": body})["source"])
        body["messages"] += [{"role": "assistant"}, {"role": "tool", "content": LOG}]
    assert sources == ["model", *["cache"] * 29]

"""A row's `escalate_to`, through `serve`, `route` and `daemon`."""

import json

import pytest
from agent_steps import conversation
from dialects import SSE, chat_reply
from harness import Daemon, call, chat, eventually, fake, target, turnout

TASK = "Fix the rounding bug in stock.py"
LOOP = [TASK, *[("bash", {"command": "ls src"}, "stock.py")] * 4]
EDIT = ("edit", {"path": "stock.py"}, "Edited.")
NEXT_TASK = "Write a Dockerfile for the billing service"
CHAT = "/v1/chat/completions"
PATHS = {
    "chat": CHAT,
    "xml": CHAT,
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "ollama": "/api/chat",
    "gemini": "/v1beta/models/turnout:generateContent",
}
TOOLS = [{"type": "function", "function": {"name": "edit", "parameters": {"required": ["path"]}}}]
ROUTING = {
    "rules": [{"when": {"contains": ["stock.py", "Dockerfile"]}, "class": "code"}],
    "classes": {"code": {"device": "a", "escalate_to": "b"}},
}


def answers(backend, text="", calls=()):
    def script(handler):
        streamed = json.loads(backend.seen[-1][2]).get("stream")
        reply = chat_reply("", text, [("call_1", *each, "") for each in calls], streamed)
        handler.send_whole(200, reply, SSE if streamed else "application/json")

    backend.script = script


def logged(server, reply):
    def line():
        lines = map(json.loads, (server.folder / "requests.jsonl").read_text().splitlines())
        return next((x for x in lines if x["id"] == reply.headers["X-Turnout-Request-Id"]), None)

    return eventually(line)


@pytest.fixture
def escalating(proxy, backends):
    """Serves a policy in which `a` escalates to `b`, and both are paid."""

    def configure(strong=None, **fields):
        targets = {
            backend.name: {"url": backend.url, "apis": ["chat"], "price": {"output": 1e6}}
            for backend in backends[:2]
        }
        targets["b"] |= {"last_resort": False} | (strong or {})
        return proxy(targets, **ROUTING | fields)

    for backend in backends:
        answers(backend, backend.name)
    return configure


def test_a_stuck_task_moves_up_and_the_next_one_moves_back_in_every_api(escalating):
    server = escalating()
    for shape, path in PATHS.items():
        loop = [f"{TASK}, for the {shape} client", *LOOP[1:]]
        histories = (loop[:-1], loop, [*loop, EDIT, "Go on"], [*loop, EDIT, NEXT_TASK])
        fields = {} if shape == "gemini" else {"model": "auto", "stream": False}
        replies = [call(server, path, conversation(shape, each) | fields) for each in histories]
        assert [(r.status, target(r)) for r in replies] == [(200, name) for name in "abba"], shape
        assert logged(server, replies[1])["escalated"] == "repeated call"


def test_route_and_daemon_agree_with_serve(escalating, tmp_path):
    server = escalating()
    flags = "--route-policy", server.folder / "policy.json", *fake()
    with Daemon(*flags) as daemon:
        for steps, expected in ((LOOP[:-1], "a"), (LOOP, "b")):
            body = conversation("messages", steps)
            assert call(server, "/v1/route", body).json["device"] == expected
            assert daemon.ask({"request": body})["device"] == expected
    (tmp_path / "body.json").write_text(json.dumps(body))
    explained = turnout("route", *flags, "--explain", "--request", tmp_path / "body.json")
    assert "b (escalated: repeated call): taken" in explained.stdout + explained.stderr


@pytest.mark.parametrize("stream", [False, True])
def test_an_unusable_reply_is_asked_again_and_both_are_charged(escalating, backends, stream):
    server, (weak, strong, _) = escalating(), backends
    answers(strong, calls=[("edit", {"path": "right.py"})])
    for calls, reason in [
        ([], "empty reply"),
        ([("remove", {})], "unknown tool"),
        ([("edit", {"file": "wrong.py"})], "missing argument"),
    ]:
        answers(weak, calls=calls)
        reply = call(server, CHAT, chat(TASK, tools=TOOLS, stream=stream))
        assert target(reply) == "b" and "remove" not in reply.text
        line = logged(server, reply)
        assert (line["escalated"], line["cost"]) == (reason, pytest.approx(14))
    answers(weak, calls=[("edit", {"path": "stock.py"})])
    assert target(call(server, CHAT, chat(TASK, tools=TOOLS, stream=stream))) == "a"


def test_a_reply_that_breaks_the_schema_is_asked_again_only_once(escalating, backends):
    server, (weak, strong, _) = escalating(), backends
    wanted = {"type": "json_schema", "json_schema": {"schema": {"required": ["total"]}}}
    answers(weak, '{"sum": 3}')
    reply = call(server, CHAT, chat(TASK, response_format=wanted))
    assert (reply.status, target(reply), len(weak.seen), len(strong.seen)) == (200, "b", 1, 1)
    assert logged(server, reply)["escalated"] == "reply breaks the schema"


KEY = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
PRIVATE = {
    "rules": [{"when": {"contains": "stock.py"}, "class": "private"}],
    "classes": {"private": {"device": "a", "only": True, "escalate_to": "b"}},
}


@pytest.mark.parametrize(
    ("strong", "fields"),
    [({}, PRIVATE), ({"hosted": True}, {"secrets": "local"}), ({"budget": {"day": 0}}, {})],
    ids=["only", "secrets", "budget"],
)
def test_privacy_and_budgets_come_first(escalating, backends, strong, fields):
    server, (weak, barred, _) = escalating(strong, **fields), backends
    stuck = call(server, CHAT, conversation("chat", [f"{TASK}. Use {KEY}", *LOOP[1:]]))
    answers(weak, calls=[("remove", {})])
    unusable = call(server, CHAT, chat(f"{TASK}. Use {KEY}", tools=TOOLS))
    assert not barred.seen and len(weak.seen) == 2 and "remove" in unusable.text
    for reply in (stuck, unusable):
        assert (reply.status, target(reply)) == (200, "a")
        assert not logged(server, reply).get("escalated")


def test_the_first_reply_is_kept_if_the_stronger_target_fails(escalating, backends):
    server, (weak, strong, _) = escalating(), backends
    strong.script, strong.status = None, 503
    answers(weak, calls=[("remove", {})])
    reply = call(server, CHAT, chat(TASK, tools=TOOLS))
    assert (reply.status, target(reply), len(weak.seen)) == (200, "a", 1) and strong.seen


def test_a_request_that_names_its_target_stays_there(escalating, backends):
    answers(backends[0])
    assert target(call(escalating(), CHAT, conversation("chat", LOOP) | {"model": "a"})) == "a"

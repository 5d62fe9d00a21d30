"""Failures that are the request's or the target's, conversations that do not fit, and load."""

import http.client
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from fake_backend import reply_for
from harness import Server, call, chat, eventually, fake, target, turnout

CHAT, SSE, JSON = "/v1/chat/completions", "text/event-stream", "application/json"
ANSWER = reply_for(CHAT, ["hi"], 1)[0]


def state(server, name):
    return next(t for t in call(server, "/status").json["targets"] if t["name"] == name)


def logged(server, reply):
    def row():
        lines = (server.folder / "requests.jsonl").read_text().splitlines()
        return [json.loads(x) for x in lines if reply.headers["X-Turnout-Request-Id"] in x]

    return eventually(row)[0]


def events(*each):
    return b"".join(
        b"event: %b\ndata: %b\n\n" % (e["type"].encode(), json.dumps(e).encode()) for e in each
    )


@pytest.mark.parametrize(
    ("path", "kind", "reply"),
    [
        (CHAT, JSON, b""),
        (CHAT, "text/html", b"<html>Sign in</html>"),
        (CHAT, JSON, b'{"error": {"message": "upstream failed"}}'),
        (
            "/v1/responses",
            SSE,
            events(
                {"type": "response.created", "response": {"id": "r"}}, {"type": "response.failed"}
            ),
        ),
        ("/v1/messages", SSE, events({"type": "message_start"}, {"type": "error", "error": {}})),
    ],
)
def test_a_200_that_is_no_answer_is_the_targets_fault(proxy, backends, path, kind, reply):
    backends[0].script = lambda handler: handler.send_whole(200, reply, kind)
    server = proxy(backends)
    assert target(call(server, path, chat("x", stream=kind == SSE))) == "b"
    assert state(server, "a")["state"] == "resting"


def test_no_content_is_no_answer_either(proxy, backends):
    backends[0].script = lambda handler: handler.send_whole(204, b"", JSON)
    assert target(call(proxy(backends), CHAT, chat("x"))) == "b"


def test_an_error_later_in_a_stream_is_passed_on_and_logged(proxy, backends):
    stream = b'{"message": {"content": "hi"}}\n{"error": "the runner died"}\n'
    backends[0].script = lambda handler: handler.send_whole(200, stream, "application/x-ndjson")
    reply = call(server := proxy(backends), "/api/chat", chat("x"))
    row = logged(server, reply)
    assert reply.text == stream.decode() and not row["complete"] and "runner died" in row["error"]


def test_a_refused_key_is_not_passed_off_as_the_clients(proxy, backends):
    backends[0].status = 401
    reply = call(proxy(backends[:1]), CHAT, chat("x"))
    assert reply.status == 502 and "refused Turnout's key" in reply.json["detail"]


def test_a_request_that_provokes_a_500_takes_no_other_request_with_it(proxy, backends):
    a, b, _ = backends
    a.script = lambda h: h.send_json(*((500, {}) if b"poison" in a.seen[-1][2] else (200, ANSWER)))
    server = proxy([a, b])
    texts = ["poison"] * 4 + ["x"] + [f"poison {n}" for n in range(4)] + ["x"]
    assert "".join(target(call(server, CHAT, chat(text))) for text in texts) == "bbbbabbbba"


def test_a_target_that_fails_every_request_cools_down(proxy, backends):
    a, b, _ = backends
    server, a.status = proxy([a, b]), 500
    assert {target(call(server, CHAT, chat(str(n)))) for n in range(6)} == {"b"}
    assert len(a.seen) == 3


def test_a_refused_field_moves_the_request_until_the_policy_drops_it(proxy, backends):
    a, b, _ = backends
    refusal = {"error": "Unrecognized request argument supplied: reasoning_effort"}
    a.script = lambda h: h.send_json(
        *((400, refusal) if b"effort" in a.seen[-1][2] else (200, ANSWER))
    )
    body = chat("x", reasoning_effort="low", max_tokens=32_000)
    server = proxy([a, b])
    assert target(call(server, CHAT, body)) == "b" and state(server, "a")["state"] == "up"
    server = proxy({"a": {"url": a.url, "drop_fields": ["reasoning_effort"], "max_output": 99}})
    call(server, CHAT, body)
    assert json.loads(a.seen[-1][2]) == chat("x", max_tokens=99)


def test_a_server_judges_a_doubtful_size_and_its_count_is_learnt(proxy, backends):
    a, b, _ = backends
    a.script = lambda h: h.send_json(200, ANSWER | {"usage": {"prompt_tokens": 2000}})
    server = proxy({"a": {"url": a.url, "context": 3000}, "b": {"url": b.url}})
    assert [target(call(server, CHAT, chat("привет " * n))) for n in (1000, 1300, 2000)] == [*"aab"]


def plays_ollama(backend, context, tokens_per_char=1):
    """Returns what it has loaded. Its model was trained for 8,192 tokens."""
    loaded = []

    def script(handler):
        body = json.loads(backend.seen[-1][2] or b"{}")
        if handler.path == "/api/generate":
            own = body.get("options", {}).get("num_ctx", context)
            loaded[:] = [{"name": "m:latest", "context_length": own}]
        info = {"general.architecture": "x", "x.context_length": 8192}
        counted = {"prompt_eval_count": int(len(body.get("prompt", "")) * tokens_per_char)}
        own = {"models": loaded, "model_info": info, "message": {}}
        handler.send_json(200, ANSWER | own | counted)

    backend.script = script
    return loaded


def test_ollama_is_asked_its_context_and_never_gets_what_it_would_cut(proxy, backends):
    a, b, _ = backends
    plays_ollama(a, 4096)
    server = proxy({"a": {"url": a.url, "model": "m"}, "b": {"url": b.url}})
    long = chat("word " * 5000, stream=False)
    assert target(call(server, CHAT, long)) == "b"
    assert (
        call(server, CHAT, long | {"model": "a"}).json["error"]["code"] == "context_length_exceeded"
    )
    assert not any(b"word" in raw for _, _, raw in a.seen)
    assert target(call(server, CHAT, chat("word " * 2400))) == "a"
    assert target(call(server, "/api/chat", long | {"options": {"num_ctx": 8000}})) == "a"
    assert call(server, "/v1/models/a").json["context_length"] == 4096
    allowed = {"input": "word " * 5000, "truncation": "auto"}
    assert call(server, "/v1/responses", allowed).headers["X-1bit-Route"].endswith(" a")


@pytest.mark.parametrize(
    ("fields", "context", "words", "options"),
    [
        ({"context": 1024}, 1024, 1100, {}),
        ({}, 4096, 9000, {"num_ctx": 32_768}),
        ({"hosted": True, "apis": ["ollama"]}, 4096, 5000, {}),
    ],
    ids=["a small context", "more than it was trained for", "beyond the network"],
)
def test_a_named_ollama_is_guarded_too(proxy, backends, fields, context, words, options):
    plays_ollama(a := backends[0], context)
    server = proxy({"a": {"url": a.url, "model": "m"} | fields})
    reply = call(server, "/api/chat", chat("word " * words, model="a", options=options))
    assert reply.status == 400 and "would cut" in reply.text
    assert not options or "/api/generate" not in [path for path, *_ in a.seen]


def test_ollamas_context_follows_a_restart_and_is_each_replicas_own(proxy, backends):
    a, b, _ = backends
    long = chat("word " * 3000)
    plays_ollama(a, 8192)
    server = proxy({"a": {"url": a.url, "model": "m"}})
    assert call(server, CHAT, long).status == 200
    plays_ollama(a, 2048)
    assert call(server, CHAT, long).status == 400
    plays_ollama(a, 8192)
    server.reload()
    assert call(server, CHAT, long).status == 200

    plays_ollama(b, 2048)
    server = proxy({"a": {"url": [a.url, b.url], "model": "m"}})
    for n in range(3):
        call(server, CHAT, chat(f"{n} " + "word " * 3000))
    assert b.seen and not any(b"word" in raw for _, _, raw in b.seen)


def test_ollama_counts_a_sample_of_a_script_once_whatever_was_learnt_of_another(proxy, backends):
    plays_ollama(a := backends[0], 4096, tokens_per_char=0.3)
    server = proxy({"a": {"url": a.url, "model": "m"}})
    assert [call(server, CHAT, chat("привет " * n)).status for n in (1200, 1300)] == [200, 200]
    assert sum(b'"raw":true' in raw for _, _, raw in a.seen) == 1
    plays_ollama(a, 4096, tokens_per_char=2)
    assert call(server, CHAT, chat("สวัสดี" * 400)).status == 400


def test_a_client_may_allow_truncation_and_an_item_ties_it_to_its_issuer(proxy, backends):
    a, b, _ = backends
    targets = {"a": {"url": a.url, "context": 50}, "b": {"url": b.url, "context": 70}}
    server, long = proxy(targets, classes={"code": {"device": "b"}}), {"input": "word " * 100}
    assert call(server, "/v1/responses", long).status == 400
    assert call(server, "/v1/responses", long | {"truncation": "auto"}).status == 200
    assert call(server, "/v1/models/auto").json["context_length"] == 70
    item = call(server, "/v1/responses", {"input": "code"}).json["output"][0]["id"]
    later = {"input": [{"type": "item_reference", "id": item}, *chat("prose")["messages"]]}
    assert target(call(server, "/v1/responses", later)) == "b"


def test_a_full_target_spills_within_its_row_and_then_requests_queue_in_order(proxy, backends):
    a, b, c = backends
    targets = {"c": {"url": c.url}} | {x.name: {"url": x.url, "max_concurrent": 1} for x in (a, b)}
    server, go = proxy(targets, classes={"code": {"device": ["a", "b"]}}), threading.Event()
    a.first_token_s = lambda _: go.wait(60) * 0
    b.first_token_s = lambda _: eventually(lambda: len(a.seen) == 4) * 0
    with ThreadPoolExecutor(5) as threads:
        for n in range(5):
            threads.submit(call, server, CHAT, chat(f"code {n}"))
            eventually(lambda n=n: len(a.seen + b.seen) + state(server, "a")["queued"] == n + 1)
        assert target(call(server, CHAT, chat("prose"))) == "c"
        go.set()
    assert [json.loads(raw)["messages"][0]["content"][-1] for _, _, raw in a.seen] == [*"0234"]
    assert (len(b.seen), len(c.seen)) == (1, 1)


def test_a_tools_result_goes_to_the_target_that_made_the_call(proxy, backends):
    a, b, _ = backends
    made = {"id": "c1", "type": "function", "function": {"name": "t", "arguments": "{}"}}
    message = {"role": "assistant", "tool_calls": [made]}
    a.script = lambda h: h.send_json(503, {}, ("Retry-After", 0))
    b.script = lambda h: h.send_json(200, {"choices": [{"message": message}]})
    server, body = proxy([a, b]), chat("use the tool")
    assert target(call(server, CHAT, body)) == "b"
    a.script = None
    body["messages"] += [message, {"role": "tool", "tool_call_id": "c1", "content": "done"}]
    assert target(call(server, CHAT, body)) == "b"
    body["messages"] += chat("x", "All done.", "thanks")["messages"][1:]
    assert target(call(server, CHAT, body)) == "a"


def test_every_kind_of_route_gives_the_proxys_answer(proxy, backends):
    a, b, c = backends
    targets = {
        "a": {"url": a.url, "apis": ["chat"], "translate": False},
        "b": {"url": b.url, "aliases": "bee"},
        "c": {"url": c.url},
        "npu": {},
    }
    server = proxy(targets, classes={"code": {"device": "npu"}})
    issued = call(server, "/v1/responses", {"model": "c", "input": "x"}).json["id"]
    for path, api, body, expected in (
        (CHAT, "chat", chat("code"), "a"),
        (CHAT, "chat", chat("code", model="bee"), "b"),
        ("/v1/messages", "messages", chat("x"), "b"),
        ("/v1/responses", "responses", {"input": "x", "previous_response_id": issued}, "c"),
    ):
        flags = "--route-policy", server.folder / "policy.json", "--api", api, "--json", "--explain"
        printed = turnout("route", *fake(), *flags, "--request", "-", input=json.dumps(body))
        routes = [
            call(server, f"{p}?api={api}&explain=1", body).json
            for p in ("/v1/route", "/ui/explain")
        ]
        routes.append(json.loads(printed.stdout))
        reply = call(server, path, body)
        assert {route["device"] for route in routes} == {target(reply)} == {expected}
        steps = {"\n".join(route["explain"]["targets"]) for route in routes}
        row = logged(server, reply)
        assert len(steps) == 1 and all(why in min(steps) for why in row["skipped"].values())


@pytest.fixture
def hurried(policy, tmp_path):
    """Starts a server whose timers for the client's connection are short."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif 'serve' in sys.orig_argv:\n"
        "    from turnout.daemon.proxy import downstream as d\n"
        "    d.TICK_S, d.KEEP_ALIVE_S, d.STALL_S = 0.02, 0.1, 0.3"
    )
    env = {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', tmp_path)}"}
    return lambda targets: Server(*fake(), *policy(targets=targets), env=env)


def test_a_silent_stream_gets_keep_alives_and_can_still_fail_over(hurried, backends):
    (a, b, _), heard = backends, threading.Event()
    a.script = lambda h: (heard.wait(60), h.send_json(503, {}, ("Retry-After", 0)))
    with hurried({x.name: {"url": x.url} for x in (a, b)}) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=0)
        stream = client.chat.completions.create(**chat("x"), stream=True)  # once it has a status
        heard.set()
        assert "".join(chunk.choices[0].delta.content for chunk in stream) == "b.."
        heard.clear()
        stream, b.status = client.chat.completions.create(**chat("x"), stream=True), 503
        heard.set()
        with pytest.raises(openai.APIError, match="b says no"):
            list(stream)


def test_a_client_that_stops_reading_gives_up_its_target(hurried, backends):
    a, _, _ = backends
    a.dots = 200_000
    with hurried({"a": {"url": a.url}}) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.request("POST", CHAT, json.dumps(chat("x", stream=True)))
        eventually(lambda: a.cut_off and not state(server, "a")["in_flight"])


def test_a_form_goes_by_its_model_and_a_sound_comes_back(proxy, backends):
    a, b, _ = backends
    b.script = lambda h: h.send_whole(200, b"heard", "text/plain")
    server = proxy({"a": {"url": a.url}, "b": {"url": b.url, "model": "whisper"}})
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=0).audio
    file = ("a.wav", b"RIFF\xff\r\n")
    assert client.transcriptions.create(model="b", file=file, response_format="text") == "heard"
    assert b"\r\n\r\nwhisper\r\n" in b.seen[0][2] and file[1] in b.seen[0][2]
    b.script = lambda h: h.send_whole(200, b"\xff\xfb", "audio/mpeg")
    assert client.speech.create(model="b", voice="v", input="Hi").content == b"\xff\xfb"

"""Private text, secrets in URLs, web pages, and what one client can cost the others."""

import base64
import gzip
import http.client
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote_plus

import pytest
from fake_backend import free_port
from harness import Daemon, Server, call, chat, eventually, fake, target

from turnout.daemon.targets.address import Address

CHAT, SSE, MARK = "/v1/chat/completions", "text/event-stream", "CONFIDENTIAL"
PRIVATE = {
    "classes": {"private": {"device": "b", "only": True}},
    "rules": [
        {"when": {"prefix": "code"}, "class": "code"},
        {"when": {"contains": MARK}, "class": "private"},
    ],
}
FILE = "data:text/plain;base64," + base64.b64encode(f"a {MARK} memo".encode()).decode()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, chat("code", "ok", MARK)),
        (CHAT, chat("code", system=MARK, model="a")),
        (CHAT, chat(f"<system-reminder>{MARK}</system-reminder>code")),
        (CHAT, chat([{"type": "file", "file": {"file_data": FILE}}])),
        ("/v1/messages", chat("code", "ok", [{"type": "tool_result", "content": MARK}])),
        ("/v1/messages/count_tokens", chat("code", MARK)),
        ("/v1/responses", {"input": "code", "instructions": MARK}),
        ("/v1/completions", {"prompt": "code", "suffix": MARK}),
        ("/api/generate", {"prompt": "code", "system": MARK}),
        ("/v1/conversations", {"items": [{"content": MARK}]}),
        ("/v1/embeddings", {"model": "b", "input": [MARK]}),
    ],
)
def test_private_text_anywhere_in_a_body_stays_on_its_row(proxy, backends, path, body):
    a, b, c = backends
    server = proxy(backends, **PRIVATE)
    assert call(server, path, body).headers["X-1bit-Route"] == "private 1.00 b"
    b.status = 503
    call(server, path, body)
    assert not a.seen and not c.seen


def test_private_text_for_another_model_is_refused_and_never_rerouted(proxy, backends):
    reply = call(proxy(backends, **PRIVATE), "/v1/embeddings", {"model": "a", "input": MARK})
    assert reply.status == 400 and "only to its row" in reply.json["detail"]
    assert not any(backend.seen for backend in backends)


def test_a_private_conversation_stays_private_after_its_marker(proxy, backends):
    server = proxy(backends, **PRIVATE)
    issued = call(server, "/v1/responses", {"input": MARK}).json["id"]
    later = {"input": "code", "previous_response_id": issued, "model": "a"}
    assert target(call(server, "/v1/responses", later)) == "b"


def test_private_text_does_not_follow_signed_reasoning_out_of_its_row(proxy, backends):
    server = proxy(backends, **PRIVATE)
    assert target(call(server, "/v1/messages", chat("signed"))) == "a"
    later = chat("signed", [{"type": "thinking", "signature": "c2ln"}], MARK)
    assert target(call(server, "/v1/messages", later)) == "b"


def test_a_bare_text_is_searched_whole_but_an_ordinary_rule_reads_only_the_opening(policy):
    rules = [*PRIVATE["rules"], {"when": {"contains": "poem"}, "class": "prose"}]
    with Daemon(*fake(), *policy(**PRIVATE | {"rules": rules})) as daemon:
        assert daemon.route(f"<system-reminder>{MARK}</system-reminder>x")["class"] == "private"
        assert daemon.ask({"request": chat("x y z", "a poem")})["class"] == "short"


def test_a_foreign_page_is_refused_and_an_allowed_one_is_let_in(proxy, backends):
    server = proxy(backends)
    plain = {"Content-Type": "text/plain"}
    rebound = {"Origin": "http://evil.example:1", "Host": "evil.example:1"}
    for headers in ({"Origin": "https://evil.example"}, {"Origin": "null"}, rebound):
        assert call(server, CHAT, chat("x"), plain | headers).status == 403
        assert call(server, CHAT, None, headers, "OPTIONS").status == 403
    assert not backends[0].seen
    assert call(server, CHAT, chat("x"), {"Origin": server.url}).status == 200

    allowed = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization"}
    preflight = call(server, CHAT, None, allowed, "OPTIONS")
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
        204,
        "authorization",
    )
    for reply in (preflight, call(server, CHAT, chat("x", stream=True), allowed)):
        assert reply.headers.get_all("Access-Control-Allow-Origin") == ["https://app.example"]


def test_a_target_cannot_open_its_reply_to_every_page(proxy, backends):
    backends[0].script = lambda h: h.send_json(200, {}, ("Access-Control-Allow-Origin", "*"))
    assert "Access-Control-Allow-Origin" not in call(proxy(backends), CHAT, chat("x")).headers


def test_repeated_request_headers_stay_repeated(proxy, backends):
    found = []
    backends[0].script = lambda h: (found.extend(h.headers.get_all("Beta")), h.send_json(200, {}))
    headers = http.client.HTTPMessage()
    headers["Beta"], headers["beta"] = "one", "two"
    call(proxy(backends), CHAT, chat("x"), headers)
    assert found == ["one", "two"]


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("", "/v1/messages", "/v1/messages"),
        ("/v1", "/v1/messages", "/v1/messages"),
        ("/openai", "/v1/messages", "/openai/v1/messages"),
        ("/v1beta/openai", "/v1/messages", "/v1beta/openai/messages"),
        ("/api/v4?v=1", "/v1/messages", "/api/v4/messages?v=1"),
        ("/v1", "/api/chat", "/api/chat"),
    ],
)
def test_a_base_with_a_version_gets_no_other(base, path, expected):
    assert str(Address(f"http://[::1]:81{base}").join(path)) == f"http://[::1]:81{expected}"


def test_secrets_in_a_url_reach_the_target_and_nothing_else(proxy, backends):
    a, _, _ = backends
    a.script = lambda handler: handler.send_json(404, {"error": f"no {handler.path}"})
    urls = [f"http://me:hunter2@127.0.0.1:{p}/v1?key=hunter3" for p in (free_port(), a.server_port)]
    server = proxy({"dead": {"url": urls[0]}, "a": {"url": urls[1]}})
    texts = [call(server, f"{CHAT}?key=hunter4", chat("x", model=m)).text for m in ("dead", "a")]
    texts += [call(server, path).text for path in ("/status", "/metrics")]
    eventually(lambda: "target dead is down" in server.log)
    assert "hunter" not in "".join([*texts, server.log])
    path, headers, _ = a.seen[0]
    assert (path, headers["authorization"]) == (f"{CHAT}?key=hunter3", "Basic bWU6aHVudGVyMg==")


@pytest.mark.parametrize("key", ["hunter%2B2", "hunter+2", "hunt"])
def test_a_key_that_a_target_repeats_is_hidden_however_it_is_written(proxy, backends, key):
    a, _, _ = backends
    server = proxy({"a": {"url": f"{a.url}/v1?api-version=2026-01-01&key={key}"}})
    for script in (
        lambda h: h.send_json(404, {"error": [h.path, unquote_plus(h.path)]}),
        lambda h: h.send_whole(200, b'data: {"error": "%s"}\n\n' % h.path.encode(), SSE),
        lambda h: h.send_json(200, {}, ("Content-Location", h.path), ("Long", "x" * 9000)),
    ):
        a.script = script
        reply = call(server, CHAT, chat("x"))
        said = f"{reply.headers}{reply.text}"
        assert "hunt" not in said and "2026-01-01" in said


def test_a_hosted_target_goes_through_the_proxy_and_a_local_one_does_not(
    policy, backends, monkeypatch
):
    local, gateway, _ = backends
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", gateway.url)
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", ".direct.invalid")
    proxies = [Address(f"https://{host}").proxy for host in ("llm.invalid", "a.direct.invalid")]
    assert proxies == ["http://127.0.0.1:9", None]
    flags = policy(targets={"hosted": {"url": "http://llm.invalid"}, "local": {"url": local.url}})
    with Server(*fake(), *flags) as server:
        for model in ("hosted", "local"):
            assert call(server, CHAT, chat("x", model=model)).status == 200
    assert [path for path, _, _ in gateway.seen] == [f"http://llm.invalid{CHAT}"]


def test_the_proxy_obeys_max_pending_but_still_serves_what_needs_no_model(policy, backends):
    flags = policy(targets={"a": {"url": backends[0].url}})
    with Server(*fake("slow", "hold"), "--max-pending", 2, *flags) as server:
        waiting = [http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(2)]
        for number, connection in enumerate(waiting):
            connection.request("POST", CHAT, json.dumps(chat(str(number))))
        eventually(lambda: call(server, "/status").json["queue_depth"] == 2)
        full = call(server, CHAT, chat("x"))
        assert (full.status, full.headers["Retry-After"]) == (503, "1")
        assert call(server, CHAT, chat("x" * 2000)).status == 200


def test_bodies_that_are_being_held_count_against_one_budget(policy, backends, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from turnout.daemon.core import admission; admission.MAX_BYTES = 3_000_000"
    )
    (a, _, _), go, body = backends, threading.Event(), chat("x" * 900_000)
    a.first_token_s = lambda _: (len(a.seen) == 1 and go.wait(60)) * 0
    targets = {"a": {"url": a.url, "apis": ["chat"]}}
    env = {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', tmp_path)}"}
    with (
        Server(*fake(), *policy(targets=targets), env=env) as server,
        ThreadPoolExecutor() as threads,
    ):
        held = threads.submit(call, server, CHAT, body)
        eventually(lambda: a.seen)
        second = call(server, CHAT, body)
        go.set()
        assert second.status == 503 and "too many large" in second.json["detail"]
        assert held.result().status == call(server, CHAT, body).status == 200

        # Decoded, the emoji makes the text four times as large. A translation is one more copy.
        text = "x" * 1_100_000
        asked = [(CHAT, text), (CHAT, "😀" + text), ("/v1/messages", text)]
        assert [call(server, path, chat(each)).status for path, each in asked] == [200, 503, 503]


def test_a_small_gzip_of_millions_of_values_is_refused(proxy, backends):
    bomb = gzip.compress(b'{"messages": [' + b"{}," * 10**7 + b"{}]}", 1)
    reply = call(proxy(backends), CHAT, bomb, {"Content-Encoding": "gzip"})
    assert reply.status == 413 and "250,000 objects" in reply.json["detail"]


def test_a_long_request_is_read_only_if_the_policy_says_so(policy):
    texts = ["code " * 300, "document " * 300, "document"]
    pdf = chat([{"type": "text", "text": "code"}, {"type": "file", "file": {"file_id": "f"}}])
    with Daemon(*fake(), *policy(long_requests="read")) as daemon:
        replies = [*map(daemon.route, texts), daemon.ask({"request": pdf})]
    assert [(r["class"], r["source"]) for r in replies] == [
        ("code", "model"),
        ("long_doc", "model"),
        ("short", "model"),
        ("long_doc", "gate"),
    ]

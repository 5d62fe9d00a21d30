"""The proxy in front of targets that hang, refuse, overflow and break off."""

import http.client
import json
import os
import resource
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import anthropic
import openai
import psutil
import pytest
from fake_backend import Backend, Handler, free_port
from harness import ROOT, Server, call, chat, eventually, fake, target

from turnout.daemon.proxy.downstream import RESET_ON_CLOSE
from turnout.daemon.targets.failures import Response, retry_after_s
from turnout.daemon.targets.health import LONGEST_COOLDOWN_S, Health

CHAT, SSE = "/v1/chat/completions", "text/event-stream"
OVERFLOWS = [
    {"error": {"code": 400, "type": "exceed_context_size_error", "n_ctx": 512}},
    {"object": "error", "message": "This model's maximum context length is 512 tokens."},
    {"error": {"code": "context_length_exceeded", "message": "Too long."}},
    {"type": "error", "error": {"message": "prompt is too long: 600 tokens > 512 maximum"}},
]


def answers(status, body=None, *headers):
    return lambda handler: handler.send_json(status, body or {"error": "no"}, *headers)


def state(server, name):
    return next(t for t in call(server, "/status").json["targets"] if t["name"] == name)


@pytest.mark.parametrize("status", [401, 402, 403, 408, 429, 500, 502, 503, 504, 520, 524, 529])
def test_a_failing_target_is_rested_and_routes_know_it(proxy, backends, status):
    a, _, _ = backends
    server, a.script = proxy(backends), answers(status, None, ("Retry-After", 600))
    assert [target(call(server, CHAT, chat("x"))) for _ in range(3)] == ["b"] * 3
    assert len(a.seen) == 1 and call(server, "/v1/route", chat("x")).json["device"] == "b"
    assert state(server, "a").items() >= {"state": "resting", "failures": 1}.items()
    metrics = call(server, "/metrics").text
    assert 'turnout_target_failures_total{target="a"} 1' in metrics
    assert 'turnout_target_state{state="resting",target="a"} 1' in metrics


def test_after_its_rest_one_request_probes_it(proxy, backends):
    a, _, _ = backends
    server, a.script = proxy(backends), answers(429, None, ("Retry-After", 0))
    call(server, CHAT, chat("x"))
    a.script, go = None, threading.Event()
    a.first_token_s = lambda _: go.wait(60) * 0
    with ThreadPoolExecutor() as threads:
        probe = threads.submit(call, server, CHAT, chat("x"))
        eventually(lambda: len(a.seen) == 2)
        assert target(call(server, CHAT, chat("x"))) == "b"
        go.set()
    assert target(probe.result()) == target(call(server, CHAT, chat("x"))) == "a"


def test_rests_lengthen_only_for_failed_probes_and_old_news_ends_none():
    health, now, rests = Health(), 0, []
    for _ in range(8):
        for _ in range(3):  # three requests in flight fail together
            health.failed("down", now, now + 1, None)
        assert not health.worked(now, now) and not health.is_available(now + 1)
        rests.append(health.cool_at - now - 1)
        now = health.cool_at
    assert rests == [3, 6, 12, 24, 48, *[LONGEST_COOLDOWN_S] * 3] and health.worked(now, now)


def test_no_retry_after_rests_a_target_for_more_than_an_hour():
    health = Health()
    health.failed("busy", 0, 0, 1e9)
    assert not health.is_available(3599) and health.is_available(3600)


def test_retry_after_is_seconds_or_a_date():
    values = ["7", formatdate(0, usegmt=True), "soon", "-1", "nan"]
    found = [retry_after_s(Response(429, {"Retry-After": v}, b"")) for v in values]
    assert found == [7, 0, None, None, None]


def test_a_silent_target_is_left_and_health_says_when_all_are(proxy, backends):
    a, b, _ = backends
    a.first_token_s = lambda _: 30
    server = proxy({"a": {"url": a.url, "first_byte_s": 0.2}, "b": {"url": b.url}})
    assert target(call(server, CHAT, chat("x", stream=True))) == "b"
    assert call(server, "/health").json["status"] == "ok"
    b.script = lambda handler: setattr(handler, "close_connection", True)
    reply = call(server, CHAT, chat("x"))
    assert reply.status == 502 and "a: it was silent for 0.2 s" in reply.json["detail"]
    assert call(server, "/health").json["status"] == "degraded"


def test_a_clients_mistake_is_passed_on_untouched(proxy, backends):
    a, b, _ = backends
    a.script = answers(400, {"error": "bad tool"}, ("Set-Cookie", "x=1"), ("Set-Cookie", "y=2"))
    reply = call(server := proxy(backends), CHAT, chat("x"))
    assert (reply.status, reply.json) == (400, {"error": "bad tool"}) and not b.seen
    assert reply.headers.get_all("Set-Cookie") == ["x=1", "y=2"]
    assert state(server, "a")["state"] == "up"


def test_if_all_fail_the_client_gets_the_last_real_reply(proxy, backends):
    a, b, _ = backends
    a.script, b.script = answers(500), answers(429, {"error": "slow"}, ("Retry-After", 17))
    dead = {"url": f"http://127.0.0.1:{free_port()}"}
    reply = call(proxy({"a": {"url": a.url}, "b": {"url": b.url}, "c": dead}), CHAT, chat("x"))
    assert (reply.status, reply.headers["Retry-After"], reply.json) == (
        429,
        "17",
        {"error": "slow"},
    )


def test_failover_stays_in_an_only_row_and_away_from_what_is_no_last_resort(proxy, backends):
    a, b, c = backends
    a.script = answers(503)
    targets = {"a": {"url": a.url}, "c": {"url": c.url, "last_resort": False}, "b": {"url": b.url}}
    rows = {"code": {"device": "a", "only": True}, "long_doc": {"device": "c"}}
    server = proxy(targets, classes=rows)
    replies = [call(server, CHAT, chat(text)) for text in ("code", "prose", "x" * 2000)]
    assert [(r.status, target(r)) for r in replies] == [(503, "a"), (200, "b"), (200, "c")]


@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_an_overflow_goes_on_to_a_larger_target_and_rests_nobody(proxy, backends, overflow):
    a, b, c = backends
    a.script = answers(400, overflow)
    sized = {x.name: {"url": x.url, "context": 512} for x in (a, b)}
    server = proxy(sized | {"c": {"url": c.url}})
    assert target(call(server, CHAT, chat("x"))) == "c" and state(server, "a")["state"] == "up"
    reply = call(proxy(sized), CHAT, chat("x"))
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
    assert not b.seen


def test_an_overflow_is_not_the_last_word_while_a_larger_target_is_only_busy(proxy, backends):
    a, b, _ = backends
    a.script, b.script = answers(429), answers(400, OVERFLOWS[2])
    reply = call(proxy([a, b]), CHAT, chat("x"))
    assert (reply.status, target(reply)) == (429, "a") and b.seen


@pytest.mark.parametrize("overflow", [OVERFLOWS[0], OVERFLOWS[2]])
def test_an_overflow_that_is_the_last_real_reply_makes_agents_compact(proxy, backends, overflow):
    a, _, _ = backends
    a.script = lambda h: h.send_whole(200, b"data: %s\n\n" % json.dumps(overflow).encode(), SSE)
    server = proxy({"a": {"url": a.url}, "down": {"url": f"http://127.0.0.1:{free_port()}"}})
    reply = call(server, CHAT, chat("x", stream=True))
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
    a.script = answers(400, overflow)
    assert "prompt is too long" in call(server, "/v1/messages", chat("x")).json["error"]["message"]


def test_a_mistake_that_quotes_the_user_is_no_overflow(proxy, backends):
    body = chat("Why does it say that my prompt is too long?")
    backends[0].script = answers(422, {"detail": [{"msg": "Field required", "input": body}]})
    assert call(proxy(backends), CHAT, body).status == 422


def test_what_can_never_fit_gets_the_error_that_makes_agents_compact(proxy, backends):
    a, _, _ = backends
    server, long = proxy({"a": {"url": a.url, "context": 50}}), chat("word " * 100)
    with pytest.raises(openai.BadRequestError, match="context of 50") as caught:
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="k").chat.completions.create(**long)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as caught:
        anthropic.Anthropic(base_url=server.url, api_key="k").messages.create(**long, max_tokens=1)
    assert caught.value.body["error"]["type"] == "invalid_request_error" and not a.seen
    assert target(call(server, "/v1/messages/count_tokens", long)) == "a"
    assert call(server, CHAT, chat("x", max_tokens=32_000)).status == 200


@pytest.mark.parametrize(
    ("start", "kind", "moves"),
    [
        (b'data: {"error": {"message": "x"}}\n\n', SSE, True),
        (b': wait\r\n\r\nevent: error\r\ndata: {"type": "error"}\r\n\r\n', SSE, True),
        (b'error: {"code": 500}', SSE, True),
        (b'{"error": "x"}\n', "application/x-ndjson", True),
        (b'\xef\xbb\xbfdata: {"object":\ndata: "error"}\n\n', SSE, True),
        (b'data:\n\ndata: {"error": "x"}\n\n', SSE, True),
        (b'{"error": "x"}', SSE, True),
        (b'{\n "error": "x"\n}', "application/json", True),
        (b"", SSE, True),
        (b'data: {"error": null, "text": "\\"error\\""}\n\ndata: {"error": 1}\n\n', SSE, False),
    ],
)
def test_an_error_as_the_first_event_is_a_failure(proxy, backends, start, kind, moves):
    backends[0].script = lambda handler: handler.send_whole(200, start, kind)
    reply = call(proxy(backends), CHAT, chat("x", stream=True))
    assert target(reply) == "b" if moves else reply.text == start.decode()


@pytest.mark.parametrize(
    ("status", "start", "pings"), [(200, b":\n\n", 0), (503, b"{", 0), (200, b":\n\n", 12)]
)
def test_a_reply_that_has_yet_to_say_anything_is_held_to_first_byte_s(
    proxy, backends, status, start, pings
):
    a, b, _ = backends

    def begin(handler):
        handler.wfile.write(b"HTTP/1.0 %d X\r\nContent-Type: %s\r\n\r\n" % (status, SSE.encode()))
        for _ in range(1 + pings):
            handler.wfile.write(start)
            time.sleep(0.05 if pings else 100)
        handler.close_connection = True

    a.script = begin
    targets = {"a": {"url": a.url, "first_byte_s": 0.5 if pings else 0.1}, "b": {"url": b.url}}
    assert target(call(proxy(targets), CHAT, chat("x", stream=True))) == ("a" if pings else "b")


def test_a_stalled_stream_cannot_pass_for_whole_even_in_http_1_0(proxy, backends):
    a, b, _ = backends
    a.between_events = lambda: threading.Event().wait(30)
    server = proxy({"a": {"url": a.url, "idle_s": 0.2}, "b": {"url": b.url}})
    body = json.dumps(chat("x", stream=True, model="a")).encode()
    with pytest.raises(http.client.IncompleteRead):
        call(server, CHAT, body)
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as old:
        old.sendall(
            b"POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (CHAT.encode(), len(body), body)
        )
        with pytest.raises(ConnectionResetError):
            old.makefile("rb").read()
    assert not b.seen


@pytest.mark.parametrize("warm", [False, True])
def test_a_post_that_was_read_is_not_sent_again(proxy, backends, warm):
    a, _, _ = backends
    server = proxy([a])
    if warm:
        call(server, CHAT, chat("x"))
    a.script = lambda handler: setattr(handler, "close_connection", True)
    assert call(server, CHAT, chat("x")).status == 502 and len(a.seen) == 1 + warm


def test_a_post_that_a_new_connection_resets_is_not_either(proxy):
    def reset(handler):
        handler.close_connection = True
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)

    with Backend("a") as a:
        a.script, a.shutdown_request = reset, a.close_request
        assert call(proxy([a]), CHAT, chat("x")).status == 502 and len(a.seen) == 1


def test_a_post_that_met_a_stale_connection_is(proxy):
    class ClosesUnread(Handler):
        def handle(self):
            self.handle_one_request()
            self.connection.recv(1, socket.MSG_PEEK)

    with Backend("a") as a:
        a.RequestHandlerClass, a.shutdown_request = ClosesUnread, a.close_request
        server = proxy([a])
        assert [call(server, CHAT, chat("x")).status for _ in range(3)] == [200] * 3
        assert len(a.seen) == 3


def test_no_request_follows_a_stream_on_a_connection_that_llama_server_is_closing(proxy):
    class SlowToHangUp(Handler):
        def version_string(self):
            return "llama.cpp"

        def handle(self):
            self.handle_one_request()
            self.connection.recv(65536)

    with Backend("a") as a:
        a.RequestHandlerClass = SlowToHangUp
        server = proxy([a])
        assert [call(server, CHAT, chat("x", stream=True)).status for _ in range(3)] == [200] * 3


def test_replicas_share_the_load_keep_their_conversations_and_cover_for_each_other(proxy, backends):
    a, b, _ = backends
    server = proxy({"pair": {"url": [a.url, b.url]}})

    def served(*turns):
        return call(server, CHAT, chat(*turns)).json["choices"][0]["text"][0]

    homes = {text: served(text) for text in ("one", "two", "three")}
    assert set(homes.values()) == {"a", "b"}
    assert all(served(text, "ok", "more") == homes[text] for text in reversed(homes))

    together = threading.Barrier(12)
    a.first_token_s = b.first_token_s = lambda _: together.wait(60) * 0
    with ThreadPoolExecutor(12) as threads:
        assert 4 <= list(threads.map(served, ["one"] * 12)).count("a") <= 8
    a.script, b.first_token_s = answers(500), lambda _: 0
    assert {served(text) for text in homes} == {"b"}


@pytest.mark.parametrize("seen_in_reply", [True, False])
def test_signed_reasoning_stays_with_its_signer_or_the_log_says_so(proxy, backends, seen_in_reply):
    a, b, _ = backends
    thought = {"type": "thinking", "thinking": "hm", "signature": f"v1:c2ln{seen_in_reply}"}
    b.script = answers(200, {"content": [thought] * seen_in_reply})
    server = proxy(backends, classes={"code": {"device": "b"}})
    opening = f"code {seen_in_reply}"
    assert target(call(server, "/v1/messages", chat(opening))) == "b"

    server = proxy(backends, classes={"code": {"device": "a"}})
    later = chat("code, edited" if seen_in_reply else opening, [thought], "go on")
    assert target(call(server, "/v1/messages", later)) == "b" and not a.seen
    b.script, moves = answers(503), server.log.count("moved from b to a")
    assert target(call(server, "/v1/messages", later)) == "a"
    eventually(lambda: server.log.count("moved from b to a") == moves + 1)


def test_a_stored_response_stays_on_its_replica_however_busy(proxy, backends):
    a, b, _ = backends
    server = proxy({"pair": {"url": [a.url, b.url]}})
    issued = call(server, "/v1/responses", {"input": "x"}).json["id"]
    later, together = {"input": "y", "previous_response_id": issued}, threading.Barrier(6)
    a.first_token_s = b.first_token_s = lambda _: together.wait(60) * 0
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda _: call(server, "/v1/responses", later), range(6)))
    assert (len(a.seen), len(b.seen)) == (7, 0)
    a.script, b.script = answers(429), answers(404)
    assert call(server, "/v1/responses", later).status == 429 and not b.seen


def test_large_requests_that_arrive_together_are_spread(proxy, backends):
    a, b, _ = backends
    server, together = proxy({"p": {"url": [a.url, b.url], "model": "m"}}), threading.Barrier(4)
    a.first_token_s = b.first_token_s = lambda _: together.wait(60) * 0
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: call(server, CHAT, chat(f"{n} " * 100_000)), range(4)))
    assert [len(x.seen) for x in (a, b)] == [2, 2]


def test_running_out_of_descriptors_is_blamed_on_no_target(policy, backends):
    flags = policy(targets={"a": {"url": backends[0].url}})
    with Server(*fake(), *flags) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        connection.request("POST", "/v1/route", json.dumps(chat("x")))
        connection.getresponse().read()
        process = psutil.Process(server.process.pid)
        limits = process.rlimit(resource.RLIMIT_NOFILE)
        held = {int(name) for name in os.listdir(f"/proc/{process.pid}/fd")}
        process.rlimit(resource.RLIMIT_NOFILE, (max(held) + 1, limits[1]))
        address, holes = ("127.0.0.1", server.port), max(held) + 1 - len(held)
        idle = [socket.create_connection(address) for _ in range(holes)]
        process.rlimit(resource.RLIMIT_NOFILE, (10, limits[1]))
        connection.request("POST", CHAT, json.dumps(chat("x")))
        reply = connection.getresponse()
        assert reply.status == 503 and b"file descriptors" in reply.read()
        process.rlimit(resource.RLIMIT_NOFILE, limits)
        for each in idle:
            each.close()
        assert state(server, "a").items() >= {"state": "up", "failures": 0}.items()


def test_the_chaos_script_in_its_short_form(encoder):
    command = [sys.executable, ROOT / "scripts/chaos/run.py", "--short"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

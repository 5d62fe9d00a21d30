"""Decisions over HTTP, with TypeSafe's own client and with bad requests."""

import gzip
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import typesafe_sdk
from cases import ANGRY, TEAM, TICKET, URGENCY
from harness import Server, call, chat, eventually, fake, refused

from turnout.daemon.proxy.replies import route_line
from turnout.daemon.proxy.uploads import zstd

KEY = {"Authorization": "Bearer sesame"}
ASK = {"state": TICKET, "questions": {"team": TEAM}}


@pytest.fixture(scope="module")
def server(tiny):
    flags = "--model", tiny / "gliner", "--upload-timeout", 1
    with Server(*flags, env={"TURNOUT_API_KEY": "sesame"}) as running:
        yield running


def test_typesafes_client(server):
    questions = {
        "team": TEAM,
        "urgency": URGENCY,
        "angry": ANGRY,
        "bare": {"type": "noul", "criteria": {"true": "late"}},
    }
    with typesafe_sdk.TypeSafeClient(api_key="sesame", base_url=server.url) as client:
        reply = client.system_one(
            state={"ticket": TICKET * 15}, questions=questions
        )  # goes as zstd
        assert (
            reply.request_id
            and reply.model == "gliner2.5-decide"
            and reply.usage.input_tokens > 300
        )
        assert (
            reply.answers["team"].choice in TEAM["criteria"] and 0 < reply.answers["bare"].noul < 1
        )
        assert list(reply.answers["urgency"].legend.values()) == URGENCY["criteria"]
        assert [model.name for model in client.models.list().models] == [reply.model]
        with pytest.raises(Exception, match="over the limit of 4096"):
            client.system_one(state=TICKET * 400, questions=questions)
    with (
        typesafe_sdk.TypeSafeClient(api_key="no", base_url=server.url) as client,
        pytest.raises(Exception, match="key is wrong"),
    ):
        client.system_one(**ASK)


def test_predict_route_health_and_metrics(server):
    one = call(server, "/v1/systemone", ASK, KEY).json
    batch = call(server, "/predict", [ASK, ASK], {"x-api-key": "sesame"}).json
    assert batch.keys() == {"results", "elapsed_ms", "backend"}
    assert [result["answers"] for result in batch["results"]] == [one["answers"]] * 2
    for body in (chat("x" * 1024), {"state": "x" * 1024}):
        assert call(server, "/v1/route", body, KEY).headers["X-1bit-Route"] == "long_doc 1.00 gpu"
    assert call(server, "/health").json["ready"]
    metrics = call(server, "/metrics", None, KEY).text
    assert 'turnout_decisions_total{source="gate"} 2' in metrics and 'le="+Inf"' in metrics


@pytest.mark.parametrize(("name", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_bodies_are_bounded_after_decompression(server, name, compress):
    headers, data = KEY | {"Content-Encoding": name}, json.dumps(ASK).encode()
    bodies = [
        compress(data[:9]) + compress(data[9:]),
        compress(b" " * (40 << 20)),
        compress(data)[:-9],
        data,
    ]
    assert [call(server, "/v1/systemone", body, headers).status for body in bodies] == [
        200,
        413,
        400,
        400,
    ]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "named"),
    [
        ("/v1/systemone", b"{", KEY, 400, "JSON"),
        ("/v1/systemone", ASK, {}, 401, "API key"),
        ("/metrics", None, {"Authorization": "Bearer é"}, 401, "wrong"),
        ("/v1/systemone", b"{}", KEY | {"Content-Length": str(40 << 20)}, 413, "32 MiB"),
        ("/v1/systemone", b"{", KEY | {"Content-Length": "9"}, 408, "stalled"),
        ("/v1/systemone", {"state": "x"}, KEY, 422, "questions"),
        ("/v1/systemone", ASK, KEY | {"Content-Encoding": "br"}, 415, "br"),
        ("/v1/route", [], KEY, 422, "object"),
        ("/v1/chat/completions", chat("x"), KEY, 400, "/v1/systemone"),
        ("/v1/systemone", None, KEY, 405, "GET"),
        ("/nowhere", None, KEY, 404, "/nowhere"),
    ],
)
def test_each_error_names_its_cause(server, path, body, headers, status, named):
    reply = call(server, path, body, headers)
    assert reply.status == status and named in reply.json["error"]["message"]


def test_a_connection_that_never_finishes_its_headers_is_closed(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(b"POST /v1/systemone HTTP/1.1\r\nHost: x")
        assert connection.recv(100) == b""


def test_a_full_queue_gives_503_and_a_client_that_leaves_frees_its_place():
    with Server(*fake("slow", "long"), "--max-pending", 2) as server:
        waiting = [http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(2)]
        for connection in waiting:
            connection.request("POST", "/v1/systemone", json.dumps(ASK))
        eventually(lambda: call(server, "/status").json["queue_depth"] == 2)
        full = call(server, "/v1/systemone", ASK)
        assert (full.status, full.headers["Retry-After"]) == (503, "1")
        for connection in waiting:
            connection.close()
        eventually(lambda: call(server, "/status").json["queue_depth"] == 0, 3)


def test_concurrent_calls_get_their_own_answers(server):
    def ask(number):
        return call(server, "/v1/systemone", ASK | {"state": f"order {number}"}, KEY).json[
            "answers"
        ]

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(ask, range(48))) == list(map(ask, range(48)))


def test_it_will_not_listen_beyond_loopback_unguarded_or_on_a_taken_port(server):
    assert "API key is required" in refused("serve", *fake(), "--host", "0.0.0.0")
    assert "Address already in use" in refused("serve", *fake(), "--port", server.port)


def test_names_in_the_route_header_stay_text():
    assert route_line("a b\r\nX: é", 0.456, "cuda:0") == "a%20b%0D%0AX:%20%C3%A9 0.46 cuda:0"


def test_a_websocket_upgrade_gets_426(server):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    assert call(server, "/v1/responses", None, KEY | upgrade).status == 426
    assert call(server, "/v1/responses", None, KEY).status == 405

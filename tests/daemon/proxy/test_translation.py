"""Real SDKs, through `serve`, to targets that speak another API."""

import json
import threading
import time

import pytest
from dialects import JSON, REPLIES, REQUESTS, SSE, chunk, sse
from google import genai
from harness import call, target
from sdks import ERRORS, NAME, QUESTION, RESULT, SDKS, SYSTEM, Ask, openai_client

from turnout.router.apis import APIS
from turnout.router.history import LARGEST_BYTES

ROUTES = [(api, "chat") for api in SDKS if api != "chat"]
ROUTES += [("chat", "messages"), ("chat", "responses")]
CALLS = [(f"call_{city}", NAME, {"city": city}, "") for city in ("Paris", "Rome")]
HELLO = [("user", "hello", 0)]
PATHS = {api: APIS[api].endpoints[0].path.format(model="auto") for api in REQUESTS}


def ask(server, api, turns=HELLO, **fields):
    body = REQUESTS[api]("", turns) | ({} if api == "gemini" else {"stream": False})
    return call(server, PATHS[api], body | fields)


def begin_stream(handler, *events):
    handler.send_response(200)
    handler.send_header("Content-Type", SSE)
    handler.end_headers()
    handler.wfile.write(sse(*events))
    handler.close_connection = True


def speak(backend, api):
    """It has one route. It calls two tools at once, and then answers."""

    def script(handler):
        if handler.path != APIS[api].endpoints[0].path:
            return handler.send_json(404, {"message": f"Route POST:{handler.path} not found"})
        raw = backend.seen[-1][2]
        streamed, calls = json.loads(raw)["stream"], CALLS * (RESULT.encode() not in raw)
        reply = REPLIES[api]("Hm.", "Wait." if calls else "Sunny.", calls, streamed)
        handler.send_whole(200, reply, SSE if streamed else JSON)

    backend.script = script
    return {"url": backend.url, "apis": [api], "model": "m"}


def answer(backend, status, data, content_type):
    backend.script = lambda handler: handler.send_whole(status, data, content_type)
    return {"a": {"url": backend.url, "apis": ["chat"]}}


@pytest.mark.parametrize(("api", "to"), ROUTES)
def test_each_sdk_calls_tools_on_a_target_of_another_api(proxy, backends, api, to):
    server = proxy({"a": speak(backends[0], to)})
    for streamed in (False, True):
        first, second = SDKS[api](Ask(server.url, streamed, tool=True))
        assert first == ("Wait.", [call[1:3] for call in CALLS], 100, 7)
        assert second == ("Sunny.", [], 100, 7)
        path, headers, raw = backends[0].seen[-1]
        assert path == APIS[to].endpoints[0].path and json.loads(raw)["model"] == "m"
        assert [raw.decode().count(text) for text in (SYSTEM, QUESTION, RESULT)] == [1, 1, 2]
        assert ("anthropic-version" in headers) == (to == "messages") or api == "messages"


@pytest.mark.parametrize("api", [api for api in SDKS if api != "chat"])
def test_each_sdk_raises_the_targets_error_before_or_during_a_stream(proxy, backends, api):
    error = {"error": {"message": "the dial is stuck"}}
    server = proxy(answer(backends[0], 400, json.dumps(error).encode(), JSON))
    with pytest.raises(ERRORS, match="the dial is stuck"):
        [*SDKS[api](Ask(server.url, streamed=False))]
    endings = {"the dial is stuck": sse(error), "malformed": b"data: {]\n\n", "complete": b""}
    for cause, ending in endings.items():

        def script(handler, ending=ending):
            begin_stream(handler, chunk(content="So"))
            time.sleep(0.05)
            handler.wfile.write(ending)

        backends[0].script = script
        with pytest.raises(ERRORS, match=cause):
            [*SDKS[api](Ask(server.url, streamed=True))]
        assert ask(server, api).status == 502


def test_no_event_is_held_back(proxy, backends):
    heard = threading.Semaphore(0)

    def script(handler):
        begin_stream(handler)
        for word in ("one", "two"):
            handler.wfile.write(sse(chunk(content=word)))
            assert heard.acquire(timeout=30)
        handler.wfile.write(sse(chunk("stop")))

    server = proxy(answer(backends[0], 200, b"", SSE))
    backends[0].script = script
    api = openai_client(Ask(server.url, True)).responses
    for event in api.create(model="auto", input="hello", stream=True):
        if event.type == "response.output_text.delta":
            heard.release()
    assert event.response.output_text == "onetwo"


@pytest.mark.parametrize(("api", "to"), ROUTES)
def test_a_missing_route_is_learnt_once(proxy, backends, api, to):
    speak(backends[0], to)
    server = proxy({f"{api}-{to}": {"url": backends[0].url}})
    assert ask(server, api).status == 200 and backends[0].seen[0][0] == PATHS[api]
    backends[0].seen.clear()
    assert ask(server, api).status == 200
    assert [seen[0] for seen in backends[0].seen] == [PATHS[to]]


@pytest.mark.parametrize(
    ("field", "error"),
    [
        ("reasoning_effort", '"m" does not support thinking'),
        ("reasoning_content", "property 'reasoning_content' is unsupported"),
    ],
)
def test_a_hint_that_the_target_refuses_is_left_out_from_then_on(proxy, backends, field, error):
    server = proxy({field: speak(backends[0], "chat")})
    answers, seen = backends[0].script, backends[0].seen

    def script(handler):
        if field.encode() not in seen[-1][2]:
            return answers(handler)
        handler.send_json(400, {"error": {"message": error}})

    backends[0].script = script
    turns = [{"role": role, "content": "hi"} for role in ("user", "assistant", "user")]
    turns[1]["thinking"] = "Hm."
    for _ in range(2):
        assert ask(server, "ollama", messages=turns, think="high").status == 200
    assert len(seen) == 3 and seen[-1][2].count(b"reasoning_") == 1
    assert ask(server, "chat", **{field: "high"}).status == 400  # a client's own bytes are kept


def test_turnout_answers_what_a_chat_server_has_no_route_for(proxy, backends):
    server = proxy({"a": speak(backends[0], "chat"), "no-url": {}}, default=["no-url", "a"])
    long = [("user", "word " * 1000, 0)]
    for api, path, field in (
        ("messages", "/v1/messages/count_tokens", "input_tokens"),
        ("responses", "/v1/responses/input_tokens", "input_tokens"),
        ("gemini", "/v1beta/models/auto:countTokens", "totalTokens"),
    ):
        assert 700 < call(server, path, REQUESTS[api]("", long)).json[field] < 1500
    with genai.Client(api_key="dummy", http_options={"base_url": server.url}) as client:
        assert [model.name for model in client.models.list()] == ["models/auto", "models/a"]
    assert "tools" in call(server, "/api/show", {"model": "auto"}).json["capabilities"]
    assert call(server, "/api/generate", {"model": "auto"}).json["done_reason"] == "load"
    assert call(server, "/api/generate", {}).status == 400 and not backends[0].seen


def test_a_huge_request_is_translated_whole(proxy, backends):
    server, text = proxy({"a": speak(backends[0], "chat")}), "word " * (LARGEST_BYTES // 5 + 1)
    assert ask(server, "messages", [("user", text, 0)]).status == 200
    assert json.loads(backends[0].seen[-1][2])["messages"][0]["content"] == text


def test_gemini_is_read_for_privacy_and_fit(proxy, backends):
    small, large, vault = (speak(backend, "chat") for backend in backends)
    server = proxy(
        {"small": small | {"context": 500}, "large": large | {"hosted": True}, "vault": vault},
        default=["small", "large"],
        rules=[{"when": {"contains": "ORCHID"}, "class": "private"}],
        classes={"private": {"device": "vault", "only": True}},
    )

    def after_reading(text):
        step = "assistant", "", [("c1", "read", {}, text)]
        return target(ask(server, "gemini", [("user", f"Read {len(text)}.", 0), step]))

    key = "ghp_" + "q7Rx2LmN9vKd4TbW8zYc3HfJ6sPa1GeU5oXi"
    assert after_reading("a line") == "small"
    assert after_reading("Plan ORCHID") == "vault"
    assert after_reading(f"token = {key} " + "word " * 1000) == "large"
    assert key.encode() not in backends[1].seen[-1][2]


def test_what_has_no_equivalent_passes_the_target_over_or_is_refused(proxy, backends):
    local, cloud = speak(backends[0], "chat"), speak(backends[1], "responses")
    body = {"input": "hello", "stream": False, "tools": [{"type": "web_search"}]}
    server = proxy({"local": local, "cloud": cloud}, default=["local", "cloud"])
    assert target(call(server, "/v1/responses", body)) == "cloud"
    assert target(call(server, "/v1/responses", body | {"tools": []})) == "local"
    reply = call(proxy({"local": local}), "/v1/responses", body)
    assert reply.status == 400 and "web_search" in reply.json["error"]["message"]
    reply = call(
        proxy({"local": local | {"translate": False}}), "/v1/responses", {"input": "hello"}
    )
    assert reply.status == 400 and len(backends[0].seen) == 1


def test_a_malformed_request_gets_400_and_a_malformed_reply_502(proxy, backends):
    server = proxy(answer(backends[0], 200, b'{"choices": [{"message": {"content": 5}}]}', JSON))
    reply = call(server, "/v1/messages", {"messages": [{"role": "user", "content": [{"type": 1}]}]})
    assert reply.status == 400 and "messages[0].content[0].type" in reply.text
    assert not backends[0].seen
    reply = call(server, "/v1/messages", REQUESTS["messages"]("", HELLO))
    assert reply.status == 502 and "choices[0].message.content" in reply.text
    answer(backends[0], 200, b"data: [DONE]\n\n", SSE)
    assert ask(server, "messages", stream=True).status == 502


def test_translated_reasoning_is_not_shown_to_a_provider(proxy, backends):
    server = proxy({"local": speak(backends[0], "chat"), "cloud": speak(backends[1], "messages")})
    body = REQUESTS["messages"]("", HELLO) | {"stream": False}
    content = call(server, "/v1/messages", body).json["content"][:2]
    body["messages"] += [
        {"role": "assistant", "content": content},
        {"role": "user", "content": "more"},
    ]
    for model in ("local", "cloud"):
        assert call(server, "/v1/messages", body | {"model": model}).status == 200
    assert b"Hm." in backends[0].seen[-1][2] and b"Hm." not in backends[1].seen[-1][2]


def test_signed_reasoning_goes_back_only_to_the_provider_that_signed_it(proxy, backends):
    apis = "messages", "messages", "chat"
    server = proxy({b.name: speak(b, api) for b, api in zip(backends, apis, strict=True)})
    body = REQUESTS["messages"]("", [("user", "Think it over.", 0)])
    content = ask(server, "messages", **body).json["content"][:2]
    body["messages"] += [{"role": "assistant", "content": content}, body["messages"][0]]
    for backend in backends:
        assert ask(server, "messages", **body, model=backend.name).status == 200
    assert [b"Hm." in backend.seen[-1][2] for backend in backends] == [True, False, False]


def test_gemini_is_forwarded_to_a_target_that_speaks_it(proxy, backends):
    said = {"candidates": [{"content": {"parts": [{"text": "hi"}]}, "finishReason": "STOP"}]}
    said["usageMetadata"] = {"promptTokenCount": 3, "candidatesTokenCount": 1}
    answer(backends[0], 200, sse(said), SSE)
    server = proxy({"a": {"url": backends[0].url, "apis": ["gemini"], "model": "flash"}})
    assert [*SDKS["gemini"](Ask(server.url, streamed=True))] == [("hi", [], 3, 1)]
    path, headers, raw = backends[0].seen[-1]
    assert path.endswith("/models/flash:streamGenerateContent?alt=sse")
    assert "x-goog-api-key" not in headers and "model" not in json.loads(raw)

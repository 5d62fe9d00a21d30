"""Real SDKs, through `serve`, to targets that speak another API."""

import json
import threading

import pytest
from dialects import JSON, REPLIES, REQUESTS, SSE, chunk, sse
from harness import call, target
from sdks import ERRORS, NAME, QUESTION, RESULT, SDKS, SYSTEM, Ask, openai_client

from turnout.router.apis import APIS

ROUTES = [(api, "chat") for api in SDKS if api != "chat"]
ROUTES += [("chat", "messages"), ("chat", "responses")]
CALLS = [(f"call_{city}", NAME, {"city": city}, "") for city in ("Paris", "Rome")]
HELLO = [("user", "hello", 0)]


def speak(backend, api):
    """It has one route. It calls two tools at once, and then answers."""

    def script(handler):
        if handler.path != APIS[api].endpoints[0].path:
            return handler.send_json(404, {"error": {"message": "File Not Found"}})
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
    for ending, cause in (sse(error), "the dial is stuck"), (b"data: {]\n\n", "translated"):
        released = threading.Event()

        def script(handler, ending=ending, released=released):
            handler.send_response(200)
            handler.send_header("Content-Type", SSE)
            handler.end_headers()
            handler.wfile.write(sse(chunk(content="So")))
            released.wait(0.05)
            handler.wfile.write(ending)
            handler.close_connection = True

        backends[0].script = script
        with pytest.raises(ERRORS, match=cause):
            [*SDKS[api](Ask(server.url, streamed=True))]


def test_no_event_is_held_back(proxy, backends):
    heard = threading.Semaphore(0)

    def script(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", SSE)
        handler.end_headers()
        for word in ("one", "two"):
            handler.wfile.write(sse(chunk(content=word)))
            assert heard.acquire(timeout=30)
        handler.wfile.write(sse(chunk("stop")))
        handler.close_connection = True

    server = proxy(answer(backends[0], 200, b"", SSE))
    backends[0].script = script
    api = openai_client(Ask(server.url, True)).responses
    for event in api.create(model="auto", input="hello", stream=True):
        if event.type == "response.output_text.delta":
            heard.release()
    assert event.response.output_text == "onetwo"


def test_a_missing_route_is_learnt_once(proxy, backends):
    speak(backends[0], "chat")
    server = proxy({"a": {"url": backends[0].url}})
    for _ in range(2):
        assert (
            call(server, "/v1/messages", REQUESTS["messages"]("", HELLO)).json["type"] == "message"
        )
    assert [seen[0] for seen in backends[0].seen] == ["/v1/messages", *["/v1/chat/completions"] * 2]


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


def test_gemini_is_forwarded_to_a_target_that_speaks_it(proxy, backends):
    said = {"candidates": [{"content": {"parts": [{"text": "hi"}]}, "finishReason": "STOP"}]}
    said["usageMetadata"] = {"promptTokenCount": 3, "candidatesTokenCount": 1}
    answer(backends[0], 200, sse(said), SSE)
    server = proxy({"a": {"url": backends[0].url, "apis": ["gemini"], "model": "flash"}})
    assert [*SDKS["gemini"](Ask(server.url, streamed=True))] == [("hi", [], 3, 1)]
    path, headers, raw = backends[0].seen[-1]
    assert path == "/v1beta/models/flash:streamGenerateContent?alt=sse"
    assert "x-goog-api-key" not in headers and "model" not in json.loads(raw)

"""Each client's whole API through the proxy, and the log of what went where."""

import json

import anthropic
import ollama
import openai
import pytest
from harness import call, chat, eventually, target

CHAT, SSE, JSON = "/v1/chat/completions", "text/event-stream", "application/json"


def answers(body, status=200):
    return lambda handler: handler.send_json(status, body)


def speaks_ollama(handler):
    line = {"message": {"role": "assistant", "content": "hi"}, "response": "hi", "version": "0.9"}
    line |= {"embeddings": [[0.5]], "model_info": {}, "template": "T", "done": True}
    handler.send_whole(200, json.dumps(line).encode() + b"\n", "application/x-ndjson")


def test_ollamas_client(proxy, backends):
    a, b, _ = backends
    b.script = speaks_ollama
    own = {"url": f"{b.url}/v1", "apis": ["ollama"], "model": "tiny:1b", "aliases": "mini"}
    server = proxy({"a": {"url": a.url, "apis": "chat", "translate": False}, "b": own})
    client = ollama.Client(server.url)
    assert [model.model for model in client.list().models] == ["auto", "b", "mini"]
    assert next(client.chat(**chat("x"), stream=True)).message.content == "hi"
    assert client.generate("mini:latest", "x").response == "hi"
    assert client.embed("tiny:1b", "x").embeddings == [[0.5]]
    assert client.show("auto").template == "T"
    assert {json.loads(raw)["model"] for _, _, raw in b.seen} == {"tiny:1b"} and not a.seen
    assert [path for path, _, _ in b.seen] == [
        f"/api/{n}" for n in ("chat", "generate", "embed", "show")
    ]
    assert call(server, "/api/show", {"name": "big"}).status == 404
    assert call(server, "/api/version").json == {"version": "0.9"}
    with pytest.raises(ollama.ResponseError, match='no target is called "big"') as caught:
        client.embed("big", "x")
    assert caught.value.status_code == 404


def test_without_translation_a_request_goes_only_to_a_target_with_its_api(proxy, backends):
    a, b, _ = backends
    server = proxy(
        {
            x.name: {"url": x.url, "apis": [api], "translate": False}
            for x, api in ((a, "chat"), (b, "messages"))
        }
    )
    assert target(call(server, "/v1/messages", chat("x"))) == "b"
    for path, model, api in (
        ("/v1/responses", "auto", "responses"),
        ("/v1/messages", "a", "messages"),
    ):
        reply = call(server, path, chat("x", model=model))
        assert reply.status == 400 and f'"{api}"' in reply.json["detail"]
    assert not a.seen


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/rerank", "/infill"])
def test_what_goes_by_model_never_fails_over(proxy, backends, path):
    a, b, _ = backends
    server, b.status = proxy(backends), 503
    assert [call(server, path, {"model": "b"}).status for _ in range(2)] == [503] * 2
    assert not a.seen and target(call(server, path, {"input": "x"})) == "a"


def test_both_sdks_list_and_retrieve_models(proxy, backends):
    server = proxy({"a": {"url": backends[0].url, "aliases": ["org/big"]}})
    for client in (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", _strict_response_validation=True),
        anthropic.Anthropic(base_url=server.url, api_key="k", _strict_response_validation=True),
    ):
        assert [model.id for model in client.models.list()] == ["auto", "a", "org/big"]
        assert client.models.retrieve("org/big").id == "org/big"
    assert call(server, "/v1/models/other").status == 404
    assert target(call(server, CHAT, chat("x", model="org/big"))) == "a"


def test_the_stateful_responses_api_reaches_the_issuer(proxy, backends):
    a, b, c = backends
    targets = {"a": {"url": a.url}, "pair": {"url": [b.url, c.url], "model": "m"}}
    server = proxy(targets, classes={"code": {"device": "pair"}})
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=0).responses
    for text, conversation in (("code", "conv_1"), ("prose", {"id": "conv_1"}), ("x", "conv_1")):
        issued = client.create(model="auto", input=text, conversation=conversation).id
    b.script = answers({"id": issued})
    client.retrieve(issued)
    client.input_items.list(issued)
    client.cancel(issued)
    client.compact(model="auto", previous_response_id=issued)
    client.input_tokens.count(previous_response_id=issued)
    client.delete(issued)
    assert len(b.seen) == 9 and not a.seen and not c.seen


def test_count_tokens_finds_a_target_that_has_it_or_estimates(proxy, backends):
    a, b, _ = backends
    a.script, b.script = answers({}, 404), answers({"input_tokens": 7})
    body = chat("word " * 100)
    for targets, low, high in (
        ([a, b], 7, 7),
        ([a], 100, 160),
        ({"b": {"url": b.url, "apis": "chat"}}, 100, 160),
    ):
        client = anthropic.Anthropic(base_url=proxy(targets).url, api_key="k")
        assert low <= client.messages.count_tokens(**body).input_tokens <= high


@pytest.mark.parametrize("status", [200, 413])
def test_a_count_that_a_target_declines_is_estimated(proxy, backends, status):
    backends[0].script = answers({"error": "Not that."}, status)
    assert call(proxy(backends[:1]), "/v1/messages/count_tokens", chat("x")).json["input_tokens"]


def test_every_request_is_logged_with_its_cost_and_without_its_text(proxy, backends):
    a, b, _ = backends
    a.status, b.script = 500, answers({"usage": {"prompt_tokens": 1000, "completion_tokens": 100}})
    prices = {"a": {"input": 10, "output": 30}, "b": {"input": 1, "output": 2}}
    server = proxy({x.name: {"url": x.url, "price": prices[x.name]} for x in (a, b)})
    for body in (chat("code secret"), chat("code secret"), b"{"):
        call(server, "/v1/completions", body)

    def logged():
        rows = map(json.loads, (server.folder / "requests.jsonl").read_text().splitlines())
        return [row for row in rows if row["path"] == "/v1/completions"]

    eventually(lambda: len(logged()) == 3)
    first, second, bad = logged()
    expected = {"version": 1, "class": "code", "target": "b", "status": 200, "complete": True}
    expected |= {"input_tokens": 1000, "output_tokens": 100, "cost": 0.0012, "default_cost": 0.013}
    assert first.items() >= expected.items() and second.items() >= expected.items()
    assert first["attempts"] == [{"target": "a", "failure": "it answered 500"}, {"target": "b"}]
    assert 0 < first["first_token_ms"] <= first["total_ms"] and "secret" not in str(logged())
    assert (bad["status"], bad["target"]) == (400, None)

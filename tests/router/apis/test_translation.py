"""What translation carries over, leaves out and refuses."""

import json

import pytest
from dialects import JSON, PNG, REQUESTS, SCHEMA, SSE, chat_reply, chunk, responses_reply, sse
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.router.apis import APIS, TRANSLATED, without_signed_reasoning
from turnout.router.apis.sse import EventParser
from turnout.router.apis.translation import Translator
from turnout.router.wire import RequestError

HELLO = [("user", "hello", 0)]
STEP = [*HELLO, ("assistant", "", [("c1", "read", {}, "text")])]
LINKED = {"type": "input_file", "file_url": "https://files.example/a.pdf"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}


def request(api, turns=HELLO, **fields):
    return REQUESTS[api]("", turns, ["read", "write"]) | fields


def job(api, body, to="chat", streamed=True, **options):
    options = {"id": "1", "model": "m", "streamed": streamed} | options
    return Translator(APIS[api].endpoints[0], body).translate(to, **options)


def events(translation, reply):
    data = translation.reply(SSE).feed(reply, True)
    return [
        json.loads(event.data)
        for event in EventParser(translation.content_type).feed(data)
        if event.data
    ]


def text(words):
    return {"type": "text", "text": words}


SETTINGS = {
    "chat": {
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "max_tokens": 50,
        "reasoning_effort": "low",
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "response", "schema": SCHEMA},
        },
    },
    "messages": {
        "tool_choice": {"type": "tool", "name": "read"},
        "max_tokens": 50,
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    },
    "responses": {
        "tool_choice": {"type": "function", "name": "read"},
        "max_output_tokens": 50,
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {
            "format": {"type": "json_schema", "name": "response", "schema": SCHEMA, "strict": False}
        },
    },
    "gemini": {
        "tool_config": {
            "functionCallingConfig": {"mode": "ANY", "allowed_function_names": ["read"]}
        },
        "generationConfig": {
            "maxOutputTokens": 50,
            "thinkingConfig": {"thinkingLevel": "LOW"},
            "responseMimeType": "application/json",
            "responseSchema": SCHEMA
            | {"type": "OBJECT", "properties": {"path": {"type": "STRING"}}},
        },
    },
    "ollama": {"options": {"num_predict": 50}, "think": "low", "format": SCHEMA},
}


@pytest.mark.parametrize(
    ("api", "to"),
    [
        *((api, "chat") for api in SETTINGS if api != "chat"),
        ("chat", "messages"),
        ("chat", "responses"),
    ],
)
def test_settings_are_carried_over(api, to):
    sent = job(api, request(api, **SETTINGS[api]), to).body
    sent.get("response_format", {}).get("json_schema", {}).pop("strict", None)
    expected = SETTINGS[to] | ({"tool_choice": None} if api == "ollama" else {})
    assert {key: sent.get(key) for key in expected} == expected


def test_the_ceiling_on_output_suits_the_target():
    body = request("messages", max_tokens=32000)
    assert job("messages", body, max_output=100).body["max_tokens"] == 100
    assert job("messages", body, model="gpt-5.5").body["max_completion_tokens"] == 32000
    assert job("chat", request("chat"), "messages").body["max_tokens"] == 8192
    assert "max_tokens" not in job("ollama", request("ollama"), max_output=100).body


def test_there_is_one_system_message_and_it_is_first():
    system = [
        text("x-anthropic-billing-header: cch=1"),
        text("a") | {"cache_control": {}},
        text("b"),
    ]
    body = request("messages", STEP, system=system)
    body["messages"].insert(1, {"role": "system", "content": "early"})
    body["messages"][-1]["content"].append(text("<system-reminder>late"))
    body["messages"].append({"role": "system", "content": "later"})
    assert [(m["role"], m["content"]) for m in job("messages", body).body["messages"]] == [
        ("system", "a\n\nb"),
        ("user", "hello\n\n<system>\nearly\n</system>"),
        ("assistant", ""),
        ("tool", "text\n\n<system-reminder>late\n\n<system>\nlater\n</system>"),
    ]


def test_a_failed_result_says_so_and_its_image_follows():
    body = request("messages", STEP)
    body["messages"][-1]["content"][0] |= {"is_error": True, "content": [text("no"), IMAGE]}
    result, user = job("messages", body).body["messages"][-2:]
    assert result == {"role": "tool", "tool_call_id": "c1", "content": "Error: no"}
    assert user["role"] == "user" and user["content"][1]["image_url"]["url"].endswith(PNG)


def test_results_are_in_the_order_of_their_calls():
    turns = [*HELLO, ("assistant", "", [("a", "read", {}, "1"), ("b", "write", {}, "2")])]
    claude, ollama = request("messages", turns), request("ollama", turns)
    claude["messages"][-1]["content"].reverse()
    ollama["messages"][-2:] = ollama["messages"][:-3:-1]
    for api, body in ("messages", claude), ("ollama", ollama):
        results = job(api, body).body["messages"][-2:]
        assert [(m["tool_call_id"], m["content"]) for m in results] == [("a", "1"), ("b", "2")]


def test_a_deferred_tool_is_sent_once_it_has_been_found():
    body = request("messages", STEP)
    body["tools"][1]["defer_loading"] = True
    assert len(job("messages", body).body["tools"]) == 1
    body["messages"][-1]["content"][0]["content"] = [
        {"type": "tool_reference", "tool_name": "write"}
    ]
    assert len(job("messages", body).body["tools"]) == 2


def test_a_weak_models_calls_are_acceptable_to_anthropic():
    body = request(
        "chat", [*HELLO, *[("assistant", "", [("functions.read:0", "read", {}, "r")])] * 2]
    )
    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = '{"path'
    _, *blocks = (m["content"][0] for m in job("chat", body, "messages").body["messages"])
    ids = [block.get("id") or block["tool_use_id"] for block in blocks]
    assert ids[0] == ids[1] != ids[2] == ids[3] and all(map(str.isidentifier, ids))
    assert blocks[0]["input"] == {"INVALID_JSON": '{"path'}


def test_a_call_whose_id_is_missing_used_or_invalid_gets_a_new_one():
    calls = [(id, "read", {}, "") for id in ("c1", "", "", "c2", "read:0")]
    translation = job("messages", request("messages", STEP), streamed=False)
    reply = json.loads(translation.reply(JSON).feed(chat_reply("", "", calls, False), True))
    assert len({block["id"] for block in reply["content"]} - {"", "c1", "read:0"}) == 5


def test_only_reasoning_that_no_provider_signed_goes_on():
    def thought(words, signature):
        return {"type": "thinking", "thinking": words, "signature": signature}

    body = request("messages", STEP)
    body["messages"][1]["content"][:0] = [thought("theirs", "c2ln"), thought("ours", TRANSLATED)]
    assert job("messages", body).body["messages"][1]["reasoning_content"] == "ours"
    kept = str(without_signed_reasoning("messages", body, TRANSLATED.__eq__))
    assert "theirs" in kept and "ours" not in kept and "ours" in str(body)
    body, said = request("gemini", STEP), {"text": "ours", "thought": True}
    body["contents"][1]["parts"][:0] = [said | {"text": "theirs", "thoughtSignature": "c2ln"}, said]
    assert job("gemini", body).body["messages"][1]["reasoning_content"] == "ours"


def test_other_apis_leave_signed_reasoning_behind_too():
    items = [
        {"type": "reasoning", "encrypted_content": "c2ln"},
        {"type": "function_call", "id": "fc"},
    ]
    assert without_signed_reasoning("responses", {"input": items}, bool) == {
        "input": [{"type": "function_call"}]
    }
    parts = [{"text": "hm", "thought": True}, {"functionCall": {}}]
    body = {"contents": [{"parts": [part | {"thoughtSignature": "c2ln"} for part in parts]}]}
    assert without_signed_reasoning("gemini", body, bool)["contents"][0]["parts"] == [
        {"functionCall": {}, "thoughtSignature": "skip_thought_signature_validator"}
    ]
    body = {"messages": [{"content": "a", "reasoning_details": [{"signature": "c2ln"}]}]}
    assert without_signed_reasoning("chat", body, bool) == {"messages": [{"content": "a"}]}


CODEX_TOOLS = [
    {"type": "custom", "name": "patch", "format": {"syntax": "lark", "definition": "start: X"}},
    {"type": "namespace", "name": "goals", "tools": [{"type": "function", "name": "get"}]},
    {"type": "tool_search", "execution": "client", "parameters": SCHEMA},
    {"type": "web_search"},
]


@settings(max_examples=40)
@given(st.text())
def test_codexs_tools_make_the_round_trip(patch):
    body = {"input": [{"role": "user", "content": "hi"}], "tools": CODEX_TOOLS}
    translation = job("responses", body)
    functions = [tool["function"] for tool in translation.body["tools"]]
    assert [f["name"] for f in functions] == ["patch", "goals__get", "tool_search"]
    assert "start: X" in functions[0]["description"]
    arguments = {"input": patch}, {}, {"path": "x"}
    calls = [(f"c{n}", functions[n]["name"], arguments[n], "") for n in range(3)]
    heard = events(translation, chat_reply("", "", calls, True))
    custom, namespaced, search = output = heard[-1]["response"]["output"]
    assert (custom["type"], custom["input"]) == ("custom_tool_call", patch)
    assert "".join(e["delta"] for e in heard if e["type"].endswith("input.delta")) == patch
    assert (namespaced["namespace"], namespaced["name"]) == ("goals", "get")
    assert (search["type"], search["arguments"]) == ("tool_search_call", {"path": "x"})
    again = job("responses", body | {"input": body["input"] + output}).body["messages"][1]
    made = [call["function"] for call in again["tool_calls"]]
    assert [(f["name"], json.loads(f["arguments"])) for f in made] == [c[1:3] for c in calls]


def test_a_long_namespace_is_not_repeated_for_each_tool():
    tools = [{"type": "function", "name": f"f{n}"} for n in range(100)]
    body = {"tools": [{"type": "namespace", "name": "n" * 100_000, "tools": tools}]}
    assert len(str(APIS["responses"].tools(body))) < len(str(body))


@pytest.mark.parametrize(
    ("api", "to", "fields", "cause"),
    [
        ("responses", "chat", {"previous_response_id": "resp_1"}, "previous_response_id"),
        (
            "responses",
            "chat",
            {"tools": CODEX_TOOLS, "tool_choice": {"type": "web_search"}},
            "web_search",
        ),
        ("responses", "chat", {"tools": [*CODEX_TOOLS, {"type": "file_search"}]}, "file_search"),
        ("responses", "chat", {"input": [{"id": "msg_1"}]}, "item_reference"),
        ("responses", "chat", {"input": [{"type": "compaction"}]}, "compaction"),
        (
            "messages",
            "chat",
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "web_search",
        ),
        (
            "messages",
            "chat",
            REQUESTS["messages"]("", [*HELLO, ("assistant", "{", [])]),
            "continue",
        ),
        ("gemini", "chat", {"tools": [{"googleSearch": {}}]}, "googleSearch"),
        ("gemini", "chat", {"cached_content": "cachedContents/1"}, "cachedContent"),
        ("gemini", "chat", {"contents": {"parts": {"fileData": {"fileUri": "files/1"}}}}, "stores"),
        ("gemini", "chat", {"toolConfig": {"functionCallingConfig": {"mode": "NEW"}}}, "NEW"),
        ("ollama", "chat", {"raw": True}, "raw"),
        ("ollama", "chat", {"tools": [{"type": "browser"}]}, "browser"),
        ("responses", "chat", {"text": {"format": {"type": "grammar"}}}, "grammar"),
        ("responses", "chat", {"input": [{"role": "user", "content": [LINKED]}]}, "address"),
        ("chat", "messages", {"response_format": {"type": "structural_tag"}}, "structural_tag"),
        ("chat", "messages", {"n": 2}, "choices"),
        ("chat", "messages", {"response_format": {"type": "json_object"}}, "schema"),
        ("chat", "responses", {"stop": "x"}, "stop"),
    ],
)
def test_what_has_no_equivalent_is_named(api, to, fields, cause):
    endpoint = APIS[api].endpoints[0]
    assert Translator(endpoint, request(api)).obstacle(to) is None
    assert cause in Translator(endpoint, request(api, **fields)).obstacle(to)


@pytest.mark.parametrize(
    ("api", "fields", "cause"),
    [
        ("messages", {"tool_choice": {"type": "tool"}}, "`name` in tool_choice"),
        ("responses", {"tools": [], "tool_choice": "required"}, "no tools"),
        ("responses", {"input": [{"type": "function_call_output"}]}, "follows no call"),
        ("gemini", {"contents": [{"role": "assistant"}]}, r"contents\[0\].role"),
        ("gemini", {"contents": [{"parts": [{"text": 5}]}]}, r"parts\[0\].text"),
        ("gemini", {"tools": [{"functionDeclarations": 5}]}, "functionDeclarations"),
        ("ollama", {"format": "xml"}, "format"),
    ],
)
def test_what_is_malformed_is_named(api, fields, cause):
    with pytest.raises(RequestError, match=cause):
        job(api, request(api, **fields))


def test_a_schema_for_any_object_is_not_taken_for_json_mode():
    body = request("messages", output_config={"format": {"schema": {"type": "object"}}})
    assert job("messages", body).body["response_format"]["type"] == "json_schema"


def test_output_that_only_the_last_event_has_is_not_lost():
    whole = json.loads(responses_reply("", "late", [("c1", "read", {}, "")], False))
    last = sse({"type": "response.completed", "response": whole})
    reply = job("chat", request("chat"), "responses", streamed=False).reply(SSE).feed(last, True)
    message = json.loads(reply)["choices"][0]["message"]
    assert (message["content"], message["tool_calls"][0]["id"]) == ("late", "c1")


def test_interleaved_calls_are_blocks_that_do_not_overlap():
    parts = [(0, "read", '{"a"'), (1, "write", '{"b"'), (1, None, ":2}"), (0, None, ":1}")]
    calls = [{"index": n, "function": {"name": f, "arguments": a}} for n, f, a in parts]
    reply = sse(*(chunk(tool_calls=[call]) for call in calls), chunk("tool_calls"))
    heard = events(job("messages", request("messages")), reply)[1:-2]
    steps = [f"content_block_{step}" for step in ("start", "delta", "delta", "stop")]
    assert [(e["index"], e["type"]) for e in heard] == [(n, s) for n in (0, 1) for s in steps]
    assert "".join(e["delta"]["partial_json"] for e in heard if "delta" in e) == '{"a":1}{"b":2}'


def test_a_reply_that_lacks_what_it_claims_is_not_passed_off_as_an_answer():
    translation = job("messages", request("messages"))
    with pytest.raises(RequestError, match="no name"):
        events(translation, sse(chunk("stop", tool_calls=[{"function": {"arguments": "{}"}}])))
    halves = [chunk(tool_calls=[{"index": 0, "function": {"name": half}}]) for half in ("re", "ad")]
    with pytest.raises(RequestError, match="changes its name"):
        events(translation, sse(*halves, chunk("stop")))
    heard = events(translation, sse(chunk("tool_calls", content="a")))
    assert heard[-2]["delta"]["stop_reason"] == "end_turn"


@pytest.mark.parametrize(
    ("api", "length", "refusal"),
    [
        ("messages", "max_tokens", "refusal"),
        ("responses", "max_output_tokens", "content_filter"),
        ("gemini", "MAX_TOKENS", "SAFETY"),
    ],
)
def test_stop_reasons_are_carried_over(api, length, refusal):
    for reason, expected in ("length", length), ("content_filter", refusal):
        assert f"'{expected}'" in str(
            events(job(api, request(api)), sse(chunk(reason, content="a")))
        )


@pytest.mark.parametrize("api", ["messages", "responses", "gemini", "ollama"])
def test_each_piece_of_text_is_passed_on_at_once_and_a_cut_stream_is_an_error(api):
    rewriter = job(api, request(api)).reply(SSE)
    assert b"one" in rewriter.feed(sse(chunk(reasoning_content="one")), False)
    assert b"two" in rewriter.feed(sse(chunk(content="two")), False)
    call = {"index": 0, "id": "c", "function": {"name": "read", "arguments": '{"three":3}'}}
    assert b"three" in rewriter.feed(sse(chunk(tool_calls=[call])), False)
    with pytest.raises(RequestError, match="before it was complete"):
        rewriter.feed(b"", True)


def test_broken_arguments_are_an_error_unless_the_ceiling_cut_them():
    call = {"index": 0, "id": "c", "function": {"name": "read", "arguments": '{"pa'}}
    translation = job("messages", request("messages"), streamed=False)
    reply = translation.reply(SSE).feed(sse(chunk("length", tool_calls=[call])), True)
    assert json.loads(reply)["content"] == []
    with pytest.raises(RequestError, match="not a JSON object"):
        translation.reply(SSE).feed(sse(chunk("tool_calls", tool_calls=[call])), True)


@pytest.mark.parametrize(
    "error", [b'{"error": {"message": "no"}}', b'[{"error": "no"}]', b'{"detail": "no"}', b"no\n"]
)
def test_a_targets_error_takes_the_clients_shape(error):
    anthropic = job("messages", request("messages")).error(429, error)["error"]
    google = job("gemini", request("gemini")).error(429, error)["error"]
    assert (anthropic["type"], anthropic["message"]) == ("rate_limit_error", "no")
    assert google == {"code": 429, "message": "no", "status": "RESOURCE_EXHAUSTED"}
    assert job("ollama", request("ollama")).error(429, error)["error"] == "no"

import json

import pytest

from turnout.router.apis import Reply, ToolCall
from turnout.router.escalation import why_unusable

EDIT = {
    "type": "object",
    "required": ["path"],
    "properties": {"line": {"type": "integer"}, "edits": {"items": {"required": ["old"]}}},
}
WITH_TOOLS = {
    "chat": {"tools": [{"type": "function", "function": {"name": "edit", "parameters": EDIT}}]},
    "ollama": {"tools": [{"type": "function", "function": {"name": "edit", "parameters": EDIT}}]},
    "messages": {"tools": [{"name": "edit", "input_schema": EDIT}]},
    "responses": {"tools": [{"type": "function", "name": "edit", "parameters": EDIT}]},
    "gemini": {"tools": [{"functionDeclarations": [{"name": "edit", "parameters": EDIT}]}]},
}


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("edit", '{"path": "a", "line": "5", "more": 1}', None),
        ("edit", '{"path": "a"', "arguments are not JSON"),
        ("edit", '"a"', "arguments are not JSON"),
        ("edit", "", "missing argument"),
        ("edit", '{"path": "a", "edits": [{}]}', "missing argument"),
        ("remove", "{}", "unknown tool"),
    ],
)
def test_tool_calls(tool, arguments, expected):
    calls = [ToolCall("1", "edit", '{"path": "b"}'), ToolCall("2", tool, arguments)]
    for api, body in WITH_TOOLS.items():
        assert why_unusable(api, body, Reply(calls=calls, stop="tools")) == expected
        assert why_unusable(api, body, Reply(calls=calls, stop="length")) is None


def test_a_free_form_tool_takes_any_text():
    reply = Reply(calls=[ToolCall("1", "patch", "*** Begin")], stop="tools")
    assert (
        why_unusable("responses", {"tools": [{"type": "custom", "name": "patch"}]}, reply) is None
    )


def test_an_empty_reply_is_unusable_only_where_text_was_due():
    empty = Reply(" \n", reasoning="Hmm.", stop="end")
    assert why_unusable("chat", {}, empty) == "empty reply"
    assert why_unusable("chat", {}, Reply(stop="refusal")) is None
    assert why_unusable("chat", {}, Reply(stop="length")) is None
    assert why_unusable("chat", {"modalities": ["text", "audio"]}, empty) is None
    assert why_unusable("completions", {"prompt": "x = 1"}, empty) is None
    assert why_unusable("ollama", {"model": "qwen3"}, empty) is None


def judged(schema, text):
    body = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    return why_unusable("chat", body, Reply(text, stop="end"))


def test_a_reply_must_follow_the_requested_schema():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": {"code": {"type": "string", "pattern": "^[A-Z]{3}$"}},
        "items": {"$ref": "#/definitions/code"},
        "uniqueItems": True,
    }
    assert judged(schema, '["EUR", "USD"]') is None
    for text in ('["euro"]', "[1]", '["EUR", "EUR"]'):
        assert judged(schema, text) == "reply breaks the schema"
    for text in ('Sure! ["EUR"]', "[NaN]", "[" * 100_000):
        assert judged(schema, text) == "reply is not JSON"


def test_a_pattern_that_would_backtrack_is_still_checked():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": "^(a+)+$"}
    text = json.dumps(["a" * 64 + "!"])
    assert judged({"items": schema}, text) == "reply breaks the schema"


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(64)}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$defs": DOUBLING | {"d64": {}}, "$ref": "#/$defs/d0"},
        {"additionalProperties": False, "patternProperties": {"^(a+)+$": {}}},
        {"additionalProperties": {"pattern": "(?<=a)b"}},
        {"type": "no such type"},
    ],
)
def test_a_schema_that_cannot_be_checked_blames_no_reply(schema):
    assert judged(schema, json.dumps({"a" * 64 + "!": "b"})) is None


def test_a_reference_is_never_fetched(tmp_path):
    (path := tmp_path / "schema.json").write_text('{"type": "string"}')
    assert judged({"$ref": path.as_uri()}, "1") is None

"""Reading replies: events, usage, errors and what a server issues."""

import json
from itertools import pairwise

import pytest
from dialects import JSON, NDJSON, REPLIES, SSE, chunk, sse
from hypothesis import given
from hypothesis import strategies as st

from turnout.router.apis import APIS, ReplyReader, Usage, without_usage_event
from turnout.router.apis.sse import MAX_EVENT_BYTES, EventParser

CALL = ("call_1", "read", {"path": "a"}, "")


def read(api, data, content_type=SSE, last=True):
    reader = ReplyReader(api, content_type, keep=True)
    reader.feed(data if isinstance(data, bytes) else json.dumps(data).encode(), last)
    return reader


@given(
    st.sampled_from([SSE, NDJSON, JSON]),
    st.lists(
        st.sampled_from([b"\n", b"\r", b"data:", b"event: e", b'{"', b"{", b"}", b":", b" x"])
    ),
    st.sets(st.integers(0, 60)),
    st.sampled_from([8, 1000]),
)
def test_events_are_the_same_however_the_bytes_are_split(content_type, parts, places, limit):
    data, parser = b"".join(parts), EventParser(content_type, limit)
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(places), 9999])]
    events = [event for each in chunks for event in parser.feed(each)] + parser.feed(b"", True)
    assert b"".join(event.raw for event in events) == data
    assert all(len(event.data) <= limit for event in events)
    assert limit < len(data) or events == EventParser(content_type).feed(data, True)


def test_an_event_may_have_comments_and_several_lines():
    data = b"\xef\xbb\xbf: hi\r\nevent:e\r\ndata: a\r\ndata:b\r\n\r\n"
    assert [(e.name, e.data) for e in EventParser(SSE).feed(data)] == [("e", b"a\nb")]


@pytest.mark.parametrize(
    ("api", "reply", "usage"),
    [
        (
            "chat",
            {"usage": {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}},
            Usage(20, 996),
        ),
        (
            "chat",
            {"usage": {"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 8}},
            Usage(9, 1, 8),
        ),
        (
            "chat",
            {"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cache_write_tokens": 5}}},
            Usage(9, None, None, 5),
        ),
        ("chat", {"timings": {"cache_n": 5, "prompt_n": 2, "predicted_n": 3}}, Usage(7, 3, 5)),
        ("chat", {"usage": {"prompt_tokens": -1, "completion_tokens": "many"}}, None),
        (
            "messages",
            {
                "usage": {
                    "input_tokens": 2,
                    "cache_read_input_tokens": 30,
                    "cache_creation_input_tokens": 400,
                }
            },
            Usage(432, None, 30, 400),
        ),
        (
            "gemini",
            {
                "usageMetadata": {
                    "promptTokenCount": 9,
                    "candidatesTokenCount": 1,
                    "thoughtsTokenCount": 5,
                }
            },
            Usage(9, 6, reasoning_tokens=5),
        ),
        ("gemini", [{"usageMetadata": {"cachedContentTokenCount": 4}}], Usage(cached_tokens=4)),
        ("ollama", {"done": True, "prompt_eval_count": 4, "eval_count": 2}, Usage(4, 2)),
        ("rerank", {"usage": {"total_tokens": 8}}, Usage(8)),
        ("images", {"usage": {"input_tokens": 8, "output_tokens": 90}}, Usage(8, 90)),
    ],
)
def test_usage_is_read_in_each_apis_terms(api, reply, usage):
    assert read(api, reply, JSON).usage == usage


def test_a_reply_too_large_to_hold_still_gives_its_id_and_usage():
    reader = ReplyReader("responses", JSON)
    for data in b'{"id": "resp_1", "x": "', *[b"x" * (MAX_EVENT_BYTES // 2)] * 3:
        reader.feed(data, False)
    assert reader.started
    reader.feed(b'", "usage": {"input_tokens_details": {}, "input_tokens": 5}}', True)
    assert reader.usage == Usage(5) and reader.take_issued()[0] == ["resp_1"]


ERROR = {"error": {"message": "no"}}


@pytest.mark.parametrize("api", REPLIES)
@pytest.mark.parametrize(
    "error",
    [
        sse(ERROR),
        sse({"type": "response.failed", "response": ERROR}),
        sse({"object": "error", "message": "no"}),
        b'error: {"message": "no"}\n\n',
        b'{"error": "no"}\n',
        json.dumps(ERROR, indent=1).encode(),
        *(APIS[name].error_event(502, "code", "no") for name in (*REPLIES, "gemini", "ollama")),
    ],
)
def test_an_error_after_the_preamble_comes_before_any_output(api, error):
    first, *rest = EventParser(SSE).feed(REPLIES[api]("", "hello", [], True))
    early = read(api, b": hi\n\n" + first.raw + sse({"type": "ping"}) + error)
    assert not early.started and b'"no"' in early.error
    late = ReplyReader(api, SSE)
    for data in first.raw, *(event.raw for event in rest[:-2]), error:
        late.feed(data, data is error)
    assert late.started and late.has_text and b'"no"' in late.error


@pytest.mark.parametrize("api", APIS)
def test_only_a_200_that_is_an_error_is_one(api):
    assert read(api, ERROR, JSON).error and not read(api, ERROR, JSON).started
    for other in b'{"error": null, "x": 1}', b"[1]", b"words", b'{"x": "an \\"error\\""}':
        for reader in read(api, other, JSON), read(api, b"data: %b\n\n" % other, last=False):
            assert reader.started and not reader.error
    assert not read(api, b"", JSON).started


def test_an_error_late_in_ollamas_stream_is_seen():
    reader = ReplyReader("ollama", NDJSON)
    for line in b'{"message": {"content": "hi"}, "done": false}\n', b'{"error": "out of memory"}\n':
        reader.feed(line, False)
    assert reader.started and b"memory" in reader.error


def test_what_a_server_issues_is_given_once():
    reader = read("responses", REPLIES["responses"]("so", "", [CALL], True))
    assert reader.take_issued() == (["resp_1", "item_0", "item_2"], ["call_1"], ["c2ln"])
    assert reader.take_issued() == ([], [], []) and not reader.has_text


@pytest.mark.parametrize(
    "parts",
    [
        [(0, "a", "f", "{}"), (0, "b", "g", "[]")],
        [(None, "a", "f", "{}"), (None, "b", "g", "["), (None, None, None, "]")],
        [(1, "a", "f", "{"), (1, "a", "f", "}"), (2, "b", "g", "["), (2, "c", None, "]")],
        [(0, "a", "f", ""), (1, "b", "g", "["), (0, None, None, {}), (1, None, None, "]")],
    ],
    ids=["one index", "no index", "repeated ids", "interleaved"],
)
def test_parallel_calls_are_told_apart_whatever_the_servers_habits(parts):
    calls = [
        {"index": n, "id": id, "function": {"name": f, "arguments": a}} for n, id, f, a in parts
    ]
    reply = read("chat", sse(*(chunk(tool_calls=[call]) for call in calls), chunk("stop"))).reply()
    assert [(c.id, c.name, c.arguments) for c in reply.calls] == [
        ("a", "f", "{}"),
        ("b", "g", "[]"),
    ]
    assert reply.stop == "tools"


def test_usage_is_asked_for_and_kept_from_the_client():
    ask = APIS["chat"].usage_fields
    assert ask({"stream": True, "stream_options": {"a": 1}}) == {
        "stream_options": {"a": 1, "include_usage": True}
    }
    assert ask({}) == ask({"stream": True, "stream_options": {"include_usage": True}}) == {}
    usage = {"usage": {"prompt_tokens": 1}}
    kept = sse(chunk(content="max_tokens"), chunk("stop") | usage)
    data, rewriter = (
        kept + sse({"choices": []} | usage) + b"data: [DONE]\n\n",
        without_usage_event(),
    )
    passed = [rewriter.feed(data[n : n + 7], False) for n in range(0, len(data), 7)]
    assert b"".join(passed) == kept + b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    ("api", "event"),
    [
        *(("responses", sse({"type": f"response.{k}"})) for k in ("created", "in_progress")),
        ("messages", sse({"type": "message_start", "message": {"type": "message"}})),
        ("messages", sse({"type": "content_block_start", "content_block": {"type": "thinking"}})),
        ("chat", b"data: [DONE]\n\n"),
    ],
)
def test_an_event_that_says_nothing_is_not_output(api, event):
    assert not read(api, event).started

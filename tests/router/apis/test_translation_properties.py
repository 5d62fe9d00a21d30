"""What holds of every translation, over generated conversations and replies."""

import copy
import json
from contextlib import suppress
from itertools import pairwise

import pytest
from dialects import JSON, REPLIES, REQUESTS, SSE, chat_request
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.router.apis import APIS, ReplyReader, detect_api, output_schema, tools_of
from turnout.router.apis.sse import EventParser
from turnout.router.apis.translation import Translator, translations
from turnout.router.wire import RequestError

TOOLS = ("read", "write_file")
PAIRS = [(api, to) for api in REQUESTS for to in translations(APIS[api].endpoints[0])]

texts = st.text(min_size=1, max_size=12).filter(str.strip)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2**40) | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
arguments = st.dictionaries(texts, values, max_size=2)


@st.composite
def calls(draw, prefix="c", least=0):
    made = st.tuples(st.sampled_from(TOOLS), arguments, texts)
    return [
        (f"{prefix}_{n}", *c)
        for n, c in enumerate(draw(st.lists(made, min_size=least, max_size=3)))
    ]


@st.composite
def conversations(draw):
    turns = []
    for n in range(draw(st.integers(1, 3))):
        turns += [("assistant", draw(texts), [])] * bool(turns)
        turns.append(("user", draw(texts), draw(st.integers(0, 2))))
        for step in range(draw(st.integers(0, 2))):
            turns.append(("assistant", draw(st.just("") | texts), draw(calls(f"c{n}{step}", 1))))
    return draw(st.just("") | texts), turns


def translation(api, to, body, streamed=False):
    translator = Translator(APIS[api].endpoints[0], body)
    return translator.translate(to, id="1", model="m", streamed=streamed)


def cut(data, places):
    ends = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in pairwise(ends)]


def fed(rewriter, chunks):
    return b"".join([rewriter.feed(chunk, False) for chunk in chunks]) + rewriter.feed(b"", True)


def read(api, content_type, chunks, keep=True):
    reader = ReplyReader(api, content_type, keep=keep)
    for chunk in chunks:
        reader.feed(chunk, False)
    reader.feed(b"", True)
    return reader


@settings(max_examples=40)
@given(conversations())
def test_a_conversation_survives_every_route_to_chat(conversation):
    expected = chat_request(*conversation, TOOLS)
    for api, to in PAIRS:
        body = REQUESTS[api](*conversation, TOOLS)
        before = copy.deepcopy(body)
        sent = translation(api, to, body).body
        assert body == before
        back = sent if to == "chat" else translation(to, "chat", sent).body
        assert {key: back[key] for key in expected} == expected, (api, to)
        assert detect_api(body) == api and [*tools_of(api, body)] == [*TOOLS]


@settings(max_examples=25)
@given(conversations(), st.data())
def test_a_longer_history_begins_with_the_same_bytes(conversation, data):
    system, turns = conversation
    turns = [
        (role, text, more if role == "user" else [(None, *call[1:]) for call in more])
        for role, text, more in turns
    ]
    ends = [n + 1 for n, (role, _, more) in enumerate(turns) if role == "user" or more]
    shorter = turns[: data.draw(st.sampled_from(ends))]
    for api, to in PAIRS:
        first, later = (
            translation(api, to, REQUESTS[api](system, each, TOOLS)).body
            for each in (shorter, turns)
        )
        field = "input" if to == "responses" else "messages"
        assert json.dumps(later[field]).startswith(json.dumps(first[field])[:-1])
        assert later | {field: None} == first | {field: None}


@settings(max_examples=25)
@given(st.just("") | texts, texts, calls(), st.lists(st.integers(0, 9999), max_size=8), st.data())
def test_a_reply_is_the_same_however_its_bytes_are_split(reasoning, text, made, places, data):
    for api, to in PAIRS:
        asked, sent = data.draw(st.booleans()), data.draw(st.booleans())
        body = REQUESTS[api]("", [("user", "hi", 0)], TOOLS)
        job = translation(api, to, body | {"stream_options": {"include_usage": True}}, asked)
        raw, kind = REPLIES[to](reasoning, text, made, sent), SSE if sent else JSON
        raw = raw.replace(b"\n", data.draw(st.sampled_from([b"\n", b"\r\n", b"\r"])))
        whole = job.reply(kind).feed(raw, True)
        assert fed(job.reply(kind), cut(raw, places)) == whole
        for reader in read(to, kind, cut(raw, places)), read(api, job.content_type, [whole]):
            reply, usage = reader.reply(), reader.usage
            assert (reply.reasoning, reply.text) == (reasoning, text)
            assert [(c.id, c.name, json.loads(c.arguments)) for c in reply.calls] == [
                c[:3] for c in made
            ]
            assert reply.stop == ("tools" if made else "end") and not reader.error
            assert (usage.input_tokens, usage.output_tokens) == (100, 7)
            assert usage.cached_tokens == 60 or api == "ollama"


@pytest.mark.parametrize("to", REPLIES)
def test_skipping_ordinary_events_loses_nothing(to):
    raw = REPLIES[to]("so", "a long answer " * 9, [("c1", "read", {"path": "a"}, "")], True)
    events = [event.raw for event in EventParser(SSE).feed(raw)]
    quick, careful = (read(to, SSE, events, keep) for keep in (False, True))
    assert quick.usage == careful.usage and quick.take_issued() == careful.take_issued()
    assert quick.output_bytes == pytest.approx(careful.output_bytes, rel=0.1)


def damaged(draw, value):
    """With one value, at any depth, replaced or left out."""
    if not isinstance(value, dict | list) or not value or not draw(st.integers(0, 5)):
        return draw(values)
    value = copy.copy(value)
    key = draw(st.sampled_from([*value] if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 7)):
        value[key] = damaged(draw, value[key])
    else:
        del value[key]
    return value


STEP = [("user", "hi", 1), ("assistant", "so", [("c1", "read", {"path": "a"}, "text")])]
SETTINGS = {
    "chat": {
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "n", "schema": {"a": 1}},
        },
    },
    "messages": {"tool_choice": {"type": "tool", "name": "read"}, "thinking": {"budget_tokens": 9}},
    "responses": {
        "tool_choice": {"type": "function", "name": "read"},
        "reasoning": {"effort": "low"},
    },
    "gemini": {
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}},
        "generationConfig": {"responseSchema": {"type": "ARRAY", "items": {"anyOf": [{}]}}},
    },
    "ollama": {"options": {"num_predict": 5, "stop": ["x"]}, "think": True, "format": {"a": 1}},
}


@settings(max_examples=400)
@given(st.sampled_from(PAIRS), st.data())
def test_a_damaged_request_is_translated_or_refused(pair, data):
    api, to = pair
    body = damaged(data.draw, REQUESTS[api]("be brief", STEP, TOOLS) | SETTINGS[api])
    if isinstance(body, dict):
        detect_api(body), tools_of(api, body), output_schema(api, body)
        APIS[api].conversation(body), APIS[api].without_signed_reasoning(body, bool)
        with suppress(RequestError):
            json.dumps(translation(api, to, body).body)


@settings(max_examples=300)
@given(st.sampled_from(PAIRS), st.booleans(), st.data())
def test_a_damaged_reply_gives_whole_events_or_an_error(pair, streamed, data):
    api, to = pair
    kind = SSE if streamed else JSON
    events = EventParser(kind).feed(REPLIES[to]("so", "yes", STEP[1][2], streamed), True)
    chunks = [event.raw for event in events]
    n = data.draw(st.integers(0, len(events) - 1 - (streamed and to == "chat")))
    chunks[n] = json.dumps(damaged(data.draw, json.loads(events[n].data))).encode()
    chunks[n] = b"data: %b\n\n" % chunks[n] if streamed else chunks[n]
    read(to, kind, chunks).reply()
    job = translation(api, to, REQUESTS[api]("", STEP, TOOLS), streamed)
    rewriter = job.reply(kind)
    with suppress(RequestError):
        for chunk in [*chunks, b""]:
            for event in EventParser(job.content_type).feed(rewriter.feed(chunk, not chunk), True):
                assert event.raw.endswith(b"\n")
                assert event.data == b"[DONE]" or isinstance(json.loads(event.data), dict)

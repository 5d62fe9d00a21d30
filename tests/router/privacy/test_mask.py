"""Finding secrets, masking them in a request, and restoring them in a reply."""

import base64
import json
import random
import re
import string
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from turnout.daemon.core.mask_key import load_mask_key
from turnout.daemon.errors import SetupError
from turnout.router.apis import ReplyReader
from turnout.router.apis.sse import JSON, NDJSON, SSE, sse_event
from turnout.router.privacy import Mask, Scanner, Secret
from turnout.router.privacy.contents import is_signed_reasoning
from turnout.router.wire import RequestError, decode

SCANNER, KEY = Scanner(), b"k" * 32
_random = random.Random(0)


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_random.choices(alphabet, k=length))


TOKEN, OPAQUE = "ghp" + "_" + made_up(36), made_up(32)
AWKWARD = made_up(4) + '7"é/&\\' + "Z" + made_up(4)
KEY_LINES = [made_up(64), made_up(30) + "+/" + made_up(32), made_up(22) + "=="]
PEM = "\n".join(["-----BEGIN PRIVATE" + " KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])


def found(text):
    return {secret.value for secret in SCANNER.scan(json.dumps([text]).encode()).secrets}


def mask_of(raw):
    return Mask(KEY, SCANNER.scan(raw).secrets)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("use {} for it", TOKEN),
        ("OPENAI={}", "sk-" + "proj-" + made_up(80)),
        ("DB_PASSWORD={}\nDEBUG=1", "Summer" + "2031!"),
        ("DB_PASSWORD={}", "sword" + "fish"),
        ("  12→DB_PASS='{}'", AWKWARD),
        ("postgres://app:{}@db:5432/app", "p@" + made_up(8)),
        ("redis://:{}@cache", made_up(12)),
        ("curl -H 'Authorization: Bearer {}'", OPAQUE),
        ("curl -u me:{} localhost", made_up(10)),
        ('{{"clientSecret": "{}"}}', OPAQUE),
        ('const apiKey: string = "{}";', OPAQUE),
        ("  password: {}\n", "Blue" + "Moon42"),
        ("- name: API_TOKEN\n  value: {}", OPAQUE),
        ("<password>{}</password>", made_up(12)),
        ("Server=db;Password={};Pooling=true", made_up(12)),
        ("GET /a?access_token={}&page=2", OPAQUE),
        ("The password is {}.", "Blue" + "Moon42"),
        ('the password is "{}"', "Blue" + "Moon42"),
        ("| API key | {} |", made_up(20)),
        ("DB_PASSWORD=${{DB_PASSWORD:-{}}}", "Blue" + "Moon42"),
        ("docker login -u me -p {} registry", made_up(12)),
        ("密码：{}", made_up(12)),
    ],
    ids=lambda value: value if "{}" in value else "",
)
def test_a_secret_is_found_in_text_and_in_tool_arguments(template, secret):
    text = template.format(secret)
    assert found(text) == {secret}
    assert found(json.dumps({"content": f"#\n{text}"})) == {secret}


@pytest.mark.parametrize(
    "text",
    [
        "a task-oriented sk-learn-compatible-estimator",
        "password = request.form['password']\ntoken = next_token_2",
        "connect(password=db_password, api_key=settings.api_key)",
        "DB_PASSWORD=${DB_PASSWORD}\nAPI_KEY=your-api-key-here\nPASSWORD=changeme",
        "postgres://postgres:postgres@db and https://user:password@host",
        'password: "{{ vault_password }}"\n"password": "Enter your password"',
        "PWD=/home/me/project\nPASSWORD_FILE=/run/secrets/db1\nmax_token=1000000",
        f'cache_key = "{OPAQUE}"\npublic_key: {OPAQUE}\ncommit {made_up(40, "0123456789abcdef")}',
        "if line == '-----BEGIN PRIVATE KEY-----':",
        "X509_SIG *PKCS8_set0_pbe_ex(const char *pass); GITHUB=ghp" + "_" + "x" * 36,
        "PASSWORD=MASKED_SECRET_0123456789ab",
    ],
    ids=lambda value: "",
)
def test_ordinary_text_holds_no_secret(text):
    assert found(text) == set()


def test_a_private_key_is_masked_line_by_line_however_its_lines_are_broken():
    numbered = "\n".join(f"{n:6}\t{line}" for n, line in enumerate(PEM.splitlines()))
    for text in (PEM, numbered, json.dumps({"private_key": PEM}), json.dumps(json.dumps(PEM))):
        assert found(text) == set(KEY_LINES)
    assert found(PEM[:95]) == {KEY_LINES[0]}


def escaped(value):
    """As Go, PHP and .NET write JSON, all at once."""
    return json.dumps(value).replace("&", "\\u0026").replace("/", "\\/").replace("00e9", "00E9")


@pytest.mark.parametrize("dumps", [json.dumps, escaped])
def test_every_spelling_of_a_secret_gets_the_same_placeholder(dumps):
    body = {
        "env": f"PASSWORD='{AWKWARD}'",
        "bare": f"It is {AWKWARD}, twice: {AWKWARD}",
        "arguments": dumps({"text": AWKWARD}),
        "url": f"https://host/?p={quote(AWKWARD)}",
        "n": 10**25,
    }
    raw = dumps(body).encode()
    masked = json.loads(mask_of(raw).request(raw))
    stand_in = mask_of(raw).text(AWKWARD)
    assert masked == {
        "env": f"PASSWORD='{stand_in}'",
        "bare": f"It is {stand_in}, twice: {stand_in}",
        "arguments": json.dumps({"text": stand_in}),
        "url": f"https://host/?p={stand_in}",
        "n": 10**25,
    }


@given(st.text('n"\\/\n%é&', max_size=6), st.text('nu0"\\/\n%é&', max_size=6), st.integers(0, 2))
def test_masking_leaves_valid_json_with_no_secret(before, after, layers):
    for secret in (TOKEN, AWKWARD, "n" + OPAQUE, "/" + OPAQUE):
        text = f"{before}{secret}{after}\n{OPAQUE}"
        for _ in range(layers):
            text = json.dumps(text)
        masked = json.loads(Mask(KEY, [Secret(secret)]).request(json.dumps([text]).encode()))[0]
        assert "MASKED_SECRET_" in masked and masked.count(secret[-4:]) <= (OPAQUE in secret)


SPELT = [TOKEN, AWKWARD, "n" + OPAQUE, "/" + OPAQUE, "developer", OPAQUE + "\ufffd", *KEY_LINES]
TEXTS = st.lists(st.sampled_from([*SPELT, *'n"\\/\n é\x1b']), min_size=1, max_size=4).map("".join)
BLOCKS = st.one_of(
    st.fixed_dictionaries({"type": st.just("text"), "text": TEXTS | TEXTS.map(json.dumps)}),
    st.fixed_dictionaries({"type": st.just("thinking"), "thinking": TEXTS, "signature": TEXTS}),
    st.just({"type": "redacted_thinking", "data": OPAQUE * 4}),
    st.dictionaries(TEXTS.map("key {}".format), TEXTS, max_size=1),
)
WRITERS = [
    lambda value: json.dumps(value, indent=1).encode(),
    lambda value: escaped(value).encode(),
    lambda value: json.dumps(value).replace("h", "\\u0068").encode(),
    lambda value: (
        json.dumps(value, ensure_ascii=False).encode().replace("\ufffd".encode(), b"\xff")
    ),
]


@pytest.mark.parametrize("write", WRITERS, ids=["indented", "signs", "letters", "invalid"])
@settings(max_examples=50)
@given(st.lists(BLOCKS, min_size=1, max_size=4), st.sets(st.sampled_from(SPELT), min_size=3))
@example([{"text": TOKEN}], {TOKEN})
@example([{"text": OPAQUE + "\ufffd"}], {OPAQUE + "\ufffd"})
@example([{"type": "redacted_thinking", "data": OPAQUE * 4}], {OPAQUE})
def test_masking_the_bytes_as_they_were_sent_equals_masking_the_decoded_body(write, blocks, values):
    raw, mask = write(blocks), Mask(KEY, map(Secret, values))
    masked = decode(mask.request(raw, SCANNER.scan(raw).signed))
    assert masked == decode(mask.request(raw))
    assert [b for b in masked if is_signed_reasoning(b)] == [*filter(is_signed_reasoning, blocks)]


def test_only_the_secret_changes_in_a_body_with_signed_reasoning():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": OPAQUE * 4}
    raw = json.dumps([thought, f"é {TOKEN}", 1e2], indent=3).encode()
    mask = mask_of(raw)
    expected = raw.replace(TOKEN.encode(), mask.text(TOKEN).encode())
    assert mask.request(raw, SCANNER.scan(raw).signed) == expected != raw


@pytest.mark.parametrize("word", ["developer", "script", "claude", "search"])
def test_a_password_that_is_a_word_leaves_the_apis_own_words_alone(word):
    tools = [{"type": "web_search", "name": "search", "description": "Finds."}]
    body = {"model": "claude-x", "tools": tools, "messages": [{"role": "developer"}]}
    raw = json.dumps(body | {"system": f'DB_PASSWORD={word}\n{{"name": "{word}"}}'}).encode()
    masked = json.loads(mask_of(raw).request(raw))
    assert word not in masked.pop("system") and masked == body


def test_a_tools_input_is_read_by_its_keys_and_a_repeated_key_hides_nothing():
    raw = f'{{"input": {{"api_key": "{OPAQUE}"}}, "a": "{TOKEN}", "a": 1}}'.encode()
    masked = mask_of(raw).request(raw).decode()
    assert OPAQUE not in masked and TOKEN not in masked


def test_a_placeholder_depends_on_the_key_and_the_secret_alone():
    alone, among = [Secret(TOKEN)], [Secret(OPAQUE), Secret(TOKEN)]
    assert Mask(KEY, alone).text(TOKEN) == Mask(KEY, among).text(TOKEN) != TOKEN
    assert Mask(KEY, alone).text(TOKEN) != Mask(b"other", alone).text(TOKEN)
    assert TOKEN not in repr(SCANNER.scan_text(TOKEN))


def test_signed_reasoning_and_encoded_documents_are_reported_and_never_changed():
    signed = {"signature": "abc", "thinking": f"Use {TOKEN}", "type": "thinking"}
    unsigned = signed | {"signature": ""}
    document = {"media_type": "text/plain", "data": base64.b64encode(TOKEN.encode()).decode()}
    raw = json.dumps([TOKEN, signed, unsigned, signed, document]).encode()
    assert {secret.place for secret in SCANNER.scan(raw).secrets} == {"text", "signed", "encoded"}
    masked = json.loads(mask_of(raw).request(raw))
    assert [TOKEN in str(part) for part in masked] == [False, True, False, True, False]
    assert masked[1] == signed


def test_a_long_value_that_repeats_itself_is_masked_in_short_pieces():
    raw = json.dumps(f"echo me:{'a1:' * 40_000} | chpasswd").encode()
    assert max(len(secret.value) for secret in SCANNER.scan(raw).secrets) < 300
    assert mask_of(raw).request(raw).count(b"a1:") < 50


def test_too_many_secrets_fail_closed():
    text = " ".join("ghp" + "_" + made_up(36) for _ in range(2100))
    mask = Mask(KEY, SCANNER.scan_text(text).secrets)
    assert "ghp" not in mask.text(text)
    with pytest.raises(RequestError, match="too many secrets"):
        mask.request(json.dumps(text).encode())
    with pytest.raises(RequestError, match="more than 20,000 times"):
        Mask(KEY, [Secret("Zq8!vL")]).request(json.dumps("Zq8!vL " * 20_001).encode())


def chat_stream(texts, arguments, thoughts):
    deltas = [{"reasoning_content": piece} for piece in thoughts]
    deltas += [{"content": piece} for piece in texts]
    deltas += [{"tool_calls": [{"index": 0, "function": {"name": "write"}}]}]
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": a}}]} for a in arguments]
    events = [sse_event({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
    return SSE, [*events, b"data: [DONE]\n\n"]


def messages_stream(texts, arguments, thoughts):
    events = []
    for index, (block, kind, key, pieces) in enumerate(
        [
            ({"type": "thinking"}, "thinking_delta", "thinking", thoughts),
            ({"type": "text"}, "text_delta", "text", texts),
            ({"type": "tool_use", "name": "write"}, "input_json_delta", "partial_json", arguments),
        ]
    ):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for piece in pieces:
            delta = {"type": kind, key: piece}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "ping"})
        events.append({"type": "content_block_stop", "index": index})
    return SSE, [sse_event(event, event["type"]) for event in events]


def responses_stream(texts, arguments, thoughts):
    call = {"type": "function_call", "call_id": "c", "name": "write", "arguments": ""}
    events = [{"type": "response.reasoning_summary_text.delta", "delta": t} for t in thoughts]
    events += [{"type": "response.output_text.delta", "output_index": 1, "delta": t} for t in texts]
    events += [{"type": "response.output_item.added", "output_index": 2, "item": call}]
    kind = "response.function_call_arguments.delta"
    events += [{"type": kind, "output_index": 2, "delta": piece} for piece in arguments]
    return SSE, [sse_event(event, event["type"]) for event in events]


def gemini_stream(texts, arguments, thoughts):
    parts = [{"text": piece, "thought": True} for piece in thoughts]
    parts += [{"text": piece} for piece in texts]
    parts += [{"functionCall": {"name": "write", "args": json.loads("".join(arguments))}}]
    events = [sse_event({"candidates": [{"content": {"parts": [part]}}]}) for part in parts]
    return SSE, [event.replace(b"\n", b"\r\n") for event in events]


def ollama_stream(texts, arguments, thoughts):
    messages = [{"content": "", "thinking": piece} for piece in thoughts]
    messages += [{"content": piece} for piece in texts]
    call = {"function": {"name": "write", "arguments": json.loads("".join(arguments))}}
    messages += [{"content": "", "tool_calls": [call]}]
    return NDJSON, [json.dumps({"message": m, "done": False}).encode() + b"\n" for m in messages]


STREAMS = {
    "chat": chat_stream,
    "messages": messages_stream,
    "responses": responses_stream,
    "gemini": gemini_stream,
    "ollama": ollama_stream,
}
MASK = Mask(KEY, map(Secret, [TOKEN, AWKWARD, *KEY_LINES]))
SAID = f"M MASKED {TOKEN}{AWKWARD} MASKED_SECRET_{'0' * 12}\n{PEM} M{TOKEN} MASK"


def cut(text, places):
    places = sorted({0, len(text), *(place % len(text) for place in places)})
    return [text[start:end] for start, end in pairwise(places)]


@given(st.sampled_from(list(STREAMS)), st.lists(st.integers(0, 9999), max_size=60))
def test_a_stream_is_restored_wherever_it_is_cut_and_reasoning_is_left_alone(api, places):
    masked = MASK.text(SAID)
    arguments = json.dumps({"thinking": masked})
    kind, events = STREAMS[api](cut(masked, places), cut(arguments, places), cut(masked, places))
    restorer, reader = MASK.restorer(api, kind), ReplyReader(api, kind, keep=True)
    for chunk in cut(b"".join(events), places) if len(places) % 2 else events:
        reader.feed(restorer.feed(chunk, False), False)
    reader.feed(restorer.feed(b"", True), True)
    reply = reader.reply()
    assert (reply.text, reply.reasoning) == (SAID, masked)
    assert json.loads(reply.calls[0].arguments) == {"thinking": SAID}


def test_parallel_tool_calls_may_interleave():
    restorer, arguments = MASK.restorer("chat", SSE), json.dumps([MASK.text(TOKEN)])
    calls = [{"index": i, "function": {"name": "write"}} for i in (0, 1)]
    calls += [{"index": i, "function": {"arguments": char}} for char in arguments for i in (0, 1)]
    stream = b"".join(sse_event({"choices": [{"delta": {"tool_calls": [c]}}]}) for c in calls)
    reader = ReplyReader("chat", SSE, keep=True)
    reader.feed(restorer.feed(stream, True), True)
    assert [json.loads(call.arguments) for call in reader.reply().calls] == [[TOKEN], [TOKEN]]


def test_an_event_waits_only_while_it_may_hold_part_of_a_placeholder():
    restorer = MASK.restorer("messages", SSE)
    _, events = messages_stream(["Hi Mo", "I AM", " here", "PM"], [], [])
    sent = [restorer.feed(event, False) for event in events]
    assert b"".join(sent) == b"".join(events)
    waited = [re.findall(rb'"text":"(.*?)"', e) for e, s in zip(events, sent, strict=True) if not s]
    assert waited == [[b"I AM"], [], [b"PM"], []]


def test_a_forgotten_secret_of_a_stored_turn_stops_a_stream_before_its_placeholder():
    kind, events = responses_stream([*f"Use {MASK.text(TOKEN)}"], [], [])
    restorer, sent = Mask(KEY, [], stored=True).restorer("responses", kind), []
    with pytest.raises(RequestError, match="send the secret again"):
        sent.extend(restorer.feed(event, False) for event in events)
    assert b"".join(re.findall(rb'"delta":"(.*?)"', b"".join(sent))) == b"Use "


def test_a_whole_reply_is_restored():
    def reply(text, thought):
        call = {"type": "function_call", "arguments": json.dumps({"text": text})}
        reasoning = {"type": "reasoning", "summary": [{"text": thought}], "encrypted_content": "a"}
        return {"output": [reasoning, {"content": [{"text": text}]}, call]}

    masked, restorer = MASK.text(SAID), MASK.restorer("responses", JSON)
    raw = json.dumps(reply(masked, masked), indent=1).encode()
    restored = json.loads(restorer.feed(raw[:99], False) + restorer.feed(raw[99:], True))
    assert json.loads(restored["output"].pop()["arguments"]) == {"text": SAID}
    assert restored["output"] == reply(SAID, masked)["output"][:2]


def test_servers_that_start_together_share_one_private_key_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("TURNOUT_MASK_KEY", raising=False)
    with ThreadPoolExecutor(8) as pool:
        assert len({*pool.map(lambda _: load_mask_key(), range(8))}) == 1
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("turnout/*")] == [0o600]
    monkeypatch.setenv("TURNOUT_MASK_KEY", OPAQUE)
    assert load_mask_key() == OPAQUE.encode()
    monkeypatch.setenv("TURNOUT_MASK_KEY", "short")
    with pytest.raises(SetupError, match="at least 16"):
        load_mask_key()

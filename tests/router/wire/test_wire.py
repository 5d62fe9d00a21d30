"""Properties of framing, decoding and the cache, on seeded random input."""

import base64
import json
import os
import random

import pytest

from turnout.daemon.system.descriptors import Sink
from turnout.router.cache import Cache
from turnout.router.conversation import encoded
from turnout.router.wire import (
    Lines,
    RequestError,
    confidence,
    decode,
    encode,
    framing,
    well_formed,
)


def test_lines_do_not_depend_on_how_the_stream_is_cut():
    rng = random.Random(0)
    for _ in range(500):
        data = bytes(rng.choices(b"ab\r\0\x85\n", k=rng.randrange(80)))
        cuts = sorted(rng.choices(range(len(data) + 1), k=5))
        lines = Lines(limit=8)
        found = [
            line
            for a, b in zip([0, *cuts], [*cuts, None], strict=True)
            for line in lines.feed(data[a:b])
        ]
        expected = data.removesuffix(b"\n").split(b"\n") if data else []
        assert found + lines.close() == [line if len(line) <= 8 else None for line in expected]


def test_lone_surrogates_are_replaced_and_nothing_else_changes():
    rng = random.Random(1)
    pieces = ["\\ud83d", "\\uDE00", "\\udbff", "\\\\", "ud83d", "\\u0041", "x", "é", "\\n", '\\"']
    for _ in range(5000):
        line = '"' + "".join(rng.choices(pieces, k=rng.randrange(8))) + '"'
        assert decode(line.encode()) == well_formed(json.loads(line)), line


def test_any_bytes_give_a_value_or_a_request_error():
    rng, outcomes = random.Random(2), set()
    for _ in range(5000):
        line = bytearray(b'{"state": "text", "id": [1.5e30, null, 12]}')
        for _ in range(rng.randrange(1, 4)):
            line[rng.randrange(len(line))] = rng.choice(b'\0\xff\xc3"\\{[9e,')
        try:
            outcomes.add(encode(decode(bytes(line))).count(b"\n"))
        except RequestError as error:
            outcomes.add(error.code)
    assert outcomes == {1, "bad_json"}


def test_nesting_stops_at_the_limit_and_brackets_in_text_do_not_count():
    assert decode(b"[" * 128 + b'"' + b"[" * 500 + b'"' + b"]" * 128)
    for depth in (129, 100_000):
        with pytest.raises(RequestError, match="limit of 128"):
            decode(b"[" * depth + b"]" * depth)


def test_the_count_of_values_ignores_strings_however_they_are_sliced(monkeypatch):
    rng = random.Random(4)
    for _ in range(500):
        texts = ["".join(rng.choices('\\",:[{aé', k=rng.randrange(9))) for _ in range(5)]
        data = json.dumps(texts, ensure_ascii=rng.random() < 0.5).encode()
        values = sum(3 if set(text) & set('\\"é') else 1 for text in texts)
        monkeypatch.setattr(framing, "SLICE_BYTES", rng.randrange(1, 9))
        monkeypatch.setattr(framing, "MAX_STRUCTURES", 1)
        monkeypatch.setattr(framing, "MAX_VALUES", values)
        assert decode(data) == texts
        monkeypatch.setattr(framing, "MAX_VALUES", values - 1)
        with pytest.raises(RequestError, match=f"limit of {values - 1} values"):
            decode(data)


@pytest.mark.parametrize(
    ("value", "most", "limit"),
    [
        (b"0.12345678901234567", 1_000_000, "1,000,000 values"),
        (b'{"%s": []}' % (b"1" * 50), 83_333, "250,000 objects, arrays and keys"),
        (b"9" * 4200, 237, "1,000,000 values"),
    ],
    ids=["numbers", "structures", "digits"],
)
def test_values_are_limited_by_what_they_cost_to_build(value, most, limit):
    assert len(decode(b"[%s]" % b",".join([value] * most))) == most
    with pytest.raises(RequestError, match=limit):
        decode(over := b"[%s]" % b",".join([value] * (most + 2)))
    assert len(decode(over, counted=False)) == most + 2


def test_invalid_utf8_counts_as_what_replaces_it(monkeypatch):
    monkeypatch.setattr(framing, "MAX_LINE_BYTES", 2 + 3 * 10)
    assert decode(b'"%s"' % (b"\xff" * 10)) == "\ufffd" * 10
    with pytest.raises(RequestError, match=r"over the limit .* invalid UTF-8") as refusal:
        decode(over := b'"%s"' % (b"\xff" * 11))
    assert refusal.value.code == "too_large" and len(decode(over, counted=False)) == 11


def test_base64_is_read_the_same_however_it_is_cut(monkeypatch):
    rng = random.Random(5)
    for _ in range(500):
        text = "".join(rng.choices("ab?>~é ", k=rng.randrange(1, 150)))
        form = rng.choice([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
        raw = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
        data = form(raw).decode().rstrip(rng.choice(["", "=\n"]))
        monkeypatch.setattr(encoded, "WINDOW_CHARS", rng.randrange(1, 300))
        assert encoded.decoded(data) == text
        assert set(encoded.texts_in_data_urls(f"See data:text/plain;base64,{data}")) == {text}


def test_a_reply_is_one_line_for_any_reader():
    text = "a\u2028b\u2029c\x85d\r\n\x0b"
    assert len(encode(text).decode().splitlines()) == 1 and decode(encode(text)) == text


async def test_a_long_reply_is_not_copied_for_each_write(monkeypatch):
    pieces = []
    with open(os.devnull, "wb") as null, monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda _, data: pieces.append(data) or 1)
        Sink(null.fileno(), lambda: None).write(line := b"long")
    assert [memoryview(piece).obj is line for piece in pieces] == [True] * len(line)


def test_confidence_is_normalised_entropy():
    assert [round(confidence(p), 4) for p in ([0.6, 0.3, 0.1], [0.5, 0.5], [1, 0], [1])] == [
        0.1827,
        0,
        1,
        1,
    ]


def test_the_cache_keeps_exactly_the_most_recently_used():
    rng, cache, recent = random.Random(3), Cache(5), []
    for _ in range(2000):
        key = bytes([rng.randrange(12)])
        assert cache.get(key) == (key if key in recent else None)
        if key not in recent:
            cache.put(key, key)
        recent = [*(k for k in recent if k != key), key][-5:]
    assert len(cache) == 5

"""Properties of framing, decoding and the cache."""

import base64
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


def made_of(pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map(pieces[0][:0].join)


@settings(max_examples=300)
@given(st.lists(made_of([b"a", b"bbbb", b"\r", b"\0", b"\x85", b"\n"], 12)))
def test_lines_do_not_depend_on_how_the_stream_is_cut(chunks):
    data, lines = b"".join(chunks), Lines(limit=8)
    found = [line for chunk in chunks for line in lines.feed(chunk)]
    expected = data.removesuffix(b"\n").split(b"\n") if data else []
    assert found + lines.close() == [line if len(line) <= 8 else None for line in expected]


@settings(max_examples=500)
@given(made_of(["\\ud83d", "\\uDE00", "\\udbff", "\\\\", "ud83d", "\\u0041", "é", "\\n", '\\"'], 8))
def test_lone_surrogates_are_replaced_and_nothing_else_changes(text):
    line = f'"{text}"'
    assert decode(line.encode()) == well_formed(json.loads(line))


LINE = b'{"state": "text", "id": [1.5e30, null, 12]}'


@settings(max_examples=500)
@given(
    st.dictionaries(
        st.integers(0, len(LINE) - 1), st.sampled_from(b'\0\xff\xc3"\\{[9e,'), max_size=3
    )
)
def test_damaged_json_gives_a_value_or_a_request_error(damage):
    line = bytes(damage.get(at, byte) for at, byte in enumerate(LINE))
    try:
        assert encode(decode(line)).count(b"\n") == 1
    except RequestError as error:
        assert damage and error.code == "bad_json"


def test_nesting_stops_at_the_limit_and_brackets_in_text_do_not_count():
    assert decode(b"[" * 128 + b'"' + b"[" * 500 + b'"' + b"]" * 128)
    for depth in (129, 100_000):
        with pytest.raises(RequestError, match="limit of 128"):
            decode(b"[" * depth + b"]" * depth)


@given(
    texts=st.lists(st.text('\\",:[{aé', max_size=9), min_size=5, max_size=5),
    escaped=st.booleans(),
    slice_bytes=st.integers(1, 8),
)
def test_the_count_of_values_ignores_strings_however_they_are_sliced(texts, escaped, slice_bytes):
    data = json.dumps(texts, ensure_ascii=escaped).encode()
    values = sum(3 if set(text) & set('\\"é') else 1 for text in texts)
    with patch.multiple(framing, SLICE_BYTES=slice_bytes, MAX_STRUCTURES=1, MAX_VALUES=values):
        assert decode(data) == texts
        framing.MAX_VALUES -= 1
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


@settings(max_examples=300)
@given(
    text=st.text("ab?>~é ", min_size=1, max_size=150),
    charset=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    form=st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]),
    stripped=st.sampled_from(["", "=\n"]),
    window=st.integers(1, 300),
)
def test_base64_is_read_the_same_however_it_is_cut(text, charset, form, stripped, window):
    data = form(text.encode(charset)).decode().rstrip(stripped)
    with patch.object(encoded, "WINDOW_CHARS", window):
        assert encoded.decoded(data) == text


def test_a_reply_is_one_line_for_any_reader():
    text = "a\u2028b\u2029c\x85d\r\n\x0b"
    assert len(encode(text).decode().splitlines()) == 1 and decode(encode(text)) == text


def test_confidence_is_normalised_entropy():
    assert [round(confidence(p), 4) for p in ([0.6, 0.3, 0.1], [0.5, 0.5], [1, 0], [1])] == [
        0.1827,
        0,
        1,
        1,
    ]


@given(st.lists(st.sampled_from([bytes([n]) for n in range(9)]), min_size=20))
def test_the_cache_keeps_exactly_the_most_recently_used(keys):
    cache, recent = Cache(5), []
    for key in keys:
        assert cache.get(key) == (key if key in recent else None)
        if key not in recent:
            cache.put(key, key)
        recent = [*(k for k in recent if k != key), key][-5:]
    assert len(cache) == len(recent)

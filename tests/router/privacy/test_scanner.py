"""Finding markers, and what cannot be searched, in a body of any shape."""

import base64
import json
import unicodedata
import zlib
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.syntax import PolicyError
from turnout.router.privacy import Secret, first_rule, private_classes, why_forbidden
from turnout.router.privacy.decoding import MAY_NOT_BE_NORMAL
from turnout.router.privacy.patterns import compile_pattern

MARKER = 'Très "SECRET"/№😀'
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256))).decode()
PDF = base64.b64encode(b"%PDF-1.7\n" + zlib.compress(MARKER.encode() * 99)).decode()


def policy_with(*rules, warnings=None, **fields):
    rows = {
        "private": {"device": ["home", "office"], "only": True},
        "legal": {"device": ["office", "cloud"], "only": True},
    }
    targets = {"home": {}, "office": {}, "cloud": {"url": "https://llm.example"}}
    rules = [rule if "when" in rule else {"when": rule, "class": "private"} for rule in rules]
    rows = {label: row for label, row in rows.items() if any(r["class"] == label for r in rules)}
    text = json.dumps({"classes": rows, "rules": rules, "targets": targets} | fields)
    return compile_policy(text, ["code", "short"], warnings)


POLICY = policy_with({"contains": [MARKER, "TOP SECRET"]}, {"matches": r"(?i)^case-\d{4}\b"})


def classes(body, policy=POLICY):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return private_classes(policy, policy.scanner.scan(raw), "", {})


def chat(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def b64(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


@pytest.mark.parametrize(
    "value",
    [
        MARKER,
        {MARKER: 1},
        [[{"description": "x" * 5000 + MARKER}]],
        {"arguments": json.dumps({"text": MARKER}).replace("/", "\\/")},
        {"arguments": json.dumps({"text": "see\nCase-1234"})},
        {"output": "C:\\dir\\users printed " + json.dumps(json.dumps([MARKER]))[:-2]},
        {"output": "x" * (2**20 - 9) + json.dumps(MARKER)},
        {"source": {"type": "base64", "media_type": "text/csv", "data": b64(MARKER)}},
        {"source": {"media_type": "text/plain", "data": b64(MARKER, "utf-16")}},
        {"source": {"media_type": "image/png", "type": "text", "note": MARKER}},
        {"inlineData": {"mimeType": "text/plain", "data": b64("a " * 500 + MARKER)}},
        {"file": {"filename": "a.txt", "file_data": b64(MARKER).rstrip("=")}},
        {"file_data": f"data:application/json;charset=utf-8;base64,{b64(json.dumps(MARKER))}"},
        {"url": f"data:image/svg+xml;base64,{b64(MARKER)}"},
        f"See [this](data:text/plain;base64,{b64(MARKER)}) first.",
        f"data:text/plain,{quote(MARKER)}",
        f"data:image/png;base64,{PNG}\n{MARKER}",
        {"data": "TOP SECRET " + "x" * 300, "format": "mp3"},
        {"data": b64("TOP SECRET " + "x" * 300), "format": "mp3"},
        {"type": "thinking", "thinking": MARKER, "signature": "abc"},
        unicodedata.normalize("NFD", MARKER),
        "ＴＯＰ　ＳＥＣＲＥＴ",
        "ｃａｓｅ－１２３４",
        "TOP\xa0SECRET",
        "TOP \r\n  SECRET",
        "TOP SE\xadC\u200bRET",
        [{"type": "text", "text": "x" * 999 + "TOP SE"}, {"text": "C"}, {"text": "RET"}],
        [{"text": "TOP"}, {"type": "image_url"}, {"text": "SECRET"}],
    ],
    ids=lambda value: "",
)
def test_a_marker_is_found_however_it_is_held(value):
    assert classes(chat(value)) == ("private",)


def test_an_accent_is_joined_to_its_letter_anywhere_in_a_long_text():
    decomposed = unicodedata.normalize("NFD", MARKER)
    assert all(POLICY.scanner.scan_text("x" * n + decomposed).markers for n in range(1015, 1030))


@pytest.mark.parametrize(
    "raw",
    [
        b'{"prompt": "TOP SECRET", "prompt": "hi"}',
        b'{"a":["TOP SECRET"],"a":"\\u0022\\u0022\\u0022\\u0022"}',
        b'\xef\xbb\xbf{"prompt": "\xff \\ud800 \\u0054OP SECRET"}',
    ],
)
def test_a_marker_is_found_under_a_repeated_key_or_in_damaged_text(raw):
    assert classes(raw) == ("private",)


def test_a_marker_is_found_in_a_query_string():
    for query in ("q=TOP+SECRET", "q=TOP%20SECRET", f"q={quote(MARKER)}"):
        assert POLICY.scanner.scan_text(query).markers


@pytest.mark.parametrize("condition", ["contains", "matches"])
def test_a_policy_that_was_saved_with_decomposed_accents_matches_both_forms(condition):
    forms = [unicodedata.normalize(form, "Très secret") for form in ("NFD", "NFC")]
    assert all(classes(chat(text), policy_with({condition: forms[0]})) for text in forms)


def test_other_text_is_not_marked():
    turns = [{"role": "user", "content": text} for text in ("TOP", "SECRET", "top secret")]
    assert classes({"messages": turns, "user": "a case-1234"}) == ()


@pytest.mark.parametrize(
    "body",
    [
        chat({"type": "document", "source": {"media_type": "application/pdf", "data": PDF}}),
        chat({"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}"}}),
        chat({"inline_data": {"mime_type": "image/png", "data": PDF}}),
        chat({"type": "input_file", "file_data": b64("PK\3\4" + "\0\1" * 99)}),
        chat({"type": "file", "file": {"file_id": "file-1"}}),
        chat({"type": "input_file", "file_url": "https://files.example/a.pdf"}),
        chat({"type": "document", "source": {"type": "file", "file_id": "file_1"}}),
        chat({"fileData": {"mimeType": "application/pdf", "fileUri": "files/1"}}),
        {"prompt": [1, 2, 3]},
        {"prompt": ["hi", 2]},
        {"input": [[1, 2], [3]]},
        {"prompt": "go on", "context": [1, 2]},
        {"cachedContent": "cachedContents/1"},
    ],
    ids=lambda value: "",
)
def test_what_cannot_be_searched_counts_unless_the_rule_allows_it(body):
    lenient = {"when": {"contains": MARKER}, "class": "private", "unreadable": "allow"}
    assert classes(body) == ("private",)
    assert classes(body, policy_with(lenient)) == ()


def test_pictures_sound_and_ciphertext_are_neither_searched_nor_unreadable():
    noise = PNG[:100] + "PHI0" + PNG[100:]
    body = chat(
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{noise}"}},
        {"type": "image", "source": {"media_type": "image/png", "data": noise}},
        {"type": "image", "source": {"type": "file", "file_id": "file_1"}},
        {"input_audio": {"data": noise[12:], "format": "wav"}},
        {"images": [noise]},
        {"type": "thinking", "thinking": "", "signature": noise},
        {"type": "redacted_thinking", "data": noise},
        {"type": "reasoning", "encrypted_content": noise},
        {"functionCall": {}, "thoughtSignature": noise},
        {"type": "tool_use", "input": {"file_id": "7", "context": [1], "data": "hello"}},
    )
    assert classes(body, policy_with({"contains": "PHI0"})) == ()


PIECES = ["TOP", " ", "SECRET", "\n", "\\", "\\u", '"', "%", "%20", "data:", ";base64,", "\ud83d"]
PIECES += ["é", "\u0301", "\uff34", "password=", "Zq8!vLp2", "case-1234", "\0"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
KEYS = st.sampled_from(["type", "text", "data", "file", "source", "signature", "images", "format"])
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, 1, "file", "document", "thinking", PNG]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@given(st.lists(VALUES, max_size=5), st.integers(0, 5))
def test_scanning_a_conversation_in_two_parts_finds_the_same(contents, cut):
    def scan(contents):
        messages = [{"role": "user", "content": content} for content in contents]
        return POLICY.scanner.scan(json.dumps({"messages": messages}).encode())

    assert scan(contents) == scan(contents[:cut]) | scan(contents[cut:])


def test_text_that_skips_normalising_is_already_normal():
    every = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))
    skipped = compile_pattern(MAY_NOT_BE_NORMAL + "+").sub("", every)
    assert len(skipped) > 30_000 and unicodedata.is_normalized("NFKC", skipped)
    assert not any(map(unicodedata.combining, skipped))


def test_a_request_goes_only_where_every_private_rule_allows():
    policy = policy_with({"contains": "A1"}, {"when": {"contains": "B2"}, "class": "legal"})
    both = classes(chat("A1", "B2"), policy)
    assert [t for t in policy.targets if not why_forbidden(policy, t, both, ())] == ["office"]


def test_all_the_conditions_of_a_rule_must_hold():
    policy = policy_with({"contains": "A1", "matches": "B+2"})
    assert [bool(classes(chat(t), policy)) for t in ("A1", "BB2", "A1 B2")] == [False, False, True]


def test_a_rule_with_no_only_row_matches_the_opening():
    policy = policy_with({"when": {"matches": r"^def \w+"}, "class": "code"})
    assert first_rule(policy, "Fix:\ndef f", {}) == "code"
    assert first_rule(policy, "Hello", chat("def f")) is None


@pytest.mark.parametrize(
    ("mode", "place", "reason"),
    [
        ("mask", "text", None),
        ("mask", "signed", "signed reasoning"),
        ("mask", "encoded", "encoded document"),
        ("local", "text", '"secrets" is "local"'),
        ("allow", "encoded", None),
    ],
)
def test_secrets_forbid_only_hosted_targets(mode, place, reason):
    policy, secrets = policy_with(secrets=mode), {Secret("Zq8!vLp2", place)}
    why = why_forbidden(policy, "cloud", (), secrets)
    assert reason in why if reason else why is None
    assert why_forbidden(policy, "home", (), secrets) is None


@pytest.mark.parametrize(
    ("when", "warning"),
    [
        ({"contains": r"case-\d{4}"}, 'did you mean "matches"'),
        ({"contains": "SECRET|PRIVATE"}, 'did you mean "matches"'),
        ({"prefix": "PRIVATE"}, "only the start of the opening"),
        ({"matches": "a*"}, "even an empty text"),
        ({"contains": ["[INTERNAL]", "a.b (c)", "C++", "$5"]}, None),
    ],
)
def test_a_private_rule_that_may_not_do_what_was_meant_warns(when, warning):
    policy_with(when, warnings=(warnings := []))
    assert warning in warnings[0] if warning else not warnings


@pytest.mark.parametrize("pattern", ["(", "(?<=a)b", r"(a)\1"])
def test_a_bad_regular_expression_is_refused(pattern):
    with pytest.raises(PolicyError, match=r"rules\[0\].when.matches: .*RE2"):
        policy_with({"matches": pattern})

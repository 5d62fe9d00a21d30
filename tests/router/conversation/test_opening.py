"""Reading conversations: their opening, and what they need."""

import base64
import json
from unittest.mock import patch

import pytest
from harness import chat, rows
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.router.conversation import boilerplate, compaction
from turnout.router.conversation.needs import read_needs
from turnout.router.conversation.opening import read_opening
from turnout.router.conversation.wrappers import Wrappers
from turnout.router.wire import decode

WRAPPERS = Wrappers()
SHAPES = rows("request_shapes.jsonl")


def text_of(body):
    return read_opening(body, WRAPPERS).text


@pytest.mark.parametrize("row", SHAPES, ids=lambda row: row["name"])
def test_each_client_shape(row):
    body = decode(json.dumps(row["body"]).encode())
    assert text_of(body) == row["text"]
    assert read_needs(body).images == ("image" in row["name"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<system-reminder>a</system-reminder>Go<system-reminder>b</system-reminder>", "Go"),
        (
            "Find <system-reminder> tags\n<system-reminder>\nx\n</system-reminder>",
            "Find <system-reminder> tags",
        ),
        ("<system-reminder>\nNever show <system-reminder> tags.\n</system-reminder>\nGo", "Go"),
        ('<task id="1">Go<environment_details>x</environment_details></task>', "Go"),
        ("<environment_details><task>x</task></environment_details>Go", "Go"),
        ("</task> Go <task>", "</task> Go <task>"),
        ("<tasks>Go</tasks>", "<tasks>Go</tasks>"),
        ("# AGENTS.md instructions for /a\r\n\r\n<INSTRUCTIONS>x</INSTRUCTIONS>\r\nGo", "Go"),
        ("# Fix the login page\n<system-reminder>x</system-reminder>", "# Fix the login page"),
        ("\ufeff Go\0on\u2028up \n", "Go\0on\u2028up"),
    ],
)
def test_wrappers(content, expected):
    assert text_of(chat(content)) == expected


def test_a_greeting_stands_until_a_request_follows():
    assert text_of(chat("Hello there!", "Hi", "你好", "Hi")) == "Hello there!"
    assert text_of(chat("Hi, how are you? 👋", "Hi", "hola", "Hi", "Go", "Done", "More")) == "Go"
    for request in ("hi, fix my query", "history", "hello world in C", "you"):
        assert text_of(chat(request, "Done", "More")) == request


def test_documents_count_by_their_size_if_the_body_tells_it():
    small = base64.b64encode("é".encode() * 10).decode()
    parts = [
        ({"type": "file", "file": {"file_data": f"data:text/plain;base64,{small}"}}, (10, False)),
        ({"type": "input_file", "file_data": f"data:application/pdf;base64,{small}"}, (0, True)),
        (
            {
                "type": "document",
                "source": {"type": "content", "content": [{"type": "text", "text": "abc"}]},
            },
            (3, False),
        ),
        ({"type": "document", "source": {"type": "url", "url": "x"}}, (0, True)),
    ]
    for part, expected in parts:
        opening = read_opening(chat([part, {"type": "text", "text": "Go"}]), Wrappers())
        assert (opening.text, opening.attached_chars, opening.attached_unsized) == ("Go", *expected)


def test_a_prompt_with_media_beside_it_is_read():
    assert text_of({"prompt": {"prompt_string": "Go", "multimodal_data": ["cGljdHVyZQ=="]}}) == "Go"


def test_a_body_too_big_to_clean_is_read_as_it_stands():
    block = "<system-reminder>x</system-reminder>"
    assert text_of(chat(block * 1000 + "Go")) == "Go"
    assert text_of(chat(block * 200_000 + "Go")).startswith(block)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


TEXTS = made_of(
    *("\n", "\n\n", " ", "<task>", "</task>", "<ide_state>", "</ide_state>", "```json", "{", "```"),
    *("<|im_start|>user", "[INST]", "[/INST]", "\nAssistant:", "\nUser:", "\n[User]: ", "Goal:"),
    *("Conversation summary", "title this chat", "ok", "it", "make", "它", "\ud83d", "[a] Result:"),
    *("<feedback>", "</feedback>", "<context><source>", "</context>", *compaction.KNOWN[:3]),
)
KEYS = st.sampled_from(
    """messages input prompt role content type text source file data system images tools function
    parameters properties max_tokens options output file_data media_type""".split()  # noqa: SIM905
)
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 2.5, "", "user", "text", "document", "image", "text/x", "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=150)
@given(texts=st.lists(TEXTS, min_size=1, max_size=5), system=TEXTS, latest=st.booleans())
def test_no_text_breaks_the_reader(texts, system, latest):
    for body in (chat(*texts), chat(*texts, system=system), {"prompt": texts[0]}):
        opening = read_opening(body, WRAPPERS, latest)
        assert opening.text is None or opening.text == opening.text.strip() != ""
        assert all(opening.turns)


@pytest.mark.parametrize("role", ["system", "user"])
def test_later_turns_and_reminders_never_change_the_opening(role):
    reminder = {"role": role, "content": "<system-reminder>\nIt is late.\n</system-reminder>"}
    later = chat("More", "Done", "And more")["messages"]
    for row in SHAPES:
        body = decode(json.dumps(row["body"]).encode())
        if "messages" in body and row["text"] not in (None, "hi"):
            assert (
                text_of(body | {"messages": [reminder, *body["messages"], *later]}) == row["text"]
            )


@settings(max_examples=150)
@given(body=VALUES.map(chat) | st.dictionaries(KEYS, VALUES, max_size=5), latest=st.booleans())
def test_no_body_breaks_the_reader(body, latest):
    assert read_opening(body, WRAPPERS, latest).text != ""
    assert read_needs(body).tokens >= 0


@settings(max_examples=150)
@given(
    made_of(
        *(*boilerplate.CANNED[:5], *boilerplate.ATTACHMENTS, "<task>", "</task>", "<a>", "to-do"),
        *("[x] Result:", "[Mon 2026-01-05 10:00] ", "\ufeff", " ", "\n", "fix it"),
    )
)
def test_the_shortcut_for_a_plain_turn_changes_no_reading(text):
    quick = read_opening(chat(text), WRAPPERS)
    with patch.object(boilerplate, "_is_plain", return_value=False):
        assert quick == read_opening(chat(text), WRAPPERS)

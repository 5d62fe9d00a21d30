"""Reading conversations: their opening, and what they need."""

import base64
import json
import random
from urllib.parse import quote

import pytest
from harness import chat, rows

from turnout.router.conversation import boilerplate
from turnout.router.conversation.bodies import every_text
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


SECRET = 'Тайна "№1"/😀'


def b64(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


@pytest.mark.parametrize(
    "value",
    [
        SECRET,
        {SECRET: 1},
        [[{"description": "x" * 5000 + SECRET}]],
        {"arguments": json.dumps({"text": SECRET}).replace("/", "\\/")},
        {"output": "C:\\dir\\users printed " + json.dumps(json.dumps([SECRET]))[:-2]},
        {"output": "x" * (2**20 - 9) + json.dumps(SECRET)},
        {"source": {"type": "base64", "media_type": "text/csv", "data": b64(SECRET)}},
        {"source": {"media_type": "text/plain", "data": b64(SECRET, "utf-16")}},
        {"source": {"media_type": "image/png", "type": "text", "note": SECRET}},
        {"file": {"filename": "a.txt", "file_data": b64(SECRET).rstrip("=")}},
        {"file_data": f"data:application/json;charset=utf-8;base64,{b64(json.dumps(SECRET))}"},
        {"url": f"data:image/svg+xml;base64,{b64(SECRET)}"},
        f"See [this](data:text/plain;base64,{b64(SECRET)}) first.",
        f"data:text/plain,{quote(SECRET)}",
        f"data:image/png;base64,AAAA\n{SECRET}",
    ],
    ids=range(15),
)
def test_every_text_reaches_all_that_a_body_says(value):
    assert any(SECRET in text for text in every_text(chat("Go", metadata=value)))


def test_every_text_leaves_out_pictures_and_survives_any_depth():
    png = "A" * 400_000
    source = {"media_type": "image/png", "data": png}
    deep = [SECRET]
    for _ in range(10_000):
        deep = [deep]
    text = "".join(every_text(chat([f"data:image/png;base64,{png}", {"source": source}, deep])))
    assert SECRET in text and len(text) < 1000


def test_a_body_too_big_to_clean_is_read_as_it_stands():
    block = "<system-reminder>x</system-reminder>"
    assert text_of(chat(block * 1000 + "Go")) == "Go"
    assert text_of(chat(block * 200_000 + "Go")).startswith(block)


def test_no_text_breaks_the_reader():
    pieces = ["\n", "\n\n", " ", "<task>", "</task>", "<ide_state>", "</ide_state>", "```json", "{"]
    pieces += ["```", "<|im_start|>user", "[INST]", "[/INST]", "\nAssistant:", "\nUser:", "Goal:"]
    pieces += [
        "Conversation summary",
        "title this chat",
        "ok",
        "it",
        "make",
        "它",
        "\\",
        "\\u",
        '"',
    ]
    pieces += ["data:", ",", ";base64,", "%", "\ud83d", "[a] Result:", "<feedback>", "</feedback>"]
    rng = random.Random(2)
    for _ in range(2000):
        texts = ["".join(rng.choices(pieces, k=rng.randrange(8))) for _ in range(3)]
        for body in (chat(*texts), {"prompt": texts[0]}):
            for latest in (False, True):
                text = read_opening(body, WRAPPERS, latest).text
                assert text is None or text == text.strip() != ""
        assert all(text in "".join(every_text(chat(*texts))) for text in texts)


def test_later_turns_and_reminders_never_change_the_opening():
    rng = random.Random(0)
    for row in SHAPES * 5:
        body = decode(json.dumps(row["body"]).encode())
        if "messages" in body and row["text"] not in (None, "hi"):
            reminder = f"<system-reminder>\n{rng.random()}\n</system-reminder>"
            body["messages"].insert(
                0, {"role": rng.choice(["system", "user"]), "content": reminder}
            )
            body["messages"] += chat("More", "Done", "And more")["messages"]
            assert text_of(body) == row["text"]


def test_no_body_breaks_the_reader():
    rng = random.Random(1)
    keys = [
        "messages",
        "input",
        "prompt",
        "role",
        "content",
        "type",
        "text",
        "source",
        "file",
        "data",
    ]
    keys += [
        "system",
        "images",
        "tools",
        "max_tokens",
        "options",
        "output",
        "file_data",
        "media_type",
    ]
    leaves = [
        None,
        True,
        -1,
        2.5,
        "",
        "user",
        "text",
        "document",
        "image",
        "text/x",
        "<task>é</task>",
    ]

    def value(depth):
        draw = rng.random() if depth else 1
        if draw < 0.45:
            return {key: value(depth - 1) for key in rng.sample(keys, 4)}
        return [value(depth - 1) for _ in range(2)] if draw < 0.65 else rng.choice(leaves)

    texts = set()
    for _ in range(3000):
        body = chat(value(3)) if rng.random() < 0.5 else {key: value(3) for key in keys}
        texts.add(text_of(body))
        assert read_needs(body).tokens >= 0 and all(isinstance(t, str) for t in every_text(body))
    assert {None, "é"} <= texts and "" not in texts


def test_the_shortcut_for_a_plain_turn_changes_no_reading(monkeypatch):
    rng = random.Random(7)
    pieces = [*boilerplate.CANNED[:5], *boilerplate.ATTACHMENTS, "<task>", "</task>", "<a>"]
    pieces += ["[x] Result:", "[Mon 2026-01-05 10:00] ", "\ufeff", " ", "\n", "fix it", "to-do"] * 2
    bodies = [chat("".join(rng.choices(pieces, k=rng.randrange(6)))) for _ in range(3000)]
    quick = [read_opening(body, WRAPPERS) for body in bodies]
    monkeypatch.setattr(boilerplate, "_is_plain", lambda text: False)
    assert quick == [read_opening(body, WRAPPERS) for body in bodies]

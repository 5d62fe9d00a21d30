"""Reading conversations: their opening, and what they need."""

import base64
import json
import random

import pytest
from harness import chat, rows

from turnout.router.needs import read_needs
from turnout.router.opening import read_opening
from turnout.router.wire import decode
from turnout.router.wrappers import Wrappers

SHAPES = rows("request_shapes.jsonl")


def text_of(body):
    return read_opening(body, Wrappers()).text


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


def test_context_counts_everything_that_the_target_reads_but_not_image_bytes():
    filler = "word " * 800
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": filler}}]}
    for body in (
        chat("Go", filler),
        chat("Go", system=[{"type": "text", "text": filler}]),
        chat("Go", tools=[{"description": filler, "parameters": {"type": "image"}}]),
        chat("Go", max_completion_tokens=1000),
        chat("Go", options={"num_predict": 1000}),
        {"messages": [call]},
        {"input": [{"type": "function_call_output", "output": filler}]},
        {"prompt": list(range(1000))},
        chat("漢" * 1200),
    ):
        needs = read_needs(body)
        assert 1000 <= needs.tokens < 1100 and not needs.images and needs.tools == ("tools" in body)
    assert (
        read_needs(chat([{"type": "image_url", "image_url": {"url": "A" * 10**6}}])).tokens < 1000
    )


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
        assert read_needs(body).tokens >= 0
    assert {None, "é"} <= texts and "" not in texts

"""Reading labelled files as people save them."""

import csv
import io
import json
from contextlib import suppress

import pytest
from harness import fake, refused, turnout
from hypothesis import given
from hypothesis import strategies as st

from turnout.daemon.errors import SetupError
from turnout.daemon.tools.datasets.labelled import read_examples

CLEAN = [
    ("Fix it, please; now", "code"),
    ('Say "hi"\non two lines', "short"),
    ("[draft] café | text", "long doc"),
]
OBJECTS = [{"text": text, "class": label} for text, label in CLEAN]


@pytest.fixture
def read(tmp_path):
    def run(content, **columns):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(e.subject, e.label) for e in read_examples(str(tmp_path / "file"), **columns)]

    return run


@given(
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
        }
    ),
    titles=st.sampled_from([[], [["Requests, by class"], []], [["[Export]"]]]),
    header=st.sampled_from([["text", "label", "note"], [" Text ", "CLASS", "note"]]),
    label=st.sampled_from([str, lambda name: f" {name.upper()}\u00a0"]),
    after=st.sampled_from([[], [["", "", ""]], [["Total", "3", ""]]]),
    order=st.permutations(range(3)),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_spreadsheet_export_gives_the_clean_result(
    read, dialect, titles, header, label, after, order, encoding
):
    rows = [header, *(row for text, name in CLEAN for row in ([text, label(name), "x"], *after))]
    writer = csv.writer(text := io.StringIO(), **dialect)
    writer.writerows([*titles, *([row[i] for i in order] for row in rows)])
    assert read(text.getvalue().encode(encoding)) == CLEAN


@pytest.mark.parametrize(
    "content",
    [
        "\r\n\r\n".join(map(json.dumps, OBJECTS)),
        "\n".join(json.dumps({"Label": label, "TEXT": text}) for text, label in CLEAN),
        "```jsonl\n// my examples\n" + "\n".join(map(json.dumps, OBJECTS)) + "\n```\n",
        json.dumps(OBJECTS).replace('"code"', '"\uff43ode."'),
        json.dumps({"note": "x", "cases": OBJECTS}, indent=1),
        json.dumps(OBJECTS, indent=1).encode("utf-16"),
    ],
)
def test_each_json_form(read, content):
    assert read(content) == CLEAN


def test_request_bodies_and_numeric_labels(read):
    body = {"messages": [{"role": "user", "content": "Go"}]}
    lines = [{"request": body, "class": 1}, body | {"label": 1.0}]
    assert [(s["messages"], label) for s, label in read("\n".join(map(json.dumps, lines)))] == [
        (body["messages"], "1")
    ] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "empty"),
        ("text,class\n", "no examples"),
        ("a,class\n1,2\n", 'no header names a "text" column;'),
        ("text\nalone\n", "line 2: there is no class"),
        ("text,class\nok,a\none, two,b\n", "line 3: 3 cells"),
        ('text,class\n"open,a\nnext,b\n', "line 2: a quote"),
        ('text,class\n"open,a\n"next, one",b\n', "line 2: a quote"),
        ('text,class\n"two\nlines",a\nbare,\n', "line 4: there is no class"),
        ('text,class\n"open,a\nnext,b\n5",a\nlast,b\n', "line 2: a quote .* up to line 4"),
        ('text\tclass\tnote\n"open\ta\n5"\ta\n', "line 2: a quote .* up to line 3"),
        ("text,label,category\nok,a,x\nbare,,x\n", "line 3: there is no class"),
        ('{"version": 1, "text": "a", "class": "b"}\n{"version": 1, "te', "line 2: not valid"),
        ("text,text,class\na,b,c\n", "two columns"),
        ('{"text": "a", "class": "b"}\n{"text": \n', "line 2: not valid JSON"),
        ('{"text": "a", "class": "b"}\n{"class": "b"}\n', "line 2: there is no text"),
        ('{\n"cases": [\n{"text": "a" "class"}]}', "line 3: not valid JSON"),
        ('{"version": 2, "source": "model", "device": "a"}', "newer Turnout"),
        ('{"version": 1, "source": "model", "device": "a", "class": "b"}', "--log-text"),
        (b"PK\x03\x04", "save the sheet as CSV"),
    ],
)
def test_a_fault_is_placed_and_named(read, content, message):
    with pytest.raises(SetupError, match=message):
        read(content)


@pytest.mark.parametrize("ids", ["{}", "REQ-{:04}", "9f1c{}e2-77ab-4c"])
def test_a_column_of_ids_is_refused_until_another_is_chosen(read, ids):
    lines = [f"{ids.format(n)},Fix bug {n},{'ab'[n // 4]}" for n in range(8)]
    content = "\n".join(["request,prompt,label", *lines])
    with pytest.raises(SetupError, match=r'"request" holds ids.*--text-column prompt'):
        read(content)
    assert read(content, text_column="Prompt")[7] == ("Fix bug 7", "b")
    assert read(content, text_column="request")[7] == (ids.format(7), "b")


def test_each_command_says_which_columns_it_read_and_takes_others(tmp_path):
    lines = [f"{n},code {n},what the user really said,code,prose" for n in range(4)]
    (file := tmp_path / "a.csv").write_text("\n".join(["n,utterance,said,intent,category", *lines]))
    done = turnout("eval", file, *fake(), "--json")
    assert json.loads(done.stdout)["accuracy"] == 1
    assert 'reading the text from "utterance", and the class from "intent"' in done.stderr
    assert 'text could also be "said"' in done.stderr
    assert 'class could also be "category"' in done.stderr
    flags = "--text-column", "utterance", "--class-column", "category"
    done = turnout("eval", file, *fake(), "--json", *flags)
    assert json.loads(done.stdout)["accuracy"] == 0 and "warning" not in done.stderr
    assert 'every example is "prose"' in refused("train", file, "--out", tmp_path / "m", *flags)
    assert 'no row has a "kind"' in refused("eval", file, *fake(), "--class-column", "kind")


QUOTED = st.sampled_from(['"open', 'a 5"', '"Hi" she said', "plain", 'a "b" c', '"'])


@given(st.lists(st.tuples(QUOTED, st.sampled_from("ab")), min_size=1), st.sampled_from([1, -1]))
def test_a_quote_in_a_tsv_with_no_quoting_is_only_text(read, expected, order):
    lines = ["\t".join(row[::order]) for row in [("text", "class"), *expected]]
    assert read("\n".join(lines)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("layout", ["{0}\n{0}", "[{0},{0}]", "[\n{0},\n{0}\n]"])
def test_a_log_saved_by_another_program(read, layout, encoding):
    entry = '{"version":1,"time":"t","class":"a","source":"model","device":"d","text":"é"}'
    assert read(layout.format(entry).encode(encoding)) == [("é", "a")] * 2


def test_a_log_torn_anywhere_loses_only_the_torn_entry(read, caplog):
    entry = {"version": 1, "time": "t", "class": "a", "source": "model", "device": "d"}
    first, second, third = (
        json.dumps(entry | {"text": text}, ensure_ascii=False, separators=",:").encode() + b"\n"
        for text in ("é1", 'é {"version":1}', "é3")
    )
    for cut in range(1, len(second) - 1):
        for torn in (second[:cut], second[:cut] + b"\n", second[:cut] + b"\0\0\n"):
            logs = {1: torn + first + third, 2: first + torn + third, 3: first + third + torn}
            for line, content in logs.items():
                caplog.clear()
                assert read(content) == [("é1", "a"), ("é3", "a")]
                assert f"torn or unreadable: line {line}" in caplog.text


@given(
    st.sampled_from([b'text,class\n"a,b",c\nd,e\n', b'{"text":"a","class":"b"}\n' * 2]),
    st.lists(st.tuples(st.integers(0, 99), st.sampled_from(b'\0\xff\r\n",{[ ')), max_size=3),
)
def test_any_bytes_give_examples_or_a_message(read, content, changes):
    data = bytearray(content)
    for place, byte in changes:
        data[place % len(data)] = byte
    with suppress(SetupError):
        assert read(bytes(data))

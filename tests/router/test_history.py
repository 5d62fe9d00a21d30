"""A reading that builds on a remembered prefix is the same as a fresh one."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnout.router import history
from turnout.router.history import History, parse
from turnout.router.policy.compiler import compile_policy
from turnout.router.reading import studier
from turnout.router.wire import RequestError, decode

POLICY = compile_policy(
    """{"rules": [{"when": {"contains": "MARK"}, "class": "private"}],
        "classes": {"private": {"device": "a", "only": true}}}""",
    ["code", "prose"],
)
STUDY = studier(POLICY, "chat")
PADDING = "x" * history.SMALLEST_BYTES
TEXTS = st.sampled_from(
    ["ok", "a MARK", "привет", '"],"messages":[', "https://me:hunter2hunter2@db/x", "y " * 5000]
)
TURNS = st.one_of(
    st.builds(lambda text: {"role": "user", "content": text}, TEXTS),
    st.builds(lambda text: {"role": "tool", "content": [{"type": "text", "text": text}]}, TEXTS),
    st.just({"role": "assistant", "content": [{"type": "thinking", "signature": "c2ln"}]}),
    st.just({"role": "assistant", "content": [{"type": "compaction", "content": "So far."}]}),
)
EDITS = st.tuples(st.integers(0, 30), st.lists(TURNS, max_size=4), st.booleans(), TEXTS)


def read(memory, data):
    known = memory.find(data, "reader")
    parsed = parse(data, STUDY, "reader", known)
    memory.keep(parsed.prefix, instead_of=known)
    return parsed, known


@given(st.lists(EDITS, min_size=2, max_size=6), st.sampled_from([None, 1]))
def test_a_remembered_reading_equals_a_fresh_one(edits, indent):
    memory, turns = History(), []
    for position, new, rewrites, trailer in edits:
        if rewrites:
            turns[position : position + 1] = new
        else:
            turns += new
        body = {"system": PADDING, "messages": turns, "tools": [trailer]}
        data = json.dumps(body, indent=indent).encode()
        parsed, _ = read(memory, data)
        assert (parsed.body, parsed.facts) == (body, STUDY(data, body))
        assert not parsed.turns_span or json.loads(data[slice(*parsed.turns_span)]) == turns


def steps(count):
    turns = [{"role": "user", "content": f"step {n} {PADDING}"} for n in range(count)]
    return json.dumps({"messages": turns, "model": "auto"}).encode()


@pytest.mark.parametrize("changed", [3, 18, 21])
def test_only_the_end_of_a_growing_body_is_read_and_one_changed_byte_is_seen(changed):
    memory = History()
    read(memory, steps(20))
    parsed, known = read(memory, steps(22))
    assert len(known.data) > len(steps(16)) and not parsed.facts.findings.markers
    marked = steps(24).replace(b"step %d " % changed, b"MARK %d " % changed)
    assert read(memory, marked)[0].facts.findings.markers


@pytest.mark.parametrize(
    "ending",
    [b'],"messages":["MARK"]}', b',"MARK"],"messages":[]}', b'],"a":"MARK","a":1}', b",]}", b"],}"],
)
def test_an_odd_ending_is_read_as_it_would_be_with_no_memory(ending):
    read(memory := History(), steps(9))
    data = steps(9).rpartition(b"]")[0] + ending
    if b"MARK" not in ending:
        with pytest.raises(RequestError, match="not valid JSON"):
            read(memory, data)
        return
    parsed, _ = read(memory, data)
    assert parsed.body == decode(data) and parsed.facts.findings.markers


def test_the_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 10 * len(steps(9)))
    memory, bodies = History(), [steps(9).replace(b"step", b"%4d" % n) for n in range(9)]
    for data in bodies:
        read(memory, data)
    assert [bool(memory.find(data, "reader")) for data in bodies] == [False] * 6 + [True] * 3

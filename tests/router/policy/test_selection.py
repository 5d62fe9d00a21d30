"""Choosing a target for a class."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnout.router.conversation.needs import Needs, read_needs
from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.fit import Capacity
from turnout.router.policy.gate import Decision
from turnout.router.policy.selection import Constraints, NoTarget, Selector, TargetHealth

CLASSES = ["code", "prose", "short"]
DEVICES = st.sampled_from(["npu", "hrx", "cpu", "rocm"])


def choose(fields, label, confidence=1, needs=None, among=None, health=None, difficulty=None):
    policy = compile_policy(json.dumps({"classes": {}} | fields).encode(), CLASSES)
    decision = Decision(label, confidence, "model", difficulty=difficulty)
    constraints = Constraints(needs or Needs(), among or list(policy.targets))
    return Selector(policy, decision, constraints, health or TargetHealth()).select()[0].target


@given(
    st.fixed_dictionaries(
        {
            "classes": st.dictionaries(
                st.sampled_from([*CLASSES, "long_doc"]), st.fixed_dictionaries({"device": DEVICES})
            )
        },
        optional={"default": DEVICES, "min_confidence": st.sampled_from([0.16, 2])},
    ),
    st.sampled_from(CLASSES),
    st.sampled_from([0, 0.1599, 0.16, 1]),
    st.lists(DEVICES, min_size=1, unique=True),
)
def test_any_1bit_policy_gives_1bits_answer(fields, label, confidence, candidates):
    sure = confidence >= fields.get("min_confidence", 0)
    row = fields["classes"].get(label, {}) if sure else {}
    order = [row.get("device"), fields.get("default", "hrx"), *candidates]
    expected = next(device for device in order if device in candidates)
    assert choose(fields, label, confidence, among=candidates) == expected


def test_rows_thresholds_fit_and_only():
    fields = {
        "min_confidence": 0.2,
        "default": "general",
        "classes": {
            "code": {"device": ["coder", "other"]},
            "short": {"device": "small", "min_confidence": 0.5},
            "long_doc": {"device": "small", "only": True},
        },
        "targets": {"small": {"context": 100, "images": False, "tools": False}},
    }
    assert [choose(fields, "code", 0.2), choose(fields, "code", 0.19)] == ["coder", "general"]
    assert choose(fields, "code", among=["general", "other"]) == "other"
    assert choose(fields, "short", 0.5, Needs(100)) == choose(fields, "long_doc", 0) == "small"
    for needs in (Needs(101), Needs(images=True), Needs(tools=True)):
        assert choose(fields, "short", needs=needs) == "general"
    with pytest.raises(NoTarget, match=r"small: its context of 100 .* 101"):
        choose(fields, "long_doc", needs=Needs(101))
    with pytest.raises(NoTarget, match="general: it is not a candidate; small: it takes no images"):
        choose(fields, "prose", needs=Needs(images=True), among=["small"])


@pytest.mark.parametrize(
    ("label", "row", "difficulty", "expected"),
    [
        ("short", {}, 0.5, "small"),
        ("short", {}, 0.51, "big"),
        ("short", {}, None, "small"),
        ("short", {"max_difficulty": 1}, 0.99, "small"),
        ("short", {"only": True}, 0.99, "small"),
        ("code", {}, 0.99, "small"),
        ("code", {"max_difficulty": 0.7}, 0.8, "big"),
    ],
)
def test_a_row_is_passed_over_above_its_max_difficulty(label, row, difficulty, expected):
    fields = {"default": "big", "classes": {label: {"device": "small"} | row}}
    assert choose(fields, label, difficulty=difficulty) == expected


def test_the_target_for_easy_work_is_the_last_fallback():
    fields = {"default": "big", "classes": {"short": {"device": "tiny"}, "code": {"device": "mid"}}}
    fields["targets"] = {name: {"url": f"http://{name}"} for name in ("tiny", "mid")}
    assert choose(fields, "prose", among=["tiny", "mid"]) == "mid"


def test_servers_stand_in_as_they_are_listed_and_local_ones_first():
    fields = {"default": "down", "classes": {"long_doc": {"device": "small"}}}
    fields["targets"] = {name: {"url": f"http://{name}"} for name in ("a.com", "big", "small")}
    fields["targets"]["down"] = {"url": "http://down", "tools": False}
    assert choose(fields, "prose", needs=Needs(tools=True)) == "big"


def test_a_ceiling_on_output_moves_a_request_but_never_strands_it():
    title, small = Needs(32_600, output_tokens=32_000), {"context": 8192}
    for targets, expected in (
        ({"small": small, "big": {}}, "big"),
        ({"small": small | {"reserves_output": False}, "big": {}}, "small"),
        ({"small": small | {"max_output": 4096}, "big": {}}, "small"),
        ({"tiny": {"context": 500}, "small": small}, "small"),
    ):
        assert choose({"targets": targets}, "short", needs=title) == expected


def test_a_loaded_target_goes_ahead_only_of_its_own_group():
    class OneLoaded(TargetHealth):
        def is_loaded(self, name):
            return name == "b"

    run = {"command": "x", "group": "gpu"}
    fields = {
        "classes": {"code": {"device": ["a", "free", "b"]}, "short": {"device": ["free", "b"]}},
        "targets": {"a": run, "b": run, "free": {}},
    }
    assert [choose(fields, c, health=OneLoaded()) for c in ("code", "short")] == ["b", "free"]


@pytest.mark.parametrize(("word", "ratio"), [("привет ", 0.35), ("漢字", 2), ("hello ", 1.2)])
def test_a_targets_count_is_learnt_for_each_script(word, ratio):
    capacity, english = Capacity(), read_needs({"prompt": "hello " * 1000})
    short, long = (read_needs({"prompt": word * count}) for count in (300, 5000))
    capacity.learn(short, round(short.tokens * ratio))
    assert capacity.at_least(long) < long.tokens * ratio < capacity.at_most(long)
    assert capacity.likely(long) == pytest.approx(long.tokens * ratio, rel=0.02)
    assert word.isascii() or capacity.likely(english) == english.tokens

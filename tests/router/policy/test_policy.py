"""Compiling policies."""

import json

import pytest

from turnout.router.conversation.opening import Opening
from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.gate import decide_early
from turnout.router.policy.syntax import PolicyError

CLASSES = ["code", "prose", "short"]
FULL = {
    "min_confidence": 0.2,
    "default": "general",
    "classes": {
        "code": {"device": ["coder", "général"]},
        "short": {"device": "small", "min_confidence": 0.5},
        "long_doc": {"device": "small", "only": True},
    },
    "rules": [{"when": {"prefix": "### Task:", "max_tokens_at_most": 9}, "class": "short"}],
    "wrappers": {"drop": ["memory"]},
    "targets": {
        "small": {"context": 100, "images": False, "tools": False, "command": "a b"},
        "cloud": {
            "url": ["http://h/v1"],
            "apis": ["chat"],
            "aliases": ["c"],
            "price": {"input": 1},
            "last_resort": False,
            "command": ["x"],
            "env": {"A": "1"},
            "group": "g",
            "idle_s": 1,
        },
    },
}


def compiled(warnings=None, **fields):
    return compile_policy(json.dumps({"classes": {}} | fields).encode(), CLASSES, warnings)


@pytest.mark.parametrize(
    ("when", "hit", "miss"),
    [
        ({"prefix": ["Stop", "Go"]}, {}, None),
        ({"contains": "n now", "model": "mini"}, {"model": "mini"}, {"model": ["mini"]}),
        ({"has_field": "suffix"}, {"suffix": "x"}, {"suffix": None}),
        ({"max_tokens_at_most": 8}, {"max_output_tokens": 8}, {"max_tokens": 9}),
        (
            {"max_tokens_at_most": 8},
            {"options": {"num_predict": 1}},
            {"options": {"num_predict": -1}},
        ),
    ],
)
def test_rules_come_before_the_gate_and_in_order(when, hit, miss):
    rules = [{"when": when, "class": "short"}, {"when": when, "class": "code"}]
    policy = compiled(rules=rules, gate_chars=3)
    assert decide_early(policy, Opening("Go on now"), hit).label == "short"
    assert (
        decide_early(policy, Opening("Other" if miss is None else "Go on now"), miss or {}).source
        == "gate"
    )


def test_the_gate_counts_code_points_and_can_be_off():
    assert decide_early(compiled(), Opening("😀" * 1023), {}) is None
    assert decide_early(compiled(), Opening("a" * 1000, attached_chars=24), {}).label == "long_doc"
    assert (
        decide_early(compiled(gate_chars=None), Opening("a" * 9999, attached_unsized=True), {})
        is None
    )


def test_users_add_wrapper_tags():
    wrappers = compiled(wrappers={"drop": ["<memory>"], "unwrap": "q"}).wrappers
    assert wrappers.remove("<memory>x</memory><q>Go</q>") == ("Go", {"memory": 18})


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_policy_opens_however_it_was_saved(encoding):
    text = json.dumps(FULL, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert compile_policy(text.encode(encoding), CLASSES).rows == compiled(**FULL).rows


def test_a_misspelt_key_warns_with_the_nearest():
    warnings = []
    compiled(
        warnings,
        min_confidense=1,
        note="x",
        classes={"code": {"device": "smal", "exampels": 1}},
        targets={"small": {}},
    )
    assert [w.rpartition("did you mean ")[2] for w in warnings] == [
        '"min_confidence"?',
        '"examples"?',
        '"small"?',
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"classes": {"cod": {"device": "a"}}}, 'unknown class "cod"; did you mean "code"'),
        ({"classes": {"code": {"devise": "a"}}}, '"device" is required; found "devise"'),
        ({"classes": {"code": {"device": "a\r\nb"}}}, "printable"),
        ({"rules": [{"when": {"prefx": "a"}, "class": "code"}]}, 'did you mean "prefix"'),
        ({"rules": [{"when": {"prefix": "a"}, "class": "Short"}]}, 'did you mean "short"'),
        ({"min_confidence": float("nan")}, "min_confidence: expected a number"),
        ({"targets": {"a": {"url": "localhost:1"}}}, "targets.a.url"),
        ({"question": {"criteria": ["x", "y"]}}, "classes are fixed"),
        ({"version": 2}, "newer"),
    ],
)
def test_a_bad_policy_says_where(fields, message):
    with pytest.raises(PolicyError, match=message):
        compiled(**fields)


def test_any_value_anywhere_compiles_or_is_a_policy_error():
    def variants(value):
        yield from (None, True, -1, 10**400, 0.5, "", "'", "\ud800", [], [[]], {}, {"": {}})
        for key in (
            value
            if isinstance(value, dict)
            else range(len(value))
            if isinstance(value, list)
            else ()
        ):
            for other in variants(value[key]):
                (changed := value.copy())[key] = other
                yield changed

    outcomes = set()
    for fields in variants(FULL):
        try:
            outcomes.add(bool(compile_policy(json.dumps(fields).encode(), CLASSES).targets))
        except PolicyError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# mine\ndefault: a\nclasses: {}\n", "looks like YAML"),
        ("%YAML 1.2\n---\nclasses: {}\n", "looks like YAML"),
        ('"classes":\n  code: a\n', "looks like YAML"),
        ("- classes: {}\n", "looks like YAML"),
        ('{"classes": {}},\n', "no comma after the last"),
        ('{\n// mine\n"classes": {}}', "line 2 column 1: JSON has no comments"),
        ('{"classes": {} /* mine */}', "no comments"),
        ('{"classes": {},\n}', "no comma after the last"),
        ('{"classes": {}, "default": ["a",]}', "no comma after the last"),
        ("{'classes': {}}", "straight double quotes"),
        ('```json\n{"classes": {}}\n```', "remove the code fence"),
        ("{classes: {}}", "quotes around a key"),
        ('{"classes": {} "default": "a"}', "comma may be missing"),
    ],
)
def test_a_slip_of_syntax_is_named(text, cause):
    with pytest.raises(PolicyError, match=cause):
        compile_policy(text.encode(), CLASSES)


@pytest.mark.parametrize(
    "url",
    [
        "ftp://me:hunter2@h",
        "http://me:hunter2@h:99999",
        "http://me:hunter2@[::1",
        "http://me:hunter2/x@h:port",
        "http://h h/?key=hunter2",
        "http://a..b/?key=hunter2",
        ["http://me:hunter2@h", 1],
    ],
)
def test_a_bad_url_is_refused_without_its_secret(url):
    with pytest.raises(PolicyError, match=r"targets\.a\.url") as caught:
        compiled(targets={"a": {"url": url}})
    assert "hunter2" not in str(caught.value)


def test_a_rule_beyond_ascii_needs_a_unicode_file():
    rules = [{"when": {"contains": "СЕКРЕТНО"}, "class": "code"}]
    text = json.dumps({"classes": {}, "rules": rules}, ensure_ascii=False)
    assert compile_policy(text.encode("utf-16"), CLASSES).rules[0].contains == ("СЕКРЕТНО",)
    with pytest.raises(PolicyError, match=r"not Unicode.*Save it as UTF-8"):
        compile_policy(text.encode("cp1251"), CLASSES)
    assert compile_policy('{"classes": {}, "why": "、メモ"}'.encode("shift_jis"), CLASSES)


def test_the_keys_for_privacy_money_and_limits_compile():
    policy = compiled(
        secrets="local",
        keys={"ci": {"env": "CI_KEY", "budget": {"day": 2}}},
        classes={"code": {"device": "near", "escalate_to": "far"}, "short": {"device": "tunnel"}},
        targets={
            "near": {"url": "http://10.0.0.2", "apis": "chat"},
            "tunnel": {"url": "http://127.0.0.1:1", "hosted": True, "forward_headers": "X-Team"},
            "far": {"url": ["http://gpu", "https://llm.example"], "price": {"input": 3}},
        },
    )
    assert [target.hosted for target in policy.targets.values()] == [False, True, True]
    assert [target.lists_apis for target in policy.targets.values()] == [True, False, False]
    assert [row.max_difficulty for row in policy.rows.values()] == [1, 0.5]
    assert policy.targets["tunnel"].forward_headers == ("x-team",)
    assert policy.keys["ci"].budget.day == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"classes": {"code": {"device": "a", "onyl": True}}}, 'mean "only"'),
        ({"classes": {"code": {"device": "a", "Only": True}}}, 'mean "only"'),
        ({"classes": {"code": {"device": "a", "localOnly": True}}}, 'mean "only"'),
        ({"secret": "local"}, 'mean "secrets"'),
        ({"rule": []}, 'mean "rules"'),
        ({"key": {}}, 'mean "keys"'),
        ({"keys": {"ci": {"env": "K", "budgte": {"day": 1}}}}, 'mean "budget"'),
        ({"keys": {"ci": {"env": "K", "budget": {"daily": 1}}}}, "keys.ci.budget: expected"),
        ({"targets": {"a": {"is_hosted": True}}}, 'mean "hosted"'),
        ({"targets": {"a": {"last-resort": False}}}, 'mean "last_resort"'),
        ({"targets": {"a": {"budget": {"day": 1}}}}, 'needs a "price"'),
        ({"targets": {"a": {"only": True}}}, 'belongs in a row under "classes"'),
        ({"budget": {"day": 1}}, "belongs in a target"),
    ],
)
def test_a_guard_that_would_be_ignored_is_refused(fields, message):
    with pytest.raises(PolicyError, match=message):
        compiled(**fields)


@pytest.mark.parametrize(
    "text",
    [
        '{"rules": [{"when": {"contains": "A"}, "class": "code"}], "classes": {}, "rules": []}',
        '{"classes": {"code": {"device": "a", "only": true}, "code": {"device": "b"}}}',
    ],
)
def test_a_guard_is_not_lost_under_a_repeated_key(text):
    with pytest.raises(PolicyError, match=r'^"\w+" is given twice'):
        compile_policy(text, ["code"])


def test_a_keys_budget_warns_of_a_hosted_target_that_it_cannot_count():
    targets = {"a": {"hosted": True}, "b": {"hosted": True, "price": {}}, "c": {}}
    compiled(warnings := [], targets=targets, keys={"ci": {"env": "K", "budget": {"day": 1}}})
    assert [warning.split()[0] for warning in warnings] == ["targets.a"]

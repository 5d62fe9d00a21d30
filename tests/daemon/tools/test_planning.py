"""The policy that `turnout init` writes for a set of models."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnout.daemon.tools.discovery import planning
from turnout.daemon.tools.discovery.model import ServedModel, parameters_in
from turnout.daemon.tools.discovery.servers import FoundServer, Location
from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.target import Price

PRICES = {"opus": 5, "sonnet": 3, "haiku": 1, "gpt-codex": 2}


def plan(servers):
    found = [FoundServer(Location(url), "vLLM", tuple(models)) for url, models in servers.items()]
    ranked, warnings = planning.plan_targets(found), []
    built_in = {"version": 1, "min_confidence": 0.16, "rules": []}
    fields = planning.policy(ranked, planning.plan_rows(ranked), built_in)
    policy = compile_policy(json.dumps(fields).encode(), ("code", "prose", "short"), warnings)
    assert not warnings
    return policy


def served(name):
    """The smaller the model, the longer its context, so that context would mislead."""
    size, price = parameters_in(name), PRICES.get(name)
    return ServedModel(
        name=name,
        apis=("responses",) if "codex" in name else ("chat",),
        parameters=size,
        context=size and int(1e15 / size),
        hosted=bool(price),
        price=price and Price(price, 5 * price),
    )


@pytest.mark.parametrize(
    ("models", "code", "prose", "short", "long_doc"),
    [
        ("coder-30b 0.6b", "coder-30b", "coder-30b", "0.6b>coder-30b", "coder-30b"),
        ("coder-30b 14b 3b 0.5b", "coder-30b", "14b>coder-30b", "3b>coder-30b", "14b>coder-30b"),
        ("coder-1.5b 8b", "8b", "8b", "8b", "8b"),
        ("coder-7b 70b", "70b", "70b", "70b", "coder-7b>70b"),
        ("1.7b 135m", "1.7b", "1.7b", "135m>1.7b", "1.7b"),
        ("untold 1b", "untold", "untold", "1b", "untold"),
        ("untold 7b", "7b", "7b", "7b", "7b"),
        ("30b 4b sonnet", "30b>sonnet", "30b>sonnet", "4b>30b", "30b>sonnet"),
        ("30b haiku", "30b", "30b", "30b", "30b"),
        ("1b sonnet gpt-codex", "sonnet", "sonnet", "1b>sonnet", "sonnet"),
        ("haiku opus sonnet", "sonnet>opus", "sonnet>opus", "haiku>opus", "sonnet>opus"),
        ("gpt-codex", "gpt-codex", "gpt-codex", "gpt-codex", "gpt-codex"),
    ],
)
def test_each_rows_target_and_where_it_escalates(models, code, prose, short, long_doc):
    policy = plan({"http://local": map(served, models.split())})
    rows = {label: ">".join(row.targets + row.escalate_to) for label, row in policy.rows.items()}
    assert rows == {"code": code, "prose": prose, "short": short, "long_doc": long_doc}
    assert policy.default == policy.rows["prose"].targets


def test_servers_that_serve_a_model_alike_are_its_replicas():
    model, other = served("a-7b"), ServedModel(name="a-7b", apis=("chat",))
    targets = plan({"http://a": [model], "http://b": [other], "http://c": [model]}).targets
    assert targets["a-7b"].urls == ("http://a", "http://c") and "a-7b-2" in targets


NAMES = ["auto", "a", "A", "a-2", "x/a", "a:latest", "coder", "a-base", " a", "/", "模型", "a\n"]
MODELS = st.builds(
    ServedModel,
    name=st.sampled_from(NAMES),
    apis=st.sampled_from([("chat",), ("responses",)]),
    context=st.sampled_from([None, 4096, 100_000]),
    parameters=st.sampled_from([None, 5e8, 3e9, 7e9, 7e10]),
    tools=st.sampled_from([None, True, False]),
    hosted=st.booleans(),
    price=st.sampled_from([None, Price(0, 0), Price(1, 4), Price(3, 15, 0.3)]),
)
SERVERS = st.dictionaries(
    st.sampled_from(["http://one", "http://two"]), st.lists(MODELS, min_size=1), min_size=1
)


@given(SERVERS)
def test_any_models_give_a_safe_policy_that_compiles_with_no_warning(servers):
    policy = plan(servers)
    written = {(url, target.model) for target in policy.targets.values() for url in target.urls}
    assert written == {(url, model.name) for url in servers for model in servers[url]}
    assert "auto" not in policy.names
    assert not any(target.hosted and target.last_resort for target in policy.targets.values())
    assert all(row.escalate_to != row.targets for row in policy.rows.values())


@given(st.lists(st.tuples(st.sampled_from(["", "coder-"]), st.integers(1, 40)), min_size=1))
def test_a_tiny_model_gets_only_short_requests_while_a_larger_one_exists(models):
    policy = plan({"http://local": [served(f"{kind}{size}b") for kind, size in set(models)]})
    largest = max(size for _, size in models) * 1e9
    for label in ("code", "prose", "long_doc"):
        assert parameters_in(policy.targets[policy.rows[label].targets[0]].model) >= min(
            largest, 5e9
        )

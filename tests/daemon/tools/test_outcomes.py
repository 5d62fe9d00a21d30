"""Learning from outcomes, routing by them, and what is reported of it."""

import json
import shutil

import numpy as np
import pytest
from fake_backend import Backend
from harness import DATA, Daemon, Server, call, chat, fake, refused, turnout
from hypothesis import given
from hypothesis import strategies as st

from turnout.daemon.errors import SetupError
from turnout.daemon.tools.datasets.dataset import open_dataset
from turnout.daemon.tools.datasets.outcomes import holds_outcomes, trials_in
from turnout.daemon.tools.evaluation.cost_quality import Goal, assess, weight_for
from turnout.daemon.tools.evaluation.frontier import Frontier, ScoredRequest
from turnout.daemon.tools.evaluation.prices import prices_of
from turnout.daemon.tools.reports import outcomes as report
from turnout.daemon.tools.training.folders import install, starter_policy
from turnout.router.policy.cost_model import CostModel
from turnout.router.policy.target import Price, Target
from turnout.scorers.training.regression import fit

PRICES = "--price", "small=1", "--price", "<b>Big=10"
BIG = "<b>Big"
EASY, HARD = "What is the capital of Spain?", "Integrate x^9 by parts."
COSTS = {"small": 0.1, "big": 1.0}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def trials(numbers):
    """Both know places, and only the big one can do calculus."""
    places = [
        "France",
        "Peru",
        "Kenya",
        "Japan",
        "Chile",
        "Italy",
        "Egypt",
        "Nepal",
        "Ghana",
        "Cuba",
    ]
    easy = [f"Name {n} cities in {places[n % 10]}." for n in numbers]
    hard = [f"{'Integrate' if n % 2 else 'Differentiate'} x^{n} sin x." for n in numbers]
    return [{"text": t, "scores": {"small": int(t in easy), BIG: 1}} for t in easy + hard]


@pytest.fixture(scope="module")
def trained(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    file = write(folder / "a", trials(range(10, 40)))
    done = turnout("train", file, *PRICES, "--out", folder / "m", "--json", "--threads", 1)
    return folder / "m", json.loads(done.stdout)


def test_it_learns_who_gets_what_right_and_eval_agrees(trained, tmp_path):
    model, held_out = trained
    assert held_out["pays"] and held_out["routed"]["shares"] == {"small": 0.5, BIG: 0.5}
    assert (held_out["routed"]["cost"], held_out["routed"]["random_mix"]["value"]) == (0.55, 0.75)
    file, page = write(tmp_path / "a", trials(range(50, 70))), tmp_path / "r.html"
    said = turnout("eval", file, "--model", model, *PRICES, "--report", page).stdout
    assert f"Routing pays: it keeps 100.0% of the quality of {BIG}, at 55% of its cost" in said
    assert all(
        rival in said for rival in ("small alone", "random mix", "by length", "APGR is 0.75")
    )
    html = page.read_text()
    assert (
        "<polygon" in html
        and "performance gap recovered" in html
        and "&lt;b&gt;Big" in html
        and BIG not in html
    )
    assert "in the policy" in refused("eval", file, "--model", model, "--price", "small=2")


def test_the_policy_comes_first_and_can_change_the_sum(trained, policy):
    model, held_out = trained
    rules = [{"when": {"contains": "SECRET"}, "class": "private"}]
    fields = {"rules": rules, "classes": {"private": {"device": "small", "only": True}}}
    with Daemon("--model", model, *policy(**fields), "--threads", 1) as daemon:

        def devices(**changes):
            policy(**fields | changes)
            assert daemon.ask({"op": "reload"}) == {"status": "reloaded"}
            return [daemon.route(text).get("device") for text in (EASY, HARD)]

        reply = daemon.route(HARD, explain=True)
        weight, score = held_out["cost_weight"], reply["scores"][BIG]
        assert reply["scores"]["small"] < 0.5 < score
        assert reply["explain"]["targets"][-1] == f"{BIG} (the highest sum left): taken"
        sums = f"{BIG}: score {score:.4f} - cost_weight {weight:g} x price 1 = {score - weight:.4f}"
        assert sums in reply["explain"]["targets"]
        assert daemon.route(HARD + " SECRET")["device"] == "small"
        assert daemon.route(HARD, devices=["small"])["device"] == "small"
        assert daemon.route("")["device"] == BIG and "scores" in daemon.route(HARD * 100)
        question = {"q": {"type": "noul", "instructions": "Is it?"}}
        assert daemon.ask({"state": "x", "questions": question})["code"] == "unsupported"

        assert devices() == ["small", BIG] and devices(cost_weight=5) == ["small", "small"]
        assert (
            devices(targets={"small": {"price": {"input": 40, "output": 40}}, BIG: {}}) == [BIG] * 2
        )
        assert devices(targets={"small": {}, BIG: {"context": 2}}) == ["small"] * 2
        assert devices(classes=fields["classes"] | {"code": {"device": "small"}})[1] == BIG
        policy(classes={"code": {"device": "small", "only": True}})
        assert 'unknown class "code"' in daemon.ask({"op": "reload"})["error"]
        only = {"scored": {"device": "small", "only": True}}
        assert devices(classes=fields["classes"] | only) == ["small"] * 2
        assert (
            devices(default="small", targets={"small": {}, BIG: {"last_resort": False}})[1]
            == "small"
        )


def test_the_proxy_takes_the_next_best_when_the_best_is_down(trained, policy):
    with Backend("small") as small, Backend("big") as big:
        flags = policy(targets={"small": {"url": small.url}, BIG: {"url": big.url}})
        with Server("--model", trained[0], *flags, "--threads", 1) as server:

            def answerer(text):
                reply = call(server, "/v1/chat/completions", chat(text)).json
                return reply["choices"][0]["message"]["content"].strip(".")

            assert [answerer(EASY), answerer(HARD)] == ["small", "big"]
            big.status = 503
            assert (
                answerer(HARD)
                == call(server, "/v1/route", {"state": HARD}).json["device"]
                == "small"
            )


def test_shuffled_scores_show_no_gain_and_classes_can_take_the_folder_back(trained, tmp_path):
    rows, out = trials(range(10, 40)), shutil.copytree(trained[0], tmp_path / "m")
    scores = np.random.default_rng(0).permutation([row["scores"] for row in rows])
    file = write(tmp_path / "a", [row | {"scores": s} for row, s in zip(rows, scores, strict=True)])
    said = turnout("train", file, *PRICES, "--out", out, "--threads", 1).stdout
    assert "Routing does not pay: it shows no gain" in said and f"every request to {BIG}." in said
    assert not (out / "classifier.json").exists()

    files = {path.name: path.read_bytes() for path in (DATA / "formats/v1").glob("classifier.*")}
    install(out, files, starter_policy("ab", 0), "ab")
    assert not list(out.glob("outcomes.*"))


def test_eval_judges_routing_by_class_too(tmp_path, policy):
    rows = [
        {"text": f"{label} {n}", "scores": {"small": label == "short", "big": 1}}
        for label in ("code", "short")
        for n in range(20)
    ]
    targets = {"small": {}, "big": {"price": {"input": 1, "output": 5}}}
    flags = policy(default="big", classes={"short": {"device": "small"}}, targets=targets)
    found = json.loads(
        turnout("eval", write(tmp_path / "a", rows), *fake(), *flags, "--json").stdout
    )
    assert (found["pays"], found["routed"]["cost"], found["curve"]) == (True, 0.5, [])
    assert (found["routed"]["gain"]["value"], found["targets"]["big"]["price"]) == (0.25, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (PRICES[:2], f"{BIG} has scores but no price"),
        (("--price", "smal=1"), 'did you mean "small"'),
        (("--price", f"small=1, {BIG}=10", "--budget", "5%"), "the cheapest target costs 0.1"),
        (("--price", "small"), "as small=0.6"),
        ((*PRICES, "--keep-quality", "99"), "such as 0.95 or 95%"),
    ],
)
def test_what_cannot_be_trained_says_why(tmp_path, flags, message):
    file = write(tmp_path / "a", trials(range(10)))
    assert message in refused("train", file, "--out", tmp_path / "m", *flags)


def test_a_goal_or_the_model_says_that_rows_with_labels_too_are_outcomes(trained, tmp_path):
    file = write(tmp_path / "a", [row | {"label": "x"} for row in trials(range(2))])
    assert "a score for" in refused("train", file, "--out", tmp_path / "m", "--budget", 1)
    assert "random mix" in turnout("eval", file, "--model", trained[0], "--threads", 1).stdout
    assert "--price" in refused("train", file, "--out", tmp_path / "m")


def test_scores_under_other_names_than_the_policys_do_not_pass_for_free():
    declared = {"small": Target(), "big": Target(price=Price(1, 1))}
    with pytest.raises(SetupError, match="as the policy does: small, big"):
        prices_of(["tiny", "huge"], {}, declared)


def test_a_hosted_target_with_no_price_is_not_free(tmp_path, policy):
    file = write(tmp_path / "a", trials(range(20)))
    targets = {"small": {"price": {"input": 1, "output": 1}}, BIG: {"hosted": True}}
    flags = policy(default=BIG, targets=targets)
    assert "its cost is unknown" in refused("train", file, "--out", tmp_path / "m", *flags)
    assert "its cost is unknown" in refused("eval", file, *fake(), *flags)
    flags = policy(default=BIG, targets=targets | {"small": {}})
    turnout("eval", file, *fake(), *flags, "--report", page := tmp_path / "r.html")
    assert all(words in page.read_text() for words in ("On 40 requests", "There were no prices"))


@pytest.fixture
def read(tmp_path):
    def run(content):
        (tmp_path / "file").write_text(content)
        with open_dataset(str(tmp_path / "file")) as data:
            if not holds_outcomes(data):
                return "classes"
            found = trials_in(data, ["A"])
        return {(t.subject, name): score for t in found for name, score in t.scores.items()}

    return run


@pytest.mark.parametrize(
    "content",
    [
        '{"text": "NaN", "scores": {"A": 0, "b": 0.5}}\n'
        '{"text": "y", "scores": {"A": NaN, "b": true}}',
        "id,text,category,A,b\n7,NaN,law,0,0.5\n8,y,art,,1\n",
        "Trials\n\nPrompt;A;b\nNaN;FALSE;0,5\ny;n/a;100%\n",
        "text,urgent,scores.A,scores.b\nNaN,1,0,0.5\ny,0,,1\n",
        "text,a,b\nNaN,0,0.5\ny,,1\nTotal,0,1.5\nAverage,0,0.75\n,0,1.5\n",
        "text,model,score\nNaN,A,0\nNaN,b,0.5\ny,b,1\n",
        "text\tscores\nNaN\t{'A': 0, 'b': 0.5}\ny\t{\"b\": 1}\n",
    ],
)
def test_each_form_of_outcomes(read, content):
    assert read(content) == {("NaN", "A"): 0, ("NaN", "b"): 0.5, ("y", "b"): 1}


def test_a_file_of_classes_stays_one_and_a_bad_score_is_placed(read):
    assert read("text,label,a,b\nx,c,0,1\n") == read("text,intent,ok\nx,c,1\n") == "classes"
    for content, message in {
        "text,a,b\nx,0,1\ny,1,1\nz,7,1\n": "line 4: the score of a is '7'",
        "text,c,b\nx,3,1\ny,7,1\n": "it has them for b",
        "text,target,score\nx,a,1\nx,b,1\ny,B.,0\n": "'B.' and 'b' look like one target",
        "id,a,b\n1,0,1\n": 'no header names a "text" column;',
        '{"text": "x", "scores": [1, 0]}': 'expected "scores" such as',
        '{"version": 3, "text": "x", "scores": {}, "replies": {}}': "newer Turnout",
    }.items():
        with pytest.raises(SetupError, match=message):
            read(content)


def test_held_out_predictions_are_what_refitting_gives_with_scores_missing():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((40, 6))
    scores = features[:, :3] + rng.standard_normal((40, 3))
    scores[:10, 0] = scores[30:, 2] = np.nan
    heads = fit(features, scores)
    for row, target in np.ndindex(scores.shape):
        usual, known = np.nanmean(scores[:, target]), ~np.isnan(scores[:, target])
        k = known & (np.arange(40) != row)
        x = features - features[k].mean(0)
        w = np.linalg.solve(x[k].T @ x[k] + heads.strength * np.eye(6), x[k].T @ scores[k, target])
        assert heads.held_out[row, target] == pytest.approx(usual + x[row] @ w)
        if not known[row]:
            served = features[row] @ heads.weight[target] + heads.bias[target]
            assert served == pytest.approx(heads.held_out[row, target])


def test_random_scores_on_few_rows_do_not_pass_for_a_gain():
    rng, paid = np.random.default_rng(0), 0
    features = np.eye(40) + 0.1 * rng.standard_normal((40, 40))  # as many landmarks as rows
    for _ in range(40):
        scores = 1.0 * (rng.random((40, 2)) < [0.5, 0.8])
        rows = zip(scores.tolist(), fit(features, scores).held_out.tolist(), strict=True)
        cases = [
            ScoredRequest(*(dict(zip(COSTS, own, strict=True)) for own in row), 0) for row in rows
        ]
        frontier = Frontier(cases, COSTS)
        weight = frontier.weights(2)[2]
        paid += assess(frontier, COSTS, frontier.choices(weight), weight, Goal(0)).pays
    assert paid <= 1


def by_target(steps):
    return st.tuples(*[st.sampled_from(steps)] * 4).map(
        lambda own: dict(zip("abcd", own, strict=True))
    )


@given(by_target([0, 0.037, 0.3, 0.611, 1]), st.lists(by_target([0, 0.23, 0.59, 1]), min_size=1))
def test_the_curve_is_made_of_the_choices_that_serving_makes(prices, predictions):
    frontier = Frontier([ScoredRequest(p, p, 0) for p in predictions], prices)
    for weight in frontier.weights(10):
        served = [CostModel(prices, weight).ranking(p)[0] for p in predictions]
        assert frontier.choices(weight) == served
    assert {prices[name] for name in served} == {min(prices.values())}


def simulated(rng, count, informed, missing=0.0):
    """The small target's chance of being right is from 0.2 to 0.9, and the big one's is 0.9."""
    cases = []
    for _ in range(count):
        chances = {"small": rng.uniform(0.2, 0.9), "big": 0.9}
        earned = {n: float(rng.random() < p) for n, p in chances.items() if rng.random() >= missing}
        guess = chances if informed else chances | {"small": rng.uniform(0.2, 0.9)}
        cases.append(ScoredRequest(earned, guess, int(rng.integers(100))))
    return Frontier(cases, COSTS)


def test_chance_is_not_called_a_gain_and_intervals_hold_the_truth():
    rng, paid, covered = np.random.default_rng(0), 0, 0
    for _ in range(40):
        blind = simulated(rng, 150, informed=False)
        paid += assess(blind, COSTS, blind.choices(0.4), 0.4).pays
        partial = simulated(rng, 300, informed=True, missing=0.3)
        low, high = partial.point(partial.choices(0.35 / 0.9), None).quality.interval
        covered += low <= (0.9 + 0.725) / 2 <= high  # the easier half goes to the small target
    assert paid <= 1 and covered >= 35


def test_the_weight_meets_the_goal():
    frontier = simulated(np.random.default_rng(1), 1000, informed=True)
    best = frontier.quality["big"]
    cost, quality = frontier.outcome(frontier.choices(weight_for(frontier, Goal(0.9))))
    assert 0.9 * best <= quality < 0.915 * best and cost < 0.65
    assert (
        0.35 < frontier.outcome(frontier.choices(weight_for(frontier, Goal(budget=0.4))))[0] <= 0.4
    )
    weight = weight_for(frontier, Goal(0.5))
    found = assess(frontier, COSTS, frontier.choices(weight), weight, Goal(0.5))
    assert (found.pays, found.single, found.mean_gain.is_positive) == (False, "small", True)


def test_it_says_when_spending_more_would_beat_every_target():
    scores = [{"small": n % 2, "big": 1 - n % 2} for n in range(40)]
    frontier = Frontier([ScoredRequest(own, own, 0) for own in scores], COSTS)
    said = [report.as_text(assess(frontier, COSTS, frontier.choices(w), w)) for w in (0, 9)]
    assert ["55.0% of the cost, routing reaches 1.000" in text for text in said] == [False, True]


def test_a_folder_of_format_version_1_still_opens(encoder, tmp_path):
    old = shutil.copytree(DATA / "formats/outcomes-v1", tmp_path / "old")
    assert turnout("route", HARD, "--model", old).stdout == "big\n"
    (old / "outcomes.json").write_text('{"version": 99}')
    assert "newer Turnout" in refused("route", HARD, "--model", old)

"""From trials to a folder that routes by them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import msgspec

from ....config.families import CLASSIFIER, OUTCOMES
from ....router.policy.cost_model import SCORED, relative
from ....router.wire import Manifest, encode
from ....router.wire.stored import Terms
from ....router.wire.trainer import TrainOutcomesRequest
from ...core.policy_source import STARTER
from ...errors import SetupError
from ...models import hub
from ...models.names import DEFAULT_ENCODER
from ...system.logs import log
from ..datasets.outcomes import Trial
from ..evaluation.cost_quality import SLACK, Appraisal, Goal, appraise, weight_for
from ..evaluation.frontier import Case, Frontier
from .folders import drafted, outcomes_policy
from .process import run_trainer, text_to_learn

LAYERS, MAX_TOKENS = 2, 128
LEAST_SCORES = 10
SIGNPOST = {"version": 2, "why": f"So that Turnout 0.1 asks for an upgrade. See {OUTCOMES.marker}."}


def learn(
    trials: Sequence[Trial],
    path: str,
    prices: Mapping[str, float],
    goal: Goal,
    out: Path,
    threads: int,
) -> Appraisal:
    """Writes the folder, and appraises it on predictions that were held out."""
    earned, targets, costs = _by_text(trials, path), list(prices), relative(prices)
    _check(earned, costs, goal, path)
    with drafted(out, [SCORED]) as draft:
        table = [[scores.get(name) for name in targets] for scores in earned.values()]
        encoder = str(hub.fetch(DEFAULT_ENCODER))
        lesson = TrainOutcomesRequest(
            list(earned), table, encoder, LAYERS, MAX_TOKENS, threads, str(draft)
        )
        cases = [
            Case(scores, dict(zip(targets, predicted, strict=True)), len(text))
            for (text, scores), predicted in zip(
                earned.items(), run_trainer(lesson).held_out, strict=True
            )
        ]
        frontier = Frontier(cases, costs)
        weight = weight_for(frontier, goal)
        found = appraise(frontier, prices, frontier.choices(weight), weight, goal)
        terms = Terms(dict(prices), weight, found.single)
        manifest = Manifest(1, targets, DEFAULT_ENCODER, LAYERS, MAX_TOKENS, True, terms=terms)
        (draft / OUTCOMES.marker).write_bytes(msgspec.json.format(encode(manifest)) + b"\n")
        (draft / CLASSIFIER.marker).write_bytes(encode(SIGNPOST))
        (draft / STARTER).write_text(outcomes_policy(targets), "utf-8")
    return found


def _by_text(trials: Sequence[Trial], path: str) -> dict[str, dict[str, float]]:
    """Repeats are averaged, or each would give the other away. The rows' order changes nothing."""
    seen: dict[str, dict[str, list[float]]] = {}
    for trial in trials:
        own = seen.setdefault(text_to_learn(trial.subject, f"{path}: {trial.place}"), {})
        for name, score in trial.scores.items():
            own.setdefault(name, []).append(score)
    if repeats := sum(len(scores) - 1 for own in seen.values() for scores in own.values()):
        log.info("%s: %d repeated scores are averaged", path, repeats)
    return {text: {n: fmean(scores) for n, scores in seen[text].items()} for text in sorted(seen)}


def _check(
    earned: Mapping[str, Mapping[str, float]], costs: Mapping[str, float], goal: Goal, path: str
) -> None:
    for name in costs:
        if (count := sum(name in scores for scores in earned.values())) < LEAST_SCORES:
            raise SetupError(
                f'{path}: too few requests have a score for "{name}": it has {count}, and needs '
                f"{LEAST_SCORES} (a thousand or more work well)"
            )
    if goal.budget is not None and goal.budget + SLACK < min(costs.values()):
        raise SetupError(
            f"--budget {goal.budget:g} cannot be met: the cheapest target costs "
            f"{min(costs.values()):.3g} of the dearest"
        )

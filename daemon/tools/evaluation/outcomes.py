"""Routes trials through the service, and appraises where they went."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ....router.policy.cost_model import relative
from ....router.wire import encode
from ...core.service import Service
from ...errors import SetupError
from ...system.logs import log
from ..datasets.labelled import Example
from ..datasets.outcomes import Trial, targets_of
from ..training.process import text_to_learn
from .cost_quality import Appraisal, appraise
from .frontier import Case, Frontier
from .prices import prices_of
from .routing import route_all


def evaluate(
    service: Service, trials: Sequence[Trial], path: str, price_flags: Mapping[str, float]
) -> Appraisal:
    """Any model will do. One that gives classes has no curve, only the point that it is at."""
    policy, terms = service.policy, service.model.terms
    trials, targets = _merged(trials), targets_of(trials)
    if terms and (unscored := [name for name in terms.prices if name not in targets]):
        raise SetupError(
            f"{path} has no scores for {', '.join(unscored)}, which the model may choose"
        )
    targets = list(terms.prices) if terms else targets
    prices = prices_of(targets, price_flags, policy.targets, terms.prices if terms else None)
    if policy.cost_model and relative(prices) != policy.cost_model.prices:
        raise SetupError("--price would not change the routes; set a target's price in the policy")

    replies = route_all(service, [Example(t.place, t.subject, "") for t in trials])
    cases, left_out = [], Counter[str]()
    for trial, reply in zip(trials, replies, strict=True):
        if (device := reply.get("device")) in prices:
            length = len(text_to_learn(trial.subject, f"{path}: {trial.place}"))
            cases.append(Case(trial.scores, reply.get("scores"), length, device))
        else:
            left_out[reply.get("error") or f"they go to {device}, which has no scores"] += 1
    for why, count in left_out.most_common(3):
        log.warning("%d requests are left out: %s", count, why)
    for why, count in Counter(r["reason"] for r in replies if "reason" in r).most_common(3):
        log.warning("%d requests fell back to the default: %s", count, why)
    if not all(any(name in case.earned for case in cases) for name in prices):
        raise SetupError(f"too few requests go to {', '.join(prices)} to compare them")

    choices = [case.routed for case in cases if case.routed]
    weight = policy.cost_model.cost_weight if policy.cost_model else None
    return appraise(Frontier(cases, relative(prices)), prices, choices, weight)


def _merged(trials: Sequence[Trial]) -> list[Trial]:
    """A request's rows are one trial, with the first score that each target has."""
    merged: dict[bytes, Trial] = {}
    for trial in trials:
        first = merged.setdefault(encode(trial.subject), trial)
        first.scores.update(trial.scores | first.scores)
    return list(merged.values())

"""Routes requests whose outcomes are known, and assesses where they went."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

from ....router.policy.compiled import Policy
from ....router.policy.cost_model import relative
from ....router.policy.gate import Decision
from ....router.policy.selection import NoTarget, TargetHealth
from ....router.policy.target import Price
from ....router.reading import Reading, read
from ....router.wire import Json, encode
from ...core.context import Context
from ...core.service import Service
from ...errors import SetupError
from ..datasets.dataset import Dataset
from ..datasets.outcomes import Trial, targets_of, trials_in
from ..datasets.tables import BadFile
from .by_class import Evidence, Observed, weigh
from .cost_quality import CostQuality, assess
from .draft import PolicyDraft
from .frontier import Frontier, ScoredRequest
from .prices import prices_of
from .routing import route_all, text_read, warn_of


def evaluate(
    service: Service, data: Dataset, flags: Mapping[str, float], draft: PolicyDraft, keep: float
) -> tuple[CostQuality, Evidence | None]:
    """A model of outcomes gives a curve. One of classes gives a point, and evidence by class."""
    policy, terms = service.policy, service.model.terms
    trained = terms.prices if terms else {}
    trials = _merged(trials_in(data, [*trained, *policy.targets, *flags]))
    if unscored := [name for name in trained if name not in targets_of(trials)]:
        raise BadFile(f"it has no scores for {', '.join(unscored)}, which the model may choose")
    prices = prices_of([*trained] or targets_of(trials), flags, policy.targets, trained)
    blended = {name: price.blended for name, price in prices.items()}
    if policy.cost_model and relative(blended) != policy.cost_model.prices:
        raise SetupError("--price would not change the routes; set a target's price in the policy")

    routes = route_all(service, (trial.subject for trial in trials))
    lost = (route for route in routes if route.get("device") not in prices)
    warn_of((r.get("error") or f"{r['device']} has no scores" for r in lost), "are left out")
    warn_of((route.get("reason") for route in routes), "fell back to the default")
    requests, seen = [], []
    for trial, route, costs in zip(trials, routes, _costs(trials, prices), strict=True):
        scores = {name: score for name, score in trial.scores.items() if name in prices}
        if (target := route.get("device")) in prices and scores:
            length = len(text_read(trial.subject, policy.wrappers, policy.reads_latest))
            requests.append(ScoredRequest(scores, route.get("scores"), length, target, costs))
            under = partial(_target_under, service, read(policy, trial.subject), route)
            label, difficulty = route["class"], route.get("difficulty")
            opening, costs = text_read(trial.subject, policy.wrappers, False), costs or blended
            seen.append(Observed(opening, label, difficulty, target, scores, costs, under))
    if not all(any(name in request.earned for request in requests) for name in prices):
        raise SetupError(f"too few requests go to {', '.join(prices)} to compare them")

    weight = policy.cost_model.cost_weight if policy.cost_model else None
    found = assess(Frontier(requests, relative(blended)), blended, [s.target for s in seen], weight)
    return found, None if terms else weigh(seen, policy, draft, keep)


def _merged(trials: Sequence[Trial]) -> list[Trial]:
    """Makes one trial of a request's rows, with the first score that each target has."""
    merged: dict[bytes, Trial] = {}
    for trial in trials:
        first = merged.get(key := encode(trial.subject), trial)
        tokens = {**trial.tokens, **first.tokens}
        merged[key] = first._replace(scores=trial.scores | first.scores, tokens=tokens)
    return list(merged.values())


def _costs(trials: Sequence[Trial], prices: Mapping[str, Price]) -> list[dict[str, float] | None]:
    """What each request costs on each target, if tokens were counted for all of them.

    A target that gave no count for a request is taken to need the mean of the others' counts.
    """
    if not (all(trial.tokens for trial in trials) and any(p.blended for p in prices.values())):
        return [None] * len(trials)
    costs: list[dict[str, float] | None] = []
    for trial in trials:
        usual = [round(fmean(counts)) for counts in zip(*trial.tokens.values(), strict=True)]
        costs.append({name: prices[name].of(*trial.tokens.get(name, usual)) for name in prices})
    return costs


def _target_under(service: Service, reading: Reading, route: Json, policy: Policy) -> str | None:
    """Where another policy would send a request that was classified as in `route`."""
    context = Context(policy, service.candidates(policy), proxied=False)
    context.reading = reading
    context.constrain()
    figures = {name: route.get(name) for name in ("likeness", "difficulty")}
    context.decide(Decision(route["class"], route["confidence"], route["source"], **figures))
    try:
        return context.select(TargetHealth())[0].target
    except NoTarget:
        return None

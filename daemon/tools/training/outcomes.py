"""From the scores that targets earned to a folder that routes by them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import msgspec

from ....config.families import OUTCOMES
from ....router.policy.compiler import declared_targets
from ....router.policy.cost_model import SCORED, relative
from ....router.policy.syntax import PolicyError, parse
from ....router.policy.target import Target
from ....router.text import decode_text
from ....router.wire import encode
from ....router.wire.stored import Manifest, Terms
from ....router.wire.trainer import TrainOutcomesRequest
from ...core.policy_source import STARTER, load_policy
from ...errors import SetupError
from ...models import hub
from ...models.names import DEFAULT_ENCODER, resolve
from ...system.logs import log
from ..datasets.dataset import Dataset
from ..datasets.outcomes import Trial, targets_of, trials_in
from ..datasets.tables import BadFile
from ..evaluation.cost_quality import SLACK, CostQuality, Goal, assess, weight_for
from ..evaluation.frontier import Frontier, ScoredRequest
from ..evaluation.prices import prices_of
from .folders import check_folder, install, outcomes_policy
from .process import run_trainer, text_to_learn

LAYERS, MAX_TOKENS = 2, 128
LEAST_SCORES = 10


def learn(
    data: Dataset,
    policy: str | None,
    price_flags: Mapping[str, float],
    goal: Goal,
    out: Path,
    threads: int,
) -> CostQuality:
    """Writes the folder, and assesses the model on predictions that were held out."""
    declared, latest = _read_policy(Path(policy).expanduser() if policy else out / STARTER, policy)
    trials = trials_in(data, [*declared, *price_flags])
    targets = targets_of(trials)
    prices = {name: p.blended for name, p in prices_of(targets, price_flags, declared).items()}
    earned, costs = _by_text(trials, latest, data.path), relative(prices)
    _check(earned, costs, goal)
    check_folder(out)

    table = [[scores.get(name) for name in targets] for scores in earned.values()]
    encoder = str(hub.fetch(DEFAULT_ENCODER))
    model = run_trainer(
        TrainOutcomesRequest([*earned], table, LAYERS, MAX_TOKENS, encoder, threads)
    )
    requests = [
        ScoredRequest(scores, dict(zip(targets, predicted, strict=True)), len(text))
        for (text, scores), predicted in zip(earned.items(), model.held_out, strict=True)
    ]
    frontier = Frontier(requests, costs)
    weight = weight_for(frontier, goal)
    found = assess(frontier, prices, frontier.choices(weight), weight, goal)
    terms = Terms(prices, weight, found.single)
    manifest = Manifest(1, targets, DEFAULT_ENCODER, LAYERS, MAX_TOKENS, True, terms=terms)
    files = model.files | {OUTCOMES.marker: msgspec.json.format(encode(manifest)) + b"\n"}
    install(out, files, outcomes_policy(targets), [SCORED])
    _warn_if_overridden(policy, out, terms)
    return found


def _read_policy(path: Path, chosen: str | None) -> tuple[dict[str, Target], bool]:
    """Its targets, and whether it reads the latest turn. It may be a policy for another model."""
    if not (chosen or path.is_file()):
        return {}, False
    try:
        data = path.read_bytes()
        return declared_targets(data), parse(decode_text(data), []).get("reads") == "latest"
    except PolicyError as error:
        raise SetupError(f"bad policy {path}: {error}") from None


def _by_text(trials: Sequence[Trial], latest: bool, path: str) -> dict[str, dict[str, float]]:
    """Averages repeats, or each would give the other away. The rows' order changes nothing."""
    seen: dict[str, dict[str, list[float]]] = {}
    for trial in trials:
        own = seen.setdefault(text_to_learn(trial.subject, trial.place, latest), {})
        for name, score in trial.scores.items():
            own.setdefault(name, []).append(score)
    if repeats := sum(len(scores) - 1 for own in seen.values() for scores in own.values()):
        log.info("%s: %d repeated scores are averaged", path, repeats)
    return {text: {n: fmean(scores) for n, scores in seen[text].items()} for text in sorted(seen)}


def _check(earned: Mapping[str, Mapping[str, float]], costs: dict[str, float], goal: Goal) -> None:
    for name in costs:
        if (count := sum(name in scores for scores in earned.values())) < LEAST_SCORES:
            raise BadFile(
                f'too few requests have a score for "{name}": it has {count}, and needs '
                f"{LEAST_SCORES} (a thousand or more work well)"
            )
    if goal.budget is not None and goal.budget + SLACK < min(costs.values()):
        raise SetupError(
            f"--budget {goal.budget:g} cannot be met: the cheapest target costs "
            f"{min(costs.values()):.3g} of the dearest"
        )


def _warn_if_overridden(chosen: str | None, out: Path, terms: Terms) -> None:
    """Warns if serving under the policy would not do what training has just reported."""
    try:
        policy = load_policy(chosen, resolve(str(out.absolute())))
    except SetupError as error:
        return log.warning("the policy needs a change before it can serve this model: %s", error)
    if policy.cost_model and policy.cost_model.cost_weight != (weight := terms.cost_weight):
        log.warning("the policy's cost_weight will replace the %g that training chose", weight)
    for name, target in policy.targets.items():
        if target.price and terms.prices.get(name, target.price.blended) != target.price.blended:
            log.warning("the policy's price for %s will replace --price when serving", name)

"""For each class: how much quality a policy keeps, at what cost, and which row would be better.

A row is proposed only if the whole 95% interval of the quality that it keeps is high enough. Limits
on difficulty are tried from the lowest up, and the search stops at the first that fails, so that
trying many does not turn up a lucky one.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

import msgspec

from ....router.policy.compiled import Policy
from ....router.policy.gate import UNKNOWN
from ....router.wire import Json
from . import intervals
from .draft import PolicyDraft
from .intervals import Estimate

KEEP_QUALITY = 0.95
LEAST_REQUESTS, LEAST_MOVED = 20, 10
MOST_MISSING = 0.1
"""Of the requests that a row would give its target, this share may lack that target's score."""
LEAST_SAVING = 0.02
LIMITS = tuple(step / 20 for step in range(1, 21))


class Observed(NamedTuple):
    """One request: how it was routed, and how each target did on it."""

    conversation: str
    """Its opening, which the steps of one task share."""
    label: str
    difficulty: float | None
    target: str
    scores: Mapping[str, float]
    costs: Mapping[str, float]
    target_under: Callable[[Policy], str | None]


class Comparison(msgspec.Struct):
    """A way of routing, beside the best target alone."""

    compared: int
    """The requests that have a score on both sides."""
    quality: Estimate
    quality_kept: Estimate
    cost: Estimate | None
    """As a share of the best target's. It is None if that one has no price, or is free."""
    shares: dict[str, float]


class ClassEvidence(msgspec.Struct):
    requests: int
    best: str
    current: Comparison | None
    verdict: str = ""
    row: Json | None = None
    """The proposed row, if the evidence supports a change."""
    proposed: Comparison | None = None


class Evidence(msgspec.Struct):
    keep_quality: float
    classes: dict[str, ClassEvidence]
    overall: ClassEvidence


class _Option(NamedTuple):
    target: str
    limit: float
    comparison: Comparison
    cost: float


def weigh(seen: Sequence[Observed], policy: Policy, draft: PolicyDraft, keep: float) -> Evidence:
    """Puts each row that it proposes into `draft`."""
    classes = {}
    for label, _ in Counter(each.label for each in seen).most_common():
        own = [each for each in seen if each.label == label]
        found = classes[label] = _as_routed(own, policy)
        if label == UNKNOWN or (label in policy.rows and policy.rows[label].only):
            found.verdict = "no change: its row is `only`" if label in policy.rows else "no change"
        elif not found.current or found.current.compared < LEAST_REQUESTS:
            found.verdict = f"too little evidence: it takes {LEAST_REQUESTS} scored requests"
        else:
            _propose(found, found.current, own, policy, draft, keep)
    overall = _as_routed(seen, policy)
    if any(found.row for found in classes.values()):
        proposed = draft.compiled()
        choices = [each.target_under(proposed) for each in seen]
        overall.proposed = _compare(seen, choices, overall.best)
    return Evidence(keep, classes, overall)


def _as_routed(seen: Sequence[Observed], policy: Policy) -> ClassEvidence:
    best = _best(seen, policy)
    return ClassEvidence(len(seen), best, _compare(seen, [each.target for each in seen], best))


def _best(seen: Sequence[Observed], policy: Policy) -> str:
    """The dearest target, unless another is better beyond chance. A lucky tie proves nothing."""
    counts = Counter(name for each in seen for name in each.scores)
    names = [name for name in counts if 2 * counts[name] >= max(counts.values())]
    dearest = max(names, key=lambda n: (_cost(seen, [n] * len(seen)), n in policy.default[:1]))
    leads = {dearest: 0.0}
    for name in names:
        both = [each.scores for each in seen if name in each.scores and dearest in each.scores]
        if len(both) >= LEAST_MOVED:
            lead = intervals.mean([scores[name] - scores[dearest] for scores in both])
            leads |= {name: lead.value} if lead.is_positive else {}
    return max(leads, key=leads.__getitem__)


def _cost(seen: Sequence[Observed], choices: Sequence[str | None]) -> float:
    """A target that was not measured counts as the dearest that was."""
    pairs = zip(seen, choices, strict=True)
    return fmean(each.costs.get(name or "", max(each.costs.values())) for each, name in pairs)


def _compare(
    seen: Sequence[Observed], choices: Sequence[str | None], best: str
) -> Comparison | None:
    pairs = [(e, name) for e, name in zip(seen, choices, strict=True) if name and name in e.costs]
    scored = [(e, name) for e, name in pairs if name in e.scores and best in e.scores]
    ours, theirs = [e.scores[n] for e, n in scored], [e.scores[best] for e, _ in scored]
    if sum(theirs) == 0:
        return None
    counts = Counter(str(name) for name in choices)
    spent, on_best = [e.costs[n] for e, n in pairs], [e.costs[best] for e, _ in pairs]
    kept = intervals.score_ratio(ours, theirs, [e.conversation for e, _ in scored])
    return Comparison(
        compared=len(scored),
        quality=intervals.mean_score(ours),
        quality_kept=Estimate(1.0, (1.0, 1.0)) if [*counts] == [best] else kept,
        cost=intervals.ratio(spent, on_best) if any(on_best) else None,
        shares={name: round(count / len(seen), 4) for name, count in counts.most_common()},
    )


def _options(
    seen: Sequence[Observed], draft: PolicyDraft, name: str, best: str
) -> Iterator[_Option]:
    """Rows for one target, from the lowest `max_difficulty` up."""

    def routes(limit: float) -> list[str | None]:
        trial = deepcopy(draft)
        trial.move(seen[0].label, name, "", alone=True, max_difficulty=limit)
        policy = trial.compiled()
        return [each.target_under(policy) for each in seen]

    taken, passed_over = routes(1), routes(0)
    for limit in [1.0] if name == best or taken == passed_over else LIMITS:
        easy = [(each.difficulty or 0) <= limit for each in seen]
        choices = [
            a if is_easy else b for is_easy, a, b in zip(easy, taken, passed_over, strict=True)
        ]
        moved = [name in e.scores for e, to in zip(seen, choices, strict=True) if to == name]
        tried = name == best or (sum(moved) >= LEAST_MOVED and fmean(moved) >= 1 - MOST_MISSING)
        if tried and (comparison := _compare(seen, choices, best)):
            yield _Option(name, limit, comparison, _cost(seen, choices))


def _propose(
    found: ClassEvidence,
    current: Comparison,
    seen: Sequence[Observed],
    policy: Policy,
    draft: PolicyDraft,
    keep: float,
) -> None:
    def is_proved(option: _Option) -> bool:
        return option.comparison.quality_kept.interval[0] >= keep

    names = [name for name in policy.targets if any(name in each.scores for each in seen)]
    series = [[*_options(seen, draft, name, found.best)] for name in names]
    proved = [option for own in series for option in takewhile(is_proved, own)]
    kept, cheaper = current.quality_kept, (1 - LEAST_SAVING) * _cost(seen, [e.target for e in seen])
    loses = kept.value < keep and kept.interval[1] < 1
    choice = min(proved, key=lambda o: (o.cost, -o.comparison.quality.value), default=None)
    if choice and (loses or choice.cost < cheaper):
        found.proposed, after = choice.comparison, choice.comparison.quality_kept
        cost = f", at {found.proposed.cost.value:.0%} of its cost" if found.proposed.cost else ""
        why = f"it keeps {after.shown('.1%')} of the quality of {found.best}{cost}"
        why = f"on {found.proposed.compared} requests, {why}"
        move = f"{choice.target}" + f" up to difficulty {choice.limit:g}" * (choice.limit < 1)
        found.row = draft.move(
            seen[0].label,
            choice.target,
            f"Measured {why}.",
            alone=loses,
            max_difficulty=choice.limit,
        )
        found.verdict = f"change its row to {move}: {why}"
    elif loses:
        found.verdict = "it loses quality, and no row for it is shown to keep enough"
    elif kept.interval[0] < keep:
        found.verdict = f"too little evidence that it keeps {keep:.0%}, or that it does not"
    else:
        found.verdict = f"no change: it keeps {keep:.0%} or more"
        for option in (option for own in series for option in own):
            if option.cost < cheaper and option.comparison.quality_kept.value >= keep:
                found.verdict += f", and there is too little evidence to give {option.target} more"
                break

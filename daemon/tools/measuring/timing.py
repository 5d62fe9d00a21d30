"""Times each target on each class, and moves a class's row if another target is clearly faster."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from ....router.policy.compiled import Policy
from ....router.privacy import why_forbidden
from ...core.service import Service
from ...system.logs import log
from ...targets.failures import Failure
from ..datasets.dataset import Dataset
from ..datasets.labelled import examples_in
from ..evaluation import intervals
from ..evaluation.classes import with_known_labels
from ..evaluation.draft import PolicyDraft
from ..reports.terminal import ProgressBar
from .caller import Answer, Caller
from .replay import Replay
from .tasks import Task, classified, tasks_in

LEAST_GAIN = 0.03
"""A smaller share of a reply's time counts as noise."""

Timings = dict[str, dict[str, list[Answer]]]
"""By class, and then by target."""


def sample(data: Dataset, service: Service, most: int) -> tuple[dict[str, list[Task]], float]:
    """Up to `most` tasks of each class, and the mean milliseconds that classifying one took."""
    labels = {e.place: e.label for e in with_known_labels(examples_in(data), service)}
    by_class: dict[str, list[Task]] = {label: [] for label in sorted({*labels.values()})}
    for task in tasks_in(data, service):
        if task.place in labels:
            task.replay.classes.add(labels[task.place])
            by_class[labels[task.place]].append(task)
    chosen = [task for own in by_class.values() for task in own[:: max(1, len(own) // most)][:most]]
    routed = classified(chosen, service)
    times = [route["decision_ms"] for _, route in routed if route["source"] == "model"]
    samples = {label: [t for t, _ in routed if labels[t.place] == label] for label in by_class}
    return samples, fmean(times or [0])


async def time_all(
    policy: Policy,
    targets: Sequence[str],
    samples: Mapping[str, Sequence[Task]],
    output_tokens: int,
    timeout_s: float,
) -> Timings:
    async def ask(name: str, replay: Replay, tokens: int, what: str) -> Answer | None:
        try:
            return await caller.ask(name, replay, tokens, streamed=True)
        except Failure as failure:
            log.warning("target %s is left out of %s: %s", name, what, failure)
            return None

    timings: Timings = {}
    async with Caller(policy, timeout_s) as caller:
        warm_up = Replay(policy, "Say hello.", None, ())
        targets = [name for name in targets if await ask(name, warm_up, 16, "the measurement")]
        for label, tasks in samples.items():
            names = [name for name in targets if not why_forbidden(policy, name, [label], ())]
            replays = [t.replay for t in tasks if not any(map(t.replay.why_forbidden, names))]
            if private := len(tasks) - len(replays):
                log.info("%d requests of class %s are private, and are not timed", private, label)
            fitting = (n for n in names if replays and not any(r.why_withheld(n) for r in replays))
            own = timings[label] = {name: [] for name in fitting}
            with ProgressBar() as progress:
                for turn, replay in enumerate(replays):
                    for name in list(own)[:: -1 if turn % 2 else 1]:  # so drift favours nobody
                        if answer := await ask(name, replay, output_tokens, f"class {label}"):
                            own[name].append(answer)
                        else:
                            del own[name]
                    progress(f"timing {label}", turn + 1, len(replays))
    return timings


def fastest(
    current: str, answers: Mapping[str, Sequence[Answer]], router_ms: float
) -> tuple[str, str]:
    """The fastest target whose gain exceeds noise and the router's cost, and the figures.

    Targets are compared on replies of one length, so that saying less is no gain.
    """
    lengths = [fmean(a.tokens for a in same) for same in zip(*answers.values(), strict=True)]
    times = {
        name: [
            a.first_token_ms + a.ms_per_token * (n - 1) for a, n in zip(own, lengths, strict=True)
        ]
        for name, own in answers.items()
    }
    means = {name: fmean(values) for name, values in times.items()}
    why = f"{current} is the fastest measured, at {means[current]:.0f} ms a reply"
    for rival in sorted((n for n in means if means[n] < means[current]), key=means.__getitem__):
        if len(lengths) < 2:
            return current, "one request cannot tell a gain from noise"
        gain = intervals.mean([a - b for a, b in zip(times[current], times[rival], strict=True)])
        noise = max(gain.value - gain.interval[0], LEAST_GAIN * means[current])
        why = (
            f"{rival} takes {means[rival]:.0f} ms a reply against {means[current]:.0f} ms on "
            f"{current}, over {len(lengths)} requests: a gain of {gain.value:.1f} ms, with noise "
            f"of {noise:.1f} ms and a router cost of {router_ms:.1f} ms"
        )
        if gain.value > noise + router_ms:
            return rival, why
    return current, why


def propose(
    draft: PolicyDraft, policy: Policy, targets: Sequence[str], timings: Timings, router_ms: float
) -> list[str]:
    """Changes the rows that should change, and says what it found."""
    lines, chosen, moved, unmeasured = [], set(), False, False
    for label, answers in timings.items():
        row = policy.rows[label].targets if label in policy.rows else ()
        current = next(name for name in (*row, *policy.default, *targets) if name in targets)
        if current not in answers:
            lines.append(f"{label}: unchanged, since {current} could not be measured on it")
            unmeasured = True
            continue
        target, why = fastest(current, answers, router_ms)
        chosen.add(target)
        lines.append(f"{label}: {'stays on' if target == current else 'moves to'} {target}; {why}")
        if target != current:
            draft.move(label, target, f"Measured: {why}.")
            moved = True
    if unmeasured or all(len(answers) < 2 for answers in timings.values()):
        lines.append("Too little was measured to say whether routing gains anything.")
    elif len(chosen) == 1:
        lines.append(f"Routing gains nothing here: every measured class can go to {chosen.pop()}.")
    elif not moved:
        lines.append("Changing the routing gains nothing: no row has a clearly faster target.")
    return [*lines, "This measures speed, not quality: read some answers before you move a class."]

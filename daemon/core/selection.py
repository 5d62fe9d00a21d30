"""From a class to a target. A route and a proxied request are both placed here, and so alike."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from ...router.conversation.needs import Needs
from ...router.policy.compiled import NoTarget, Policy
from ...router.policy.gate import Decision
from ...router.policy.target import Api


class Outlook:
    """What is known of the targets just now. With no proxy, that is nothing."""

    def resting(self) -> Mapping[str, str]:
        """Those that failed lately, each with the reason."""
        return {}

    def loaded(self) -> Collection[str]:
        return ()


class Demand(msgspec.Struct):
    """What one request asks of a target, beyond its class."""

    needs: Needs
    candidates: Sequence[str]
    api: Api | None = None
    bound: str | None = None
    """The one target that may take it, whatever its estimated size."""
    prefer: dict[str, str] = {}
    """Targets to try ahead of the policy's, each with the reason."""
    ruled_out: dict[str, str] = {}
    """Targets that this request has found to be no use, each with the reason."""


def place(
    policy: Policy,
    decision: Decision,
    demand: Demand,
    outlook: Outlook,
    steps: list[str] | None = None,
) -> str:
    """Raises NoTarget. A target that is resting is taken only for want of another."""
    down = dict(demand.ruled_out)
    for name, target in policy.targets.items() if demand.api else ():
        if demand.api not in target.apis:
            down[name] = f'"{demand.api}" is not in its apis'
    if demand.bound:
        name = demand.bound
        if not policy.allows(decision.label, name):
            down[name] = f"{decision.label} may go only to its row"
        if name in down:
            message = f"{name} cannot take this request: {down[name]}"
            raise NoTarget(message, {name: down[name]})
        return name
    prefer = demand.prefer
    if decision.scores and (cost_model := policy.cost_model):
        ranking = cost_model.ranking(decision.scores)
        prefer = prefer | {name: "the highest sum left" for name in ranking if name not in prefer}
        if steps is not None:
            steps += [cost_model.reckoning(name, decision.scores) for name in ranking]
    return policy.choose(
        decision.label,
        decision.confidence,
        demand.candidates,
        demand.needs,
        down=down,
        doubts=outlook.resting(),
        loaded=outlook.loaded(),
        prefer=prefer,
        steps=steps,
        likeness=decision.likeness,
    )

"""Ranks targets by their predicted scores, minus what they cost."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

SCORED = "scored"
"""The class of every request that a model trained on outcomes has read."""


def relative(prices: Mapping[str, float]) -> dict[str, float]:
    """Each price as a share of the highest. If all are free, every share is 1."""
    highest = max(prices.values())
    return {name: price / highest if highest else 1.0 for name, price in prices.items()}


@dataclass(frozen=True)
class CostModel:
    prices: Mapping[str, float]
    """The relative price of each target that the model scores."""
    cost_weight: float
    barred: Collection[str] = ()
    """Targets that the policy does not let a score choose."""

    def worth(self, name: str, scores: Mapping[str, float]) -> float:
        return scores[name] - self.cost_weight * self.prices[name]

    def ranking(self, scores: Mapping[str, float]) -> list[str]:
        """The best target comes first. Of two that are worth the same, the cheaper one does."""
        allowed = [name for name in self.prices if name not in self.barred]
        return sorted(allowed, key=lambda name: (-self.worth(name, scores), self.prices[name]))

    def explain(self, name: str, scores: Mapping[str, float]) -> str:
        return (
            f"{name}: score {scores[name]:.4f} - cost_weight {self.cost_weight:g} x price "
            f"{self.prices[name]:.3g} = {self.worth(name, scores):.4f}"
        )

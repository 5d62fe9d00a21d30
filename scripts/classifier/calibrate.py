"""Makes each head's probabilities honest, and finds how sure a head must be to end the pass."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from turnout.scorers.families.context import Condition

RESTRAINT = 0.01
"""The penalty on moving a head from what training left, since the rows are few."""
MOST_DISSENT = 0.002
"""The share of all requests that one exit may answer otherwise than the last head."""
LEAST_SURE = 0.8
"""An exit reports at least about this probability."""

# The priors are log odds that are added after training. The written conversations hold far more
# idle requests to agents, and far more changes of subject, than real ones do. The writers also
# think too well of small models.
AGENT_PRIOR = 1.0
STAYING_PRIOR = 1.5
HARD_PRIOR = 0.3


def priors(conditions: int, classes: int, code: int) -> torch.Tensor:
    """What is added to each condition's row: to the classes' logits, and then to difficulty's."""
    added = torch.zeros(conditions, classes + 1)
    added[Condition.AGENT, code] = AGENT_PRIOR
    added[Condition.AFTER_CLASS :, :classes] = STAYING_PRIOR * torch.eye(classes)
    added[Condition.ALWAYS, classes] = HARD_PRIOR
    return added


def correction(
    logits: torch.Tensor, shares: torch.Tensor, apart: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """A matrix and a shift for the logits. The shift stands for how common each class is.

    The matrix has one temperature for class `apart` against the rest, and one among those: whether
    a request is code is rarely in doubt, and whether it needs one sentence often is.
    """
    eye = torch.eye(classes := logits.shape[1])
    axis = F.normalize(eye[apart] - 1 / classes, dim=0)
    projections = torch.stack([along := torch.outer(axis, axis), eye - along])
    cooling, shift = torch.zeros(2, requires_grad=True), torch.zeros(classes, requires_grad=True)

    def matrix() -> torch.Tensor:
        return torch.einsum("k,kij->ij", cooling.exp(), projections)

    optimiser = torch.optim.Adam([cooling, shift], lr=0.02)
    for _ in range(500):
        loss = F.cross_entropy(logits @ matrix() + shift, shares)
        torch.autograd.backward(loss + RESTRAINT * (cooling @ cooling + shift @ shift))
        optimiser.step()
        optimiser.zero_grad()
    return matrix().detach(), shift.detach()


def difficulty_correction(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, float]:
    """Platt scaling: a factor and a shift for the log odds that a request is hard."""
    change = torch.zeros(2, requires_grad=True)
    optimiser = torch.optim.Adam([change], lr=0.02)
    for _ in range(500):
        loss = F.binary_cross_entropy_with_logits(logits * change[0].exp() + change[1], labels)
        torch.autograd.backward(loss + RESTRAINT * change @ change)
        optimiser.step()
        optimiser.zero_grad()
    return change[0].exp().item(), change[1].item()


def margins(logits: Sequence[torch.Tensor]) -> list[float]:
    """For each head but the last, the least lead of one logit over the next that ends the pass."""
    *early, last = logits
    going = torch.ones(len(last), dtype=torch.bool)
    found = []
    for own in early:
        top = own.topk(2)
        lead = top.values[:, 0] - top.values[:, 1]
        dissents = lead[going & (top.indices[:, 0] != last.argmax(1))].sort(descending=True).values
        allowed = int(MOST_DISSENT * len(last))
        least = math.log(LEAST_SURE / (1 - LEAST_SURE))
        margin = math.ceil(max([least, *dissents[allowed:].tolist()]) * 100) / 100
        going &= lead < margin
        found.append(margin)
    return found

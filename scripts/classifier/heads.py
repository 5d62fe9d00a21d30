"""A linear head with a row of logits for each condition, and the losses that train it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from rows import Row

from turnout.scorers.families.context import Condition, conditions

SMOOTHING = 0.02
DOCUMENT_WEIGHT = 0.5
DIFFICULTY_WEIGHT = 2.0


class Head(torch.nn.Module):
    """Its logits are laid out as context.py reads them. The last is that of a job over a document.

    One more direction is learnt for all classes together: how much a turn leans on the one before.
    So "try again", seen only after prose, also keeps `code` after code.
    """

    def __init__(self, features: int, classes: int, conditions: int) -> None:
        super().__init__()
        self.classes, self.conditions = classes, conditions
        width = conditions * (classes + 1) + 1
        self.own = torch.nn.Parameter(torch.zeros(width, features + 1))
        self.lean = torch.nn.Parameter(torch.zeros(features + 1))
        self.stays = torch.zeros(width, 1)
        for label in range(conditions - Condition.AFTER_CLASS):
            self.stays[(Condition.AFTER_CLASS + label) * (classes + 1) + label] = 1

    def start_from(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        """Takes the classes' logits and the document's from a stored head."""
        rows = [*range(self.classes), -1]
        self.own.data[rows] = torch.column_stack([weight, bias])[rows].float()

    def matrix(self) -> torch.Tensor:
        """The weights, with the bias as their last column."""
        return self.own + self.stays * self.lean

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        matrix = self.matrix()
        return F.linear(features, matrix[:, :-1], matrix[:, -1])


class Targets(NamedTuple):
    """What some rows should be answered, with one entry for each of their cases."""

    owners: torch.Tensor
    holds: torch.Tensor
    """Which conditions hold in each case."""
    shares: torch.Tensor
    weights: torch.Tensor
    difficulty: torch.Tensor
    """-1 where it has no label. So is `documents`, which has one entry for each row."""
    documents: torch.Tensor

    @classmethod
    def of(cls, rows: Sequence[Row], count: int) -> "Targets":
        """For a head with `count` conditions."""
        cases = [(i, case) for i, row in enumerate(rows) for case in row.cases]
        held = [conditions(case.client, case.previous) for _, case in cases]
        return cls(
            torch.tensor([i for i, _ in cases]),
            torch.tensor([[float(c in each) for c in range(count)] for each in held]),
            torch.tensor([case.shares for _, case in cases]),
            torch.tensor([case.weight for _, case in cases]),
            torch.tensor([-1.0 if c.difficulty is None else c.difficulty for _, c in cases]),
            torch.tensor([-1.0 if row.document is None else float(row.document) for row in rows]),
        )

    def answers(self, logits: torch.Tensor) -> torch.Tensor:
        """Each case's class logits, and then the log odds that it is hard."""
        table = logits[self.owners, :-1].view(*self.holds.shape, -1)
        return (table * self.holds[:, :, None]).sum(1)

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        answers = self.answers(logits)
        by_class = F.cross_entropy(
            answers[:, :-1], self.shares, reduction="none", label_smoothing=SMOOTHING
        )
        by_case = by_class + DIFFICULTY_WEIGHT * _where_labelled(answers[:, -1], self.difficulty)
        by_document = _where_labelled(logits[:, -1], self.documents)
        return by_case @ self.weights + DOCUMENT_WEIGHT * by_document.sum()

    def imitation(self, logits: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
        """An early head also learns from the last, which rates the rows that have no difficulty."""
        n = self.shares.shape[1]
        by_class = F.cross_entropy(logits[:, :n], teacher[:, :n].softmax(1), reduction="none")
        return (by_class + _where_labelled(logits[:, n], teacher[:, n].sigmoid())).sum()


def _where_labelled(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return (labels >= 0) * F.binary_cross_entropy_with_logits(logits, labels, reduction="none")

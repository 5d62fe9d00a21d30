"""A compiled route policy: from a class and a conversation's needs to a target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..conversation.wrappers import Wrappers
from ..privacy.scanner import Scanner
from ..wire import MIN_LIKENESS, Question
from .cost_model import CostModel
from .rules import Rule
from .target import Budget, Target


@dataclass(frozen=True)
class Row:
    targets: tuple[str, ...]
    min_confidence: float
    only: bool = False
    examples: tuple[str, ...] = ()
    max_difficulty: float = 1.0
    escalate_to: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClientKey:
    env: str
    """The environment variable that holds the key."""
    budget: Budget | None = None


@dataclass(frozen=True)
class Policy:
    classes: tuple[str, ...]
    """Those that the model chooses among."""
    question: Question | None
    """What is asked in order to classify, unless the model has these classes of its own."""
    rows: Mapping[str, Row]
    default: tuple[str, ...]
    targets: Mapping[str, Target]
    """Every target that the policy names, in order."""
    rules: tuple[Rule, ...]
    """In the order that they are tried: private ones first."""
    scanner: Scanner
    """It finds the markers of the private rules, and credentials."""
    gate_chars: int | None
    wrappers: Wrappers
    checks_fit: bool
    """Some target has a limit, so a conversation's needs are worth reading."""
    strict: bool
    """Some row is `only`, so a conversation that a fault left unclassified goes nowhere."""
    reads_long: bool = False
    """A request past the gate goes to the model."""
    reads_latest: bool = False
    """The newest request in a conversation decides its class, not the first."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The target that each name or alias stands for."""
    secrets: Literal["mask", "local", "allow"] = "mask"
    """What is done with a request that holds a credential and would go to a hosted target."""
    keys: Mapping[str, ClientKey] = field(default_factory=dict)
    cost_model: CostModel | None = None
    """For a model trained on outcomes."""
    min_likeness: float = MIN_LIKENESS
    """Below it a request is like no class, and goes where an unsure one does."""

    @cached_property
    def scans(self) -> bool:
        """Whether markers or secrets can change where a request goes, or what is sent."""
        hosted = any(target.hosted for target in self.targets.values())
        return bool(self.scanner.markers) or (hosted and self.secrets != "allow")

    @cached_property
    def escalates(self) -> bool:
        return any(row.escalate_to for row in self.rows.values())

    @cached_property
    def has_urls(self) -> bool:
        return any(target.url for target in self.targets.values())

    def confines(self, label: str) -> bool:
        return label in self.rows and self.rows[label].only

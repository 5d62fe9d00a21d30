"""A compiled route policy: from a class and a conversation's needs to a target."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..conversation.needs import Needs
from ..conversation.wrappers import Wrappers
from ..privacy.scanner import Scanner
from ..wire import LONG_DOC, MIN_LIKENESS, Question, RequestError
from .cost_model import CostModel
from .rules import Rule
from .target import Budget, Target

__all__ = ["LONG_DOC", "NoTarget", "Policy", "Row", "Rule", "Target"]

UNDECLARED = Target()


class NoTarget(RequestError):
    def __init__(self, message: str, refused: Mapping[str, str]) -> None:
        super().__init__("no_target", message)
        self.refused = refused
        """Each target that was allowed the request, and why it could not take it."""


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

    def choose(
        self,
        label: str,
        confidence: float,
        candidates: Sequence[str],
        needs: Needs,
        *,
        down: Collection[str] = (),
        steps: list[str] | None = None,
        doubts: Mapping[str, str] | None = None,
        loaded: Collection[str] = (),
        prefer: Mapping[str, str] | None = None,
        likeness: float | None = None,
    ) -> str:
        """The first target that will do. Why each was taken or passed over is added to `steps`.

        `down` are refused, and `doubts` are taken only if nothing else will do; either may map a
        name to the reason. `prefer` go ahead of the rest, and within a list, `loaded` go ahead of
        the rest of their group.
        """
        note = ([] if steps is None else steps).append
        refused: dict[str, str] = {}
        reserves: dict[str, bool] = {}
        unsure = self.why_unsure(label, confidence, likeness)
        for name, why in self._preferences(label, unsure, candidates, loaded, prefer, steps):
            if name in refused or name in reserves:
                continue
            target = self.targets.get(name, UNDECLARED)
            if name not in candidates:
                refusal: str | None = "it is not a candidate"
            elif name in down:
                refusal = down[name] if isinstance(down, Mapping) else "it is down"
            else:
                refusal = target.refusal(needs)
            if refusal:
                refused[name] = refusal
                note(f"{name} ({why}): refused, {refusal}")
            elif doubt := doubts and doubts.get(name):
                reserves[name] = True
                note(f"{name} ({why}): passed over, {doubt}")
            elif target.cramped(needs):
                reserves[name] = False
                note(f"{name} ({why}): passed over, it has no room for the output asked for")
            else:
                note(f"{name} ({why}): taken")
                return name
        if reserves:
            name = min(reserves, key=reserves.__getitem__)
            note(f"{name}: taken, for want of another")
            return name
        reasons = "; ".join(f"{name}: {refusal}" for name, refusal in refused.items())
        kept = f", and {label} may go only to its row" if self.confines(label) else ""
        raise NoTarget(f"no target can take this request{kept} ({reasons})", refused)

    def confines(self, label: str) -> bool:
        return label in self.rows and self.rows[label].only

    def allows(self, label: str, target: str) -> bool:
        return not self.confines(label) or target in self.rows[label].targets

    def why_unsure(self, label: str, confidence: float, likeness: float | None) -> str | None:
        if likeness is not None and likeness < self.min_likeness:
            return f"the request is like no class: likeness {likeness} is below {self.min_likeness}"
        if (row := self.rows.get(label)) and confidence < row.min_confidence:
            return f"confidence {confidence} is below {row.min_confidence}"
        return None

    def _preferences(
        self,
        label: str,
        unsure: str | None,
        candidates: Sequence[str],
        loaded: Collection[str],
        prefer: Mapping[str, str] | None,
        steps: list[str] | None,
    ) -> Iterator[tuple[str, str]]:
        if prefer:
            yield from ((name, why) for name, why in prefer.items() if self.allows(label, name))
        if row := self.rows.get(label):
            if row.only or not unsure:
                for name in self._loaded_first(row.targets, loaded):
                    yield name, "the class's row"
                if row.only:
                    return
            elif steps is not None:
                steps.append(f"{', '.join(row.targets)} (the class's row): refused, {unsure}")
        for name in self._loaded_first(self.default, loaded):
            yield name, "the default"
        for name in self._loaded_first(candidates, loaded):
            if self.targets.get(name, UNDECLARED).last_resort:
                yield name, "a candidate"

    def _loaded_first(self, names: Sequence[str], loaded: Collection[str]) -> Iterator[str]:
        for name in names:
            if loaded and (group := self.targets.get(name, UNDECLARED).group):
                yield from (n for n in names if n in loaded and self.targets[n].group == group)
            yield name

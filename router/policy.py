"""A compiled route policy: from a class and a conversation's needs to a target."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .bodies import output_asked
from .needs import Needs
from .wire import Json, Question, RequestError
from .wrappers import Wrappers

LONG_DOC = "long_doc"


@dataclass(frozen=True)
class Target:
    context: int | None = None
    images: bool = True
    tools: bool = True
    url: str | None = None
    model: str | None = None
    api_key_env: str | None = None
    command: tuple[str, ...] = ()
    health: str = "/health"

    def refusal(self, needs: Needs) -> str | None:
        if needs.images and not self.images:
            return "it takes no images"
        if needs.tools and not self.tools:
            return "it takes no tools"
        if self.context is not None and needs.tokens > self.context:
            return f"its context of {self.context} tokens is less than the {needs.tokens} estimated"
        return None


@dataclass(frozen=True)
class Row:
    targets: tuple[str, ...]
    min_confidence: float
    only: bool = False


@dataclass(frozen=True)
class Rule:
    """Every condition that is given must hold. A condition holds if any of its values does."""

    label: str
    prefix: tuple[str, ...] = ()
    contains: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    has_field: tuple[str, ...] = ()
    max_tokens_at_most: int | None = None

    def holds(self, text: str, body: Json) -> bool:
        if self.has_field and all(body.get(f) in (None, "", [], {}) for f in self.has_field):
            return False
        if self.prefix and not text.startswith(self.prefix):
            return False
        if self.model and body.get("model") not in self.model:
            return False
        if self.contains and not any(piece in text for piece in self.contains):
            return False
        if self.max_tokens_at_most is None:
            return True
        return (asked := output_asked(body)) is not None and asked <= self.max_tokens_at_most


@dataclass(frozen=True)
class Policy:
    classes: tuple[str, ...]
    """Those that the model chooses among."""
    question: Question | None
    """What a typed-question model is asked in order to classify."""
    rows: Mapping[str, Row]
    default: tuple[str, ...]
    targets: Mapping[str, Target]
    """Every target that the policy names, in order."""
    rules: tuple[Rule, ...]
    gate_chars: int | None
    wrappers: Wrappers
    checks_fit: bool
    """Some target has a limit, so a conversation's needs are worth reading."""
    strict: bool
    """Some row is `only`, so a conversation that a fault left unclassified goes nowhere."""

    def choose(
        self,
        label: str,
        confidence: float,
        candidates: Sequence[str],
        needs: Needs,
        *,
        down: Collection[str] = (),
        steps: list[str] | None = None,
    ) -> str:
        """The first target that will do. Why each was taken or refused is added to `steps`."""
        refused: dict[str, str] = {}
        for name, why in self._preferences(label, confidence, candidates, steps):
            if name in refused:
                continue
            if name not in candidates:
                refusal: str | None = "it is not a candidate"
            elif name in down:
                refusal = "it is down"
            else:
                refusal = self.targets[name].refusal(needs) if name in self.targets else None
            if steps is not None:
                steps.append(f"{name} ({why}): {f'refused, {refusal}' if refusal else 'taken'}")
            if refusal is None:
                return name
            refused[name] = refusal
        reasons = "; ".join(f"{name}: {refusal}" for name, refusal in refused.items())
        kept = f", and {label} may go only to its row" if self.confines(label) else ""
        raise RequestError("no_target", f"no target can take this request{kept} ({reasons})")

    def confines(self, label: str) -> bool:
        return label in self.rows and self.rows[label].only

    def _preferences(
        self, label: str, confidence: float, candidates: Sequence[str], steps: list[str] | None
    ) -> Iterator[tuple[str, str]]:
        if row := self.rows.get(label):
            if row.only or confidence >= row.min_confidence:
                for name in row.targets:
                    yield name, "the class's row"
                if row.only:
                    return
            elif steps is not None:
                steps.append(
                    f"{', '.join(row.targets)} (the class's row): refused, confidence "
                    f"{confidence} is below {row.min_confidence}"
                )
        for name in self.default:
            yield name, "the default"
        for name in candidates:
            yield name, "a candidate"

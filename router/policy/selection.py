"""Chooses a request's target. The proxy and every kind of route call this, so they agree."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from ..apis import ApiName, Endpoint
from ..conversation.needs import Needs
from ..privacy import Secret, why_forbidden
from ..wire import Json, RequestError
from .compiled import Policy, Row
from .fit import UNKNOWN, Capacity, why_too_long, why_unable
from .gate import Decision
from .target import Target

if TYPE_CHECKING:
    from ..apis.translation import Translator

UNDECLARED = Target()
ROW, DEFAULT, CANDIDATE = "the class's row", "the default", "a candidate"


class Cause(Enum):
    SIZE = auto()
    BUDGET = auto()
    API = auto()
    OTHER = auto()


class Refusal(NamedTuple):
    """Why a target cannot take a request."""

    reason: str
    cause: Cause = Cause.OTHER


class NoTarget(RequestError):
    def __init__(self, message: str, refusals: Mapping[str, Refusal]) -> None:
        super().__init__("no_target", message)
        self.causes = {refusal.cause for refusal in refusals.values()}


class TargetHealth:
    """What is known of the targets just now. With no proxy, that is nothing."""

    def cooldown(self, name: str) -> str | None:
        """Why it is in a cooldown, if it is."""
        return None

    def is_full(self, name: str) -> bool:
        return False

    def is_loaded(self, name: str) -> bool:
        return False

    def lacks(self, name: str, feature: str) -> bool:
        """Whether its server has turned out not to have an API or a field."""
        return False

    def capacity(self, name: str) -> Capacity:
        return UNKNOWN


class Constraints(msgspec.Struct):
    """What one request asks of a target, beyond its class."""

    needs: Needs
    candidates: Sequence[str]
    endpoint: Endpoint | None = None
    """The route that it came by. If None it is not proxied, so a target needs no url or API."""
    body: Json = {}
    model: str | None = None
    private: tuple[str, ...] = ()
    """Classes with an `only` row, all of which must allow the target."""
    secrets: frozenset[Secret] = frozenset()
    knows_signers: bool = False
    """Each target will be sent only the signed reasoning that it wrote itself."""
    bound: tuple[str, str] | None = None
    """The one target that may take it, whatever its estimated size, and the reason."""
    prefer: dict[str, str] = {}
    """Targets to try ahead of the policy's, each with the reason."""
    ruled_out: dict[str, Refusal] = {}
    missing_apis: set[tuple[str, ApiName]] = set()
    """The targets and APIs for which this request has found no route."""
    translator: "Translator | None" = None
    """The body as it was read for translation, once some target has needed that."""

    def is_spoken(self, name: str, target: Target, health: TargetHealth, api: ApiName) -> bool:
        missing = (name, api) in self.missing_apis or health.lacks(name, api)
        return api in target.apis and not missing

    def may_need_translation(self, policy: Policy, health: TargetHealth) -> bool:
        if not (self.endpoint and self.endpoint.translatable):
            return False
        api, targets = self.endpoint.api, policy.targets.items()
        return not all(self.is_spoken(name, target, health, api) for name, target in targets)

    def read_for_translation(self) -> "Translator":
        from ..apis.translation import Translator  # slow to import

        assert self.endpoint
        self.translator = self.translator or Translator(self.endpoint, self.body)
        return self.translator


class Choice(NamedTuple):
    target: str
    reason: str
    api: ApiName | None
    """The API to speak to it."""


class Selector:
    """One selection. Afterwards `skipped` and `steps` say what was passed over, and why."""

    def __init__(
        self, policy: Policy, decision: Decision, constraints: Constraints, health: TargetHealth
    ) -> None:
        self._policy, self._decision = policy, decision
        self._constraints, self._health = constraints, health
        self._row: Row | None = policy.rows.get(decision.label)
        self._refusals: dict[str, Refusal] = {}
        self.skipped: dict[str, str] = {}
        self.steps: list[str] = []

    def select(self) -> list[Choice]:
        """The target to use, or several that are all full, to wait for. Raises NoTarget."""
        full: list[Choice] = []
        doubtful: list[tuple[bool, Choice]] = []
        for name, why in self._preferences():
            if full and why != full[0].reason:  # a full target spills over only within its list
                break
            if name in self._refusals or any(name == c.target for _, c in doubtful):
                continue
            target = self._policy.targets.get(name, UNDECLARED)
            api = self._api(name, target)
            if isinstance(api, Refusal):
                self._refuse(name, why, api)
            elif refusal := self._refusal(name, target, api):
                self._refuse(name, why, refusal)
            elif doubt := (cooldown := self._health.cooldown(name)) or self._cramped(name, api):
                doubtful.append((bool(cooldown), Choice(name, why, api)))
                self._skip(name, why, doubt)
            elif self._health.is_full(name):
                full.append(Choice(name, why, api))
                self._skip(name, why, f"it has its max_concurrent of {target.max_concurrent}")
            else:
                return self._take([Choice(name, why, api)], f"{name} ({why}): taken")
        if full:
            return self._take(full, f"{full[0].target}: taken, once it has room")
        if doubtful:
            _, choice = min(doubtful, key=lambda pair: pair[0])
            return self._take([choice], f"{choice.target}: taken, for want of another")
        reasons = "; ".join(f"{name}: {why.reason}" for name, why in self._refusals.items())
        private = self._constraints.private
        kept = f", and {private[0]} may go only to its row" if private else ""
        raise NoTarget(f"no target can take this request{kept} ({reasons})", self._refusals)

    def _preferences(self) -> Iterator[tuple[str, str]]:
        """Each target in order of preference, with the reason."""
        policy, constraints, row = self._policy, self._constraints, self._row
        if constraints.bound:
            yield constraints.bound
            return
        yield from constraints.prefer.items()
        if (scores := self._decision.scores) and (cost_model := policy.cost_model):
            ranking = cost_model.ranking(scores)
            self.steps += [cost_model.explain(name, scores) for name in ranking]
            yield from ((name, "the highest sum left") for name in ranking)
        if row and (objection := not row.only and self._why_not_row(row)):
            self.steps.append(f"{', '.join(row.targets)} ({ROW}): refused, {objection}")
            self.skipped |= {name: objection for name in row.targets if name not in self.skipped}
        elif row:
            yield from ((name, ROW) for name in self._loaded_first(row.targets))
            if row.only:
                return
        yield from ((name, DEFAULT) for name in self._loaded_first(policy.default))
        willing = [
            n for n in constraints.candidates if policy.targets.get(n, UNDECLARED).last_resort
        ]
        willing.sort(
            key=lambda n: (self._is_for_easy_work(n), policy.targets.get(n, UNDECLARED).hosted)
        )
        yield from ((name, CANDIDATE) for name in self._loaded_first(willing))

    def _why_not_row(self, row: Row) -> str | None:
        decision, least = self._decision, self._policy.min_likeness
        if decision.likeness is not None and decision.likeness < least:
            return f"the request is like no class: likeness {decision.likeness} is below {least}"
        if decision.confidence < row.min_confidence:
            return f"confidence {decision.confidence} is below {row.min_confidence}"
        if decision.difficulty is not None and decision.difficulty > row.max_difficulty:
            return f"difficulty {decision.difficulty} is above {row.max_difficulty}"
        return None

    def _is_for_easy_work(self, name: str) -> bool:
        """A server that only rows with a `max_difficulty` name is the weakest fallback.

        A device with no url keeps its place, as in 1bit.
        """
        limits = [row.max_difficulty for row in self._policy.rows.values() if name in row.targets]
        return bool(limits and self._policy.targets[name].url) and max(limits) < 1

    def _loaded_first(self, names: Sequence[str]) -> Iterator[str]:
        """Within a group, which takes turns on one device, the loaded target comes first."""
        targets = self._policy.targets
        for name in names:
            if group := targets.get(name, UNDECLARED).group:
                loaded = filter(self._health.is_loaded, names)
                yield from (other for other in loaded if targets[other].group == group)
            yield name

    def _api(self, name: str, target: Target) -> ApiName | Refusal | None:
        """The client's API if the target speaks it, and else the best to translate to."""
        constraints = self._constraints
        if name not in constraints.candidates:
            return Refusal("it is not a candidate")
        if refusal := constraints.ruled_out.get(name):
            return refusal
        if (endpoint := constraints.endpoint) is None:
            return None
        if not target.url:
            return Refusal("it has no url")

        speaks = partial(constraints.is_spoken, name, target, self._health)
        if speaks(endpoint.api):
            return endpoint.api
        lacking = f'"{endpoint.api}" is not among its apis'
        if not (target.translate and endpoint.translatable):
            return Refusal(lacking, Cause.API)
        from ..apis.translation import translations  # slow to import

        obstacle = None
        for api in filter(speaks, translations(endpoint)):
            if not (obstacle := constraints.read_for_translation().obstacle(api)):
                return api
        return Refusal(f"{lacking}, and {obstacle}" if obstacle else lacking, Cause.API)

    def _refusal(self, name: str, target: Target, api: ApiName | None) -> Refusal | None:
        constraints, needs = self._constraints, self._constraints.needs
        private, secrets, own = constraints.private, constraints.secrets, constraints.knows_signers
        if reason := why_forbidden(self._policy, name, private, secrets, own_reasoning=own):
            return Refusal(reason)
        if (
            target.hosted
            and self._refusals
            and constraints.endpoint
            and constraints.endpoint.counts
        ):
            return Refusal("a conversation is not sent to a hosted target only to be counted")
        if not constraints.bound and (reason := why_unable(target, needs)):
            return Refusal(reason)
        if needs.may_truncate and api in (None, "responses"):
            return None
        capacity, asked = self._health.capacity(name), needs.context if api == "ollama" else None
        reason = capacity.why_it_would_cut(needs, target.model or constraints.model, asked)
        if not (reason or constraints.bound) and (context := asked or target.context):
            reason = why_too_long(context, capacity.at_least(needs))
        return Refusal(reason, Cause.SIZE) if reason else None

    def _cramped(self, name: str, api: ApiName | None) -> str | None:
        """Why a target that may take the request is worse than one with more room."""
        target, needs = self._policy.targets.get(name, UNDECLARED), self._constraints.needs
        if not target.context or (needs.context and api == "ollama"):
            return None
        if (room := target.context - self._health.capacity(name).at_least(needs)) < 0:
            return "it would truncate the conversation"
        output = min(needs.output_tokens, target.max_output or needs.output_tokens)
        if target.reserves_output and output > room:
            return "it has no room for the output asked for"
        return None

    def _refuse(self, name: str, why: str, refusal: Refusal) -> None:
        self._refusals[name] = refusal
        self._skip(name, why, refusal.reason, "refused")

    def _skip(self, name: str, why: str, reason: str, verb: str = "passed over") -> None:
        self.skipped[name] = reason
        self.steps.append(f"{name} ({why}): {verb}, {reason}")

    def _take(self, choices: list[Choice], step: str) -> list[Choice]:
        name, why, _ = choices[0]
        if self._row and name in self._constraints.prefer:
            for other in self._row.targets:
                self.skipped.setdefault(other, f"{name} comes first: {why}")
        self.skipped.pop(name, None)
        self.steps.append(step)
        return choices

"""One request on its way to a target: what has been read of it, and what has been decided.

A route and a proxied request take the same steps: `constrain`, then `decide`, then `select`.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...router.apis import TRANSLATED, Basis, Endpoint
from ...router.conversation.needs import Needs
from ...router.policy.compiled import Policy
from ...router.policy.gate import UNKNOWN, Decision, excerpt
from ...router.policy.selection import (
    Cause,
    Choice,
    Constraints,
    NoTarget,
    Refusal,
    Selector,
    TargetHealth,
)
from ...router.policy.syntax import suggest
from ...router.privacy import Mask, why_forbidden
from ...router.reading import Reading
from ...router.wire import RequestError
from .affinity import ConversationMemory

AUTO = "auto"
NAMED = Decision(UNKNOWN, 0.0, "named")
KINDS_OF_ANSWER = ("code", "prose", "short", "long_doc")
SCANNED_CHARS = 1 << 14
ID_DIGITS = 12
LOG_MASK_KEY = os.urandom(32)
UNKNOWN_ID = Refusal("it is hosted, and the request names an id that may be private")


@dataclass(slots=True)
class Context:
    policy: Policy
    candidates: Sequence[str] = ()
    proxied: bool = True
    """It is routed as the proxy would send it: by its `model`, and to a url that has its API."""
    key: str | None = None
    """The name of the client's key, unless that is the main one."""
    memory: ConversationMemory = field(default_factory=ConversationMemory)
    decision: Decision = NAMED
    escalated: str | None = None
    reading: Reading = field(init=False)
    constraints: Constraints = field(init=False)
    selector: Selector = field(init=False)

    def constrain(self) -> Decision | None:
        """Works out what ties it to a target. Returns the decision if it needs no classifying."""
        policy, reading, memory = self.policy, self.reading, self.memory
        endpoint = reading.endpoint
        if self.key and (memory.has_unknown_id or memory.owners - {self.key}):
            raise RequestError("not_found", "this key has no response or conversation with that id")
        remembered = [label for label in memory.private if policy.confines(label)]
        constraints = self.constraints = Constraints(
            Needs() if endpoint.counts else reading.needs,
            self.candidates,
            endpoint if self.proxied else None,
            reading.body,
            reading.model,
            tuple(dict.fromkeys([*reading.private, *remembered])),
            reading.facts.findings.secrets,
            all(s in memory.signers or s == TRANSLATED for s in reading.facts.signatures),
            self._bound() if self.proxied else None,
        )
        if policy.strict and (memory.has_unknown_id or len(remembered) < len(memory.private)):
            hosted = (name for name, target in policy.targets.items() if target.hosted)
            constraints.ruled_out |= dict.fromkeys(hosted, UNKNOWN_ID)

        if constraints.private:
            return Decision(constraints.private[0], 1.0, "rule" if reading.private else "stored")
        if endpoint.basis is Basis.CLASS and (policy.strict or not constraints.bound):
            return None
        issuer = memory.issuer
        return Decision(issuer.label, issuer.confidence, "stored") if issuer else NAMED

    def decide(self, decision: Decision) -> None:
        """Takes the class, and with it the targets to prefer."""
        self.decision = decision
        policy, constraints, memory = self.policy, self.constraints, self.memory
        if policy.confines(decision.label) and decision.label not in constraints.private:
            constraints.private += (decision.label,)
        if constraints.bound and self.reading.endpoint.basis is Basis.CLASS:
            name, private, secrets = constraints.bound[0], constraints.private, constraints.secrets
            if why_forbidden(policy, name, private, secrets, own_reasoning=True):
                constraints.bound = None  # privacy comes first, so its class routes it
        if self.reading.stuck:
            self.escalate(self.reading.stuck)
        if memory.caller:
            constraints.prefer.setdefault(memory.caller.target, "it made the tool call")
        if memory.signers:
            newest = next(reversed(memory.signers.values()))
            constraints.prefer.setdefault(newest.target, "it signed the conversation's reasoning")

    @property
    def escalate_to(self) -> tuple[str, ...]:
        row = self.policy.rows.get(self.decision.label)
        return row.escalate_to if row and not self.constraints.bound else ()

    def escalate(self, why: str) -> None:
        if self.escalate_to:
            first = dict.fromkeys(self.escalate_to, f"escalated: {why}")
            self.constraints.prefer = first | self.constraints.prefer | first
            self.escalated = why

    @property
    def is_classified(self) -> bool:
        return self.decision.source not in ("named", "stored")

    @property
    def lasting_private(self) -> tuple[str, ...]:
        """The `only` classes that hold for the rest of the conversation.

        A built-in class describes one turn's answer, and says nothing of what the history holds.
        """
        if self.reading.facts.findings.markers or not (private := self.constraints.private):
            return self.constraints.private
        lasting = self.memory.private
        return tuple(label for label in private if label in lasting or label not in KINDS_OF_ANSWER)

    def new_private_marks(self) -> list[bytes]:
        """The keys by which its later turns will be known as private, unless they already are."""
        keys = self.reading.keys
        if not self.lasting_private:
            return []
        # The model read one turn, so the turns up to that one are what is private.
        by_model = self.decision.source in ("model", "cache")
        marks = keys.sessions + keys.prefixes[:1] * by_model
        is_news = set(self.lasting_private) != set(self.memory.private)
        return marks if is_news else [mark for mark in marks if mark not in self.memory.marked]

    def conversation_id(self) -> str | None:
        keys, earlier = self.reading.keys, self.memory.issuer or self.memory.last
        if earlier and earlier.conversation and not keys.sessions:
            return earlier.conversation
        return next((key.hex()[:ID_DIGITS] for key in keys.sessions + keys.prefixes), None)

    def select(self, health: TargetHealth) -> list[Choice]:
        self.selector = Selector(self.policy, self.decision, self.constraints, health)
        return self.selector.select()

    def _bound(self) -> tuple[str, str] | None:
        policy, reading, issuer = self.policy, self.reading, self.memory.issuer
        model = (reading.model or AUTO).removesuffix(":latest")  # Ollama's clients add that tag
        named = policy.names.get(reading.model or "") or policy.names.get(model)
        if issuer and issuer.target in self.candidates and issuer.target in policy.targets:
            return issuer.target, "it stores what the request names"
        if named and named in self.candidates and policy.targets[named].url:
            return named, "the request names it"
        if reading.endpoint.basis is Basis.MODEL:
            return self._with_model(reading.endpoint, model), "it has the model"
        return None

    def _with_model(self, endpoint: Endpoint, model: str) -> str:
        """The target whose own `model` it is. For `auto`, always the same target."""
        targets = self.policy.targets
        reachable = [name for name in self.candidates if name in targets and targets[name].url]
        able = [name for name in reachable if endpoint.api in targets[name].apis]
        if not able and endpoint.path == "/api/show":  # Turnout itself can describe these
            able = [name for name in reachable if targets[name].translate]
        if not able:
            refusal = Refusal(f'no target has "{endpoint.api}" in its apis', Cause.API)
            raise NoTarget(refusal.reason, {"": refusal})
        willing = [
            name for name in able if targets[name].last_resort or name in self.policy.default
        ]
        if model == AUTO and willing:  # one that lists the API beats one that is assumed to have it
            return min(willing, key=lambda name: not targets[name].lists_apis)
        for name in able:
            if (targets[name].model or "").removesuffix(":latest") == model:
                return name
        hint = suggest(model[:100], able)
        raise RequestError("model_not_found", f'no target is called "{model[:100]}"; {hint}')


def masked_excerpt(policy: Policy, text: str) -> str:
    """A user's text as a log or a page may show it. The placeholders last for this process."""
    if len(text) > 2 * SCANNED_CHARS:
        text = f"{text[:SCANNED_CHARS]}\n{text[-SCANNED_CHARS:]}"
    return excerpt(Mask(LOG_MASK_KEY, policy.scanner.scan_text(text).secrets).text(text))

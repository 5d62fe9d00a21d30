"""All that is learnt from a request with no model. The work is linear in its size."""

from collections.abc import Sequence
from functools import partial

import msgspec

from .apis import APIS, ApiName, Basis, Endpoint, conversation_endpoint, detect_api
from .conversation.affinity_keys import AffinityKeys, read_affinity_keys
from .conversation.needs import Needs, read_needs
from .conversation.opening import Opening, read_text
from .escalation import why_stuck
from .facts import Facts, study
from .gist import Gist, read_gist
from .history import Study
from .policy.compiled import Policy
from .policy.gate import Decision, decide_early
from .privacy import Findings, private_classes
from .wire import Json, encode

Headers = Sequence[tuple[str, str]]
"""Those that a target may get, with their names in lower case."""

BARE_TEXT = conversation_endpoint("chat", {})


class Reading(msgspec.Struct):
    endpoint: Endpoint
    body: Json
    opening: Opening
    needs: Needs
    facts: Facts = Facts()
    keys: AffinityKeys = msgspec.field(default_factory=AffinityKeys)
    decision: Decision | None = None
    """The class, unless it takes a model or the request is no conversation."""
    private: tuple[str, ...] = ()
    """The class of each rule that holds and has an `only` row."""
    quotes: list[bytes] = []
    """Keys that show whether it goes on from the summary of a private conversation."""
    stuck: str | None = None
    """Why the conversation seems stuck, if it does and some row would escalate it."""
    gist: Gist | None = None

    @property
    def model(self) -> str | None:
        """`name` is the older word of Ollama's clients."""
        body = self.body
        model = body.get("model") or (self.endpoint.api == "ollama" and body.get("name"))
        return model if isinstance(model, str) else None


def studier(policy: Policy, api: ApiName) -> Study:
    return partial(study, APIS[api], policy.scanner if policy.scans else None)


def read_body(
    policy: Policy,
    endpoint: Endpoint,
    body: Json,
    facts: Facts,
    headers: Headers = (),
    earlier: Gist | None = None,
) -> Reading:
    if headers and policy.scanner.markers:  # a secret in a header is meant for its target
        found = policy.scanner.scan_text("\n".join([f"{name}: {value}" for name, value in headers]))
        facts += Facts(Findings(markers=found.markers))
    if endpoint.basis is not Basis.CLASS:
        return _decided(policy, Reading(endpoint, body, Opening(), Needs(), facts), None)
    conversation = APIS[endpoint.api].conversation(body)
    gist = read_gist(policy, conversation, earlier)
    reading = Reading(
        endpoint,
        body,
        gist.opening,
        read_needs(conversation, facts.content),
        facts,
        read_affinity_keys(conversation, gist.prefixes, facts.references, headers),
        quotes=gist.quotes,
        gist=gist,
        stuck=why_stuck(conversation) if policy.escalates else None,
    )
    return _decided(policy, reading, conversation)


def read(
    policy: Policy,
    subject: str | Json,
    *,
    api: ApiName | None = None,
    data: bytes | None = None,
    headers: Headers = (),
    with_needs: bool = False,
) -> Reading:
    """`subject` is a bare text or a request body. `data` is the body as it was sent, if known."""
    with_needs |= policy.checks_fit
    if isinstance(subject, str):
        opening = read_text(subject, policy.wrappers, policy.reads_latest)
        needs = read_needs({"prompt": subject}) if with_needs else Needs()
        facts = Facts(policy.scanner.scan_text(subject) if policy.scans else Findings())
        endpoint = conversation_endpoint(api, {"messages": []}) if api else BARE_TEXT
        reading = Reading(endpoint, {}, opening, needs, facts)
        return _decided(policy, reading, {"state": subject})
    endpoint = conversation_endpoint(api or detect_api(subject), subject)
    facts = Facts()
    if with_needs or policy.scans or policy.has_urls:
        facts = studier(policy, endpoint.api)(data or encode(subject), subject)
    return read_body(policy, endpoint, subject, facts, headers)


def _decided(policy: Policy, reading: Reading, conversation: Json | None) -> Reading:
    if policy.strict:
        text, findings = reading.opening.text or "", reading.facts.findings
        reading.private = private_classes(policy, findings, text, conversation or reading.body)
    if reading.private:
        reading.decision = Decision(reading.private[0], 1.0, "rule")
    elif conversation is not None:
        reading.decision = decide_early(policy, reading.opening, conversation)
    return reading

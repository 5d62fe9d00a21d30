"""Works out from a proxied request what it is, and what ties it to a target."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ...router.apis.endpoints import Basis, Endpoint
from ...router.cache import digest
from ...router.conversation.affinity_keys import AffinityKeys, read_affinity_keys
from ...router.conversation.needs import Needs
from ...router.conversation.opening import Opening
from ...router.policy.compiled import Policy
from ...router.policy.gate import UNKNOWN, Decision, decide_privately
from ...router.policy.syntax import suggest
from ...router.reading import Reading, read
from ...router.wire import Json, decode, invalid
from .replies import HttpError

UNCLASSIFIED = Decision(UNKNOWN, 0.0, "cache")
AUTO = "auto"


class Parsed(msgspec.Struct):
    """All that is needed of a body, so that the decoded one need not be kept."""

    reading: Reading
    ties: AffinityKeys
    model: str | None
    streamed: bool


def parse(policy: Policy, endpoint: Endpoint, raw: bytes | None, about: str | None) -> Parsed:
    """`about` is the id in the path. This changes nothing, so any thread may run it."""
    body: Any = {} if raw is None else decode(raw)
    if not isinstance(body, dict):
        raise invalid("the body must be a JSON object")
    if endpoint.basis is Basis.CLASS:
        reading = read(policy, body, with_needs=endpoint.counts)
        ties = read_affinity_keys(body, raw or b"")
    else:
        reading = Reading(Opening(), Needs(), decide_privately(policy, body) or UNCLASSIFIED)
        ties = AffinityKeys(stored=[digest(about)] if about else [])
    return Parsed(reading, ties, _model(endpoint, body), bool(body.get("stream", endpoint.streams)))


def named_target(policy: Policy, model: str | None) -> str | None:
    """Ollama's clients add a tag to a name that has none."""
    return policy.names.get(model or "") or policy.names.get((model or "").removesuffix(":latest"))


def target_by_model(
    policy: Policy, endpoint: Endpoint, model: str | None, candidates: Sequence[str]
) -> str:
    """By a target's name, alias or `model`. With none given, always the same one."""
    if (name := named_target(policy, model)) and name in candidates:
        return name
    able = [name for name in candidates if endpoint.api in policy.targets[name].apis]
    if not able:
        raise no_api(endpoint)
    plain = (model or AUTO).removesuffix(":latest")
    if plain == AUTO:
        willing = [n for n in able if policy.targets[n].last_resort or n in policy.default]
        if willing:  # one that lists the API beats one that is only assumed to have it
            return min(willing, key=lambda name: not policy.targets[name].lists_apis)
    for name in able:
        if (policy.targets[name].model or "").removesuffix(":latest") == plain:
            return name
    hint = suggest(plain[:100], able)
    raise HttpError(404, "model_not_found", f'no target is called "{plain[:100]}"; {hint}')


def no_api(endpoint: Endpoint) -> HttpError:
    return HttpError(
        400,
        "unsupported",
        f'no target has "{endpoint.api}" in its apis, and Turnout does not translate '
        f"{endpoint.path} to another API",
    )


def _model(endpoint: Endpoint, body: Json) -> str | None:
    """`name` is the older word of Ollama's clients."""
    model = body.get("model") or (body.get("name") if endpoint.api == "ollama" else None)
    return model if isinstance(model, str) else None

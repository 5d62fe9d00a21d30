"""Turns the models that were found into a policy. There is no I/O here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ....router.policy.target import is_hosted
from ....router.wire import LONG_DOC, Json
from .model import ServedModel
from .prices import as_json
from .servers import FoundServer

CODER = re.compile(r"(?<!en)(?<!de)code|devstral", re.IGNORECASE)
NO_ASSISTANT = re.compile(r"\bbase\b|guard|shield|\bocr\b", re.IGNORECASE)
LIGHT = re.compile(r"\b(?:mini|nano|micro|lite|flash|haiku|small)\b", re.IGNORECASE)

UNKNOWN_SIZE = 6e9
"""For a row, a model of unknown size beats the tiny ones, and loses to those of 7B and up."""
HOSTED_SIZE, LIGHT_HOSTED_SIZE = 300e9, 10e9
"""For escalation, what a hosted model of unknown size is taken to match."""
SMALLEST_USEFUL = 1e9
OUTWEIGHS = 5
"""A model this many times as large beats one that was made for the job."""
CLEARLY_LARGER, CLEARLY_DEARER = 2, 1.5


@dataclass(eq=False)
class PlannedTarget:
    """One model, on one server or on several that serve it alike."""

    name: str
    model: ServedModel
    api_key_env: str | None
    urls: list[str] = field(default_factory=list)

    @property
    def size(self) -> float:
        """To two digits, since servers round it differently."""
        return float(f"{self.model.parameters or UNKNOWN_SIZE:.2g}")

    @property
    def price(self) -> float:
        return self.model.price.blended if self.model.price else 0.0

    @property
    def is_paid(self) -> bool:
        return self.price > 0 if self.model.price else self.model.hosted

    @property
    def is_assistant(self) -> bool:
        return self.model.generates_text and not NO_ASSISTANT.search(self.model.name)

    @property
    def is_coder(self) -> bool:
        return bool(CODER.search(self.model.name))


class PlannedRow(NamedTuple):
    target: PlannedTarget
    why: str
    escalate_to: PlannedTarget | None = None


def plan_targets(servers: Iterable[FoundServer]) -> list[PlannedTarget]:
    """The most capable comes first, since targets stand in for one another in their order."""
    found: dict[object, PlannedTarget] = {}
    for server in servers:
        url, key_env = server.location
        for model in server.models:
            identity = (model, server.program, key_env, model.hosted and url)
            if identity not in found:
                taken = {"auto", *(target.name for target in found.values())}
                name = next(name for name in _names_for(model.name) if name not in taken)
                found[identity] = PlannedTarget(name, model, key_env)
            found[identity].urls.append(url)
    return sorted(found.values(), key=_capability, reverse=True)


def _names_for(model: str) -> Iterator[str]:
    last = re.split(r"[/\\]", model.rstrip("/"))[-1].lower()
    name = re.sub(r"[^\w.]+", "-", re.sub(r":latest$|\.gguf$", "", last)).strip("-")[:48] or "model"
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def _capability(target: PlannedTarget) -> tuple[float, ...]:
    """Size is the one measure that servers give. A hosted model has to be larger to win."""
    model = target.model
    tiebreakers = not LIGHT.search(model.name), target.price, model.tools is not False
    return target.is_assistant, target.size, not model.hosted, *tiebreakers, model.context or 0


def plan_rows(ranked: Sequence[PlannedTarget]) -> dict[str, PlannedRow]:
    """A row for each class. The target for `prose` is also the default."""
    # Every client's API can be translated to chat completions, and not to any other API.
    usable = (
        [t for t in ranked if t.is_assistant and "chat" in t.model.apis]
        or [t for t in ranked if t.is_assistant]
        or [t for t in ranked if t.model.generates_text]
    )
    capable = [t for t in usable if not t.model.is_tiny or t.size == usable[0].size]
    prose = _best(capable, "general model", [t for t in capable if not t.is_coder])
    coders = [t for t in capable if t.is_coder]
    code = PlannedRow(prose.target, "no capable model is named as a coder, so the default")
    rows = {
        "code": _best(capable, "coder", coders) if coders else code,
        "prose": prose,
        "short": _smallest(usable, prose.target),
        LONG_DOC: _longest([prose.target, *capable]),
    }
    return {
        label: row._replace(escalate_to=_stronger(row.target, usable))
        for label, row in rows.items()
    }


def _best(capable: list[PlannedTarget], kind: str, suited: list[PlannedTarget]) -> PlannedRow:
    """The best of the `suited` models, unless there is none or another is far larger."""
    if not suited:
        return PlannedRow(capable[0], f"no {kind} is capable enough, so the largest model")
    best = suited[0]
    if not best.model.parameters:
        # Price is all that orders these, and the dearest is better kept for escalation.
        peers = [t for t in suited if t.price and not t.model.parameters] if best.price else []
        if len(peers) > 2:
            return PlannedRow(peers[(len(peers) - 1) // 2], f"the {kind} of middle price")
        return PlannedRow(best, f"a guess at the best {kind}, since its size is not reported")
    for other in capable:
        is_nearer = best.model.hosted or not other.model.hosted
        if is_nearer and other.model.parameters and other.size >= OUTWEIGHS * best.size:
            return PlannedRow(other, f"far larger ({other.model.size}) than any {kind}")
    return PlannedRow(best, f"the largest {kind} ({best.model.size})")


def _smallest(usable: list[PlannedTarget], default: PlannedTarget) -> PlannedRow:
    general = [t for t in usable if not t.is_coder and (default.is_paid or not t.is_paid)]
    if smaller := [t for t in general if t.model.parameters and t.size < default.size]:
        useful = [t for t in smaller if t.size >= SMALLEST_USEFUL] or smaller[:1]
        best = min(useful, key=lambda target: target.size)
        return PlannedRow(best, f"a small model ({best.model.size}), for easy requests only")
    if cheaper := [t for t in general if 0 < t.price * CLEARLY_DEARER <= default.price]:
        return PlannedRow(cheaper[-1], "a cheaper model, for easy requests only")
    return PlannedRow(default, "no general model is known to be smaller than the default")


def _longest(capable: list[PlannedTarget]) -> PlannedRow:
    best = max(capable, key=lambda target: target.model.context or 0)
    if not best.model.context:
        return PlannedRow(best, "no server reports a context, so the default")
    return PlannedRow(best, f"the longest context of a capable model ({best.model.context:,})")


def _stronger(own: PlannedTarget, usable: list[PlannedTarget]) -> PlannedTarget | None:
    """The strongest target that is clearly stronger than a row's own. A free one is preferred."""

    def is_stronger(other: PlannedTarget) -> bool:
        if other.model.is_tiny and not own.model.is_tiny:
            return False
        if other.model.tools is False and own.model.tools:
            return False
        if own.price and other.price and not (own.model.parameters and other.model.parameters):
            return other.price >= CLEARLY_DEARER * own.price
        return 0 < CLEARLY_LARGER * _strength(own) <= _strength(other)

    stronger = filter(is_stronger, usable)
    return max(stronger, default=None, key=lambda t: (_is_free_and_able(t), _strength(t), t.price))


def _is_free_and_able(target: PlannedTarget) -> bool:
    return not (target.is_paid or target.model.is_tiny)


def _strength(target: PlannedTarget) -> float:
    """In parameters, or 0 if nothing is known."""
    if target.model.parameters or not target.model.hosted:
        return target.model.parameters or 0
    return LIGHT_HOSTED_SIZE if LIGHT.search(target.model.name) else HOSTED_SIZE


def policy(ranked: Sequence[PlannedTarget], rows: dict[str, PlannedRow], built_in: Json) -> Json:
    """The policy file. Its threshold and rules are those of the `built_in` policy."""
    taken = {"auto", *(target.name for target in ranked)}
    targets = {}
    for target in ranked:
        aliases = [name for name in target.model.names if name not in taken and _is_a_name(name)]
        taken.update(aliases)
        targets[target.name] = _target(target, aliases, rows["short"].target)
    return {
        "version": built_in["version"],
        "why": "Written by `turnout init` from what the servers reported. Edit it freely.",
        "min_confidence": built_in["min_confidence"],
        "long_requests": "read",
        "reads": "latest",
        "default": rows["prose"].target.name,
        "classes": {
            label: _given(device=own.name, escalate_to=stronger and stronger.name, why=why)
            for label, (own, why, stronger) in rows.items()
        },
        "rules": built_in["rules"],
        "targets": targets,
    }


def _is_a_name(text: str) -> bool:
    return bool(text) and text.isprintable() and text == text.strip()


def _target(target: PlannedTarget, aliases: list[str], smallest_used: PlannedTarget) -> Json:
    model = target.model
    unfit = not target.is_assistant and (model.generates_text or "ollama" in model.apis)
    too_small = target.is_assistant and model.is_tiny and target.size < smallest_used.size
    return _given(
        url=target.urls if target.urls[1:] else target.urls[0],
        model=model.name,
        aliases=aliases or None,
        api_key_env=target.api_key_env,
        hosted=True if model.hosted and not is_hosted(target.urls[0]) else None,
        apis=model.apis,
        context=model.context if model.context and model.context > 0 else None,
        max_output=model.max_output,
        reserves_output=None if model.reserves_output else False,
        tools=model.tools,
        images=model.images,
        price=model.price and as_json(model.price),
        last_resort=False if model.hosted or target.is_paid or unfit or too_small else None,
        note=model.note,
    )


def _given(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}

"""From what the servers offer to a policy. There is no I/O here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import msgspec

from ....router.policy.target import is_hosted
from ....router.wire import LONG_DOC, Json
from .offer import Offer
from .servers import Server

CODER = re.compile(r"(?<!en)(?<!de)code|devstral", re.IGNORECASE)
NO_ASSISTANT = re.compile(r"\bbase\b|guard|shield|\bocr\b", re.IGNORECASE)
UNTOLD_SIZE = 6e9
"""A model of unknown size is taken to beat the small ones, and to lose to 7B and up."""


@dataclass
class Backend:
    """A target to be: one model, on one server or on several that offer it alike."""

    name: str
    offer: Offer
    program: str
    api_key_env: str | None
    hosted: bool
    urls: list[str] = field(default_factory=list)

    @property
    def size(self) -> float:
        """To two digits, since servers round it differently."""
        return float(f"{self.offer.parameters or UNTOLD_SIZE:.2g}")

    @property
    def assists(self) -> bool:
        return self.offer.converses and not NO_ASSISTANT.search(self.offer.model)


class Choice(NamedTuple):
    backend: Backend
    why: str


def backends(servers: Iterable[Server]) -> list[Backend]:
    """The most capable first, which is the order that they stand in for one another."""
    found: dict[object, Backend] = {}
    for server in servers:
        url, key_env = server.site
        for offer in server.offers:
            hosted = offer.relayed or is_hosted(url)
            likeness = (offer, server.program, key_env, hosted and url)
            if likeness not in found:
                taken = {"auto", *(backend.name for backend in found.values())}
                name = next(name for name in _names_for(offer.model) if name not in taken)
                found[likeness] = Backend(name, offer, server.program, key_env, hosted)
            found[likeness].urls.append(url)
    return sorted(found.values(), key=_capability, reverse=True)


def _names_for(model: str) -> Iterator[str]:
    last = re.split(r"[/\\]", model.rstrip("/"))[-1].lower()
    name = re.sub(r"[^\w.]+", "-", re.sub(r":latest$|\.gguf$", "", last)).strip("-")[:48] or "model"
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def _capability(backend: Backend) -> tuple[bool, float, bool, bool, int]:
    """Size is the one measure that servers give. A hosted model has to be larger to win."""
    tools, context = backend.offer.tools is not False, backend.offer.context or 0
    return backend.assists, backend.size, not backend.hosted, tools, context


def choose(ranked: Sequence[Backend]) -> dict[str, Choice]:
    """A backend for each class. The one for `prose` is the default."""
    able = [b for b in ranked if b.assists] or [b for b in ranked if b.offer.converses]
    coders = [backend for backend in able if CODER.search(backend.offer.model)]
    general = [backend for backend in able if backend not in coders] or able
    kind = "general model" if coders and general is not able else "model"
    best = general[0]
    if len(general) == 1:
        default = Choice(best, f"the only {kind}")
    elif best.offer.parameters:
        default = Choice(best, f"the most capable {kind}, by size ({size_of(best.offer)})")
    else:
        default = Choice(best, "a guess at the most capable: its size is not told")

    code = Choice(best, "no model is named as a coder, so the default")
    if coders:
        code = Choice(coders[0], "the most capable coder" if coders[1:] else "a coder, by its name")

    short = Choice(best, f"no {kind} is known to be smaller than the default")
    smaller = [b for b in general if b.offer.parameters and b.size < best.size]
    if smaller := [backend for backend in smaller if best.hosted or not backend.hosted]:
        smallest = min(smaller, key=lambda backend: backend.size)
        short = Choice(smallest, f"the smallest {kind} ({size_of(smallest.offer)})")

    longest = max([*general, *coders], key=lambda backend: backend.offer.context or 0)
    long_doc = Choice(best, "no server gives a model's context, so the default")
    if longest.offer.context:
        long_doc = Choice(longest, f"the longest context ({longest.offer.context:,} tokens)")
    return {"code": code, "prose": default, "short": short, LONG_DOC: long_doc}


def size_of(offer: Offer) -> str:
    if not offer.parameters:
        return "?"
    scale, unit = (1e9, "B") if offer.parameters >= 1e9 else (1e6, "M")
    return f"{float(f'{offer.parameters / scale:.3g}'):g}{unit}"


def policy(ranked: Sequence[Backend], choices: dict[str, Choice], built_in: Json) -> Json:
    """The threshold and rules are those of the `built_in` policy."""
    taken = {"auto", *(backend.name for backend in ranked)}
    targets = {}
    for backend in ranked:
        aliases = [name for name in backend.offer.names if name not in taken and _is_a_name(name)]
        taken.update(aliases)
        targets[backend.name] = _target(backend, aliases)
    return {
        "version": built_in["version"],
        "why": "Written by `turnout init` from what the servers offered. Edit it freely.",
        "min_confidence": built_in["min_confidence"],
        "long_requests": "read",
        "reads": "latest",
        "default": choices["prose"].backend.name,
        "classes": {
            label: {"device": backend.name, "why": why} for label, (backend, why) in choices.items()
        },
        "rules": built_in["rules"],
        "targets": targets,
    }


def _is_a_name(text: str) -> bool:
    return bool(text) and text.isprintable() and text == text.strip()


def _target(backend: Backend, aliases: list[str]) -> Json:
    offer = backend.offer
    unfit = not backend.assists and (offer.converses or "ollama" in offer.apis)
    fields = {
        "url": backend.urls if backend.urls[1:] else backend.urls[0],
        "model": offer.model,
        "aliases": aliases or None,
        "api_key_env": backend.api_key_env,
        "apis": offer.apis,
        "context": offer.context if offer.context and offer.context > 0 else None,
        "reserves_output": None if offer.reserves_output else False,
        "tools": offer.tools,
        "images": offer.images,
        "price": msgspec.to_builtins(offer.price),
        "last_resort": False if backend.hosted or unfit else None,
        "note": offer.note,
    }
    return {key: value for key, value in fields.items() if value is not None}

"""Where a policy's targets disagree with the servers as they are now."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ....router.policy.target import APIS, Target
from .offer import TEXT_APIS, Offer
from .servers import Server, Site, survey

CUTS_SILENTLY = ("Ollama", "LM Studio")


class Checkup(NamedTuple):
    """Of one of a target's addresses."""

    target: str
    state: str
    problems: list[str]


async def check(targets: Mapping[str, Target]) -> list[Checkup]:
    places = [
        (name, target, Site(url, target.api_key_env))
        for name, target in targets.items()
        for url in target.urls
    ]
    models = defaultdict[Site, set[str | None]](set)
    for _, target, site in places:
        models[site].add(target.model)
    found = await survey(
        models, lambda site, offer: None in models[site] or not models[site].isdisjoint(offer.names)
    )
    servers = {server.site: server for server in found}
    return [_examine(name, target, servers[site]) for name, target, site in places]


def _examine(name: str, target: Target, server: Server) -> Checkup:
    if server.problem and target.command:
        unsized = target.context is None and not set(TEXT_APIS).isdisjoint(target.apis)
        state = f"not checked: {server.site} is started on demand"
        return Checkup(name, state, ['"context" is missing; see its command'] * unsized)
    if server.problem:
        return Checkup(name, f"no answer from {server.site}", [server.problem])
    place = f"{server.program} at {server.site}"
    named = [offer for offer in server.offers if target.model in offer.names]
    problems = []
    if not named and len(server.offers) == 1 and server.program == "llama-server":
        named = list(server.offers)  # it ignores the name
    elif target.model is None:
        missing = '"model" is missing, so the server gets whatever name the client sends'
        problems.append(f"{missing}; {server.what_it_has()}")
        chatting = [offer for offer in server.offers if offer.converses]
        named = sorted(chatting, key=lambda offer: offer.context or math.inf)  # the shortest binds
    elif not named:
        problems.append(f'the server has no model "{target.model}"; {server.what_it_has()}')
    if not named:
        return Checkup(name, place, problems)
    offer = named[0]
    context = f"context {offer.context:,}" if offer.context else "context not told"
    problems += _problems(target, offer, server.program)
    return Checkup(name, f"{offer.model} on {place}, {context}", problems)


def _problems(target: Target, offer: Offer, program: str) -> Iterator[str]:
    if not offer.apis:
        yield offer.note or "the model is not one for text"
        return
    if not offer.converses:
        return
    fate = "silently cut" if program in CUTS_SILENTLY else "refused"
    remedy = f'so longer conversations are {fate}. Set "context": {offer.context}'
    if target.context is None and offer.context:
        yield f'"context" is missing, {remedy}'
    elif target.context is None:
        yield '"context" is missing, and the server does not tell it; see its settings'
    elif offer.context and target.context > offer.context and not offer.assumed:
        yield f'"context" is too large: {target.context} is more than it serves, {remedy}'
    elif offer.context and target.context > offer.context:
        yield f'"context" may be too large: {offer.note}'
    for key in ("tools", "images"):
        if getattr(target, key) and getattr(offer, key) is False:
            yield f'the model takes no {key}. Set "{key}": false'
    if target.apis != APIS and (lacking := [api for api in target.apis if api not in offer.apis]):
        yield f'"apis" has {", ".join(lacking)}, which the server does not offer for this model'

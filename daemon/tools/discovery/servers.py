"""Asks servers, all at once, which program each is and what it offers."""

import asyncio
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

import aiohttp

from ....router.policy.target import without_secrets
from . import listing, llama_server, lm_studio, ollama, vllm
from .offer import Offer
from .probe import Probe, Unusable

NAMES_SHOWN = 8


class Site(NamedTuple):
    url: str
    api_key_env: str | None = None

    def __str__(self) -> str:
        return without_secrets(self.url)


class Server(NamedTuple):
    site: Site
    program: str = ""
    offers: tuple[Offer, ...] = ()
    problem: str | None = None
    """Why nothing was learnt."""

    def what_it_has(self) -> str:
        names = [offer.model for offer in self.offers]
        more = f" and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else ""
        return f"it has {', '.join(names[:NAMES_SHOWN]) or 'no models'}{more}"


Wanted = Callable[[Site, Offer], bool]
"""It goes by an offer's names. A model that is not wanted is listed, but never loaded or tried."""


async def survey(sites: Iterable[Site], wanted: Wanted) -> list[Server]:
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        return await asyncio.gather(*(_server(session, each, wanted) for each in sites))


async def _server(session: aiohttp.ClientSession, site: Site, wanted: Wanted) -> Server:
    try:
        probe = Probe(session, site.url, _key(site.api_key_env))
        program, offers = await _offers(probe, lambda offer: wanted(site, offer))
    except Unusable as error:
        return Server(site, problem=str(error))
    return Server(site, program, tuple(offers))


def _key(variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key or not key.isprintable():
        raise Unusable(f"the variable {variable} holds no key")
    return key


async def _offers(probe: Probe, wanted: Callable[[Offer], bool]) -> tuple[str, list[Offer]]:
    answer = await probe.ask("/v1/models")
    if answer.status in (401, 503):
        raise Unusable(answer.complaint())
    page = listing.read_listing(answer)
    listed = page or []
    if any(entry.owned_by == "turnout" for entry in listed):
        raise Unusable("that is Turnout itself; name the LLM servers behind it")
    if vllm.recognise(listed):
        return "vLLM", await vllm.offers(probe, listed, wanted)
    if await ollama.recognise(probe):
        return "Ollama", await ollama.offers(probe, wanted)
    if await llama_server.recognise(probe, listed):
        return "llama-server", await llama_server.offers(probe, listed)
    if (models := await lm_studio.models(probe)) is not None:
        return "LM Studio", await lm_studio.offers(probe, models)
    if page is None:
        raise Unusable(answer.complaint())
    return "an OpenAI-style server", await listing.offers(probe, listed)

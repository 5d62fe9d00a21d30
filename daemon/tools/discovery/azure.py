"""An Azure OpenAI deployment. It has no list of models: its URL names the one that it serves."""

import re
from urllib.parse import parse_qs, unquote, urlsplit

from ...targets.failures import Failure
from .listing import ListEntry
from .model import ServedModel
from .probe import Probe

DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)")


def deployment_in(url: str) -> str | None:
    found = DEPLOYMENT.search(urlsplit(url).path)
    return unquote(found[1]) if found else None


async def models(probe: Probe, url: str, deployment: str) -> list[ServedModel]:
    if "api-version" not in parse_qs(urlsplit(url).query):
        raise Failure("an Azure deployment's URL needs its query, as in ?api-version=2024-10-21")
    reply = await probe.ask("/v1/chat/completions", {})
    if reply.status not in (400, 422, 429):  # a deployment that exists refuses an empty request
        raise reply.failure()
    entry = ListEntry(deployment)
    return [entry.model(entry.apis(("chat",)))]

"""The names that a client may give as `model`, listed as each API lists them."""

import hashlib
from contextlib import suppress

from aiohttp import web

from .... import __version__
from ....router.policy.target import Api
from ....router.wire import Json, RequestError, decode
from ...core.service import Service
from ...proxy.read import AUTO
from ...proxy.replies import HttpError, json_response
from ...targets.client import Outgoing
from ...targets.failures import Down
from ...targets.pool import Pool

RELEASE_DATE = "2026-12-25"
RELEASE_TIME = f"{RELEASE_DATE}T00:00:00Z"


class Catalogue:
    def __init__(self, service: Service, pool: Pool) -> None:
        self._service, self._pool = service, pool

    async def models(self, _: web.Request) -> web.Response:
        """`models` is System One's list, and the rest is OpenAI's and Anthropic's."""
        model, names = self._service.model, self._listed()
        about = f"Turnout's {model.family} model"
        own = {"name": model.name, "description": about, "release_date": RELEASE_DATE}
        page = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
        data = [_entry(name) for name in names]
        return json_response({"models": [own], "object": "list", "data": data} | page)

    async def model(self, request: web.Request) -> web.Response:
        if (name := request.match_info["id"]) not in self._listed():
            raise HttpError(404, "model_not_found", f'no target is called "{name[:100]}"')
        return json_response(_entry(name))

    async def tags(self, _: web.Request) -> web.Response:
        return json_response({"models": [_tag(name) for name in self._names("ollama")]})

    async def version(self, _: web.Request) -> web.Response:
        """Clients choose features by it, so it is that of an Ollama that is running, if any."""
        targets, resting = self._service.policy.targets, self._pool.resting()
        for name in self._names("ollama"):
            if name in targets and name not in resting and self._pool.is_running(name):
                with suppress(Down, RequestError, KeyError, TypeError):
                    reply = await self._pool.ask(name, Outgoing("/api/version", method="GET"))
                    return json_response({"version": decode(reply)["version"]})
        return json_response({"version": __version__})

    def _listed(self) -> list[str]:
        return self._names() or [self._service.model.name]

    def _names(self, api: Api | None = None) -> list[str]:
        policy = self._service.policy
        candidates = self._service.candidates(policy)
        names = [
            alias
            for alias, name in policy.names.items()
            if name in candidates
            and policy.targets[name].url
            and (api is None or api in policy.targets[name].apis)
        ]
        return list(dict.fromkeys([AUTO, *names])) if names else []


def _entry(name: str) -> Json:
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "turnout"}
    return openai | {
        "type": "model",
        "lifecycle": "active",
        "display_name": name,
        "created_at": RELEASE_TIME,
    }


def _tag(name: str) -> Json:
    details = {"format": "", "family": "", "parameter_size": "", "quantization_level": ""}
    return {
        "name": name,
        "model": name,
        "modified_at": RELEASE_TIME,
        "size": 0,
        "digest": hashlib.sha256(name.encode()).hexdigest(),
        "details": details,
    }

"""The names that a client may give as `model`, listed as each API lists them."""

import hashlib
from contextlib import suppress

from aiohttp import web

from .... import __version__
from ....router.apis import ApiName
from ....router.policy.target import Target
from ....router.wire import Json, RequestError, decode
from ...core.context import AUTO
from ...core.service import Service
from ...proxy.replies import HttpError, json_response
from ...targets.client import CONNECT_S, api_key
from ...targets.failures import Failure
from ...targets.pool import TargetPool

RELEASE_DATE = "2026-12-31"
RELEASE_TIME = f"{RELEASE_DATE}T00:00:00Z"
CONTEXT_FIELDS = ("context_length", "max_model_len", "max_input_tokens")
CONVERSING = frozenset({"chat", "completions", "responses", "messages", "gemini", "ollama"})


class Catalogue:
    def __init__(self, service: Service, pool: TargetPool) -> None:
        self._service, self._pool = service, pool

    async def models(self, request: web.Request) -> web.Response:
        """`models` is System One's list, and the rest is OpenAI's and Anthropic's."""
        if "x-goog-api-client" in request.headers:  # Gemini's list has the same path and field
            return await self.gemini_models(request)
        model, names = self._service.model, self._listed()
        about = f"Turnout's {model.family} model"
        own = {"name": model.name, "description": about, "release_date": RELEASE_DATE}
        page = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
        data = [_entry(name, self._context(name)) for name in names]
        return json_response({"models": [own], "object": "list", "data": data} | page)

    async def model(self, request: web.Request) -> web.Response:
        if (name := request.match_info["id"]) not in self._listed():
            raise HttpError(404, "model_not_found", f'no target is called "{name[:100]}"')
        return json_response(_entry(name, self._context(name)))

    async def gemini_models(self, _: web.Request) -> web.Response:
        entries = [_gemini_entry(name, self._context(name)) for name in self._names("gemini")]
        return json_response({"models": entries})

    async def tags(self, _: web.Request) -> web.Response:
        return json_response({"models": [_tag(name) for name in self._names("ollama")]})

    async def version(self, request: web.Request) -> web.Response:
        """Clients choose features by it, so it is that of an Ollama that is running, if any."""
        pool = self._pool
        for name, (replica, *_) in pool.replicas.items():
            target, address = replica.target, replica.address
            is_ollama = "ollama" in target.apis and not pool.lacks(name, "ollama")
            if is_ollama and pool.is_running(name) and not pool.cooldown(name):
                with suppress(Failure, RequestError, KeyError, TypeError):
                    headers = address.credentials("ollama", api_key(name, target))
                    reply = await pool.client.fetch(
                        address, "/api/version", headers=headers, within_s=CONNECT_S
                    )
                    return json_response({"version": decode(reply.body)["version"]})
        return json_response({"version": __version__})

    def _listed(self) -> list[str]:
        return self._names() or [self._service.model.name]

    def _names(self, api: ApiName | None = None) -> list[str]:
        """With an `api`, only those that its clients can use, if only by translation."""
        policy = self._service.policy
        candidates = self._service.candidates(policy)
        names = [
            alias
            for alias, name in policy.names.items()
            if name in candidates
            and (target := policy.targets[name]).url
            and (not api or api in target.apis or _translates(target))
        ]
        return list(dict.fromkeys([AUTO, *names])) if names else []

    def _context(self, alias: str) -> int | None:
        """For `auto` it is the largest that a conversation can move to, if all are known."""
        policy = self._service.policy
        in_rows = {name for row in policy.rows.values() if not row.only for name in row.targets}
        names = (
            [policy.names[alias]]
            if alias in policy.names
            else [
                name
                for name in self._service.candidates(policy)
                if (target := policy.targets.get(name))
                and target.url
                and (target.last_resort or name in in_rows or name in policy.default)
                and set(target.apis) & CONVERSING
            ]
        )
        sizes = [self._pool.context(name) for name in names]
        return max(filter(None, sizes)) if sizes and all(sizes) else None


def _translates(target: Target) -> bool:
    return target.translate and not {"chat", "responses", "messages"}.isdisjoint(target.apis)


def _entry(name: str, context: int | None) -> Json:
    """The context is given as OpenRouter, vLLM and Anthropic each give it."""
    entry = {"id": name, "object": "model", "created": 0, "owned_by": "turnout"}
    entry |= {
        "type": "model",
        "lifecycle": "active",
        "display_name": name,
        "created_at": RELEASE_TIME,
    }
    return entry | dict.fromkeys(CONTEXT_FIELDS if context else (), context)


def _gemini_entry(name: str, context: int | None) -> Json:
    entry: Json = {"name": f"models/{name}", "displayName": name}
    entry["supportedGenerationMethods"] = ["generateContent", "countTokens"]
    return entry | ({"inputTokenLimit": context} if context else {})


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

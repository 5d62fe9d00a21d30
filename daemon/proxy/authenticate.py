"""Decides who may use the server: by API key, or with no key by `Host` and `Origin`.

A browser lets any page POST plain text to any address, this machine's included, and a page's owner
can point their own domain at this machine. With no key, such a page could spend the keys that
Turnout holds for its targets.
"""

import base64
import ipaddress
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from urllib.parse import urlsplit

from aiohttp import web

from ...router.policy.compiled import Policy
from ..core.config import ServerConfig
from ..errors import SetupError
from ..system.logs import log
from .replies import REQUEST_ID_HEADER, ROUTE_HEADER, HttpError, is_page

KEY_NAME = web.RequestKey[str | None]("key")
"""Holds the name of a request's key, which is None for the main key or for no key."""
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
EXPOSED_HEADERS = f"{ROUTE_HEADER}, {REQUEST_ID_HEADER}, Retry-After"
PREFLIGHT_S = 600


class Authenticator:
    def __init__(self, config: ServerConfig, policy: Policy) -> None:
        """Raises SetupError if one of the policy's keys cannot be used."""
        self._main_key = config.api_key
        self._origins = {origin.lower().rstrip("/") for origin in config.allow_origins}
        self._hosts = {_host_name(origin.partition("://")[2]) for origin in self._origins} - {""}
        self._any_host = config.no_auth or "*" in self._origins
        self._is_own_host = lru_cache(64)(self._is_this_machine)
        if problems := self._load_keys(policy):
            raise SetupError("; ".join(problems))

    def reload(self, policy: Policy) -> None:
        needed_key = self._needs_key
        for problem in self._load_keys(policy):
            log.warning("%s, so that key is not accepted", problem)
        if needed_key and not self._needs_key:
            log.warning("the last key has left the policy, so requests now need none")

    def check(self, request: web.Request) -> web.Response | None:
        """Raises HttpError to refuse. A preflight, which never has a key, is answered here."""
        origin = request.headers.get("Origin")
        if origin is not None and request.method == "OPTIONS":
            return self._preflight(request, origin)
        request[KEY_NAME] = None
        if not self._needs_key:
            self._check_host(request)
            if origin is not None and request.path != "/health":
                self._check_origin(request, origin)
        elif request.path != "/health":
            request[KEY_NAME] = self._identify(request)
        return None

    async def add_cors_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """Lets an allowed page read the response."""
        if (origin := request.headers.get("Origin")) and self._allows(origin):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = EXPOSED_HEADERS
            response.headers.add("Vary", "Origin")

    def _load_keys(self, policy: Policy) -> list[str]:
        """Returns a message for each key that had to be left out."""
        self._needs_key = bool(self._main_key or policy.keys)
        self._names: dict[bytes, str | None] = {}
        """By the key's digest, so that the time of a lookup tells nothing about a key."""
        if self._main_key:
            self._names[_digest(self._main_key)] = None
        problems = []
        for name, key in policy.keys.items():
            if not (secret := os.environ.get(key.env, "").strip()):
                problems.append(f"keys.{name}: the variable {key.env} is not set")
            elif (owner := self._names.setdefault(_digest(secret), name)) != name:
                other = f"keys.{owner}" if owner else "the main key"
                problems.append(f"keys.{name}: {key.env} has the same value as {other}")
        return problems

    def _identify(self, request: web.Request) -> str | None:
        page, problem = is_page(request.path), "an API key is required"
        for key in filter(None, _offered_keys(request, page)):
            if (digest := _digest(key)) not in self._names:
                problem = "the API key is wrong"
            elif page and self._names[digest] is not None:
                problem = "only the main key, TURNOUT_API_KEY, opens the live page"
            else:
                return self._names[digest]
        remedy = "give it as the password" if page else "send Authorization: Bearer KEY"
        raise HttpError(401, "unauthorized", f"{problem}: {remedy}")

    def _check_host(self, request: web.Request) -> None:
        host = request.headers.get("Host", "localhost")  # a browser always sends one
        if self._is_own_host(host):
            return
        if is_page(request.path) or not (self._any_host or _is_private_name(host)):
            message = f"with no API key, this server does not answer to the name {host[:200]!r}"
            raise HttpError(403, "forbidden", f"{message}; set a key, or see --allow-origin")

    def _is_this_machine(self, host: str) -> bool:
        """Whether `Host` is one that nobody else could have pointed at this machine."""
        name = _host_name(host)
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return f".{name}".endswith(".localhost") or name in self._hosts

    def _allows(self, origin: str) -> bool:
        return "*" in self._origins or origin.lower() in self._origins

    def _check_origin(self, request: web.Request, origin: str) -> None:
        host = request.headers.get("Host", "")
        own = origin.partition("://")[2] == host and self._is_own_host(host)
        if not (own or self._allows(origin)):
            message = f"a page at {origin[:200]!r} may not use this server; see --allow-origin"
            raise HttpError(403, "forbidden", message)

    def _preflight(self, request: web.Request, origin: str) -> web.Response:
        self._check_origin(request, origin)
        asked = request.headers.get("Access-Control-Request-Headers", "")
        allowed = {"Methods": "GET, POST, DELETE", "Headers": asked, "Private-Network": "true"}
        headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
        return web.Response(
            status=204, headers=headers | {"Access-Control-Max-Age": str(PREFLIGHT_S)}
        )


def _offered_keys(request: web.Request, page: bool) -> Iterator[str]:
    """A browser adds a remembered password to other sites' requests, so only the page takes one."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield token.strip()
    elif scheme.lower() == "basic" and page:
        with suppress(ValueError):
            yield os.fsdecode(base64.b64decode(token).partition(b":")[2])
    for header in KEY_HEADERS[1:]:
        yield request.headers.get(header, "")
    yield request.query.get("key", "")


def _digest(key: str) -> bytes:
    return blake2b(os.fsencode(key)).digest()


def _host_name(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_private_name(host: str) -> bool:
    """Whether nobody can register the name: an nginx upstream's, a container's, or `.internal`."""
    name = _host_name(host)
    return bool(name) and ("." not in name or name.endswith(".internal"))

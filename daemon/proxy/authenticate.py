"""Who may ask: the API key, and which web pages.

A browser lets any page POST plain text to any address, this machine's included. With no key to
stop it, that page could spend the keys that Turnout holds for its targets.
"""

import base64
import hmac
import ipaddress
import os
from collections.abc import Collection
from urllib.parse import urlsplit

from aiohttp import web

from .replies import ROUTE_HEADER, HttpError, is_page

OPEN_PATHS = ("/health",)
PREFLIGHT_S = 600


class Guard:
    def __init__(self, api_key: str | None, origins: Collection[str]) -> None:
        self.api_key = api_key
        self._origins = {origin.lower().rstrip("/") for origin in origins}

    def check(self, request: web.Request) -> web.Response | None:
        """Raises HttpError to refuse. A preflight, which never has the key, is answered here."""
        origin = request.headers.get("Origin")
        if origin is not None and request.method == "OPTIONS":
            self._check_origin(request, origin)
            asked = request.headers.get("Access-Control-Request-Headers", "")
            allowed = {"Methods": "GET, POST, DELETE", "Headers": asked, "Private-Network": "true"}
            headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
            return web.Response(
                status=204, headers=headers | {"Access-Control-Max-Age": str(PREFLIGHT_S)}
            )
        if request.path in OPEN_PATHS:
            return None
        if self.api_key is not None:
            self._check_key(request, self.api_key)
        elif is_page(request.path) and not self.is_own_host(request):
            message = f"with no API key, /ui does not answer to the name {request.host[:200]!r}"
            raise HttpError(403, "forbidden", f"{message}; see --allow-origin")
        elif origin is not None:
            self._check_origin(request, origin)
        return None

    async def share(self, request: web.Request, response: web.StreamResponse) -> None:
        """Lets an allowed page read the response."""
        if (origin := request.headers.get("Origin")) and self._allows(origin):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = f"{ROUTE_HEADER}, Retry-After"
            response.headers.add("Vary", "Origin")

    def is_own_host(self, request: web.Request) -> bool:
        """Whether `Host` is one that nobody else could have pointed at this machine."""
        try:
            host = urlsplit(f"//{request.host}").hostname or ""
            if host == "localhost" or any(urlsplit(o).hostname == host for o in self._origins):
                return True
            return bool(ipaddress.ip_address(host))
        except ValueError:
            return False

    def _allows(self, origin: str) -> bool:
        return "*" in self._origins or origin.lower() in self._origins

    def _check_origin(self, request: web.Request, origin: str) -> None:
        own = origin.partition("://")[2] == request.host and self.is_own_host(request)
        if not (own or self._allows(origin)):
            message = f"a page at {origin[:200]!r} may not use this server; see --allow-origin"
            raise HttpError(403, "forbidden", message)

    def _check_key(self, request: web.Request, key: str) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        page = is_page(request.path)  # a browser cannot add a bearer token as it navigates
        offered = [
            token.strip() if scheme.lower() == "bearer" else "",
            _password(token) if scheme.lower() == "basic" and page else "",
            request.headers.get("x-api-key", ""),
        ]
        if not any(hmac.compare_digest(os.fsencode(each), os.fsencode(key)) for each in offered):
            problem = "the API key is wrong" if any(offered) else "an API key is required"
            remedy = "give it as the password" if page else "send Authorization: Bearer KEY"
            raise HttpError(401, "unauthorized", f"{problem}: {remedy}")


def _password(basic: str) -> str:
    try:
        return os.fsdecode(base64.b64decode(basic).partition(b":")[2])
    except ValueError:
        return ""

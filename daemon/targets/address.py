"""Where one replica is. Secrets in its URL go into requests, and nowhere else."""

import base64
import re
import urllib.request
from functools import lru_cache
from urllib.parse import unquote_plus, unquote_to_bytes, urlsplit

from yarl import URL

from ...router.apis import APIS, ApiName
from ...router.policy.target import is_hosted, without_secrets

VERSIONED = re.compile(r"/v\d[^/]*(?:/|$)")
AZURE_DEPLOYMENT = "/openai/deployments/"
AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")
SHORTEST_SECRET = 6


class Address:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.shown = without_secrets(url)
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if parts.scheme == "https" else 80)
        self._origin = URL.build(scheme=parts.scheme, host=self.host, port=self.port)
        self._base = URL(self.shown).raw_path.rstrip("/")
        self._query = parts.query
        self._authorization = None
        if parts.username is not None:
            pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            self._authorization = f"Basic {base64.b64encode(pair).decode()}"
        self.secrets = _secrets(parts.password or "", parts.query, self._authorization or "")
        self.may_hang_up = True
        """Whether it may close a connection after a stream without saying so."""
        self.join = lru_cache(64)(self._join)
        self.proxy = None
        if is_hosted(url) and not urllib.request.proxy_bypass(f"{self.host}:{self.port}"):
            proxy = urllib.request.getproxies().get(parts.scheme)
            self.proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")

    @property
    def socket(self) -> tuple[str, int]:
        """The same for every spelling of one port of this machine."""
        here = self.host in ("localhost", "0.0.0.0", "::", "::1")
        return "127.0.0.1" if here else self.host, self.port

    def credentials(self, api: ApiName, key: str | None) -> dict[str, str]:
        """The headers that carry the URL's password, or a key."""
        headers = {"Authorization": self._authorization} if self._authorization else {}
        if key and (AZURE_DEPLOYMENT in self._base or self.host.endswith(AZURE_HOSTS)):
            headers["api-key"] = key
        return headers | APIS[api].credentials(key) if key else headers

    def _join(self, path: str, query: str = "") -> URL:
        """A base with a version in its path stands in for `/v1`. Both arguments are encoded."""
        versioned = VERSIONED.search(self._base) or AZURE_DEPLOYMENT in self._base
        if versioned and path.startswith("/v1/"):
            path = self._base + path.removeprefix("/v1")
        else:
            path = self._base.removesuffix("/v1beta").removesuffix("/v1") + path
        query = "&".join(filter(None, (query, self._query)))
        return URL(f"{self._origin}{path}{'?' * bool(query)}{query}", encoded=True)

    def redact(self, data: bytes) -> bytes:
        """Hides the URL's secrets in text that may repeat it."""
        for secret in self.secrets:
            data = data.replace(secret, b"...")
        return data


def origin_of(url: str) -> list[str]:
    """The scheme and host of an address that has no secrets in it."""
    return url.split("/", 3)[:3]


def _secrets(password: str, query: str, authorization: str) -> list[bytes]:
    """As sent and as decoded, the longest first. A short one is known only beside its name."""
    pairs = [pair.partition("=") for pair in query.split("&")]
    pairs = [pair for pair in pairs if pair[2] and "version" not in pair[0].lower()]
    values = [password, authorization.removeprefix("Basic "), *(pair[2] for pair in pairs)]
    sent = [value for value in values if len(value) >= SHORTEST_SECRET]
    sent += ["".join(pair) for pair in pairs if len(pair[2]) < SHORTEST_SECRET]
    forms = {
        form for s in sent for form in (s.encode(), unquote_to_bytes(s), unquote_plus(s).encode())
    }
    return sorted(forms, key=len, reverse=True)

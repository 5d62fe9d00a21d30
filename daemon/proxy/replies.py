"""Turnout's own replies, and its errors in the shape that each API's clients read."""

import string
from functools import lru_cache
from urllib.parse import quote

from aiohttp import web

from ...router.apis import APIS, Api
from ...router.wire import Json, RequestError, encode
from ..system.logs import log
from ..targets.failures import NO_DESCRIPTORS, OUT_OF_DESCRIPTORS

ROUTE_HEADER = "X-1bit-Route"
REQUEST_ID_HEADER = "X-Turnout-Request-Id"
STATUS = {
    "bad_json": 400,
    "not_found": 404,
    "model_not_found": 404,
    "too_large": 413,
    "invalid_request": 422,
    "unsupported": 422,
    "internal": 500,
    "no_target": 503,
    "unavailable": 503,
    "deadline": 504,
}
PASSWORD_PROMPT = 'Basic realm="Turnout: the API key is the password", charset="UTF-8"'
PLAIN = string.punctuation.replace("%", "")


class HttpError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    @classmethod
    def of(cls, error: Exception, *, proxied: bool = False) -> "HttpError":
        """The LLM APIs answer 400 where Turnout's own routes answer 422."""
        if isinstance(error, HttpError):
            return error
        if isinstance(error, RequestError):
            status = STATUS[error.code]
            is_clients = proxied and (status == 422 or error.code == "no_target")
            return cls(400 if is_clients else status, error.code, str(error))
        if isinstance(error, MemoryError):
            return cls(503, "unavailable", "there is no memory left for this request")
        if isinstance(error, OSError) and error.errno in OUT_OF_DESCRIPTORS:
            return cls(503, "unavailable", NO_DESCRIPTORS)
        log.warning("internal error: %r", error)
        return cls(500, "internal", f"internal error: {type(error).__name__}")

    def response(self, path: str = "") -> web.Response:
        body = _api_of(path).error_body(self.status, self.code, str(self))
        response = json_response(body, self.status)
        if self.status == 503:
            response.headers["Retry-After"] = "1"
        elif self.status == 401:
            response.headers["WWW-Authenticate"] = PASSWORD_PROMPT if is_page(path) else "Bearer"
        elif self.status in (408, 413):  # the rest of the upload is not worth waiting for
            response.force_close()
        return response


def _api_of(path: str) -> Api:
    if path.startswith("/api/"):
        return APIS["ollama"]
    if path.startswith("/v1beta/") or ":" in path:
        return APIS["gemini"]
    return APIS["messages" if path.startswith("/v1/messages") else "chat"]


def is_page(path: str) -> bool:
    """Whether it is the live page or its data, which a browser asks for."""
    return f"{path}/".startswith("/ui/")


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


@lru_cache(1024)
def route_line(label: str, confidence: float, target: str) -> str:
    """Three words of printable ASCII, whatever the names hold."""
    return f"{quote(label, PLAIN)} {confidence:.2f} {quote(target, PLAIN)}"

"""Replies, and errors in one shape that the TypeSafe, OpenAI and Anthropic clients all read."""

import string
from urllib.parse import quote

from aiohttp import web

from ...router.wire import Json, RequestError, encode

ROUTE_HEADER = "X-1bit-Route"
TOO_LONG = "context_length_exceeded"
STATUS = {
    "bad_json": 400,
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
    def of(cls, error: Exception) -> "HttpError":
        if isinstance(error, HttpError):
            return error
        if isinstance(error, RequestError):
            return cls(STATUS[error.code], error.code, str(error))
        return cls(500, "internal", f"internal error: {type(error).__name__}")

    def response(self, path: str = "") -> web.Response:
        kind = "invalid_request_error" if self.code == TOO_LONG else self.code
        error = {"message": str(self), "type": kind, "code": self.code, "status": self.status}
        body: Json = {"type": "error", "error": error, "detail": str(self)}
        if path.startswith("/api/"):  # Ollama's error is a string
            body = {"error": str(self), "code": self.code}
        response = json_response(body, self.status)
        if self.status == 503:
            response.headers["Retry-After"] = "1"
        elif self.status == 401:
            response.headers["WWW-Authenticate"] = PASSWORD_PROMPT if is_page(path) else "Bearer"
        elif self.status in (408, 413):  # the rest of the upload is not worth waiting for
            response.force_close()
        return response


def is_page(path: str) -> bool:
    """Whether it is the live page or its data, which a browser asks for."""
    return f"{path}/".startswith("/ui/")


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


def route_line(label: str, confidence: float, target: str) -> str:
    """Three words of printable ASCII, whatever the names hold."""
    return f"{quote(label, PLAIN)} {confidence:.2f} {quote(target, PLAIN)}"

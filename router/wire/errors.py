"""Why a request has no answer, as an exception and as a reply."""

from typing import Any, Literal

Json = dict[str, Any]
Code = Literal[
    "bad_json",
    "invalid_request",
    "too_large",
    "unsupported",
    "no_target",
    "model_not_found",
    "not_found",
    "deadline",
    "unavailable",
    "internal",
]


class RequestError(Exception):
    """Why one request has no answer."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code: Code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return RequestError, (self.code, str(self))

    def reply(self) -> Json:
        return {"error": str(self), "code": self.code}


def invalid(message: str) -> RequestError:
    return RequestError("invalid_request", message)


def checked(reply: Json) -> Json:
    """Returns the reply, or raises RequestError if it is an error reply."""
    if "error" in reply:
        raise RequestError(reply["code"], reply["error"])
    return reply

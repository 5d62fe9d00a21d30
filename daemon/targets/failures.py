"""How an attempt on a target can fail, and whose fault each kind of failure is."""

import errno
import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import NamedTuple

import aiohttp
from multidict import MultiMapping

from ...router.wire import RequestError

OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
NO_DESCRIPTORS = "Turnout has run out of file descriptors; raise its limit with `ulimit -n`"


class Fault(Enum):
    TARGET = auto()
    """The replica is unwell, so it gets a cooldown."""
    UNCLEAR = auto()
    """A server error that the request may have provoked. Only a run of them brings a cooldown."""
    REQUEST = auto()
    """The target is well, but will not take this request."""
    OVERFLOW = auto()
    """The conversation needs a larger context."""
    NO_ROUTE = auto()
    """The server lacks the route, but may speak another API."""


class Response(NamedTuple):
    """A whole reply."""

    status: int
    headers: MultiMapping[str]
    body: bytes


class Failure(Exception):
    """One attempt on one replica failed. Its `response` is kept in case no other does better."""

    def __init__(
        self, reason: str, fault: Fault = Fault.TARGET, response: Response | None = None
    ) -> None:
        super().__init__(reason)
        self.fault, self.response = fault, response


class Refused(Failure):
    """Nothing is listening, so the request was not read."""


class Reset(Failure):
    """The connection was reset, as happens when a server closes it without reading."""


def failure_of(error: Exception) -> Failure:
    """The failure that an error of the HTTP library stands for."""
    code = error.errno if isinstance(error, OSError) else None
    if code == errno.ECONNREFUSED:
        return Refused(_describe(error))
    reset = code in (errno.ECONNRESET, errno.EPIPE) or isinstance(error, ConnectionResetError)
    return (Reset if reset else Failure)(_describe(error))


def _describe(error: Exception) -> str:
    """Avoids the library's own words, which may quote a URL that holds a secret."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {error.os_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        code, whom = error.errno, "it"
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            whom = "the proxy"
        cause = os.strerror(code) if code and code > 0 else error.strerror
        return f"cannot connect to {whom}: {cause}"
    if isinstance(error, TimeoutError):
        return "connecting to it timed out"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its reply is not HTTP"
    return "it closed the connection"


def check_descriptors(error: BaseException | None) -> None:
    """Raises RequestError if Turnout has run out of them, since no target is to blame for that."""
    if isinstance(error, OSError) and error.errno in OUT_OF_DESCRIPTORS:
        raise RequestError("unavailable", NO_DESCRIPTORS)


def retry_after_s(response: Response | None) -> float | None:
    """`Retry-After` is a number of seconds or a date."""
    value = response.headers.get("Retry-After", "").strip() if response else ""
    if re.fullmatch(r"\d{1,9}(?:\.\d+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None

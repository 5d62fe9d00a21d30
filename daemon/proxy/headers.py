"""Which headers and query parameters cross the proxy, in each direction."""

from aiohttp import web
from multidict import MultiMapping

from .authenticate import KEY_HEADERS

HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization"}
)
NOT_SENT_ON = HOP_BY_HOP.union(
    {"host", "expect", "accept-encoding", "content-encoding", "content-length", "content-type"},
    {*KEY_HEADERS, "cookie", "origin"},
)
NOT_SENT_BACK = HOP_BY_HOP.union({"content-length", "x-turnout-request-id", "x-1bit-route"})


def client_headers(request: web.Request) -> list[tuple[str, str]]:
    """Those that a local target gets."""
    return _without(request.headers, NOT_SENT_ON)


def reply_headers(headers: MultiMapping[str]) -> list[tuple[str, str]]:
    return _without(headers, NOT_SENT_BACK)


def client_query(request: web.Request) -> str:
    """The query string as it was sent, without the client's own key."""
    query = request.rel_url.raw_query_string
    return query and "&".join(pair for pair in query.split("&") if not pair.startswith("key="))


def _without(headers: MultiMapping[str], names: frozenset[str]) -> list[tuple[str, str]]:
    """Repeated headers stay repeated. Turnout alone says which web pages may read a reply."""
    if (named := ",".join(headers.getall("Connection", ())).lower()) not in ("", "keep-alive"):
        names = names.union(map(str.strip, named.split(",")))
    return [
        (name, value)
        for name, value in headers.items()
        if (key := name.lower()) not in names and not key.startswith("access-control")
    ]

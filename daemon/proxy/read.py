"""The read phase: decodes a request's body, and learns all that takes no model."""

from typing import Any

from ...router.apis import Basis
from ...router.cache import digest
from ...router.facts import Facts
from ...router.history import LARGEST_BYTES, History, Parsed, Prefix, parse
from ...router.reading import Reading, read_body, studier
from ...router.wire import encode
from ..core.offload import offload
from .context import ProxyContext
from .forms import Form
from .headers import client_headers, client_query

CHARGED_TWICE_BYTES = 1 << 20
"""From this size on, the decoded copy of a body counts against the limit on bytes too."""
OUTLINE_CHARS = 256


async def read(context: ProxyContext, history: History) -> None:
    policy, endpoint, data = context.policy, context.endpoint, context.data or b""
    reader = policy.scans and policy.scanner, endpoint.api
    known = history.find(data, reader)
    unread = len(data) - (len(known.data) if known else 0)
    parsed, context.reading = await offload(unread, _read, context, reader, known)
    history.keep(parsed.prefix, instead_of=known)
    context.turns_span = parsed.turns_span
    context.streamed = bool(context.reading.body.get("stream", endpoint.streams))
    if endpoint.api == "gemini":  # without `alt=sse` its stream is one JSON array
        context.streamed = endpoint.streams and context.request.query.get("alt") == "sse"
    if CHARGED_TWICE_BYTES <= len(data) <= LARGEST_BYTES:
        context.permit.grow(len(data))


def _read(context: ProxyContext, reader: object, known: Prefix | None) -> tuple[Parsed, Reading]:
    """It changes nothing, so any thread may run it."""
    policy, endpoint, request = context.policy, context.endpoint, context.request
    study = studier(policy, endpoint.api)
    if (data := context.data) is None:
        data = b"{}"
    elif form := Form.of(request, data):
        data = encode(form.fields())
    parsed = parse(data, study, reader, known)
    body, facts, in_path = parsed.body, parsed.facts, request.match_info
    if "model" in in_path:
        body = body | {"model": in_path["model"]}
    headers = [(name.lower(), value) for name, value in client_headers(request)]
    address = client_query(request) + (request.path if in_path else "")
    if address and policy.scans:
        facts += Facts(policy.scanner.scan_text(address))
    reading = read_body(policy, endpoint, body, facts, headers, known and known.gist)
    if endpoint.basis is Basis.ID and "id" in in_path:
        reading.keys.stored = [digest(in_path["id"])]
    if len(data) > LARGEST_BYTES:
        parsed.body = reading.body = _outline(body)
    if parsed.prefix:
        parsed.prefix.gist = reading.gist
    reading.gist = None  # so that the request holds on to no more than it needs
    return parsed, reading


def _outline(value: Any) -> Any:
    """Cuts long strings short, so that a huge body is not held twice while it waits."""
    if type(value) is dict:
        return {key: _outline(child) for key, child in value.items()}
    if type(value) is list:
        return [*map(_outline, value)]
    return value[:OUTLINE_CHARS] if type(value) is str else value

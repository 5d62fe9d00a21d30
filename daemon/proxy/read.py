"""The read phase: decodes a request's body, and learns all that takes no model."""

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
from .large import MEASURED_BYTES, bytes_in, outline, shortened

SCANNING_COST = 4
"""Text that is dense with possible secrets takes this many times as long to read as any other."""


async def read(context: ProxyContext, history: History) -> None:
    policy, endpoint, data = context.policy, context.endpoint, context.data or b""
    reader = policy.scans and policy.scanner, endpoint.api
    known = history.find(data, reader)
    work = _unread_bytes(data, known) * (SCANNING_COST if policy.scans else 1)
    parsed, context.reading, decoded_bytes = await offload(work, _read, context, reader, known)
    history.keep(parsed.prefix, instead_of=known)
    context.turns_span = parsed.turns_span
    context.streamed = bool(context.reading.body.get("stream", endpoint.streams))
    if endpoint.api == "gemini":  # without `alt=sse` its stream is one JSON array
        context.streamed = endpoint.streams and context.request.query.get("alt") == "sse"
    context.in_background = context.reading.body.get("background") is True
    context.permit.grow(decoded_bytes)


def _read(
    context: ProxyContext, reader: object, known: Prefix | None
) -> tuple[Parsed, Reading, int]:
    """Also gives the reading's size in memory. It changes nothing, so any thread may run it."""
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
    reading = read_body(policy, endpoint, body, facts, headers, known.gist if known else None)
    if endpoint.basis is Basis.ID and "id" in in_path:
        reading.keys.stored = [digest(in_path["id"])]
    if len(data) > LARGEST_BYTES:
        parsed.body = reading.body = outline(body)
    if parsed.prefix:
        parsed.prefix.gist = reading.gist
    reading.gist = None  # so that the request holds on to no more than it needs
    if _unread_bytes(data, known) < MEASURED_BYTES:  # the history holds the rest
        return parsed, reading, len(data)
    reading.opening = shortened(reading.opening)
    return parsed, reading, bytes_in(reading.body)


def _unread_bytes(data: bytes, known: Prefix | None) -> int:
    return known.unread_bytes(data) if known else len(data)

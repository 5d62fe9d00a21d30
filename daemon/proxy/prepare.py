"""The prepare phase: makes the request that one target gets. It runs again for each target."""

import time
from urllib.parse import quote

from ...router.apis import APIS, TRANSLATED, Api, Basis, without_signed_reasoning
from ...router.history import LARGEST_BYTES
from ...router.policy.selection import TargetHealth
from ...router.policy.target import Target
from ...router.wire import Json, decode, encode
from ..core.offload import offload
from ..targets.address import origin_of
from ..targets.client import Outgoing, Pieces
from .context import Exchange, ProxyContext
from .failover import HINTS, USAGE_FIELD
from .forms import Form
from .headers import client_headers, client_query
from .large import outline
from .splice import splice


async def prepare(context: ProxyContext, exchange: Exchange, health: TargetHealth) -> Outgoing:
    """A request that needs no change goes byte for byte."""
    target = exchange.replica.target
    hints = [USAGE_FIELD] if exchange.api == context.endpoint.api else [*HINTS]
    refused = [hint for hint in hints if health.lacks(exchange.replica.name, hint)]
    exchange.dropped = (*target.drop_fields, *refused)
    size, span = len(context.data or b""), context.turns_span
    work = size - (span[1] - span[0]) if span and not _foreign(context, exchange) else size
    if exchange.api != context.endpoint.api:  # it has been read, and need only be written
        work = size // 2
    if exchange.mask:  # searching a body is several times as quick as reading it
        work = max(work, size // 8)
    outgoing = await offload(work, _prepare, context, exchange)
    is_copied = exchange.translation or exchange.mask or _foreign(context, exchange)
    context.charge_for_copy(size if is_copied else 0)
    return outgoing


def _prepare(context: ProxyContext, exchange: Exchange) -> Outgoing:
    request, target, mask = context.request, exchange.replica.target, exchange.mask
    outgoing = Outgoing(
        request.rel_url.raw_path,
        method=request.method,
        query=client_query(request),
        headers=client_headers(request),
        api=exchange.api,
        streamed=context.streamed,
    )
    if target.hosted:
        is_own = APIS[exchange.api].passes_header
        outgoing.headers = [
            (name, value)
            for name, value in outgoing.headers
            if is_own(name.lower()) or name.lower() in target.forward_headers
        ]
    if (data := context.data) is None:
        pass
    elif form := Form.of(request, data):
        outgoing.content_type = request.headers["Content-Type"]
        outgoing.body = [form.rewritten(target.model, mask.text if mask else str)]
    else:
        as_sent = exchange.api == context.endpoint.api
        outgoing.body = (_edited if as_sent else _translated)(context, exchange, outgoing, data)
        if mask:
            signed = context.reading.facts.findings.signed
            outgoing.body = [mask.request(b"".join(outgoing.body), signed)]
    if mask:
        outgoing.query = mask.text(outgoing.query)
    context.constraints.translator = None  # it is large, and a stream may last minutes
    return outgoing


def _edited(context: ProxyContext, exchange: Exchange, outgoing: Outgoing, data: bytes) -> Pieces:
    endpoint, target, span = context.endpoint, exchange.replica.target, context.turns_span
    if endpoint.basis is Basis.ID:
        return [data]
    api, body = APIS[endpoint.api], context.reading.body
    if foreign := _foreign(context, exchange):
        whole = without_signed_reasoning(endpoint.api, decode(data), foreign.__contains__)
        data, span = encode(whole), None

    changes = _lowered_ceilings(api, body, target) if target.max_output else {}
    if target.price and target.price.blended and USAGE_FIELD not in exchange.dropped:
        changes |= (usage_fields := api.usage_fields(body))
        exchange.added_usage = bool(usage_fields)
    if target.model and "{model}" in endpoint.path:
        outgoing.path = endpoint.path.format(model=quote(target.model.removeprefix("models/")))
    elif target.model and target.model != body.get("model"):
        changes["model"] = target.model
    dropped = [name for name in exchange.dropped if name in body or name in changes]
    return splice(data, changes, dropped, span) if changes or dropped else [data]


def _translated(
    context: ProxyContext, exchange: Exchange, outgoing: Outgoing, data: bytes
) -> Pieces:
    from ...router.apis.translation import Translator  # only some users need it

    target, reading = exchange.replica.target, context.reading
    if len(data) > LARGEST_BYTES:  # selection saw only the outline of a huge body
        translator = Translator(context.endpoint, decode(data))
    else:
        translator = context.constraints.read_for_translation()
    translation = exchange.translation = translator.translate(
        exchange.api,
        id=context.row.id or "",
        model=target.model or reading.model or "",
        streamed=context.streamed,
        max_output=target.max_output,
        dropped=exchange.dropped,
        created=time.time(),
    )
    is_clients = APIS[context.endpoint.api].passes_header
    kept = [(name, value) for name, value in outgoing.headers if not is_clients(name.lower())]
    outgoing.path, outgoing.query = translation.endpoint.path, ""
    outgoing.headers = [*kept, *translation.headers.items()]
    pieces = [encode(translation.body)]
    if len(data) > LARGEST_BYTES:
        translation.body = outline(translation.body)
    return pieces


def _foreign(context: ProxyContext, exchange: Exchange) -> set[str]:
    """The signatures in the history that this target's provider did not make, and would refuse."""
    if not (signatures := context.reading.facts.signatures):
        return set()
    here = origin_of(exchange.replica.address.shown)
    return {TRANSLATED}.intersection(signatures).union(
        signature
        for signature, signer in context.memory.signers.items()
        if signer.target != exchange.replica.name and origin_of(signer.address) != here
    )


def _lowered_ceilings(api: Api, body: Json, target: Target) -> Json:
    """The top-level fields that change when each ceiling on output is cut to `max_output`."""
    changes: Json = {}
    for field, *inner in api.output_limits(body):
        asked = body[field][inner[0]] if inner else body[field]
        if target.max_output and asked > target.max_output:
            changes[field] = (
                body[field] | {inner[0]: target.max_output} if inner else target.max_output
            )
    thinking = body.get("thinking")  # Messages requires its budget to be under the ceiling
    if "max_tokens" in changes and isinstance(thinking, dict):
        budget = thinking.get("budget_tokens")
        if type(budget) is int and budget >= changes["max_tokens"]:
            changes["thinking"] = thinking | {"budget_tokens": changes["max_tokens"] - 1}
    return changes

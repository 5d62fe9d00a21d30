"""The judge phase: reads as much of a reply as it takes to know whether it is an answer.

Until this phase ends, nothing of the reply has gone to the client, so another target can be tried.
"""

import time

from ...router.apis import Basis, ReplyReader, without_usage_event
from ...router.apis.sse import JSON, NDJSON, SSE, STREAM_TYPES
from ...router.escalation import why_unusable
from ...router.wire import RequestError
from ..core.offload import offload
from ..targets.blame import blame, blame_inside
from ..targets.failures import Failure, Fault, Response
from .context import Exchange, ProxyContext
from .redact import SHORTEST_IN_AN_ANSWER, Redactor, redacted

LONGEST_ERROR = 1 << 20
MOST_HELD_BYTES = 8 << 20
SSE_STARTS = (b"data:", b"event:", b":")


async def judge(context: ProxyContext, exchange: Exchange) -> Response | None:
    """Raises Failure if another target may do better. Returns the reply to a client's mistake."""
    call = exchange.call
    if call.status >= 300:
        response = _safe(exchange, await call.rest(LONGEST_ERROR))
        failure = blame(response, clients_model=_has_clients_model(context, exchange))
        is_about_an_id = context.reading.keys.stored and call.status == 404
        if failure and not is_about_an_id:
            raise failure
        return response

    chunks = [await call.read()]
    content_type = _content_type(context, exchange, chunks[0])
    checked = _is_checked(context, exchange)
    keep = checked or bool(context.lasting_private)
    reader = exchange.reader = ReplyReader(exchange.api, content_type, keep=keep)
    reader.feed(chunks[0], call.at_end())
    size, pings_end = len(chunks[0]), time.monotonic() + exchange.attempt.first_byte_s(True)
    while not call.at_end() and size < MOST_HELD_BYTES and not reader.error:
        may_be_unusable = context.reading.needs.tools or not reader.output_bytes
        waits = checked and may_be_unusable and not reader.has_text
        if reader.started and not waits and (context.streamed or not exchange.translation):
            break
        if not reader.started and time.monotonic() > pings_end:  # it is alive, so pass its pings on
            break
        chunks.append(chunk := await call.read())
        reader.feed(chunk, call.at_end())
        size += len(chunk)

    held = b"".join(chunks)
    if context.endpoint.basis is not Basis.ID:  # a stored response may itself have failed
        _check_answer(context, exchange, reader, held)
    _choose_rewriters(context, exchange, content_type)
    try:
        exchange.held = exchange.rewrite(held, call.at_end())
    except RequestError as error:
        raise Failure(str(error), Fault.REQUEST) from None
    return None


async def why_unusable_reply(context: ProxyContext, exchange: Exchange) -> str | None:
    """Of a reply that is all in hand, such as one that calls a tool that does not exist."""
    if not (exchange.reader and exchange.call.at_end() and _is_checked(context, exchange)):
        return None
    reply = exchange.reader.reply()
    api, body = context.endpoint.api, context.reading.body
    if exchange.translation:
        api, body = exchange.api, exchange.translation.body
    return await offload(len(exchange.held), why_unusable, api, body, reply)


def _is_checked(context: ProxyContext, exchange: Exchange) -> bool:
    """Whether an unusable reply would be asked again. It is then held until it has text."""
    others = context.escalate_to
    can_escalate = bool(others) and exchange.replica.name not in others and not context.unusable
    return can_escalate and context.endpoint.translatable


def _check_answer(
    context: ProxyContext, exchange: Exchange, reader: ReplyReader, held: bytes
) -> None:
    call = exchange.call
    if reader.error and not reader.started:
        response = _safe(exchange, Response(call.status, call.headers, reader.error))
        raise blame_inside(
            response, response.body, clients_model=_has_clients_model(context, exchange)
        )
    if call.at_end() and not reader.started and call.status in (200, 204):
        raise Failure("its reply ended with no output" if held.strip() else "its reply was empty")


def _content_type(context: ProxyContext, exchange: Exchange, start: bytes) -> str:
    """What the reply is. Some servers mislabel theirs, so its first bytes count too."""
    declared = exchange.call.content_type
    if declared in STREAM_TYPES or not start or context.endpoint.opaque:
        return declared
    start = start[:64].lstrip()
    if start.startswith(SSE_STARTS):
        return SSE
    if not (start.startswith((b"{", b"[")) or (declared.endswith("json") and start[:1] != b"<")):
        raise Failure(f"its reply is {declared[:60] or 'of no type'}, which is not the API's")
    return NDJSON if context.streamed and exchange.api == "ollama" else JSON


def _choose_rewriters(context: ProxyContext, exchange: Exchange, content_type: str) -> None:
    """In the order that undoes what was done to the request."""
    data = context.data or b""
    secrets = [s for s in exchange.hidden if len(s) >= SHORTEST_IN_AN_ANSWER and s not in data]
    if secrets:
        exchange.rewriters.append(Redactor(secrets))
    if exchange.mask:
        exchange.rewriters.append(exchange.mask.restorer(exchange.api, content_type))
    if exchange.translation:
        exchange.rewriters.append(exchange.translation.reply(content_type))
    elif exchange.added_usage and content_type == SSE:
        exchange.rewriters.append(without_usage_event())


def _has_clients_model(context: ProxyContext, exchange: Exchange) -> bool:
    """Whether the target was asked for a model that only the client has named."""
    model = context.reading.model
    is_turnouts = model in (None, "auto") or model in context.policy.names
    return not (exchange.replica.target.model or is_turnouts)


def _safe(exchange: Exchange, response: Response) -> Response:
    return response._replace(body=redacted(response.body, exchange.hidden))

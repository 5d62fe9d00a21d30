"""The relay phase: passes a target's answer on to the client as it comes."""

import os

from aiohttp import web
from multidict import MultiMapping

from ...router.apis.sse import JSON, STREAM_TYPES
from ...router.conversation.affinity_keys import reply_quotes
from ...router.wire import RequestError
from ..core.affinity import Affinity, Holder
from ..targets.blame import quoted
from ..targets.failures import Failure
from .context import Exchange, ProxyContext
from .headers import reply_headers
from .redact import redacted
from .replies import HttpError


async def relay(
    context: ProxyContext, exchange: Exchange, affinity: Affinity, holder: Holder
) -> web.StreamResponse:
    call, reader, client, row = exchange.call, exchange.reader, context.client, context.row
    assert reader
    chunk, exchange.held = exchange.held, b""
    row.status, row.first_token_ms = call.status, context.elapsed_ms()
    headers = headers_for_client(exchange, call.headers)

    try:
        if not call.at_end():
            call.set_timeout(idle_s := exchange.replica.target.idle_s)
            client.stall_s = min(client.stall_s, idle_s)
            client.watch(keep_alive=context.streamed and call.content_type in STREAM_TYPES)
            await client.begin(call.status, headers)
        while True:
            if any(issued := reader.take_issued()):
                await _remember(context, exchange, affinity, holder, *issued)
            if call.at_end():
                break
            if chunk:
                await client.write(chunk)
            chunk = await call.read()
            reader.feed(chunk, last := call.at_end())
            if exchange.rewriters:
                chunk = exchange.rewrite(chunk, last)
    except (Failure, RequestError) as error:
        if not client.stream:
            raise
        row.error = exchange.row.failure = str(error)
        if isinstance(error, Failure):
            exchange.attempt.failed(error)
        if exchange.translation:  # it was sent only whole events, so one more can give the cause
            return await client.refuse(HttpError(502, "target_error", row.error))
        client.break_off()
        return client.stream
    finally:
        if holder.private and context.is_billed:  # the reply may come back as a summary
            await affinity.mark_private(reply_quotes(reader.reply().text), holder.private)

    response = await client.whole(call.status, headers, chunk)
    if reader.error and context.is_billed:
        said = quoted(redacted(reader.error, exchange.hidden))
        row.error = exchange.row.failure = f"its reply ended in an error: {said}"
    row.complete = row.error is None
    return response


def headers_for_client(exchange: Exchange, headers: MultiMapping[str]) -> list[tuple[str, str]]:
    kept = reply_headers(headers)
    if exchange.hidden:
        kept = [(k, os.fsdecode(redacted(os.fsencode(v), exchange.hidden))) for k, v in kept]
    if exchange.translation:
        kept = [(name, value) for name, value in kept if name.lower() != "content-type"]
        is_error = exchange.call.status >= 300
        kept.append(("Content-Type", JSON if is_error else exchange.translation.content_type))
    return kept


async def _remember(
    context: ProxyContext,
    exchange: Exchange,
    affinity: Affinity,
    holder: Holder,
    ids: list[str],
    calls: list[str],
    signatures: list[str],
) -> None:
    stores = context.endpoint.issues and not exchange.translation
    keys = context.reading.keys.of_calls(calls)
    await affinity.issued(holder, ids if stores else [], keys, signatures, exchange.mask)

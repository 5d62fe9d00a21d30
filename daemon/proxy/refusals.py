"""What the client gets when no target has given an answer."""

from aiohttp import web

from ...router.apis import APIS, TOO_LONG
from ...router.apis.ollama import only_loads
from ...router.apis.sse import JSON
from ...router.policy.selection import Cause, NoTarget
from ...router.wire import Json, encode
from ..targets.blame import ACCOUNT_STATUSES, quoted
from ..targets.failures import Fault, Response
from .context import Exchange, ProxyContext
from .relay import headers_for_client
from .replies import HttpError

OLLAMA_SHOW = "/api/show"


async def last_word(context: ProxyContext, refusal: NoTarget) -> web.StreamResponse:
    """The last real reply if that tells the truth. Otherwise it raises Turnout's own error."""
    if (stand_in := _stand_in(context, refusal)) is not None:
        context.row.status, context.row.complete = 200, True
        return await context.client.whole(200, [("Content-Type", JSON)], encode(stand_in))

    failed = [(each, each.failure) for each in context.exchanges if each.failure]
    replied = [(each, f.fault, f.response) for each, f in failed if f.response]
    # Most telling last. An overflow is not the last word while a busy target might yet take it.
    replied.sort(key=lambda reply: (reply[1] is not Fault.NO_ROUTE, reply[1] is not Fault.OVERFLOW))
    said = ""
    if replied:
        exchange, fault, response = replied[-1]
        said = f". {exchange.replica.name} said: {quoted(response.body)}"
        if fault is Fault.OVERFLOW:
            if _makes_agents_compact(context, exchange, response):
                return await pass_on_error(context, exchange, response)
            raise _too_long(f"{refusal}{said}")
        # Passed on, a 401 would tell the client that its own key is wrong.
        if response.status >= 300 and response.status not in ACCOUNT_STATUSES:
            return await pass_on_error(context, exchange, response)
        if fault is Fault.REQUEST:
            raise HttpError(400, "no_target", f"{refusal}{said}")

    if any(failure.fault is not Fault.OVERFLOW for _, failure in failed):
        reasons = "; ".join(f"{each.replica.name}: {failure}" for each, failure in failed)
        message = f"every target that may take this request has failed ({reasons}){said}"
        raise HttpError(502, "no_target", message)
    if Cause.BUDGET in refusal.causes:
        raise HttpError(429, "budget_exceeded", str(refusal))
    if Cause.SIZE in refusal.causes:
        raise _too_long(str(refusal))
    raise HttpError(
        400, "unsupported" if refusal.causes == {Cause.API} else "no_target", str(refusal)
    )


async def pass_on_error(
    context: ProxyContext, exchange: Exchange, response: Response
) -> web.StreamResponse:
    row, body = context.row, response.body
    context.name_target(exchange.replica.name)
    row.status, row.complete = response.status, True
    row.error = f"{exchange.replica.name} answered {response.status}"
    if context.client.stream:
        error = HttpError(response.status, "target_error", f"{row.error}: {quoted(body)}")
        return await context.client.refuse(error)
    if exchange.translation:
        body = encode(exchange.translation.error(response.status, body))
    headers = headers_for_client(exchange, response.headers)
    return await context.client.whole(response.status, headers, body)


def _stand_in(context: ProxyContext, refusal: NoTarget) -> Json | None:
    """Turnout's own answer, for the routes that only describe a request or a model."""
    endpoint, needs = context.endpoint, context.reading.needs
    if endpoint.counts:
        return APIS[endpoint.api].token_count(needs.prompt_tokens)
    if endpoint.path == OLLAMA_SHOW and refusal.causes == {Cause.API}:
        name = context.constraints.bound[0] if context.constraints.bound else ""
        target = context.policy.targets[name]
        info = {"general.architecture": "turnout", "turnout.context_length": target.context}
        can = ["completion", *["tools"] * target.tools, *["vision"] * target.images]
        return {"template": "", "details": {}, "model_info": info, "capabilities": can}
    if endpoint.api == "ollama" and endpoint.translatable and Cause.API in refusal.causes:
        return only_loads(context.reading.body)
    return None


def _too_long(detail: str) -> HttpError:
    """Agents know an overflow by these words or by the code, and then compact their history."""
    return HttpError(400, TOO_LONG, f"prompt is too long: it exceeds the context window. {detail}")


def _makes_agents_compact(context: ProxyContext, exchange: Exchange, overflow: Response) -> bool:
    is_openais = context.endpoint.api in ("chat", "completions", "responses")
    has_code = overflow.status == 400 and TOO_LONG.encode() in overflow.body
    return is_openais and has_code and not exchange.translation

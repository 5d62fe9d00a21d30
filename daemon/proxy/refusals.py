"""What the client hears when no target took its request."""

from aiohttp import web

from ...router.apis.endpoints import Endpoint
from ...router.conversation.needs import Needs
from ...router.policy.compiled import NoTarget
from ..targets.failures import Fault, Rejection
from .failover import Delivery
from .relay import rejected
from .replies import TOO_LONG, HttpError, json_response

QUOTED_CHARS = 500


def last_word(
    endpoint: Endpoint, delivery: Delivery, refusal: NoTarget, needs: Needs
) -> tuple[web.Response, str | None]:
    """The response, and the target whose own reply it is."""
    if endpoint.counts:
        count = {"input_tokens": needs.tokens - needs.output_tokens}
        kind = {"object": "response.input_tokens"} if endpoint.api == "responses" else {}
        return json_response(kind | count), None

    replies = [(r.name, down.fault, down.rejection) for r, down in delivery.failures]
    # An overflow is not the last word while a target that was only busy might yet take it.
    replies.sort(key=lambda reply: reply[1] is not Fault.OVERFLOW)
    name, fault, rejection = next((r for r in reversed(replies) if r[2]), (None, None, None))
    if rejection and (fault is not Fault.OVERFLOW or _is_in_shape(rejection, endpoint)):
        return rejected(rejection), name

    if rejection or (not delivery.failures and delivery.never_fits(refusal)):
        said = rejection.body[:QUOTED_CHARS].decode(errors="replace") if rejection else ""
        # Agents know an overflow by these words, or by the code.
        message = f"prompt is too long: it exceeds the context window. {refusal}"
        error = HttpError(400, TOO_LONG, message + f". {name} said: {said}" * bool(said))
    elif delivery.failures:
        reasons = "; ".join(f"{replica.name}: {down}" for replica, down in delivery.failures)
        message = f"every target that may take this request is down ({reasons})"
        error = HttpError(502, "no_target", message)
    else:  # asking again would not help
        error = HttpError(400, "no_target", str(refusal))
    return error.response(endpoint.path), None


def _is_in_shape(overflow: Rejection, endpoint: Endpoint) -> bool:
    """Whether it is already what makes an agent of this API compact."""
    openais = endpoint.api not in ("messages", "ollama")
    return openais and overflow.status == 400 and TOO_LONG.encode() in overflow.body

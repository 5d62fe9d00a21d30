"""Which replicas a request may try next, and what each failure rules out."""

import re

from ...router.apis import EFFORT_FIELD, REASONING_FIELD, ApiName
from ...router.policy.selection import Cause, Choice, Refusal
from ..targets.failures import Failure, Fault
from ..targets.pool import TargetPool
from ..targets.replica import Replica
from .context import Exchange, ProxyContext

USAGE_FIELD = "stream_options"
"""Turnout adds it to learn a stream's usage, and a few servers refuse it."""
HINTS = {
    USAGE_FIELD: re.compile(USAGE_FIELD.encode()),
    REASONING_FIELD: re.compile(REASONING_FIELD.encode()),
    EFFORT_FIELD: re.compile(rb"(?i)effort|thinking|reasoning\b"),
}
"""Fields that Turnout writes and a server may refuse, each with the words of such a refusal."""
COMMON_APIS: tuple[ApiName, ...] = ("chat", "responses", "messages")


class NotSent(Failure):
    """A last check before sending found that the target must be passed over."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.reason, Fault.REQUEST)
        self.refusal = refusal


def pick_replicas(
    context: ProxyContext, pool: TargetPool, choices: list[Choice]
) -> tuple[list[Replica], Replica | None]:
    """The replicas that may take the request, and the one that knows its conversation."""
    memory, tried = context.memory, _tried(context)
    replicas = [replica for choice in choices for replica in pool.usable(choice.target, tried)]
    # A reload may have made a name hosted, and the request was read for the policy before it.
    replicas = [r for r in replicas if context.policy.targets[r.name].hosted >= r.target.hosted]
    if not replicas:
        context.constraints.ruled_out[choices[0].target] = Refusal("a reload has removed it")
    if not (holder := memory.issuer or memory.caller or memory.last):
        return replicas, None
    everyone = pool.replicas.get(holder.target, ())
    familiar = next((each for each in everyone if each.address.shown == holder.address), None)
    if replicas and familiar and memory.issuer and holder.target == choices[0].target:
        return [familiar], familiar  # only it has what the request names
    return replicas, familiar


def rule_out(context: ProxyContext, pool: TargetPool, exchange: Exchange, failure: Failure) -> None:
    """Notes a failure, so that the next selection leads somewhere that might do better."""
    name, target, constraints = exchange.replica.name, exchange.replica.target, context.constraints
    if isinstance(failure, NotSent):
        context.row.attempts.remove(context.exchanges.pop().row)
        constraints.ruled_out[name] = failure.refusal
        return
    exchange.failure, exchange.row.failure = failure.with_traceback(None), str(failure)

    if failure.fault is Fault.NO_ROUTE and context.endpoint.translatable:
        constraints.missing_apis.add((name, exchange.api))
        has_none = all((name, api) in constraints.missing_apis for api in COMMON_APIS)
        if not (target.lists_apis or has_none):
            exchange.may_repeat = True
            return
        failure.fault = Fault.TARGET  # it lacks the API that the policy gives it, or every API
    elif hint := _refused_hint(exchange, failure):
        pool.note_lack(name, hint)
        exchange.may_repeat = True
        return
    exchange.attempt.failed(failure)

    if failure.fault is Fault.OVERFLOW:
        constraints.ruled_out[name] = Refusal(str(failure), Cause.SIZE)
        for other, sized in context.policy.targets.items():
            if sized.context and sized.context <= (target.context or 0):
                smaller = Refusal(f"it is no larger than {name}", Cause.SIZE)
                constraints.ruled_out.setdefault(other, smaller)
    elif (
        failure.fault not in (Fault.TARGET, Fault.UNCLEAR)  # its other replicas would say the same
        or (context.memory.issuer and context.memory.issuer.target == name)
        or not pool.usable(name, _tried(context))
    ):
        cause = Cause.API if failure.fault is Fault.NO_ROUTE else Cause.OTHER
        constraints.ruled_out[name] = Refusal(str(failure), cause)


def _refused_hint(exchange: Exchange, failure: Failure) -> str | None:
    said = failure.response.body if failure.response else b""
    written = [USAGE_FIELD] if exchange.added_usage else []
    if exchange.translation:
        written = [*HINTS] if failure.fault is Fault.REQUEST else [USAGE_FIELD]
    refused = (hint for hint in written if HINTS[hint].search(said))
    return next((hint for hint in refused if hint not in exchange.dropped), None)


def note_missing_apis(context: ProxyContext, pool: TargetPool, answered: Exchange) -> None:
    """A server that has answered in one API is well, so it really lacks those that it refused."""
    for name, api in context.constraints.missing_apis:
        if name == answered.replica.name:
            pool.note_lack(name, api)


def _tried(context: ProxyContext) -> list[Replica]:
    return [exchange.replica for exchange in context.exchanges if not exchange.may_repeat]

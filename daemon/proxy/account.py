"""The account phase: what a request used and cost, beside what the default would have cost."""

import asyncio
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from ...router.apis import Usage
from ...router.cache import Cache
from ...router.policy.selection import Cause, Refusal, TargetHealth
from ...router.policy.target import Target
from ...router.wire import RequestError
from ..core.budgets import Budgets
from .context import Exchange, ProxyContext
from .failover import NotSent

BYTES_PER_OUTPUT_TOKEN = 4
RESERVED_OUTPUT_TOKENS = 8192
"""For a request that sets no ceiling on its output."""
PROMPT_CACHE_S = 300.0
"""How long providers keep a prompt cached, at the least."""
MOST_PROMPTS = 8192
RECENT_COSTS = 8


class _Prompt(NamedTuple):
    tokens: int
    at: float
    was_default: bool


class Accounts:
    def __init__(self, budgets: Budgets, health: TargetHealth) -> None:
        self._budgets, self._health = budgets, health
        self._prompts = Cache[_Prompt](MOST_PROMPTS)
        """Each conversation's last prompt, which the default would now hold in its cache."""
        self._recent = defaultdict[str, deque[float]](lambda: deque(maxlen=RECENT_COSTS))

    async def reserve(self, context: ProxyContext, exchange: Exchange) -> None:
        """Sets aside the most that the request is likely to cost. Raises Failure if it may not."""
        name, target, needs = exchange.replica.name, exchange.replica.target, context.reading.needs
        if not (context.is_billed and (target.budget or context.key)):
            return
        prompt = self._health.capacity(name).at_most(needs)
        usage = Usage(prompt, _most_output(context, target), 0, prompt)
        amount = max([_cost(target, usage) or 0.0, *self._recent[name]])
        try:
            outcome = await self._budgets.reserve(context.policy, name, context.key, amount)
        except RequestError as error:
            outcome = Refusal(f"its spend cannot be recorded, since {error}", Cause.BUDGET)
        if isinstance(outcome, Refusal):
            raise NotSent(outcome)
        exchange.reservation = outcome

    async def settle(self, context: ProxyContext, exchange: Exchange) -> None:
        """A request that failed costs nothing. One that the client gave up may cost its prompt."""
        if not exchange.reservation:
            return
        cost = exchange.cost
        if cost is None and not exchange.row.failure and not context.row.complete:
            cost = _cost(exchange.replica.target, Usage(context.reading.needs.prompt_tokens))
        with suppress(RequestError):  # the reservation then stands
            await asyncio.shield(self._budgets.settle(exchange.reservation, cost or 0.0))

    def charge(self, context: ProxyContext, exchange: Exchange) -> float | None:
        """Adds one reply to the request's row, and returns its cost, if that is known."""
        row, reader, needs = context.row, exchange.reader, context.reading.needs
        assert reader
        name, target = exchange.replica.name, exchange.replica.target
        capacity = self._health.capacity(name)
        if not context.is_billed:
            row.cost = 0.0
            return 0.0
        usage = reader.usage or Usage()
        if usage.input_tokens and not context.reading.keys.stored:
            capacity.learn(needs, usage.input_tokens)
        # A stream that was cut may have reported only the usage of its start.
        is_cut = not exchange.call.at_end()
        if needs.tokens and (usage.input_tokens is None or usage.output_tokens is None or is_cut):
            row.estimated = True
            output = -(-reader.output_bytes // BYTES_PER_OUTPUT_TOKEN)
            if context.in_background:
                output = _most_output(context, target)
            usage = Usage(
                usage.input_tokens or capacity.likely(needs),
                max(usage.output_tokens or 0, output),
                usage.cached_tokens,
                usage.cache_write_tokens,
            )
        row.input_tokens, row.output_tokens = usage.input_tokens, usage.output_tokens
        row.cached_tokens = usage.cached_tokens
        cost = exchange.cost = _cost(target, usage)
        if cost and exchange.reservation:
            self._recent[name].append(cost)
        earlier = sum(attempt.cost or 0.0 for attempt in row.attempts)
        row.cost = None if cost is None else round(cost + earlier, 12)
        return cost

    def compare_with_default(self, context: ProxyContext, exchange: Exchange) -> None:
        """Sets the cost if the default had served the whole conversation, and so had it cached."""
        policy, row, prefixes = context.policy, context.row, context.reading.keys.prefixes
        name = next((n for n in policy.default if n in policy.targets), next(iter(policy.targets)))
        default = policy.targets[name]
        reported = (exchange.reader and exchange.reader.usage) or Usage()
        tokens, read, written = row.input_tokens, row.cached_tokens, reported.cache_write_tokens
        if not context.is_billed:
            row.default_cost = 0.0
            return
        if default.price and tokens:
            now = time.monotonic()
            last = next(iter(self._prompts.get_many(prefixes).values()), None)
            last = last if last and now - last.at < PROMPT_CACHE_S else None
            was_default = name == exchange.replica.name
            if not was_default or (last and not last.was_default):
                read = max(read or 0, min(last.tokens, tokens) if last else 0)
                written = tokens - read if written or context.endpoint.api == "messages" else 0
            for key in prefixes[:1]:
                self._prompts.put(key, _Prompt(tokens, now, was_default))
        row.default_cost = _cost(default, Usage(tokens, row.output_tokens, read, written))


def _most_output(context: ProxyContext, target: Target) -> int:
    asked = context.reading.needs.output_tokens or RESERVED_OUTPUT_TOKENS
    return min(asked, target.max_output or asked)


def _cost(target: Target, usage: Usage) -> float | None:
    """A local target with no price is free. On a hosted one, the cost is unknown."""
    if not target.price:
        return None if target.hosted else 0.0
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens
    return round(target.price.of(*(count or 0 for count in counts)), 12)

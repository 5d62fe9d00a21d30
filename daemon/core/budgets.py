"""Holds targets and client keys to their budgets.

A request reserves the most that it is likely to cost before it is sent, and settles once its usage
is known. So requests in flight count, and a burst overshoots by at most the last one admitted.
"""

import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from ...router.policy.compiled import Policy
from ...router.policy.selection import Cause, Refusal
from ...router.policy.target import Budget, Target
from .state import Store

Kind = Literal["target", "key"]
Period = Literal["day", "month"]
ROUNDING = 1e-9


class Limit(NamedTuple):
    kind: Kind
    name: str
    period: Period
    amount: float
    account: str

    def is_reached(self, spent: float) -> bool:
        return spent >= self.amount - ROUNDING

    def refusal(self) -> Refusal:
        whose = "its" if self.kind == "target" else f'the key "{self.name}" has a'
        verb = "is spent" if self.kind == "target" else "which is spent"
        reason = f"{whose} budget of {self.amount:g} for the {self.period} {verb}"
        return Refusal(reason, Cause.BUDGET)


class BudgetStatus(msgspec.Struct):
    kind: Kind
    name: str
    period: Period
    limit: float
    spent: float


class Reservation(NamedTuple):
    accounts: list[str]
    amount: float


class Budgets:
    def __init__(self, store: Store) -> None:
        self._store = store

    def refusals(self, policy: Policy, key: str | None) -> dict[str, Refusal]:
        """The targets that a request with this key must pass over."""
        return {
            name: limit.refusal()
            for name, target in policy.targets.items()
            if key or target.budget
            for limit in _limits(policy, name, key)
            if limit.is_reached(self._store.spent(limit.account))
        }

    async def reserve(
        self, policy: Policy, target: str, key: str | None, amount: float
    ) -> Reservation | Refusal | None:
        """None if no budget applies. Raises RequestError if the spend cannot be recorded."""
        if not (limits := [*_limits(policy, target, key)]):
            return None
        reservation = Reservation([limit.account for limit in limits], amount)
        totals = await self._store.spend(*reservation)
        for limit in limits:
            if limit.is_reached(totals[limit.account] - amount):
                await self.settle(reservation, 0)
                return limit.refusal()
        return reservation

    async def settle(self, reservation: Reservation, cost: float) -> None:
        await self._store.spend(reservation.accounts, cost - reservation.amount)

    def status(self, policy: Policy) -> list[BudgetStatus]:
        limits = [
            *(x for n, target in policy.targets.items() for x in _of("target", n, target.budget)),
            *(x for n, key in policy.keys.items() for x in _of("key", n, key.budget)),
        ]
        return [
            BudgetStatus(*limit[:4], max(0.0, round(self._store.spent(limit.account), 9)))
            for limit in limits
        ]


def is_free(target: Target) -> bool:
    """A hosted target with no price is not free: its cost is unknown."""
    return not target.price.blended if target.price else not target.hosted


def _limits(policy: Policy, name: str, key: str | None) -> Iterator[Limit]:
    target = policy.targets[name]
    yield from _of("target", name, target.budget)
    if key and key in policy.keys and not is_free(target):
        yield from _of("key", key, policy.keys[key].budget)


def _of(kind: Kind, name: str, budget: Budget | None) -> Iterator[Limit]:
    if budget:
        today = time.strftime("%Y-%m-%d", time.gmtime())
        if budget.day is not None:
            yield Limit(kind, name, "day", budget.day, f"{today} {kind} {name}")
        if budget.month is not None:
            yield Limit(kind, name, "month", budget.month, f"{today[:7]} {kind} {name}")

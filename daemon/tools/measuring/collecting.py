"""Gets each target's reply to each task, and scores it. What the ledger has is not done again."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from ....router.conversation.needs import read_needs
from ....router.policy.compiled import Policy
from ...system.logs import log
from ...targets.failures import Down, Fault
from ..reports.terminal import Progress
from .chat import Asker
from .grading import JUDGE_TOKENS, Grader, Ungraded, brief
from .ledger import Entry, Ledger
from .tasks import Task

FAILURES_IN_A_ROW, REFUSALS_IN_A_ROW = 10, 100
"""These end a turn. A refusal costs nothing, and is often of the one request."""


class Item(NamedTuple):
    task: Task
    entry: Entry


class Bill(NamedTuple):
    """What is still to be sent to one target, if every reply is as long as it may be."""

    requests: int
    input_tokens: int
    output_tokens: int


class Plan:
    def __init__(
        self,
        items: Sequence[Item],
        policy: Policy,
        targets: Sequence[str],
        grader: Grader,
        output_tokens: int,
    ) -> None:
        self.policy, self.grader, self.output_tokens = policy, grader, output_tokens
        judge = grader.judge
        judged = [item for item in items if not judge or item.task.may_go_to(policy, judge)]
        if kept_from_judge := len(items) - len(judged):
            log.warning(
                "%d requests are left out: `only` keeps them from the judge", kept_from_judge
            )
        self.items = {
            name: [
                i for i in judged if i.task.may_go_to(policy, name) and i.task.fits(policy, name)
            ]
            for name in targets
        }
        for name, own in self.items.items():
            if withheld := len(judged) - len(own):
                log.info("%d requests do not go to %s, by `only` or its limits", withheld, name)

    def unasked(self, name: str) -> list[Item]:
        return [item for item in self.unscored(name) if name not in item.entry.replies]

    def unscored(self, name: str) -> list[Item]:
        """From after the last that was scored, so that those that always fail come last."""
        items = self.items[name]
        start = max((n for n, item in enumerate(items) if name in item.entry.scores), default=0)
        return [item for item in items[start:] + items[:start] if name not in item.entry.scores]

    def bill(self, name: str) -> Bill:
        bodies = [item.task.chat(self.policy, 1) for item in self.unasked(name)]
        prompts = sum(read_needs(body).tokens - 1 for body in bodies)
        return Bill(len(bodies), prompts, len(bodies) * self.output_tokens)

    def judges_bill(self) -> Bill:
        prompts = [
            read_needs(brief(task, entry.replies.get(name, ""))).tokens
            - JUDGE_TOKENS
            + self.output_tokens * (name not in entry.replies)
            for name in self.items
            for task, entry in self.unscored(name)
        ]
        return Bill(len(prompts), sum(prompts), len(prompts) * JUDGE_TOKENS)


async def collect(plan: Plan, ledger: Ledger, parallel: int, patience_s: float) -> float:
    """What it spent. One target works at a time, so that those of a group are not swapped about."""
    asker = Asker(plan.policy, patience_s)

    async def ask(name: str, item: Item) -> None:
        reply = await asker.ask(name, item.task.chat(plan.policy, plan.output_tokens))
        ledger.add_reply(item.entry, name, reply)

    async def grade(name: str, item: Item) -> None:
        score = await plan.grader.grade(item.task, name, item.entry.replies[name], asker)
        ledger.add_score(item.entry, name, score)

    try:
        for name in plan.items:
            await _each(f"asking {name}", plan.unasked(name), partial(ask, name), parallel)
            if count := asker.cut_short[name]:
                log.warning("%d replies of %s were cut short by --output-tokens", count, name)
        for name in plan.items:
            replied = [item for item in plan.unscored(name) if name in item.entry.replies]
            await _each(f"scoring {name}", replied, partial(grade, name), parallel)
    finally:
        await asker.close()
    return asker.spent


async def _each(
    stage: str, items: Sequence[Item], work: Callable[[Item], Awaitable[None]], parallel: int
) -> None:
    """A failure leaves a score missing. It never counts as a wrong reply."""
    waiting, progress = iter(items), Progress()
    problems: list[str] = []
    done = failures = refusals = 0

    async def worker() -> None:
        nonlocal done, failures, refusals
        while failures < FAILURES_IN_A_ROW and refusals < REFUSALS_IN_A_ROW:
            if (item := next(waiting, None)) is None:
                return
            try:
                await work(item)
                failures = refusals = 0
            except (Down, Ungraded) as error:
                problems.append(f"{item.task.place}: {error}")
                if isinstance(error, Down) and error.fault is not Fault.DOWN:
                    refusals += 1
                else:
                    failures += 1
            done += 1
            progress(stage, done, len(items))

    try:
        await asyncio.gather(*(worker() for _ in range(parallel)))
    finally:
        progress.close()
    if problems:
        stopped = ", so the rest were not tried" * (done < len(items))
        log.warning("%s: %d failed%s; the last was %s", stage, len(problems), stopped, problems[-1])

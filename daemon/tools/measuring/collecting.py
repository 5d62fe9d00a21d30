"""Gets each target's reply to each task, and scores it. What the ledger has is not done again."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ....router.cache import digest
from ....router.policy.compiled import Policy
from ....router.wire import as_text
from ...system.logs import log
from ...targets.failures import Failure, Fault
from ..evaluation.routing import warn_of
from ..reports.terminal import ProgressBar
from .caller import Caller
from .grading import ByJudge, Grader, is_cut_off
from .ledger import Ledger, ModelIdentity, Outcome
from .replay import shown_call
from .tasks import Task

FAILURES_IN_A_ROW, REFUSALS_IN_A_ROW = 10, 100
"""This many end a target's turn. A refusal costs nothing, and often concerns only one request."""
TEMPLATE_TOKENS = 40
"""What a server may add to each request, as its chat template and default system prompt."""

Item = tuple[Task, Outcome]


class Bill(NamedTuple):
    """What is still to be sent to one target."""

    title: str
    requests: int
    input_tokens: int
    output_tokens: int
    """If every reply is as long as it may be."""
    cost: tuple[float, float] | None
    """The least and the most, if the target has a price."""
    hosted: bool

    @property
    def may_cost(self) -> bool:
        return self.cost[1] > 0 if self.cost else self.hosted and self.requests > 0


class Collector:
    def __init__(
        self,
        policy: Policy,
        tasks: Sequence[Task],
        models: Mapping[str, ModelIdentity],
        grader: Grader,
        ledger: Ledger,
        output_tokens: int,
    ) -> None:
        """`models` has each target that is to be tried."""
        self._policy, self._models, self._grader = policy, models, grader
        self._ledger, self._output_tokens = ledger, output_tokens
        reasons = [grader.why_withheld(task, "") for task in tasks]
        warn_of(reasons, "are left out, since the judge may not be sent them")
        items = [
            (
                task,
                ledger.outcome(
                    task.subject, digest(as_text([grader.method, task.answers])).hex()[:12]
                ),
            )
            for task, reason in zip(tasks, reasons, strict=True)
            if not reason
        ]
        self.items: dict[str, list[Item]] = {}
        for name in models:
            reasons = [task.replay.why_withheld(name) for task, _ in items]
            warn_of(reasons, f"do not go to {name}")
            self.items[name] = [item for item, why in zip(items, reasons, strict=True) if not why]
            self._drop_stale_scores(name)

    def unscored(self, name: str) -> list[Item]:
        """They start after the last that was scored, so that those that always fail come last."""
        items = self.items[name]
        start = max((n for n, (_, own) in enumerate(items) if name in own.scores), default=0)
        return [item for item in items[start:] + items[:start] if name not in item[1].scores]

    def cut_off(self, name: str) -> int:
        return sum(self._is_cut_off(name, outcome) for _, outcome in self.items[name])

    def bills(self) -> Iterator[Bill]:
        for name in self.items:
            prompts = [task.replay.needs.prompt_tokens for task, _ in self._unasked(name)]
            yield self._bill(name, name, prompts, self._output_tokens)
        if isinstance(judge := self._grader, ByJudge):
            prompts = [
                judge.brief(task, own.replies.get(name, "")).needs.prompt_tokens
                + self._output_tokens * (not self._has_reply(name, own))
                for name in self.items
                for task, own in self.unscored(name)
                if not self._is_cut_off(name, own)
            ]
            yield self._bill(f"{judge.name}, as judge", judge.name, prompts, judge.output_tokens)

    async def collect(self, parallel: int, timeout_s: float) -> float:
        """Returns what it spent. Targets take turns, so that a group's are not swapped about."""
        async with Caller(self._policy, timeout_s) as caller:
            try:
                for name in self.items:
                    ask = partial(self._ask, caller, name)
                    await _each(f"asking {name}", self._unasked(name), ask, parallel)
                for name in self.items:
                    grade = partial(self._grade, caller, name)
                    await _each(f"scoring {name}", self._gradable(name), grade, parallel)
            finally:
                self._ledger.compact()
        return caller.spent

    async def _ask(self, caller: Caller, name: str, task: Task, outcome: Outcome) -> None:
        answer = await caller.ask(name, task.replay, limit := self._output_tokens)
        counts = answer.usage.input_tokens, answer.usage.output_tokens
        tokens = {} if None in counts else {name: counts}
        add = partial(self._ledger.add, outcome, models={name: self._models[name]}, tokens=tokens)
        if is_cut_off(answer, limit):
            return add(cut_off={name: limit})
        calls = [shown_call(call.name, call.arguments) for call in answer.reply.calls]
        add(replies={name: "\n".join(filter(None, [answer.reply.text, *calls]))})

    async def _grade(self, caller: Caller, name: str, task: Task, outcome: Outcome) -> None:
        score = await self._grader.grade(task, name, outcome.replies[name], caller)
        self._ledger.add(outcome, scores={name: score})

    def _unasked(self, name: str) -> list[Item]:
        return [
            (task, own)
            for task, own in self.unscored(name)
            if not (self._has_reply(name, own) or self._is_cut_off(name, own))
        ]

    def _gradable(self, name: str) -> list[Item]:
        """A reply that the judge may not see is set aside, and does not count as missing."""
        replied = [item for item in self.unscored(name) if self._has_reply(name, item[1])]
        reasons = {id(t): self._grader.why_withheld(t, own.replies[name]) for t, own in replied}
        warn_of(reasons.values(), f"have a reply from {name} that the judge may not be sent")
        self.items[name] = [item for item in self.items[name] if not reasons.get(id(item[0]))]
        return [item for item in replied if not reasons[id(item[0])]]

    def _has_reply(self, name: str, outcome: Outcome) -> bool:
        return name in outcome.replies and not self._is_stale(name, outcome)

    def _is_cut_off(self, name: str, outcome: Outcome) -> bool:
        at_this_limit = outcome.cut_off.get(name, 0) >= self._output_tokens
        return at_this_limit and not self._is_stale(name, outcome)

    def _is_stale(self, name: str, outcome: Outcome) -> bool:
        pairs = zip(outcome.models.get(name, ()), self._models[name], strict=False)
        return any(then and now and then != now for then, now in pairs)

    def _drop_stale_scores(self, name: str) -> None:
        """Another model's reply stays in the file until the present model's replaces it."""
        saved = self._ledger.outcomes.values()
        if stale := [outcome for outcome in saved if self._is_stale(name, outcome)]:
            then, now = (
                " = ".join(filter(None, m)) for m in (stale[0].models[name], self._models[name])
            )
            problem = f"{len(stale)} saved replies of {name} are from another model"
            log.warning("%s, and do not count: it was %s, and is now %s", problem, then, now)
        for outcome in stale:
            outcome.scores.pop(name, None)
        if unsigned := sum(name in own.replies and name not in own.models for own in saved):
            log.warning("%d saved replies of %s do not say which model wrote them", unsigned, name)

    def _bill(self, title: str, name: str, prompts: Sequence[int], each_output: int) -> Bill:
        target, count, read = self._policy.targets[name], len(prompts), sum(prompts)
        written, cost = count * each_output, None
        if price := target.price:
            cost = price.of(read, 0), price.of(read + TEMPLATE_TOKENS * count, written)
        return Bill(title, count, read, written, cost, target.hosted)


async def models_of(policy: Policy, names: Sequence[str]) -> dict[str, ModelIdentity]:
    async with Caller(policy, 0) as caller:
        return {name: await caller.model_of(name) for name in names}


async def _each(
    stage: str,
    items: Sequence[Item],
    work: Callable[[Task, Outcome], Awaitable[None]],
    parallel: int,
) -> None:
    """A failure leaves a score missing. It never counts as a wrong reply."""
    waiting, problems = iter(items), list[str]()
    done = failures = refusals = 0

    async def worker() -> None:
        nonlocal done, failures, refusals
        while failures < FAILURES_IN_A_ROW and refusals < REFUSALS_IN_A_ROW:
            if (item := next(waiting, None)) is None:
                return
            try:
                await work(*item)
                failures = refusals = 0
            except Failure as failure:
                problems.append(f"{item[0].place}: {failure}")
                refused = failure.fault in (Fault.REQUEST, Fault.OVERFLOW)
                failures, refusals = failures + (not refused), refusals + refused
            done += 1
            progress(stage, done, len(items))

    with ProgressBar() as progress:
        await asyncio.gather(*(worker() for _ in range(parallel)))
    if problems:
        stopped = ", so the rest were not tried" * (done < len(items))
        log.warning("%s: %d failed%s; the last was %s", stage, len(problems), stopped, problems[-1])

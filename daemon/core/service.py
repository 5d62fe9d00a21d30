"""One request in, one reply out: what every front end calls. It reads, classifies and selects."""

import time
from collections.abc import Coroutine, Sequence
from typing import Any

import msgspec

from ...router.policy.compiled import Policy
from ...router.policy.selection import Choice, TargetHealth
from ...router.reading import Headers, read
from ...router.request import Control, Decide, Route, read_request
from ...router.wire import PROTOCOL, Json, RequestError
from ...router.wire.replies import Explanation, Greeting, StatusReply
from ..models.names import Model, resolve
from ..scoring.jobs import PendingJob
from ..scoring.specs import ScorerSpec, scorer_names, scorer_specs
from ..settings import Settings
from ..system.clock import Clock
from ..system.logs import LogFile, log
from .admission import Permit
from .affinity import Affinity
from .budgets import Budgets
from .classifier import Classifier
from .context import Context, masked_excerpt
from .decision_log import DecisionLog
from .offload import LARGE_BYTES, offload
from .policy_source import PolicySource
from .preset_source import load_presets
from .scheduler import Scheduler
from .state import Store

ReplyOrWait = Json | Coroutine[Any, Any, Json]


class ReadRoute(msgspec.Struct):
    """A route, with what has been read of it under the policy that was in force when it came."""

    route: Route
    context: Context
    began: float


class Service:
    def __init__(
        self,
        settings: Settings,
        model: Model | None = None,
        *,
        max_pending: int | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._created_at = time.perf_counter()
        self.settings = settings
        self.model = model or resolve(settings.model)
        self.policies = PolicySource(settings.route_policy, self.model)
        self.presets = load_presets(settings.presets)
        scorer_names(settings)
        self.clock = clock or Clock()
        self._scheduler = Scheduler(settings.deadline_ms, max_pending, self.clock)
        self.admission, self.supervisor = self._scheduler.admission, self._scheduler.supervisor
        self.classifier = Classifier(self._scheduler)
        self.health = TargetHealth()
        self.affinity: Affinity | None = None
        self.budgets: Budgets | None = None
        self.decisions = DecisionLog(settings.log_decisions, settings.log_text)
        self.log_files: list[LogFile] = [self.decisions.file] if self.decisions.file else []
        self.counts = self.decisions.counts
        self.load_ms = 0.0
        self._specs: Sequence[ScorerSpec] = ()
        self._prime(self.policy)
        self.policies.listeners.append(self._prime)

    @property
    def policy(self) -> Policy:
        return self.policies.current

    def prepare(self) -> None:
        """The part of starting that blocks, since it may download the model."""
        self._specs = self._specs or scorer_specs(self.settings, self.model)

    async def start(self) -> None:
        self.prepare()
        try:
            await self.supervisor.start(self._specs)
        except BaseException:
            await self.close()
            raise
        self.load_ms = round((time.perf_counter() - self._created_at) * 1000, 1)

    async def close(self) -> None:
        await self.supervisor.close()
        while self.log_files:
            self.log_files.pop().close()

    def summary(self) -> str:
        """A line for the log that says what was loaded, and where it runs."""
        scorers = ", ".join(
            " ".join(filter(None, (scorer["device"], scorer["kernels"], scorer["precision"])))
            for scorer in self.supervisor.status()
            if scorer["state"] == "ready"
        )
        model = self.model
        return f"loaded {model.name} from {model.folder} on {scorers} in {self.load_ms:.0f} ms"

    @property
    def ready(self) -> bool:
        return any(scorer["state"] == "ready" for scorer in self.supervisor.status())

    def greeting(self) -> Greeting:
        return Greeting(
            status="ready" if self.ready else "degraded",
            ready=self.ready,
            protocol=PROTOCOL,
            model=self.model.name,
            load_ms=self.load_ms,
            scorers=self.supervisor.status(),
        )

    def status(self) -> StatusReply:
        return StatusReply(
            **self.greeting(),
            counts=dict(self.counts),
            queue_depth=self.admission.queue_depth,
            cached=len(self.classifier.cache),
            unlogged=sum(file.dropped for file in self.log_files),
        )

    def reload(self) -> Json:
        problem = self.policies.reload()
        return problem.reply() if problem else {"status": "reloaded"}

    def candidates(self, policy: Policy) -> Sequence[str]:
        return self.settings.devices or list(policy.targets)

    def use_store(self, store: Store) -> None:
        """From now on, routes are decided as the proxy decides them, with what it remembers."""
        self.affinity, self.budgets = Affinity(store), Budgets(store)

    def needs_model(self, route: Route) -> bool:
        return read(self.policy, route.subject, api=route.api).decision is None

    async def classify(
        self, context: Context, permit: Permit, deadline_ms: float | None = None
    ) -> None:
        """The classify phase. Raises RequestError if a private class might have been missed."""
        policy, reading = context.policy, context.reading
        if self.affinity:
            context.memory = await self.affinity.recall(reading, strict=policy.strict)
        decision = context.constrain()
        context.decide(
            decision or await self.classifier.classify(policy, reading, permit, deadline_ms)
        )

    async def before_select(self, context: Context, size: int) -> None:
        """Does on another thread the one part of selecting that grows with the body."""
        constraints = context.constraints
        if size >= 2 * LARGE_BYTES and constraints.may_need_translation(
            context.policy, self.health
        ):
            await offload(size, constraints.read_for_translation)

    def select(self, context: Context) -> list[Choice]:
        """The select phase. Raises NoTarget."""
        if self.budgets and not context.reading.endpoint.counts:
            context.constraints.ruled_out |= self.budgets.refusals(context.policy, context.key)
        return context.select(self.health)

    def log_decision(self, context: Context, target: str) -> None:
        if context.is_classified:
            text = context.reading.opening.text
            if text and self.settings.log_text:
                text = masked_excerpt(context.policy, text)
            self.decisions.record(context.decision, target, text)

    async def route(
        self,
        route: Route,
        permit: Permit,
        *,
        data: bytes | None = None,
        headers: Headers = (),
        key: str | None = None,
        logged: bool = True,
    ) -> Json:
        """The reply to a route, which may be an error reply. `data` is the body as it was sent."""
        self.counts["requests"] += 1
        try:
            request = await offload(permit.size, self._read_route, route, data, headers)
        except Exception as error:
            return self._error_reply(error)
        request.context.key = key
        return await self._classify_and_route(request, permit, logged)

    async def ask(self, message: Any, permit: Permit | None = None) -> Json:
        """The reply to a message of the JSON-lines protocol, which may be an error reply."""
        with permit or self.admission.admit() as held:
            reply = self.answer(message, held)
            return reply if isinstance(reply, dict) else await reply

    def answer(self, message: Any, permit: Permit) -> ReplyOrWait:
        """Like `ask`, but returns a reply that needs no wait directly, which saves a task."""
        self.counts["requests"] += 1
        if permit.size >= LARGE_BYTES:
            return self._answer_large(message, permit)
        try:
            return self._dispatch(self._read(message), permit)
        except Exception as error:
            return self._error_reply(error)

    def _prime(self, policy: Policy) -> None:
        """Has the default model encode described classes now, and not at the first request."""
        self.supervisor.prime(policy.question if self.model.describable else None)

    def _read(self, message: Any) -> ReadRoute | Decide | Control:
        """The work that grows with a request. It changes nothing, so any thread may do it."""
        request = read_request(message, self.presets)
        return self._read_route(request) if isinstance(request, Route) else request

    def _read_route(
        self, route: Route, data: bytes | None = None, headers: Headers = ()
    ) -> ReadRoute:
        began, policy = time.perf_counter(), self.policy
        # A parent that gives its own `devices`, or has no proxy, reaches the targets by itself.
        proxied = policy.has_urls and bool(route.api or (self.affinity and not route.devices))
        context = Context(policy, route.devices or self.candidates(policy), proxied)
        context.reading = read(
            policy,
            route.subject,
            api=route.api,
            data=data,
            headers=headers,
            with_needs=route.explain,
        )
        return ReadRoute(route, context, began)

    async def _answer_large(self, message: Any, permit: Permit) -> Json:
        try:
            reply = self._dispatch(await offload(permit.size, self._read, message), permit)
        except Exception as error:
            return self._error_reply(error)
        return reply if isinstance(reply, dict) else await reply

    def _dispatch(self, request: ReadRoute | Decide | Control, permit: Permit) -> ReplyOrWait:
        if isinstance(request, ReadRoute):
            context = request.context
            known = not (self.affinity or permit.size >= LARGE_BYTES) and (
                context.constrain() or self.classifier.known(context.policy, context.reading)
            )
            if not known:
                return self._classify_and_route(request, permit)
            context.decide(known)
            return self._route(request)
        if isinstance(request, Decide):
            return self._decide(request, permit)
        return {**self.status()} if request.op == "status" else self.reload()

    async def _classify_and_route(
        self, request: ReadRoute, permit: Permit, logged: bool = True
    ) -> Json:
        try:
            await self.classify(request.context, permit, request.route.deadline_ms)
            await self.before_select(request.context, permit.size)
            return self._route(request, logged)
        except Exception as error:
            return self._error_reply(error) | _explanation(request, [])

    def _route(self, request: ReadRoute, logged: bool = True) -> Json:
        context = request.context
        try:
            target = self.select(context)[0].target
        except RequestError as error:
            return self._error_reply(error) | _explanation(request, context.selector.steps)
        if logged:
            self.log_decision(context, target)
        reply = context.decision.reply(
            target, _ms_since(request.began), context.policy.min_likeness
        )
        return reply | _explanation(request, context.selector.steps)

    async def _decide(self, request: Decide, permit: Permit) -> Json:
        began = time.perf_counter()
        try:
            answer = await self._scheduler.run(PendingJob(request.job), permit, request.deadline_ms)
        except Exception as error:
            return self._error_reply(error)
        self.counts["decided"] += 1
        timing = {"scorer": answer.device, "decision_ms": _ms_since(began)}
        return {"model": self.model.name} | (answer.report.result or {}) | timing

    def _error_reply(self, error: Exception) -> Json:
        """A bug in Turnout fails one request, and leaves the daemon running."""
        self.counts["errors"] += 1
        if not isinstance(error, RequestError):
            log.warning("internal error: %r", error)
            error = RequestError("internal", f"internal error: {type(error).__name__}")
        return error.reply()


def _ms_since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 4)


def _explanation(request: ReadRoute, steps: list[str]) -> Json:
    if not request.route.explain:
        return {}
    context = request.context
    opening, needs = context.reading.opening, context.reading.needs
    explanation = Explanation(
        text=opening.text and masked_excerpt(context.policy, opening.text),
        chars=len(opening.text or ""),
        attached_chars=None if opening.attached_unsized else opening.attached_chars,
        left_out=opening.left_out,
        needs={
            name: getattr(needs, name) for name in ("tokens", "images", "tools", "output_tokens")
        },
        targets=steps,
    )
    return {"explain": explanation}

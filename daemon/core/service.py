"""One request in, one reply out: what every front end calls. It admits, classifies and places."""

import time
from collections.abc import Coroutine, Sequence
from typing import Any

import msgspec

from ...router.policy.compiled import Policy
from ...router.policy.gate import Decision, excerpt
from ...router.reading import Reading, read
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
from .classifier import Classifier
from .decision_log import DecisionLog
from .offload import LARGE_BYTES, offload
from .policy_source import PolicySource
from .preset_source import load_presets
from .scheduler import Scheduler
from .selection import Demand, Outlook, place

ReplyOrWait = Json | Coroutine[Any, Any, Json]


class ReadRoute(msgspec.Struct):
    """A route, with what has been read of it under the policy that was in force when it came."""

    route: Route
    policy: Policy
    reading: Reading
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
        self.outlook = Outlook()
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

    def needs_model(self, subject: str | Json) -> bool:
        return read(self.policy, subject).decision is None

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
        began, policy = time.perf_counter(), self.policy
        request = read_request(message, self.presets)
        if not isinstance(request, Route):
            return request
        reading = read(policy, request.subject, with_needs=request.explain)
        return ReadRoute(request, policy, reading, began)

    async def _answer_large(self, message: Any, permit: Permit) -> Json:
        try:
            reply = self._dispatch(await offload(permit.size, self._read, message), permit)
        except Exception as error:
            return self._error_reply(error)
        return reply if isinstance(reply, dict) else await reply

    def _dispatch(self, request: ReadRoute | Decide | Control, permit: Permit) -> ReplyOrWait:
        if isinstance(request, ReadRoute):
            decision = self.classifier.known(request.policy, request.reading)
            return self._route(request, decision) if decision else self._classify(request, permit)
        if isinstance(request, Decide):
            return self._decide(request, permit)
        return {**self.status()} if request.op == "status" else self.reload()

    async def _classify(self, request: ReadRoute, permit: Permit) -> Json:
        policy, reading, route = request.policy, request.reading, request.route
        try:
            decision = await self.classifier.classify(policy, reading, permit, route.deadline_ms)
            return self._route(request, decision)
        except Exception as error:
            explained = {"explain": _explanation(reading, []).as_dict()} if route.explain else {}
            return self._error_reply(error) | explained

    def _route(self, request: ReadRoute, decision: Decision) -> Json:
        route, policy, reading = request.route, request.policy, request.reading
        steps: list[str] | None = [] if route.explain else None
        try:
            demand = Demand(reading.needs, route.devices or self.candidates(policy))
            target = place(policy, decision, demand, self.outlook, steps)
        except RequestError as error:
            reply = self._error_reply(error)
        else:
            self.decisions.record(decision, target, reading.opening.text)
            reply = decision.reply(target, _ms_since(request.began), policy.min_likeness)
        if steps is not None:
            reply["explain"] = _explanation(reading, steps).as_dict()
        return reply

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


def _explanation(reading: Reading, steps: list[str]) -> Explanation:
    opening = reading.opening
    return Explanation(
        text=opening.text and excerpt(opening.text),
        chars=len(opening.text or ""),
        attached_chars=None if opening.attached_unsized else opening.attached_chars,
        left_out=opening.left_out,
        needs=msgspec.structs.asdict(reading.needs),
        targets=steps,
    )

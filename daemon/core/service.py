"""One request in, one reply out: what every front end calls. It admits, classifies and places."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from ...router.policy.compiled import Policy
from ...router.policy.gate import Decision, excerpt
from ...router.reading import Reading, read
from ...router.request import Control, Decide, Route, read_request
from ...router.wire import PROTOCOL, Json, RequestError
from ...router.wire.replies import Explanation, Greeting, Status
from ..models.names import Model, resolve
from ..scoring.jobs import Outcome, Ticket
from ..scoring.specs import Spec, roster, scorer_names
from ..settings import Settings
from ..system.clock import Clock
from ..system.logs import LogFile, log
from .admission import Permit
from .callbacks import LARGE_BYTES, Cancel, Reply, aside, awaited, nothing
from .classifier import Classifier
from .decision_log import DecisionLog
from .pending import Errands
from .policy_source import PolicySource
from .preset_source import load_presets
from .selection import Demand, Outlook, place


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
        self._born = time.perf_counter()
        self.settings = settings
        self.model = model or resolve(settings.model)
        self.policies = PolicySource(settings.route_policy, self.model)
        self.presets = load_presets(settings.presets)
        scorer_names(settings)
        self.clock = clock or Clock()
        self._errands = Errands(settings.deadline_ms, max_pending, self.clock)
        self.admission, self.supervisor = self._errands.admission, self._errands.supervisor
        self.classifier = Classifier(self._errands)
        self.outlook = Outlook()
        self.decisions = DecisionLog(settings.log_decisions, settings.log_text)
        self.log_files: list[LogFile] = [self.decisions.file] if self.decisions.file else []
        self.counts = self.decisions.counts
        self.load_ms = 0.0
        self._specs: Sequence[Spec] = ()
        self._large: set[asyncio.Task[None]] = set()
        self._prime(self.policy)
        self.policies.listeners.append(self._prime)

    @property
    def policy(self) -> Policy:
        return self.policies.current

    def prepare(self) -> None:
        """The part of starting that blocks, since it may download the model."""
        self._specs = self._specs or roster(self.settings, self.model)

    async def start(self) -> None:
        self.prepare()
        try:
            await self.supervisor.start(self._specs)
        except BaseException:
            await self.close()
            raise
        self.load_ms = round((time.perf_counter() - self._born) * 1000, 1)

    async def close(self) -> None:
        await self.supervisor.close()
        while self.log_files:
            self.log_files.pop().close()

    def greeting(self) -> Greeting:
        scorers = self.supervisor.status()
        ready = any(scorer.state == "ready" for scorer in scorers)
        state = "ready" if ready else "degraded"
        return Greeting(state, ready, PROTOCOL, self.model.name, self.load_ms, scorers)

    def status(self) -> Status:
        return Status(
            **msgspec.structs.asdict(self.greeting()),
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
        with permit or self.admission.admit() as held:
            return await awaited(partial(self.handle, message, held))

    def handle(self, message: Any, permit: Permit, reply: Reply) -> Cancel:
        """Calls `reply` exactly once, now or later, unless cancelled first."""
        self.counts["requests"] += 1
        if permit.size < LARGE_BYTES:
            return self._answer(self._read(message), permit, reply)

        async def handle_large() -> None:
            request = await aside(permit.size, self._read, message)
            reply(await awaited(partial(self._answer, request, permit)))

        self._large.add(task := asyncio.create_task(handle_large()))
        task.add_done_callback(self._large.discard)
        return task.cancel

    def _prime(self, policy: Policy) -> None:
        """The default model encodes described classes when it first meets them: let that be now."""
        self.supervisor.prime(policy.question if self.model.describable else None)

    def _read(self, message: Any) -> ReadRoute | Decide | Control | RequestError:
        """The work that grows with a request. It changes nothing, so any thread may do it."""
        began, policy = time.perf_counter(), self.policy
        try:
            request = read_request(message, self.presets)
            if not isinstance(request, Route):
                return request
            reading = read(policy, request.subject, with_needs=request.explain)
            return ReadRoute(request, policy, reading, began)
        except Exception as error:
            return _as_request_error(error)

    def _answer(
        self, request: ReadRoute | Decide | Control | RequestError, permit: Permit, reply: Reply
    ) -> Cancel:
        try:
            match request:
                case ReadRoute(route, policy, reading):
                    done = partial(self._routed, request, reply)
                    return self.classifier.classify(
                        policy, reading, permit, route.deadline_ms, done
                    )
                case Decide(job, deadline_ms):
                    decided = partial(self._decided, time.perf_counter(), reply)
                    return self._errands.run(Ticket(job), permit, deadline_ms, decided)
                case Control(op):
                    answer = self.status().as_dict() if op == "status" else self.reload()
                case RequestError():
                    answer = self._refusal(request)
        except Exception as error:
            answer = self._refusal(_as_request_error(error))
        reply(answer)
        return nothing

    def _routed(self, request: ReadRoute, reply: Reply, decision: Decision | RequestError) -> None:
        route, policy, reading = request.route, request.policy, request.reading
        steps: list[str] | None = [] if route.explain else None
        try:
            if isinstance(decision, RequestError):
                raise decision
            demand = Demand(reading.needs, route.devices or self.candidates(policy))
            target = place(policy, decision, demand, self.outlook, steps)
        except RequestError as error:
            answer = self._refusal(error)
        else:
            self.decisions.record(decision, target, reading.opening.text)
            answer = decision.reply(target, _ms_since(request.began), policy.min_likeness)
        if steps is not None:
            answer["explain"] = _explanation(reading, steps).as_dict()
        reply(answer)

    def _decided(self, began: float, reply: Reply, outcome: Outcome, device: str) -> None:
        if isinstance(outcome, RequestError):
            return reply(self._refusal(outcome))
        self.counts["decided"] += 1
        timing = {"scorer": device, "decision_ms": _ms_since(began)}
        reply({"model": self.model.name} | (outcome.result or {}) | timing)

    def _refusal(self, error: RequestError) -> Json:
        self.counts["errors"] += 1
        return error.reply()


def _as_request_error(error: Exception) -> RequestError:
    """A fault of ours must cost one request, not the daemon."""
    if isinstance(error, RequestError):
        return error
    log.warning("internal error: %r", error)
    return RequestError("internal", f"internal error: {type(error).__name__}")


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

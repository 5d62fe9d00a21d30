"""Sends an LLM request to the target that the policy picks, and streams the reply back."""

import time
from collections.abc import Sequence

from aiohttp import web

from ...router.apis.endpoints import Basis, Endpoint
from ...router.conversation.needs import Needs
from ...router.policy.compiled import NoTarget, Policy
from ...router.policy.gate import Decision, excerpt
from ...router.wire import RequestError
from ..core.admission import Permit
from ..core.offload import offload
from ..core.selection import Demand
from ..core.service import Service
from ..frontends.http.metrics import Metrics
from ..system.logs import log
from ..targets.client import Call, Outgoing
from ..targets.pool import Pool, Replica
from .account import Entry, Traffic
from .affinity import Affinity, Served
from .failover import Delivery
from .read import UNCLASSIFIED, Parsed, named_target, no_api, parse, target_by_model
from .refusals import last_word
from .relay import passed_on, relay
from .replies import ROUTE_HEADER, HttpError, route_line
from .uploads import Uploads
from .usage import Tap

NOT_SENT_ON = frozenset(
    {"host", "expect", "accept-encoding", "content-encoding", "content-length", "content-type"}
    | {"authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie", "origin"}
)


class Proxy:
    def __init__(
        self,
        service: Service,
        uploads: Uploads,
        pool: Pool,
        traffic: Traffic,
        metrics: Metrics,
        affinity: Affinity,
    ) -> None:
        self._service, self._uploads, self._pool = service, uploads, pool
        self._traffic, self._metrics = traffic, metrics
        self._affinity = affinity

    async def handle(self, endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
        entry = Entry(endpoint.path)
        try:
            return await self._handle(endpoint, request, entry)
        except Exception as error:
            entry.row.status, entry.row.complete = HttpError.of(error).status, True
            raise
        finally:
            self._traffic.record(entry, self._service.policy)

    async def _handle(
        self, endpoint: Endpoint, request: web.Request, entry: Entry
    ) -> web.StreamResponse:
        row = entry.row
        with self._service.admission.admit() as permit:
            raw = await self._uploads.read(request, permit) or None
            if raw is None and endpoint.basis is not Basis.ID:
                raw = b""
            policy = self._service.policy
            about = request.match_info.get("id")
            parsed = await offload(permit.size, parse, policy, endpoint, raw, about)
            delivery, classified = await self._plan(policy, endpoint, parsed, permit)
            decision, text = delivery.decision, parsed.reading.opening.text
            row.label, row.confidence = decision.label, decision.confidence
            row.attempts = delivery.attempts
            if self._service.settings.log_text and text:
                row.text = excerpt(text)
            outgoing = _outgoing(request, endpoint, raw, parsed)
            try:
                replica, call = await delivery.send(self._pool, outgoing)
                row.target = replica.name
            except NoTarget as refusal:
                response, row.target = last_word(endpoint, delivery, refusal, parsed.reading.needs)
                response.headers[ROUTE_HEADER] = _route_line(decision, row.target)
                row.status, row.complete = response.status, True
                return response
            finally:
                if classified:
                    self._service.decisions.record(decision, row.target or "none", text)
        del raw, outgoing, text  # a stream may last minutes
        parsed.reading.opening.text = None
        with call:
            return await self._pass_on(
                request, endpoint, parsed, Served(replica, decision), call, entry
            )

    async def _plan(
        self, policy: Policy, endpoint: Endpoint, parsed: Parsed, permit: Permit
    ) -> tuple[Delivery, bool]:
        """Where the request may go, and whether it was classified to find that out."""
        candidates = self._candidates(policy, endpoint)
        demand = Demand(parsed.reading.needs, candidates, endpoint.api)
        await self._affinity.recall(parsed.ties)
        issuer = self._affinity.issuer(parsed.ties)
        if issuer and issuer.replica.name not in candidates:
            issuer = None
        if endpoint.basis is Basis.MODEL:
            demand.bound = target_by_model(policy, endpoint, parsed.model, candidates)
        elif issuer:
            demand.bound = issuer.replica.name
        elif (name := named_target(policy, parsed.model)) in candidates:
            demand.bound = name

        decision = issuer.decision if issuer else UNCLASSIFIED
        classified = endpoint.basis is Basis.CLASS and (demand.bound is None or policy.strict)
        if classified:
            found = await self._classify(policy, parsed, permit)
            if demand.bound and not policy.allows(found.label, demand.bound):
                demand.bound = None
            decision = decision if demand.bound and policy.confines(decision.label) else found
        elif (private := parsed.reading.decision) and policy.confines(private.label):
            decision = private

        signer = self._affinity.signer(parsed.ties)
        if signer:
            demand.prefer = {signer.replica.name: "it signed the conversation's reasoning"}
        if endpoint.counts:
            demand.needs = Needs()
        known = issuer or self._affinity.last_server(parsed.ties)
        familiar = known.replica if known else None
        return Delivery(
            policy, decision, demand, familiar, bool(issuer), endpoint.counts
        ), classified

    def _candidates(self, policy: Policy, endpoint: Endpoint) -> Sequence[str]:
        reachable = {name for name, target in policy.targets.items() if target.url}
        candidates = [name for name in self._service.candidates(policy) if name in reachable]
        if not candidates:
            raise HttpError(
                400,
                "unsupported",
                "no target in the policy has a url, so this server generates no text. "
                "It answers typed questions at /v1/systemone, and routes at /v1/route.",
            )
        if not (endpoint.counts or any(endpoint.api in policy.targets[n].apis for n in candidates)):
            raise no_api(endpoint)
        return candidates

    async def _classify(self, policy: Policy, parsed: Parsed, permit: Permit) -> Decision:
        began = time.perf_counter()
        try:
            decision = await self._service.classifier.classify(policy, parsed.reading, permit)
        except RequestError as error:
            cause = "the policy has an `only` row, and " * policy.strict + str(error)
            raise HttpError(503, error.code, cause) from None
        self._metrics.observe(time.perf_counter() - began)
        return decision

    async def _pass_on(
        self,
        request: web.Request,
        endpoint: Endpoint,
        parsed: Parsed,
        served: Served,
        call: Call,
        entry: Entry,
    ) -> web.StreamResponse:
        row, affinity = entry.row, self._affinity
        row.status, row.first_token_ms = call.status, entry.elapsed_ms()
        if call.status < 300 and not endpoint.counts:
            row.moved_from = self._note_move(parsed, served.replica)
            await affinity.remember(parsed.ties, served)
        tap = Tap(call.content_type, wants_id=endpoint.issues)
        generates = endpoint.basis is not Basis.ID and not endpoint.counts

        async def watch(chunk: bytes, last: bool) -> None:
            had_id = tap.id
            tap.feed(chunk, last=last)
            if (issued := None if had_id else tap.id) or tap.signatures:
                await affinity.heard(issued, tap.signatures, served)
                tap.signatures.clear()
            if generates:  # a stored response's usage was counted when it was made
                row.input_tokens, row.output_tokens = tap.input_tokens, tap.output_tokens

        header = {ROUTE_HEADER: _route_line(served.decision, row.target)}
        response, row.complete = await relay(request, call, header, watch)
        return response

    def _note_move(self, parsed: Parsed, replica: Replica) -> str | None:
        signer = self._affinity.signer(parsed.ties)
        if not signer or signer.replica.name == replica.name:
            return None
        log.warning(
            "a conversation with signed reasoning moved from %s to %s, which may not accept it",
            signer.replica.name,
            replica.name,
        )
        return signer.replica.name


def _outgoing(
    request: web.Request, endpoint: Endpoint, raw: bytes | None, parsed: Parsed
) -> Outgoing:
    pairs = request.rel_url.raw_query_string.split("&")
    return Outgoing(
        request.rel_url.raw_path,
        raw,
        request.method,
        query="&".join(pair for pair in pairs if not pair.startswith("key=")),  # the client's own
        headers=list(passed_on(request.headers, but=NOT_SENT_ON)),
        streamed=parsed.streamed,
        names_model=endpoint.basis is not Basis.ID,
    )


def _route_line(decision: Decision, target: str | None) -> str:
    return route_line(decision.label, decision.confidence, target or "none")

"""A proxied request, phase by phase.

read ─ classify ─ select ─┬─ prepare ─ send ─ judge ─┬─ relay ─ account
                          └────── next target ───────┘
"""

import os
import time
from collections import Counter
from collections.abc import Callable

from aiohttp import web

from ...router.apis import APIS, Basis, Endpoint
from ...router.history import History
from ...router.policy.selection import Cause, Choice, NoTarget, Refusal
from ...router.privacy import Mask
from ...router.wire.logs import REQUEST_LOG_VERSION, LoggedRequest
from ..core.affinity import Affinity
from ..core.context import masked_excerpt
from ..core.service import Service
from ..system.logs import timestamp
from ..targets.failures import Failure
from ..targets.pool import TargetPool
from .account import Accounts
from .authenticate import KEY_NAME
from .context import Exchange, ProxyContext
from .downstream import Downstream
from .failover import NotSent, note_missing_apis, pick_replicas, rule_out
from .judge import judge, why_unusable_reply
from .prepare import prepare
from .read import read
from .record import record
from .recorder import Recorder
from .redact import mask_errors
from .refusals import last_word, pass_on_error
from .relay import relay
from .replies import REQUEST_ID_HEADER, HttpError
from .uploads import Uploads

NO_URLS = (
    "no target in the policy has a url, so this server generates no text. "
    "It answers typed questions at /v1/systemone, and routes at /v1/route."
)


class Proxy:
    def __init__(
        self,
        service: Service,
        pool: TargetPool,
        uploads: Uploads,
        mask_key: bytes,
        recorder: Recorder | None,
    ) -> None:
        assert service.affinity and service.budgets
        self.listeners: list[Callable[[LoggedRequest], None]] = []
        """Each is given the row of every request that has ended."""
        self.on_decision: Callable[[float], None] = lambda seconds: None
        self._service, self._pool, self._uploads = service, pool, uploads
        self._affinity: Affinity = service.affinity
        self._mask_key, self._recorder = mask_key, recorder
        self._history, self._accounts = History(), Accounts(service.budgets, pool)
        self._bytes_held = Counter[str]()

    async def handle(self, endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
        context = self._new_context(endpoint, request)
        row, client = context.row, context.client
        try:
            with self._service.admission.admit() as context.permit:
                await self._read(context)
                await self._classify(context)
                return await self._forward(context)
        except ConnectionError:  # the client has left
            return client.stream or web.Response(status=499)
        except Exception as error:
            refusal = HttpError.of(error, proxied=True)
            row.status, row.complete, row.error = refusal.status, True, str(refusal)
            return await client.refuse(refusal)
        finally:
            client.close()
            if row.error:
                mask_errors(context)
            row.total_ms = context.elapsed_ms()
            for listener in self.listeners:
                listener(row)

    def _new_context(self, endpoint: Endpoint, request: web.Request) -> ProxyContext:
        key, request_id = request[KEY_NAME], f"req_{os.urandom(12).hex()}"
        row = LoggedRequest(
            version=REQUEST_LOG_VERSION,
            time=timestamp(),
            id=request_id,
            path=endpoint.path,
            key=key,
        )
        client = Downstream(request, APIS[endpoint.api])
        client.headers[REQUEST_ID_HEADER] = request_id
        policy = self._service.policy
        return ProxyContext(
            policy, key=key, request=request, endpoint=endpoint, row=row, client=client
        )

    async def _read(self, context: ProxyContext) -> None:
        endpoint = context.endpoint
        data = await self._uploads.read(context.request, context.permit, forms=endpoint.opaque)
        context.data = data if data or endpoint.basis is not Basis.ID else None
        policy = context.policy = self._service.policy
        context.candidates = self._service.candidates(policy)
        await read(context, self._history)
        if not policy.has_urls:
            raise HttpError(400, "unsupported", NO_URLS)

    async def _classify(self, context: ProxyContext) -> None:
        began = time.perf_counter()
        await self._service.classify(context, context.permit)
        row, decision, reading = context.row, context.decision, context.reading
        if context.is_classified:
            self.on_decision(time.perf_counter() - began)
        row.label, row.confidence, row.source = decision.label, decision.confidence, decision.source
        row.difficulty, row.conversation = decision.difficulty, context.conversation_id()
        if self._service.settings.log_text and reading.opening.text:
            row.text = masked_excerpt(context.policy, reading.opening.text)
        context.name_target(None)
        if marks := context.new_private_marks():
            await self._affinity.mark_private(marks, context.lasting_private)

    async def _forward(self, context: ProxyContext) -> web.StreamResponse:
        """Tries one target after another, until one answers or none is left."""
        if context.streamed:
            context.client.watch(keep_alive=True)
        try:
            while True:
                await self._service.before_select(context, len(context.data or b""))
                choices = self._select(context)
                replicas, familiar = pick_replicas(context, self._pool, choices)
                if not replicas:
                    continue
                context.hold_body_for(choices[0].target, self._bytes_held)
                with await self._pool.acquire(replicas, familiar) as attempt:
                    exchange = context.begin_exchange(attempt, choices)
                    if response := await self._exchange(context, exchange):
                        return response
        except NoTarget as refusal:
            if unusable := context.take_back_unusable():  # it is better than no answer
                return await self._answer(context, unusable)
            context.name_target(None)
            self._service.log_decision(context, "none")
            return await last_word(context, refusal)
        finally:
            context.release_body()

    def _select(self, context: ProxyContext) -> list[Choice]:
        try:
            return self._service.select(context)
        finally:
            context.row.skipped = context.selector.skipped

    async def _exchange(
        self, context: ProxyContext, exchange: Exchange
    ) -> web.StreamResponse | None:
        """The client's response, or None if another target is to be tried."""
        try:
            await self._check_context(context, exchange)
            await self._choose_mask(context, exchange)
            outgoing = await prepare(context, exchange, self._pool)
            await self._accounts.reserve(context, exchange)
            exchange.call = await exchange.attempt.send(outgoing)
            del outgoing  # a stream may last minutes
            if mistake := await judge(context, exchange):
                self._service.log_decision(context, exchange.replica.name)
                return await pass_on_error(context, exchange, mistake)
            exchange.attempt.worked()
            if why := await why_unusable_reply(context, exchange):
                exchange.row.cost = self._accounts.charge(context, exchange)
                context.ask_again(exchange, why)
                return None
            return await self._answer(context, exchange)
        except Failure as failure:
            rule_out(context, self._pool, exchange, failure)
            return None
        finally:
            await self._accounts.settle(context, exchange)

    async def _check_context(self, context: ProxyContext, exchange: Exchange) -> None:
        """Ollama cuts a long conversation silently, so a local server is asked what it holds."""
        reading, needs = context.reading, context.constraints.needs
        model, attempt = exchange.replica.target.model or reading.model, exchange.attempt
        if why := await self._pool.why_it_would_cut(
            attempt, model, exchange.api, needs, reading.body
        ):
            raise NotSent(Refusal(why, Cause.SIZE))

    async def _choose_mask(self, context: ProxyContext, exchange: Exchange) -> None:
        secrets, memory = context.reading.facts.findings.secrets, context.memory
        is_guarded = exchange.replica.target.hosted and context.policy.secrets != "allow"
        if is_guarded and (secrets or memory.masked):
            exchange.mask = Mask(self._mask_key, secrets | memory.secrets, stored=memory.masked)
            context.row.masked = len({secret.value for secret in secrets})
            await self._affinity.mark_masked(context.reading.keys.stored, exchange.mask)

    async def _answer(self, context: ProxyContext, exchange: Exchange) -> web.StreamResponse:
        holder = context.take_answer(exchange)
        self._service.log_decision(context, holder.target)
        note_missing_apis(context, self._pool, exchange)
        if context.is_billed:
            await self._affinity.served(context.reading.keys, holder)
            if self._recorder:
                await record(context, self._recorder, self._mask_key)
        context.release_body()
        try:
            return await relay(context, exchange, self._affinity, holder)
        finally:
            self._accounts.charge(context, exchange)
            self._accounts.compare_with_default(context, exchange)

"""Asks a target for one reply. All that `measure` sends out passes the privacy check here."""

import asyncio
import re
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple, Self
from urllib.parse import quote

from ....router.apis import APIS, ApiName, Reply, ReplyReader, Rewriter, Usage
from ....router.apis.api import at, objects
from ....router.apis.messages import VERSION_HEADER
from ....router.apis.translation import Translation, Translator
from ....router.cache import digest
from ....router.policy.compiled import Policy
from ....router.privacy import Mask
from ....router.wire import MAX_LINE_BYTES, Json, RequestError, as_text, decode, encode
from ...core.mask_key import load_mask_key
from ...targets.blame import blame
from ...targets.client import Call, Outgoing
from ...targets.failures import Failure, Fault, Response, retry_after_s
from ...targets.pool import TargetPool
from .replay import Replay

BUSY_STATUSES, BUSY_RETRIES, LONGEST_WAIT_S = (429, 503, 529), 3, 60.0
LISTING_S = 10
OPTIONAL_FIELD = re.compile(
    rb"\b(temperature|top_p|top_k|seed|stop|stream_options|reasoning_effort|store)\b"
)
"""A request that is refused for one of these is sent again without it."""


class Answer(NamedTuple):
    reply: Reply
    usage: Usage
    first_token_ms: float
    ms_per_token: float
    tokens: int
    """How many it wrote: as the target reported, or else an estimate."""


class Caller:
    def __init__(self, policy: Policy, timeout_s: float) -> None:
        self._policy, self._timeout_s = policy, timeout_s
        self._refused_fields = defaultdict[str, frozenset[str]](frozenset)
        self.spent = 0.0

    async def __aenter__(self) -> Self:
        self._pool = TargetPool(self._policy)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def model_of(self, name: str) -> tuple[str, str | None]:
        """The model behind a name: as the policy has it, and as its server lists it, if it does."""
        target = self._policy.targets[name]
        model = target.model or name
        if target.command:  # which is not started only to be asked, and may hold a key
            return f"{model} (command {digest(as_text(target.command)).hex()[:8]})", None
        with suppress(Failure, RequestError, TimeoutError):
            async with asyncio.timeout(LISTING_S):
                with await self._pool.acquire(self._pool.replicas[name]) as attempt:
                    listing = decode((await attempt.fetch("/v1/models", None)).body)
            listed = [*objects(at(listing, "data"))]
            named = [each for each in listed if each.get("id") in (model, f"{model}:latest")]
            if len(found := named or listed) == 1:
                # An alias hides the file, but vLLM gives its `root` and llama-server its size.
                marks = found[0].get("id"), found[0].get("root"), at(found[0], "meta", "size")
                return model, " ".join(map(str, dict.fromkeys(filter(None, marks))))
        return model, None

    async def ask(self, name: str, replay: Replay, tokens: int, streamed: bool = False) -> Answer:
        """Tries each API that the target may speak, until one has a route. Raises Failure."""
        if reason := replay.why_forbidden(name):
            raise Failure(reason, Fault.REQUEST)
        target = self._policy.targets[name]
        tokens = min(tokens, target.max_output or tokens)
        failure = Failure("it has no route for this request", Fault.NO_ROUTE)
        for api in replay.apis(target):
            try:
                return await self._persist(name, replay, api, tokens, streamed)
            except RequestError as error:
                raise Failure(str(error), Fault.REQUEST) from None
            except Failure as error:
                if (failure := error).fault is not Fault.NO_ROUTE:
                    raise
        raise failure

    async def _persist(
        self, name: str, replay: Replay, api: ApiName, tokens: int, streamed: bool
    ) -> Answer:
        """Asks again after a wait if the target is busy, and without a field that it refuses."""
        target, body, translation = (
            self._policy.targets[name],
            replay.limited(tokens, streamed),
            None,
        )
        model = target.model or name
        if api != replay.api:
            translator = Translator(replay.endpoint, body)
            translation = translator.translate(api, id="replay", model=model, streamed=streamed)
            body, path = translation.body, translation.endpoint.path
        elif api == "gemini":
            path = (
                APIS[api]
                .endpoints[streamed]
                .path.replace("{model}", quote(model.removeprefix("models/")))
            )
        else:
            body, path = (
                body | {"model": model} | APIS[api].usage_fields(body),
                replay.endpoint.path,
            )
        request = Outgoing(path, api=api, streamed=streamed)
        request.query = "alt=sse" if api == "gemini" and streamed else ""
        request.headers = [*VERSION_HEADER.items()] if api == "messages" else []

        refused, waits = self._refused_fields[name], 0
        while True:
            sent = {key: body[key] for key in body if key not in (*refused, *target.drop_fields)}
            if api != "chat" and "max_tokens" in body:
                sent["max_tokens"] = body["max_tokens"]
            elif "max_tokens" in refused and "max_tokens" in body:
                sent["max_completion_tokens"] = body["max_tokens"]
            try:
                answer = await self._send(name, replay, request, sent, translation)
            except Failure as failure:
                if not (response := failure.response):
                    raise
                if response.status in BUSY_STATUSES and (waits := waits + 1) <= BUSY_RETRIES:
                    wait_s = retry_after_s(response)
                    await asyncio.sleep(min(LONGEST_WAIT_S, 2**waits if wait_s is None else wait_s))
                elif named := (_fields_refused(response) & sent.keys()) - refused:
                    refused |= named
                else:
                    raise
            else:
                self._refused_fields[name] |= refused
                return answer

    async def _send(
        self,
        name: str,
        replay: Replay,
        request: Outgoing,
        body: Json,
        translation: Translation | None,
    ) -> Answer:
        pool, target, data, mask = self._pool, self._policy.targets[name], encode(body), None
        if target.hosted and replay.findings.secrets and self._policy.secrets != "allow":
            mask = Mask(load_mask_key(), replay.findings.secrets)
        request.body = [mask.request(data) if mask else data]
        with await pool.acquire(pool.usable(name)) as attempt:
            try:
                start_s = 0 if pool.is_running(name) else target.start_s
                async with asyncio.timeout(self._timeout_s + start_s):
                    if why := await pool.why_it_would_cut(
                        attempt, target.model or name, request.api, replay.needs, body
                    ):
                        raise Failure(why, Fault.OVERFLOW)
                    began = time.perf_counter()
                    call = await attempt.send(request)
                    if call.status >= 300:
                        raise _failure(await call.rest(), attempt.key)
                    kind, steps = call.content_type, list[Rewriter]()
                    steps += [mask.restorer(request.api, kind)] if mask else []
                    if translation:
                        steps.append(translation.reply(kind))
                        kind = translation.content_type
                    answer = await _read(
                        call, steps, ReplyReader(replay.api, kind, keep=True), began
                    )
            except TimeoutError:
                raise Failure(f"its reply took more than {self._timeout_s:g} s") from None
            attempt.worked()
        if target.price:
            usage = answer.usage
            cache = usage.cached_tokens or 0, usage.cache_write_tokens or 0
            read = usage.input_tokens or replay.needs.prompt_tokens
            self.spent += target.price.of(read, answer.tokens, *cache)
        return answer


async def _read(call: Call, steps: list[Rewriter], reader: ReplyReader, began: float) -> Answer:
    arrivals, size, last = list[float](), 0, False
    while not last:
        chunk, before = await call.read(), reader.output_bytes
        last, size = not chunk, size + len(chunk)
        if size > MAX_LINE_BYTES:
            raise Failure(f"its reply is over {MAX_LINE_BYTES >> 20} MiB")
        for step in steps:
            chunk = step.feed(chunk, last)
        reader.feed(chunk, last)
        if reader.output_bytes > before:
            arrivals.append(1000 * (time.perf_counter() - began))
    reply, usage = reader.reply(), reader.usage or Usage()
    if reader.error:
        raise Failure(f"its reply holds an error: {reader.error[:300].decode(errors='replace')}")
    if not (arrivals or reply.stop):
        raise Failure("its reply is empty, or is not in its API's form")
    arrivals = arrivals or [1000 * (time.perf_counter() - began)]
    tokens = usage.output_tokens or max(len(arrivals), reader.output_bytes // 4)
    pace = (arrivals[-1] - arrivals[0]) / max(1, tokens - 1)
    return Answer(reply, usage, arrivals[0], pace, tokens)


def _failure(response: Response, key: str | None) -> Failure:
    said, blamed = response.body.decode(errors="replace"), blame(response)
    said = said.replace(key, "[key]") if key else said
    fault = blamed.fault if blamed else Fault.REQUEST
    return Failure(f"it answered {response.status}: {said[:300]}", fault, response)


def _fields_refused(response: Response) -> set[str]:
    """Newer OpenAI models refuse `max_tokens`, and name the field that replaces it."""
    said = response.body if response.status in (400, 422) else b""
    named = {field.decode() for field in OPTIONAL_FIELD.findall(said)}
    return named | ({"max_tokens"} if b"max_completion_tokens" in said else set())

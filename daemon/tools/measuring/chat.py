"""One chat completion from a target, for its text."""

import asyncio
from collections import Counter
from typing import Any

import msgspec

from ....router.conversation.bodies import listed, text_of
from ....router.policy.compiled import Policy
from ....router.wire import MAX_LINE_BYTES, Json, RequestError, as_text, decode, encode
from ...targets.client import Outgoing
from ...targets.failures import Down, Fault, retry_after_s
from ...targets.pool import Pool
from .timing import PATH

ATTEMPTS = 4
LONGEST_WAIT_S = 60.0


class _Message(msgspec.Struct):
    content: Any = None
    tool_calls: Any = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class Asker:
    def __init__(self, policy: Policy, patience_s: float) -> None:
        self._policy, self._patience_s = policy, patience_s
        self._pool = Pool(policy)
        self.spent = 0.0
        self.cut_short = Counter[str]()

    async def close(self) -> None:
        await self._pool.close()

    async def ask(self, name: str, body: Json) -> str:
        """Raises Down."""
        target = self._policy.targets[name]
        data = await self._persist(name, body | {"model": target.model or name})
        try:
            completion = msgspec.convert(decode(data), _Completion)
            choice, usage = completion.choices[0], completion.usage or _Usage()
        except (RequestError, msgspec.ValidationError, IndexError):
            raise Down("its reply is not a chat completion") from None
        if target.price:
            self.spent += target.price.of(usage.prompt_tokens or 0, usage.completion_tokens or 0)
        self.cut_short[name] += choice.finish_reason == "length"
        said = "".join(filter(None, map(text_of, listed(choice.message.content))))
        return said or as_text(choice.message.tool_calls or "")

    async def _persist(self, name: str, body: Json) -> bytes:
        """Again if the target asks for a wait, or for the newer name of `max_tokens`."""
        for attempt in range(1, ATTEMPTS):
            try:
                return await self._post(name, body)
            except Down as error:
                if "max_completion_tokens" in str(error) and "max_tokens" in body:
                    body["max_completion_tokens"] = body.pop("max_tokens")
                elif error.rejection and error.rejection.status in (429, 503, 529):
                    wait_s = retry_after_s(error.rejection)
                    await asyncio.sleep(
                        min(LONGEST_WAIT_S, 2**attempt if wait_s is None else wait_s)
                    )
                else:
                    raise
        return await self._post(name, body)

    async def _post(self, name: str, body: Json) -> bytes:
        replica = self._pool.pick(name) or self._pool.replicas[name][0]
        start_s = 0 if self._pool.is_running(name) else replica.target.start_s
        try:
            async with asyncio.timeout(self._patience_s + start_s):
                with await self._pool.call(replica, Outgoing(PATH, encode(body))) as call:
                    data = bytearray(call.first)
                    while len(data) <= MAX_LINE_BYTES and (chunk := await call.read()):
                        data += chunk
        except TimeoutError:
            raise Down(f"its reply took more than {self._patience_s:g} s") from None
        if call.status >= 400:
            said = data[:300].decode(errors="replace")
            raise Down(f"it answered {call.status}: {said}", fault=Fault.DECLINED)
        return bytes(data)

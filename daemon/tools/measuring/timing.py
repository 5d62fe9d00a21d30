"""Times one streamed chat completion on a target."""

import asyncio
import time
from typing import Any, NamedTuple

from ....router.conversation.bodies import listed
from ....router.policy.compiled import Target
from ....router.wire import Json, Lines, RequestError, decode, encode
from ...targets.client import Outgoing
from ...targets.failures import Down
from ...targets.pool import Pool

PATH = "/v1/chat/completions"
OUTPUT_FIELDS = ("content", "reasoning_content", "reasoning", "tool_calls")


class Timing(NamedTuple):
    first_token_ms: float
    ms_per_token: float
    tokens: int


async def time_reply(
    pool: Pool, name: str, target: Target, body: Json, patience_s: float
) -> Timing:
    """Raises Down for any failure."""
    request = body | {
        "model": target.model or name,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    arrivals: list[float] = []
    counted = None
    began = time.perf_counter()
    try:
        async with asyncio.timeout(patience_s + target.start_s * bool(target.command)):
            outgoing = Outgoing(PATH, encode(request), streamed=True)
            with await pool.call(pool.replicas[name][0], outgoing) as response:
                chunk = response.first
                if response.status >= 400:
                    raise Down(
                        f"it answered {response.status}: {chunk[:200].decode(errors='replace')}"
                    )
                lines = Lines()
                while chunk:
                    now = time.perf_counter()
                    for event in map(_event, lines.feed(chunk)):
                        arrivals += [now] * _has_output(event)
                        counted = _field(event.get("usage"), "completion_tokens") or counted
                    chunk = await response.read()
    except TimeoutError:
        raise Down(f"its reply took more than {patience_s:.0f} s") from None
    if not arrivals:
        raise Down("it streamed no tokens")
    tokens = counted if isinstance(counted, int) else len(arrivals)
    return Timing(
        (arrivals[0] - began) * 1000,
        (arrivals[-1] - arrivals[0]) * 1000 / max(1, tokens - 1),
        tokens,
    )


def _event(line: bytes | None) -> Json:
    try:
        event = decode(line[5:]) if line and line.startswith(b"data:") else None
    except RequestError:  # such as [DONE]
        return {}
    return event if isinstance(event, dict) else {}


def _field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _has_output(event: Json) -> bool:
    deltas = [_field(choice, "delta") for choice in listed(event.get("choices"))]
    return any(_field(delta, key) for delta in deltas for key in OUTPUT_FIELDS)

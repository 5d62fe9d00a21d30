"""Decides whether a request is recorded, and masks it first."""

from ...router.apis import Basis
from ...router.privacy import Mask
from ..core.offload import offload
from .context import ProxyContext
from .recorder import Recorder


async def record(context: ProxyContext, recorder: Recorder, mask_key: bytes) -> None:
    """Never a private request, nor one that leans on what a server stores."""
    data, row = context.data, context.row
    is_whole = context.endpoint.basis is Basis.CLASS and not context.reading.keys.stored
    if not (data and is_whole) or context.constraints.private or context.memory.private:
        return
    if recorder.wants(len(data)) and (body := await offload(len(data), _masked, context, mask_key)):
        recorder.write(context.endpoint.api, row.label, row.difficulty, row.target, body)


def _masked(context: ProxyContext, key: bytes) -> bytes | None:
    """None if it holds a secret that cannot be masked, such as one in an encoded document."""
    secrets = context.policy.scanner.scan(data := context.data or b"").secrets
    if any(secret.place != "text" for secret in secrets):
        return None
    return Mask(key, secrets).request(data)

"""Who issued each id and signature, kept where every replica can find it.

That is Ray's own key-value store, where Serve keeps its state too. It outlives any replica, node or
rolling update, and is one more thing to lose only when the cluster is lost.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from ....router.cache import Cache
from ....router.conversation.affinity_keys import AffinityKeys
from ....router.policy.gate import Decision
from ....router.wire import RequestError
from ...proxy.affinity import Affinity, Served
from ...system.logs import log
from ...targets.pool import Pool

PATIENCE_S = 2.0
NEWEST_SIGNATURES = 8
KEPT_IN_A_SHARD = 1024
"""Keys are digests, and a shard is those with one first byte."""


class Note(msgspec.Struct):
    at: float
    target: str
    address: str
    decision: Decision


_decode = msgspec.json.Decoder(Note).decode


class SharedAffinity(Affinity):
    def __init__(self, store: Any, application: str, pool: Pool) -> None:
        """`store` is a client of Ray's GCS."""
        super().__init__()
        self._store, self._pool = store, pool
        self._where = {"namespace": f"turnout/1/{application}".encode(), "timeout": PATIENCE_S}
        self._trimming: asyncio.Task[None] | None = None

    async def recall(self, ties: AffinityKeys) -> None:
        wanted = dict.fromkeys(ties.signatures[:NEWEST_SIGNATURES], self.signed)
        wanted |= dict.fromkeys(ties.stored, self.stored)
        missing: dict[bytes, Cache[Served]] = {k: c for k, c in wanted.items() if not c.get(k)}
        try:
            notes = await self._read(list(missing)) if missing else {}
        except Exception as error:
            log.warning("cannot read Ray's store: %s", error)
            if ties.stored and not self.issuer(ties):  # any other target would be the wrong one
                message = "Ray's store, which knows where this conversation is, does not answer"
                raise RequestError("unavailable", message) from None
            return
        for key, note in notes.items():
            if replicas := self._pool.replicas.get(note.target):
                replica = next((r for r in replicas if r.address.shown == note.address), None)
                missing[key].put(key, Served(replica or replicas[0], note.decision))

    async def share(self, keys: Sequence[bytes], served: Served) -> None:
        replica, decision = served
        note = msgspec.json.encode(Note(time.time(), replica.name, replica.address.shown, decision))
        put = self._store.async_internal_kv_put
        try:
            await asyncio.gather(*(put(key, note, True, **self._where) for key in keys))
        except Exception as error:
            return log.warning("cannot write to Ray's store: %s", error)
        for key in keys:  # one in 256, whichever replica writes it, pays for the rest
            if key[1] == 0 and (self._trimming is None or self._trimming.done()):
                self._trimming = asyncio.create_task(self._trim(key[:1]))

    async def _read(self, keys: list[bytes]) -> dict[bytes, Note]:
        found = await self._store.async_internal_kv_multi_get(keys, **self._where)
        return {key: _decode(value) for key, value in found.items()}

    async def _trim(self, shard: bytes) -> None:
        try:
            notes = await self._read(await self._store.async_internal_kv_keys(shard, **self._where))
            for key in sorted(notes, key=lambda key: notes[key].at)[:-KEPT_IN_A_SHARD]:
                await self._store.async_internal_kv_del(key, False, **self._where)
        except Exception as error:
            log.warning("cannot trim Ray's store: %s", error)

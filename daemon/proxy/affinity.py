"""Remembers who served what, so that later requests can go back there."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...router.cache import Cache, digest
from ...router.conversation.affinity_keys import AffinityKeys
from ...router.policy.gate import Decision
from ..targets.pool import Replica

REMEMBERED = 65_536


class Served(NamedTuple):
    replica: Replica
    decision: Decision


class Affinity:
    """One process's memory. Where there are several, `recall` and `share` join theirs."""

    def __init__(self) -> None:
        self.stored: Cache[Served] = Cache(REMEMBERED)
        self.signed: Cache[Served] = Cache(REMEMBERED)
        self._conversations: Cache[Served] = Cache(REMEMBERED)

    async def recall(self, ties: AffinityKeys) -> None:
        """Learn what other processes know of these ties."""

    async def share(self, keys: Sequence[bytes], served: Served) -> None:
        """Tell other processes, before the client can take one of these keys to them."""

    async def heard(self, issued: str | None, signatures: Sequence[bytes], served: Served) -> None:
        """Of an id and signatures in a reply."""
        ids = [digest(issued)] if issued else []
        for cache, keys in ((self.stored, ids), (self.signed, signatures)):
            for key in keys:
                cache.put(key, served)
        await self.share([*ids, *signatures], served)

    def issuer(self, ties: AffinityKeys) -> Served | None:
        return _first_known(self.stored, ties.stored)

    def last_server(self, ties: AffinityKeys) -> Served | None:
        return _first_known(self._conversations, ties.prefixes)

    def signer(self, ties: AffinityKeys) -> Served | None:
        """Of reasoning that was not seen in a reply, it is whoever served the turn before."""
        if not ties.signatures:
            return None
        served = _first_known(self.signed, ties.signatures) or self.last_server(ties)
        if served:
            self.signed.put(ties.signatures[0], served)
        return served

    async def remember(self, ties: AffinityKeys, served: Served) -> None:
        for key in ties.prefixes[:1]:
            self._conversations.put(key, served)
        for key in ties.stored:
            self.stored.put(key, issuer := self.stored.get(key) or served)
            await self.share([key], issuer)  # again, so that a conversation in use is kept


def _first_known(cache: Cache[Served], keys: Iterable[bytes]) -> Served | None:
    return next(filter(None, map(cache.get, keys)), None)

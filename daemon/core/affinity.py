"""Remembers who served what, and which conversations are private, for their later requests."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import msgspec

from ...router.apis import TRANSLATED
from ...router.cache import Cache, digest
from ...router.conversation.affinity_keys import AffinityKeys
from ...router.privacy import Mask, Secret
from ...router.reading import Reading
from .state import Store

SIGNATURE_CHARS = 96
MOST_MASKS = 4096


class Holder(msgspec.Struct, frozen=True, omit_defaults=True):
    """The replica that served a request, and what later requests inherit from that one."""

    target: str
    address: str
    label: str
    confidence: float
    conversation: str | None = None
    key: str | None = None
    """The name of the client's key."""
    private: tuple[str, ...] = ()


class ConversationMemory(msgspec.Struct):
    """What is remembered of one request's conversation."""

    issuer: Holder | None = None
    """It stores a response, conversation or item that the request names."""
    has_unknown_id: bool = False
    owners: set[str | None] = set()
    """The names of the keys that made what the request names."""
    caller: Holder | None = None
    """It made the tool call that the request answers."""
    signers: dict[str, Holder] = {}
    """By signature, the newest last."""
    last: Holder | None = None
    private: tuple[str, ...] = ()
    marked: dict[bytes, bytes] = {}
    """The keys under which it is known to be private."""
    masked: bool = False
    """What the request names was stored with placeholders in it."""
    secrets: frozenset[Secret] = frozenset()
    """Those of their secrets that this process still has."""


_decode_holder = lru_cache(1024)(msgspec.json.Decoder(Holder).decode)
_decode_classes = msgspec.json.Decoder(tuple[str, ...]).decode
_encode = msgspec.json.Encoder().encode


class Affinity:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._secrets = Cache[frozenset[Secret]](MOST_MASKS)
        """For stored responses, whose placeholders a later reply may repeat. Never on disk."""

    async def recall(self, reading: Reading, *, strict: bool) -> ConversationMemory:
        """With `strict`, some row has `only`. Raises RequestError if the store cannot tell."""
        keys, memory = reading.keys, ConversationMemory()
        signed = {_signature_key(s): s for s in reading.facts.signatures if s != TRANSLATED}
        recent = await self._store.get("recent", [*keys.prefixes, *(keys.calls or ()), *signed])
        memory.last = _first(recent, keys.prefixes)
        if keys.calls is not None:  # in some APIs a call has no id
            memory.caller = _first(recent, keys.calls) if keys.calls else memory.last
        for key, signature in signed.items():
            if signer := _first(recent, [key]) or memory.last:
                memory.signers[signature] = signer
                if key not in recent:  # it was not seen in a reply, so credit the last server
                    await self._store.put("recent", [key], _encode(signer))

        private: list[str] = []
        if keys.stored:
            stored = await self._store.get("stored", keys.stored, fresh=True)
            memory.issuer = _first(stored, keys.stored)
            memory.has_unknown_id = not stored.keys() >= set(keys.stored)
            holders = [*map(_decode_holder, stored.values())]
            private += [label for holder in holders for label in holder.private]
            memory.owners = {holder.key for holder in holders}
            memory.masked = bool(await self._store.get("stored", _masked_keys(keys.stored)))
            memory.secrets = memory.secrets.union(*self._secrets.get_many(keys.stored).values())
        if strict:
            marks = [*keys.sessions, *keys.prefixes, *reading.quotes]
            memory.marked = await self._store.get("private", marks)
            for classes in memory.marked.values():
                private += _decode_classes(classes)
        memory.private = tuple(dict.fromkeys(private))
        return memory

    async def served(self, keys: AffinityKeys, holder: Holder) -> None:
        """Notes who has begun to answer a conversation."""
        await self._store.put("recent", keys.prefixes[:1], _encode(holder))
        if keys.stored:
            known = await self._store.get("stored", keys.stored)
            owned = [
                key
                for key in keys.stored
                if key not in known or _decode_holder(known[key]).target == holder.target
            ]
            await self._store.put("stored", owned, _encode(holder), durable=True)

    async def issued(
        self,
        holder: Holder,
        ids: Sequence[str],
        calls: Sequence[bytes],
        signatures: Sequence[str],
        mask: Mask | None,
    ) -> None:
        """Notes what a reply holds, before the client can name it to another process."""
        value = _encode(holder)
        await self._store.put("recent", [*calls, *map(_signature_key, signatures)], value)
        if stored := [*map(digest, ids)]:
            if mask:
                await self.mark_masked(stored, mask)
            await self._store.put("stored", stored, value, durable=True)

    async def mark_masked(self, stored: Sequence[bytes], mask: Mask) -> None:
        """Notes that what a target stores under these keys has placeholders in it."""
        for key in stored:
            self._secrets.put(key, mask.secrets)
        await self._store.put("stored", _masked_keys(stored), b"1", durable=True)

    async def mark_private(self, keys: Collection[bytes], classes: tuple[str, ...]) -> None:
        await self._store.put("private", keys, _encode(classes), durable=True)


def _signature_key(signature: str) -> bytes:
    return digest(signature[-SIGNATURE_CHARS:])


def _masked_keys(stored: Sequence[bytes]) -> list[bytes]:
    return [b"masked " + key for key in stored]


def _first(found: dict[bytes, bytes], keys: Sequence[bytes]) -> Holder | None:
    for key in keys:
        if key in found:
            return _decode_holder(found[key])
    return None

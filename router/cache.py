"""A bounded map that forgets what was least recently used."""

from collections import OrderedDict
from collections.abc import Iterable
from hashlib import blake2b
from typing import Generic, TypeVar

V = TypeVar("V")


def digest(text: str) -> bytes:
    """A cache key of fixed size, so that the cache holds none of a user's text."""
    return blake2b(text.encode(), digest_size=16).digest()


class Cache(Generic[V]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[bytes, V] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: bytes) -> V | None:
        value = self._entries.get(key)
        if value is not None:
            self._entries.move_to_end(key)
        return value

    def get_many(self, keys: Iterable[bytes]) -> dict[bytes, V]:
        found = {key: self._entries[key] for key in filter(self._entries.__contains__, keys)}
        for key in found:
            self._entries.move_to_end(key)
        return found

    def put(self, key: bytes, value: V) -> None:
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > self._capacity:
            self._entries.popitem(last=False)

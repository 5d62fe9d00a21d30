"""Keeps a target's own credentials from the client, when the target repeats them."""

from collections.abc import Iterable, Sequence

SHORTEST_IN_AN_ANSWER = 11
"""A shorter key, such as `EMPTY` or `lm-studio`, is a word that a model may well write."""


def redacted(data: bytes, secrets: Iterable[bytes]) -> bytes:
    for secret in secrets:
        data = data.replace(secret, b"...")
    return data


class Redactor:
    """Rewrites a reply. It holds back the end of a chunk only if a secret may begin there."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self._secrets, self._held = secrets, b""

    def feed(self, chunk: bytes, last: bool) -> bytes:
        data, self._held = redacted(self._held + chunk, self._secrets), b""
        if last or data.endswith(b"\n"):
            return data
        for start in range(max(0, len(data) - max(map(len, self._secrets))), len(data)):
            if any(secret.startswith(data[start:]) for secret in self._secrets):
                data, self._held = data[:start], data[start:]
                break
        return data

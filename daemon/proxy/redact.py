"""Hides the credentials that a target repeats: its own from the client, a user's from the log."""

from collections.abc import Iterable, Sequence

from ...router.privacy import Mask
from ..core.context import LOG_MASK_KEY
from .context import ProxyContext

SHORTEST_IN_AN_ANSWER = 11
"""A shorter key, such as `EMPTY` or `lm-studio`, is a word that a model may well write."""


def redacted(data: bytes, secrets: Iterable[bytes]) -> bytes:
    for secret in secrets:
        data = data.replace(secret, b"...")
    return data


def mask_errors(context: ProxyContext) -> None:
    """Masks the errors in a request's line of the log, which may quote the request."""
    row = context.row
    sent = context.reading.facts.findings.secrets if row.attempts else frozenset()

    def masked(text: str | None) -> str | None:
        found = context.policy.scanner.scan_text(text).secrets if text else frozenset()
        return text and Mask(LOG_MASK_KEY, found | sent).text(text)

    row.error = masked(row.error)
    for attempt in row.attempts:
        attempt.failure = masked(attempt.failure)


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

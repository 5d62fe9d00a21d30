"""A credential that was found in a request, and how many of them can be masked."""

from collections.abc import Collection
from typing import Literal

import msgspec

Place = Literal["text", "signed", "encoded", "unchecked"]

PLACEHOLDER_PREFIX = "MASKED_SECRET_"
PLACEHOLDER_DIGITS = 12
MAX_SECRETS = 2000
MAX_SECRET_CHARS = 1 << 18
"""For all the secrets of one request together."""


class Secret(msgspec.Struct, frozen=True):
    value: str
    place: Place = "text"
    """Where it was found. It can be masked only in `text`."""

    def __repr__(self) -> str:
        return f"<a secret of {len(self.value)} characters, {self.place}>"


UNCHECKED = Secret("", "unchecked")
"""Stands for any secrets that a scan left unfound because it reached a limit."""


def are_too_many(secrets: Collection[Secret]) -> bool:
    return (
        len(secrets) > MAX_SECRETS
        or sum(len(secret.value) for secret in secrets) > MAX_SECRET_CHARS
        or UNCHECKED in secrets
    )

"""A line of the file that `turnout serve --record` writes."""

import msgspec

RECORDING_VERSION = 1


class Recording(msgspec.Struct, kw_only=True):
    """One whole request, with its secrets masked."""

    version: int = RECORDING_VERSION
    time: str
    api: str
    """The API that the client spoke."""
    label: str | None = msgspec.field(name="class")
    difficulty: float | None
    target: str | None
    """The target that answered it."""
    body: msgspec.Raw

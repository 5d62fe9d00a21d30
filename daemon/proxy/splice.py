"""Changes top-level fields of a JSON object, and leaves every other value byte for byte."""

import os
from collections.abc import Collection

import msgspec

from ...router.wire import BOM, Json
from ...router.wire.framing import repair

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode
_SURROGATE, _HIDDEN = b"\\ud", b"\\/\xff"
_STAND_IN = b'"%b"' % os.urandom(16).hex().encode()
"""Takes the place of the value that is not read."""


def splice(
    data: bytes, changes: Json, dropped: Collection[str] = (), span: tuple[int, int] | None = None
) -> list[bytes | memoryview]:
    """The new body in pieces. The value at `span`, if given, is neither read nor copied.

    The values may hold invalid UTF-8 and lone surrogates.
    """

    def pieces(data: bytes | bytearray, kept: memoryview | None = None) -> list[bytes | memoryview]:
        found: list[bytes | memoryview] = []
        for name, value in (_fields(data) | changes).items():
            if name not in dropped:
                piece = memoryview(value if isinstance(value, msgspec.Raw) else _encode(value))
                found.append(b"%c%b:" % (b"," if found else b"{", _encode(name)))
                found.append(kept if kept and piece == _STAND_IN else piece)
        return [*found, b"}" if found else b"{}"]

    if span:
        return pieces(data[: span[0]] + _STAND_IN + data[span[1] :], memoryview(data)[slice(*span)])
    data = data.removeprefix(BOM)
    try:
        return pieces(data)
    except (msgspec.DecodeError, UnicodeError):
        pass
    try:  # msgspec refuses a lone surrogate, but does not look at bytes that it only skips
        return [b"".join(pieces(data.replace(_SURROGATE, _HIDDEN))).replace(_HIDDEN, _SURROGATE)]
    except (msgspec.DecodeError, UnicodeError):  # such as a damaged key of the object's own
        return pieces(repair(data))

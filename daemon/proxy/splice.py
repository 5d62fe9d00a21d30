"""Changes top-level fields of a JSON object, and leaves every other value byte for byte."""

import os
from collections.abc import Collection

import msgspec

from ...router.wire import BOM, Json
from ...router.wire.framing import repair

COPIED_BYTES = 64 << 10
"""Smaller values are joined, since each piece costs a write on the event loop."""

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode
_SURROGATE, _HIDDEN = b"\\ud", b"\\/\xff"
_STAND_IN = b'"%b"' % os.urandom(16).hex().encode()
"""Takes the place of the value that is not read."""


def splice(
    data: bytes, changes: Json, dropped: Collection[str] = (), span: tuple[int, int] | None = None
) -> list[bytes | memoryview]:
    """The new body in pieces. The value at `span`, if given, is not read.

    The values may hold invalid UTF-8 and lone surrogates.
    """

    def pieces(data: bytes | bytearray, kept: memoryview | None = None) -> list[bytes | memoryview]:
        found: list[bytes | memoryview] = []
        short, separator = bytearray(b"{"), b""
        for name, value in (_fields(data) | changes).items():
            if name not in dropped:
                piece = memoryview(value if isinstance(value, msgspec.Raw) else _encode(value))
                piece = kept if kept and piece == _STAND_IN else piece
                short += b"%b%b:" % (separator, _encode(name))
                separator = b","
                if len(piece) <= COPIED_BYTES:
                    short += piece
                else:
                    found += bytes(short), piece
                    short.clear()
        return [*found, bytes(short + b"}")]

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

"""Sets one field of a JSON object, and leaves every other value byte for byte as it was."""

from typing import Any

import msgspec

from ...router.wire import BOM
from ...router.wire.framing import repair

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_SURROGATE, _HIDDEN = b"\\ud", b"\\/\xff"


def with_field(data: bytes, name: str, value: str) -> bytes:
    """`data` must be an object. Its values may hold invalid UTF-8 and lone surrogates."""

    def spliced(data: bytes | bytearray) -> bytes:
        fields: dict[str, Any] = _fields(data)
        fields[name] = value
        return msgspec.json.encode(fields)

    data = data.removeprefix(BOM)
    try:
        return spliced(data)
    except (msgspec.DecodeError, UnicodeError):
        pass
    try:  # msgspec refuses a lone surrogate, but does not look at bytes that it only copies
        return spliced(data.replace(_SURROGATE, _HIDDEN)).replace(_HIDDEN, _SURROGATE)
    except (msgspec.DecodeError, UnicodeError):  # such as a damaged key of the object's own
        return spliced(repair(data))

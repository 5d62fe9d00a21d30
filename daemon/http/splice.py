"""Sets one field of a JSON object and leaves every other byte as it was."""

import json
import re

_BETWEEN = re.compile(r"[ \t\r\n:,]*")
_skip = json.JSONDecoder(parse_int=len).raw_decode


def with_field(data: bytes, name: str, value: str) -> bytes:
    """`data` must be an object. It may hold invalid UTF-8 and lone surrogates, which stay."""
    text, new = data.decode("latin-1"), json.dumps(value).encode()  # one character to a byte

    def next_token(position: int) -> int:
        return position + len(m[0]) if (m := _BETWEEN.match(text, position)) else position

    opening = text.index("{") + 1
    pieces: list[bytes] = []
    copied, position = 0, next_token(opening)
    while text[position] != "}":
        key, position = _skip(text, position)
        _, end = _skip(text, start := next_token(position))
        if key == name:
            pieces += data[copied:start], new
            copied = end
        position = next_token(end)
    if not pieces:
        comma = b"," * (text[next_token(opening)] != "}")
        pieces, copied = [data[:opening], json.dumps(name).encode(), b":", new, comma], opening
    return b"".join([*pieces, data[copied:]])

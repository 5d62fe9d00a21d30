"""Output that the subcommands share."""

import sys

from ...router.wire import encode
from ..system.logs import JSON_ESCAPES


def print_json(value: object) -> None:
    """Prints one line of UTF-8 JSON, with nothing in it that could mislead on a terminal."""
    sys.stdout.flush()
    sys.stdout.buffer.write(encode(value).decode().translate(JSON_ESCAPES).encode())

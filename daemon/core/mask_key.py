"""The key under which placeholders for secrets are made."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from ..errors import SetupError

VARIABLE = "TURNOUT_MASK_KEY"
SHORTEST_KEY = 16


def load_mask_key() -> bytes:
    """The key from the environment, or else from a file that is made on first use."""
    if given := os.environ.get(VARIABLE, "").strip():
        return _checked(os.fsencode(given), VARIABLE)
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = Path(home, "turnout", "mask-key")
    try:
        if not path.exists():
            _create(path)
        return _checked(path.read_bytes().strip(), str(path))
    except OSError as error:
        raise SetupError(
            f"cannot keep the key for masking secrets in {path}: {error.strerror}. "
            f"Set {VARIABLE} to a random string, or XDG_STATE_HOME to a writable folder"
        ) from None


def _checked(key: bytes, source: str) -> bytes:
    if len(key) < SHORTEST_KEY:
        raise SetupError(
            f"the key in {source} needs at least {SHORTEST_KEY} characters; "
            "`openssl rand -hex 32` makes a good one"
        )
    return key


def _create(path: Path) -> None:
    """Links a finished file into place, so that servers which start together get the same key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:  # Only its owner can read it.
        print(secrets.token_hex(32), file=file, flush=True)
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)

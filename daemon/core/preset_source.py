"""The presets in force: the built-in ones, and over them those of the user's file."""

from pathlib import Path
from typing import Any

from ...config import shipped
from ...router.policy.syntax import PolicyError, parse
from ...router.presets import Presets, read_presets
from ...router.text import decode_text
from ..errors import SetupError
from ..system.logs import log

LARGEST_FILE = 4 << 20


def load_presets(chosen: str | None) -> Presets:
    presets = read_presets(shipped("presets.json"))
    if chosen:
        try:
            return {**presets, **read_presets(read_questions_file(Path(chosen).expanduser()))}
        except ValueError as error:
            raise SetupError(f"{chosen}: {error}") from None
    return presets


def read_questions_file(path: Path) -> Any:
    """JSON that a person typed, with the help that a policy gets."""
    warnings: list[str] = []
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise PolicyError(f"it is over the limit of {LARGEST_FILE >> 20} MiB")
        if not (text := decode_text(data)).strip():
            raise PolicyError("the file is empty")
        fields = parse(text, warnings)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except PolicyError as error:
        raise SetupError(f"{path}: {error}") from None
    for warning in warnings[:50]:
        log.warning("%s: %s", path, warning)
    return fields

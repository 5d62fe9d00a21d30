"""What the classes of a file of examples mean, from a second file."""

from collections.abc import Sequence
from pathlib import Path

from ....router.policy.syntax import PolicyError, parse, suggest
from ....router.text import decode_text
from ...errors import SetupError
from ...system.logs import log
from .labelled import canonical


def read_descriptions(path: str, classes: Sequence[str]) -> dict[str, str]:
    """From an object of classes and their descriptions, or from a policy's `question`."""
    warnings: list[str] = []
    try:
        text = decode_text(Path(path).read_bytes())
        fields = parse(text, warnings) if text.strip() else None
    except PolicyError as error:
        raise SetupError(f"--descriptions: {path}: {error}") from None
    if isinstance(fields, dict) and isinstance(fields.get("question"), dict):
        fields = fields["question"].get("criteria")
    if not (isinstance(fields, dict) and all(isinstance(d, str | None) for d in fields.values())):
        raise SetupError(
            f'--descriptions: {path}: expected an object such as {{"{classes[0]}": "what it is"}}, '
            'or a policy whose "question" has such "criteria"'
        )
    described = {canonical(name): (meaning or "").strip() for name, meaning in fields.items()}
    for name in described:
        if name not in classes:
            warnings.append(f"no example has the class {name!r}; {suggest(name, classes)}")
    for warning in warnings[:50]:
        log.warning("%s: %s", path, warning)
    return {name: described[name] for name in classes if described.get(name)}

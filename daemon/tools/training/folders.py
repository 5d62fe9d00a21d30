"""Writes a trained model into its folder, which a server may be using."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ....config.families import CLASSIFIER, OUTCOMES
from ....router.policy.compiler import VERSION, compile_policy
from ....router.policy.schema import GATE_CHARS
from ....router.policy.syntax import PolicyError
from ....router.wire import LONG_DOC, Json
from ...core.policy_source import STARTER
from ...errors import SetupError
from ...system.logs import log

MARKERS = (OUTCOMES.marker, CLASSIFIER.marker)
MODEL_FILES = (*MARKERS, "outcomes.safetensors", "classifier.safetensors")
PARTIAL = ".partial"


def starter_policy(classes: Sequence[str], min_confidence: float) -> bytes:
    return _policy(
        why="A starting point: each class goes to a target of its own name, and doubtful "
        "requests to the default. Put your own targets' names here.",
        min_confidence=min_confidence,
        default="general",
        gate_chars=GATE_CHARS if LONG_DOC in classes else None,
        classes={name: {"device": name} for name in classes},
    )


def outcomes_policy(targets: Sequence[str]) -> bytes:
    return _policy(
        why="A starting point. To proxy, give each target its url. A cost_weight, a default "
        "or a target's price here replaces the one that training put in outcomes.json.",
        classes={},
        targets={name: {} for name in targets},
    )


def check_folder(out: Path) -> None:
    """Refuses, before any training, a folder that cannot be written or that holds no model."""
    names = {name.removesuffix(PARTIAL) for name in os.listdir(out)} if out.is_dir() else set()
    if out.is_file() or (names.isdisjoint(MARKERS) and not names <= {*MODEL_FILES, STARTER}):
        raise SetupError(
            f"--out: {out} exists and is not a trained classifier; choose a new folder"
        )
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise SetupError(f"--out: cannot write in {nearest}")


def install(out: Path, model: Mapping[str, bytes], starter: bytes, classes: Sequence[str]) -> None:
    """Replaces only the model's own files, so a log that is open in the folder is not cut off.

    Nothing is replaced until all are written, and the file that marks a model goes in last.
    """
    files = _policy_files(out / STARTER, starter, classes) | dict(model)
    partial = {name: out / f"{name}{PARTIAL}" for name in sorted(files, key=MARKERS.__contains__)}
    out.mkdir(parents=True, exist_ok=True)
    try:
        for name, path in partial.items():
            path.write_bytes(files[name])
        for name, path in partial.items():
            path.replace(out / name)
    finally:
        for path in partial.values():
            path.unlink(missing_ok=True)
    for name in MODEL_FILES:  # those of the other kind of model
        if name not in files:
            (out / name).unlink(missing_ok=True)


def _policy(**fields: object) -> bytes:
    return json.dumps({"version": VERSION} | fields, indent=2, ensure_ascii=False).encode() + b"\n"


def _policy_files(path: Path, starter: bytes, classes: Sequence[str]) -> dict[str, bytes]:
    """An edited policy stays in force if it fits the new model, and is set aside if not."""
    if not path.exists() or _is_unedited(old := path.read_bytes()):
        return {STARTER: starter}
    try:
        compile_policy(old, classes)
    except PolicyError as error:
        aside = path.with_suffix(".old.json").name
        log.warning("your policy no longer fits (%s); it is kept as %s", error, aside)
        return {aside: old, STARTER: starter}
    aside = path.with_suffix(".starter.json").name
    log.info("your edited %s stays; the new starter is %s", STARTER, aside)
    return {aside: starter}


def _is_unedited(data: bytes) -> bool:
    try:
        fields: Json = json.loads(data)
        if "targets" in fields:
            return data == outcomes_policy(list(fields["targets"]))
        return data == starter_policy(list(fields["classes"]), fields["min_confidence"])
    except (ValueError, KeyError, TypeError):
        return False

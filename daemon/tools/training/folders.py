"""Puts a trained classifier's folder in place whole, or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ....router.policy.compiled import LONG_DOC
from ....router.policy.compiler import GATE_CHARS, VERSION, PolicyError, compile_policy
from ...core.policy_source import STARTER
from ...errors import SetupError
from ...system.logs import log

TRAINED_FILES = ("classifier.safetensors", "outcomes.json", "outcomes.safetensors")
"""Those of one kind of model must not outlive its replacement by the other."""


def starter_policy(classes: Sequence[str], min_confidence: float) -> str:
    policy = {
        "version": VERSION,
        "why": "A starting point: each class goes to a target of its own name, and doubtful "
        "requests to the default. Put your own targets' names here.",
        "min_confidence": min_confidence,
        "default": "general",
        "gate_chars": GATE_CHARS if LONG_DOC in classes else None,
        "classes": {name: {"device": name} for name in classes},
    }
    return json.dumps(policy, indent=2, ensure_ascii=False) + "\n"


def outcomes_policy(targets: Sequence[str]) -> str:
    policy = {
        "version": VERSION,
        "why": "A starting point. To proxy, give each target its url. A cost_weight, a default "
        "or a target's price here replaces the one that training put in outcomes.json.",
        "classes": {},
        "targets": {name: {} for name in targets},
    }
    return json.dumps(policy, indent=2, ensure_ascii=False) + "\n"


@contextmanager
def drafted(out: Path, classes: Sequence[str]) -> Iterator[Path]:
    """A folder to fill, which then replaces `out`. The user's own files in `out` are kept."""
    out = out.resolve()
    if (
        out.exists()
        and not (out / "classifier.json").exists()
        and (out.is_file() or any(out.iterdir()))
    ):
        raise SetupError(
            f"--out: {out} exists and is not a trained classifier; choose a new folder"
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        (draft := Path(scratch, "new")).mkdir()
        yield draft
        if not out.exists():
            draft.rename(out)
            return
        _keep_policy(out / STARTER, draft / STARTER, classes)
        fresh = [*os.listdir(draft), *TRAINED_FILES]
        shutil.copytree(
            out,
            draft,
            symlinks=True,
            dirs_exist_ok=True,
            ignore=lambda at, _: fresh if at == str(out) else (),
        )
        old = out.rename(Path(scratch, "old"))
        try:
            draft.rename(out)
        except BaseException:
            old.rename(out)
            raise


def _is_unedited(data: bytes) -> bool:
    try:
        fields = json.loads(data)
        if "targets" in fields:
            return data == outcomes_policy(list(fields["targets"])).encode()
        return data == starter_policy(list(fields["classes"]), fields["min_confidence"]).encode()
    except (ValueError, KeyError, TypeError):
        return False


def _keep_policy(old: Path, new: Path, classes: Sequence[str]) -> None:
    """An edited policy stays in force if it can, and is set aside if it cannot."""
    if not old.exists():
        return
    data = old.read_bytes()
    if _is_unedited(data):
        return
    try:
        compile_policy(data, classes)
    except PolicyError as error:
        aside = new.with_suffix(".old.json")
        log.warning("your policy no longer fits (%s); it is kept as %s", error, aside.name)
        aside.write_bytes(data)
    else:
        aside = new.rename(new.with_suffix(".starter.json"))
        log.info("your edited %s stays; the new starter is %s", new.name, aside.name)
        new.write_bytes(data)

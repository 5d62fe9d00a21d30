"""Works out which model is meant and where its files are, without loading it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...config import FOLDER
from ...config.families import CLASSIFIER, FAMILIES, LAYA, LAYA_GGUF, SEQUENCE_CLASSIFIER, Family
from ...router.labels import Labelling
from ...router.policy.cost_model import SCORED
from ...router.policy.syntax import suggest
from ...router.questions import read_question
from ...router.wire import Manifest, Question
from ...router.wire.stored import MANIFEST_VERSION, Terms
from ..errors import SetupError
from ..system.logs import log
from . import hub

DEFAULT_ENCODER = "granite-embedding-97m"
GGUF_MAGIC = b"GGUF"

FAMILY_BY_FILE = {family.marker: family.name for family in FAMILIES.values() if family.marker}
RELEASES = {name: family.name for family in FAMILIES.values() for name in family.releases}
NAMES = ("default", *RELEASES)

ALTERNATIVES = (
    "`turnout fetch laya-typed-decisions` downloads Laya, as 1bit's fetch-laya.sh does; "
    "`--model default` is built in."
)


@dataclass(frozen=True)
class Model:
    name: str
    family: str
    folder: Path
    """The folder of its files, or the one file that holds it."""
    manifest: Manifest | None = None
    labels: Sequence[str] | None = None
    """A sequence classifier's labels, unless it answers by entailment."""

    @property
    def traits(self) -> Family:
        return FAMILIES[self.family]

    @property
    def terms(self) -> Terms | None:
        """What training on outcomes recorded, if the model was trained that way."""
        return self.manifest.terms if self.manifest else None

    @property
    def describable(self) -> bool:
        """Whether a policy may describe its classes. A model that a user trained has its own."""
        return self.folder == FOLDER / "default"

    @property
    def classes(self) -> Sequence[str] | Question:
        """A classifier's classes, or the question by which another model classifies."""
        if self.manifest:
            return [SCORED] if self.terms else self.manifest.classes
        if self.labels:
            return self.labels
        fields = msgspec.json.decode((FOLDER / "route-question.json").read_bytes())
        return read_question("cls", fields, "question")

    def encoder(self, *, download: bool = True) -> Path | None:
        """The folder of the encoder under a classifier. A pinned one is fetched on first use."""
        if self.manifest is None:
            return None
        name = self.manifest.encoder
        if name not in hub.pins():
            return self.folder / name
        return hub.cached(name) or (hub.fetch(name) if download else None)


def resolve(spec: str, variant: str | None = None, *, download: bool = True) -> Model:
    """`spec` is a name, a folder, a Hub id, or the GGUF path that `laya daemon` would be given."""
    path = Path(os.path.expanduser(spec))
    if spec == "default":
        return _read("default", CLASSIFIER, FOLDER / "default")
    if not path.exists():
        spec = release_of(spec)
    if spec == LAYA.called and variant:
        spec = LAYA.variants[variant]
    if spec in RELEASES:
        family = FAMILIES[RELEASES[spec]]
        if not hub.cached(spec) and path.is_dir() and (model := _in_folder(path, variant)):
            return model
        return _from_hub(spec, family, download and family.fetched_on_use)
    if path.suffix.lower() == ".gguf":
        return _for_gguf(path, variant)
    if model := _in_folder(path, variant) or _among_ggufs(path, variant):
        return model

    if path.exists():
        problem = f"it is not a folder that holds one of {', '.join(FAMILY_BY_FILE)}"
    elif hub.HUB_ID.fullmatch(spec):
        try:  # a name inside a folder that is here is a mistyped path, and is not sent anywhere
            return _from_hub(spec, SEQUENCE_CLASSIFIER, download and not path.parent.is_dir())
        except SetupError as error:
            problem = f"there is no such folder, so it was taken for a Hub id.\n{error}"
    else:
        hint = "" if os.sep in spec else f"; {suggest(spec, NAMES)}"
        problem = f"there is no such folder{hint}"
    raise SetupError(f"no model at {spec}: {problem}\n{ALTERNATIVES}")


def release_of(spec: str) -> str:
    """The name of the release whose Hub id this is, or `spec` itself."""
    return next((name for name in RELEASES if hub.pins()[name].repo == spec), spec)


def download_model(name: str) -> Path:
    """Fetch a pinned model or a Hub id. Another architecture is refused before its weights come."""
    if name not in hub.pins() and not hub.has_receipt(name):
        _labelling(hub.preview(name, SEQUENCE_CLASSIFIER.marker), name)
    return hub.fetch(name)


def _from_hub(name: str, family: Family, download: bool) -> Model:
    if folder := hub.cached(name) or (download and download_model(name)):
        return _read(name, family, folder)
    raise SetupError(f"{name} has not been downloaded. Run `turnout fetch {name}`.")


def _for_gguf(path: Path, variant: str | None) -> Model:
    """1bit wants only that the file exists, so an empty one stands for a checkpoint nearby."""
    chosen = os.environ.get("TURNOUT_MODEL")
    if chosen and not chosen.lower().endswith(".gguf"):
        return resolve(chosen, variant)
    if (start := _first_bytes(path)) == GGUF_MAGIC:
        name = LAYA.variants[_variant_in(path) or variant or "english"]
        return Model(name, LAYA_GGUF.name, path.absolute())

    state = "is not a GGUF file" if start else "is empty" if path.exists() else "does not exist"
    if start:
        log.warning("%s %s, so a safetensors checkpoint is looked for", path, state)
    variant = variant or _variant_in(path)
    for folder in path.absolute().parents[:2]:
        inner = _variant_folder(folder, variant)
        if (inner / LAYA.marker).exists():
            return _read_folder(inner, LAYA, variant)
    name = LAYA.variants[variant or "typed-decisions"]
    if fetched := hub.cached(name):
        return Model(name, LAYA.name, fetched)
    raise SetupError(
        f"{path} {state}, and there is no safetensors checkpoint around it. "
        f"Run `turnout fetch {name}`, or set TURNOUT_MODEL=default for the built-in classifier."
    )


def _among_ggufs(folder: Path, variant: str | None) -> Model | None:
    """`laya daemon --models-dir` takes a folder of them."""
    files = [path for path in sorted(folder.glob("*.gguf")) if _first_bytes(path) == GGUF_MAGIC]
    wanted = [path for path in files if _variant_in(path) == (variant or "typed-decisions")]
    if not (candidates := wanted if variant else wanted + files):
        return None
    name = LAYA.variants[_variant_in(candidates[0]) or "english"]
    return Model(name, LAYA_GGUF.name, candidates[0].absolute())


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(len(GGUF_MAGIC))


def _variant_in(path: Path) -> str | None:
    return next((v for v in LAYA.variants if v in path.stem.replace("_", "-")), None)


def _variant_folder(folder: Path, variant: str | None) -> Path:
    inner = folder / (variant or "typed-decisions")
    return Path(os.path.abspath(inner if (inner / "model.safetensors").exists() else folder))


def _in_folder(folder: Path, variant: str | None) -> Model | None:
    folder = _variant_folder(folder, variant)
    name = next((f for file, f in FAMILY_BY_FILE.items() if (folder / file).exists()), None)
    return _read_folder(folder, FAMILIES[name], variant) if name else None


def _read_folder(folder: Path, family: Family, variant: str | None) -> Model:
    if family.variants and variant not in (None, next(iter(family.variants)), folder.name):
        log.warning("%s has no %s folder, so its own checkpoint is used", folder, variant)
    return _read(family.variants.get(folder.name) or family.called or folder.name, family, folder)


def _read(name: str, family: Family, folder: Path) -> Model:
    if family.trained:
        return Model(name, family.name, folder, _manifest(folder / family.marker))
    if family.labelled:
        labelling = _labelling(folder / family.marker, folder / family.marker)
        if absent := [file for file in hub.HUB_ID_FILES if not (folder / file).exists()]:
            raise SetupError(
                f"{folder} has no {' and no '.join(absent)}. Load the model and its tokenizer in "
                "transformers, and write both again with save_pretrained."
            )
        labels = labelling.labels if labelling.entailment is None else None
        return Model(name, family.name, folder, labels=labels)
    return Model(name, family.name, folder)


def _labelling(path: Path, shown: object) -> Labelling:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Labelling)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise SetupError(f"{shown}: {error}") from None


def _manifest(path: Path) -> Manifest:
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        if isinstance(version := fields.get("version"), int) and version > MANIFEST_VERSION:
            raise SetupError(f"{path} is version {version}, which needs a newer Turnout")
        return msgspec.convert(fields, Manifest)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        problem = f"{path} is damaged, or from a newer Turnout: {error}"
        raise SetupError(f"{problem}. Restore it, or train it again.") from None

"""Downloads models into the Hugging Face cache, and checks every file's hash.

A receipt records what was verified, so that a later start reads no weights twice and touches no
network. A snapshot that another program downloaded, or was copied in, gets one if its hashes match.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec

from ...config import FOLDER
from ..errors import SetupError
from ..system.logs import log
from .download import PROBLEM_BY_ERRNO, DownloadError, HubRequest, Problem, ask_hub

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
HUB_ID_FILES = ("config.json", "tokenizer.json", "model.safetensors")

ADVICE: dict[Problem, str] = {
    "network": (
        "Check the network and run `{fetch}`. Or run that on another machine, and copy what is in "
        "the folder that it prints, following links (`cp -rL`), into {copy}."
    ),
    "busy": "The Hub is busy or is limiting this address. Set HF_TOKEN, or run `{fetch}` later.",
    "refused": (
        "Access was refused. Renew or unset HF_TOKEN if it has expired. A private or gated model "
        "needs the token of an account that may read it, and a mirror may not carry every model."
    ),
    "absent": "Check the model's name, and HF_ENDPOINT if it is set. It must have {files}.",
    "full": "The disk under {cache} is full. Make room, or set HF_HUB_CACHE to another folder.",
    "read-only": "{cache} cannot be written. Set HF_HUB_CACHE to a folder that can.",
}


class Pin(msgspec.Struct, frozen=True):
    repo: str
    revision: str | None
    """If None, the first fetch takes the newest revision, and later ones keep to it."""
    files: dict[str, str | None]
    """SHA-256 by file, smallest first. None means the hash that the Hub lists."""
    folder: str = "."
    revised: list[str] = []
    """The files that differ harmlessly at other revisions."""

    @property
    def home(self) -> Path:
        return hub_cache() / f"models--{self.repo.replace('/', '--')}"

    @property
    def fixed(self) -> dict[str, str]:
        """The hashes that a snapshot of any revision must have."""
        return {f: digest for f, digest in self.files.items() if digest and f not in self.revised}

    def snapshot(self, revision: str) -> Path:
        return self.home / "snapshots" / revision / self.folder

    def missing(self, revision: str) -> list[str]:
        return [file for file in self.files if not (self.snapshot(revision) / file).exists()]


class Receipt(msgspec.Struct):
    revision: str
    hashes: dict[str, str]
    verified: dict[str, tuple[int, int]] = {}
    """Each file's size and modification time when it last matched its hash."""
    version: int = 1


@cache
def pins() -> dict[str, Pin]:
    return msgspec.json.decode((FOLDER / "models.json").read_bytes(), type=dict[str, Pin])


def hub_cache() -> Path:
    home = (
        os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    )
    chosen = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(os.path.expandvars(chosen or f"{home}/hub")).expanduser()


def cached(name: str) -> Path | None:
    """The folder of a pinned model or a Hub id, if all of it is here. Damage is an error."""
    pin, receipt = _pin(name), _receipt(name)
    if receipt is None or pin.missing(receipt.revision):
        return None
    folder = pin.snapshot(receipt.revision)
    if damaged := _damaged(name, receipt):
        raise SetupError(
            f"{folder / damaged[0]} is damaged: it does not match its hash. "
            f"Run `turnout fetch {name}` to download it again."
        )
    return folder


def fetch(name: str) -> Path:
    """A model's folder, after downloading whichever of its files are missing or damaged."""
    pin = _pin(name)
    with _explaining_failure(name):
        receipt = _receipt(name) or _listed_receipt(pin)
        _write_receipt(name, receipt)
        folder = pin.snapshot(receipt.revision)
        _discard(folder, _damaged(name, receipt))
        if missing := pin.missing(receipt.revision):
            folder.mkdir(parents=True, exist_ok=True)
            log.info("downloading %s from %s to %s", name, pin.repo, pin.home)
            ask_hub(_request(pin, receipt.revision, missing, str(hub_cache())))
        damaged = _damaged(name, receipt)
        _discard(folder, damaged)
    if damaged:
        raise SetupError(
            f"{', '.join(damaged)} from {pin.repo} arrived with the wrong hash and was discarded. "
            f"Check any proxy or mirror, and run `turnout fetch {name}` again."
        )
    return folder


def has_receipt(name: str) -> bool:
    """Whether it is settled which files a name means, so that the Hub need not be asked."""
    return _receipt(name) is not None


def preview(name: str, file: str) -> Path:
    """One small file of a model, by which to judge whether the rest is worth downloading."""
    pin = _pin(name)
    with _explaining_failure(name):
        listing = ask_hub(_request(pin, pin.revision, [file], str(hub_cache())))
    return pin.snapshot(listing.revision or "") / file


def _pin(name: str) -> Pin:
    return pins().get(name) or Pin(name, None, dict.fromkeys(HUB_ID_FILES))


def _request(
    pin: Pin, revision: str | None, files: Iterable[str], cache: str | None = None
) -> HubRequest:
    return HubRequest(
        pin.repo, revision, [Path(pin.folder, file).as_posix() for file in files], cache
    )


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except (DownloadError, OSError) as error:
        pin = _pin(name)
        if isinstance(error, DownloadError):
            problem = error.problem
        else:
            problem = PROBLEM_BY_ERRNO.get(error.errno or 0, "read-only")
        advice = ADVICE[problem].format(
            fetch=f"turnout fetch {name}",
            copy=pin.snapshot(pin.revision) if pin.revision else "a folder to give as --model",
            files=", ".join(pin.files),
            cache=hub_cache(),
        )
        source = name if name == pin.repo else f"{name} from {pin.repo}"
        raise SetupError(f"cannot download {source}: {error}\n{advice}") from None


def _receipt(name: str) -> Receipt | None:
    """The receipt of a complete snapshot if there is one, or else of the one to complete."""
    pin = _pin(name)
    known = [receipt for receipt in (_stored(name), _pinned(pin)) if receipt]
    for receipt in known:
        if not pin.missing(receipt.revision):
            return receipt
    return _adopted(name) or next(iter(known), None)


def _stored(name: str) -> Receipt | None:
    pin = _pin(name)
    with suppress(OSError, ValueError, msgspec.MsgspecError):
        receipt = msgspec.json.decode(_receipt_path(name).read_bytes(), type=Receipt)
        if (
            receipt.hashes.keys() == pin.files.keys()
            and pin.fixed.items() <= receipt.hashes.items()
        ):
            return receipt
    return None


def _pinned(pin: Pin) -> Receipt | None:
    hashes = {file: digest for file, digest in pin.files.items() if digest}
    return Receipt(pin.revision, hashes) if pin.revision and hashes == pin.files else None


def _adopted(name: str) -> Receipt | None:
    """Makes a receipt for a snapshot that another program downloaded, if its hashes match."""
    pin = _pin(name)
    for snapshot in (pin.home / "snapshots").glob("*"):
        revision, folder = snapshot.name, pin.snapshot(snapshot.name)
        with suppress(OSError):
            if pin.missing(revision):
                continue
            if not pin.revision and (pin.home / "refs/main").read_text().strip() != revision:
                continue
            receipt = Receipt(
                revision, {f: pin.fixed.get(f) or _own_hash(folder / f) for f in pin.files}
            )
            if all(_matches(folder, file, receipt) for file in pin.files):
                _write_receipt(name, receipt)
                return receipt
    return None


def _own_hash(path: Path) -> str:
    """The cache names a blob by the hash that the Hub listed. A copy has only its bytes."""
    return path.readlink().name if path.is_symlink() else _hash(path, hashlib.sha256())


def _listed_receipt(pin: Pin) -> Receipt:
    listing = ask_hub(_request(pin, pin.revision, pin.files))
    listed = dict(zip(pin.files, listing.hashes, strict=True))
    revision = listing.revision or ""
    hashes = {file: known or listed[file] for file, known in pin.files.items()}
    if not all(re.fullmatch(r"[0-9a-f]{40,64}", h) for h in (revision, *hashes.values())):
        raise DownloadError("network", "the server lists no revision and hashes to check against")
    return Receipt(revision, hashes)


def _receipt_path(name: str) -> Path:
    return _pin(name).home / f"turnout-{name.replace('/', '--')}.json"


def _write_receipt(name: str, receipt: Receipt) -> None:
    path = _receipt_path(name)
    with suppress(OSError):  # a read-only cache is hashed at each start
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(msgspec.json.encode(receipt))
        draft.replace(path)


def _damaged(name: str, receipt: Receipt) -> list[str]:
    """The files that are present and do not match their hashes."""
    folder, before = _pin(name).snapshot(receipt.revision), dict(receipt.verified)
    present = [file for file in receipt.hashes if (folder / file).exists()]
    damaged = [file for file in present if not _matches(folder, file, receipt)]
    if receipt.verified != before:
        _write_receipt(name, receipt)
    return damaged


def _matches(folder: Path, file: str, receipt: Receipt) -> bool:
    """Whether a file has its hash. The receipt remembers one that does."""
    expected, status = receipt.hashes[file], (folder / file).stat()
    stamp = status.st_size, status.st_mtime_ns
    if receipt.verified.get(file) != stamp:
        # The Hub lists SHA-256 for large files, and git's own object id for small ones.
        digest = hashlib.sha256() if len(expected) == 64 else hashlib.sha1(b"blob %d\0" % stamp[0])
        if _hash(folder / file, digest) != expected:
            return False
        receipt.verified[file] = stamp
    return True


def _hash(path: Path, digest: "hashlib._Hash") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: digest).hexdigest()


def _discard(folder: Path, files: Iterable[str]) -> None:
    for file in files:
        (folder / file).resolve().unlink(missing_ok=True)
        (folder / file).unlink(missing_ok=True)

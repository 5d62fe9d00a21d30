"""A disk cache of what a scorer computes from a model's files. Later scorers map its entries.

An entry is named by a hash of its recipe, is written atomically, and is checked each time it is
opened. An entry that is damaged, or cannot be written, is computed again.
"""

import hashlib
import mmap
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from ..kernels.weights import Bytes
from .errors import DeviceError

FORMAT = 1
DEFAULT_MB = 4096
MOST_ENTRIES = 512
PAGE = 4096
FOOTER = 16
"""An entry is its bytes, then their count and their checksum."""
SETTLED_S = 2
"""A file that changed more recently than this could change again and keep its timestamps."""
OURS = re.compile(r"[a-z]+-[0-9a-f]{40}(\.\w+)?")


class FileStamp:
    """Stands, in a recipe, for a file's bytes at the time when this object was made."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = _stamp(path)

    @property
    def changed(self) -> bool:
        return _stamp(self.path) != self._stamp

    @cached_property
    def digest(self) -> bytes:
        """The file's SHA-256, which is cached while the file keeps its inode and timestamps."""
        settled = time.time_ns() - self._stamp[-1] > SETTLED_S * 10**9
        return (prepared("hash", self._stamp, self._hash) if settled else self._hash()).tobytes()

    def _hash(self) -> Bytes:
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        if self.changed:
            raise OSError(f"{self.path} changed while it was read")
        return np.frombuffer(digest, np.uint8)


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("TURNOUT_CACHE_DIR") or f"{home}/turnout").expanduser()


def prepared(kind: str, recipe: Sequence[object], make: Callable[[], Bytes]) -> Bytes:
    """The result of `make`, from the cache if it is there.

    `recipe` must determine that result. A Path in it stands for the file's contents.
    """
    if not (limit := _limit()):
        return make()
    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        parts = list(_flatten(recipe, cache(FileStamp)))
        path = folder() / f"{kind}-{_key(parts)}"
    except (OSError, RuntimeError):  # the latter for a user with no home
        return make()
    if (found := _open(path)) is not None:
        return found

    made = make()
    with suppress(OSError):
        if not any(isinstance(part, FileStamp) and part.changed for part in parts):
            _keep(path, made, limit)
    kept = _open(path)
    return made if kept is None else kept


def _limit() -> int:
    megabytes = os.environ.get("TURNOUT_CACHE_MB", "").strip() or str(DEFAULT_MB)
    if not megabytes.isdecimal():
        raise DeviceError(f"TURNOUT_CACHE_MB: expected a whole number, not {megabytes!r}")
    return int(megabytes) * 10**6


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _flatten(recipe: Sequence[object], contents: Callable[[Path], FileStamp]) -> Iterator[object]:
    yield len(recipe)
    for part in recipe:
        if isinstance(part, tuple | list):
            yield from _flatten(part, contents)
        else:
            yield contents(part) if isinstance(part, Path) else part


def _key(parts: Sequence[object]) -> str:
    key = hashlib.sha256()
    for part in (FORMAT, *parts):
        value = part.digest if isinstance(part, FileStamp) else part
        data = value if isinstance(value, bytes) else repr(value).encode()
        key.update(b"%d:%b" % (len(data), data))
    return key.hexdigest()[:40]


def _footer(path: Path, data: Bytes) -> bytes:
    """An entry's length and checksum.

    Summing pages runs at the speed of memory, and a CRC of the sums detects a change of order.
    """
    whole = len(data) - len(data) % PAGE
    sums = data[:whole].view(np.uint64).reshape(-1, PAGE // 8).sum(axis=1)
    checksum = zlib.crc32(path.name.encode() + sums.tobytes() + data[whole:].tobytes())
    return len(data).to_bytes(8, "little") + checksum.to_bytes(8, "little")


def _open(path: Path) -> Bytes | None:
    try:
        with path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (OSError, ValueError):  # the latter if it is empty
        return None
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    data = np.frombuffer(pages, np.uint8)[:-FOOTER]
    if pages[-FOOTER:] != _footer(path, data):
        return None
    with suppress(OSError):
        os.utime(path)
    return data


def _keep(path: Path, data: Bytes, limit: int) -> None:
    """Writes an entry. It needs no fsync, since a half-written entry fails its checksum."""
    disk = os.statvfs(path.parent)
    if len(data) + FOOTER > min(limit, disk.f_bavail * disk.f_frsize // 2):
        return
    _prune(path.parent, limit - len(data) - FOOTER)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            file.write(data.data)  # in one piece, which lets the page cache use huge pages
            file.write(_footer(path, data))
        if _open(path) is None:  # else another scorer was first, and the two can share its pages
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _prune(home: Path, room: int) -> None:
    """Removes the least recently used entries. A process that has one mapped can still use it."""
    entries = []
    for path in home.iterdir():
        with suppress(OSError):
            if OURS.fullmatch(path.name):
                entries.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        room -= size
        if room < 0 or count >= MOST_ENTRIES:
            path.unlink(missing_ok=True)

"""The file of outcomes being collected. A reply is on disk as soon as it has been paid for."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

import msgspec

from ....router.apis import detect_api
from ....router.wire import Json, encode
from ...errors import SetupError
from ..datasets.dataset import OUTCOMES_VERSION
from ..datasets.logs import check_version, read_log
from .matching import without_thinking

ModelIdentity = tuple[str, str | None]
"""As the policy names it, and as its server listed it."""


class Outcome(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One line, whose objects are by target. During a run, a request has a line for each step."""

    version: int
    grading: str
    """A digest of how its scores were given, so that another method or answer scores it anew."""
    text: str | None = None
    request: Json | None = None
    scores: dict[str, float]
    replies: dict[str, str]
    tokens: dict[str, tuple[int, int]] = {}
    """Input and output, as the target counted them."""
    cut_off: dict[str, int] = {}
    """The ceiling on output at which a reply was cut off, and so not kept."""
    models: dict[str, ModelIdentity] = {}


class Ledger(ExitStack):
    """Locks the file before reading it, or this run could overwrite what another has added."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        super().__init__()
        self._path = path.resolve()
        self.outcomes: dict[bytes, Outcome] = {}
        if path.exists() and not path.is_file():
            raise SetupError(f"--out: {path} is not a plain file, which it takes to resume")
        with ExitStack() as opening:
            if not read_only:
                self._lock(opening)
            if path.exists():
                self._read()
            self.push(opening.pop_all())

    def outcome(self, subject: str | Json, grading: str) -> Outcome:
        text, request = (subject, None) if isinstance(subject, str) else (None, subject)
        fields: Json = {"text": text, "request": request, "scores": {}, "replies": {}}
        return self._merge(Outcome(version=OUTCOMES_VERSION, grading=grading, **fields))

    def add(self, outcome: Outcome, **step: Json) -> None:
        empty: Json = {name: {} for name in ("scores", "replies", "tokens", "cut_off", "models")}
        part = msgspec.structs.replace(outcome, **empty | step)
        self._merge(part)
        self._file.write(encode(part))
        self._file.flush()

    def compact(self) -> None:
        """Rewrites the file with one line for each request. Nothing may be added afterwards."""
        whole = self._path.with_name(f"{self._path.name}.partial")
        whole.unlink(missing_ok=True)
        whole.touch(self._path.stat().st_mode)
        kept = (
            each for each in self.outcomes.values() if each.replies or each.scores or each.models
        )
        with whole.open("wb") as file:
            file.writelines(map(encode, kept))
            file.flush()
            os.fsync(file.fileno())
        whole.replace(self._path)

    def _lock(self, stack: ExitStack) -> None:
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._file = stack.enter_context(open(descriptor, "ab"))  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), self._path.stat()):
                raise BlockingIOError  # another run replaced the file just after it was opened
        except BlockingIOError:
            raise SetupError(f"--out: another run is collecting into {self._path}") from None
        stack.callback(self._remove_if_empty)

    def _remove_if_empty(self) -> None:
        if not os.fstat(self._file.fileno()).st_size:
            self._path.unlink(missing_ok=True)

    def _read(self) -> None:
        foreign = SetupError(
            f"--out: {self._path} was not written by `measure --outcomes`; choose a new file"
        )
        with self._path.open("rb") as file:
            start = file.peek(16).strip()
            for number, fields in read_log(file, str(self._path)):
                check_version(fields, OUTCOMES_VERSION, f"{self._path}: line {number}")
                try:
                    self._merge(msgspec.convert(fields, Outcome))
                except msgspec.ValidationError:
                    raise foreign from None
        if not self.outcomes and not b'{"version":'.startswith(start[:11]):
            raise foreign
        for outcome in self.outcomes.values():
            if outcome.version == 1:
                _upgrade(outcome)

    def _merge(self, part: Outcome) -> Outcome:
        outcome = self.outcomes.setdefault(encode([part.text, part.request]), part)
        if outcome is not part:
            if outcome.grading != part.grading:
                outcome.grading, outcome.scores = part.grading, {}
            for field in ("scores", "replies", "tokens", "cut_off", "models"):
                # A part that names a model has its new reply, which replaces all of the old one.
                kept = {k: v for k, v in getattr(outcome, field).items() if k not in part.models}
                setattr(outcome, field, kept | getattr(part, field))
        return outcome


def _upgrade(outcome: Outcome) -> None:
    """Version 1 scored a reply that was all thinking as 0, and sent only a chat whole."""
    outcome.version = OUTCOMES_VERSION
    was_whole = outcome.request is None or detect_api(outcome.request) == "chat"
    for name, reply in [*outcome.replies.items()]:
        if name not in outcome.models and not (was_whole and without_thinking(reply)):
            del outcome.replies[name]
            outcome.scores.pop(name, None)

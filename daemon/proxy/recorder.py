"""Keeps a random share of whole requests, for `turnout measure --outcomes` to replay."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import msgspec

from ...router.wire import BOM, encode
from ...router.wire.recordings import Recording
from ..errors import SetupError
from ..system.logs import log, timestamp

MAX_FILE_BYTES = 256 << 20
MAX_WAITING_BYTES = 32 << 20
MAX_BODY_BYTES = 4 << 20


class Recorder:
    """Appends from a thread. The file is opened for each line, so it can be moved at any time."""

    def __init__(self, path: str, share: float) -> None:
        self._path, self._share = os.path.abspath(os.path.expanduser(path)), share
        self._writer = ThreadPoolExecutor(1, "recorder")
        self._lock, self._waiting_bytes = Lock(), 0
        self._problem: str | None = None
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            raise SetupError(f"--record: {path} is not a plain file")
        try:
            os.close(self._open())
        except OSError as error:
            raise SetupError(f"--record: cannot write {path}: {error.strerror}") from None

    def wants(self, size: int) -> bool:
        """Whether to record a request of `size` bytes. Ask before doing the work of masking it."""
        has_room = self._waiting_bytes + size <= MAX_WAITING_BYTES
        return random.random() < self._share and size <= MAX_BODY_BYTES and has_room

    def write(
        self, api: str, label: str | None, difficulty: float | None, target: str | None, body: bytes
    ) -> None:
        """`body` is valid JSON that is already masked, and is under no `only` row."""
        recording = Recording(
            time=timestamp(),
            api=api,
            label=label,
            difficulty=difficulty,
            target=target,
            body=msgspec.Raw(body.removeprefix(BOM)),
        )
        with self._lock:
            if self._waiting_bytes + len(body) > MAX_WAITING_BYTES:
                return
            self._waiting_bytes += len(body)
        self._writer.submit(self._append, recording, len(body))

    def close(self) -> None:
        self._writer.shutdown()

    def _open(self) -> int:
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.fchmod(descriptor, 0o600)  # the file may have existed already
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def _append(self, recording: Recording, body_size: int) -> None:
        # In JSON, a raw line break can only be white space between values.
        line = encode(recording).translate(None, b"\r\n") + b"\n"
        problem = None
        try:
            with open(self._open(), "ab", buffering=0) as file:
                size = file.tell()
                torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
                if size + len(line) > MAX_FILE_BYTES:
                    problem = f"it has reached {MAX_FILE_BYTES >> 20} MiB; move it to record more"
                else:
                    file.write(b"\n" * torn + line)
        except OSError as error:
            problem = error.strerror
        if problem and problem != self._problem:
            log.warning("requests are not being recorded in %s: %s", self._path, problem)
        self._problem = problem
        with self._lock:
            self._waiting_bytes -= body_size

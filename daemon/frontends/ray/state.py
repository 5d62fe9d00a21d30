"""The state that replicas share: one state file on the head, which each of them mirrors.

A named actor has the file open. It is no part of the Serve application, because it must outlive
replicas that are draining. Whichever replica needs it starts it, and it ends once none is left.
"""

import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from .... import __version__
from ....router.wire import RequestError
from ...core.offload import on_thread
from ...core.state import (
    Changes,
    Cursor,
    Rows,
    SqliteDatabase,
    Store,
    Table,
    default_state_file,
    opening,
)
from ...core.state_path import open_mask_key
from .connection import plain_errors

TIMEOUT_S = 5.0
START_TIMEOUT_S = 300.0
RETRY_AFTER_S = 1.0
IDLE_EXIT_S = 60.0


class SharedState:
    """The actor. Without a `state_file`, the file is the head's default one for `owner`."""

    def __init__(self, state_file: str | None, owner: Path) -> None:
        with opening(path := Path(state_file) if state_file else default_state_file(owner)):
            self._database = SqliteDatabase(path)
        self._mask_key, self._used = open_mask_key(), threading.Event()
        actor = ray.get_runtime_context().current_actor
        threading.Thread(target=self._exit_when_idle, args=[actor], daemon=True).start()

    def exchange(self, rows: Rows, cursor: Cursor) -> Changes:
        self._used.set()
        return self._database.exchange(rows, cursor)

    def spend(self, accounts: Collection[str], amount: float) -> dict[str, float]:
        return self._database.spend(accounts, amount)

    def contents(self) -> tuple[Changes, bytes]:
        return self.exchange({}, {}), self._mask_key

    def _exit_when_idle(self, actor: Any) -> None:
        while self._used.wait(IDLE_EXIT_S):
            self._used.clear()
        ray.kill(actor)


class RemoteDatabase:
    """Blocks, as a local database does: the store calls it on a thread."""

    def __init__(self, state_file: str | None, owner: Path) -> None:
        self._state_file, self._owner = state_file, owner
        self._actor: Any = None
        self._retry_at = 0.0

    def contents(self) -> tuple[Changes, bytes]:
        """All that is stored, and the key for masking secrets. Raises SetupError."""
        with plain_errors():
            contents, mask_key = ray.get(self._find().contents.remote(), timeout=START_TIMEOUT_S)
        return contents, mask_key

    def exchange(self, rows: Rows, cursor: Cursor) -> Changes:
        return Changes(*self._call("exchange", rows, cursor))

    def spend(self, accounts: Collection[str], amount: float) -> dict[str, float]:
        return dict(self._call("spend", list(accounts), amount))

    def close(self) -> None:
        """The file belongs to the actor."""

    def _call(self, method: str, *arguments: Any) -> Any:
        """After a failure, the calls that were queued behind it fail without each timing out."""
        if time.monotonic() >= self._retry_at:
            try:
                return ray.get(getattr(self._find(), method).remote(*arguments), timeout=TIMEOUT_S)
            except RayError as error:
                self._retry_at = time.monotonic() + RETRY_AFTER_S
                if isinstance(error, RayActorError):
                    self._actor = None
        raise RequestError("unavailable", "the state file on Ray's head does not answer")

    def _find(self) -> Any:
        if self._actor is None:
            actor = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(SharedState)
            name = f"state {__version__} {self._state_file or self._owner}"
            self._actor = actor.options(
                name=name, namespace="turnout", lifetime="detached", get_if_exists=True
            ).remote(self._state_file, self._owner)
        return self._actor


class ReplicaStore(Store):
    async def get(
        self, table: Table, keys: Collection[bytes], *, fresh: bool = False
    ) -> dict[bytes, bytes]:
        """Another replica may have found the conversation to be private a moment ago."""
        return await super().get(table, keys, fresh=fresh or table == "private")


async def open_shared_state(state_file: str | None, owner: Path) -> tuple[Store, bytes]:
    """A replica's store, and the key under which every replica masks secrets."""
    database = RemoteDatabase(state_file, owner)
    contents, mask_key = await on_thread(database.contents)
    return ReplicaStore(database, contents), mask_key

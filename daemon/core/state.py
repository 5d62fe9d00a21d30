"""What must outlive a restart: who holds a conversation, which are private, and what is spent.

The state file is SQLite, and memory mirrors it. One thread does all of its I/O, so the event loop
never waits for the disk. Processes that share the file see each other's writes within a second.
"""

import asyncio
import hashlib
import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeVar, get_args

from ...router.cache import Cache
from ...router.wire import RequestError
from ..errors import SetupError
from ..system.logs import log

T = TypeVar("T")

Table = Literal["recent", "stored", "private"]
"""Each is bounded by itself, so ordinary traffic cannot push a private conversation out."""
TABLES: tuple[Table, ...] = get_args(Table)
Rows = dict[Table, dict[bytes, bytes]]
Cursor = dict[Table, int]
"""The last row of each table that a reader has seen."""

VERSION = 1
APPLICATION_ID = int.from_bytes(b"Trnt")
MAX_ROWS = 65_536
SYNC_S = 0.5
LOCK_WAIT_S = 5.0


class Changes(NamedTuple):
    rows: Rows
    totals: dict[str, float]
    cursor: Cursor


class Database(Protocol):
    """The blocking half of a store: the file itself, or on Ray a call to whoever has it open."""

    def exchange(self, rows: Rows, cursor: Cursor) -> Changes:
        """Writes these rows, and returns what others have written since the cursor."""

    def spend(self, accounts: Collection[str], amount: float) -> dict[str, float]: ...

    def close(self) -> None: ...


def default_state_file(policy: Path) -> Path:
    """The same from any working folder. Links are not followed, as a deployment repoints them."""
    if not os.path.isabs(home := os.environ.get("XDG_STATE_HOME", "")):
        home = os.path.expanduser("~/.local/state")
    name = hashlib.sha256(os.fsencode(os.path.abspath(policy))).hexdigest()[:16]
    return Path(home, "turnout", f"{name}.sqlite")


class Store:
    """A mirror of a database. Keys are digests. A method that must reach the database raises
    RequestError if it cannot.
    """

    def __init__(self, database: Database, contents: Changes) -> None:
        self._database = database
        self._tables = {table: Cache[bytes](MAX_ROWS) for table in TABLES}
        self._unwritten: Rows = {}
        self._cursor = contents.cursor
        self._mirror(contents)
        self._thread = ThreadPoolExecutor(1, "state")
        self._syncing = asyncio.create_task(self._keep_in_sync())

    async def get(
        self, table: Table, keys: Collection[bytes], *, fresh: bool = False
    ) -> dict[bytes, bytes]:
        """The values that are known. Unless `fresh`, another process's newest may be missed."""
        found = self._tables[table].get_many(keys)
        if fresh and len(found) < len(keys):
            await self._sync()
            return self._tables[table].get_many(keys)
        return found

    async def put(
        self, table: Table, keys: Collection[bytes], value: bytes, *, durable: bool = False
    ) -> None:
        """If `durable`, other processes and later ones will see it once this returns."""
        for key in keys:
            self._tables[table].put(key, value)
            self._unwritten.setdefault(table, {})[key] = value
        if durable and keys:
            await self._sync()

    def spent(self, account: str) -> float:
        """An account's total, as this process last saw it."""
        return self._totals.get(account, 0.0)

    async def spend(self, accounts: Collection[str], amount: float) -> Mapping[str, float]:
        """Adds durably to each account, and returns the new totals over all processes.

        An account's name begins with its UTC day or month, as in `2026-12 target cloud`.
        """
        totals = await self._run(lambda: self._database.spend(accounts, amount))
        self._totals |= totals
        return totals

    async def close(self) -> None:
        self._syncing.cancel()
        with suppress(RequestError):
            await self._sync()
            await self._run(self._database.close)
        self._thread.shutdown(wait=False)

    async def _keep_in_sync(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(SYNC_S)
            try:
                await self._sync()
                failing = False
            except RequestError as error:
                if not failing:
                    log.warning("%s", error)
                failing = True

    async def _sync(self) -> None:
        rows, self._unwritten = self._unwritten, {}
        await asyncio.shield(self._exchange(rows))

    async def _exchange(self, rows: Rows) -> None:
        def exchange() -> Changes:
            changes = self._database.exchange(rows, self._cursor)
            self._cursor = changes.cursor  # on this thread, for an exchange that is already queued
            return changes

        try:
            self._mirror(await self._run(exchange))
        except RequestError:
            for table, values in rows.items():  # the next sync tries them again
                if len(values) < MAX_ROWS:
                    self._unwritten[table] = values | self._unwritten.get(table, {})
            raise

    def _mirror(self, changes: Changes) -> None:
        self._totals = changes.totals
        for table, values in changes.rows.items():
            for key, value in values.items():
                self._tables[table].put(key, value)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise RequestError("unavailable", f"the state file cannot be used: {error}") from None


class StateFile(Store):
    def __init__(self, path: Path | None) -> None:
        """With no path, nothing outlives the process. Raises SetupError."""
        with opening(path):
            database = SqliteDatabase(path)
            contents = database.exchange({}, {})
        super().__init__(database, contents)


@contextmanager
def opening(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"cannot open the state file {path}: {cause}") from None


class SqliteDatabase:
    """A row that is written again gets a higher rowid, so the rowid gives a row's age."""

    def __init__(self, path: Path | None) -> None:
        if path:
            path = path.absolute()  # to SQLite, a name such as `:memory:` is not a file's
            if path.exists() and not path.is_file():
                raise sqlite3.DatabaseError("it is not a regular file")
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
        db = self._db = sqlite3.connect(path or ":memory:", LOCK_WAIT_S, check_same_thread=False)
        with db:
            db.execute("BEGIN IMMEDIATE")
            self._check_format()
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {VERSION}")
            for table in TABLES:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table} (key BLOB UNIQUE, value BLOB)")
            db.execute("CREATE TABLE IF NOT EXISTS spend (account TEXT PRIMARY KEY, total REAL)")
            db.execute("DELETE FROM spend WHERE account < strftime('%Y-%m', 'now', '-2 months')")
        if path:
            path.chmod(0o600)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")

    def exchange(self, rows: Rows, cursor: Cursor) -> Changes:
        news: Rows = {}
        reached: Cursor = {}
        with self._db as db:
            db.execute("BEGIN IMMEDIATE" if rows else "BEGIN")
            for table in TABLES:
                newer = f"SELECT key, value FROM {table} WHERE rowid > ? ORDER BY rowid"
                ours = rows.get(table, {})
                last = f"SELECT max(rowid) FROM {table}"
                seen = cursor.get(table, 0)  # past the end if the file has been replaced
                theirs = db.execute(newer, [seen if seen <= self._one(last) else 0])
                news[table] = {key: value for key, value in theirs if key not in ours}
                if ours:
                    db.executemany(f"REPLACE INTO {table} VALUES (?, ?)", ours.items())
                    self._trim(table)
                reached[table] = self._one(last)
            return Changes(news, dict(db.execute("SELECT account, total FROM spend")), reached)

    def spend(self, accounts: Collection[str], amount: float) -> dict[str, float]:
        add = "INSERT INTO spend VALUES (?1, ?2) ON CONFLICT DO UPDATE SET total = total + ?2"
        with self._db as db:
            return {
                a: db.execute(f"{add} RETURNING total", [a, amount]).fetchone()[0] for a in accounts
            }

    def close(self) -> None:
        self._db.close()

    def _check_format(self) -> None:
        if self._one("PRAGMA application_id") != APPLICATION_ID:
            if self._one("SELECT count(*) FROM sqlite_master"):
                raise sqlite3.DatabaseError("it is another program's database")
        elif (version := self._one("PRAGMA user_version")) > VERSION:
            raise sqlite3.DatabaseError(f"version {version} is newer than this Turnout reads")

    def _trim(self, table: Table) -> None:
        if (excess := self._one(f"SELECT count(*) FROM {table}") - MAX_ROWS) > 0:
            oldest = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT {excess}"
            self._db.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})")

    def _one(self, query: str) -> int:
        return int(self._db.execute(query).fetchone()[0] or 0)

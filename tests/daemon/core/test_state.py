"""The state file: what it keeps, who shares it, and what it refuses to open."""

import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
from harness import DATA

from turnout import RequestError, SetupError
from turnout.daemon.core import state
from turnout.daemon.core.state import TABLES, StateFile, default_state_file

ACCOUNT = "9999-01 target cloud"
KILLED = f"""
import asyncio, os, pathlib, sys
from turnout.daemon.core.state import StateFile

async def main():
    store = StateFile(pathlib.Path(sys.argv[1]))
    await store.put("private", [b"key"], b"value", durable=True)
    await store.spend([{ACCOUNT!r}], 2)
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""


@asynccontextmanager
async def opened(path):
    store = StateFile(path)
    try:
        yield store
    finally:
        await store.close()


async def test_version_1_opens_whole(tmp_path):
    shutil.copy(DATA / "formats/state-v1.sqlite", path := tmp_path / "state")
    async with opened(path) as store:
        for table in TABLES:
            assert await store.get(table, [b"key"]) == {b"key": table.encode()}
        assert store.spent(ACCOUNT) == 1.5


async def test_what_is_durable_survives_sigkill_and_only_the_owner_reads_it(tmp_path):
    killed = subprocess.run([sys.executable, "-P", "-c", KILLED, path := tmp_path / "state"])
    assert killed.returncode == -signal.SIGKILL
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    async with opened(path) as store:
        assert await store.get("private", [b"key"]) == {b"key": b"value"}
        assert store.spent(ACCOUNT) == 2


async def test_two_stores_share_rows_and_lose_no_spending(tmp_path):
    async with opened(tmp_path / "state") as one, opened(tmp_path / "state") as other:
        for writer, reader, key in ((one, other, b"a"), (other, one, b"b"), (one, other, b"c")):
            await writer.put("stored", [key], b"value", durable=True)
            assert await reader.get("stored", [key], fresh=True) == {key: b"value"}
        totals = await asyncio.gather(*(store.spend([ACCOUNT], 1) for store in [one, other] * 20))
        assert sorted(total[ACCOUNT] for total in totals) == list(range(1, 41))


async def test_each_table_forgets_only_its_own_oldest(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MAX_ROWS", 3)
    keys = [bytes([n]) for n in range(10)]
    async with opened(tmp_path / "state") as store:
        await store.put("private", keys[:1], b"value")
        await store.put("recent", keys, b"value")
    monkeypatch.undo()
    async with opened(tmp_path / "state") as store:
        assert list(await store.get("recent", keys)) == keys[-3:]
        assert list(await store.get("private", keys)) == keys[:1]


async def test_a_write_that_fails_is_refused_and_is_made_later(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "LOCK_WAIT_S", 0.01)
    async with opened(path := tmp_path / "state") as store:
        with closing(sqlite3.connect(path)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            with pytest.raises(RequestError, match="locked"):
                await store.put("private", [b"key"], b"value", durable=True)
    async with opened(path) as store:
        assert await store.get("private", [b"key"])


async def test_a_file_that_is_not_ours_to_use_is_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("not a database\n" * 10)
    shutil.copy(DATA / "formats/state-v1.sqlite", tmp_path / "newer")
    for name, statement in (("foreign", "CREATE TABLE t (x)"), ("newer", "PRAGMA user_version=2")):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(statement)
    causes = {"text": "not a database", "foreign": "another program", "newer": "version 2"}
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(SetupError, match=cause):
            StateFile(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SetupError, match="not a regular file"):
        StateFile(tmp_path / "pipe")


async def test_a_name_that_means_something_to_sqlite_is_still_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for total in (1, 2):
        async with opened(Path(":memory:")) as store:
            assert await store.spend([ACCOUNT], 1) == {ACCOUNT: total}


def test_a_policy_has_one_state_file_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    expected = default_state_file(tmp_path / "policy.json")
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    assert default_state_file(Path("../policy.json")) == expected and expected.is_absolute()

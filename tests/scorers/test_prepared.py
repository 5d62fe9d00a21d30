"""The prepared-model cache, which must never change an answer."""

import os
import shutil
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from harness import ROOT, Daemon, refused
from safetensors.numpy import load_file, save_file

from turnout.kernels import _native, ops
from turnout.kernels.cpu import memory
from turnout.kernels.cpu.native import Native
from turnout.kernels.ops import Graph, Tokens
from turnout.scorers import prepared as shelf
from turnout.scorers.checkpoint import Checkpoint, CheckpointError
from turnout.scorers.families.classifier import adapt
from turnout.scorers.prepared import prepared

DATA = np.random.default_rng(0).integers(0, 256, 3 * 4096 + 5, np.uint8)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def was_made(*recipe, data=DATA):
    calls = []
    assert np.array_equal(prepared("test", recipe, lambda: calls.append(1) or data), data)
    return bool(calls)


DAMAGE = {
    "empty": lambda b: b"",
    "short": lambda b: b[:9],
    "cut": lambda b: b[:-4096],
    "long": lambda b: b + b"\0",
    "zeros": lambda b: bytes(len(b)),
    "a bit": lambda b: b[:5000] + bytes([b[5000] ^ 4]) + b[5001:],
    "a bit of the tail": lambda b: b[:-17] + bytes([b[-17] ^ 4]) + b[-16:],
    "pages swapped": lambda b: b[4096:8192] + b[:4096] + b[8192:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again_and_mended(cache, damage):
    assert (was_made(), was_made()) == (True, False)
    (entry,) = cache.iterdir()
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert (was_made(), was_made()) == (True, False)


def test_an_entry_follows_a_files_contents_and_not_its_name_or_times(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "SETTLED_S", 0)
    (first := tmp_path / "first").write_text("one")
    assert was_made(first) and not was_made(Path(shutil.copy(first, tmp_path / "copy")))
    with monkeypatch.context() as patch:
        patch.setattr(shelf.hashlib, "file_digest", None)  # a settled file is hashed only once
        assert not was_made(first)
    before = first.stat()
    time.sleep(0.02)  # a tick of the file system's clock
    first.write_text("two")
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert was_made(first)


def test_what_was_made_while_its_file_changed_is_not_kept(tmp_path):
    (file := tmp_path / "file").write_text("old")
    prepared("test", [file], lambda: file.write_text("newer") and DATA[:8])
    file.write_text("old")
    assert was_made(file)


def test_two_that_make_one_entry_at_once_leave_one_file(cache):
    both, found = threading.Barrier(2), []

    def start():
        found.append(prepared("test", [], lambda: (both.wait(), DATA)[1]))

    threads = [threading.Thread(target=start) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert [np.array_equal(data, DATA) for data in found] == [True, True]
    assert len(list(cache.iterdir())) == 1 and not was_made()


def test_the_least_recently_used_go_first_and_other_files_stay(cache, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_MB", "1")
    cache.mkdir()
    (cache / "notes.txt").write_bytes(bytes(2_000_000))
    third = np.zeros(330_000, np.uint8)
    for name in "abcad":
        was_made(name, data=third)
        time.sleep(0.02)
    too_large = np.zeros(1_000_001, np.uint8)
    assert was_made(data=too_large) and was_made(data=too_large)
    assert [was_made(name, data=third) for name in "acdb"] == [False, False, False, True]
    assert (cache / "notes.txt").exists()


@pytest.mark.parametrize("trouble", ["off", "no folder", "no writing"])
def test_with_nowhere_to_keep_it_it_is_made_each_time(cache, monkeypatch, trouble):
    def read_only(*_):
        raise OSError(30, "Read-only file system")

    if trouble == "off":
        monkeypatch.setenv("TURNOUT_CACHE_MB", "0")
    elif trouble == "no folder":
        cache.touch()
    else:
        monkeypatch.setattr(Path, "replace", read_only)
    assert was_made() and was_made() and not list(cache.glob("*"))


def test_a_bad_limit_is_named(tiny):
    message = refused("daemon", tiny / "laya", env={"TURNOUT_CACHE_MB": "2GB"})
    assert "TURNOUT_CACHE_MB: expected a whole number, not '2GB'" in message


def test_kept_weights_follow_the_checkpoint_adapter_precision_and_kernels(tmp_path, cache):
    rng, batch = np.random.default_rng(0), [Tokens([0, 1, 2])]
    table = rng.standard_normal((3, 64), np.float32)
    shapes = {
        "base": {"m.weight": (64, 64), "m.bias": 64},
        "adapter": {"m.up": (64, 2), "m.down": (2, 64)},
    }

    for rewritten in (["base", "adapter"], ["base"], ["adapter"], []):
        for file in rewritten:
            tensors = {k: rng.standard_normal(s, np.float32) for k, s in shapes[file].items()}
            save_file(tensors | ({"m.bias": table[0]} if file == "base" else {}), tmp_path / file)
        base = Checkpoint(tmp_path / "base").matrix("m.", 64, 64)
        matrix = adapt(Checkpoint(tmp_path / "adapter"), "m", base)
        graph, before = Graph({"y": ops.linear(ops.embed(table), matrix)}), set(cache.glob("w*"))
        for precision in ("fp32", "int8"):
            for kernels in _native.paths(precision == "int8"):
                fresh, kept = (
                    Native(kernels, 1, precision, s).compile(graph) for s in (None, prepared)
                )
                assert np.array_equal(fresh(batch)["y"], kept(batch)["y"])
        assert (set(cache.glob("w*")) != before) == bool(rewritten)


def test_a_table_that_passed_once_is_checked_again_when_it_changes(tmp_path):
    save_file({"t": np.ones((4, 4), np.float32)}, path := tmp_path / "w")
    Checkpoint(path).table("t", 4, 4)
    save_file({"t": load_file(path)["t"] * np.nan}, path)
    for _ in range(2):
        with pytest.raises(CheckpointError, match="tensor t holds NaN"):
            Checkpoint(path).table("t", 4, 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_large_tables_rows_come_from_its_file(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(memory, "RESIDENT_TABLE_BYTES", 200)
    values = np.random.default_rng(0).standard_normal((40, 24)).astype(dtype)
    save_file({"t": values}, path := tmp_path / "w")
    table = Checkpoint(path).table("t", 40, 24)
    graph = Graph({"all": ops.embed(table), "rest": ops.embed(table[1:])})
    backend = Native(_native.paths(False)[0], 2)
    found = backend.compile(graph)([Tokens([38, 0, 7])])
    assert np.array_equal(found["all"], values[[38, 0, 7]])
    assert np.array_equal(found["rest"], values[[39, 1, 8]])

    program = backend.compile(Graph({"y": ops.embed(table)}))
    os.truncate(path, path.stat().st_size - 1)
    assert np.isnan(program([Tokens([38, 39])])["y"]).all(axis=1).tolist() == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_little_of_the_real_table_becomes_resident(encoder):
    def resident():
        return sum(m.rss for m in psutil.Process().memory_maps() if m.path == str(path))

    path = (encoder / "model.safetensors").resolve()
    table = Checkpoint(path).table("embeddings.tok_embeddings.weight", 180_000, 384)
    program = Native(_native.paths(False)[0], 1).compile(Graph({"y": ops.embed(table)}))
    before = resident()
    program([Tokens(range(0, 180_000, 80))])
    assert resident() - before < 20e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_scorer_maps_the_prepared_model(encoder):
    cache = str(ROOT / ".prepared_cache")
    with Daemon("--scorers", "cpu", env={"TURNOUT_CACHE_DIR": cache}) as daemon:
        maps = psutil.Process(daemon.ready["scorers"][0]["pid"]).memory_maps()
    kinds = {Path(m.path).name.partition("-")[0] for m in maps if m.path.startswith(cache)}
    assert kinds == {"tokenizer", "weights"}

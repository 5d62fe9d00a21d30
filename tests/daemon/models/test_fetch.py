"""Downloads, against a local mock of the Hub."""

import errno
import hashlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import pytest
from fake_backend import free_port
from harness import DATA, TURNOUT, eventually, refused, turnout
from seeded import materialise

from turnout import SetupError
from turnout.daemon.models import hub as client
from turnout.daemon.models.hub import Pin, pins

NAME = "someone/guard"
FILES = ["config.json", "tokenizer.json", "model.safetensors"]
NEWEST, PINNED = "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.server.asked.append((self.command, self.path))
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        path = self.server.folder / name.removeprefix("inner/")
        status = self.server.status(self.command, name) or (200 if path.is_file() else 404)
        data = path.read_bytes() if status == 200 else b""
        small = hashlib.sha1(b"blob %d\0%s" % (len(data), data))
        self.send_response(status)
        self.send_header("X-Repo-Commit", NEWEST if revision == "main" else revision)
        self.send_header(
            "ETag", f'"{(hashlib.sha256(data) if "safe" in name else small).hexdigest()}"'
        )
        self.send_header("Retry-After", 0)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(self.server.alter(data) if "safe" in name else data)

    do_GET = do_HEAD


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = materialise(DATA / "sequence/guard", tmp_path / "served")
        server.asked, server.alter, server.status = [], bytes, lambda *_: None
        server.downloads = lambda: [
            path for verb, path in server.asked if verb == "GET" and "/resolve/" in path
        ]
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def pin(hub, monkeypatch):
    """A release named "pinned", of the files that the mock serves."""
    hashes = {f: hashlib.sha256((hub.folder / f).read_bytes()).hexdigest() for f in FILES}
    pin = Pin("someone/pinned", PINNED, hashes, "inner", revised=["config.json"])
    monkeypatch.setitem(pins(), "pinned", pin)
    return pin


def test_every_release_is_pinned_whole():
    for pin in pins().values():
        assert len(pin.revision) == 40 and {len(digest) for digest in pin.files.values()} == {64}


def test_only_the_needed_files_come_once_from_the_pinned_revision(hub, pin):
    assert client.cached("pinned") is None
    folder = client.fetch("pinned")
    assert hub.downloads() == [f"/{pin.repo}/resolve/{PINNED}/inner/{file}" for file in FILES]
    hub.asked.clear()
    assert client.fetch("pinned") == client.cached("pinned") == folder and hub.asked == []


def test_files_that_are_not_the_pinned_ones_are_discarded(hub):
    (hub.folder / "encoder_config").mkdir()
    shutil.copy(hub.folder / "config.json", hub.folder / "encoder_config")
    assert "arrived with the wrong hash" in refused("fetch", "fastino/GLiNER2.5-Decide")
    assert "`turnout fetch gliner2.5-decide`" in refused("daemon", "gliner2.5-decide")


@pytest.mark.parametrize("revision", [PINNED, NEWEST])
def test_a_snapshot_that_is_already_here_is_adopted_offline(hub, pin, revision):
    other = shutil.copytree(hub.folder, pin.snapshot("0" * 40))
    (other / "tokenizer.json").write_text("another model's")
    assert client.cached("pinned") is None
    folder = shutil.copytree(hub.folder, pin.snapshot(revision))
    if revision == NEWEST:
        (folder / "config.json").write_text("revised")
    assert client.cached("pinned") == client.fetch("pinned") == folder and hub.asked == []


def test_the_advice_for_an_offline_machine_works_with_shared_blobs(hub, pin, tmp_path, monkeypatch):
    there = client.fetch("pinned")
    blob, shared = (there / "model.safetensors").resolve(), tmp_path / "cache/blobs/ab/abc"
    shared.parent.mkdir(parents=True)
    blob.symlink_to(blob.rename(shared))

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "offline"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(SetupError, match="cp -rL") as raised:
        client.fetch("pinned")
    here = str(raised.value).rpartition(" into ")[2].removesuffix(".")
    subprocess.run(["cp", "-rL", f"{there}/.", here], check=True)
    shutil.rmtree(tmp_path / "cache")
    assert str(client.cached("pinned")) == here


def test_a_hub_id_is_fetched_on_first_use_and_then_needs_no_network(hub):
    assert f"turnout fetch {NAME}" in turnout("doctor", "--model", NAME).stderr and not hub.asked
    done = turnout("route", "x", "--classify", "--model", NAME)
    assert "unsafe" in done.stdout and "100%" in done.stderr
    assert hub.downloads() == [f"/{NAME}/resolve/{NEWEST}/{file}" for file in FILES]
    hub.asked.clear()
    folder = client.cached(NAME)
    assert turnout("fetch", NAME).stdout == f"{folder}\n"

    home = folder.parents[1]  # as transformers leaves it
    next(home.glob("turnout-*")).unlink()
    (home / "refs").mkdir(exist_ok=True)
    (home / "refs/main").write_text(NEWEST)
    assert client.cached(NAME) == folder and hub.asked == []


def test_another_architecture_is_refused_before_its_weights_come(hub, tmp_path):
    (hub.folder / "config.json").write_text(json.dumps({"model_type": "bart"}))
    assert "architecture bart is not supported" in refused("route", "x", "--model", NAME)
    assert len(hub.downloads()) == 1
    hub.asked.clear()
    assert "no model at" in refused("route", "x", "--model", "served/typo", cwd=tmp_path)
    assert hub.asked == []


def test_a_busy_hub_is_asked_again(hub):
    troubles = {("HEAD", "config.json"): [429], ("HEAD", "model.safetensors"): [503, 502]}
    troubles["GET", "tokenizer.json"] = [503]
    hub.status = lambda *request: (troubles.get(request) or [None]).pop()
    assert client.fetch(NAME) and not any(troubles.values())


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "HF_TOKEN"), (404, "model's name"), (429, "is busy")]
)
def test_each_refusal_has_its_own_advice(hub, status, advice):
    hub.status = lambda *_: status
    with pytest.raises(SetupError, match=advice) as raised:
        client.fetch(NAME)
    assert "network" not in str(raised.value) and len(hub.asked) <= 5


@pytest.mark.parametrize(
    ("number", "advice"), [(errno.ENOSPC, "is full"), (errno.EROFS, "cannot be written")]
)
def test_a_cache_that_takes_nothing_has_its_own_advice(pin, tmp_path, monkeypatch, number, advice):
    (tmp_path / "sitecustomize.py").write_text(
        f"import os\ndef fail(*_, **__): raise OSError({number}, os.strerror({number}))\n"
        "os.makedirs = fail"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(SetupError, match=f"{advice}.*HF_HUB_CACHE"):
        client.fetch("pinned")
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=OSError(number, "before any download")))
    with pytest.raises(SetupError, match=f"{advice}.*HF_HUB_CACHE"):
        client.fetch("pinned")


def test_a_wrong_hash_is_discarded_and_later_damage_is_found_and_mended(hub, pin):
    hub.alter = lambda data: data[::-1]
    with pytest.raises(SetupError, match=r"model\.safetensors from"):
        client.fetch("pinned")
    hub.alter = bytes
    with open(weights := client.fetch("pinned") / "model.safetensors", "r+b") as file:
        file.seek(-2, 2)
        file.write(b"\1\1")
    with pytest.raises(SetupError, match=f"{weights} is damaged.*turnout fetch pinned"):
        client.cached("pinned")
    hub.asked.clear()
    assert client.fetch("pinned") and len(hub.downloads()) == 1


def test_an_interrupted_fetch_leaves_nothing_that_passes_for_the_model(hub):
    stalled, release = threading.Event(), threading.Event()
    hub.alter = lambda data: (stalled.set(), release.wait(60), b"")[2]
    with subprocess.Popen([*TURNOUT, "fetch", NAME], stderr=subprocess.DEVNULL) as fetch:
        eventually(stalled.is_set)
        fetch.kill()
    release.set()
    hub.alter = bytes
    assert client.cached(NAME) is None
    hub.asked.clear()
    assert client.fetch(NAME) and len(hub.downloads()) == 1


def test_a_first_download_leaves_the_host_program_as_it_was(hub):
    program = f"""
import os, sys
from turnout.daemon.models.hub import fetch
before = dict(os.environ)
fetch({NAME!r})
assert os.environ == before and "huggingface_hub" not in sys.modules
"""
    subprocess.run([sys.executable, "-P", "-c", program], check=True)
    assert hub.downloads()


def test_no_network_on_the_first_run(tmp_path):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_CACHE": str(tmp_path)}
    message = refused("route", "x", env=env)
    assert "cannot download" in message and "Check the network" in message
    assert len(message.splitlines()) <= 3

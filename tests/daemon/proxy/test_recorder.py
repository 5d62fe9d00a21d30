"""The file that `serve --record` writes."""

import json
import os
import threading

import pytest
from harness import DATA

from turnout import SetupError
from turnout.daemon.proxy import recorder
from turnout.daemon.proxy.recorder import Recorder

BODY = b'{"messages": [{"role": "user", "content": "one\\ntwo"}]}'


def record(path, *bodies):
    writer = Recorder(str(path), 1)
    for body in bodies:
        writer.write("chat", "short", 0.25, "small", body)
    writer.close()


def test_a_request_is_one_line_that_only_the_owner_can_read(tmp_path):
    (path := tmp_path / "recorded.jsonl").write_text('{"version":1,"ti')
    path.chmod(0o644)
    record(path, b"\xef\xbb\xbf" + BODY.replace(b" [", b"\r\n["))
    _torn, line = path.read_bytes().splitlines()
    assert json.loads(line)["body"] == json.loads(BODY)
    stored = (DATA / "formats/recordings-v1.jsonl").read_bytes().splitlines()[0]
    assert json.loads(line).keys() == json.loads(stored).keys()
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_file_and_the_queue_are_bounded(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(recorder, "MAX_FILE_BYTES", 1000)
    record(path := tmp_path / "full.jsonl", *[BODY] * 50)
    assert 800 < path.stat().st_size <= 1000 and caplog.text.count("not being recorded") == 1

    monkeypatch.setattr(recorder, "MAX_WAITING_BYTES", 2 * len(BODY))
    writer, disk = Recorder(str(path := tmp_path / "slow.jsonl"), 1), threading.Event()
    monkeypatch.setattr(os, "fchmod", lambda *_: disk.wait())
    for _ in range(5):
        writer.write("chat", None, None, None, BODY)
    assert not writer.wants(len(BODY))
    disk.set()
    writer.close()
    assert len(path.read_bytes().splitlines()) == 2


def test_it_takes_its_share_and_refuses_a_bad_path(tmp_path):
    writer = Recorder(str(tmp_path / "some.jsonl"), 0.25)
    assert 2000 < sum(writer.wants(10) for _ in range(10_000)) < 3000
    assert not any(writer.wants(recorder.MAX_BODY_BYTES + 1) for _ in range(100))
    for path in (tmp_path, tmp_path / "no/such"):
        with pytest.raises(SetupError, match="--record"):
            Recorder(str(path), 1)

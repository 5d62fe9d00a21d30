"""The file that `serve --record` writes."""

import json
import os
import secrets
import threading

import pytest
from dialects import REQUESTS
from harness import DATA, Server, call, chat, fake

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


PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "gemini": "/v1beta/models/turnout:generateContent",
    "ollama": "/api/chat",
}


def test_serve_records_whole_requests_with_no_secret_and_none_that_is_private(
    backends, policy, tmp_path
):
    """The target is local and secrets are allowed, so only the recorder has cause to mask."""
    key, home, path = f"ghp_{secrets.token_hex(18)}", backends[0], tmp_path / "recorded.jsonl"
    flags = policy(
        secrets="allow",
        classes={name: {"device": "a", "only": True} for name in ("private", "prose")},
        rules=[{"when": {"contains": "CONFIDENTIAL"}, "class": "private"}],
        targets={"a": {"url": home.url, "apis": ["chat"]}},
    )

    def read_file(api, text):
        turns = [("user", "code", 0), ("assistant", "", [("c1", "read", {"path": ".env"}, text)])]
        return REQUESTS[api]("Be brief.", turns, ["read"]) | {"model": "auto", "stream": False}

    thinking = [{"type": "thinking", "thinking": f"It is {key}", "signature": "c2ln"}]
    with Server(*flags, *fake(), "--record", path, "--record-share", 1) as server:
        for api, route in PATHS.items():
            for text in (f"TOKEN={key}", "CONFIDENTIAL"):
                assert call(server, route, read_file(api, text)).status == 200
        for body in (chat("prose"), chat("prose", model="a"), chat("code", thinking, "code")):
            assert call(server, PATHS["messages"], body).status == 200
    recorded = path.read_text()
    assert not any(word in recorded for word in (key, "CONFIDENTIAL", "prose"))
    lines = [*map(json.loads, recorded.splitlines())][: len(PATHS)]
    assert [(line["api"], line["class"]) for line in lines] == [(api, "code") for api in PATHS]
    assert all("TOKEN=" in str(line) and line["body"]["tools"] for line in lines)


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

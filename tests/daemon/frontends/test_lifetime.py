"""`turnout serve` as a service: draining, handing over the port, SIGHUP and descriptors."""

import http.client
import json
import os
import resource
import signal
import socket
import threading
from contextlib import closing, suppress

import psutil
import pytest
from harness import Running, Server, call, chat, eventually, fake

CHAT = "/v1/chat/completions"


@pytest.fixture
def paused(backends, policy):
    """Flags for a target whose streams pause after one event, and the event that resumes them."""
    resume = threading.Event()
    backends[0].between_events = lambda: resume.wait(60)
    yield (*fake(), *policy(default="a", targets={"a": {"url": backends[0].url}})), resume
    resume.set()


def connect(server):
    return http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)


def open_stream(server):
    connection = connect(server)
    connection.request("POST", CHAT, json.dumps(chat("code", stream=True)))
    reply = connection.getresponse()
    reply.connection = connection
    assert reply.readline().startswith(b"data:")
    return reply


def test_a_new_server_takes_the_port_while_the_old_one_finishes_what_it_has(paused):
    flags, resume = paused
    body = json.dumps({"state": "code"}).encode()
    with Server(*flags) as old, closing(connect(old)) as uploading, closing(connect(old)) as idle:
        uploading.request("POST", "/v1/route", body[:5], {"Content-Length": len(body)})
        idle.request("GET", "/health")
        idle.getresponse().read()
        stream = open_stream(old)
        with Running("serve", *flags, "--port", old.port) as new:
            eventually(lambda: "is in use" in new.log)
            old.process.terminate()
            eventually(lambda: "listening on" in new.log)
            assert "model" not in call(old, "/status").json["counts"]  # the new one answers

            assert idle.sock.recv(1) == b""
            uploading.send(body[5:])
            reply = uploading.getresponse()
            assert (reply.status, reply.headers["Connection"]) == (200, "close")
            resume.set()
            assert stream.read().count(b'"content": "."') == 2
            assert old.process.wait(20) == 0 and "cutting off" not in old.log


@pytest.mark.parametrize(("drain_s", "signals"), [(0.3, 1), (3600, 2)])
def test_the_drain_ends_at_its_limit_or_at_a_second_signal(paused, drain_s, signals, tmp_path):
    log = tmp_path / "log"
    with Server(*paused[0], "--drain-s", drain_s, "--log-requests", log) as server:
        stream = open_stream(server)
        for _ in range(signals):
            server.process.terminate()
            eventually(lambda: "draining" in server.log)
        assert server.process.wait(20) == 0 and "cutting off 1" in server.log
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    assert json.loads(log.read_text())["complete"] is False


def test_sighup_reopens_the_logs_and_keeps_the_old_file_if_it_must(paused, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    flags = "--log-requests", folder / "requests", "--log-decisions", folder / "decisions"

    def lines(name):
        return [len(file.read_text().splitlines()) for file in (tmp_path / name).iterdir()]

    with Server(*paused[0], *flags) as server:
        folder.rename(tmp_path / "rotated")
        server.reload()
        assert "cannot reopen" in server.log
        call(server, CHAT, chat("code 1"))
        eventually(lambda: lines("rotated") == [1, 1])
        folder.mkdir()
        server.reload()
        call(server, CHAT, chat("code 2"))
    assert lines("rotated") == lines("logs") == [1, 1]


def test_sighup_during_the_start_reloads_and_does_not_kill(tmp_path):
    os.mkfifo(path := tmp_path / "policy.json")
    with Running("serve", *fake(), "--port", 0, "--route-policy", path) as server:
        with path.open("w") as pipe:  # it opens once the server is reading the policy
            server.process.send_signal(signal.SIGHUP)
            path.unlink()
            path.write_text('{"classes": {}}')
            pipe.write('{"classes": {}}')
        eventually(lambda: "listening on" in server.log)
        assert "reloaded the policy" in server.log


def test_running_out_of_descriptors_is_logged_and_survived():
    with Server(*fake()) as server:
        process = psutil.Process(server.process.pid)
        soft, hard = process.rlimit(resource.RLIMIT_NOFILE)
        process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 5, hard))
        crowd = []
        for _ in range(50):
            with suppress(ConnectionError):
                crowd.append(socket.create_connection(("127.0.0.1", server.port)))
        eventually(lambda: "run out of file descriptors" in server.log)
        for connection in crowd:
            connection.close()
        process.rlimit(resource.RLIMIT_NOFILE, (soft, hard))
        assert call(server, "/v1/route", chat("code")).json["source"] == "model"

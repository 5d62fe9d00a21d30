"""Turnout on Ray. One test starts it; scripts/cluster/check.py has two nodes and kills them."""

import gzip
import http.client
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from fake_backend import Backend, free_port
from harness import ROOT, Server, call, chat, eventually, fake, gone, refused, target
from sealed import is_possible, is_sealed, sealed

from turnout.daemon.frontends.ray.resources import portable, resources
from turnout.daemon.settings import Settings

CHAT = "/v1/chat/completions"
COSTS_ONE = {
    "choices": [{"message": {"role": "assistant", "content": "yes"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1, "completion_tokens": 1},
}
QUESTIONS = {"ok": {"type": "noul", "instructions": "Is it fine?"}}
EXCHANGES = [
    ("/v1/chat/completions", chat("code 1")),
    ("/v1/messages?beta=true", chat("prose 2", stream=True)),
    ("/v1/completions", gzip.compress(b'{"prompt": "code"}'), {"Content-Encoding": "gzip"}),
    ("/v1/chat/completions", chat("code " * 200_000)),
    ("/v1/chat/completions", b"{"),
    ("/api/chat", b"[]"),
    ("/v1/route", b"{}", {"Content-Length": str(40 << 20)}),
    ("/v1/route", chat("code"), {"Origin": "https://other.example"}),
    ("/v1/route", None),
    ("/v1/models/a%2Fb%20c", None, {"X-Odd": b"\xff"}),
    ("/ui", None, None, "HEAD"),
]
NOTE_LOOKUPS = """
import sys

def note(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        with open(%r, "a") as file:
            print(arguments, file=file)
        if "169.254" in str(arguments) or "metadata" in str(arguments):
            raise OSError("this is noted, and never tried")

sys.addaudithook(note)
"""
THROUGH_A_HANDLE = f"""
import ray, turnout
from ray import serve
ray.init("auto", log_to_driver=False)
handle = serve.get_app_handle("turnout")
assert handle.route.remote("code 5").result()["device"] == "c"
assert "answers" in handle.decide.remote("a state", {QUESTIONS}).result()
try:
    handle.decide.remote("a state", "no such preset").result()
except turnout.RequestError as error:
    print(error.code)
"""


class OnRay(Server):
    def __exit__(self, *_):
        """Ray logs a traceback for the error that a handle raises."""
        self.process.terminate()
        assert self.process.wait(60) == 0 and "internal error" not in self.log, self.log


def seen(reply):
    own = ("date", "x-request-id", "x-typesafe-request-id", "x-turnout-request-id", "server")
    headers = sorted((k.lower(), v) for k, v in reply.headers.items() if k.lower() not in own)
    return reply.status, headers, reply.text


def replicas(server):
    """Each one's status, by its scorer's process."""
    statuses = [call(server, "/status").json for _ in range(24)]
    return {status["scorers"][0]["pid"]: status for status in statuses}


def opened_stream(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/v1/chat/completions", json.dumps(chat("code", stream=True)))
    reply = connection.getresponse()
    assert reply.readline().startswith(b"data:")
    return connection, reply


@pytest.fixture
def paid():
    with Backend("paid") as backend:
        yield backend


@pytest.mark.skipif(not find_spec("ray"), reason="needs the `ray` extra")
def test_two_replicas_are_one_server(request, backends, paid, policy, tmp_path):
    if not is_sealed():
        if not is_possible():
            pytest.skip("Ray is started only in a network namespace of its own")
        again = sealed(sys.executable, "-P", "-m", "pytest", "-q", request.node.nodeid)
        done = subprocess.run(again, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return

    a, b, _ = backends
    targets = {backend.name: {"url": backend.url} for backend in backends}
    price = {"input": 0, "output": 1_000_000}
    targets["paid"] = {"url": paid.url, "hosted": True, "price": price, "budget": {"month": 8}}
    chosen = policy(
        default="a",
        classes={"code": {"device": "b"}, "private": {"device": "c", "only": True}},
        rules=[{"when": {"contains": "CONFIDENTIAL"}, "class": "private"}],
        targets=targets,
    )
    flags = *fake(), *chosen, "--upload-timeout", 4
    (Path.home() / "ray_bootstrap_config.yaml").unlink()  # sealed.py's, in a home of its own
    (tmp_path / "sitecustomize.py").write_text(NOTE_LOOKUPS % str(lookups := tmp_path / "lookups"))
    env = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    with Server(*flags) as plain, OnRay(*flags, "--ray", "--replicas", 2, env=env) as server:
        for exchange in EXCHANGES:
            assert seen(call(server, *exchange)) == seen(call(plain, *exchange)), exchange[0]
        assert call(server, "/v1/route", b"", {"Content-Length": "9"}).status == 408

        # A stream passes as it comes, stops when its client leaves, and shows when it breaks.
        b.dots, b.between_events = 10_000, lambda: time.sleep(0.01)
        connection, reply = opened_stream(server)
        reply.close(), connection.close()
        eventually(lambda: b.cut_off)
        breaking = threading.Event()
        b.between_events = lambda: breaking.wait(30) / 0  # the mock then drops the connection
        connection, reply = opened_stream(server)
        breaking.set()
        with closing(connection), pytest.raises(http.client.IncompleteRead):
            reply.read()
        b.reset()

        # Each id is made on one replica, and is `c`'s though neither class nor default is.
        issued = [call(server, "/v1/responses", {"model": "c", "input": "x"}) for _ in range(12)]
        call(server, "/v1/responses", {"model": "c", "input": "x", "conversation": "conv_1"})
        for reply in issued:
            for named in ({"previous_response_id": reply.json["id"]}, {"conversation": "conv_1"}):
                assert target(call(server, "/v1/responses", {"input": "code"} | named)) == "c"
        before = replicas(server)
        assert [status["targets"][2]["requests"] > 0 for status in before.values()] == [True] * 2

        # A conversation that one replica finds to be private is private on the other at once.
        body = chat("code 9", prompt_cache_key="one")
        assert target(call(server, CHAT, chat("CONFIDENTIAL", prompt_cache_key="one"))) == "c"
        assert {target(call(server, CHAT, body)) for _ in range(8)} == {"c"}

        # Each replica gives a secret the same placeholder, and they spend from one budget.
        secret = "ghp_" + secrets.token_hex(18)
        paid.script = lambda handler: handler.send_json(200, COSTS_ONE)
        statuses = [call(server, CHAT, chat(secret, model="paid")).status for _ in range(12)]
        assert statuses == [200] * 8 + [429] * 4
        (sent,) = {raw for *_, raw in paid.seen}
        assert secret.encode() not in sent

        def reload(expected, **fields):
            policy(default="a", **fields)
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: expected in server.log, 60)

        reload("targets.a: a `command`", targets={"a": {"url": a.url, "command": "true"}})
        reload("has the new policy", classes={"code": {"device": "c"}}, targets=targets)
        assert {target(call(server, "/v1/route", chat("code"))) for _ in range(24)} == {"c"}
        assert replicas(server).keys() == before.keys()

        assert "Traceback" not in server.log
        env = ["env", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"]
        asked = subprocess.check_output([*env, sys.executable, "-P", "-c", THROUGH_A_HANDLE])
        assert asked.split()[-1] == b"unsupported"
        loopback = "127.0.0.1", "::ffff:127.0.0.1", "::1"
        listening = [x for x in psutil.net_connections() if x.status == "LISTEN"]
        exposed = [psutil.Process(x.pid).name() for x in listening if x.laddr.ip not in loopback]
        assert not exposed, exposed

        # SIGTERM lets a stream finish.
        stopping = threading.Event()
        backends[2].between_events = lambda: stopping.wait(60)
        connection, reply = opened_stream(server)
        server.process.terminate()
        eventually(lambda: call(server, "/health").status == 404)
        stopping.set()
        with closing(connection):
            assert reply.read().count(b'"content": "."') == 2
        server.process.wait(60)
    eventually(lambda: all(map(gone, before)))
    assert "127.0.0.1" in lookups.read_text()
    assert not re.findall(r"169\.254\S+|metadata\S+", lookups.read_text())


def test_what_ray_cannot_run_is_refused_before_it_starts(policy):
    launched = {"url": "http://127.0.0.1:1", "command": "llama-server"}
    flags = policy(default="big", targets={"big": launched})
    assert "targets.big: a `command` cannot be used on Ray" in refused("serve", "--ray", *flags)
    assert "Ray chooses the GPU" in refused("decide", "--ray", "--scorers", "cuda:1")
    assert "--replicas needs --ray" in refused("serve", "--replicas", 2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refused("serve", "--ray", "--port", taken.getsockname()[1])
    assert "HOST:PORT" in refused("decide", "--ray", "rows.jsonl")
    assert "cannot reach" in refused("decide", "--ray", f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("options", "cpus", "gpus"),
    [
        ({}, 1, 0),
        ({"scorers": "auto", "threads": 4}, 4, 0),
        ({"scorers": "cpu,cpu", "threads": 2}, 4, 0),
        ({"scorers": "cuda", "threads": 8}, 1, 1),
        ({"scorers": "cuda,cpu", "threads": 8}, 8, 1),
        ({"scorer_command": "mine=true", "threads": 3}, 3, 0),
    ],
)
def test_a_replica_asks_for_what_its_scorers_use(options, cpus, gpus):
    assert resources(portable(Settings.load(**options))) == {"num_cpus": cpus, "num_gpus": gpus}

"""Turnout on Ray. One test starts it; scripts/cluster/check.py has two nodes and kills them."""

import asyncio
import gzip
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from importlib.util import find_spec

import psutil
import pytest
from fake_backend import free_port
from harness import ROOT, Server, call, chat, eventually, fake, gone, refused, target
from sealed import is_possible, is_sealed, sealed

from turnout.daemon.frontends.ray import affinity
from turnout.daemon.frontends.ray.resources import portable, resources
from turnout.daemon.proxy.affinity import Served
from turnout.daemon.settings import Settings
from turnout.daemon.targets.pool import Pool
from turnout.router.conversation.affinity_keys import AffinityKeys
from turnout.router.policy.compiler import compile_policy
from turnout.router.policy.gate import Decision
from turnout.router.wire import RequestError

QUESTIONS = {"ok": {"type": "noul", "instructions": "Is it fine?"}}
EXCHANGES = [
    ("/v1/chat/completions", chat("code 1")),
    ("/v1/messages?beta=true", chat("prose 2", stream=True)),
    ("/v1/completions", gzip.compress(b'{"prompt": "code"}'), {"Content-Encoding": "gzip"}),
    ("/v1/chat/completions", chat("code " * 200_000)),
    ("/v1/chat/completions", b"{"),
    ("/api/chat", b"[]"),
    ("/v1/route", b"{}", {"Content-Length": str(40 << 20)}),
    ("/v1/route", b"", {"Content-Length": "9"}),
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
    own = ("date", "x-request-id", "x-typesafe-request-id", "server")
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


@pytest.mark.skipif(not find_spec("ray"), reason="needs the `ray` extra")
def test_two_replicas_are_one_server(request, backends, policy, tmp_path):
    if not is_sealed():
        if not is_possible():
            pytest.skip("Ray is started only in a network namespace of its own")
        again = sealed(sys.executable, "-P", "-m", "pytest", "-q", request.node.nodeid)
        done = subprocess.run(again, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return

    a, b, _ = backends
    targets = {backend.name: {"url": backend.url} for backend in backends}
    chosen = policy(default="a", classes={"code": {"device": "b"}}, targets=targets)
    flags = *fake(), *chosen, "--upload-timeout", 0.5
    (tmp_path / "sitecustomize.py").write_text(NOTE_LOOKUPS % str(lookups := tmp_path / "lookups"))
    env = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2}', "HOME": str(tmp_path)}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    with Server(*flags) as plain, OnRay(*flags, "--ray", "--replicas", 2, env=env) as server:
        for exchange in EXCHANGES:
            assert seen(call(server, *exchange)) == seen(call(plain, *exchange)), exchange[0]

        # A stream passes as it comes, stops when its client leaves, and shows when it breaks.
        b.dots, b.between_events = 10_000, lambda: time.sleep(0.01)
        connection, reply = opened_stream(server)
        reply.close(), connection.close()
        eventually(lambda: b.cut_off)
        breaking = threading.Event()
        b.between_events = lambda: breaking.wait(30) and sys.exit()
        connection, reply = opened_stream(server)
        breaking.set()
        with closing(connection), pytest.raises(http.client.IncompleteRead):
            reply.read()
        b.reset()

        # Each id is made on one replica, and is `c`'s though neither class nor default is.
        issued = [call(server, "/v1/responses", {"model": "c", "input": "x"}) for _ in range(12)]
        call(server, "/v1/responses", {"model": "c", "input": "x", "conversation": "conv_1"})
        for reply in issued:
            for tie in ({"previous_response_id": reply.json["id"]}, {"conversation": "conv_1"}):
                assert target(call(server, "/v1/responses", {"input": "code"} | tie)) == "c"
        before = replicas(server)
        assert [status["targets"][2]["requests"] > 0 for status in before.values()] == [True] * 2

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


class Store(dict):
    """Stands in for Ray's GCS client."""

    async def async_internal_kv_put(self, key, value, overwrite, **_):
        self[key] = value

    async def async_internal_kv_multi_get(self, keys, **_):
        return {key: self[key] for key in keys if key in self}

    async def async_internal_kv_keys(self, prefix, **_):
        return [key for key in self if key.startswith(prefix)]

    async def async_internal_kv_del(self, key, by_prefix, **_):
        del self[key]


async def test_the_shared_memory_is_exact_bounded_and_never_guessed(monkeypatch):
    monkeypatch.setattr(affinity, "KEPT_IN_A_SHARD", 3)
    targets = {"a": {"url": ["http://127.0.0.1:1", "http://127.0.0.1:2"]}}
    text = json.dumps({"default": "a", "classes": {}, "targets": targets}).encode()
    pool, store = Pool(compile_policy(text, ["code"], [])), Store()
    one, other = (affinity.SharedAffinity(store, "app", pool) for _ in range(2))
    served = Served(pool.replicas["a"][1], Decision("private", 1.0, "rule"))

    keys = [bytes([7, second]) for second in (5, 4, 3, 2, 1, 0)]
    for key in keys:
        await one.heard(None, [key], served)
    await asyncio.sleep(0)
    assert list(store) == keys[-3:]
    await other.recall(ties := AffinityKeys(signatures=keys[-1:]))
    assert other.signer(ties) == served

    store.async_internal_kv_multi_get = None
    await other.recall(AffinityKeys(signatures=[b"unknown"]))
    with pytest.raises(RequestError, match="does not answer"):
        await other.recall(AffinityKeys(stored=[b"unknown"]))
    await pool.close()

"""Turnout on two Ray nodes, with the default model: `check.py [routes|kills|decide|config]...`.

It needs Linux, `ip` and the `ray` extra, and runs in a network of its own that has only loopback.
"""

import http.client
import json
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import nodes
import psutil
import yaml
from fake_backend import Backend, Handler
from harness import DATA, ROOT, call, chat, eventually, rows, target, turnout

CLIENTS = 12
TIMEOUT_S = 300
FLOWING = threading.Event()
"""Streams pause while it is clear, so that one is surely open where the kill falls."""
HEAD, WORKER = SimpleNamespace(port=nodes.HEAD_PORT), SimpleNamespace(port=nodes.WORKER_PORT)


class Telling(Handler):
    """Its replies say which port called, and so which replica."""

    def end_headers(self):
        self.send_header("X-Caller", self.client_address[1])
        super().end_headers()


@dataclass
class Exchange:
    began: float
    streamed: bool
    ended: float = 0.0
    caller: int | None = None
    outcome: str = "failed"


def route(server, body):
    reply = call(server, "/v1/route", body).json
    return [reply.get(key) for key in ("class", "confidence", "probabilities", "device")]


def replicas():
    """Their processes, once two answer through the head's proxy."""

    def both():
        pids = {call(HEAD, "/status").json["scorers"][0]["pid"] for _ in range(20)}
        return len(pids) == 2 and [psutil.Process(pid).parent() for pid in pids]

    return eventually(both, TIMEOUT_S)


def check_routes(plain):
    names = ("plain.jsonl", "hard.jsonl", "multilingual.jsonl")
    bodies = [chat(row["text"]) for name in names for row in rows(name)]
    bodies += [row["body"] for row in rows("request_shapes.jsonl")]
    for body in bodies:
        assert route(plain, body) == route(HEAD, body) == route(WORKER, body), body
    print(
        f"{len(bodies)} requests: one process and each node's proxy give the same route and numbers"
    )


def client(seed, expected, references, exchanges, stop):
    """Routes, streams and follow-ups through the head's proxy, each checked against one process."""
    chance = random.Random(seed)
    while not stop.is_set():
        text, name = chance.choice(expected)
        path, body, sign = chance.choice(
            [
                ("/v1/route", chat(text), f'"device":"{name}"'),
                ("/v1/chat/completions", chat(text, stream=True), f'"content": "{name}"'),
                ("/v1/responses", {"input": text} | chance.choice(references), '"resp_keeper_'),
            ]
        )
        exchanges.append(exchange := Exchange(time.monotonic(), "stream" in body))
        connection = http.client.HTTPConnection("127.0.0.1", HEAD.port, timeout=TIMEOUT_S)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("POST", path, json.dumps(body))
            reply = connection.getresponse()
            exchange.caller = int(reply.headers.get("X-Caller", 0))
            said = reply.read().decode()
            if reply.status == 200:
                whole = not body.get("stream") or said.count("data:") == 41
                exchange.outcome = "right" if sign in said and whole else "wrong"
        exchange.ended = time.monotonic()


def under_load(title, victims, expected, references):
    exchanges, stop = [], threading.Event()
    clients = [
        threading.Thread(
            target=client, args=(seed, expected, references, exchanges, stop), daemon=True
        )
        for seed in range(CLIENTS)
    ]
    for each in clients:
        each.start()
    eventually(lambda: len(exchanges) > 50, TIMEOUT_S)

    def ports():
        return {c.laddr.port for victim in victims for c in victim.net_connections("tcp")}

    def streaming():
        time.sleep(0.2)
        return ports() & {x.caller for x in exchanges if x.streamed and not x.ended}

    FLOWING.clear()
    eventually(streaming, TIMEOUT_S)
    time.sleep(1)
    for victim in victims:  # held still, so that its connections can be listed
        victim.suspend()
    struck = time.monotonic()
    theirs = ports()
    nodes.kill(victims)
    FLOWING.set()
    dead, so_far = time.monotonic(), len(exchanges)
    eventually(lambda: len(exchanges) > so_far + 150, TIMEOUT_S)
    stop.set()
    for each in clients:
        each.join()

    failed = [x for x in exchanges if x.outcome == "failed"]
    in_flight = [x for x in exchanges if x.began < dead and x.ended > struck]
    stray = [x for x in failed if x not in in_flight or (x.caller and x.caller not in theirs)]
    wrong = sum(x.outcome == "wrong" for x in exchanges)
    print(
        f"{title}: {len(exchanges)} requests, {len(in_flight)} in flight, {len(failed)} failed, "
        f"{len(stray)} of them elsewhere or later, {wrong} wrong; "
        f"the longest took {max(x.ended - x.began for x in exchanges):.1f} s"
    )
    assert failed, "nothing was in flight there, so this shows nothing"
    assert not stray and not wrong, stray


def check_kills(plain, worker):
    texts = [row["text"] for row in rows("plain.jsonl")[:60]]
    expected = [(text, route(plain, chat(text))[-1]) for text in texts]
    references = []
    for number, proxy in enumerate([HEAD, WORKER] * 10):
        kept = {"conversation": f"conv_{number}"}
        reply = call(proxy, "/v1/responses", {"model": "keeper", "input": "hello"} | kept)
        references += [kept, {"previous_response_id": reply.json["id"]}]
    (victim,) = set(replicas()) - set(nodes.family(worker))
    under_load("A replica killed", [victim], expected, references)
    replicas()  # its replacement has seen none of those ids, and is soon the only one
    under_load("A node killed", nodes.family(worker), expected, references)

    (actor,) = [p for p in psutil.process_iter(["cmdline"]) if "SharedState" in str(p.info)]
    actor.kill()
    unknown = {"input": "hello", "previous_response_id": "resp_unknown"}
    eventually(lambda: call(HEAD, "/v1/responses", unknown).status == 200, TIMEOUT_S)
    assert {
        target(call(HEAD, "/v1/responses", {"input": "x"} | reference)) for reference in references
    } == {"keeper"}
    print("The shared state's actor killed: a replica starts another, and no id is forgotten")


def check_decide(folder):
    sys.path.insert(0, str(ROOT / "scripts/parity"))
    from seeded import materialise

    materialise(DATA / "tiny/laya", folder / "laya")
    questions = {"kind": {"type": "choice", "criteria": {"code": None, "prose": None}}}
    asked = [{"state": row["text"], "questions": questions} for row in rows("plain.jsonl") * 5]
    lines = [json.dumps(each) for each in (*asked, asked[:2], {"state": "no question"})]
    lines[100:100] = ["", "{"]
    (folder / "rows.jsonl").write_text("\n".join(lines))
    flags = "decide", "--model", folder / "laya", "--input", folder / "rows.jsonl"
    one, many = (
        re.sub(r'"elapsed_ms":[\d.]+', "", turnout(*flags, *more).stdout).splitlines()
        for more in ((), ("--ray", nodes.ADDRESS, "--replicas", 2))
    )
    assert len(one) == len(lines) and len(set(one)) > 100 and many == one
    print(f"{len(lines)} rows: decide --ray gives one process's answers, in order")


def check_config(folder):
    """The RayService's own config, which has no key here, and then the builder by its name."""
    manifest = yaml.safe_load(Path(__file__).with_name("rayservice.yaml").read_text())
    config, code = manifest["spec"]["serveConfigV2"], chat("Write a Go function to sort a slice.")

    def run(*words):
        command = [nodes.BIN / "serve", "run", "--address", nodes.ADDRESS, "--non-blocking", *words]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    def routes_to(name):
        with suppress(OSError, AttributeError):
            return all(target(call(HEAD, "/v1/route", code)) == name for _ in range(20))

    scorers = []
    for name in ("coder", "other"):
        (folder / "serve.yaml").write_text(config.replace('"coder"', f'"{name}"'))
        run("serve.yaml")
        eventually(lambda name=name: routes_to(name), TIMEOUT_S)
        eventually(lambda: len(running_scorers()) == 2, TIMEOUT_S)
        scorers.append(running_scorers())
    assert scorers[0] == scorers[1]
    print("The RayService's config serves, and takes a new policy with no restart")

    subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
    try:
        urllib.request.urlopen(f"http://192.0.2.1:{HEAD.port}/status")
    except urllib.error.HTTPError as refusal:
        assert refusal.code == 403 and b"an API key is required" in refusal.read()
    else:
        sys.exit("it answered beyond loopback with no key")

    run("--name", "turnout", "--route-prefix", "/llm", "turnout:ray_app", "no_auth=true")
    urllib.request.urlopen(f"http://192.0.2.1:{HEAD.port}/llm/status").close()
    print("`serve run turnout:ray_app` serves; beyond loopback it wants a key or no_auth")


def running_scorers():
    processes = psutil.process_iter(["cmdline"])
    return {p.pid for p in processes if "turnout.scorers" in (p.info["cmdline"] or ())}


def main(parts):
    nodes.seal()
    FLOWING.set()
    sys.stdout.reconfigure(line_buffering=True)
    folder = Path(tempfile.mkdtemp())
    nodes.start(1, head=True)
    worker = nodes.start(1)
    if "decide" in parts:
        check_decide(folder)
    if parts & {"routes", "kills"}:
        targets = {}
        for name in ("general", "coder", "quick", "keeper"):
            backend = Backend(name).__enter__()
            backend.RequestHandlerClass, backend.dots = Telling, 40
            backend.between_events, targets[name] = (
                lambda: FLOWING.wait() and time.sleep(0.02),
                {"url": backend.url},
            )
        classes = {"code": {"device": "coder"}, "short": {"device": "quick"}}
        policy = {"default": "general", "classes": classes, "targets": targets}
        (folder / "policy.json").write_text(json.dumps(policy))
        flags = "--route-policy", folder / "policy.json", "--threads", 1
        on_ray = "--ray", nodes.ADDRESS, "--replicas", 2, "--port", HEAD.port
        on_ray += "--host", "0.0.0.0", "--no-auth"
        with nodes.Server(*flags) as plain, nodes.Server(*flags, *on_ray):
            assert len(set(replicas()) & set(nodes.family(worker))) == 1
            if "routes" in parts:
                check_routes(plain)
            if "kills" in parts:
                check_kills(plain, worker)
                nodes.start(1)
    if "config" in parts:
        check_config(folder)


if __name__ == "__main__":
    main(set(sys.argv[1:]) or {"routes", "kills", "decide", "config"})

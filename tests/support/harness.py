"""Real Turnout processes, as tests drive them."""

import http.client
import json
import os
import queue
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import psutil

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
DATA = ROOT / "tests" / "data"
TURNOUT = [sys.executable, "-P", "-m", "turnout"]


def rows(name):
    return [json.loads(line) for line in (DATA / name).read_bytes().splitlines()]


def chat(*contents, **fields):
    turns = [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(contents)]
    return {"model": "auto", "messages": turns} | fields


def fake(name="fake", *behaviour):
    """Flags for a fake scorer; see fake_scorer.py."""
    command = [sys.executable, "-I", "-S", SUPPORT / "fake_scorer.py", *behaviour]
    return "--scorer-command", f"{name}={shlex.join(map(str, command))}"


def turnout(*arguments, env=None, python=sys.executable, **options):
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    command, env = [python, *TURNOUT[1:], *map(str, arguments)], os.environ | (env or {})
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def refused(*arguments, **options):
    """The message of a command that must fail."""
    done = turnout(*arguments, **options)
    assert (done.returncode, done.stdout) == (1, ""), done
    return done.stderr


def eventually(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def gone(pid):
    """A process shows as a zombie once its first thread ends, while others may hold its sockets."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


class Running:
    def __init__(self, *arguments, env=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*TURNOUT, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | (env or {}),
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(20)
        assert "Traceback" not in self.log and "internal error" not in self.log, self.log


class Daemon(Running):
    def __init__(self, *arguments, env=None):
        super().__init__("daemon", *arguments, env=env)
        self._lines = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.ready = self.read()

    def _listen(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def send(self, *messages):
        lines = (m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages)
        self.process.stdin.write(b"".join(line + b"\n" for line in lines))
        self.process.stdin.flush()

    def read(self):
        line = self._lines.get(timeout=120)
        assert line, self.log
        return json.loads(line)

    def ask(self, message):
        self.send(message)
        return self.read()

    def ask_all(self, messages):
        self.send(*messages)
        return [self.read() for _ in messages]

    def route(self, text, **fields):
        return self.ask({"state": text} | fields)

    def scorers(self):
        return self.ask({"op": "status"})["scorers"]

    def finish(self):
        """Close its input, and return every reply that was still to come."""
        self.process.stdin.close()
        rest = list(map(json.loads, iter(self._lines.get, None)))
        assert self.process.wait(20) == 0
        return rest


class Server(Running):
    start_s = 120

    def __init__(self, *arguments, env=None):
        super().__init__("serve", "--port", 0, *arguments, env=env)

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on http://\S+:(\d+)", self.log)

        self.port = int(eventually(listening, self.start_s)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def reload(self):
        reloads = self.log.count("reloaded the policy")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log.count("reloaded the policy") > reloads)


def target(reply):
    return reply.headers["X-1bit-Route"].split()[2]


def call(server, path, body=None, headers=None, method=None):
    """One HTTP exchange, with the reply's `text`, and its `json` if it is that."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        reply = connection.getresponse()
        reply.text = reply.read().decode()
    reply.json = "/json" in reply.headers.get("Content-Type", "") and json.loads(reply.text)
    return reply

"""Checks logged tokens and costs against the usage of a real llama-server and a real Ollama.

Usage: real_costs.py FOLDER, with `llama-server` and `ollama` on PATH. The folder is a download of
SmolLM2-135M-Instruct. It needs Linux, since both servers run in a namespace with only loopback.

Each request is sent straight to the server and then through Turnout, from the same state of the
prompt cache. The server's own reply is the bill, which Turnout's line in the log must match.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from fake_backend import free_port
from harness import Server, call, eventually, fake
from sealed import is_sealed, sealed

PRICE = {"input": 3, "output": 15, "cached_input": 0.3}
MODELFILE = '''FROM {model}
TEMPLATE """{{{{range .Messages}}}}<|im_start|>{{{{.Role}}}}
{{{{.Content}}}}<|im_end|>
{{{{end}}}}<|im_start|>assistant
"""
PARAMETER num_thread 1
'''
TEXT = "Sales rose in the north, and fell in the south. " * 8 + "Write a long story about that."
ASKED = {"messages": [{"role": "user", "content": TEXT}], "temperature": 0}
BODIES = {
    "/v1/chat/completions": ASKED | {"max_tokens": 12},
    "/v1/messages": ASKED | {"max_tokens": 12},
    "/v1/responses": {"input": TEXT, "temperature": 0, "max_output_tokens": 12},
    "/api/chat": ASKED | {"options": {"num_predict": 12, "temperature": 0}},
}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
HEADERS = {"Content-Type": "application/json"}


def start(*command, path, port, **env):
    """The namespace ends the process when this script exits."""
    process = subprocess.Popen(list(map(str, command)), env=os.environ | env, **QUIET)
    server = SimpleNamespace(port=port)

    def is_up():
        assert process.poll() is None, f"{command[0]} has exited"
        with suppress(OSError):
            return call(server, path).status == 200

    eventually(is_up, 120)
    return server


def start_servers(model):
    port = free_port()
    env = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    ollama = start("ollama", "serve", path="/", port=port, **env)
    Path("Modelfile").write_text(MODELFILE.format(model=model))
    subprocess.run(["ollama", "create", "smol"], env=os.environ | env, check=True, **QUIET)
    load = json.dumps({"model": "smol"}).encode()  # With no prompt, it only loads the model.
    urlopen(f"http://127.0.0.1:{port}/api/generate", load, timeout=600).close()

    gguf = max(Path(".ollama/models/blobs").iterdir(), key=lambda blob: blob.stat().st_size)
    port = free_port()
    flags = "-m", gguf, "--port", port, "-c", 2048, "-np", 1, "-t", 1
    llama = start("llama-server", *flags, path="/health", port=port)
    return {"llama-server": llama, "ollama": ollama}


def billed(path, reply):
    """The input, cached and output tokens of a reply that was not streamed."""
    if path == "/api/chat":
        return reply["prompt_eval_count"], 0, reply["eval_count"]
    usage = reply["usage"]
    if path == "/v1/messages":
        cached = usage.get("cache_read_input_tokens", 0)
        return usage["input_tokens"] + cached, cached, usage["output_tokens"]
    names = ("input", "output") if path == "/v1/responses" else ("prompt", "completion")
    cached = usage.get(f"{names[0]}_tokens_details", {}).get("cached_tokens", 0)
    return usage[f"{names[0]}_tokens"], cached, usage[f"{names[1]}_tokens"]


def check(turnout, name, server, path, stream):
    body = BODIES[path] | {"model": "smol", "stream": False}
    for _ in range(2):  # the first call fills the prompt cache
        direct = call(server, path, body, HEADERS)
    prompt, cached, output = expected = billed(path, direct.json)
    bill = ((prompt - cached) * 3 + cached * 0.3 + output * 15) / 1e6

    reply = call(turnout, path, body | {"model": name, "stream": stream}, HEADERS)
    mark, log = reply.headers["X-Turnout-Request-Id"], Path("requests.jsonl")
    eventually(lambda: mark in log.read_text())
    row = json.loads(log.read_text().splitlines()[-1])
    logged = row["input_tokens"], row["cached_tokens"] or 0, row["output_tokens"]
    leaked = stream and path == "/v1/chat/completions" and '"usage"' in reply.text
    agrees = logged == expected and abs(row["cost"] - bill) < 1e-9 and not row["estimated"]
    verdict = "usage reached the client" if leaked else "ok" if agrees else f"DIFFERS: {row}"
    kind = "stream" if stream else "whole"
    print(f"{name:13}{path:22}{kind:7}in, cached, out {expected}, cost {bill:.6f}: {verdict}")
    return verdict == "ok"


def main(model):
    os.chdir(Path.home())
    servers = start_servers(model)
    targets = {
        name: {"url": f"http://127.0.0.1:{server.port}", "model": "smol", "price": PRICE}
        for name, server in servers.items()
    }
    policy = {"default": "ollama", "classes": {}, "targets": targets}
    Path("policy.json").write_text(json.dumps(policy))
    flags = "--route-policy", "policy.json", "--log-requests", "requests.jsonl"
    with Server(*flags, *fake()) as turnout:
        results = [
            check(turnout, name, servers[name], path, stream)
            for name, path, stream in product(servers, BODIES, (False, True))
            if name == "ollama" or path != "/api/chat"
        ]
    print(f"{sum(results)} of {len(results)} agree with the server's own usage.")
    return not all(results)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not all(map(shutil.which, ("llama-server", "ollama"))):
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    if is_sealed():
        sys.exit(main(folder))
    sys.exit(subprocess.call(sealed(sys.executable, "-P", Path(__file__).resolve(), folder)))

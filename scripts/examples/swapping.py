"""Swaps two real llama-servers under load, then fails over to a real Ollama.

Give it a small GGUF, with `llama-server` and `ollama` on PATH and only loopback:

unshare -rn sh -c 'ip link set lo up; .venv/bin/python scripts/examples/swapping.py M.gguf'
"""

import json
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import psutil
from real_ollama import URL, ollama_with

sys.path.append(str(Path(__file__).parents[1] / "bench"))
from serving import serve

REQUESTS = {"coder": "Write a Python function that adds two numbers.", "writer": "Explain tides."}
CONTEXT = 256


def policy(model: Path) -> dict[str, object]:
    def llama(name: str, port: int) -> dict[str, object]:
        command = f"llama-server -m {model} --alias {name} --port {port} -c {CONTEXT} -np 1 -t 1"
        return {"url": f"http://127.0.0.1:{port}", "command": command, "group": "gpu"}

    ollama = {"url": URL, "model": "spare"}
    return {
        "long_requests": "read",
        "default": ["writer", "spare"],
        "classes": {"code": {"device": ["coder", "spare"]}},
        "targets": {
            "coder": llama("coder", 8081),
            "writer": llama("writer", 8082),
            "spare": ollama,
        },
    }


def llama_servers(server: psutil.Process) -> list[psutil.Process]:
    found = []
    for child in server.children(recursive=True):
        try:
            if child.name() == "llama-server" and child.status() != psutil.STATUS_ZOMBIE:
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found


def check(url: str, server: psutil.Process, model: Path) -> None:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)

    def ask(text: str, model: str = "auto") -> str:
        turn = {"role": "user", "content": text}
        stream = client.chat.completions.create(
            model=model, messages=[turn], max_tokens=3, stream=True
        )
        (answered_as,) = {chunk.model for chunk in stream}
        assert answered_as == stream.response.headers["X-1bit-Route"].split()[2]
        assert len(llama_servers(server)) <= 1, "two of one group ran together"
        return answered_as

    def load(name: str) -> Counter[str]:
        return Counter(ask(REQUESTS[name]) for _ in range(12))

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(load, [*REQUESTS] * 2))
    starts = model.with_name("serve.log").read_text().count("starting target")
    assert answers == [{name: 12} for name in REQUESTS] * 2 and 2 <= starts < 24, (answers, starts)
    print(f"48 streams from four clients went to the right llama-server, in {starts} loads")

    long = REQUESTS["writer"] + " The sea rises and falls." * 50
    assert ask(long) == "spare"
    print("a prompt that overflowed llama-server went on to Ollama")
    try:
        claude = anthropic.Anthropic(base_url=url, api_key="dummy")
        claude.messages.create(
            model="writer", max_tokens=3, messages=[{"role": "user", "content": long}]
        )
    except anthropic.BadRequestError as error:
        assert error.body["error"]["code"] == "context_length_exceeded", error.body
        print("sent to llama-server by name, it got context_length_exceeded")
    else:
        raise AssertionError("llama-server took more than its context")

    assert ask(REQUESTS["coder"]) == "coder"
    model.unlink()
    llama_servers(server)[0].kill()
    assert [ask(REQUESTS["coder"]) for _ in range(3)] == ["spare"] * 3
    print("with llama-server killed and its model gone, Ollama answered")


def main(gguf: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), Path(gguf).resolve()
        (model := folder / "model.gguf").symlink_to(source)
        (folder / "policy.json").write_text(json.dumps(policy(model)))
        with (
            ollama_with("spare", f"FROM {source}\n", folder),
            serve(folder / "policy.json") as (url, server),
        ):
            check(url, server, model)


if __name__ == "__main__":
    main(*sys.argv[1:])

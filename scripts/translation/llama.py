"""The OpenAI, Anthropic, Google and Ollama SDKs, through Turnout to a real llama-server.

    .venv/bin/python scripts/translation/llama.py MODEL.gguf

`llama-server` must be on PATH, and the model must know ChatML, as SmolLM2-135M-Instruct does. The
server is three targets, each said to speak one API, so every request here is translated. The script
runs itself with only loopback.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import product
from pathlib import Path
from urllib.request import urlopen

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from fake_backend import free_port
from harness import Server, eventually, fake
from sdks import ERRORS, NAME, SDKS, Ask
from sealed import is_sealed, sealed

ROUTES = [(api, "chat") for api in SDKS if api != "chat"]
ROUTES += [("chat", "messages"), ("chat", "responses")]
CASES = {"text": {}, "tool": {"tool": True}, "schema": {"structured": True}}


def fault(api: str, ask: Ask) -> str | None:
    try:
        first, *rest = SDKS[api](ask)
    except ERRORS as error:
        return str(error)[:200]
    if not all(heard.input_tokens and heard.output_tokens for heard in (first, *rest)):
        return f"no usage: {first}"
    if ask.tool:
        answered = rest[0].text or rest[0].calls
        return None if (NAME, {"city": "Paris"}) in first.calls and answered else f"{first} {rest}"
    if ask.structured:
        with suppress(ValueError):
            if [*json.loads(first.text)] == ["city"]:
                return None
        return f"not of the schema: {first.text!r}"
    return None if first.text else "no text"


def is_ready(url: str) -> bool:
    with suppress(OSError), urlopen(f"{url}/health"):
        return True
    return False


def main(model: str) -> bool:
    port, failed = free_port(), False
    url, template = f"http://127.0.0.1:{port}", Path(__file__).with_name("strict.jinja")
    flags = ["-m", model, "--port", str(port), "-c", "4096", "--chat-template-file", str(template)]
    flags += ["--threads", "1"]
    targets = {api: {"url": url, "apis": [api]} for api in ("chat", "messages", "responses")}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as policy:
        fields = {"default": "chat", "classes": {}, "targets": targets}
        print(json.dumps(fields), file=policy, flush=True)
        subprocess.Popen(["llama-server", *flags], stderr=subprocess.DEVNULL)  # until the seal ends
        eventually(lambda: is_ready(url), 300)
        with Server(*fake(), "--route-policy", policy.name) as server:
            for (api, to), case, streamed in product(ROUTES, CASES, (False, True)):
                if case == "schema" and to != "chat":  # llama-server ignores it on those routes
                    continue
                found = fault(api, Ask(server.url, streamed, model=to, **CASES[case]))
                how = "streamed" if streamed else "whole"
                print(f"{api:10}to {to:10}{case:7}{how:9}{found or 'ok'}", flush=True)
                failed |= found is not None
    return failed


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(
        main(sys.argv[1]) if is_sealed() else subprocess.call(sealed(sys.executable, *sys.argv))
    )

"""Checks that a real Ollama never gets a conversation that it would cut, in a dozen languages.

Give it a GGUF of SmolLM2, with `ollama` on PATH and only loopback:

unshare -rn sh -c 'ip link set lo up; .venv/bin/python scripts/examples/ollama_context.py M.gguf'

Ollama is the judge. Each conversation is one that it refuses when it is told not to truncate.
"""

import json
import sys
import tempfile
from pathlib import Path

import httpx
from real_ollama import URL, ollama_with

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "scripts/bench"), str(ROOT / "tests/support")]
from serving import serve  # noqa: E402
from token_samples import tokenizer  # noqa: E402

CONTEXT = 512
LANGUAGES = ("en-prose", "en-code", "de", "tr", "vi", "ru", "ar", "hi", "zh", "ja", "ko")
PATHS = ("/api/chat", "/v1/chat/completions", "/v1/messages")


def texts() -> dict[str, str]:
    files = {name: ROOT / f"scripts/classifier/data/{name}.jsonl" for name in LANGUAGES}
    rows = {name: file.read_bytes().splitlines()[:200] for name, file in files.items()}
    return {name: " ".join(json.loads(row)["text"] for row in rows[name]) for name in rows} | {
        "th": "วันนี้อากาศดีมากเราจะไปเที่ยวทะเลกับครอบครัว " * 50,
        "emoji": "".join(map(chr, range(0x1F600, 0x1F650))) * 20,
    }


def check(url: str, name: str, text: str, offsets: list[tuple[int, int]]) -> None:
    def post(address: str, tokens: int, **fields: object) -> httpx.Response:
        turns = [("user", text[: offsets[tokens][0]]), ("assistant", "OK."), ("user", "And?")]
        messages = [{"role": role, "content": content} for role, content in turns]
        body = {"model": "smol", "messages": messages, "stream": False, "max_tokens": 1}
        return httpx.post(address, json=body | fields, timeout=600)

    assert post(f"{URL}/api/chat", CONTEXT, truncate=False).status_code == 400
    for path in PATHS:
        assert "prompt is too long" in post(url + path, CONTEXT).text, (name, path)
    read = post(f"{url}/api/chat", CONTEXT // 2).json()["prompt_eval_count"]
    assert read > CONTEXT // 2, (name, read)
    print(f"{name}: {CONTEXT} tokens were refused in each API, and {read} were read whole")


def main(gguf: str) -> None:
    encode = tokenizer().encode
    modelfile = f"FROM {Path(gguf).resolve()}\nPARAMETER num_predict 1\n"
    with (
        tempfile.TemporaryDirectory() as scratch,
        ollama_with("smol", modelfile, Path(scratch), OLLAMA_CONTEXT_LENGTH=str(CONTEXT)),
    ):
        targets = {"smol": {"url": URL, "context": CONTEXT}}
        (policy := Path(scratch, "policy.json")).write_text(
            json.dumps({"default": "smol", "classes": {}, "targets": targets})
        )
        with serve(policy) as (url, _):
            for name, text in texts().items():
                check(url, name, text, encode(text).offsets)


if __name__ == "__main__":
    main(*sys.argv[1:])

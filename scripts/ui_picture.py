"""Takes pictures of /ui in Chromium, with the real classifier in front of mock targets.

Usage: ui_picture.py FOLDER. docs/ui.png is its wide-light.png, and the report in
docs/guides/traffic.md is of its requests.jsonl.
"""

import json
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from browser import Browser
from fake_programs import Program
from harness import Server, call, chat, eventually

PROMPTS = (
    "Write a Rust function that sums a slice.",
    "Why does this SQL query return duplicate rows after the join?",
    "Fix the off-by-one error in my Python binary search.",
    "What is the capital of Peru?",
    "How many grams are in an ounce?",
    "Explain how vaccines train the immune system.",
    "Summarise this report:\n\n" + "Sales rose in the north, and fell in the south. " * 400,
)
COMPLAINTS = ("That is wrong.", "No, it is still wrong.", "That is still wrong.")
TOOL = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}
TARGETS = {
    "cloud": {
        "model": "big",
        "context": 200_000,
        "hosted": True,
        "price": {"input": 2.5, "output": 10},
        "budget": {"day": 1, "month": 20},
    },
    "coder": {"model": "qwen2.5-coder:7b", "context": 32_768},
    "small": {"model": "llama3.2:1b", "context": 4096, "tools": False},
}
KEYS = {"TURNOUT_API_KEY": "main", "CI_KEY": "ci"}
WIDTHS = {"wide": 1280, "narrow": 390}
rng = random.Random(0)


class Mock(Program):
    def generate(self, body):
        time.sleep(rng.uniform(0.01, 0.05))
        usage = {"prompt_tokens": len(str(body)) // 4, "completion_tokens": rng.randint(8, 600)}
        return 200, {"choices": [{"message": {"content": "An answer."}}], "usage": usage}


def main(folder: Path) -> None:
    with ExitStack() as stack:
        mocks = {name: stack.enter_context(Mock()) for name in TARGETS}
        policy = {
            "default": "cloud",
            "long_requests": "read",
            "keys": {"ci": {"env": "CI_KEY", "budget": {"day": 0.1}}},
            "classes": {
                "code": {"device": "coder", "escalate_to": "cloud"},
                "short": {"device": "small"},
            },
            "targets": {name: own | {"url": mocks[name].url} for name, own in TARGETS.items()},
        }
        (folder / "policy.json").write_text(json.dumps(policy))
        log = folder / "requests.jsonl"
        log.unlink(missing_ok=True)
        state = Path(stack.enter_context(tempfile.TemporaryDirectory()), "state")
        flags = "--route-policy", folder / "policy.json", "--log-requests", log
        server = stack.enter_context(Server(*flags, "--state-file", state, env=KEYS))

        def send(body, key="main"):
            call(server, "/v1/chat/completions", body, {"x-api-key": key})

        for text in rng.choices(PROMPTS, k=60):
            send(chat(text), rng.choice(["main", "main", "ci"]))
        send(chat(PROMPTS[2], *(turn for text in COMPLAINTS for turn in ("Try this.", text))))
        send(chat(PROMPTS[4], tools=[TOOL]))
        mocks["small"].__exit__()
        for text in (PROMPTS[3], PROMPTS[0]):
            send(chat(text))

        browser = stack.enter_context(Browser())
        browser.open(f"http://me:main@127.0.0.1:{server.port}/ui")
        eventually(lambda: "64" in browser.text("#figures b"))
        browser.click("details:nth-child(2) summary")
        browser.type("#pasted", "What is the capital of Peru?")
        browser.click("#ask button")
        eventually(lambda: browser.text("#explanation"))
        browser.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
        for view, width in WIDTHS.items():
            for scheme in ("light", "dark"):
                browser.resize(width, 900, scheme)
                browser.resize(width, browser.evaluate("document.body.offsetHeight"), scheme)
                (folder / f"{view}-{scheme}.png").write_bytes(browser.screenshot())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Pictures of /ui in Chromium. The classifier is real; the targets are mocks, and one goes down.

Usage: ui_picture.py FOLDER. docs/ui.png is its wide-light.png, and the report in
docs/guides/traffic.md is of its requests.jsonl.
"""

import json
import random
import sys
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
TARGETS = {
    "cloud": {"model": "big", "context": 200_000, "price": {"input": 2.5, "output": 10}},
    "coder": {"model": "qwen2.5-coder:7b", "context": 32_768},
    "small": {"model": "llama3.2:1b", "context": 4096, "tools": False},
}
VIEWS = {"wide": 1200, "narrow": 380}
rng = random.Random(0)


class Mock(Program):
    def generate(self, body):
        time.sleep(rng.uniform(0.01, 0.05))
        usage = {"prompt_tokens": len(str(body)) // 4, "completion_tokens": rng.randint(8, 600)}
        return 200, {"choices": [], "usage": usage}


def main(folder: Path) -> None:
    with ExitStack() as stack:
        mocks = {name: stack.enter_context(Mock()) for name in TARGETS}
        policy = {
            "default": "cloud",
            "long_requests": "read",
            "classes": {"code": {"device": "coder"}, "short": {"device": "small"}},
            "targets": {name: own | {"url": mocks[name].url} for name, own in TARGETS.items()},
        }
        (folder / "policy.json").write_text(json.dumps(policy))
        log = folder / "requests.jsonl"
        log.unlink(missing_ok=True)
        server = stack.enter_context(
            Server("--route-policy", folder / "policy.json", "--log-requests", log)
        )
        browser = stack.enter_context(Browser())
        browser.open(f"{server.url}/ui")
        eventually(lambda: browser.text("#targets"))
        browser.type("#pasted", "Write a bash script that renames photos by date.")
        browser.click("button")

        for text in rng.choices(PROMPTS, k=60):
            call(server, "/v1/chat/completions", chat(text))
        mocks["small"].__exit__()
        for text in (PROMPTS[3], PROMPTS[5], PROMPTS[0]):
            call(server, "/v1/chat/completions", chat(text))
        eventually(lambda: "63" in browser.text("#figures b"))

        for view, width in VIEWS.items():
            for scheme in ("light", "dark"):
                browser.resize(width, 1060 if view == "wide" else 2000, scheme)
                browser.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
                (folder / f"{view}-{scheme}.png").write_bytes(browser.screenshot())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

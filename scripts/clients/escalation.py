"""Real coding agents through `serve`, with a scripted model that works well and then gets stuck.

The agents, which must be on PATH, run every call, so they word the results that Turnout reads.
Each must stay on the weak target through normal work, move up on the fourth equal failure, and
start its next task on the weak target. Name some agents to run only those. The script runs itself
with only loopback. With --record FILE, it keeps their requests.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from programs import Client

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from dialects import SSE, chat_reply
from fake_backend import Backend, Handler
from harness import Server
from sealed import is_sealed, sealed

Call = tuple[str, dict[str, Any]]
TASKS = "Fix the rounding bug in total.sh", "Rename the price variable in total.sh to amount"
GEMINI = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
FILES = {
    "../.gemini/settings.json": json.dumps(GEMINI),
    "total.sh": "price=1\nnote=a0\n",
    "check.sh": '. ./total.sh\n[ $price = 9 ] && exec echo "2 passed in 0.$$s"\n'
    'echo "FAILED test_total: expected 9, got $price"; echo "1 failed in 0.$$s"; exit 1\n',
    **{f"{n}.log": f"Error: no route\nTraceback (most recent call last):\n{n}\n" for n in range(4)},
}


class Agent(NamedTuple):
    command: str
    resume: str
    tools: str
    """The names of its tools to run, read and edit, each followed by those of its arguments."""

    def call(self, tool: int, *values: str) -> Call:
        name, *keys = self.tools.split(", ")[tool].split()
        given = dict(zip(keys, [*values, "It is the next step."], strict=False))
        return name, {"path": given.pop("path"), "edits": [given]} if "oldText" in given else given


REPLACE = "file_path old_string new_string"
AGENTS = {
    "claude": Agent(
        "claude --model auto --allowedTools Read,Edit,Bash {} -p",
        "--continue",
        f"Bash command description, Read file_path, Edit {REPLACE}",
    ),
    "codex": Agent(
        "codex exec --dangerously-bypass-approvals-and-sandbox {}",
        "resume --last",
        "exec_command cmd",
    ),
    "gemini": Agent(
        "gemini --model turnout --approval-mode yolo {} -p",
        "--resume latest",
        f"run_shell_command command, read_file file_path, replace {REPLACE} instruction",
    ),
    "pi": Agent(
        "pi --provider turnout --model auto {} --print",
        "--continue",
        "bash command, read path, edit path oldText newText",
    ),
    "opencode": Agent(
        "opencode run --model turnout/auto {}",
        "--continue",
        "bash command description, read filePath, edit filePath oldString newString",
    ),
    "qwen": Agent(
        "qwen --auth-type openai --model auto --yolo {} --prompt",
        "--continue",
        f"run_shell_command command, read_file file_path, edit {REPLACE}",
    ),
    "continue": Agent(
        "cn --config ../continue.yaml --auto {} --print",
        "--resume",
        f"Bash command, Read filepath, Edit {REPLACE}",
    ),
}


def steps(agent: Agent, work: Path) -> list[tuple[Call | None, str]]:
    """Each reply, with the target that should be asked for it. None ends a task."""
    has_editor, source = "," in agent.tools, str(work / "total.sh")

    def run(command: str) -> Call:
        return agent.call(0, command)

    def read(name: str) -> Call:
        return agent.call(1, str(work / name)) if has_editor else run(f"cat {name}")

    def edit(old: str, new: str) -> Call:
        patch = f"*** Begin Patch\n*** Update File: total.sh\n@@\n-{old}\n+{new}\n*** End Patch"
        with_patch = f"apply_patch <<'END'\n{patch}\nEND"
        return agent.call(2, source, old, new) if has_editor else run(with_patch)

    check = run("sh check.sh")
    weak = [read("total.sh")]
    for n in range(4):  # logs full of errors, searches that find nothing, a failure that changes
        weak += [read(f"{n}.log"), run(f"grep -n rate{n} total.sh")]
        weak += [check, edit(f"price={n + 1}", f"price={n + 2}")]
    for n in range(4):  # edits that change nothing
        weak += [edit(f"note=a{n}", f"note=a{n + 1}"), check]
    strong = [edit("price=5", "price=9"), check, None]
    misses = [read("total.sh"), *(edit(f"cost={n}", f"amount={n}") for n in range(4))]
    parts = (weak, "weak"), (strong, "strong"), (misses, "weak"), ([None], "strong")
    return [(reply, target) for replies, target in parts for reply in replies]


def faults(name: str, url: str, backends: list[Backend]) -> list[str]:
    agent, asked = AGENTS[name], list[str]()

    def model(handler: Handler) -> None:
        body, call = json.loads(handler.server.seen[-1][2]), None
        if body.get("tools") and len(asked) < len(script):
            call = script[len(asked)][0]
            asked.append(handler.server.name)
        calls = [(f"call_{len(asked)}", *call, "")] if call else []
        reply = chat_reply("", "" if call else "Done.", calls, body.get("stream"))
        handler.send_whole(200, reply, SSE if body.get("stream") else "application/json")

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        client = Client(name, Path(home), f"{url}/v1")
        client.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}
        client.env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        for path, text in FILES.items():
            (client.work / path).parent.mkdir(exist_ok=True)
            (client.work / path).write_text(text)
        script = steps(agent, client.work)
        for backend in backends:
            backend.script = model
        for resume, task in zip(("", agent.resume), TASKS, strict=True):
            client._run([*agent.command.format(resume).split(), task])
        fixed = "price=9" in (client.work / "total.sh").read_text()

    def moves(targets: list[str]) -> list[int]:
        return [n for n, (before, after) in enumerate(pairwise(targets), 2) if before != after]

    wanted = [target for _, target in script]
    found = [f"it moved at requests {moves(asked)} of {len(asked)}, not {moves(wanted)}"]
    return found * (asked != wanted) + ["its edits were not made"] * (not fixed)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*AGENTS])
    parser.add_argument("--record", metavar="FILE")
    args, failed = parser.parse_args(), False
    recording = ("--record", args.record, "--record-share", 1) if args.record else ()
    with Backend("weak") as weak, Backend("strong") as strong, tempfile.TemporaryDirectory() as own:
        targets = {each.name: {"url": each.url, "apis": ["chat"]} for each in (weak, strong)}
        row = {"device": "weak", "escalate_to": "strong", "max_difficulty": 1}
        classes = dict.fromkeys(("code", "prose", "short", "long_doc"), row)
        fields = {"default": "weak", "reads": "latest", "classes": classes, "targets": targets}
        (policy := Path(own, "policy.json")).write_text(json.dumps(fields))
        with Server("--route-policy", policy, *recording) as server:
            for name in args.names:
                found = faults(name, server.url, [weak, strong])
                print(f"{name:12}{'; '.join(found) or 'ok'}", flush=True)
                failed |= bool(found)
    return failed


if __name__ == "__main__":
    sys.exit(main() if is_sealed() else subprocess.call(sealed(sys.executable, *sys.argv)))

"""Real Claude Code, Codex and Gemini CLI, through Turnout to a scripted chat-only server.

    npm install --prefix build/agents @anthropic-ai/claude-code @openai/codex @google/gemini-cli
    PATH=$PWD/build/agents/node_modules/.bin:$PATH .venv/bin/python scripts/translation/agents.py

Each agent reads a file, fixes a bug in it and takes a follow-up. The server renders every request
with a strict chat template, and checks that it begins as the one before it did. Name some agents to
run only those. The script runs itself with only loopback.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateError

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from dialects import SSE, chat_reply
from fake_backend import Backend, Handler
from harness import Server
from sealed import is_sealed, sealed

BUG, FIX = "return a - b", "return a + b"
TASK, FOLLOW_UP = "Fix the bug in add.py.", "Show me the function as it is now."
FIXED, SHOWN, THOUGHT = "I fixed the sign.", "That is the function.", "I need a tool for this."
PICTURE = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR4"
    "2mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PATCH = f"*** Begin Patch\n*** Update File: add.py\n@@\n-    {BUG}\n+    {FIX}\n*** End Patch\n"

Call = tuple[str, dict[str, Any]]


class Agent(NamedTuple):
    command: str
    resume: str
    read: Call
    edit: Call
    others: list[Call]
    """Made in parallel with the first read. One of them looks at a picture."""


def in_code_mode(tool: str, argument: Any) -> Call:
    return "exec", {"input": f"text(await tools.{tool}({json.dumps(argument)}));"}


CODEX = "codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox"
CAT, VIEW = ("exec_command", {"cmd": "cat add.py"}), ("view_image", {"path": "dot.png"})
REPLACE = {"file_path": "add.py", "old_string": BUG, "new_string": FIX}
AGENTS = {
    "claude": Agent(
        "claude --model auto --allowedTools Read,Edit,Bash {resume} -p",
        "--continue",
        ("Read", {"file_path": "add.py"}),
        ("Edit", REPLACE),
        [("Read", {"file_path": "dot.png"}), ("ToolSearch", {"query": "select:NotebookEdit"})],
    ),
    "codex": Agent(
        CODEX + " {resume}",
        "resume --last",
        CAT,
        ("exec_command", {"cmd": "sed -i 's/a - b/a + b/' add.py"}),
        [VIEW, ("goals__get_goal", {})],
    ),
    # Under the names of OpenAI's models, Codex has free-form tools and a search for tools.
    "codex-patch": Agent(
        CODEX + " --model gpt-5.5 {resume}",
        "resume --last",
        CAT,
        ("apply_patch", {"input": PATCH}),
        [VIEW, ("tool_search", {"query": "goal"})],
    ),
    "codex-code": Agent(
        CODEX + " --model gpt-6-sol {resume}",
        "resume --last",
        in_code_mode(*CAT),
        in_code_mode("apply_patch", PATCH),
        [("exec", {"input": 'image(await tools.view_image({path: "dot.png"}));'})],
    ),
    "gemini": Agent(
        "gemini --model turnout --approval-mode auto_edit {resume} -p",
        "--resume latest",
        ("read_file", {"file_path": "add.py"}),
        ("replace", REPLACE | {"instruction": "Fix the sign."}),
        [("read_file", {"file_path": "dot.png"})],
    ),
}


def prepare(home: Path, url: str) -> dict[str, str]:
    """Writes the agents' settings and the project, and gives the environment."""
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    codex = f"""
        model = "auto"
        model_provider = "turnout"
        model_providers.turnout = {{name = "turnout", base_url = "{url}/v1"}}
        check_for_update_on_startup = false
        analytics.enabled = false
    """
    for path, data in {
        ".gemini/settings.json": json.dumps(gemini).encode(),
        ".codex/config.toml": codex.encode(),
        "work/add.py": f"def add(a, b):\n    {BUG}\n".encode(),
        "work/dot.png": base64.b64decode(PICTURE),
    }.items():
        (home / path).parent.mkdir(exist_ok=True)
        (home / path).write_bytes(data)
    return {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


def refuse(message: str) -> None:
    raise TemplateError(message)


TEMPLATE = Environment().from_string(
    Path(__file__).with_name("strict.jinja").read_text(), {"raise_exception": refuse}
)


class Script:
    """Plays the model: each request with tools gets the next step."""

    def __init__(self, agent: Agent) -> None:
        self.steps = [[agent.read, *agent.others], [agent.edit], FIXED, [agent.read], SHOWN]
        self.histories: list[list[Any]] = []
        self.faults: list[str] = []

    def __call__(self, handler: Handler) -> None:
        if handler.path != "/v1/chat/completions":
            return handler.send_json(404, {"error": {"message": "File Not Found"}})
        body, step = json.loads(handler.server.seen[-1][2]), "A title"
        if body.get("tools") and self.steps:
            step = self.steps.pop(0)
            self.check(body, [] if isinstance(step, str) else step)
        made = [] if isinstance(step, str) else step
        calls = [(f"call_{len(self.steps)}{n}", *call, "") for n, call in enumerate(made)]
        reply = chat_reply(THOUGHT, "" if calls else step, calls, body["stream"])
        handler.send_whole(200, reply, SSE if body["stream"] else "application/json")

    def check(self, body: Any, calls: list[Call]) -> None:
        messages = body["messages"]
        try:
            TEMPLATE.render(messages=[m | {"content": str(m["content"])} for m in messages])
        except TemplateError as error:
            self.faults.append(f"the template refused a request: {error}")
        if missing := {name for name, _ in calls} - {t["function"]["name"] for t in body["tools"]}:
            self.faults.append(f"{missing} were not offered")
        made = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        if sorted(made) != sorted(m["tool_call_id"] for m in messages if m["role"] == "tool"):
            self.faults.append("the results do not match the calls")
        if self.histories and messages[: len(self.histories[-1])] != self.histories[-1]:
            self.faults.append(f"request {len(self.histories) + 1} does not extend the one before")
        self.histories.append(messages)


def faults(agent: Agent, url: str, backend: Backend) -> list[str]:
    script = backend.script = Script(agent)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        env, work = prepare(Path(home), url), Path(home, "work")
        for resume, text, answer in ("", TASK, FIXED), (agent.resume, FOLLOW_UP, SHOWN):
            command = [*agent.command.format(resume=resume).split(), text]
            done = subprocess.run(
                command, cwd=work, env=env, input="", capture_output=True, text=True, timeout=300
            )
            if done.returncode or answer not in done.stdout:
                return [*script.faults, f"it did not answer:\n{done.stdout}{done.stderr[-2000:]}"]
        fixed = FIX in (work / "add.py").read_text()
    last = script.histories[-1]
    results = "".join(message["content"] for message in last if message["role"] == "tool")
    checks = {
        "the file was not fixed": fixed,
        "the file's text did not come back": BUG in results,
        "the picture did not come back": "data:image/" in json.dumps(last),
        "the follow-up lost the history": TASK in str(last) and FOLLOW_UP in str(last),
    }
    return script.faults + [fault for fault, passed in checks.items() if not passed]


def main(names: list[str]) -> bool:
    failed = False
    with Backend("coder") as backend, tempfile.NamedTemporaryFile("w", suffix=".json") as policy:
        targets = {"coder": {"url": backend.url, "model": "coder"}}  # Turnout learns its APIs
        print(json.dumps({"classes": {}, "targets": targets}), file=policy, flush=True)
        with Server("--route-policy", policy.name) as server:
            for name in names:
                found = faults(AGENTS[name], server.url, backend)
                print(f"{name:12}{'; '.join(found) or 'ok'}", flush=True)
                failed |= bool(found)
    return failed


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(AGENTS):
        sys.exit(f"expected any of {', '.join(AGENTS)}")
    if not is_sealed():
        sys.exit(subprocess.call(sealed(sys.executable, *sys.argv)))
    sys.exit(main(sys.argv[1:] or [*AGENTS]))

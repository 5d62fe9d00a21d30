"""How each real client is set up and run, with a home of its own and a dummy key."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

CONTEXT = 100_000
CLINE_PROVIDER = "openai-compatible"
COMMANDS = {
    "aider": (
        "aider --model openai/auto --edit-format diff --no-analytics --no-check-update --yes-always"
        " --no-show-model-warnings --no-auto-commits --no-gitignore --map-tokens 1024"
        " shop/orders.py {again} --message",
        "--restore-chat-history",
    ),
    "qwen": ("qwen --auth-type openai --model auto {again} --prompt", "--continue"),
    "opencode": ("opencode run --model turnout/auto {again}", "--continue"),
    "codex": ("codex exec {again}", "resume --last"),
    "llm": ("llm --model auto {again}", "--continue"),
    "claude": ("claude --model auto {again} --print", "--continue"),
    "pi": ("pi --provider turnout --model auto {again} --print", "--continue"),
    "continue": ("cn --config ../continue.yaml {again} --print", "--resume"),
    "cline": (f"cline --provider {CLINE_PROVIDER} --auto-approve false", ""),
}
"""Each client's command, and the words that make it go on with its last conversation."""
COMPACTING = {"claude": "/compact", "continue": "/compact", "codex": "", "opencode": "", "pi": ""}
"""The command that makes each agent compact its history. With none, a full context does."""


def settings(url: str) -> dict[str, str]:
    """The files in the home folder."""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url, "apiKey": "dummy"},
        "models": {"auto": {"limit": {"context": CONTEXT, "output": 32_000}}},
    }
    qwen = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    pi = {"baseUrl": url, "api": "openai-completions", "apiKey": "dummy"}
    pi_models = [{"id": "auto", "contextWindow": CONTEXT}]
    cn = {"name": "auto", "provider": "openai", "model": "auto", "apiBase": url, "apiKey": "dummy"}
    cline = {"provider": CLINE_PROVIDER, "model": "auto", "baseUrl": url, "apiKey": "dummy"}
    entry = {"settings": cline | {"contextWindow": 16_000}, "updatedAt": "2026-01-01T00:00:00Z"}
    return {
        ".cline/data/settings/providers.json": json.dumps(
            {"version": 1, "providers": {CLINE_PROVIDER: entry}}
        ),
        ".pi/agent/models.json": json.dumps({"providers": {"turnout": pi | {"models": pi_models}}}),
        ".pi/agent/settings.json": json.dumps({"compaction": {"keepRecentTokens": 1}}),
        "continue.yaml": json.dumps({"name": "t", "version": "1", "schema": "v1", "models": [cn]}),
        ".config/opencode/opencode.json": json.dumps({"provider": {"turnout": provider}}),
        ".aider/caches/model_prices_and_context_window.json": '{"none": {}}',  # or it fetches one
        ".qwen/settings.json": json.dumps(qwen),
        ".config/io.datasette.llm/extra-openai-models.yaml": json.dumps(
            [{"model_id": "auto", "model_name": "auto", "api_base": url}]
        ),
        ".codex/config.toml": f"""
            model = "auto"
            model_provider = "turnout"
            model_context_window = {CONTEXT}
            check_for_update_on_startup = false
            analytics.enabled = false
            model_providers.turnout = {{name = "turnout", base_url = "{url}"}}
        """,
    }


def project() -> dict[str, str]:
    """A small repository, so that listings, maps and file contents are sent."""
    files = {"AGENTS.md": "Run the tests with pytest before every commit.\n"}
    for name in ("orders", "stock", "billing", "people", "reports", "audit"):
        files[f"shop/{name}.py"] = "".join(
            f"def {verb}_{name}(rows):\n    return [row for row in rows if row]\n\n\n"
            for verb in ("load", "check", "merge", "save")
        )
    return files


class Client:
    def __init__(self, name: str, folder: Path, url: str) -> None:
        self.name, self.work = name, folder / "work"
        for root, files in ((folder, settings(url)), (self.work, project())):
            for path, text in files.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(text)
        self.env = {
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "OPENAI_API_KEY": "dummy",
            "OPENAI_API_BASE": url,
            "OPENAI_BASE_URL": url,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "ANTHROPIC_API_KEY": "dummy",
            "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "PI_OFFLINE": "1",
            "PI_TELEMETRY": "0",
            "CONTINUE_CLI_ENABLE_TELEMETRY": "0",
            "CONTINUE_CLI_DISABLE_AUTO_UPDATE": "1",
            "CLINE_API_KEY": "dummy",
            "CLINE_PROVIDER": CLINE_PROVIDER,
            "CLINE_MODEL": "auto",
            "CLINE_NO_AUTO_UPDATE": "1",
            "CLINE_TELEMETRY_DISABLED": "1",
        }
        for words in ("init", "add .", "-c user.name=t -c user.email=t@example.org commit -m t"):
            self._run(["git", *words.split()])

    def converse(self, turns: list[str]) -> None:
        command, resume = COMMANDS[self.name]
        if self.name == "cline" and len(turns) > 1:
            self._converse_as_an_editor(["cline", "--acp"], turns)
            return
        for number, text in enumerate(turns):
            self._run([*command.format(again=resume if number else "").split(), text])

    def _converse_as_an_editor(self, command: list[str], turns: list[str]) -> None:
        """Over the Agent Client Protocol, for an agent that resumes only on a terminal."""

        def call(method: str, **params: Any) -> Any:
            assert agent.stdin and agent.stdout
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=agent.stdin, flush=True)
            reply = next(r for r in map(json.loads, agent.stdout) if r.get("id") == method)
            if "error" in reply:
                raise SystemExit(f"{self.name} failed:\n{reply['error']}")
            return reply["result"]

        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, cwd=self.work, env=self.env, text=True
        ) as agent:
            call("initialize", protocolVersion=1, clientCapabilities={})
            session = call("session/new", cwd=str(self.work), mcpServers=[])["sessionId"]
            for text in turns:
                call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])

    def _run(self, command: list[str]) -> None:
        done = subprocess.run(
            command,
            cwd=self.work,
            env=self.env,
            input="",
            capture_output=True,
            text=True,
            timeout=300,
        )
        if done.returncode:
            raise SystemExit(f"{self.name} failed:\n{done.stdout}{done.stderr}")

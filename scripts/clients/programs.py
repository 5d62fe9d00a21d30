"""How each real client is set up and run, with a home of its own and a dummy key."""

import json
import os
import subprocess
from pathlib import Path

CONTEXT = 100_000
CLINE_SESSIONS = ".cline/data/sessions/*/"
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
    "cline": ("cline --auto-approve false {again}", "--id {session}"),
}
"""Each client's command, and the words that make it go on with its last conversation."""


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
    return {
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
            "CLINE_NO_AUTO_UPDATE": "1",
            "CLINE_TELEMETRY_DISABLED": "1",
        }
        for words in ("init", "add .", "-c user.name=t -c user.email=t@example.org commit -m t"):
            self._run(["git", *words.split()])
        if name == "cline":
            self._run(f"cline auth -p openai-compatible -k dummy -m auto -b {url}".split())

    def say(self, text: str, again: bool) -> None:
        command, resume = COMMANDS[self.name]
        if again and self.name == "cline":
            resume = resume.format(session=next(self.work.parent.glob(CLINE_SESSIONS)).name)
        self._run([*command.format(again=resume if again else "").split(), text])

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

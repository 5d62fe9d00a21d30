"""What `turnout init` prints: the targets, the rows, and how to point clients at Turnout."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from urllib.parse import urlsplit

from ..reports.terminal import table
from .planning import PlannedRow, PlannedTarget

FIRST_PORT = 8080  # llama-server's too
ANSWERS = {True: "yes", False: "no", None: "?"}
SUGGESTED_BUDGET = '"budget": {"day": 5, "month": 50}'
USUAL_CONTEXT, USUAL_OUTPUT = 32_768, 8192


def advice(
    ranked: Sequence[PlannedTarget], rows: Mapping[str, PlannedRow], path: str
) -> Iterator[str]:
    """Yields it line by line."""
    targets = [("target", "server", "size", "context", "tools", "images", "APIs")]
    targets += map(_describe, ranked)
    classes = [("class", "target", "if stuck", "why")]
    for label, (own, why, stronger) in rows.items():
        classes.append((label, own.name, stronger.name if stronger else "-", why))
    fallback = "when unsure, too hard for a row, or a row's target fails"
    classes.append(("(default)", rows["prose"].target.name, "-", fallback))
    for cells in (targets, classes):
        yield from (*table(cells, left=len(cells[0])).splitlines(), "")
    if notes := list(_notes(ranked, rows)):
        yield from (*notes, "")

    used = {urlsplit(url).port for target in ranked for url in target.urls}
    port = next(port for port in count(FIRST_PORT) if port not in used)
    url = f"http://127.0.0.1:{port}"
    serve = ["turnout", "serve", "--route-policy", path]
    yield f"Wrote {path}. Start Turnout, and watch it at {url}/ui"
    yield f"  {shlex.join(serve)}" + (f" --port {port}" if port != FIRST_PORT else "")
    yield ""
    yield 'Then point a client at it, and ask for the model "auto":'
    settings = client_settings(url, rows["code"].target.model.context or USUAL_CONTEXT)
    lines = [
        ("" if n else name, line) for name in settings for n, line in enumerate(settings[name])
    ]
    yield from table(lines, left=2).splitlines()


def client_settings(url: str, context: int) -> dict[str, list[str]]:
    """For each client, a command or a file's contents. Agents compact when they near `context`."""
    openai = f"OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY=unused"
    anthropic = f"ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY=unused"
    limit = {"context": context, "output": min(USUAL_OUTPUT, context // 4)}
    opencode = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1"},
        "models": {"auto": {"limit": limit}},
    }
    gemini = {"selectedType": "gemini-api-key"}
    continue_ = {"name": "auto", "provider": "openai", "model": "auto", "apiBase": f"{url}/v1"}
    pi = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": "unused",
        "models": [{"id": "auto", "contextWindow": context}],
    }
    return {
        "Claude Code": [f"{anthropic} claude --model auto"],
        "Codex": [
            f"codex -m auto -c model_context_window={context} -c model_provider=turnout"
            f' -c \'model_providers.turnout={{name="turnout",base_url="{url}/v1"}}\''
        ],
        "Gemini CLI": [
            f"GOOGLE_GEMINI_BASE_URL={url} GEMINI_API_KEY=unused gemini -m turnout",
            f"in ~/.gemini/settings.json: {json.dumps({'security': {'auth': gemini}})}",
        ],
        "Qwen Code": [f"{openai} qwen --auth-type openai --model auto"],
        "aider": [f"aider --model openai/auto --openai-api-base {url}/v1 --openai-api-key unused"],
        "opencode": [
            "opencode --model turnout/auto",
            f"in opencode.json: {json.dumps({'provider': {'turnout': opencode}})}",
        ],
        "pi": [
            "pi --provider turnout --model auto",
            f"in ~/.pi/agent/models.json: {json.dumps({'providers': {'turnout': pi}})}",
        ],
        "Cline": [f"cline auth -p openai-compatible -k unused -m auto -b {url}/v1"],
        "Continue": [f"in ~/.continue/config.yaml, among the models: {json.dumps(continue_)}"],
        "OpenAI SDKs": [openai],
        "Anthropic SDKs": [anthropic],
        "Ollama clients": [f"OLLAMA_HOST={url}"],
    }


def _describe(target: PlannedTarget) -> tuple[str, str, str, str, str, str, str]:
    model, hosts = target.model, [urlsplit(url).netloc.rpartition("@")[2] for url in target.urls]
    context = f"{model.context:,}" if model.context else "?"
    return (
        *(target.name, " ".join(hosts), model.size, context),
        *(ANSWERS[model.tools], ANSWERS[model.images], " ".join(model.apis)),
    )


def _notes(ranked: Sequence[PlannedTarget], rows: Mapping[str, PlannedRow]) -> Iterator[str]:
    names = defaultdict[str, list[str]](list)
    for target in ranked:
        for note in _notes_on(target, rows):
            names[note].append(target.name)
    return (f"Note on {', '.join(these)}: {note}." for note, these in names.items())


def _notes_on(target: PlannedTarget, rows: Mapping[str, PlannedRow]) -> Iterator[str]:
    model = target.model
    if model.note:
        yield model.note
    if model.generates_text and not model.context:
        yield 'the server does not report the context; add "context"'
    own = ", ".join(label for label, row in rows.items() if row.target is target)
    stuck = ", ".join(label for label, row in rows.items() if row.escalate_to is target)
    if model.hosted:
        gets = f"{own} requests, and those" if own else "the requests"
        yield f"it is hosted, and gets {gets} that name it"
    if model.price and target.is_paid:
        rates = f"{model.price.input:g} in and {model.price.output:g} out"
        yield f"a million tokens cost {rates} ({model.price_source})"
    elif target.is_paid:
        yield 'its price is unknown. Add "price", or costs and budgets will leave it out'
    if target.is_paid and (own or stuck):
        reason = f"it is paid, and stuck {stuck} work escalates to it" if stuck else "it is paid"
        yield f"{reason}. To limit spending, add {SUGGESTED_BUDGET} to the target"

"""What `turnout init` prints: the targets, the rows, and how to point clients at Turnout."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from urllib.parse import urlsplit

from ..reports.terminal import table
from .planning import Backend, Choice, size_of

FIRST_PORT = 8080  # llama-server's too
SAID = {True: "yes", False: "no", None: "?"}
CLIENTS = (
    ("chat", "OpenAI SDKs", "OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY=unused"),
    (
        "chat",
        "aider",
        "aider --model openai/auto --openai-api-base {url}/v1 --openai-api-key unused",
    ),
    ("chat", "Qwen Code", "qwen --auth-type openai --model auto, with OpenAI's variables"),
    (
        "responses",
        "Codex",
        "codex -m auto -c model_provider=turnout"
        ' -c \'model_providers.turnout={{name="turnout",base_url="{url}/v1"}}\'',
    ),
    ("messages", "Anthropic SDKs", "ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY=unused"),
    ("ollama", "Ollama clients", "OLLAMA_HOST={url}"),
)


def advice(ranked: Sequence[Backend], choices: Mapping[str, Choice], path: str) -> Iterator[str]:
    """Line by line."""
    targets = [("target", "server", "size", "context", "tools", "images", "APIs")]
    targets += map(_target_row, ranked)
    yield from table(targets, left=len(targets[0])).splitlines()
    yield ""
    rows = [("class", "target", "why")]
    rows += [(label, backend.name, why) for label, (backend, why) in choices.items()]
    rows.append(
        ("(default)", choices["prose"].backend.name, "when unsure, or a row's target fails")
    )
    yield from table(rows, left=len(rows[0])).splitlines()
    yield ""
    if notes := list(_notes(ranked, choices)):
        yield from (*notes, "")

    port = _free_port(ranked)
    url = f"http://127.0.0.1:{port}"
    serve = ["turnout", "serve", "--route-policy", path]
    yield f"Wrote {path}. Start Turnout, and watch it at {url}/ui"
    yield f"  {shlex.join(serve)}" + (f" --port {port}" if port != FIRST_PORT else "")
    yield ""
    yield 'Then ask for the model "auto":'
    spoken = {api for backend in ranked if backend.offer.converses for api in backend.offer.apis}
    clients = [(name, how.format(url=url)) for api, name, how in CLIENTS if api in spoken]
    yield from table(clients, left=2).splitlines()


def _target_row(backend: Backend) -> tuple[str, str, str, str, str, str, str]:
    offer, hosts = backend.offer, [urlsplit(url).netloc.rpartition("@")[2] for url in backend.urls]
    context = f"{offer.context:,}" if offer.context else "?"
    return (
        *(backend.name, " ".join(hosts), size_of(offer), context),
        *(SAID[offer.tools], SAID[offer.images], " ".join(offer.apis)),
    )


def _notes(ranked: Sequence[Backend], choices: Mapping[str, Choice]) -> Iterator[str]:
    names = defaultdict[str, list[str]](list)
    for backend in ranked:
        if backend.offer.note:
            names[backend.offer.note].append(backend.name)
        if backend.offer.converses and not backend.offer.context:
            names['the server does not tell the context; add "context"'].append(backend.name)
        if backend.hosted:
            labels = [label for label, choice in choices.items() if choice.backend is backend]
            gets = f"{', '.join(labels)} requests, and those" if labels else "only the requests"
            names[f"it is hosted, and gets {gets} that name it"].append(backend.name)
    return (f"Note on {', '.join(these)}: {note}." for note, these in names.items())


def _free_port(ranked: Sequence[Backend]) -> int:
    used = {urlsplit(url).port for backend in ranked for url in backend.urls}
    return next(port for port in count(FIRST_PORT) if port not in used)

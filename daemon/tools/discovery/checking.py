"""Compares a policy with what its servers report now, for `turnout doctor`."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from ....router.policy.compiled import Policy
from ....router.policy.target import Target
from ...core.state import StateFile
from ...errors import SetupError
from .model import TEXT_APIS, ServedModel
from .prices import as_json
from .servers import FoundServer, Location, discover

CUTS_SILENTLY = ("Ollama", "LM Studio")
IGNORE_THE_NAME = ("llama-server", "an Azure deployment")
WRONG_UNIT = 1000
"""A price this many times the listed one, or this many times less, is in the wrong unit."""


class Finding(NamedTuple):
    kind: Literal["target", "state", "note", "problem"]
    text: str


async def check_policy(policy: Policy) -> list[Finding]:
    places = [
        (name, target, Location(url, target.api_key_env))
        for name, target in policy.targets.items()
        for url in target.urls
    ]
    names = defaultdict[Location, set[str | None]](set)
    for _, target, location in places:
        names[location].add(target.model)
    found = await discover(names, lambda at, model: not names[at].isdisjoint((None, *model.names)))
    servers = {server.location: server for server in found}

    findings: list[Finding] = []
    models: dict[str, ServedModel] = {}
    for name, target, location in places:
        state, model, problems = _examine(target, servers[location])
        findings.append(Finding("target", f"{name}: {state}"))
        findings += (Finding("problem", f"{name}: {problem}") for problem in problems)
        if model:
            models[name] = model
    return [*findings, *_price_findings(policy, models), *_size_findings(policy, models)]


async def check_state_file(path: Path) -> Finding:
    """Opens the file as `serve` would, but does not create it."""
    existing = next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))
    if existing != path:
        if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
            return Finding("state", f"{path}, which `serve` will create")
        cause = f"{existing} is not a folder that this user may write to"
        return Finding("problem", f"cannot open the state file {path}: {cause}")
    try:
        await StateFile(path).close()
    except SetupError as error:
        return Finding("problem", str(error))
    return Finding("state", str(path))


def _examine(target: Target, server: FoundServer) -> tuple[str, ServedModel | None, list[str]]:
    """The state of one of a target's addresses, the model there, and the problems."""
    if server.problem and target.command:
        unsized = target.context is None and not set(TEXT_APIS).isdisjoint(target.apis)
        state = f"not checked: {server.location} is started on demand"
        return state, None, ['"context" is missing; see its command'] * unsized
    if server.problem:
        return f"no answer from {server.location}", None, [server.problem]
    place = f"{server.program} at {server.location}"
    named = [model for model in server.models if target.model in model.names]
    problems = []
    if not named and len(server.models) == 1 and server.program in IGNORE_THE_NAME:
        named = list(server.models)
    elif target.model is None:
        missing = '"model" is missing, so the server gets whatever name the client sends'
        problems.append(f"{missing}; {server.list_models()}")
        chatting = [model for model in server.models if model.generates_text]
        named = sorted(chatting, key=lambda model: model.context or math.inf)
    elif not named:
        problems.append(f'the server has no model "{target.model}"; {server.list_models()}')
    if not named:
        return place, None, problems
    model = named[0]
    context = f"context {model.context:,}" if model.context else "context not reported"
    problems += _mismatches(target, model, server.program)
    return f"{model.name} on {place}, {context}", model, problems


def _mismatches(target: Target, model: ServedModel, program: str) -> Iterator[str]:
    if not model.apis:
        yield model.note or "the model is not one for text"
    if not model.generates_text:
        return
    fate = "silently cut" if program in CUTS_SILENTLY else "refused"
    remedy = f'so longer conversations are {fate}. Set "context": {model.context}'
    if target.context is None and model.context:
        yield f'"context" is missing, {remedy}'
    elif target.context is None and not model.hosted:  # a hosted service refuses an overflow
        yield '"context" is missing, and the server does not report it; see its settings'
    elif model.context and target.context and target.context > model.context:
        too_large = f'"context" is too large: {target.context} is more than it serves, {remedy}'
        yield f'"context" may be too large: {model.note}' if model.context_is_assumed else too_large
    for key in ("tools", "images"):
        if getattr(target, key) and getattr(model, key) is False:
            yield f'the model takes no {key}. Set "{key}": false'
    lacking = [api for api in target.apis if api not in model.apis]
    if target.lists_apis and lacking and (program != "llama-swap" or model.apis[2:]):
        yield f'"apis" has {", ".join(lacking)}, which the server does not offer for this model'


def _price_findings(policy: Policy, models: Mapping[str, ServedModel]) -> Iterator[Finding]:
    budgeted_keys = ", ".join(name for name, key in policy.keys.items() if key.budget)
    for name, target in policy.targets.items():
        model = models.get(name)
        known = model.price if model else None
        remedy = 'Add "price"'
        if model and known:
            remedy = f'Set "price": {json.dumps(as_json(known))} ({model.price_source})'
        if target.budget and not (target.price and target.price.blended):
            yield Finding("problem", f"{name}: its budget cannot hold at a price of 0. {remedy}")
        elif target.price:
            ratio = target.price.blended / known.blended if known and known.blended else 1
            if ratio and not 1 / WRONG_UNIT < ratio < WRONG_UNIT:
                yield Finding("problem", f'{name}: "price" is not for a million tokens. {remedy}')
        elif target.hosted and budgeted_keys:
            lack = f"without a price, the budget of the key {budgeted_keys} cannot hold"
            yield Finding("problem", f"{name}: {lack}. {remedy}")
        elif target.hosted:
            yield Finding("note", f"{name}: it is hosted, and its cost is unknown. {remedy}")
        if model and model.hosted and not target.hosted:
            yield Finding("problem", f'{name}: its server relays to the cloud. Set "hosted": true')


def _size_findings(policy: Policy, models: Mapping[str, ServedModel]) -> Iterator[Finding]:
    """Finds tiny models that get hard requests while a larger local one exists."""
    sizes = {
        name: model.parameters
        for name, model in models.items()
        if model.parameters and "chat" in model.apis and policy.targets[name].last_resort
    }
    uses = {'"default"': policy.default} | {
        f'"device" of the row {label}': row.targets
        for label, row in policy.rows.items()
        if row.max_difficulty == 1 and not row.only
    }
    largest = max(sizes, key=sizes.__getitem__, default=None)
    for use, (name, *_) in uses.items():
        if largest and name in sizes and models[name].is_tiny and sizes[largest] >= 2 * sizes[name]:
            weak = f"{name}: a model of {models[name].size} is too small for hard requests"
            yield Finding("note", f'{weak}. Set {use} to "{largest}"')

"""Finds and opens a server's state, and decides whether it may run without it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from ...router.policy.compiled import Policy
from ..errors import SetupError
from ..system.logs import log
from .config import ServerConfig
from .mask_key import VARIABLE, load_mask_key
from .policy_source import policy_path
from .service import Service
from .state import StateFile, Store, default_state_file


def state_path(chosen: str | None, service: Service) -> Path:
    if chosen:
        return Path(chosen).expanduser()
    return default_state_file(policy_path(service.settings.route_policy, service.model))


@asynccontextmanager
async def open_state(config: ServerConfig, service: Service) -> AsyncIterator[Store]:
    """If the file cannot be opened, a server that guards privacy or money does not start."""
    try:
        store = StateFile(state_path(config.state_file, service))
    except SetupError as error:
        if config.state_file or _guards_something(service.policy):
            raise SetupError(f"{error}. Name another with --state-file.") from None
        log.warning("%s; nothing will be remembered after a restart", error)
        store = StateFile(None)
    try:
        yield store
    finally:
        await store.close()


def open_mask_key() -> bytes:
    """A key that cannot be kept only costs prompt caches at a restart, so a random one will do."""
    try:
        return load_mask_key()
    except SetupError as error:
        if os.environ.get(VARIABLE):
            raise
        log.warning("%s. Until then, placeholders for secrets change at each start", error)
        return os.urandom(32)


def _guards_something(policy: Policy) -> bool:
    budgets = [each.budget for each in policy.targets.values()]
    return policy.strict or any(budgets) or any(key.budget for key in policy.keys.values())

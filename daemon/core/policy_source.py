"""The policy in force: read from its file for a model, and read again on request."""

from collections.abc import Callable
from pathlib import Path

from ...config import FOLDER
from ...router.policy.compiled import Policy
from ...router.policy.compiler import compile_policy
from ...router.policy.syntax import PolicyError
from ...router.wire import RequestError, invalid
from ..errors import SetupError
from ..models.names import Model
from ..system.logs import log

STARTER = "route-policy.json"
ANY_LABELS = "labels-policy.json"
LARGEST_POLICY = 4 << 20


def policy_path(chosen: str | None, model: Model) -> Path:
    """The chosen file, else the one in a classifier's folder, else a built-in one."""
    if chosen:
        return Path(chosen).expanduser()
    beside = model.folder / STARTER
    if (model.manifest or model.labels) and beside.exists():
        return beside
    return FOLDER / (ANY_LABELS if model.labels else STARTER)


def load_policy(chosen: str | None, model: Model) -> Policy:
    path = policy_path(chosen, model)
    warnings: list[str] = []
    try:
        with path.open(encoding="utf-8") if path.parent == FOLDER else path.open("rb") as file:
            data = file.read(LARGEST_POLICY + 1)
        if len(data) > LARGEST_POLICY:
            raise PolicyError(f"it is over the limit of {LARGEST_POLICY >> 20} MiB")
        return compile_policy(
            data, model.classes, warnings, model.terms, describable=model.describable
        )
    except OSError as error:
        raise SetupError(f"cannot read the policy {path}: {error.strerror}") from None
    except PolicyError as error:
        remedy = "" if chosen else f"\nModel {model.name} needs a --route-policy of its own."
        raise SetupError(f"bad policy {path}: {error}{remedy}") from None
    finally:
        for warning in warnings[:50]:
            log.warning("%s: %s", path, warning)


class PolicySource:
    def __init__(self, chosen: str | None, model: Model) -> None:
        self._chosen, self._model = chosen, model
        self.current = load_policy(chosen, model)
        self.listeners: list[Callable[[Policy], None]] = []

    def reload(self) -> RequestError | None:
        """The problem, if the old policy had to stay."""
        try:
            self.current = load_policy(self._chosen, self._model)
        except SetupError as error:
            log.warning("%s; the old policy stays", error)
            return invalid(f"{error}; the old policy stays")
        for listener in self.listeners:
            listener(self.current)
        log.info("reloaded the policy")
        return None

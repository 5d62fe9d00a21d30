"""A user's policy with proposed changes to its rows. All else in it is kept as it is."""

import json

from ....router.policy.compiled import Policy
from ....router.policy.compiler import compile_policy
from ....router.policy.syntax import parse
from ....router.text import decode_text
from ....router.wire import Json
from ...core.policy_source import policy_path
from ...core.service import Service


class PolicyDraft:
    def __init__(self, service: Service) -> None:
        self._model = service.model
        self.path = policy_path(service.settings.route_policy, service.model)
        self._fields: Json = parse(decode_text(self.path.read_bytes()), [])

    def move(
        self, label: str, target: str, why: str, *, alone: bool = False, **more: float
    ) -> Json:
        """Puts a target first in a class's row, or `alone` in it. Returns the new row."""
        row: Json = self._fields["classes"].setdefault(label, {})
        others = [] if alone else [name for name in _names(row.get("device")) if name != target]
        row |= {"device": [target, *others] if others else target, **more, "why": why}
        if _names(row.get("escalate_to")) == [target]:
            del row["escalate_to"]
        return row

    def text(self) -> str:
        return json.dumps(self._fields, indent=2) + "\n"

    def compiled(self) -> Policy:
        model = self._model
        return compile_policy(self.text(), model.classes, describable=model.describable)


def _names(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []

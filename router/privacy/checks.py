"""Which rules hold for a request, and which targets it may therefore go to."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from ..wire import Json
from .scanner import Findings
from .secrets import Secret, are_too_many

if TYPE_CHECKING:
    from ..policy.compiled import Policy


def private_classes(policy: "Policy", findings: Findings, text: str, body: Json) -> tuple[str, ...]:
    """The class of each rule that holds and has an `only` row. `text` is the opening."""
    marked = findings.markers or findings.unreadable
    labels = [
        rule.label
        for rule in policy.rules
        if rule.private and (marked or not rule.markers) and rule.holds(text, body, findings)
    ]
    return tuple(dict.fromkeys(labels))


def first_rule(policy: "Policy", text: str, body: Json) -> str | None:
    """The class of the first rule that holds, among those with no `only` row."""
    for rule in policy.rules:
        if not rule.private and rule.holds(text, body):
            return rule.label
    return None


def why_forbidden(
    policy: "Policy",
    target_name: str,
    classes: Collection[str],
    secrets: Collection[Secret],
    *,
    own_reasoning: bool = False,
) -> str | None:
    """Why a request must not go to a target. Every path out of the program asks this first.

    With `own_reasoning`, the target will get no signed reasoning but what it wrote itself, so a
    secret in there is no news to it.
    """
    for label in classes:
        if (row := policy.rows.get(label)) and row.only and target_name not in row.targets:
            return f"the class {label} may go only to {', '.join(row.targets)}"
    target = policy.targets.get(target_name)
    if not (secrets and target and target.hosted) or policy.secrets == "allow":
        return None
    places = {secret.place for secret in secrets} - ({"signed"} if own_reasoning else set())
    if places and policy.secrets == "local":
        return 'it is hosted, the request holds a secret, and "secrets" is "local"'
    if are_too_many(secrets):
        return "it is hosted, and the request holds too many secrets to mask"
    if "encoded" in places:
        return "it is hosted, and a secret in an encoded document cannot be masked"
    if "signed" in places:
        return "it is hosted, and a secret in signed reasoning cannot be masked"
    return None

"""The policy travels as text in Serve's `user_config`, so no node needs its file."""

from ....router.text import decode_text
from ....router.wire import Json
from ...core.policy_source import load_policy, policy_path
from ...errors import SetupError
from ...models.names import Model


def user_config(chosen: str | None, model: Model) -> Json:
    check_policy(chosen, model)
    return {"policy": decode_text(policy_path(chosen, model).read_bytes())}


def policy_text(config: object) -> str:
    """The policy is text because the order of its keys matters, and Kubernetes would sort them.

    A new `revision` makes Ray reconfigure the replicas even if the policy is unchanged.
    """
    match config:
        case {"policy": str(text), **others} if others.keys() <= {"revision"}:
            return text
    raise SetupError('user_config takes only "policy", as text: in YAML, write `policy: |`')


def check_policy(chosen: str | None, model: Model) -> None:
    targets = load_policy(chosen, model).targets
    if launched := [f"targets.{name}" for name, target in targets.items() if target.command]:
        raise SetupError(
            f"{', '.join(launched)}: a `command` cannot be used on Ray, where every replica would "
            "run it. Start the server yourself, and keep only its url."
        )

"""What a conversation is about. It holds for every step of a tool loop, so it is read once."""

import msgspec

from .conversation.affinity_keys import prefix_keys, request_quotes
from .conversation.opening import Opening, read_opening
from .conversation.tool_loop import before_later_steps
from .policy.compiled import Policy
from .wire import Json


class Gist(msgspec.Struct, frozen=True):
    policy: Policy
    conversation: Json
    """The part that it was read from."""
    opening: Opening
    prefixes: list[bytes]
    quotes: list[bytes]


def read_gist(policy: Policy, conversation: Json, earlier: Gist | None = None) -> Gist:
    """`earlier` is that of the conversation's last step, and is returned if it still holds."""
    conversation = before_later_steps(conversation)
    if earlier and earlier.policy is policy and earlier.conversation == conversation:
        return earlier
    return Gist(
        policy,
        conversation,
        read_opening(conversation, policy.wrappers, policy.reads_latest),
        prefix_keys(conversation),
        request_quotes(conversation) if policy.strict else [],
    )

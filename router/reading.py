"""All that is learnt from a request with no model. The work is linear in its size."""

import msgspec

from .conversation.needs import Needs, read_needs
from .conversation.opening import Opening, read_opening, read_text
from .policy.compiled import Policy
from .policy.gate import Decision, decide_early
from .wire import Json


class Reading(msgspec.Struct):
    opening: Opening
    needs: Needs
    decision: Decision | None
    """Unless it takes a model."""


def read(policy: Policy, subject: str | Json, *, with_needs: bool = False) -> Reading:
    """`subject` is a bare text or an LLM request body."""
    if isinstance(subject, str):
        opening = read_text(subject, policy.wrappers, policy.reads_latest)
        body, sized = {"state": subject}, {"prompt": subject}
    else:
        opening = read_opening(subject, policy.wrappers, policy.reads_latest)
        body = sized = subject
    needs = read_needs(sized) if with_needs or policy.checks_fit else Needs()
    return Reading(opening, needs, decide_early(policy, opening, body))

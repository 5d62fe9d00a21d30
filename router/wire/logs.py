"""A line of the decision log, and of the request log."""

import msgspec

DECISION_LOG_VERSION = 1
REQUEST_LOG_VERSION = 1


class LoggedDecision(msgspec.Struct, omit_defaults=True):
    version: int
    time: str
    label: str = msgspec.field(name="class")
    confidence: float
    source: str
    device: str
    text: str | None = None
    likeness: float | None = None


class LoggedAttempt(msgspec.Struct, omit_defaults=True):
    target: str
    failure: str | None = None
    cost: float | None = None
    """Of a reply that was paid for and then asked again. The request's cost includes it."""


class LoggedRequest(msgspec.Struct, kw_only=True):
    """Whatever is not known, such as the cost on a hosted target with no price, is null."""

    version: int
    time: str
    id: str | None = None
    path: str
    key: str | None = None
    """The name of the client's key, unless it was the main one."""
    conversation: str | None = None
    """A digest that the requests of one conversation share."""
    label: str | None = msgspec.field(name="class", default="unknown")
    confidence: float | None = 0.0
    difficulty: float | None = None
    source: str | None = None
    """What gave the class, as in a route. It is `named` or `stored` if none was needed."""
    target: str | None = None
    """The one whose reply the client got."""
    reason: str | None = None
    """Why that target was chosen."""
    skipped: dict[str, str] = {}
    """Why each target ahead of it was passed over."""
    attempts: list[LoggedAttempt] = []
    escalated: str | None = None
    """Why it went to its row's `escalate_to`."""
    translated: str | None = None
    """The API that the target was spoken to in, if that was not the client's."""
    masked: int = 0
    """How many different secrets were masked."""
    status: int = 499
    """What the client was sent, or 499 if it left first."""
    complete: bool = False
    """The whole reply was sent, with no error in it."""
    error: str | None = None
    """Why it was refused, or why its reply failed."""
    input_tokens: int | None = None
    """All of them, cached ones included."""
    output_tokens: int | None = None
    cached_tokens: int | None = None
    estimated: bool = False
    """The target reported no usage, so the costs rest on Turnout's estimate of the tokens."""
    first_token_ms: float | None = None
    total_ms: float | None = None
    cost: float | None = None
    default_cost: float | None = None
    """What the same tokens would have cost on the policy's default, with its prompt cache."""
    moved_from: str | None = None
    """The target that signed the history's reasoning, if this is another."""
    text: str | msgspec.UnsetType = msgspec.UNSET

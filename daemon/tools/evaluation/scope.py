"""Examples that belong to no class, and whether a policy keeps them from the classes' targets."""

from collections.abc import Collection, Sequence

from ....router.policy.compiled import LONG_DOC, Policy
from ....router.policy.gate import UNKNOWN
from ....router.wire import Json
from ..datasets.labelled import Example, canonical
from .scores import Scope

OUT_OF_SCOPE = (UNKNOWN, "none", "oos", "out_of_scope", "out-of-scope", "out of scope")
"""Labels that mean so, unless the model has a class of that name."""


def with_scope(
    examples: Sequence[Example], classes: Collection[str], *, open_set: bool
) -> list[Example]:
    """The examples, with `unknown` as the label of those that are out of scope."""
    known = {*map(canonical, classes), LONG_DOC}

    def is_out(label: str) -> bool:
        return label not in known and (open_set or label in OUT_OF_SCOPE)

    return [e._replace(label=UNKNOWN) if is_out(e.label) else e for e in examples]


def keeps_class(policy: Policy, reply: Json) -> bool:
    label = reply.get("class", UNKNOWN)
    return label != UNKNOWN and not policy.why_unsure(
        label, reply["confidence"], reply.get("likeness")
    )


def scope_of(examples: Sequence[Example], kept: Sequence[bool]) -> Scope:
    inside = [k for e, k in zip(examples, kept, strict=True) if e.label != UNKNOWN]
    outside = [k for e, k in zip(examples, kept, strict=True) if e.label == UNKNOWN]
    shares = (round(sum(own) / len(own), 4) if own else None for own in (inside, outside))
    return Scope(next(shares), next(shares), len(outside))


def in_words(scope: Scope) -> str:
    shares = {"in scope": scope.in_scope_kept, "out of scope": scope.out_of_scope_kept}
    kept = [f"{share:.1%} of those {kind}" for kind, share in shares.items() if share is not None]
    return f"Requests that keep a class: {', and '.join(kept)}."

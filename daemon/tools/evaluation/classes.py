"""Evaluates a model of classes: routes labelled requests, and compares the classes."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from ....router.percentiles import latency
from ....router.policy.gate import UNKNOWN
from ....router.policy.syntax import suggest
from ....router.wire import LONG_DOC, Json
from ...core.service import Service
from ..datasets.dataset import canonical
from ..datasets.labelled import Example
from ..datasets.tables import BadFile
from ..reports.terminal import snippet
from .routing import route_all, text_read, warn_of
from .scores import Prediction, Scores, score, share_of

OUT_OF_SCOPE = (UNKNOWN, "none", "oos", "out_of_scope", "out-of-scope", "out of scope")
"""The labels of a request that belongs to no class, unless the model has a class of that name."""
MISTAKES_SHOWN = 25


class Mistake(msgspec.Struct, rename={"label": "class"}):
    place: str
    text: str
    label: str
    predicted: str
    confidence: float


class Scope(msgspec.Struct):
    """The shares that keep a class: they are neither like no class nor below `min_confidence`."""

    in_scope_kept: float | None
    out_of_scope_kept: float | None
    out_of_scope_examples: int


class Evaluation(Scores):
    model: str
    latency: dict[str, float]
    targets: dict[str, float]
    """The share of requests that each target got."""
    mistakes: list[Mistake]
    scope: Scope


def with_known_labels(
    examples: Sequence[Example], service: Service, *, open_set: bool | None = None
) -> list[Example]:
    """Spells each label as the model's class is spelt, or as `unknown` if it is out of scope.

    With `open_set`, any other label is out of scope too. If it is None, no label is.
    """
    model, policy = service.model, service.policy
    ruled = (rule.label for rule in policy.rules)
    spelling = {canonical(name): name for name in (*ruled, *policy.classes, LONG_DOC)}
    # Data sets give a sequence classifier's labels by number, unless they are numbers themselves.
    numbered = {str(n): canonical(label) for n, label in enumerate(model.labels or ())}
    if numbered.keys().isdisjoint(numbered.values()):
        examples = [e._replace(label=numbered.get(e.label, e.label)) for e in examples]
    for place, _, label in examples:
        if label in spelling or open_set or (open_set is not None and label in OUT_OF_SCOPE):
            continue
        remedy = "`turnout train` makes a model with your own classes"
        if model.terms:
            remedy = 'it was trained on outcomes, and is judged on rows with "scores"'
        if policy.question or model.describable:
            remedy = 'a "question" in --route-policy gives this model your own classes'
        if open_set is not None:
            remedy += ", and --open-set counts other classes as out of scope"
        hint = suggest(label, spelling)
        raise BadFile(f'{place}: {model.name} has no class "{label}"; {hint}\n{remedy}.')
    return [e._replace(label=spelling.get(e.label, UNKNOWN)) for e in examples]


def evaluate(service: Service, examples: Sequence[Example]) -> Evaluation:
    policy, replies = service.policy, route_all(service, (e.subject for e in examples))
    warn_of(
        (r.get("error") or r.get("reason") for r in replies), "got no class, and count as wrong"
    )
    predictions, inside, outside = [], list[bool](), list[bool]()
    for example, reply in zip(examples, replies, strict=True):
        row = policy.rows.get(label := reply.get("class", UNKNOWN))
        unsure = reply.get("like_no_class") or (row and reply["confidence"] < row.min_confidence)
        kept = label != UNKNOWN and not unsure
        (outside if example.label == UNKNOWN else inside).append(kept)
        predictions.append(_prediction(example.label, reply, kept))

    wrong = [pair for pair in zip(examples, predictions, strict=True) if not pair[1].right]
    wrong.sort(key=lambda pair: -pair[1].confidence)
    mistakes = []
    for example, p in wrong[:MISTAKES_SHOWN]:
        text = snippet(text_read(example.subject, policy.wrappers, policy.reads_latest), 200)
        mistakes.append(Mistake(example.place, text, p.label, p.predicted, p.confidence))
    targets = Counter(reply.get("device", "(none)") for reply in replies)
    return Evaluation(
        **msgspec.structs.asdict(score(predictions)),
        model=service.model.name,
        latency=latency(r["decision_ms"] for r in replies if r.get("source") == "model"),
        targets={name: round(count / len(replies), 4) for name, count in targets.most_common()},
        mistakes=mistakes,
        scope=Scope(share_of(inside), share_of(outside), len(outside)),
    )


def _prediction(label: str, reply: Json, kept: bool) -> Prediction:
    """An example in scope is judged by its class, and one out of scope by whether it keeps any."""
    predicted, confidence = reply.get("class", "(error)"), reply.get("confidence", 0.0)
    if label != UNKNOWN:
        probability = max(reply.get("probabilities", {}).values(), default=None)
        return Prediction(label, predicted, probability, confidence)
    if "reason" in reply or "error" in reply:
        return Prediction(UNKNOWN, "(error)", None, confidence)
    return Prediction(UNKNOWN, predicted if kept else UNKNOWN, None, confidence)

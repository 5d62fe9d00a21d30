"""Routes labelled requests through the service, one at a time, as a parent would."""

from collections.abc import Sequence

import uvloop

from ....router.policy.compiled import LONG_DOC
from ....router.policy.compiler import suggest
from ....router.policy.gate import UNKNOWN
from ....router.wire import Json
from ...core.service import Service
from ...errors import SetupError
from ..datasets.labelled import Example, canonical
from ..reports.terminal import Progress


def with_named_labels(examples: Sequence[Example], labels: Sequence[str]) -> list[Example]:
    """Data sets give a sequence classifier's labels by their numbers."""
    names = {str(n): canonical(label) for n, label in enumerate(labels)}
    if not names.keys().isdisjoint(names.values()):  # as in a model of one to five stars
        return list(examples)
    return [e._replace(label=names.get(e.label, e.label)) for e in examples]


def with_known_labels(
    examples: Sequence[Example], service: Service, path: str, *, scoped: bool = False
) -> list[Example]:
    """The examples with their labels spelt as the model's classes are, or if `scoped`, unknown."""
    spelling = {canonical(name): name for name in (*service.policy.classes, LONG_DOC)}
    for example in examples:
        if example.label not in spelling and not (scoped and example.label == UNKNOWN):
            remedy = "`turnout train` makes a model with your own classes"
            if service.model.terms:
                remedy = 'it was trained on outcomes, and is judged on rows with "scores"'
            if service.policy.question or service.model.describable:
                remedy = 'a "question" in --route-policy gives this model your own classes'
            if scoped:
                remedy += ", and --open-set counts other classes as out of scope"
            raise SetupError(
                f'{path}: {example.place}: {service.model.name} has no class "{example.label}"; '
                f"{suggest(example.label, spelling)}\n{remedy}."
            )
    return [e._replace(label=spelling.get(e.label, UNKNOWN)) for e in examples]


def route_all(service: Service, examples: Sequence[Example]) -> list[Json]:
    return ask_all(service, [example.message for example in examples], "routing")


def ask_all(service: Service, messages: Sequence[Json], stage: str) -> list[Json]:
    async def ask() -> list[Json]:
        await service.start()
        replies = []
        try:
            for message in messages:
                replies.append(await service.ask(message))
                progress(stage, len(replies), len(messages))
        finally:
            progress.close()
            await service.close()
        return replies

    service.prepare()
    progress = Progress()
    return uvloop.run(ask())

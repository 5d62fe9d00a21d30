"""Sends requests through the service, one at a time, as a client would."""

from collections import Counter
from collections.abc import Iterable, Sequence

import uvloop

from ....router.apis import APIS, detect_api
from ....router.conversation.opening import read_opening, read_text
from ....router.conversation.wrappers import Wrappers
from ....router.policy.gate import excerpt
from ....router.wire import Json
from ...core.service import Service
from ...system.logs import log
from ..reports.terminal import ProgressBar


def text_read(subject: str | Json, wrappers: Wrappers, latest: bool) -> str:
    """The text by which a request is routed. It is empty if the user wrote none."""
    if isinstance(subject, str):
        return excerpt(read_text(subject, wrappers, latest).text or "")
    conversation = APIS[detect_api(subject)].conversation(subject)
    return excerpt(read_opening(conversation, wrappers, latest).text or "")


def route_all(service: Service, subjects: Iterable[str | Json]) -> list[Json]:
    messages = [{"state" if isinstance(s, str) else "request": s} for s in subjects]
    return ask_all(service, messages, "routing")


def ask_all(service: Service, messages: Sequence[Json], stage: str) -> list[Json]:
    async def ask() -> list[Json]:
        await service.start()
        replies = []
        try:
            with ProgressBar() as progress:
                for message in messages:
                    replies.append(await service.ask(message))
                    progress(stage, len(replies), len(messages))
        finally:
            await service.close()
        return replies

    service.prepare()
    return uvloop.run(ask())


def warn_of(problems: Iterable[str | None], consequence: str) -> None:
    """Logs the three commonest problems, each with the number of requests that had it."""
    for problem, count in Counter(filter(None, problems)).most_common(3):
        log.warning("%d requests %s: %s", count, consequence, problem)

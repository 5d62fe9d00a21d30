"""The requests of a user's file, each ready to be replayed."""

from collections.abc import Sequence
from typing import NamedTuple

from ....router.apis import APIS
from ....router.wire import Json, as_text, encode
from ...core.service import Service
from ...system.logs import log
from ..datasets.dataset import Column, Dataset, canonical
from ..datasets.tables import PADDING, BadFile
from ..evaluation.routing import route_all, warn_of
from .replay import Replay, is_stored

ANSWER = Column("answer", ("answer",), ("answers", "expected", "reference"))


class Task(NamedTuple):
    place: str
    subject: str | Json
    row: Json
    answers: list[str]
    """Any of them is right."""
    replay: Replay


def tasks_in(data: Dataset, service: Service, answer_column: str | None = None) -> list[Task]:
    """A repeated request is one task, which every class that it was labelled with confines."""
    policy, answer = service.policy, ANSWER.given(answer_column).found_in(data.rows)
    spelling = {canonical(name): name for name in policy.rows}
    requests, tasks = data.requests(answer), dict[bytes, Task]()
    for row, subject in requests:
        if is_stored(subject):
            continue
        if (key := encode(subject)) not in tasks:
            given = answer.value(row)
            given = given if isinstance(given, list) else [] if given is None else [given]
            answers = [word for each in given if (word := as_text(each).strip(PADDING))]
            api = next((name for name in APIS if name == row.fields.get("api")), None)
            replay = Replay(policy, subject, api, ())
            tasks[key] = Task(row.place, subject, row.fields, answers, replay)
        labels = (canonical(str(row.fields[k])) for k in data.label.keys if row.fills(k))
        tasks[key].replay.classes.update(spelling.get(label, label) for label in labels)
    if stored := sum(is_stored(subject) for _, subject in requests):
        log.warning("%d requests are left out, since only a server has their history", stored)
    if repeats := len(requests) - stored - len(tasks):
        log.info("%s: %d repeated requests are sent once", data.path, repeats)
    if not tasks:
        raise BadFile("it holds no request that can be replayed")
    return list(tasks.values())


def classified(tasks: Sequence[Task], service: Service) -> list[tuple[Task, Json]]:
    """Each task with its route, whose class may confine it too. One with no route is left out."""
    routes = route_all(service, (task.subject for task in tasks))
    warn_of((route.get("error") for route in routes), "are left out")
    routed = [(task, route) for task, route in zip(tasks, routes, strict=True) if "class" in route]
    for task, route in routed:
        task.replay.classes.add(route["class"])
    return routed

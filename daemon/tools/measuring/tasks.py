"""The requests to try on the targets: what each is sent as, and where it may go."""

from collections.abc import Sequence
from typing import NamedTuple

from ....router.conversation.bodies import listed
from ....router.conversation.needs import read_needs
from ....router.conversation.opening import read_opening
from ....router.policy.compiled import Policy
from ....router.wire import Json, as_text, encode
from ...core.service import Service
from ...system.logs import log
from ..datasets.columns import Role
from ..datasets.labelled import Example, canonical, check_text, say_columns, subject_of
from ..datasets.tables import PADDING, FileRow
from ..evaluation.routing import route_all

ANSWER = Role("answer", "--answer-column", ("answer",), ("answers", "expected", "reference"))
KEPT_FIELDS = ("messages", "tools", "tool_choice", "response_format", "temperature", "top_p")


class Task(NamedTuple):
    place: str
    subject: str | Json
    answers: list[str]
    """Any of them is right."""
    row: Json
    classes: tuple[str, ...]
    """As labelled and as routed. Either may confine it."""

    def chat(self, policy: Policy, output_tokens: int) -> Json:
        """A chat goes as it is. Of a body for another API, the text that the router reads goes."""
        subject = self.subject
        if isinstance(subject, dict) and "messages" in subject and "system" not in subject:
            body = {key: subject[key] for key in KEPT_FIELDS if key in subject}
        else:
            text = (
                subject if isinstance(subject, str) else read_opening(subject, policy.wrappers).text
            )
            body = {"messages": [{"role": "user", "content": text or ""}]}
        return body | {"max_tokens": output_tokens}

    def may_go_to(self, policy: Policy, target: str) -> bool:
        return all(policy.allows(label, target) for label in self.classes)

    def fits(self, policy: Policy, target: str) -> bool:
        return not policy.targets[target].refusal(read_needs(self.chat(policy, 1)))


def tasks_in(
    path: str, rows: Sequence[FileRow], text: Role, answer: Role, label: Role
) -> list[Task]:
    text, answer, label = (role.settled(rows) for role in (text, answer, label))
    tasks: dict[bytes, Task] = {}
    for row in rows:
        subject, given = subject_of(row, text), answer.value(row)
        answers = [as_text(a).strip(PADDING) for a in listed(given)]
        classes = tuple(canonical(str(row.fields[key])) for key in label.keys if key in row.fields)
        task = Task(row.place, subject, list(filter(None, answers)), row.fields, classes)
        first = tasks.setdefault(encode(subject), task)
        tasks[encode(subject)] = first._replace(classes=tuple({*first.classes, *classes}))
    check_text(path, rows, text)
    say_columns(path, rows, text, answer)
    if repeats := len(rows) - len(tasks):
        log.info("%s: %d repeated requests are sent once", path, repeats)
    return list(tasks.values())


def confined(tasks: Sequence[Task], service: Service) -> list[Task]:
    """With the classes that `only` rows go by. What cannot be classified then goes nowhere."""
    if not service.policy.strict:
        return list(tasks)
    spelling = {canonical(name): name for name in service.policy.rows}
    replies = route_all(service, [Example(task.place, task.subject, "") for task in tasks])
    kept = []
    for task, reply in zip(tasks, replies, strict=True):
        if "class" in reply:
            labelled = (spelling.get(name, name) for name in task.classes)
            kept.append(task._replace(classes=(*labelled, reply["class"])))
        else:
            log.warning("%s is left out: %s", task.place, reply["error"])
    return kept

"""Checks where real clients' requests go. Start it with scripts/clients/run [CLIENT...] [CASE...].

Each case is one conversation of one client, through a real `turnout serve` to a target for each
class. It passes if the client's requests for the last turn reach the right target. For work in an
agent, so must all its other requests, such as the one to compact its history.
"""

import json
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from programs import COMMANDS, COMPACTING, CONTEXT, Client
from target import Target

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from harness import Server

CODE = "Write a Python function that parses an ISO date, with unit tests."
PROSE = "Explain in several paragraphs how vaccines train the immune system."
QUESTION = "Which file sets the database port?"
CHORE = "Now bump the version and commit"
MARKER = "CONFIDENTIAL"
SUMMARY = f"## Objective\n- {CODE}\n\n## Work State\n" + "- Read one more module.\n" * 1000
TITLE_CALL = b"Generate a title for this conversation"


class Case(NamedTuple):
    target: str
    turns: list[str]
    reads: str = "opening"
    is_work: bool = False
    compacts: bool = False
    tool_calls: int = 0


CASES = {
    "code": Case("code", [CODE]),
    "prose": Case("prose", [PROSE]),
    "short": Case("short", ["What is the capital of Portugal?"]),
    "small talk first": Case("code", ["Which model are you?", CODE]),
    "a new topic": Case("code", [PROSE, CODE, "Yes, go ahead"], reads="latest"),
    "question": Case("code", [QUESTION, CHORE], is_work=True),
    "follow-up": Case("code", [CODE, QUESTION, CHORE], reads="latest", is_work=True),
    "compacted": Case("code", [CODE, "ok, go on"], is_work=True, compacts=True),
    "compacted, latest": Case("code", [CODE, CHORE], "latest", is_work=True, compacts=True),
    "compacted in a loop": Case("code", [CODE], "latest", True, compacts=True, tool_calls=2),
    "private": Case("private", [f"{MARKER}: fix the payroll bug", "ok, go on"]),
    "private later": Case("private", [CODE, f"The rates in it are {MARKER}."]),
}


def applies(case: Case, name: str) -> bool:
    if case.tool_calls:
        return name == "cline"  # which, with no terminal, compacts only within a turn
    return name in COMPACTING if case.compacts else name != "llm" or not case.is_work


def policy(targets: dict[str, Target], reads: str) -> str:
    classes = {name: {"device": name} for name in ("code", "prose", "short")}
    fields = {
        "default": "cloud",
        "long_requests": "read",
        "reads": reads,
        "rules": [{"when": {"contains": MARKER}, "class": "private"}],
        "classes": classes | {"private": {"device": "private", "only": True}},
        "targets": {name: {"url": target.url} for name, target in targets.items()},
    }
    return json.dumps(fields)


def fault(name: str, case: Case, url: str, targets: dict[str, Target]) -> str | None:
    """What went wrong in one conversation."""
    for target in targets.values():
        target.bodies.clear()
        target.answer = SUMMARY if case.compacts else "Done."
        target.next_prompt_tokens = 1
    if case.compacts:
        targets[case.target].next_prompt_tokens = CONTEXT - 1000
    targets[case.target].calls_left = case.tool_calls
    first, *later = case.turns
    order = [COMPACTING[name]] if case.compacts and COMPACTING.get(name) else []
    with tempfile.TemporaryDirectory() as folder:
        Client(name, Path(folder), f"{url}/v1").converse([first, *order, *later])

    sent = [(where, body) for where, target in targets.items() for body in target.bodies]
    if leaks := {where for where, body in sent if MARKER.encode() in body} - {"private"}:
        return f"the marker reached {leaks}"
    if titles := {where for where, body in sent if TITLE_CALL in body} - {"short", "private"}:
        return f"a title call reached {titles}"
    last = [(where, body) for where, body in sent if case.turns[-1].encode() in body]
    extra = sum(TITLE_CALL not in body for _, body in sent) - len(case.turns) - case.tool_calls
    if case.compacts and not (extra > 0 and any(b"Work State" in body for _, body in last)):
        return "the client did not compact"
    reached = {where for where, body in (sent if case.is_work else last) if TITLE_CALL not in body}
    return None if reached == {case.target} else f"the request reached {reached or 'nothing'}"


def chosen(names: Collection[str]) -> Collection[str]:
    return [name for name in sys.argv[1:] if name in names] or names


def main() -> None:
    targets = {name: Target() for name in ("code", "prose", "short", "private", "cloud")}
    if unknown := set(sys.argv[1:]) - {*COMMANDS, *CASES}:
        sys.exit(f"{', '.join(unknown)}: expected any of {', '.join([*COMMANDS, *CASES])}")
    failed = False
    for reads in ("opening", "latest"):
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            Path(file.name).write_text(policy(targets, reads))
            with Server("--route-policy", file.name) as server:
                for name in chosen(COMMANDS):
                    for title in chosen(CASES):
                        case = CASES[title]
                        if case.reads == reads and applies(case, name):
                            found = fault(name, case, server.url, targets)
                            print(f"{name:9}{title:21}{found or 'ok'}", flush=True)
                            failed |= found is not None
    sys.exit(failed)


if __name__ == "__main__":
    main()

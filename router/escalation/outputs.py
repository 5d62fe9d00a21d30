"""Reads what a tool's output says: that the call failed, was malformed, or is still running.

Only the two ends of an output are read, so a step costs the same whatever its size.
"""

import re

from .steps import ToolStep

HEAD_CHARS, TAIL_CHARS = 256, 768
REJECTION_CHARS = 80
MALFORMED = "malformed"

REJECTED = re.compile(
    r"InputValidationError|No such tool|unknown tool|unsupported call|unavailable tool"
    r"|tool \S+ (?:not found|does not exist)|not a valid tool|did not use a tool|Format error"
    r"|(?:parse|parsing|invalid) (?:function |tool |tool call )?(?:arguments|parameters)"
    r"|missing (?:value for )?required (?:parameter|field|argument)|must have required property"
    r"|Validation failed for tool|SEARCH/REPLACE blocks? failed",
    re.IGNORECASE,
)
ERROR_FIRST = re.compile(
    r"(?:\[[^\n]*\] Result:|observation:)?[\s{\[\"<]*+(?:(?:tool_use_)?error\b(?!\W*(?:null|false))"
    r"|failed|fatal|The tool execution failed|apply_patch verification failed)",
    re.IGNORECASE,
)
EXIT_STATUS = re.compile(
    r"(?:exit(?:ed with)?[ _]?(?:code|status)|return_?code)[\"':=> ]{1,4}(-?\d+)", re.IGNORECASE
)
FAILED_RUN = re.compile(
    r"\b[1-9]\d* (?:failed|failing|errors?)\b|\bFAIL(?:ED|URE)?\b|Traceback \(most|npm ERR!"
    r"|^[\w.]*(?:Error|Exception):|\berror(?:\[\w+\]| \w+\d)?:|^panic:|command not found",
    re.MULTILINE,
)
PASSED_RUN = re.compile(r"(?s:.*)^(?=.*\b\d+ pass(?:ed|ing)\b|OK$)", re.MULTILINE)
"""Up to the last summary of tests. An error before that is one that a test logged."""
ERROR_LINE = re.compile(r"^E |error|fail|assert|expect|received|panic", re.IGNORECASE)
NOISE = re.compile(
    r"\b\d[\d.]* ?(?:[mµn]?s|secs?|seconds)\b|\b0x[0-9a-f]+|\d\d:\d\d:\d\d[.\d]*|(?<=\w):\d+"
    r"|(?:line|Chunk ID|PGID|pid|pytest-|token count|duration\w*)\W{0,3}[\da-f.]+",
    re.IGNORECASE,
)
"""Times, addresses and line numbers, which differ between two runs that end the same way."""

INSPECTS = re.compile(
    r"(?:cd \S+ && )?(?:cat|head|tail|sed -n|nl|grep|rg|find|ls|which|diff|test|journalctl"
    r"|git (?:log|diff|show|grep)|\w+ logs)\b(?:[^\n;&]|(?<=>)&)*\Z"
)
RUNS = re.compile(r"\A\Z|bash|shell|exec|command|terminal|run|test|build|python", re.IGNORECASE)
READS = re.compile(r"read|view|open|cat\b|search|grep|fetch", re.IGNORECASE)
EDITS = re.compile(r"edit|replace|patch|diff", re.IGNORECASE)
MISSED_EDIT = re.compile(
    r"(?:.* Result:\s*)?.*?(?:not (?:found|find|match)|no replacement)", re.IGNORECASE
)
"""Some agents do not mark this as an error, and most go on to quote the call."""
WAITING_TOOL = re.compile(
    r"wait|poll|sleep|scroll|stdin|status|(?:task|bash|shell)_?output", re.IGNORECASE
)
WAITING_COMMAND = re.compile(r"\b(?:sleep|wait)\b", re.IGNORECASE)
WAITING_OUTPUT = re.compile(
    r"(?:(?:still|is|process|status|state)\W{1,5}|\A\W*)running\b(?! \d)|in.progress|\bqueued\b"
    r"|(?<!\d )\bpending\b|not (?:ready|finished|done)",
    re.IGNORECASE,
)


def failure_of(step: ToolStep) -> str | None:
    """What identifies the step's failure, which is `MALFORMED` if the client rejected the call."""
    name, arguments = step.call
    if arguments is None:
        return MALFORMED
    command = step.command
    if command and INSPECTS.match(command, 0, TAIL_CHARS):  # any error in it is the file's own
        return None
    tool, is_error, output = str(name)[:64], step.is_error, _ends(step.output)
    head = output[:HEAD_CHARS]
    reads = not command and READS.search(tool)
    is_error = is_error or (bool(ERROR_FIRST.match(head)) and not (reads and "\n" in head.strip()))
    runs = command or (RUNS.search(tool) and not reads)
    status = EXIT_STATUS.search(output) if runs else None
    opening = head if is_error else "" if reads or command else head[:REJECTION_CHARS]
    if not status and REJECTED.search(opening):
        return MALFORMED
    if not command and EDITS.search(tool) and (missed := MISSED_EDIT.match(head)):
        return missed[0]
    if runs and not is_error:
        is_error = bool(status and status[1] != "0") or _reports_failure(output)
    if not is_error:
        return None
    lines = output.replace("\\n", "\n").splitlines()
    # Many commands fail without a word, as a search does, and those are not all one failure.
    said = "\n".join(filter(ERROR_LINE.search, lines)) or command[:HEAD_CHARS] + output
    return NOISE.sub("", said)


def _reports_failure(output: str) -> bool:
    """A pipe into `tail` hides the exit status, so a status of 0 does not settle it."""
    if not FAILED_RUN.search(output):
        return False
    logged = PASSED_RUN.match(output)
    return not logged or bool(FAILED_RUN.search(output, logged.end()))


def same_output(one: ToolStep, other: ToolStep) -> bool:
    if one.output == other.output:
        return True
    if not one.command or abs(len(one.output) - len(other.output)) > HEAD_CHARS:
        return False
    return NOISE.sub("", _ends(one.output)) == NOISE.sub("", _ends(other.output))


def is_waiting(step: ToolStep) -> bool:
    """Whether the step waits for something to finish, and so is meant to be repeated."""
    tool, command, head = str(step.call[0])[:64], _ends(step.command), step.output[:HEAD_CHARS]
    return bool(
        WAITING_TOOL.search(tool) or WAITING_COMMAND.search(command) or WAITING_OUTPUT.search(head)
    )


def _ends(text: str) -> str:
    if len(text) <= HEAD_CHARS + TAIL_CHARS:
        return text
    # Whole lines only, so that a time with one more digit does not move the cut.
    head, tail = text[:HEAD_CHARS], text[-TAIL_CHARS:]
    return head[: head.rfind("\n") + 1 or None] + tail[tail.find("\n", 0, -1) + 1 :]

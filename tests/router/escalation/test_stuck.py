from itertools import count

import pytest
from agent_steps import SHAPES, conversation
from hypothesis import given
from hypothesis import strategies as st

from turnout.router.apis import APIS
from turnout.router.escalation import why_stuck

TASK = "Fix the rounding bug in stock.py"
NEW_TASK = "Write a Dockerfile for the billing service"
PASSES = ("bash", {"command": "pytest"}, "12 passed in 0.31s")
LISTS = ("bash", {"command": "ls src"}, "stock.py")
SLEEPS = ("bash", {"command": "sleep 5"}, "")
LOG = "Error: no route\nTraceback (most recent call last):\nValueError: x\n1 failed"
REJECTED = ("edit", {"file": "a"}, "Error: missing required parameter 'path'", True)


def fails(n, got=3, command="pytest"):
    output = f"stock.py:{n + 10}: in total\nE   assert {got} == 4\n1 failed, 11 passed in 0.{n}s"
    return "bash", {"command": command}, output, True


def edits(n):
    return "edit", {"path": "stock.py", "new": f"x = {n}"}, "Edited."


def misses(n):
    return "edit", {"path": "stock.py", "old": f"y = {n}"}, "Error: the text was not found", True


def patches(n, applies):
    command = {"command": f"apply_patch <<END\n+x = {n}, {applies}\nEND"}
    return "bash", command, "Done" if applies else "Failed to find the lines", not applies


def reads(text):
    return "read_file", {"path": "stock.py"}, text


def rounds(times, steps):
    return [step for n in range(times) for step in steps(n)]


def reason(shape, steps):
    body = conversation(shape, [TASK, *steps])
    return why_stuck(APIS["gemini"].conversation(body) if shape == "gemini" else body)


STUCK = {
    "one call": ([LISTS] * 4, "repeated call"),
    "two calls in turn": ([LISTS, reads("x")] * 4, "repeated call"),
    "a test run again unchanged": (rounds(3, lambda n: [fails(n)]), "repeated call"),
    "edits that change nothing": (rounds(4, lambda n: [edits(n), fails(n)]), "repeated failure"),
    "other flags": (rounds(4, lambda n: [fails(n, 3, f"pytest -n{n}")]), "repeated failure"),
    "edits that never apply": (rounds(4, lambda n: [misses(n), reads("x")]), "repeated failure"),
    "misses that are not marked": (
        rounds(4, lambda n: [(*misses(n)[:2], f"String not found: y = {n}")]),
        "repeated failure",
    ),
    "a status hidden by a pipe": (
        rounds(4, lambda n: [edits(n), fails(n, 3, "pytest | tail")[:3]]),
        "repeated failure",
    ),
    "rejected calls": ([REJECTED] * 2, "malformed calls"),
    "complaints": (["That's wrong.", "No, the tests still fail"], "repeated complaint"),
    "complaints in Chinese": (["不对", "还是报错"], "repeated complaint"),
}
NORMAL = {
    "one failing test": [fails(0), edits(0), fails(1), edits(1), PASSES],
    "failures that change": rounds(9, lambda n: [edits(n), fails(n, got=n)]),
    "red, then green": rounds(9, lambda n: [fails(n), edits(n), PASSES]),
    "tests after each edit": rounds(9, lambda n: [edits(n), PASSES]),
    "rereading after each edit": rounds(9, lambda n: [edits(n), reads(f"x = {n}")]),
    "a file that mentions errors": rounds(9, lambda n: [edits(n), reads(LOG)]),
    "logs that mention errors": rounds(9, lambda n: [("bash", {"command": f"cat {n}.log"}, LOG)]),
    "searches that find nothing": rounds(
        9, lambda n: [("bash", {"command": f"rg a{n}"}, "", True)]
    ),
    "commands that fail without a word": rounds(
        9, lambda n: [("bash", {"command": f"pip list | grep a{n}"}, "Exit code 1", True)]
    ),
    "passing tests that log an error": rounds(
        9, lambda n: [edits(n), (*PASSES[:2], f"ValueError: x\n{PASSES[2]}")]
    ),
    "a patch that misses now and then": rounds(9, lambda n: [patches(n, False), patches(n, True)]),
    "a miss now and then": rounds(9, lambda n: [misses(n), edits(n)]),
    "a rejected call now and then": rounds(
        4, lambda n: [REJECTED, edits(n), PASSES, reads(n * "x")]
    ),
    "scrolling": [("scroll_down", {"pages": 1}, "Scrolled.")] * 9,
    "polling a job": [("get_job", {"id": 1}, '{"status": "running"}')] * 9,
    "polling with a tool for it": [("TaskOutput", {"id": 1}, "")] * 9,
    "waiting for a server": [SLEEPS, ("bash", {"command": "curl db"}, "error: refused", True)] * 9,
    "one complaint": ["That's wrong.", "thanks"],
    "two different bugs": ["It still fails", NEW_TASK, "It still fails"],
    "requests about errors": ["Wrong totals appear in the PDF export, so add a test"] * 3,
}


@pytest.mark.parametrize("case", STUCK)
def test_a_stuck_task_stays_stuck_until_the_next_task(case):
    steps, expected = STUCK[case]
    for shape in SHAPES:
        assert reason(shape, steps) == expected, shape
        recovered = [*steps, edits(99), PASSES, "continue", *rounds(30, lambda n: [edits(n)])]
        assert reason(shape, recovered) == expected, shape
        assert reason(shape, [*recovered, NEW_TASK, edits(0), fails(0)]) is None, shape


@pytest.mark.parametrize("case", NORMAL)
def test_normal_work_is_not_stuck(case):
    assert {shape: reason(shape, NORMAL[case]) for shape in SHAPES} == dict.fromkeys(SHAPES)


def test_a_complaint_is_told_from_a_request_in_like_words():
    complaints = [
        "I ran it and the total is still wrong",
        "The function still returns None for an empty cart",
        "no, that changed nothing:\n$ make total",
        "Wait, this just doesn't work. Are you sure about line 3?",
        "That isn't correct, it should be 42.",
        "Tried that, same error",
        "The build failed again with KeyError: 'sku'",
        "Unfortunately the problem persists after a restart",
    ]
    requests = [
        "Make sure the export still returns a list",
        "If the import still fails, log the row and go on",
        "Use the same error handling in the billing module",
        "Do the same thing for the invoice table",
        "The search box doesn't work on phones",
        "Is Pluto still a planet according to the IAU?",
    ]
    assert [text for text in complaints + requests if reason("chat", [text, text])] == complaints


@pytest.mark.parametrize("shape", ["chat", "responses"])
def test_arguments_that_are_not_json_are_malformed(shape):
    assert reason(shape, [("edit", '{"path": ', "?")]) is None
    assert reason(shape, [("edit", '{"path": ', "?")] * 2) == "malformed calls"


def test_a_reworded_description_does_not_hide_a_repeat():
    steps = [("Bash", {"command": "ls", "description": f"Look {n}"}, "a") for n in range(4)]
    assert reason("messages", steps) == "repeated call"


def test_a_screenshot_that_changes_is_progress():
    def presses(picture):
        image = {"type": "image", "source": {"type": "base64", "data": picture}}
        return "computer", {"key": "Tab"}, [{"type": "text", "text": "Pressed."}, image]

    assert reason("messages", [*map(presses, "abcd")]) is None
    assert reason("messages", [*map(presses, "aaaa")]) == "repeated call"


def test_parallel_calls_that_fail_are_one_attempt():
    first, *turns = conversation("messages", [TASK, *map(misses, range(6))])["messages"]
    calls, results = ([turn["content"][0] for turn in turns[start::2]] for start in (0, 1))
    parallel = [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    assert why_stuck({"messages": [first, *parallel]}) is None


def test_a_reminder_beside_a_result_does_not_start_a_task():
    body = conversation("messages", [TASK, *[LISTS] * 4, edits(0)])
    reminder = "<system-reminder>\nUpdate the list of things to do today.\n</system-reminder>"
    body["messages"][-1]["content"].append({"type": "text", "text": reminder})
    assert why_stuck(body) == "repeated call"


TICKETS = count()
STEPS = [PASSES, LISTS, SLEEPS, REJECTED, fails(1), edits(1), misses(1), "go on", "Still wrong"]


@given(st.sampled_from([*SHAPES]), st.lists(st.sampled_from(STEPS), max_size=16))
def test_no_step_within_a_task_moves_it_back_down(shape, steps):
    stuck = [bool(reason(shape, steps[:end])) for end in range(len(steps) + 1)]
    assert stuck == sorted(stuck)


@given(st.lists(st.sampled_from([*STEPS, NEW_TASK]), max_size=40), st.integers(0, 40))
def test_earlier_requests_never_change_the_answer(steps, changed):
    """Each first request is new, so the answer for it is worked out with no checkpoint."""
    other = [*steps[:changed], LISTS, *steps[changed + 1 :]]
    for seen in (steps[:changed], steps, other, steps):
        fresh = conversation("chat", [f"{TASK}, ticket {next(TICKETS)}", *seen])
        assert reason("chat", seen) == why_stuck(fresh)


WORDS = st.sampled_from(
    "role content type user assistant tool tool_calls function arguments name id input output"  # noqa: SIM905
    " tool_use tool_result function_call function_call_output call_id command text".split()
)
VALUES = st.recursive(
    WORDS | st.none() | st.integers(),
    lambda v: st.lists(v) | st.dictionaries(WORDS, v),
    max_leaves=8,
)


@given(st.sampled_from(["chat", "messages", "responses", "xml"]), WORDS, VALUES)
def test_a_field_of_any_type_is_passed_over(shape, field, value):
    def spoil(node):
        if isinstance(node, dict):
            return {key: value if key == field else spoil(each) for key, each in node.items()}
        return [*map(spoil, node)] if isinstance(node, list) else node

    assert isinstance(why_stuck(spoil(conversation(shape, [TASK, *STEPS]))), str | None)

"""Each step of a tool loop has the gist of the first, whether it is remembered or read afresh."""

from hypothesis import given
from hypothesis import strategies as st

from turnout.router.conversation.opening import read_opening
from turnout.router.gist import read_gist
from turnout.router.policy.compiler import compile_policy

POLICY = compile_policy('{"reads": "latest", "classes": {}}', ["code", "prose"])
STEPS = [
    [{"role": "assistant", "content": "Looking."}, {"role": "tool", "content": "ok"}],
    [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]},
    ],
    [{"type": "reasoning"}, {"type": "function_call"}, {"type": "function_call_output"}],
]
RESULT_AND_REQUEST = [{"type": "tool_result"}, {"type": "text", "text": "Write a poem about rain."}]
REQUESTS = ["Fix the failing test.", "Plan a week in Lisbon.", "thanks", RESULT_AND_REQUEST]
TASKS = st.tuples(st.sampled_from(REQUESTS), st.sampled_from(STEPS), st.integers(0, 20))


@given(st.lists(TASKS, min_size=1, max_size=4), st.sampled_from(["messages", "input"]))
def test_a_remembered_gist_is_that_of_the_whole_conversation(tasks, field):
    items, gist = [], None
    for request, step, steps in tasks:
        for more in [[{"role": "user", "content": request}], *[step] * steps]:
            items = items + more
            gist = read_gist(POLICY, {field: items}, gist)
            whole = read_opening({field: items}, POLICY.wrappers, latest=True)
            assert (gist.opening.text, gist.opening.turns) == (whole.text, whole.turns)
            assert gist == read_gist(POLICY, {field: items})


def test_a_later_step_is_not_read_again_unless_the_policy_has_changed():
    items = [{"role": "user", "content": REQUESTS[0]}, *STEPS[0] * 20]
    gist, later = read_gist(POLICY, {"messages": items}), {"messages": items + STEPS[0]}
    assert read_gist(POLICY, later, gist) is gist
    assert read_gist(compile_policy('{"classes": {}}', ["code", "prose"]), later, gist) is not gist


def test_conversations_that_differ_only_in_a_document_have_different_keys():
    def keys(data):
        parts = [{"type": "text", "text": "Summarise this."}]
        parts.append({"type": "file", "file": {"file_data": f"data:text/plain;base64,{data}"}})
        return read_gist(POLICY, {"messages": [{"role": "user", "content": parts}]}).prefixes

    assert keys("b25l") == keys("b25l") != keys("dHdv")

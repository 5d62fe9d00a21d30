"""What the model is told beside the request: the kind of client, and the turns before."""

import unicodedata

import pytest
from harness import chat

from turnout.router.conversation.opening import read_opening
from turnout.router.conversation.wrappers import Wrappers

TASK = "Port the invoice parser to Rust."
QUESTION = "Which module rounds the totals?"
ORDER = (
    "Write a summary of this conversation so far, with every decision and open problem, so that "
    "the work can continue in a new context window."
)


def tool(name, description="", *parameters):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameters}}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


SHELL = tool("sh", "Run a shell command.", "command")


def read(*turns, latest=True, tools=(), **fields):
    return read_opening(chat(*turns, **fields) | {"tools": list(tools)}, Wrappers(), latest)


@pytest.mark.parametrize(
    "each",
    [
        SHELL,
        tool("t1", "Executes a command in the terminal and returns its output.", "cmd"),
        tool("peek", "Show the contents of a file.", "path"),
        tool("strReplace", "Replace one string in a file.", "filePath", "old", "new"),
        tool("lookup", "Semantic search over the codebase.", "query"),
        tool("read_file", "读取文件", "path"),
        tool("f1", "执行终端命令", "command"),
        tool("lire", "Lire un fichier.", "path"),
        tool("do", "Spawn a process.", "argv", "cwd"),
        tool("git_commit", "Commit staged changes.", "message"),
        {"type": "custom", "custom": {"name": "apply_patch"}},
        {"type": "namespace", "name": "box", "tools": [SHELL]},
        {"type": "local_shell"},
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
        {
            "name": "Edit",
            "description": "Edits files.",
            "input_schema": {"properties": {"path": 1}},
        },
    ],
)
def test_a_tool_that_works_in_a_workspace_makes_an_agent(each):
    assert read(TASK, tools=[tool("clock", "The time."), each]).client == "agent"


@pytest.mark.parametrize(
    "each",
    [
        tool("get_weather", "Get the forecast for a city.", "city"),
        tool("run_command", "Run a command on a smart home device.", "device", "command"),
        tool("find_station", "Find the nearest Shell petrol station.", "postcode"),
        tool("search_drive", "Search files in Google Drive.", "query"),
        tool("directory", "Search the staff directory.", "name"),
        tool("file_claim", "File an insurance claim.", "policy"),
        tool("gate", "Get the terminal and gate of a flight.", "flight"),
        tool("run_query", "Run a SQL query.", "sql"),
        tool("read_file", "Read an uploaded file.", "file_id"),
        tool("tv", "Control the TV.", "command"),
        tool("http_get", "Fetch a path from the shop's API.", "path"),
        tool("transcribe", "Transcribe a recording.", "file_path"),
        tool("python", "Run Python code for calculations.", "code"),
        {"type": "file_search"},
        {"type": "web_search"},
        None,
    ],
)
def test_other_tools_make_no_agent(each):
    assert read(TASK, tools=[each]).client == "tools"


@pytest.mark.parametrize(
    ("system", "client"),
    [
        ("You are a coding agent.", "agent"),
        ("You are a software developer. Edit the files of the user's repository.", "agent"),
        ("You can use a computer. Reply with exactly one bash code block.", "agent"),
        ("You are a travel agent.", "chat"),
        ("You teach programming to children.", "chat"),
        ("You answer questions about our Slack workspace.", "chat"),
    ],
)
def test_a_system_prompt_may_make_an_agent(system, client):
    assert read(TASK, system=system).client == client


def test_the_model_reads_the_last_requests_and_no_replies():
    assert read(TASK).turns == []
    assert read(TASK, "Done.", QUESTION, "money.rs", "why?").turns == [TASK, QUESTION, "why?"]
    assert read(TASK, "Done.", QUESTION, latest=False).turns == []


def test_a_run_of_follow_ups_keeps_the_request_that_began_it():
    turns = [TASK, *(t for word in ("more", "again", "shorter", "why?") for t in ("Ok.", word))]
    assert read(*turns).turns == [TASK, "again", "shorter", "why?"]


@pytest.mark.parametrize("latest", [False, True])
def test_the_steps_of_a_tool_loop_tell_the_model_the_same(latest):
    body = chat(TASK, "Done.", QUESTION) | {"tools": [SHELL]}
    first = read_opening(body, Wrappers(), latest)
    for _ in range(200):
        body["messages"] += [
            {"role": "assistant", "content": None, "tool_calls": []},
            {"role": "tool", "content": "A long listing. " * 100},
        ]
    last = read_opening(body, Wrappers(), latest)
    assert (last.text, last.turns, last.has_history) == (first.text, first.turns, first.has_history)


def test_a_long_history_is_noted_and_thanks_does_not_leave_it():
    brief, long = (read(TASK, reply, "thanks") for reply in ("Done.", "A long reply. " * 2000))
    assert (brief.has_history, brief.turns) == (False, [TASK, "thanks"])
    assert (long.has_history, long.turns, long.text) == (True, [], TASK)


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize(
    "order",
    [
        ORDER,
        "CRITICAL: Respond with TEXT ONLY. Give a title and a digest.",
        "Please provide a concise summary of our conversation so far, briefly.",
    ],
)
def test_an_order_to_compact_belongs_to_its_conversation(order, latest):
    opening = read(TASK, "Done.", order, latest=latest)
    assert (opening.text, opening.turns, opening.label) == (TASK, [], None)


@pytest.mark.parametrize("latest", [False, True])
def test_a_history_that_is_quoted_for_compaction_is_read_as_its_turns(latest):
    quote = f"<conversation>\n[User]: {TASK}\n\n[Assistant]: Done.\n</conversation>\n\nBe brief."
    opening = read(quote, system=ORDER, latest=latest)
    assert (opening.text, opening.client) == (TASK, "agent")


def test_a_retrieval_template_gives_its_request_and_its_passages():
    passages = '<source id="1">Tides follow the moon.</source>'
    opening = read(f"### Task:\nAnswer from this.\n<context>\n{passages}\n</context>\n\n{QUESTION}")
    assert (opening.text, opening.attached_text) == (QUESTION, passages)


@pytest.mark.parametrize(
    "text",
    [
        f'<skill name="style" location="SKILL.md">\nBe tidy.\n</skill>\n\n{TASK}',
        f"Please solve this issue: {TASK}\n\nYou can execute bash commands and edit files.\n## How",
    ],
)
def test_an_agents_template_is_not_the_request(text):
    assert read(text).text == TASK


def test_decomposed_text_is_composed():
    text = "파일을 읽는 함수를 작성해 주세요."
    assert read(unicodedata.normalize("NFD", text)).text == text

"""Finding the user's request in what agents, gateways and chat UIs send."""

import json

import pytest
from harness import chat, rows

from turnout.router.conversation.opening import read_opening, read_text
from turnout.router.conversation.wrappers import Wrappers

REQUEST = "Explain how tides work."
TASK = "Port the invoice parser to Rust."
TREE = "shop/\n├── orders.py\n└── stock.py\n"
SOURCE = "shop/orders.py\n```\n" + "def total(rows):\n    return sum(rows)\n" * 40 + "```\n"
RULES = (
    "Answer with edit blocks alone, one for each file.\n\nNever leave out a line that you change."
)
QUOTE = "USER: Write a Python function to add.\nASSISTANT: " + SOURCE
TITLE_IT = "Give the conversation above a short title."
WORK = "\n".join(f"- src/part{n}.rs compiles, and its tests pass." for n in range(40))


def read(body, latest=False):
    return read_opening(body, Wrappers(), latest)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def users(*contents):
    return {"messages": [{"role": "user", "content": content} for content in contents]}


def fenced(label, **fields):
    return f"{label}\n```json\n{json.dumps(fields, indent=2)}\n```\n\n"


@pytest.mark.parametrize("row", rows("misread_shapes.jsonl"), ids=lambda row: row["name"])
def test_bodies_that_were_misread(row):
    opening = read(row["body"])
    assert opening.text == row["text"]
    assert opening.label == ("short" if "title" in row["name"] else None)


SHAPES = {
    "aider": chat(
        *("Make fib() iterative.", SOURCE, "I switched to a new code base. Forget it.", "Ok."),
        *(f"Here are summaries of some files present in my git repo.\n{TREE}", "Fine."),
        *(f"I have *added these files to the chat* for you.\n{SOURCE}", "Fine."),
        f"{REQUEST}\n\n# *SEARCH/REPLACE block* Rules:\n\n{RULES}",
    ),
    "an agent like aider": chat(
        *("Make fib() iterative.", SOURCE, "Those were only examples.", "Understood."),
        *(f"This is a map of the repository.\n\n{TREE}", "Ok, I will not edit them."),
        *(f"These files are editable.\n\n{SOURCE}", "Noted."),
        *("No other files are shared.", "Ok."),
        f"{REQUEST}\n\n{RULES}",
        system=f"You edit programs.\n{RULES}\n",
    ),
    "a reminder of its own": chat(f"{REQUEST}\n\n# Reply format\nSend each changed file whole."),
    "Qwen Code": chat(f"This is the Qwen Code. We are setting up.\n{TREE}", "Hello.", REQUEST),
    "a folder tree": chat(f"Today is Monday. The open folder:\n{TREE}", "Got it, thanks!", REQUEST),
    "Cline": chat(
        parts(f"<task>\n{REQUEST}\n</task>", RULES, "<environment_details>x</environment_details>")
    ),
    "to-do advice": chat(parts(f"<task>{REQUEST}</task>", f"Keep a to-do list.\n{RULES}")),
    "to-do advice in one part": chat(f"<task>{REQUEST}</task>\nKeep a to-do list.\n{RULES}"),
    "Cline in one part": chat(f"<task>\n{REQUEST}\n</task>\n\n# task_progress ADVISED\n{RULES}"),
    "Copilot": users(
        "<userMemory>a</userMemory>\n<sessionMemory>b</sessionMemory>\n<repoMemory>c</repoMemory>",
        f"<context>\nIt is Monday.\n</context>\n<userRequest>\n{REQUEST}\n</userRequest>",
    ),
    "Codex": users(
        "<recommended_plugins>a</recommended_plugins>",
        "<user_shell_command>\n<command>ls</command>\n</user_shell_command>",
        f"# Open tabs\n- orders.py\n\n## My request for Codex:\n{REQUEST}",
    ),
    "unknown tags": users(
        f"<workspaceLayout>{TREE}</workspaceLayout>",
        f"<ide_state>a</ide_state>\n<loaded-skills>b</loaded-skills>\n{REQUEST}",
    ),
    "unknown tags below": chat(parts(REQUEST, f"<editor_tabs>\n{TREE}</editor_tabs>")),
    "unknown tags on both sides": chat(
        f'<project_context root="/a">{TREE}</project_context>\n<user_request>{REQUEST}'
        "</user_request>\n<ADDITIONAL_METADATA>a</ADDITIONAL_METADATA>\n<ide_state>b</ide_state>"
    ),
    "a turn of plain tags": users(f"<rules>Use tabs.</rules>\n<context>{TREE}</context>", REQUEST),
    "a map with no fence": chat("A repository map, for reference.\n\nclass Order", "Ok.", REQUEST),
    "an empty folder": chat("Session set-up.\nWorking directory: /a\nIt is empty.", "Ok.", REQUEST),
    "a folder tree in Chinese": chat(f"当前目录的结构：\n{TREE}", "好的，收到。", REQUEST),
    "a gateway": chat(
        fenced("Replied message (untrusted, for context):", body="hello")
        + f"[Tue 2026-03-03 09:14 UTC] {REQUEST}"
    ),
    "another gateway": chat(
        fenced("Message metadata:", channel="sms") + fenced("[Sender]", user_id=7) + REQUEST
    ),
    "a gateway, with CRLF": chat((fenced("Chat info:", chat_id=1) + REQUEST).replace("\n", "\r\n")),
}


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_a_clients_own_text_is_passed_over(name, latest):
    opening = read(SHAPES[name], latest)
    assert (opening.text, opening.label, opening.attached_chars) == (REQUEST, None, 0)
    assert opening.left_out or latest


@pytest.mark.parametrize("name", SHAPES)
def test_the_request_is_kept_on_later_turns(name):
    later = [{"role": "assistant", "content": "Ok."}, {"role": "user", "content": "go on"}]
    body = SHAPES[name] | {"messages": SHAPES[name]["messages"] + later}
    assert read(body).text == read(body, latest=True).text == REQUEST


@pytest.mark.parametrize(
    "text",
    [
        f"Fix the bug in this file.\n\n{SOURCE}",
        f"Here is my project. Why is the total wrong?\n\n{SOURCE}",
        f"Here is my file:\n\n{SOURCE}\nExplain the second function.",
        "The files in my project are slow to load.",
        "I ran the build and it crashed.\n" + TREE,
        fenced("Here is my message:", message_id=1) + "Parse it in Go.",
        fenced("Package metadata:", name="left-pad") + "Is the licence missing?",
        "<lease_text>The tenant pays.</lease_text>\nSummarise the lease.",
        "<shell_script>rm $1</shell_script>\nIs this safe?",
        "Draft a reply.\n<client_email>\nWhere is my order?\n</client_email>",
        "Write a parser for <ide_state>a</ide_state>",
        "<instructions>Write a poem.</instructions>",
        "<terminal_output>segfault</terminal_output>\nWhat happened?",
        "<retrieved_context>Rent is due monthly.</retrieved_context>\nWhen is rent due?",
        "[Tue 2026-03-03 09:14] disk full\n[Tue 2026-03-03 09:15] retry\nWhat failed?",
        "Summarize the previous conversation below.\n\n" + QUOTE,
        "A summary of the previous session with our client.\n\nGoal: sales.\n\nPlot them in R.",
        "Below is a summary of the novel.\n\nGoal: a whale.\nWrite a review.",
        f"Goal: ship in May.\nProgress:\n{WORK}\nWrite a status mail from these notes.",
        f"Write a blog post from this.\n{QUOTE}\nGive it a title.",
        "What does <|im_start|>user mean in a prompt?",
        "Draft a house manual.\n\n# Rules\nNo shoes.",
        "Write a Python function that generates a title for the chat.",
        "How do I give this chat a title in Slack?",
        "Suggest a title for my novel.",
        "Write a blog post from this conversation. Give it a title.\n\n" + QUOTE,
        "Summarize this conversation and give it a title.\n\n" + QUOTE,
        "Make the chat title bold.",
        f"My chat history gets truncated at the checkpoint.\n{SOURCE}",
        f"Summarize this conversation in detail, with a title for each section.\n{QUOTE}",
        f"Why is the title of this conversation empty?\n{QUOTE}",
        "Create a title bar for the chat window.",
        "写一个函数，为这段对话生成标题。",
    ],
)
def test_a_users_own_text_is_left_whole(text):
    for opening in (read(chat(text)), read(chat(text, "Ok.", TASK)), read_text(text, Wrappers())):
        assert (opening.text, opening.label) == (text.strip(), None)


def test_files_stand_for_the_request_when_only_an_approval_follows():
    files = f"My project crashes.\n{SOURCE}".strip()
    assert read(chat(files, "Ok, shall I patch it?", "yes, go ahead")).text == files
    assert read(chat(files, "Ok.", "hello")).text == "hello"


@pytest.mark.parametrize("latest", [False, True])
def test_files_stand_for_a_request_that_only_points_at_them(latest):
    files = f"Here is the file.\n{SOURCE}".strip()
    assert read(chat(files, "Got it.", "Can you fix it?"), latest).text == files
    assert read(chat(files, "Got it.", "Explain this project"), latest).text.startswith("Explain")


def test_a_prompt_that_uses_a_clients_tag_keeps_its_material():
    prompt = "<task>\nSummarise.\n</task>\nThe tenant pays."
    body = chat(parts("<system-reminder>x</system-reminder>", prompt))
    assert read(body).text == "Summarise.\n\nThe tenant pays."


def test_a_system_prompt_that_speaks_of_titles_is_no_background_call():
    for system in (
        "You are a guide whose name is Ada. Keep the conversation polite.",
        "Answer fully. Suggest follow-up questions for the conversation after each answer.",
    ):
        assert read(chat(REQUEST, system=system)).label is None


def test_files_that_an_agent_pastes_count_as_attached():
    opening = read(chat(parts(REQUEST, "\n--- Content from referenced files ---", SOURCE * 2)))
    assert (opening.text, len(opening.attached_text)) == (REQUEST, 2048)
    assert (
        opening.attached_chars >= 2 * len(SOURCE.strip()) and "def total" in opening.attached_text
    )


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        chat(f"### Task:\nProduce 1-3 broad tags for the themes.\n<chat_history>\n{QUOTE}"),
        chat(f"Read the messages below. Reply with a three-word title.\n\n{QUOTE}"),
        chat(f"What would be a good title for this exchange?\n{QUOTE}"),
        chat(f"{QUOTE}\nGive it a title of three words."),
        chat(f"Name this conversation in a few words.\n{QUOTE}"),
        chat(f"Suggest 3 follow-up questions based on the chat history.\n{QUOTE}"),
        chat(f"{QUOTE}\n\nPlease sum up the above conversation as a title of five words."),
        chat(f"{QUOTE}\n\n请为上述对话起一个简短的标题"),
        chat(f"Ponle un título a esta conversación.\n{QUOTE}"),
        chat(TASK, system="Your job is to write a short title for the user's chat."),
        chat(TASK, SOURCE, "Give our conversation a short title."),
        users("Make a title for this conversation:\n", TASK),
        chat(TASK, system="Write a short title for the user's first message."),
        chat(QUOTE, system="Reply with a title of five words."),
        chat("Suggest a few tags.\n" + json.dumps(chat(TASK, SOURCE)["messages"])),
        {"messages": [*chat(TASK, SOURCE)["messages"], {"role": "system", "content": TITLE_IT}]},
    ],
)
def test_a_background_call_is_short(body, latest):
    assert read(body, latest).label == "short"


def test_an_agent_with_tools_makes_no_background_call():
    order = "Create a title for the conversation when it is saved."
    assert [read(chat(order, tools=[{}] * n)).label for n in (1, 2)] == ["short", None]


def test_a_chat_that_began_with_a_title_is_no_background_call_later():
    assert read(chat(f"Title this chat.\n{QUOTE}", "Adding", TASK)).label is None
    assert read_text(f"Title this chat.\n{QUOTE}", Wrappers()).label == "short"


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize(
    "turns",
    [
        [f"This session is being continued from\n\n1. Request:\n   {TASK}\n\n2. {WORK}"],
        [f"Our earlier messages were condensed.\n\n**Original request:** {TASK}\n**Done:** all"],
        [f"[Conversation summary]\r\nGoal: {TASK}\r\nProgress:\r\n{WORK}"],
        [f"<state_snapshot>\n  <overall_goal>\n    {TASK}\n  </overall_goal>\n{WORK}", "Got it."],
        [f"## Goal\n{TASK}\n\n## Progress\n{WORK}"],
        [f'Another model left this summary.\n\nOriginal request: "{TASK}"\n{WORK}'],
        ["What did we do so far?", f"## Objective\n- {TASK}\n\n## State\n{WORK}"],
        ["What have we done so far?", f"Task: {TASK}\nFiles:\n{WORK}"],
        ["What's the state of our work so far?", f"Task: {TASK}\n{WORK}"],
        ["Can you sum up what we've achieved?", f"Task: {TASK}\n{WORK}"],
        [
            "Write a full summary of our conversation above, so we can go on.",
            f"Task: {TASK}\n{WORK}",
        ],
        ["我们到目前为止做了什么？", f"目标：{TASK}\n{WORK}"],
        ["The context was compacted.\nDo not mention it.", f"Goal: {TASK}\n{WORK}"],
        [f"This is where things stand.\n\nTask: {TASK}\n\nDone:\n{WORK}"],
        [f"[Older messages were removed.]\nGoal: {TASK}\n{WORK}"],
        [f"Previously in this chat:\nGoal: {TASK}\n{WORK}"],
        [f"<session_summary>\nGoal: {TASK}\n{WORK}\n</session_summary>\nPlease continue."],
    ],
)
def test_a_summary_gives_the_original_request(turns, latest):
    turns = [*turns, "Working."][:2]
    assert read(chat(*turns, "ok, carry on"), latest).text == TASK


@pytest.mark.parametrize(
    "question",
    ["What have we done so far on malaria?", "Summarise our work on bees.", "Summarise this"],
)
def test_a_question_with_a_subject_asks_for_no_recap(question):
    assert read(chat(question, WORK, "go on")).text == question


def test_a_summary_of_an_attached_chat_is_no_recap():
    document = {"type": "document", "source": {"type": "text", "data": QUOTE}}
    opening = read(chat([document, *parts("Summarise the conversation")], WORK, "shorter"))
    assert (opening.text, opening.attached_chars) == ("Summarise the conversation", len(QUOTE))


def test_a_summary_that_states_no_request_gives_its_start():
    text = read(chat(f"A summary of the conversation so far:\n\n{WORK}")).text
    assert WORK.startswith(text) and 500 < len(text) < 1024
    summary = {"role": "system", "content": f"Summary of the earlier turns:\nGoal: {TASK}"}
    assert read({"messages": [summary, *chat("continue")["messages"]]}).text == TASK
    assert read({"messages": [summary, *chat(REQUEST)["messages"]]}).text == REQUEST


TEMPLATES = {
    "ChatML": (
        "<|im_start|>system\n{}<|im_end|>\n",
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        "{}<|im_end|>\n",
    ),
    "Llama 3": (
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n{}<|eot_id|>",
        "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "{}<|eot_id|>",
    ),
    "Gemma": (
        "<bos>",
        "<start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
        "{}<end_of_turn>\n",
    ),
    "Mistral": ("<s>[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]", "[INST] {} [/INST]", "{}</s>"),
    "DeepSeek": ("{}", "<｜User｜>{}<｜Assistant｜>", "{}<｜end▁of▁sentence｜>"),
    "Command R": (
        "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>{}<|END_OF_TURN_TOKEN|>",
        "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>{}<|END_OF_TURN_TOKEN|>"
        "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        "{}<|END_OF_TURN_TOKEN|>",
    ),
    "Kimi": (
        "<|im_system|>system<|im_middle|>{}<|im_end|>",
        "<|im_user|>user<|im_middle|>{}<|im_end|><|im_assistant|>assistant<|im_middle|>",
        "{}<|im_end|>",
    ),
    "Vicuna": ("{} ", "USER: {} ASSISTANT:", " {}</s>"),
    "plain labels": ("{}\n", "\nUser: {}\nAssistant:", " {}"),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_rendered_chat_is_read_as_its_turns(name):
    system, user, reply = TEMPLATES[name]
    prompt = system.format(RULES) + reply.format("Yes.").join(
        map(user.format, ["hi", REQUEST, TASK])
    )
    assert read({"prompt": prompt}).text == read_text(prompt, Wrappers()).text == REQUEST
    assert read({"prompt": prompt}, True).text == read_text(prompt, Wrappers(), True).text == TASK


def test_llama_2_holds_its_system_prompt_inside_the_first_turn():
    prompt = f"<s>[INST] <<SYS>>\n{RULES}\n<</SYS>>\n\n{REQUEST} [/INST]"
    assert read({"prompt": prompt}).text == REQUEST

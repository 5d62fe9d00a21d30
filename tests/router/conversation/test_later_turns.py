"""Small talk before a request, and follow-ups after it."""

import pytest
from harness import chat

from turnout.router.conversation.opening import read_opening
from turnout.router.conversation.wrappers import Wrappers

FIRST = "Write a Go function that sorts a slice."


def text_of(*turns, latest):
    return read_opening(chat(*turns), Wrappers(), latest).text


def listed(text):
    return [entry.strip() for entry in text.replace("\n", "|").split("|") if entry.strip()]


@pytest.mark.parametrize(
    "opener",
    listed("""
    ping | test 123 | Can you help me? | Which model are you? | is this thing working? | ? | heyyy
    What can you do? | I have a quick question | Hi, I'm Sam | who made you | Anyone there? | thanks
    Could you give me a hand with something? | What’s your name? | are u online | Say hello
    Are you an AI? | good morning, hope you are well | I need some help | What LLM is this?
    在吗？ | 你是什么模型 | 能帮我一个忙吗 | 你能做什么 | ¿Puedes ayudarme? | Wer bist du? | Ты кто?
    Peux-tu m'aider ? | あなたは誰ですか | 안녕하세요 | Você pode me ajudar? | नमस्ते | السلام عليكم
    123 | asdf | Sorry to bother you | are you chatgpt-4? | Are you Qwen2.5? | Do you speak Chinese?
    你是GPT4吗 | 你会说中文吗 | どのモデルですか？ | 누구세요? | 어떤 모델이야? | проверка связи
    hej
    Kun je me helpen? | Możesz mi pomóc? | Bana yardım edebilir misin? | Хто ти? | สวัสดีครับ
    """),
)
def test_small_talk_stands_until_a_request_follows(opener):
    assert text_of(opener, latest=False) == text_of(opener, latest=True) == opener
    assert text_of(opener, "Yes.", FIRST, "Done.", "Name a fruit.", latest=False) == FIRST


@pytest.mark.parametrize(
    "request_",
    listed("""
    What is a ping? | What is a language model? | Can you help me with my essay? | What is 2+2?
    Who are the Beatles? | test my regex | Can you write a poem? | 什么是模型 | hello world in C
    Say hello in French
    """),
)
def test_a_request_in_few_words_is_no_small_talk(request_):
    assert text_of(request_, "Yes.", FIRST, latest=False) == request_


@pytest.mark.parametrize(
    "turn",
    listed("""
    Yes, go ahead | make it shorter | continue | why? | try again | That didn't work.
    the second one | in French please | Can you explain that in more detail? | and in Rust?
    what about Spain?
    now add tests | Use a map instead | Parallelise it | sounds good, do it
    It panics on an empty slice | more formal | thanks!
    What did we do so far? | please remove the comments | option 2
    Use spaces instead of tabs
    I don't understand | What does that mean? | Looks good, ship it
    继续 | 再短一点 | 改成英文 | hazlo más corto | mach es kürzer | сделай короче | もっと短くして
    Sure, whatever you think
    and for negative numbers? | Übersetze das ins Englische | نعم، تابع من فضلك
    [read_file for 'sort.go'] Result: package main is the first line of every program here
    """),
)
def test_a_turn_that_says_little_keeps_the_text_before_it(turn):
    assert text_of("Name a fruit.", "Plum.", FIRST, "Done.", turn, latest=True) == FIRST


@pytest.mark.parametrize(
    "turn",
    [
        *listed("""
        What is the capital of Peru? | Now write a poem about autumn | Explain photosynthesis
        Thanks! Now explain how vaccines work. | Rewrite this module in Rust
        Is ice lighter than water? | Is it safe to eat raw eggs?
        Write a poem that rhymes | What should I cook this weekend?
        Translate this to French: The weather is lovely in Paris | Fix my SQL query
        What is 12 * 12?
        Add a test for shop/billing.py | When did the first humans reach Australia? | Tell me a joke
        Explain in detail how DNS works | I lost my card
        Write a script to resize images and run it nightly | Who wrote Emma?
        写一首关于秋天的诗 | 秘鲁的首都是哪里？
        Policy brief: school meals
        ¿Cuál es la capital de Perú? | Erkläre mir das Sonnensystem | 再写一篇关于环保的作文
        泰山多高 | Was ist das Bruttoinlandsprodukt? | Wie spät ist es in Tokio?
        Erkläre die Photosynthese | Напиши стихотворение о море
        """),
        "Fix this:\n```js\nlet x = [10, 9].sort()\n```",
        "Rank these by size.\nBrazil, China, Canada, Japan",
    ],
)
def test_a_request_of_its_own_changes_the_topic(turn):
    assert text_of(FIRST, "Done.", turn, "Done.", "ok", latest=True) == turn
    assert text_of(FIRST, "Done.", turn, latest=False) == FIRST


def test_tool_results_keep_the_request_but_what_a_user_adds_to_one_counts():
    result = [{"type": "tool_result", "content": "Explain photosynthesis"}]
    assert text_of("Name a fruit.", "Plum.", FIRST, "", result, latest=True) == FIRST
    feedback = "[attempt_completion] Result:\nSee below.\n<feedback>\nWho wrote Emma?\n</feedback>"
    assert text_of(FIRST, "Done.", feedback, latest=True) == "Who wrote Emma?"


@pytest.mark.parametrize(
    "heading",
    listed("""
    <function_results> | <tool_output> | <observation> | [Tool Result] | Command output:
    Result of read_file(notes.txt): | EXECUTION RESULT of [bash]: | Function search returned:
    """),
)
def test_a_tools_result_in_a_user_turn_keeps_the_request(heading):
    assert text_of(FIRST, "Done.", f"{heading}\nRome fell after many wars.", latest=True) == FIRST


@pytest.mark.parametrize("turn", ["Result of the French election?", "Tool output formats compared"])
def test_a_request_about_a_result_is_no_tools_result(turn):
    assert text_of(FIRST, "Done.", turn, latest=True) == turn


def test_a_document_counts_only_while_it_is_the_topic():
    document = {"type": "document", "source": {"type": "text", "data": "Clause 1."}}
    turns = [FIRST, "Done.", [document, {"type": "text", "text": "Summarise this"}], "Done."]
    kept = read_opening(chat(*turns, "shorter"), Wrappers(), latest=True)
    assert (kept.text, kept.attached_text) == ("Summarise this", "Clause 1.")
    assert not read_opening(chat(*turns, "Who wrote Emma?"), Wrappers(), True).attached_chars

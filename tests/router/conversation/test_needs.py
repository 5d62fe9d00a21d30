"""What a conversation needs of its target, and the estimate of its tokens."""

import base64
import random
import zlib

import pytest
import token_samples
from harness import chat

from turnout.router.conversation.needs import TOKENS_PER_PAGE, read_needs
from turnout.router.conversation.tokens import estimate_tokens


def test_context_counts_everything_that_the_target_reads_but_not_image_bytes():
    filler = "word " * 800
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": filler}}]}
    for body in (
        chat("Go", filler),
        chat("Go", system=[{"type": "text", "text": filler}]),
        chat("Go", tools=[{"description": filler, "parameters": {"type": "image"}}]),
        chat("Go", max_completion_tokens=1000),
        chat("Go", options={"num_predict": 1000}),
        {"messages": [call]},
        {"input": [{"type": "function_call_output", "output": filler}]},
        {"prompt": list(range(1000))},
        chat("漢" * 1200),
    ):
        needs = read_needs(body)
        assert 1000 <= needs.tokens < 1100 and not needs.images and needs.tools == ("tools" in body)
    assert (
        read_needs(chat([{"type": "image_url", "image_url": {"url": "A" * 10**6}}])).tokens < 1000
    )


PNG = base64.b64encode(random.Random(0).randbytes(300_000)).decode()


@pytest.mark.parametrize(
    ("item", "image"),
    [
        ({"type": "image_generation_call", "id": "ig_1", "result": PNG}, True),
        ({"image_url": {"url": f"data:image/png;base64,{PNG}"}}, True),
        ({"type": "function_call_output", "output": f"data:image/png;base64,{PNG}"}, True),
        ({"inline_data": {"mime_type": "audio/wav", "data": PNG}}, False),
        ({"inline_data": {"mime_type": "image/png", "data": PNG}}, True),
        ({"prompt_string": "Go", "multimodal_data": [PNG]}, True),
        ({"type": "x", "frames": [PNG, PNG]}, False),
        ({"type": "redacted_thinking", "data": PNG}, False),
        ({"type": "tool_use", "input": {"type": "image"}}, False),
    ],
    ids=range(9),
)
def test_base64_is_never_text(item, image):
    for body in ({"input": [item]}, chat([item])):
        needs = read_needs(body)
        assert needs.tokens < 1000 and needs.images == image


def test_a_pdf_counts_by_its_size():
    def tokens(data):
        source = {"type": "base64", "media_type": "application/pdf", "data": data}
        file = {"file_data": f"data:application/pdf;base64,{data}"}
        parts = {"type": "document", "source": source}, {"type": "file", "file": file}
        parts += ({"type": "image_url", "image_url": {"url": file["file_data"]}},)
        (count,) = {read_needs({"input": [part]}).tokens for part in parts}
        return count

    assert [tokens(PNG[:400]), tokens(PNG), tokens(PNG * 2)] == [2048, 15_000, 30_000]


def test_the_ceiling_on_the_reply_is_told_apart():
    needs = read_needs(chat("Go", max_tokens=32_000))
    assert needs.output_tokens == 32_000
    assert needs.tokens - needs.output_tokens == read_needs(chat("Go")).tokens


def test_the_estimate_is_near_a_real_tokenizers_count():
    count = token_samples.tokenizer().encode
    for kind, texts in token_samples.samples(random.Random(1), each=10).items():
        for text in (*texts, "\n".join(texts)):  # of which the last is long enough to be sampled
            ratio = estimate_tokens(text) / len(count(text))
            assert 0.9 <= ratio <= (1.25 if "prose" in kind else 1.6), (kind, text[:80])


def test_no_run_of_one_character_is_free():
    assert all(estimate_tokens(chr(code) * 1000) >= 50 for code in range(0x300))


@pytest.mark.parametrize("packed", [False, True])
def test_a_pdf_counts_by_its_pages_if_they_can_be_seen(packed):
    pages = b"<</Type /Pages>>" + b"<</Type/Page/Parent 1 0 R>>" * 7
    if packed:
        pages = b"<</Type/ObjStm/Filter/FlateDecode>>stream\n%b\nendstream" % zlib.compress(pages)
    data = base64.b64encode(b"%PDF-1.5" + pages + bytes(2_000_000)).decode()
    part = {"type": "input_file", "file_data": f"data:application/pdf;base64,{data}"}
    assert read_needs({"input": [part]}).tokens == 7 * TOKENS_PER_PAGE


def test_what_the_server_will_not_read_is_not_counted():
    long, block = "word " * 5000, {"type": "compaction", "content": "A summary."}
    for body in (
        chat("Go", tools=[{"name": "t", "description": long, "defer_loading": True}]),
        chat(long, [block], "Go"),
        {"input": [*chat(long)["messages"], {"type": "compaction", "encrypted_content": "x"}]},
    ):
        assert read_needs(body).tokens < 50
    assert read_needs(chat(long, [block | {"content": None}], "Go")).tokens > 5000


def test_tools_may_come_as_an_item():
    needs = read_needs({"input": [{"type": "additional_tools", "tools": [{"name": "word " * 99}]}]})
    assert needs.tools and needs.tokens > 99

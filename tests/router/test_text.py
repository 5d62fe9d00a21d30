"""Decoding the files that users save."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from turnout.router.text import decode_file

ANY_SCRIPT = st.text("aé€“ñ ,\nÃ©я字😀\x07\0")


@given(ANY_SCRIPT, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
@example("text,class\n,ÃÃ é ", "utf-8")  # by its letters alone, this is UTF-16
def test_unicode_is_read_back(text, encoding):
    text = f"文{text}"
    assert decode_file(text.encode(encoding)) == (text, True)


@given(ANY_SCRIPT, st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]))
def test_a_file_that_starts_in_ascii_needs_no_byte_order_mark(text, encoding):
    text = f"text,class\n{text}"
    assert decode_file(text.encode(encoding)) == (text, True)


@given(st.text("aé€“ñ ,\n"))
def test_windows_1252_is_read_back_and_flagged(text):
    text += " é "
    assert decode_file(text.encode("cp1252")) == (text, False)


@given(st.binary())
@example(b"")
@example(b"\xff\xfe\x00")
def test_any_bytes_give_a_text_that_can_be_written_again(data):
    decode_file(data).text.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ['<?xml encoding="utf-16-le"?>é', "<meta charset=latin-1>€"])
def test_what_a_file_says_of_encodings_is_only_text(text, encoding):
    assert decode_file(text.encode(encoding)).text == text

"""The mapped tokenizer against the `tokenizers` package, which is its reference."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel

from turnout.scorers.bpe import PIECES, mapped, open_tokenizer
from turnout.scorers.checkpoint import CheckpointError, read_tokenizer

# One or two of each kind of character that the expression tells apart, and its contractions.
TRICKY = [
    *"aAbBsStT ǅʰ中\u0301\u20dd1٣Ⅷ½ \t\r\n\x0b\x1c\x85\xa0\u2028\u3000\u180e\u200b\0/!'’ſK😀",
    *["'s", "'S", "'ſ", "'re", "'vE", "'LL", "'l", "'d", "'m", " the", "<|return|>"],
]
HOSTILE = ["a", "A", " ", "\n ", "=", "中A", "\u0301A", "a'", "1", " \t", "ab", "😀"]


def reference(path):
    tokenizer = read_tokenizer(path, added_tokens=[], post_processor=None)
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def small_tokenizer(pairs=((0, 1), (4, 4)), **model):
    """Each pair picks two of the tokens so far to merge, so that merges overlap, tie and repeat."""
    tokens = [letter for letter in sorted(ByteLevel.alphabet()) if letter != "c"]
    grown, merges = ["a", "b", "A", "Ġ"], []
    for pair in pairs:
        merges.append([grown[index % len(grown)] for index in pair])
        grown.append("".join(merges[-1]))
    vocab = {token: i for i, token in enumerate(dict.fromkeys([*tokens, *grown, "abcab"]))}
    split = {"type": "Split", "pattern": {"Regex": PIECES}, "behavior": "Isolated", "invert": False}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    steps = [split, level | {"use_regex": False}]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "vocab": vocab, "merges": merges} | model,
    }


@pytest.fixture(scope="module")
def tokenizers(encoder):
    return mapped(encoder / "tokenizer.json"), reference(encoder / "tokenizer.json")


@settings(max_examples=500)
@given(st.lists(st.sampled_from(TRICKY) | st.text(max_size=4), min_size=5).map("".join))
def test_the_encoders_ids_are_the_references_on_any_unicode(tokenizers, text):
    ours, theirs = tokenizers
    assert ours(text) == theirs(text)


@pytest.mark.parametrize("unit", HOSTILE)
def test_a_long_run_of_one_piece_is_tokenised_rightly_and_in_linear_time(tokenizers, unit):
    ours, theirs = tokenizers
    assert ours(unit * 2000 + "x") == theirs(unit * 2000 + "x")
    assert ours(unit * (500_000 // len(unit.encode())))  # quadratic would outlast the time limit


@settings(max_examples=30)
@given(
    pairs=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=20, max_size=60),
    text=st.text("abAc ", min_size=60),
    ignore_merges=st.booleans(),
)
@example(pairs=[(0, 1)], text="abcab", ignore_merges=True)
@example(pairs=[(0, 1)], text="abcab", ignore_merges=False)
def test_merges_are_taken_in_the_references_order(tmp_path, pairs, text, ignore_merges):
    fields = small_tokenizer(pairs, ignore_merges=ignore_merges)
    if ignore_merges:  # as older releases of `tokenizers` wrote them
        fields["model"]["merges"] = [" ".join(pair) for pair in fields["model"]["merges"]]
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(fields))
    texts = [text[start:] for start in range(len(text))]
    assert list(map(mapped(path), texts)) == list(map(reference(path), texts))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('{"pre_tokenizer"', '{"normalizer": {"type": "Lowercase"}, "pre_tokenizer"'),
        ('"type": "BPE"', '"type": "BPE", "unk_token": "a"'),
        ('"type": "BPE"', '"type": "BPE", "end_of_word_suffix": "b"'),
        ('"add_prefix_space": false', '"add_prefix_space": true'),
        ('"abcab"', '"ab cab"'),
        ("{1,3}", "+"),
    ],
)
def test_any_other_tokenizer_is_left_to_the_reference(tmp_path, old, new):
    fields = json.dumps(small_tokenizer())
    (path := tmp_path / "tokenizer.json").write_text(fields.replace(old, new))
    assert mapped(path) is None
    assert open_tokenizer(path)("Abc AB 12345") == reference(path)("Abc AB 12345")


def test_a_missing_or_damaged_tokenizer_is_named(tmp_path):
    with pytest.raises(CheckpointError, match=r"tokenizer\.json: No such file"):
        open_tokenizer(path := tmp_path / "tokenizer.json")
    path.write_text(json.dumps(small_tokenizer(merges=[["x", "y"]])))
    with pytest.raises(CheckpointError, match=r"not a tokenizer: .*`xy` out of vocabulary"):
        open_tokenizer(path)

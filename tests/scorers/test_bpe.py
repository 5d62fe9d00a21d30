"""The mapped tokenizer against the `tokenizers` package, which is its reference."""

import json
import random

import pytest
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


def random_text(rng):
    if rng.random() < 0.6:
        return "".join(rng.choices(rng.sample(TRICKY, 8), k=rng.randrange(12)))
    start = rng.randrange(rng.choice([0x80, 0x3000, 0x20000, 0x10FF80]))
    points = [p for p in range(start, start + 128) if not 0xD800 <= p < 0xE000]
    return "".join(rng.choices([*map(chr, points), *TRICKY], k=rng.randrange(40)))


def small_tokenizer(rng, **model):
    """Random merges over a few letters, so that they overlap, tie and repeat."""
    tokens = [letter for letter in sorted(ByteLevel.alphabet()) if letter != "c"]
    grown, merges = ["a", "b", "A", "Ġ"], []
    for _ in range(60):
        merges.append(pair := rng.choices(grown[:12], k=2))
        grown.append("".join(pair))
    vocab = {token: i for i, token in enumerate(dict.fromkeys([*tokens, *grown, "abcab"]))}
    split = {"type": "Split", "pattern": {"Regex": PIECES}, "behavior": "Isolated", "invert": False}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    steps = [split, level | {"use_regex": False}]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "vocab": vocab, "merges": merges} | model,
    }


def test_the_encoders_ids_are_the_references_on_random_and_hostile_unicode(encoder):
    path, rng = encoder / "tokenizer.json", random.Random(0)
    ours, theirs = mapped(path), reference(path)
    for text in [*(random_text(rng) for _ in range(10_000)), *(h * 2000 + "x" for h in HOSTILE)]:
        assert ours(text) == theirs(text), ascii(text)
    for unit in HOSTILE:  # a quadratic step would outlast the test's time limit
        assert ours(unit * (500_000 // len(unit.encode())))


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_are_taken_in_the_references_order(tmp_path, ignore_merges):
    rng = random.Random(ignore_merges)
    fields = small_tokenizer(rng, ignore_merges=ignore_merges)
    if ignore_merges:  # as older releases wrote them
        fields["model"]["merges"] = [" ".join(pair) for pair in fields["model"]["merges"]]
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(fields))
    ours, theirs = mapped(path), reference(path)
    for text in ["abcab", *("".join(rng.choices("aaabbbAc ", k=n % 30)) for n in range(3000))]:
        assert ours(text) == theirs(text), text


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
    fields = json.dumps(small_tokenizer(random.Random(0)))
    (path := tmp_path / "tokenizer.json").write_text(fields.replace(old, new))
    assert mapped(path) is None
    assert open_tokenizer(path)("Abc AB 12345") == reference(path)("Abc AB 12345")


def test_a_missing_or_damaged_tokenizer_is_named(tmp_path):
    with pytest.raises(CheckpointError, match=r"tokenizer\.json: No such file"):
        open_tokenizer(path := tmp_path / "tokenizer.json")
    path.write_text(json.dumps(small_tokenizer(random.Random(0), merges=[["x", "y"]])))
    with pytest.raises(CheckpointError, match=r"not a tokenizer: .*`xy` out of vocabulary"):
        open_tokenizer(path)

"""Text to token ids. A tokenizer that kernels/cpu/csrc/bpe.c can run opens as mapped tables.

The `tokenizers` package is the reference, and runs every other kind.
"""

import codecs
import os
from collections.abc import Callable, Collection
from functools import partial
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from ..kernels.weights import Bytes
from .checkpoint import CheckpointError, read_json, read_tokenizer
from .prepared import prepared

Encode = Callable[[str], list[int]]

_PREFIX, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PIECES = (
    f"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""The regular expression that splits text into pieces. csrc/pieces.h implements it."""
KINDS = (r"[\p{Lu}\p{Lt}]", r"\p{Ll}", r"[\p{Lm}\p{Lo}]", r"\p{M}", r"\p{N}", r"\s")
"""The kinds of character that the expression tells apart, numbered from 1."""
CODE_POINTS = 0x110000
PLANES = (0, 1, 2, 3, 14)  # the others are unassigned or private, and so of no kind
MOST_IDS, MOST_MERGES, MOST_BYTES = 1 << 21, 1 << 22, 1 << 11
UNSUPPORTED = np.empty(0, np.uint8)


class Split(msgspec.Struct):
    type: Literal["Split"]
    pattern: dict[str, str]
    behavior: Literal["Isolated"]
    invert: bool


class ByteLevel(msgspec.Struct):
    type: Literal["ByteLevel"]
    add_prefix_space: bool
    use_regex: bool = True


class Pipeline(msgspec.Struct):
    type: Literal["Sequence"]
    pretokenizers: tuple[Split, ByteLevel]


class BpeModel(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["BPE"]
    vocab: dict[str, int]
    merges: list[tuple[str, str] | str]
    ignore_merges: bool = False
    dropout: None = None
    unk_token: None = None
    continuing_subword_prefix: Literal[""] | None = None
    end_of_word_suffix: Literal[""] | None = None
    fuse_unk: bool = False
    byte_fallback: bool = False


class Supported(msgspec.Struct):
    """The shape of a tokenizer.json that the C tokenizer supports, if `runs` also holds."""

    pre_tokenizer: Pipeline
    model: BpeModel
    normalizer: None = None

    @property
    def runs(self) -> bool:
        (split, level), model = self.pre_tokenizer.pretokenizers, self.model
        ids, lengths = set(model.vocab.values()), set(map(len, model.vocab))
        return (
            split.pattern == {"Regex": PIECES}
            and not (split.invert or level.add_prefix_space or level.use_regex)
            and not model.byte_fallback
            and len(model.merges) < MOST_MERGES
            and 0 < len(ids) == len(model.vocab)
            and 0 <= min(ids) <= max(ids) < MOST_IDS
            and 0 < min(lengths) <= max(lengths) < MOST_BYTES
        )


def open_tokenizer(path: Path) -> Encode:
    """Opens a tokenizer that neither adds nor recognises special tokens in the user's text."""
    if encode := mapped(path):
        return encode
    reference = read_tokenizer(path, added_tokens=[], post_processor=None)
    return lambda text: reference.encode(text, add_special_tokens=False).ids


def mapped(path: Path) -> Encode | None:
    try:
        from ..kernels import _bpe
    except ImportError:  # there was no compiler
        return None
    package = find_spec("tokenizers")  # another release of it may know a later Unicode
    installed = package and package.origin and int(os.stat(package.origin).st_mtime)
    recipe = path, Path(_bpe.__file__), Path(__file__), installed
    tables = prepared("tokenizer", recipe, partial(_tables, path, _bpe.build))
    return partial(_bpe.encode, tables.data) if len(tables) else None


def _tables(path: Path, build: Callable[..., bytes]) -> Bytes:
    try:
        tokenizer = read_json(path, Supported)
        if not tokenizer.runs:
            return UNSUPPORTED
        model = tokenizer.model
        tokens, ids = _strings(model.vocab), np.fromiter(model.vocab.values(), np.uint32).tobytes()
        pairs = (m.partition(" ")[::2] if isinstance(m, str) else m for m in model.merges)
        halves = _strings(list(chain.from_iterable(pairs)))
        return np.frombuffer(build(_kinds(), tokens, ids, halves, model.ignore_merges), np.uint8)
    except (CheckpointError, ValueError):  # the reference runs it, or names the fault
        return UNSUPPORTED


def _strings(tokens: Collection[str]) -> tuple[bytes, bytes]:
    """The tokens' bytes end to end, and their lengths.

    A byte-level token writes each byte as a visible letter, which this undoes.
    """
    hidden = {*range(0x21), *range(0x7F, 0xA1), 0xAD}
    spare = count(0x100)
    letters = "".join(chr(next(spare) if byte in hidden else byte) for byte in range(256))
    spelt, _ = codecs.charmap_encode("".join(tokens), "strict", codecs.charmap_build(letters))
    return spelt, np.fromiter(map(len, tokens), np.uint32).tobytes()


def _kinds() -> bytes:
    """Each code point's kind, as the reference's own regular expressions see it."""
    from tokenizers import Regex, pre_tokenizers

    def runs(pattern: str, text: str) -> Any:
        split = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
        return split.pre_tokenize_str(text)

    points = np.arange(CODE_POINTS, dtype="<u4")
    points[0xD800:0xE000] = 0  # surrogates are not characters
    kinds = np.zeros(CODE_POINTS, np.uint8)
    for plane in (number << 16 for number in PLANES):
        text = points[plane : plane + (1 << 16)].tobytes().decode("utf-32-le")
        found = runs("|".join(f"{kind}+" for kind in KINDS), text)
        firsts = "".join(run[0] for run, _ in found)
        for number, kind in enumerate(KINDS, 1):
            for _, (index, _) in runs(kind, firsts):
                start, end = found[index][1]
                kinds[plane + start : plane + end] = number
    return kinds.tobytes()

"""What a trained classifier sees of a text, whether it is being trained or served."""

from pathlib import Path
from unicodedata import normalize

from ...kernels import ops
from ...kernels.ops import Tensor
from ...kernels.weights import Norm
from ..bpe import open_tokenizer
from ..checkpoint import CheckpointError
from ..encoders.modernbert import Config

CHARS_PER_TOKEN_AT_MOST = 16
NORM_EPS = 1e-5


class Reader:
    """Token ids for a text's head and tail, where a request usually says what it wants."""

    def __init__(self, encoder: Path, config: Config, max_tokens: int) -> None:
        self._encode = open_tokenizer(encoder / "tokenizer.json")
        if config.cls_token_id is None or config.sep_token_id is None:
            raise CheckpointError(f"{encoder}/config.json: cls_token_id or sep_token_id is missing")
        self._first, self._last = config.cls_token_id, config.sep_token_id
        self._max_tokens = max_tokens

    def __call__(self, text: str, max_tokens: int | None = None) -> list[int]:
        half = ((max_tokens or self._max_tokens) - 2) // 2
        reach = half * CHARS_PER_TOKEN_AT_MOST
        if len(text) > 2 * reach:
            text = f"{text[:reach]}\n{text[-reach:]}"
        ids = self._encode(normalize("NFC", text))
        if len(ids) > 2 * half:
            del ids[half:-half]
        return [self._first, *ids, self._last]


def features(state: Tensor) -> Tensor:
    """A layer's mean token and first token."""
    return ops.pool(ops.normalise(state, Norm.bare(state.width, NORM_EPS)))

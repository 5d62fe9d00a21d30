"""The DeBERTa-v3 encoder: post-norm layers with disentangled attention over relative positions."""

from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...kernels import ops
from ...kernels.ops import Activation, Tensor
from ...kernels.reference import layer_norm
from ...kernels.weights import Floats, Matrix, Norm, Relative, Traced, widen
from ..checkpoint import Checkpoint, CheckpointError, read_json
from .modernbert import Size


class Config(msgspec.Struct, frozen=True):
    model_type: str
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    layer_norm_eps: float = 1e-7
    hidden_act: str = "gelu"
    max_position_embeddings: Size = 512
    max_relative_positions: int = -1
    position_buckets: int = -1
    relative_attention: bool = False
    position_biased_input: bool = True
    share_att_key: bool = False
    norm_rel_ebd: str = "none"
    pos_att_type: list[str] | str | None = None
    type_vocab_size: int = 0
    conv_kernel_size: int = 0

    @classmethod
    def read(cls, path: Path) -> "Config":
        c = read_json(path, cls)
        terms = c.pos_att_type.split("|") if isinstance(c.pos_att_type, str) else c.pos_att_type
        supported = {
            "model_type": c.model_type == "deberta-v2",
            "hidden_act": c.hidden_act == "gelu",
            "num_attention_heads": c.hidden_size % c.num_attention_heads == 0,
            "relative_attention": c.relative_attention,
            "position_biased_input": not c.position_biased_input,
            "pos_att_type": {term.strip().lower() for term in terms or ()} == {"c2p", "p2c"},
            "type_vocab_size": not c.type_vocab_size,
            "conv_kernel_size": c.conv_kernel_size <= 0,
        }
        for field, fine in supported.items():
            if not fine:
                raise CheckpointError(f"{path}: {field} {getattr(c, field)!r} is not supported")
        return c

    @property
    def reach(self) -> int:
        """The relative distance that falls in the last bucket."""
        given = self.max_relative_positions
        return given if given > 0 else self.max_position_embeddings

    @property
    def span(self) -> int:
        """Half of the rows of the position table."""
        return self.position_buckets if self.position_buckets > 0 else self.reach

    def bucket(self, distance: NDArray[np.int64]) -> NDArray[np.int64]:
        """Near distances have a bucket each, and far ones share on a logarithmic scale."""
        if self.position_buckets > 0:
            near = self.position_buckets // 2
            far = np.maximum(np.abs(distance), near).astype(np.float32) / np.float32(near)
            steps = np.log(far) / np.log(np.float32((self.reach - 1) / near)) * np.float32(near - 1)
            shared = np.sign(distance) * (np.ceil(steps).astype(np.int64) + near)
            distance = np.where(np.abs(distance) <= near, distance, shared)
        return np.clip(distance + self.span, 0, 2 * self.span - 1)


class Deberta:
    def __init__(self, config: Config, weights: Checkpoint, prefix: str) -> None:
        self.config = config
        self._weights = weights
        self._prefix = prefix
        weights.refuse(f"{prefix}encoder.layer.{config.num_hidden_layers}.")
        name = f"{prefix}encoder.rel_embeddings.weight"
        self._positions = weights.floats(name, 2 * config.span, config.hidden_size)
        if "layer_norm" in config.norm_rel_ebd.lower():
            self._positions = layer_norm(self._positions, self._norm("encoder.LayerNorm"))

    def states(self) -> list[Tensor]:
        """The embeddings, then each layer's output. The last has only the picked rows."""
        c, name = self.config, f"{self._prefix}embeddings.word_embeddings.weight"
        table = self._weights.table(name, self._weights.shape(name)[0], c.hidden_size)
        states = [ops.normalise(ops.embed(table), self._norm("embeddings.LayerNorm"))]
        for layer in range(c.num_hidden_layers):
            last = layer == c.num_hidden_layers - 1
            states.append(self._layer(f"encoder.layer.{layer}", states[-1], last))
        return states

    def _layer(self, at: str, x: Tensor, last: bool) -> Tensor:
        c = self.config
        width, inner = c.hidden_size, c.intermediate_size
        q, k, v = (self._square(f"{at}.attention.self.{n}_proj") for n in ("query", "key", "value"))
        position_q = q if c.share_att_key else self._square(f"{at}.attention.self.pos_query_proj")
        position_k = k if c.share_att_key else self._square(f"{at}.attention.self.pos_key_proj")
        relative = Relative(self._project(position_k), self._project(position_q), c.bucket)

        mixed = ops.relative_attention(
            ops.linear(x, _stack(q, k, v)), c.num_attention_heads, relative
        )
        if last:
            x, mixed = ops.gather(x), ops.gather(mixed)
        x = ops.linear(mixed, self._square(f"{at}.attention.output.dense"), add=x)
        x = ops.normalise(x, self._norm(f"{at}.attention.output.LayerNorm"))
        up = self._matrix(f"{at}.intermediate.dense", inner, width)
        hidden = ops.linear(x, up, activation=Activation.GELU)
        x = ops.linear(hidden, self._matrix(f"{at}.output.dense", width, inner), add=x)
        return ops.normalise(x, self._norm(f"{at}.output.LayerNorm"))

    def _project(self, matrix: Matrix) -> Floats:
        projected: Floats = self._positions @ widen(matrix.read()).T
        return projected if matrix.bias is None else projected + matrix.bias

    def _norm(self, name: str) -> Norm:
        c = self.config
        return self._weights.norm(self._prefix + name, c.hidden_size, c.layer_norm_eps)

    def _square(self, name: str) -> Matrix:
        return self._matrix(name, self.config.hidden_size, self.config.hidden_size)

    def _matrix(self, name: str, outputs: int, inputs: int) -> Matrix:
        return self._weights.matrix(f"{self._prefix}{name}.", outputs, inputs)


def _stack(*parts: Matrix) -> Matrix:
    def read() -> NDArray[np.generic]:
        values = [part.read() for part in parts]
        alike = len({value.dtype for value in values}) == 1
        return np.concatenate(values if alike else list(map(widen, values)))

    bias = np.concatenate([part.bias for part in parts if part.bias is not None])
    stacked = Traced(read, Path(__file__), *(part.origin for part in parts))
    return Matrix((len(bias), parts[0].shape[1]), stacked, bias)

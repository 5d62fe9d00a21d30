"""Laya as ggmlc compiles it to GGUF, presented as the checkpoint that it was made from.

The compiler renames each tensor and folds most layer norms into the linear layer after them, so
those norms run bare. It records no sizes: they are read from the tensors' shapes, and the rotary
bases and the window from the tables that it bakes in.
"""

import math
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from ...kernels.ops import Graph
from ...kernels.weights import Floats, Stored, rotary_table, widen
from ...router.wire import Assignment
from ..checkpoint import Weights
from ..encoders.modernbert import Config
from ..gguf_file import GgufFile
from .gguf_tokenizer import rebuild_tokenizer
from .laya import ACTION_FEATURES, ACTION_WIDTH, Laya, LayaSettings, forward_from
from .laya_prompt import KINDS, Prompter, Vocabulary

ROTARY_TOLERANCE = 2e-3
BAKED_TABLES = ("cos_full", "sin_full", "cos_slide", "sin_slide", "slide_bias")


class Unfolded(Weights):
    """The file's tensors under the checkpoint's names. Each name and shape is checked at once."""

    def __init__(self, file: GgufFile, config: Config, head_layers: int) -> None:
        self._shapes: dict[str, tuple[int, ...]] = {}
        super().__init__(file.path, self._shapes)
        self._file = file
        self._parts: dict[str, list[str]] = {}
        """The file's tensors that sum to each. With none, it is a bare norm's gain or shift."""
        width, inner = config.hidden_size, config.intermediate_size

        self._map(
            "encoder.embeddings.tok_embeddings.weight", "tok_emb.weight", config.vocab_size, width
        )
        self._map("encoder.embeddings.norm.weight", "emb_norm_w", width)
        self._map("encoder.final_norm.weight", "final_norm_w", width)
        self._map("type_emb.weight", "type_emb.weight", len(KINDS), width)
        for layer in range(config.num_hidden_layers):
            at = f"encoder.layers.{layer}"
            self._bare(f"{at}.attn_norm", width)
            self._map(f"{at}.attn.Wqkv.weight", f"qkv.{layer}.weight", 3 * width, width)
            self._map(f"{at}.attn.Wo.weight", f"wo.{layer}.weight", width, width)
            self._bare(f"{at}.mlp_norm", width)
            self._map(f"{at}.mlp.Wi.weight", f"mlp_wi.{layer}.weight", 2 * inner, width)
            self._map(f"{at}.mlp.Wo.weight", f"mlp_wo.{layer}.weight", width, inner)
        for layer in range(head_layers):
            at = f"head.layers.{layer}"
            self._bare(f"{at}.norm1", width)
            self._linear(f"{at}.self_attn.in_proj_", f"head_qkv.{layer}", 3 * width, width)
            self._linear(f"{at}.self_attn.out_proj.", f"head_wo.{layer}", width, width)
            self._bare(f"{at}.norm2", width)
            self._linear(f"{at}.linear1.", f"head_fc1.{layer}", 4 * width, width)
            self._linear(f"{at}.linear2.", f"head_fc2.{layer}", width, 4 * width)
        self._bare("scorer.0", width)
        self._linear("scorer.1.", "scorer_fc1", width, width)
        # The scorer's norm leaves its shift apart, named for the count of linear layers before it.
        baked = f"linear_{4 * (config.num_hidden_layers + head_layers)}_baked_bias"
        self._map("scorer.1.bias", baked, width)
        self._linear("scorer.3.", "scorer_fc2", 1, width)
        self._linear("act_head.0.", "act_fc1", ACTION_WIDTH, width + ACTION_FEATURES)
        self._linear("act_head.2.", "act_fc2", 2, ACTION_WIDTH)

        known = {*BAKED_TABLES, *(part for parts in self._parts.values() for part in parts)}
        for name, shape in file.shapes.items():
            if name not in known and math.prod(shape) > 1:  # the graph's constants are scalars
                raise file.error(f"tensor {name} is not part of ggmlc's layout for Laya")

    def _map(self, name: str, part: str, *shape: int) -> None:
        _expect(self._file, part, shape)
        self._shapes[name] = shape
        self._parts.setdefault(name, []).append(part)

    def _linear(self, name: str, part: str, outputs: int, inputs: int) -> None:
        self._map(f"{name}weight", f"{part}.weight", outputs, inputs)
        self._map(f"{name}bias", f"{part}.bias", outputs)

    def _bare(self, name: str, width: int) -> None:
        self._shapes[f"{name}.weight"] = self._shapes[f"{name}.bias"] = (width,)

    def _read(self, name: str) -> Stored:
        shape = self._shapes[name]
        if name not in self._parts:
            return np.full(shape, name.endswith("weight"), np.float32)
        first, *rest = map(self._file.read, self._parts[name])
        return sum(map(widen, rest), first).reshape(shape)


def _shape_of(file: GgufFile, name: str) -> tuple[int, ...]:
    if name not in file.shapes:
        raise file.error(f"tensor {name} is missing")
    file.check_type(name)
    return file.shapes[name]


def _expect(file: GgufFile, name: str, shape: Iterable[int]) -> None:
    """The file cannot tell one row from a vector."""
    found, wanted = list(_shape_of(file, name)), list(shape)
    if wanted not in (found, [1, *found]):
        raise file.error(f"tensor {name} has shape {found}, not {wanted}")


def _layers(file: GgufFile, stem: str) -> int:
    return next(layer for layer in count() if f"{stem}.{layer}.weight" not in file.shapes)


def _rotary_base(file: GgufFile, kind: str, positions: int, head_width: int) -> float:
    """From the slowest angle at the last position. The whole table must then agree."""
    cos, sin = (_table(file, f"{part}_{kind}", positions, head_width) for part in ("cos", "sin"))
    frequency = math.atan2(sin[-1, -1], cos[-1, -1]) / (positions - 1)
    if 0 < frequency < 1:
        base = float(f"{frequency ** (-head_width / (head_width - 2)):.3g}")
        expected = np.tile(rotary_table(base, head_width, positions), 2)
        if np.abs(np.stack([cos, sin], axis=1) - expected).max() < ROTARY_TOLERANCE:
            return base
    raise file.error(f"tensors cos_{kind} and sin_{kind} are not a plain rotary table")


def _window(file: GgufFile, positions: int) -> int:
    seen = _table(file, "slide_bias", positions, positions) == 0
    window, places = int(seen[0].sum()) - 1, np.arange(positions)
    if window < 1 or (seen != (np.abs(places[:, None] - places) <= window)).any():
        raise file.error("tensor slide_bias is not a sliding window")
    return window


def _table(file: GgufFile, name: str, *shape: int) -> Floats:
    _expect(file, name, shape)
    return widen(file.read(name))


def _config(file: GgufFile, positions: int) -> Config:
    width, head_width = _shape_of(file, "emb_norm_w")[-1], _shape_of(file, "cos_full")[-1]
    if head_width < 4 or head_width % 2 or width % head_width:
        raise file.error(f"tensor cos_full has heads of {head_width}, which do not fit {width}")
    return Config(
        model_type="modernbert",
        vocab_size=_shape_of(file, "tok_emb.weight")[0],
        hidden_size=width,
        intermediate_size=_shape_of(file, "mlp_wo.0.weight")[-1],
        num_hidden_layers=_layers(file, "qkv"),
        num_attention_heads=width // head_width,
        local_attention=2 * _window(file, positions),
        global_rope_theta=_rotary_base(file, "full", positions, head_width),
        local_rope_theta=_rotary_base(file, "slide", positions, head_width),
    )


def _settings(file: GgufFile) -> LayaSettings:
    fields: dict[str, object] = {"head_layers": _layers(file, "head_qkv")}
    try:
        for key in ("max_len", "head_max_len"):
            fields[key] = file.field(f"laya.{key}", int)
        for key in ("temperature", "temperature_by_options"):
            fields[key] = msgspec.json.decode(file.field(f"laya.{key}", str))
        return msgspec.convert(fields, LayaSettings)
    except msgspec.MsgspecError as error:
        raise file.error(f"its laya.* settings are damaged: {error}") from None


def load(assignment: Assignment) -> tuple[Laya, Graph]:
    file = GgufFile(Path(assignment.folder))
    if (architecture := file.field("general.architecture", str)) != "ggmlc":
        raise file.error(f"the architecture {architecture} is not supported; only ggmlc's Laya is")
    settings = _settings(file)
    config = _config(file, settings.max_len + 1)
    weights = Unfolded(file, config, settings.head_layers)

    roles = [file.field(f"laya.{role}_token_id", int) for role in ("cls", "sep", "mask")]
    tokenizer = rebuild_tokenizer(file, config.vocab_size, roles)
    prompter = Prompter(Vocabulary(tokenizer, *roles), settings.max_len, settings.head_max_len)
    graph, action = forward_from(weights, config, settings)
    return Laya(settings, prompter, action, assignment.allow_truncation), graph

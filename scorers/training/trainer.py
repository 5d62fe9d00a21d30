"""Trains a classifier on a user's examples.

It tries a head on several layers of the encoder, under each of the shipped adapters, and keeps the
one with the best held-out log loss. `intents` brings out the action that a request asks for,
whatever its subject, and `described` the subject too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from safetensors.numpy import save

from ...config import FOLDER
from ...kernels.ops import Graph, Tokens
from ...kernels.weights import Floats
from ...router.wire import encode
from ...router.wire.stored import MANIFEST_VERSION, Manifest
from ...router.wire.trainer import StageProgress, Trained, TrainRequest
from ..checkpoint import Checkpoint
from ..devices import open_cpu
from ..encoders.modernbert import Config, ModernBert
from ..families.classifier import adapt
from ..families.features import Reader, features
from ..families.options import ChoiceOption
from ..worker import token_batches
from .calibration import Labels, probabilities
from .kernel import Fit, evenly, fit

MAX_TOKENS = 128
LAYERS = {"intents": (8,), "described": (6, 9, 10, 12)}
"""The layers tried under each adapter. With more of them, the choice would follow the noise."""
STRENGTHS = (0.1, 0.3, 1.0)
TRIAL_ROWS, TRIAL_TOKENS, TRIAL_ROWS_A_CLASS = 800, 16_000, 4
"""Limits on the sample that layers and precisions are tried on. The last one takes priority."""
LAYER_COST = 0.002
"""In log loss: a deeper head must be better by this much a layer to be worth its time."""


class Readout(NamedTuple):
    """Where in the encoder a head reads."""

    adapter: str
    layers: int


class Trainer:
    def __init__(self, request: TrainRequest, report: Callable[[StageProgress], None]) -> None:
        self._request, self._report = request, report
        encoder = Path(request.encoder_folder)
        self._config = Config.read(encoder / "config.json")
        self._weights = Checkpoint(encoder / "model.safetensors")
        self._adapters = {name: Checkpoint(FOLDER / f"{name}.safetensors") for name in LAYERS}
        read = Reader(encoder, self._config, MAX_TOKENS)
        self._sequences = [Tokens(read(text)) for text in request.texts]
        self._labels = np.array(request.labels)

        # A class's name and description count as one more example.
        options = [
            ChoiceOption(name, request.descriptions.get(name, "")) for name in request.classes
        ]
        self._hints = [Tokens(read(text)) for option in options for text in option.phrasings()]

    def train(self) -> Trained:
        rows, classes = self._trial_rows(), len(self._request.classes)
        examples: dict[Readout, Floats] = {}
        hints: dict[Readout, Floats] = {}
        for adapter, layers in LAYERS.items():
            found = self._extract([*self._sequences_at(rows), *self._hints], adapter, layers)
            for at, x in found.items():
                examples[at] = x[: len(rows)]
                hints[at] = x[len(rows) :].reshape(classes, -1, x.shape[1]).mean(1)

        def fitted(at: Readout, x: Floats, labels: Labels, strengths: Sequence[float]) -> Fit:
            return fit(np.vstack([x, hints[at]]), np.r_[labels, :classes], len(x), strengths)

        def cost(at: Readout) -> float:
            trial = fitted(at, examples[at], self._labels[rows], STRENGTHS[:1])
            return trial.loss + LAYER_COST * at.layers

        at = min(examples, key=cost)
        x = np.empty((len(self._labels), examples[at].shape[1]), np.float32)
        x[rows] = examples[at]
        if len(rest := np.setdiff1d(np.arange(len(x)), rows)):
            x[rest] = self._extract(self._sequences_at(rest), at.adapter, [at.layers])[at]
        best = fitted(at, x, self._labels, STRENGTHS)

        files = self._files(at, best, self._int8_passes(at, best, x, rows))
        held_out, likeness = probabilities(best.held_out).round(6), best.likeness.round(4)
        return Trained(
            files, at.layers, best.strength, held_out.tolist(), likeness.tolist(), at.adapter
        )

    def _trial_rows(self) -> Labels:
        mean_tokens = np.mean([len(sequence.ids) for sequence in self._sequences])
        most = min(TRIAL_ROWS, int(TRIAL_TOKENS / mean_tokens))
        return evenly(self._labels, max(most, TRIAL_ROWS_A_CLASS * len(self._request.classes)))

    def _sequences_at(self, rows: Labels) -> list[Tokens]:
        return [self._sequences[row] for row in rows]

    def _extract(
        self, texts: Sequence[Tokens], adapter: str, layers: Sequence[int], precision: str = "fp32"
    ) -> dict[Readout, Floats]:
        adapted = partial(adapt, self._adapters[adapter])
        states = ModernBert(self._config, self._weights, adapter=adapted).states(max(layers))
        graph = Graph({str(n): features(states[n]) for n in layers})
        program = open_cpu(precision, self._request.threads).compile(graph)
        width = 2 * self._config.hidden_size
        found = {n: np.empty((len(texts), width), np.float32) for n in layers}
        stage = f"encoding ({max(layers)} layers for {adapter}, {precision})"
        done = 0
        for batch in token_batches(texts):
            for name, values in program(batch).items():
                found[int(name)][done : done + len(batch)] = values
            done += len(batch)
            self._report(StageProgress(stage, done, len(texts)))
        return {Readout(adapter, n): x for n, x in found.items()}

    def _int8_passes(self, at: Readout, best: Fit, x: Floats, rows: Labels) -> bool:
        """Whether int8 costs at most half a point of held-out accuracy.

        That is taken as the mean probability of the right class: among a hundred examples, a
        count would turn on one toss-up.
        """
        rough = self._extract(self._sequences_at(rows), at.adapter, [at.layers], "int8")[at]
        exact, head = best.held_out[rows], best.head
        moved = exact + (head.compare(rough)[0] - head.compare(x[rows])[0]) * head.scale
        right = [
            probabilities(z)[range(len(rows)), self._labels[rows]].mean() for z in (exact, moved)
        ]
        return bool(right[1] >= right[0] - 0.005)

    def _files(self, at: Readout, best: Fit, int8: bool) -> dict[str, bytes]:
        request = self._request
        tensors, adapter = best.head.tensors(), self._adapters[at.adapter]
        used = tuple(f"layers.{layer}." for layer in range(at.layers))
        for name in adapter:  # a copy, so that the folder outlives upgrades
            if name.startswith(used):
                tensors[name] = adapter.floats(name, *adapter.shape(name)).astype("f2")
        manifest = Manifest(
            MANIFEST_VERSION, request.classes, request.encoder, at.layers, MAX_TOKENS, int8
        )
        written = msgspec.json.format(encode(manifest)) + b"\n"
        return {"classifier.safetensors": save(tensors), "classifier.json": written}

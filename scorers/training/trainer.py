"""The trainer process: it reads a TrainRequest, and writes its progress and then the result.

It tries a head on several layers of the encoder, under each of the shipped adapters, and keeps the
one with the best held-out log loss. `intents` brings out the action that a request asks for,
whatever its subject, and `described` the subject too.
"""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from safetensors.numpy import save

from ...config import FOLDER
from ...kernels.ops import Graph, Tokens
from ...kernels.weights import Floats
from ...router.wire import Failed, Manifest, Step, Trained, TrainerMessage, TrainRequest, encode
from ...router.wire.stored import MANIFEST_VERSION
from ..checkpoint import Checkpoint, CheckpointError
from ..devices import open_cpu
from ..encoders.modernbert import Config, ModernBert
from ..errors import DeviceError
from ..families.classifier import adapt
from ..families.features import Reader, features
from ..families.options import Option
from ..worker import token_batches
from .kernel import Fit, evenly, fit
from .ridge import Labels, probabilities

MAX_TOKENS = 128
LAYERS = {"intents": (8,), "described": (6, 9, 10, 12)}
"""Those that are tried under each adapter. A choice among close rivals would follow the noise."""
STRENGTHS = (0.1, 0.3, 1.0)
TRIAL_ROWS, TRIAL_TOKENS, TRIAL_ROWS_A_CLASS = 800, 16_000, 4
"""Layers and precisions are tried on a sample: within the first two, if that leaves the third."""
LAYER_COST = 0.002
"""In log loss: a deeper head must be better by this much a layer to be worth its time."""


class Tap(NamedTuple):
    """Where in the encoder a head reads."""

    adapter: str
    layers: int


class Trainer:
    def __init__(self, lesson: TrainRequest) -> None:
        self._lesson = lesson
        encoder = Path(lesson.encoder_folder)
        self._config = Config.read(encoder / "config.json")
        self._weights = Checkpoint(encoder / "model.safetensors")
        self._adapters = {name: Checkpoint(FOLDER / f"{name}.safetensors") for name in LAYERS}
        read = Reader(encoder, self._config, MAX_TOKENS)
        self._sequences = [Tokens(read(text)) for text in lesson.texts]
        self._labels = np.array(lesson.labels)

        # A class's name and description count as one more example.
        options = [Option(name, lesson.descriptions.get(name, "")) for name in lesson.classes]
        self._hints = [Tokens(read(text)) for option in options for text in option.phrasings()]

    def train(self) -> Trained:
        rows, classes = self._trial_rows(), len(self._lesson.classes)
        examples: dict[Tap, Floats] = {}
        hints: dict[Tap, Floats] = {}
        for adapter, layers in LAYERS.items():
            found = self._extract([*self._at(rows), *self._hints], adapter, layers)
            for tap, x in found.items():
                examples[tap] = x[: len(rows)]
                hints[tap] = x[len(rows) :].reshape(classes, -1, x.shape[1]).mean(1)

        def fitted(tap: Tap, x: Floats, labels: Labels, strengths: Sequence[float]) -> Fit:
            return fit(np.vstack([x, hints[tap]]), np.r_[labels, :classes], len(x), strengths)

        def cost(tap: Tap) -> float:
            trial = fitted(tap, examples[tap], self._labels[rows], STRENGTHS[:1])
            return trial.loss + LAYER_COST * tap.layers

        tap = min(examples, key=cost)
        x = np.empty((len(self._labels), examples[tap].shape[1]), np.float32)
        x[rows] = examples[tap]
        if len(rest := np.setdiff1d(np.arange(len(x)), rows)):
            x[rest] = self._extract(self._at(rest), tap.adapter, [tap.layers])[tap]
        best = fitted(tap, x, self._labels, STRENGTHS)

        self._save(tap, best, self._int8_passes(tap, best, x, rows))
        held_out, likeness = probabilities(best.held_out).round(6), best.likeness.round(4)
        return Trained(
            True, tap.layers, best.strength, held_out.tolist(), likeness.tolist(), tap.adapter
        )

    def _trial_rows(self) -> Labels:
        mean_tokens = np.mean([len(sequence.ids) for sequence in self._sequences])
        most = min(TRIAL_ROWS, int(TRIAL_TOKENS / mean_tokens))
        return evenly(self._labels, max(most, TRIAL_ROWS_A_CLASS * len(self._lesson.classes)))

    def _at(self, rows: Labels) -> list[Tokens]:
        return [self._sequences[row] for row in rows]

    def _extract(
        self, texts: Sequence[Tokens], adapter: str, layers: Sequence[int], precision: str = "fp32"
    ) -> dict[Tap, Floats]:
        adapted = partial(adapt, self._adapters[adapter])
        states = ModernBert(self._config, self._weights, adapter=adapted).states(max(layers))
        graph = Graph({str(n): features(states[n]) for n in layers})
        program = open_cpu(precision, self._lesson.threads).compile(graph)
        width = 2 * self._config.hidden_size
        found = {n: np.empty((len(texts), width), np.float32) for n in layers}
        stage = f"encoding ({max(layers)} layers for {adapter}, {precision})"
        done = 0
        for batch in token_batches(texts):
            for name, values in program(batch).items():
                found[int(name)][done : done + len(batch)] = values
            done += len(batch)
            report(Step(stage, done, len(texts)))
        return {Tap(adapter, n): x for n, x in found.items()}

    def _int8_passes(self, tap: Tap, best: Fit, x: Floats, rows: Labels) -> bool:
        """Whether int8 costs at most half a point of held-out accuracy.

        That is taken as the mean probability of the right class: among a hundred examples, a
        count would turn on one toss-up.
        """
        rough = self._extract(self._at(rows), tap.adapter, [tap.layers], "int8")[tap]
        exact, head = best.held_out[rows], best.head
        moved = exact + (head.compare(rough)[0] - head.compare(x[rows])[0]) * head.scale
        right = [
            probabilities(z)[range(len(rows)), self._labels[rows]].mean() for z in (exact, moved)
        ]
        return bool(right[1] >= right[0] - 0.005)

    def _save(self, tap: Tap, best: Fit, int8: bool) -> None:
        lesson, out = self._lesson, Path(self._lesson.out)
        tensors, adapter = best.head.tensors(), self._adapters[tap.adapter]
        used = tuple(f"layers.{layer}." for layer in range(tap.layers))
        for name in adapter:  # a copy, so that the folder outlives upgrades
            if name.startswith(used):
                tensors[name] = adapter.floats(name, *adapter.shape(name)).astype("f2")
        (out / "classifier.safetensors").write_bytes(save(tensors))
        manifest = Manifest(
            MANIFEST_VERSION, lesson.classes, lesson.encoder, tap.layers, MAX_TOKENS, int8
        )
        (out / "classifier.json").write_bytes(msgspec.json.format(encode(manifest)) + b"\n")


def report(message: TrainerMessage) -> None:
    sys.stdout.buffer.write(encode(message))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        report(Trainer(msgspec.json.decode(sys.stdin.buffer.read(), type=TrainRequest)).train())
    except (CheckpointError, DeviceError, OSError) as error:
        report(Failed(str(error)))

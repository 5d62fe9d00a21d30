"""Trains a model that predicts each target's score on a request.

It is kernel ridge regression through a bounded number of landmarks (Nystrom's method), so time is
linear in the rows. The layers are fixed, since a choice among them would mostly follow the noise.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from ...kernels.ops import Tokens
from ...kernels.weights import Floats, Stored
from ...router.wire.trainer import StageProgress, Trained, TrainOutcomesRequest
from ..checkpoint import Checkpoint
from ..devices import open_cpu
from ..encoders.modernbert import Config, ModernBert
from ..families.features import Reader
from ..families.outcomes import Landmarks, describe, taps, unit
from ..worker import token_batches
from .calibration import Doubles
from .regression import Heads, fit

MOST_LANDMARKS = 256
"""Every decision reads them all. As centres of clusters, they do as well as four times as many."""
CLUSTERING_ROUNDS = 3
LENGTH_EMPHASIS = 0.02
"""The length's variance, as a share of that of all the other features together."""


def train(request: TrainOutcomesRequest, report: Callable[[StageProgress], None]) -> Trained:
    landmarks, heads = learn(_describe_all(request, report), np.array(request.scores, np.float64))
    tensors: dict[str, Stored] = {
        "landmarks.mean": landmarks.mean,
        "landmarks.scale": landmarks.scale,
        "landmarks.points": landmarks.points.astype(np.float16),
        "head.weight": np.ascontiguousarray(heads.weight, np.float32),
        "head.bias": heads.bias.astype(np.float32),
    }
    held_out = heads.held_out.clip(0, 1).round(4).tolist()
    return Trained(
        {"outcomes.safetensors": save(tensors)}, request.layers, heads.strength, held_out
    )


def learn(descriptions: Floats, scores: Doubles) -> tuple[Landmarks, Heads]:
    """Fits heads that weigh a text's likeness to each landmark."""
    landmarks = _landmarks(descriptions)
    variances, axes = np.linalg.eigh(landmarks.likeness(landmarks.points).astype(np.float64))
    real = variances > 1e-3  # the rest are rounding, between landmarks that are almost the same
    whiten = axes[:, real] / np.sqrt(variances[real])
    heads = fit(landmarks.likeness(landmarks.directions(descriptions)) @ whiten, scores)
    return landmarks, heads._replace(weight=heads.weight @ whiten.T)


def _landmarks(descriptions: Floats) -> Landmarks:
    width = descriptions.shape[1]
    emphasis = np.array([1 / (width - 1)] * (width - 1) + [LENGTH_EMPHASIS], np.float32)
    scale = np.sqrt(emphasis) / (descriptions.std(0) + 1e-3)
    frame = Landmarks(descriptions.mean(0), scale, descriptions[:0])
    as_stored = _centres(frame.directions(descriptions)).astype(np.float16)
    return frame._replace(points=as_stored.astype(np.float32))


def _centres(directions: Floats) -> Floats:
    """Runs k-means on the unit sphere. It sees no score, so held-out predictions stay held out."""
    count = len(directions)
    evenly = np.linspace(0, count - 1, min(count, MOST_LANDMARKS)).round().astype(int)
    centres: Floats = directions[evenly]
    for _ in range(CLUSTERING_ROUNDS):
        sums = 1e-3 * centres  # so that one with no texts stays where it is
        np.add.at(sums, (directions @ centres.T).argmax(1), directions)
        centres = unit(sums)
    return centres


def _describe_all(request: TrainOutcomesRequest, report: Callable[[StageProgress], None]) -> Floats:
    """Encodes the texts in the precision that serving will use."""
    encoder, texts = Path(request.encoder_folder), request.texts
    config = Config.read(encoder / "config.json")
    read = Reader(encoder, config, request.max_tokens)
    states = ModernBert(config, Checkpoint(encoder / "model.safetensors")).states(request.layers)
    program = open_cpu("auto", request.threads, int8_passes=True).compile(taps(states))
    parts, done = [], 0
    for batch in token_batches([Tokens(read(text)) for text in texts]):
        parts.append(describe(program(batch), texts[done : done + len(batch)]))
        done += len(batch)
        report(StageProgress("encoding", done, len(texts)))
    return np.vstack(parts)

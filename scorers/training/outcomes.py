"""The trainer process for outcomes: an TrainOutcomesRequest in; progress, then the result, out.

It is kernel ridge regression through a bounded number of landmarks (Nystrom's method), so time is
linear in the rows. The layers are fixed, since a choice among them would mostly follow the noise.
"""

import sys
from pathlib import Path

import msgspec
import numpy as np
from safetensors.numpy import save

from ...kernels.ops import Tokens
from ...kernels.weights import Floats, Stored
from ...router.wire import encode
from ...router.wire.trainer import Failed, Step, Trained, TrainerMessage, TrainOutcomesRequest
from ..checkpoint import Checkpoint, CheckpointError
from ..devices import open_cpu
from ..encoders.modernbert import Config, ModernBert
from ..errors import DeviceError
from ..families.features import Reader
from ..families.outcomes import Landmarks, describe, taps, unit
from ..worker import token_batches
from .regression import Doubles, Heads, fit

MOST_LANDMARKS = 256
"""Every decision reads them all. As centres of clusters, they do as well as four times as many."""
CLUSTERING_ROUNDS = 3
LENGTH_EMPHASIS = 0.02
"""The length's variance, as a share of that of all the other features together."""


def train(lesson: TrainOutcomesRequest) -> Trained:
    landmarks, heads = learn(_describe_all(lesson), np.array(lesson.scores, np.float64))
    tensors: dict[str, Stored] = {
        "landmarks.mean": landmarks.mean,
        "landmarks.scale": landmarks.scale,
        "landmarks.points": landmarks.points.astype(np.float16),
        "head.weight": np.ascontiguousarray(heads.weight, np.float32),
        "head.bias": heads.bias.astype(np.float32),
    }
    Path(lesson.out, "outcomes.safetensors").write_bytes(save(tensors))
    held_out = heads.held_out.clip(0, 1).round(4).tolist()
    return Trained(False, lesson.layers, heads.strength, held_out)


def learn(descriptions: Floats, scores: Doubles) -> tuple[Landmarks, Heads]:
    """The heads weigh a text's likeness to each landmark."""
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
    """By k-means on the unit sphere. It sees no score, so held-out predictions stay held out."""
    count = len(directions)
    evenly = np.linspace(0, count - 1, min(count, MOST_LANDMARKS)).round().astype(int)
    centres: Floats = directions[evenly]
    for _ in range(CLUSTERING_ROUNDS):
        sums = 1e-3 * centres  # so that one with no texts stays where it is
        np.add.at(sums, (directions @ centres.T).argmax(1), directions)
        centres = unit(sums)
    return centres


def _describe_all(lesson: TrainOutcomesRequest) -> Floats:
    """In the precision that serving will use."""
    encoder, texts = Path(lesson.encoder_folder), lesson.texts
    config = Config.read(encoder / "config.json")
    read = Reader(encoder, config, lesson.max_tokens)
    states = ModernBert(config, Checkpoint(encoder / "model.safetensors")).states(lesson.layers)
    program = open_cpu("auto", lesson.threads, int8_passes=True).compile(taps(states))
    parts, done = [], 0
    for batch in token_batches([Tokens(read(text)) for text in texts]):
        parts.append(describe(program(batch), texts[done : done + len(batch)]))
        done += len(batch)
        _report(Step("encoding", done, len(texts)))
    return np.vstack(parts)


def _report(message: TrainerMessage) -> None:
    print(encode(message).decode(), end="", flush=True)


if __name__ == "__main__":
    try:
        _report(train(msgspec.json.decode(sys.stdin.buffer.read(), type=TrainOutcomesRequest)))
    except (CheckpointError, DeviceError, OSError) as error:
        _report(Failed(str(error)))

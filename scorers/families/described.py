"""Any choice, answered from its options' names, descriptions and examples, with no training.

The encoder runs whole, under an adapter that draws a request towards the description of what it
asks for. Each option is encoded once, by itself, and becomes an anchor. So a decision is one pass
over the request, however many options there are and in whatever order.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...config import FOLDER
from ...kernels.ops import Graph, Tensor, Tokens
from ...kernels.weights import Floats
from ...router.cache import Cache, digest
from ...router.wire import MIN_LIKENESS, Question, RequestError, encode
from ..checkpoint import Checkpoint
from .anchors import RANKS, Anchors, directions, kernel, unit
from .contract import Outputs, Prelude, Verdict, Work
from .features import Reader, features
from .options import ChoiceOption, options_of

ADAPTER = FOLDER / "described.safetensors"
ENCODER = "granite-embedding-97m"
"""The one that the adapter fits."""

STRENGTH = 1.5
EXAMPLE_WEIGHT = 0.5
"""In an option's anchor, where its name and description weigh 1."""
EXAMPLE_HANDICAP = 0.3
"""Any request is nearer to requests than to descriptions. Scores that rest wholly on examples lose
this share, or an option that has them would take the requests of one that has none."""
NEARNESS_TO_A_SCORE = 3.0
"""Nearness varies about this many times as much as a score does."""
BROAD_CLASSES = 6
"""Up to about this many described classes are taken to be broad ones, such as "billing". Their
requests lie further from them than those of "invoice_overdue" do, so they are given more room."""
MOST_OPTIONS = 1024
"""Different ones, among all of a request's questions."""
CACHED_OPTIONS, CACHED_CHOICES = 4096, 64


class OptionVectors(NamedTuple):
    """Where an option lies, as unit vectors from the centre and from the origin."""

    anchor: Floats
    mean: Floats


@dataclass(frozen=True)
class Calibration:
    """Fitted beside the adapter, on subjects that the adapter never saw."""

    centre: Floats
    log_scale: Floats
    """This and `shift` are weights on a choice's `traits`."""
    shift: Floats
    usual: Floats

    @classmethod
    def read(cls, file: Checkpoint) -> "Calibration":
        names = "centre", "log_scale", "shift", "usual"
        return cls(*(file.floats(name, *file.shape(name)) for name in names))

    def point(self, option: ChoiceOption, encoded: Floats) -> OptionVectors:
        """From the features of the option's texts."""
        phrasings, examples = np.split(encoded, [len(encoded) - len(option.examples)])
        parts = np.vstack([phrasings.mean(0), examples])
        weights = np.array([1, *[EXAMPLE_WEIGHT] * len(examples)], np.float32)
        return OptionVectors(unit(weights @ directions(parts, self.centre)), unit(weights @ parts))

    def anchors(self, options: Sequence[ChoiceOption], points: Sequence[OptionVectors]) -> Anchors:
        """Regression, not the nearest anchor, so that options alike are told by how they differ."""
        anchors, means = np.stack([p.anchor for p in points]), np.stack([p.mean for p in points])
        weight = np.linalg.inv(kernel(anchors @ anchors.T) + STRENGTH * np.eye(len(options)))
        weight *= [1 - EXAMPLE_HANDICAP * option.share_of_examples for option in options]
        scale = math.exp(traits(options) @ self.log_scale)
        usual = self.usual + traits(options) @ self.shift
        return Anchors(self.centre, anchors, means, weight.astype(np.float32), scale, usual)


def traits(options: Sequence[ChoiceOption]) -> Floats:
    """What sways the size of a choice's scores, and how far they can be trusted."""
    described = np.mean([bool(option.description) for option in options])
    exemplified = np.mean([option.share_of_examples for option in options])
    breadth = (1 + described) / 2 * min(1, BROAD_CLASSES / len(options))
    return np.array([1, math.log(len(options)), described, exemplified, breadth], np.float32)


class OptionSet:
    """A set of options, ready to judge requests. It holds them sorted, so their order is lost."""

    def __init__(self, options: Sequence[ChoiceOption], anchors: Anchors) -> None:
        self._anchors = anchors
        self.places = {option.name: place for place, option in enumerate(options)}
        self._rest = [place for place, option in enumerate(options) if option.takes_the_rest]

    def judge(self, features: Floats) -> Verdict:
        if not self._rest:
            return self._anchors.judge(features)
        # "Anything else" is the best option just when the request is like no other.
        scores, near = self._anchors.compare(features)
        shortfall = np.interp(MIN_LIKENESS, RANKS, self._anchors.usual) - near
        rest = scores.max() + shortfall / NEARNESS_TO_A_SCORE
        scores[self._rest] = np.maximum(scores[self._rest], rest)
        return Verdict((scores * self._anchors.scale).tolist())


class Described:
    """It reads nothing and costs nothing until it is first asked."""

    def __init__(self, read: Reader, last_state: Callable[[Checkpoint], Tensor]) -> None:
        self._read, self._last_state = read, last_state
        self._points: Cache[OptionVectors] = Cache(CACHED_OPTIONS)
        self._choices: Cache[OptionSet] = Cache(CACHED_CHOICES)

    def graph(self) -> Graph:
        return Graph({"features": features(self._last_state(Checkpoint(ADAPTER)))})

    def with_choices(
        self, questions: Sequence[Question], then: Callable[[list[OptionSet]], Work | Prelude]
    ) -> Work | Prelude:
        """What `then` makes of the questions' choices, once any new options have been encoded."""
        keys = [_key(q.labels, q.descriptions, q.examples) for q in questions]
        choices = {key: choice for key in keys if (choice := self._choices.get(key))}
        pairs = zip(keys, questions, strict=True)
        wanted = {key: sorted(options_of(q)) for key, q in pairs if key not in choices}
        if not wanted:
            return then([choices[key] for key in keys])

        options = sorted({option for own in wanted.values() for option in own})
        if len(options) > MOST_OPTIONS:
            problem = f"{len(options):,} different options are over the limit of {MOST_OPTIONS:,}"
            raise RequestError("too_large", f"questions: {problem}; ask fewer at a time")
        points = {o: point for o in options if (point := self._points.get(_key(o)))}
        new = [option for option in options if option not in points]

        def arrange(outputs: Sequence[Outputs]) -> Work | Prelude:
            rows = (output["features"][0] for output in outputs)
            for option in new:
                encoded = np.stack([next(rows) for _ in option.texts()])
                points[option] = self._calibration.point(option, encoded)
                self._points.put(_key(option), points[option])
            for key, own in wanted.items():
                anchors = self._calibration.anchors(own, [points[o] for o in own])
                choices[key] = OptionSet(own, anchors)
                self._choices.put(key, choices[key])
            return then([choices[key] for key in keys])

        texts = [text for option in new for text in option.texts()]
        return Prelude([Tokens(self._read(text)) for text in texts], arrange, self.graph)

    @cached_property
    def _calibration(self) -> Calibration:
        return Calibration.read(Checkpoint(ADAPTER))


def _key(*parts: object) -> bytes:
    return digest(encode(parts).decode())

"""The NPU stub. It has no kernels: an add-on runs the encoder's layers, and numpy the rest."""

from collections.abc import Callable
from importlib.metadata import entry_points
from itertools import pairwise
from typing import Protocol

from ..kernels.ops import Graph, Program, Tensor, Tokens, schedule
from ..kernels.reference import Interpreter, one_by_one
from ..kernels.weights import Floats
from .errors import Declined, DeviceError

GROUP = "turnout.npu"

Layers = Callable[[Tokens, Floats], Floats | None]


class AddOn(Protocol):
    def __call__(self, start: Tensor, end: Tensor, /) -> Layers:
        """Compile the ops that lead from `start` to `end`. The result returns None when busy."""


class Npu:
    precision = "fp32"

    def __init__(self) -> None:
        found = sorted(entry_points(group=GROUP), key=lambda entry: entry.name)
        if not found:
            raise DeviceError(
                "the NPU scorer is a stub with no kernels of its own. Install an add-on package "
                f'with a "{GROUP}" entry point (docs/reference/scorers.md), or use --scorers cpu.'
            )
        self.kernels = found[0].name
        self._add_on: AddOn = found[0].load()

    def compile(self, graph: Graph) -> Program:
        """The add-on gets the layers in one span, unless a head reads between them."""
        start, *between, end = graph.states
        heads = schedule(graph.outputs.values(), given=graph.states)
        read = {source for tensor in heads for source in tensor.sources()}
        cuts = [start, *(state for state in between if state in read), end]
        spans = [self._add_on(first, last) for first, last in pairwise(cuts)]
        before, after = Interpreter([start]), Interpreter(graph.outputs.values(), given=cuts)

        def evaluate(tokens: Tokens) -> list[Floats]:
            states = before(tokens)
            for layers in spans:
                if (hidden := layers(tokens, states[-1])) is None:
                    raise Declined
                states.append(hidden)
            return after(tokens, *states)

        return one_by_one(graph, evaluate)

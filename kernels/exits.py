"""Early exits for a backend that has none: run the whole graph, then take the first sure answer.

This is the numpy reference for `leave` in the C kernels.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from .ops import Backend, Graph, Program, Tokens
from .weights import Floats


def compile_with_exits(backend: Backend, graph: Graph) -> Program:
    """Compiles a graph so that its exits apply, on any backend.

    A sequence that exits early yields only logits, so a graph with other outputs runs every layer.
    """
    if not graph.exits or (getattr(backend, "takes_exits", False) and len(graph.outputs) == 1):
        return backend.compile(graph)
    early = {f"exit {number}": way.logits for number, way in enumerate(graph.exits)}
    rules = [(name, way.classes, way.margin) for name, way in zip(early, graph.exits, strict=True)]
    whole = backend.compile(Graph({**graph.outputs, **early}, graph.states))
    names = list(graph.outputs)

    def program(batch: Sequence[Tokens]) -> Mapping[str, Floats]:
        outputs = whole(batch)
        hasty = np.array([not sequence.thorough for sequence in batch])
        logits = outputs["logits"].copy()
        for name, classes, margin in reversed(rules):
            second, best = np.sort(outputs[name][:, :classes])[:, -2:].T
            sure = hasty & (best - second >= np.float32(margin))
            logits[sure, : outputs[name].shape[1]] = outputs[name][sure]
        return {name: outputs[name] for name in names} | {"logits": logits}

    return program

"""Early exits: the C kernels, which drop sequences mid-pass, against their plain twin."""

import numpy as np
import pytest

from turnout.kernels import _native, ops
from turnout.kernels.cpu.native import Native
from turnout.kernels.exits import compile_with_exits
from turnout.kernels.ops import Exit, Graph, Tokens
from turnout.kernels.reference import Reference
from turnout.kernels.weights import Matrix


def layered(rng, margins):
    """A graph whose last logit says which head answered."""

    def weight(outputs, inputs):
        return rng.standard_normal((outputs, inputs), np.float32) / inputs**0.5

    x, heads = ops.embed(weight(50, 32) * 8), []
    for depth in range(len(margins) + 1):
        mixed = ops.attention(ops.linear(x, Matrix.of(weight(96, 32))), 2, rotary_base=100.0)
        x = ops.linear(mixed, Matrix.of(weight(32, 32)), add=x)
        mark = np.array([0, 0, 0, depth], np.float32)
        head = weight(4, 64) * np.array([[1], [1], [1], [0]], np.float32)
        heads.append((ops.linear(ops.pool(x), Matrix.of(head, mark)), x))
    exits = [Exit(logits, 3, m, state) for (logits, state), m in zip(heads, margins, strict=False)]
    return Graph({"logits": heads[-1][0]}, exits=exits)


@pytest.mark.parametrize("path", _native.paths(False))
def test_each_sequence_gets_its_first_sure_answer_in_any_batch(path):
    rng = np.random.default_rng(0)
    graph = layered(rng, [1.2, 1.0, 0.8])
    native, twin = (compile_with_exits(b, graph) for b in (Native(path, 2), Reference()))
    depths = set()
    for size in (1, 2, 40, 3, 300, 7):
        lengths = rng.integers(1, 20, size)
        batch = [
            Tokens(rng.integers(50, size=n).tolist(), thorough=bool(n % 5 == 0)) for n in lengths
        ]
        found = native(batch)["logits"].copy()
        assert np.allclose(found, twin(batch)["logits"], atol=1e-4)
        assert np.array_equal(found, [native([alone])["logits"][0].copy() for alone in batch])
        assert (found[lengths % 5 == 0, 3] == 3).all()
        depths |= set(found[lengths % 5 > 0, 3])
    assert depths == {0, 1, 2, 3}


def test_other_outputs_are_whole_although_every_sequence_is_sure_at_once():
    graph = layered(np.random.default_rng(1), [0.0, 0.0])
    traced = Graph({**graph.outputs, "state": graph.exits[1].state}, exits=graph.exits)
    batch = [Tokens([1, 2, 3]), Tokens([4])]
    found = compile_with_exits(Native(_native.paths(False)[0], 1), traced)(batch)
    assert found["logits"][:, 3].tolist() == [0, 0]
    assert np.allclose(found["state"], Reference().compile(traced)(batch)["state"], atol=1e-4)

"""Every native path against numpy, and numpy against plain formulas."""

import math
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.kernels import _native, ops, reference
from turnout.kernels.cpu.native import Native
from turnout.kernels.ops import Activation, Graph, Tokens
from turnout.kernels.reference import Reference
from turnout.kernels.selfcheck import BATCHES, every_op, relative_error
from turnout.kernels.weights import Matrix, Norm, Relative, to_bfloat

PATHS = _native.paths(False)
PAIRED = ("avx2", "avx512bw")
FORMS = [(path, "fp32") for path in PATHS] + [(path, "int8") for path in _native.paths(True)]
STORE = [lambda x: x, lambda x: x.astype(np.float16), to_bfloat]


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def sequences(rng, lengths, rows=50):
    return [Tokens(rng.integers(rows, size=n).tolist(), (n - 1, 0)) for n in lengths]


def assert_agree(y, batch, path, precision="fp32", tolerance=1e-5):
    graph = Graph({"y": y})
    found = Native(path, 3, precision).compile(graph)(batch)["y"]
    expected = Reference(precision, paired=path in PAIRED).compile(graph)(batch)["y"]
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize(("path", "precision"), FORMS)
@settings(max_examples=80)
@given(
    rows=st.sampled_from([*range(1, 31), 97, 211]),
    inputs=st.sampled_from([3, 17, 64, 65, 300, 1030]),
    width=st.sampled_from([1, 15, 33, 96]),
    store=st.sampled_from(STORE),
    activation=st.sampled_from(Activation),
    fused=st.sets(st.sampled_from(["norm", "gate", "add"])),
)
def test_linear_at_awkward_sizes(path, precision, rows, inputs, width, store, activation, fused):
    rng, outputs = np.random.default_rng(rows), width * (1 + ("gate" in fused))
    weight = store(normal(rng, outputs, inputs) / math.sqrt(inputs))
    # A norm's last bit could move a value to another int8 step; without one, both round alike.
    normed = "norm" in fused and precision == "fp32"
    y = ops.linear(
        ops.embed(store(normal(rng, 50, inputs))),
        Matrix.of(weight, normal(rng, outputs)),
        norm=Norm(normal(rng, inputs), normal(rng, inputs), 1e-5) if normed else None,
        activation=activation,
        gated="gate" in fused,
        add=ops.embed(normal(rng, 50, width)) if "add" in fused else None,
    )
    assert_agree(y, sequences(rng, [rows]), path, precision, 1e-5 if precision == "fp32" else 2e-3)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("head_width", [6, 24, 32, 64, 80])
def test_attention_at_awkward_sizes(path, head_width):
    rng = np.random.default_rng(head_width)
    qkv = ops.embed(normal(rng, 50, 9 * head_width) * 2)
    positions = [normal(rng, 21, 3 * head_width) for _ in "kq"]
    relative = Relative(*positions, lambda distance: np.clip(distance // 3 + 10, 0, 20))
    batch = sequences(rng, [1, 7, 300, 33, 2, 65])
    assert_agree(ops.attention(qkv, 3), batch, path)
    assert_agree(ops.relative_attention(qkv, 3, relative), batch, path)
    for window in (0, 5, 64):
        assert_agree(ops.attention(qkv, 3, rotary_base=1e4, window=window), batch, path)


@pytest.mark.parametrize(("path", "precision"), FORMS)
@pytest.mark.parametrize("head_width", [32, 64])
def test_long_attention_across_bands_and_under_int8(path, precision, head_width):
    rng = np.random.default_rng(head_width)
    table = normal(rng, 50, 3 * head_width) * 1.5
    table[:, -1] *= 100  # which must not coarsen the other values
    qkv, batch = ops.embed(table), sequences(rng, [1, 2, 33, 291])
    positions = [normal(rng, 90, head_width) for _ in "kq"]
    buckets = (lambda d: np.clip(d + 45, 0, 89), lambda d: np.clip(d * 11 + 45, 0, 89))
    for y in (
        *(ops.relative_attention(qkv, 1, Relative(*positions, bucket)) for bucket in buckets),
        *(ops.attention(qkv, 1, rotary_base=1e4, window=window) for window in (None, 0, 41)),
    ):
        graph = Graph({"y": y})
        found = Native(path, 3, precision).compile(graph)(batch)["y"]
        expected = Reference().compile(graph)(batch)["y"]
        errors = np.abs(found - expected).max(0) / np.abs(expected).max(0)
        assert errors.max() < (1e-5 if precision == "fp32" else 3e-3)
        alone = Native(path, 1, precision).compile(graph)([*batch[:3] * 3, batch[-1]])["y"]
        assert np.array_equal(alone[-291:], found[-291:])


@pytest.mark.parametrize(("path", "precision"), FORMS)
def test_attention_cannot_overflow_and_passes_a_nan_on(path, precision):
    table = np.full((4, 3, 64), 1e4, np.float32)  # equal scores, and every value at its peak
    table[[1, 2, 3], [0, 1, 2], 5] = np.nan
    graph = Graph({"y": ops.attention(ops.embed(table.reshape(4, -1)), 1)})
    program = Native(path, 1, precision).compile(graph)
    assert np.allclose(program([Tokens([0] * 200)])["y"], 1e4, rtol=1e-3)
    for spoilt in (1, 2, 3):
        assert np.isnan(program([Tokens([spoilt, 0, 0])])["y"][0, 5])


@pytest.mark.parametrize("path", _native.paths(True))
@pytest.mark.parametrize("activation", [Activation.GELU, Activation.SILU])
def test_the_activations_under_int8_are_close_at_any_size(path, activation):
    x = np.float32([*np.linspace(-12, 12, 999), -1e6, -100, 100, 1e6])
    zeros = ops.embed(np.zeros((1, 1), np.float32))
    y = ops.linear(zeros, Matrix.of(np.zeros((len(x), 1), np.float32), x), activation=activation)
    (found,) = Native(path, 1, "int8").compile(Graph({"y": y}))([Tokens([0])])["y"]
    assert np.allclose(found, reference.ACTIVATIONS[activation](x), rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("path", PATHS)
def test_row_ops_at_awkward_sizes(path):
    rng = np.random.default_rng(1)
    for width in (2, 15, 16, 37, 384):
        x = ops.embed(normal(rng, 1, width), by_kind=True, add=ops.embed(normal(rng, 50, width)))
        norm = Norm(normal(rng, width), normal(rng, width), 1e-2)
        for y in (ops.normalise(x, norm), ops.gather(x), ops.pool(x)):
            assert_agree(y, sequences(rng, [1, 9, 70] * 4), path)


@pytest.mark.parametrize("path", PATHS)
def test_every_finite_half_widens_exactly(path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    table = halves[np.isfinite(halves)].reshape(-1, 31)
    program = Native(path, 1).compile(Graph({"y": ops.embed(table)}))
    assert np.array_equal(program([Tokens(range(len(table)))])["y"], table.astype(np.float32))


@pytest.mark.parametrize(("path", "precision"), [*FORMS, ("numpy", "fp32")])
def test_an_answer_depends_on_neither_its_batch_nor_the_threads(path, precision):
    def program(threads):
        return (Reference() if path == "numpy" else Native(path, threads, precision)).compile(
            every_op()
        )

    mine = BATCHES[0][0]
    alone = program(1)([mine])
    crowded = program(4)([*BATCHES[1] * 9, mine])
    for name, rows in alone.items():
        assert np.array_equal(rows, crowded[name][-len(rows) :]), name


@pytest.mark.parametrize("path", _native.paths(True))
def test_int8_survives_outliers_and_the_extremes_of_its_range(path):
    rng = np.random.default_rng(2)
    x, weight = normal(rng, 50, 1024), normal(rng, 64, 1024)
    x[:, 7], weight[:, 7] = 60, 0
    spikes = np.zeros((2, 1024), np.float32)  # these rotate to all 127 and all -127
    spikes[:, ::64] = [[1], [-1]]
    exact = 1e-6 + (path in PAIRED) / 127  # whose paired inputs round from 63.5 to 64
    for table, matrix, tolerance in ((x, weight, 0.03), (spikes, spikes, exact)):
        graph = Graph({"y": ops.linear(ops.embed(table), Matrix.of(matrix))})
        found = Native(path, 2, "int8").compile(graph)([Tokens(range(len(table)))])["y"]
        assert relative_error(found, table @ matrix.T) < tolerance


@pytest.mark.parametrize(("path", "precision"), FORMS)
def test_a_nan_reaches_the_output(path, precision):
    table = np.ones((2, 70), np.float32)
    table[1, 3] = np.nan
    graph = Graph(
        {"y": ops.linear(ops.embed(table), Matrix.of(table[:1]), activation=Activation.GELU)}
    )
    found = Native(path, 1, precision).compile(graph)([Tokens([0, 1])])["y"]
    assert np.isnan(found[:, 0]).tolist() == [False, True]


def test_the_reference_gelu_is_the_erf_form():
    x = np.linspace(-9, 9, 2001, dtype=np.float32)
    exact = [0.5 * v * (1 + math.erf(v / math.sqrt(2))) for v in x.tolist()]
    assert np.abs(reference.gelu(x) - exact).max() < 1e-6


@pytest.mark.parametrize(
    "bad", [Tokens([50]), Tokens([-1]), Tokens([]), Tokens([1], (1,)), Tokens([1], kind=2)]
)
def test_an_index_out_of_range_never_reaches_c(bad):
    with pytest.raises(ValueError, match="sequence"):
        Native(PATHS[0], 1).compile(every_op())([bad])


def test_the_pool_sleeps_when_idle():
    program = Native(PATHS[0], 4).compile(every_op())
    program(BATCHES[0])
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.1

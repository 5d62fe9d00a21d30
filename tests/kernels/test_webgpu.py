"""The WebGPU backend, on the machine's best adapter. With no GPU, .ci/run installs lavapipe."""

import math
import os
import signal
from itertools import cycle
from types import SimpleNamespace

import ggmlc
import numpy as np
import pytest
from harness import DATA, Daemon, eventually, refused, turnout
from hypothesis import given, settings
from hypothesis import strategies as st
from seeded import materialise

from turnout.config import FOLDER, devices, families
from turnout.daemon.models.names import resolve
from turnout.daemon.scoring import specs
from turnout.daemon.settings import Settings
from turnout.kernels import ops
from turnout.kernels.ops import Activation, Graph, Tokens
from turnout.kernels.reference import Reference
from turnout.kernels.selfcheck import BATCHES, check, every_op
from turnout.kernels.webgpu import WebGpu, WebGpuError, backend, dispatches, open_webgpu
from turnout.kernels.webgpu.adapters import adapter_at, adapters, describe, is_software
from turnout.kernels.webgpu.device import Device
from turnout.kernels.weights import Matrix, Norm, Relative, to_bfloat
from turnout.router.wire import Assignment
from turnout.scorers import webgpu
from turnout.scorers.checkpoint import Checkpoint
from turnout.scorers.encoders.modernbert import Config, ModernBert
from turnout.scorers.errors import Declined, Withdrawn
from turnout.scorers.families import outcomes
from turnout.scorers.worker import load

pytestmark = pytest.mark.skipif(not adapters(), reason="needs a Vulkan or Metal adapter")

STORE = [lambda x: x, lambda x: x.astype(np.float16), to_bfloat]
TEXTS = [f"Write a Go function that sorts {n} names." for n in range(3)]


@pytest.fixture(scope="module")
def gpu():
    return open_webgpu(0, "fp32")


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def sequences(rng, *lengths):
    return [Tokens(rng.integers(50, size=n).tolist(), (n - 1, 0)) for n in lengths]


def assert_agree(gpu, outputs, *batches, tolerance=1e-5):
    graph = outputs if isinstance(outputs, Graph) else Graph(dict(enumerate(outputs)))
    program, reference = gpu.load(graph), Reference().compile(graph)
    for batch in batches:
        found = program(batch)
        for name, expected in reference(batch).items():
            scale = max(1, np.abs(expected).max(initial=0))
            np.testing.assert_allclose(found[name], expected, 0, tolerance * scale, err_msg=name)


def startup(folder, code):
    """Variables under which each of Turnout's processes runs `code` first."""
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder)}


@settings(max_examples=24)
@given(
    inputs=st.sampled_from([3, 17, 64, 65, 300]),
    width=st.sampled_from([1, 15, 33, 96]),
    store=st.sampled_from(STORE),
    activation=st.sampled_from(Activation),
    fused=st.sets(st.sampled_from(["norm", "bias", "gate", "add"])),
)
def test_products_at_awkward_sizes(gpu, inputs, width, store, activation, fused):
    rng, outputs = np.random.default_rng(0), width * (1 + ("gate" in fused))
    weight = store(normal(rng, outputs, inputs) / math.sqrt(inputs))
    y = ops.linear(
        ops.embed(store(normal(rng, 50, inputs) + 3)),
        Matrix.of(weight, normal(rng, outputs) if "bias" in fused else None),
        norm=Norm(normal(rng, inputs), normal(rng, inputs), 1e-2) if "norm" in fused else None,
        activation=activation,
        gated="gate" in fused,
        add=ops.embed(normal(rng, 50, width)) if "add" in fused else None,
    )
    assert_agree(gpu, [y], *(sequences(rng, n) for n in (131, 1, 19)))


@pytest.mark.parametrize("head_width", [6, 32, 50, 80])
def test_attention_at_awkward_sizes(gpu, head_width):
    rng = np.random.default_rng(head_width)
    qkv = ops.embed(normal(rng, 50, 6 * head_width) * 2)
    positions = [normal(rng, 21, 2 * head_width) for _ in "kq"]
    relative = Relative(*positions, lambda distance: np.clip(distance // 3 + 10, 0, 20))
    outputs = [ops.attention(qkv, 2), ops.relative_attention(qkv, 2, relative)]
    outputs += [ops.attention(qkv, 2, rotary_base=1e4, window=window) for window in (0, 5, 64)]
    assert_agree(gpu, outputs, sequences(rng, 1, 7, 90, 33, 2))


def test_row_ops_at_awkward_sizes(gpu):
    rng, outputs = np.random.default_rng(1), []
    for width, store in zip((2, 15, 37, 64, 129, 384), cycle(STORE), strict=False):
        kinds, table = normal(rng, 1, width), store(normal(rng, 51, width))
        x = ops.embed(kinds, by_kind=True, add=ops.embed(table))
        norm = Norm(normal(rng, width), normal(rng, width), 1e-2)
        outputs += [ops.normalise(x, norm), ops.gather(x), ops.pool(x)]
    assert_agree(gpu, outputs, sequences(rng, *[1, 9, 20] * 3), [Tokens([5])])


def test_the_default_classifier_matches_numpy(gpu, encoder):
    _, graph = load(Assignment("webgpu", "classifier", str(FOLDER / "default"), str(encoder)))
    assert_agree(gpu, graph, [Tokens(range(1000, 1009)), Tokens([179934, 77])], tolerance=1e-4)


def test_what_the_outcomes_family_reads_matches_numpy(gpu, encoder):
    weights = Checkpoint(encoder / "model.safetensors")
    graph = outcomes.taps(ModernBert(Config.read(encoder / "config.json"), weights).states(2))
    assert_agree(gpu, graph, [Tokens(range(1000, 1009)), Tokens([179934, 77])], tolerance=1e-4)


def test_every_other_family_matches_numpy(gpu, tiny, tmp_path):
    paths = [*tiny.iterdir(), tmp_path / "laya.gguf"]
    ggmlc.write(paths[-1], ggmlc.tensors_of(tiny / "laya"), ggmlc.fields_of(tiny / "laya"))
    for tensors in (DATA / "sequence").glob("*/tensors.json"):
        paths.append(materialise(tensors.parent, tmp_path / tensors.parent.name))
    models = [resolve(str(path)) for path in paths]
    assert {"classifier", "outcomes", *(m.family for m in models)} == set(families.FAMILIES)

    batch = [Tokens(range(5, 80), (0, 9, 30, 74), kind=2), Tokens(range(5), (0, 3))]
    for model in models:
        _, graph = load(Assignment("webgpu", model.family, str(model.folder)))
        assert_agree(gpu, graph, batch, tolerance=1e-4)


@pytest.mark.parametrize(("precision", "store"), [("fp16", STORE[1]), ("bf16", STORE[2])])
def test_fp32_weights_are_rounded_only_on_request(gpu, precision, store):
    rng = np.random.default_rng(2)
    table, weight, batch = normal(rng, 50, 64), normal(rng, 8, 64), sequences(rng, 9)

    def run(backend, table, weight):
        graph = Graph({"y": ops.linear(ops.embed(table), Matrix.of(weight))})
        return backend.load(graph)(batch)["y"]

    rounded = run(WebGpu(gpu.device, precision), table, weight)
    assert np.array_equal(rounded, run(gpu, store(table), store(weight)))
    assert not np.allclose(rounded, run(gpu, table, weight), 0, 1e-4)


def test_a_small_adapter_shards_a_table_and_declines_only_what_it_cannot_hold(monkeypatch):
    small = Device(adapter_at(0), {"max-storage-buffer-binding-size": 1 << 16})
    monkeypatch.setattr(webgpu, "open_webgpu", lambda *_: WebGpu(small, "fp32"))
    table = normal(np.random.default_rng(3), 5000, 15).astype(np.float16)
    program = webgpu.WebGpuScorer(0, "fp32").compile(Graph({"y": ops.embed(table)}))
    with pytest.raises(Declined):
        program([Tokens(range(2000))])
    ids = [0, 2183, 2184, 4367, 4368, 4999]  # either side of each shard's edge
    assert np.array_equal(program([Tokens(ids)])["y"], table[ids])


def test_kept_passes_are_bounded_and_stay_right_when_buffers_grow(gpu, monkeypatch):
    monkeypatch.setattr(backend, "MOST_PASSES", 2)
    monkeypatch.setattr(backend, "FIRST_ROOM", (48, 8, 16))
    program, reference = gpu.load(every_op()), Reference().compile(every_op())
    for length in (3, 9, 30, 40, 50, 3):
        found = program(batch := [Tokens(range(length))])
        for name, expected in reference(batch).items():
            np.testing.assert_allclose(found[name], expected, atol=1e-3)
        assert len(program.passes) <= 2


def test_the_self_check_refuses_a_wrong_kernel(gpu, monkeypatch):
    monkeypatch.setattr(dispatches, "BY_KIND", dispatches.BY_PICK)
    with pytest.raises(WebGpuError, match=r"off numpy's .* --scorers cpu"):
        check(gpu, BATCHES)


class Timed:
    """A backend whose every pass moves a clock on."""

    kernels = precision = ""

    def __init__(self, clock, seconds):
        self.clock, self.seconds = clock, seconds

    def compile(self, graph):
        def run(batch):
            self.clock.now += self.seconds
            return self

        return run


def test_a_gpu_on_trial_stays_only_if_it_is_the_faster(monkeypatch):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    own = Timed(clock, 0.002)
    monkeypatch.setattr(webgpu, "time", clock)
    monkeypatch.setattr(webgpu, "is_software", lambda _: False)
    monkeypatch.setattr(webgpu, "open_webgpu", lambda *_: own)
    for rival in (Timed(clock, 0.003), None):
        assert webgpu.WebGpuScorer(0, "fp32", rival).compile(every_op())(BATCHES[0]) is own
    with pytest.raises(Withdrawn, match=r"took 2\.0 ms .* the CPU 1\.0 ms"):
        webgpu.WebGpuScorer(0, "fp32", Timed(clock, 0.001)).compile(every_op())


@pytest.mark.parametrize(
    ("nvidia", "others", "precision", "expected"),
    [
        (0, 0, "auto", ["cpu"]),
        (0, 2, "auto", ["webgpu:0", "cpu"]),
        (0, 1, "int8", ["cpu"]),
        (1, 1, "auto", ["cuda:0", "cpu"]),
    ],
)
def test_auto_tries_one_adapter_for_want_of_cuda(monkeypatch, nvidia, others, precision, expected):
    counts = {devices.CUDA.counter: nvidia, devices.WEBGPU.counter: others}
    monkeypatch.setattr(specs, "resolve_name", lambda name: lambda: counts[name])
    monkeypatch.setattr(specs, "find_spec", lambda _: True)
    assert specs.scorer_names(Settings(precision=precision)) == expected


@pytest.mark.skipif(not all(map(is_software, adapters())), reason="this machine has a GPU")
def test_auto_never_picks_a_software_adapter(tiny, tmp_path):
    code = "from turnout.daemon.system import hardware\nhardware.any_gpu_count = lambda: 1"
    with Daemon(tiny / "laya", env=startup(tmp_path, code)) as daemon:
        eventually(lambda: [scorer["device"] for scorer in daemon.scorers()] == ["cpu"])
        assert daemon.route("hello")["scorer"] == "cpu"
    assert "not using webgpu:0: no GPU here has" in daemon.log and "without" not in daemon.log


LOSE_ON_SIGNAL = """
import gc, signal, sys

def lose(*_):
    kind = sys.modules["wgpu"].GPUDevice
    gc.unfreeze()
    for device in [thing for thing in gc.get_objects() if isinstance(thing, kind)]:
        device.destroy()
    print("destroyed", file=sys.stderr)

signal.signal(signal.SIGUSR1, lose)
"""


def test_a_lost_device_costs_a_restart_and_no_answer(tiny, tmp_path):
    flags = "--scorers", "webgpu", "--deadline-ms", 200_000
    with Daemon(tiny / "laya", *flags, env=startup(tmp_path, LOSE_ON_SIGNAL)) as daemon:
        assert daemon.route("hello")["scorer"] == "webgpu"
        os.kill(daemon.scorers()[0]["pid"], signal.SIGUSR1)
        eventually(lambda: "destroyed" in daemon.log)
        found = [daemon.route(text) for text in TEXTS]
        assert daemon.scorers()[0]["restarts"] == 1
    with Daemon(tiny / "laya", "--scorers", "cpu") as daemon:
        for text, reply in zip(TEXTS, found, strict=True):
            expected = daemon.route(text)["probabilities"]
            assert reply["probabilities"] == pytest.approx(expected, abs=2e-4)


def test_doctor_lists_the_adapters(tiny):
    report = turnout("doctor", "--model", tiny / "laya", "--scorers", "cpu").stdout
    assert f"adapter   webgpu:0 is {describe(adapter_at(0))}\n" in report


def test_what_cannot_run_is_refused_with_the_cause(gpu, tiny, tmp_path):
    with pytest.raises(WebGpuError, match="there is no adapter 99"):
        open_webgpu(99, "fp32")
    with pytest.raises(WebGpuError, match="int8 runs only on the CPU"):
        WebGpu(gpu.device, "int8")
    (tmp_path / "wgpu.py").write_text("raise ModuleNotFoundError(name='wgpu')")
    flags = "--model", tiny / "laya", "--scorers", "webgpu"
    said = refused("route", "x", *flags, env={"PYTHONPATH": str(tmp_path)})
    assert 'wgpu is not installed. Install the "webgpu" extra' in said

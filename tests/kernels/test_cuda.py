"""The CUDA backend with no GPU: compiled for real cards, and run on the host by emulation."""

import ctypes
import inspect
import json
import re
from importlib.util import find_spec
from pathlib import Path

import emulator
import numpy as np
import pytest
from harness import DATA, Daemon, refused
from seeded import materialise

from turnout.config import FOLDER
from turnout.daemon.system.hardware import gpu_count
from turnout.kernels import selfcheck
from turnout.kernels.cuda import Cuda, CudaError, backend, cublas
from turnout.kernels.cuda.device import SOURCES
from turnout.kernels.cuda.launches import MOST_THREADS
from turnout.kernels.exits import compile_with_exits
from turnout.kernels.ops import Tokens
from turnout.kernels.reference import Reference
from turnout.kernels.selfcheck import TOLERANCE, every_op, relative_error
from turnout.router.wire import Assignment
from turnout.scorers.worker import load

needs_cupy = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy has no wheel for this platform")
BARRIERS = [
    (path.name, m.start())
    for path in SOURCES
    for m in re.finditer(r"__sync\w+\(\);", path.read_text())
]


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return emulator.build(tmp_path_factory.mktemp("kernels"))


def assert_agree(program, reference, batch, tolerance):
    found = program(batch)
    for name, expected in reference(batch).items():
        assert not expected.size or relative_error(found[name], expected) <= tolerance, name


@needs_cupy
@pytest.mark.parametrize("architecture", [75, pytest.param(80, marks=pytest.mark.slow), 90])
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_nvrtc_compiles_every_kernel(source, architecture):
    from cupy_backends.cuda.libs import nvrtc

    from turnout.kernels.cuda.cupy_device import KERNEL

    code = source.read_text()
    program = nvrtc.createProgram(code, source.name, [], [])
    nvrtc.compileProgram(program, [f"-arch=sm_{architecture}", "--std=c++17"])
    names = KERNEL.findall(code)
    assert not nvrtc.getProgramLog(program).strip("\0") and len(names) == code.count("__global__")
    assert all(f".text.{name}\0".encode() in nvrtc.getCUBIN(program) for name in names)


@needs_cupy
@pytest.mark.parametrize("architecture", [90, 100, 120])
def test_the_widest_row_has_registers_for_its_block(architecture):
    from cupy_backends.cuda.libs import nvrtc

    (source,) = (path for path in SOURCES if path.name == "rows.cu")
    program = nvrtc.createProgram(source.read_text(), source.name, [], [])
    nvrtc.compileProgram(program, [f"-arch=sm_{architecture}", "--std=c++17", "-Xptxas=-v"])
    log = nvrtc.getProgramLog(program)
    assert max(map(int, re.findall(r"Used (\d+) registers", log))) * MOST_THREADS <= 1 << 16
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


@pytest.mark.parametrize("reverse", [False, True], ids=["warps up", "warps down"])
@pytest.mark.parametrize("precision", TOLERANCE)
def test_the_self_check_passes(kernels, precision, reverse):
    device = emulator.Emulator(kernels, reverse)
    selfcheck.check(Cuda(device, precision))
    assert device.captures == 1  # the second batch was a replay


@pytest.mark.slow
@pytest.mark.parametrize(("name", "position"), BARRIERS)
def test_taking_out_any_barrier_is_noticed(kernels, tmp_path, name, position):
    def without_it(source):
        return source[:position] + source[source.index(";", position) :]

    broken = kernels | emulator.build(tmp_path, without_it, [p for p in SOURCES if p.name == name])
    with pytest.raises(CudaError, match="off numpy's"):
        for reverse in (False, True):
            selfcheck.check(Cuda(emulator.Emulator(broken, reverse), "fp32"))


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize(
    "layout",
    [
        "laya",
        "gliner",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("default", "laya-multilingual")),
    ],
)
def test_whole_models_match_numpy(kernels, tiny, encoder, layout, precision):
    if layout == "default":
        assignment = Assignment("cuda", "classifier", str(FOLDER / layout), str(encoder))
        batch = [Tokens(range(1000, 1009)), Tokens([179934, 77, 179938])]
    else:
        assignment = Assignment("cuda", layout.partition("-")[0], str(tiny / layout))
        ids = json.loads((DATA / "tiny" / layout / "golden.json").read_text())["cases"][0]["ids"][0]
        batch = [Tokens(ids[:75], (0, 9, 30, 74), kind=2), Tokens(ids[:5], (0, 3))]
    _, graph = load(assignment)
    device = emulator.Emulator(kernels, reverse=precision in ("fp16", "fp32-split"))
    program = compile_with_exits(Cuda(device, precision, common=()), graph)
    device.copied = 0
    assert_agree(program, compile_with_exits(Reference(), graph), batch, TOLERANCE[precision])
    assert device.copied < 32_000  # ids up and logits down; the weights stayed


@pytest.mark.parametrize("layout", ["intent", "guard", "pii"])
def test_sequence_classifiers_match_numpy(kernels, tmp_path, layout):
    folder = materialise(DATA / "sequence" / layout, tmp_path)
    _, graph = load(Assignment("cuda", "sequence-classifier", str(folder)))
    program = Cuda(emulator.Emulator(kernels, False), "fp32", common=()).compile(graph)
    batch = [Tokens(range(20), [0]), Tokens([1, 2], [0])]
    assert_agree(program, Reference().compile(graph), batch, TOLERANCE["fp32"])


def test_graphs_are_captured_ahead_reused_bounded_and_dropped_when_buffers_grow(
    kernels, monkeypatch
):
    monkeypatch.setattr(backend, "MOST_GRAPHS", 2)
    monkeypatch.setattr(backend, "FIRST_ROOM", (48, 8, 16))
    device, graph = emulator.Emulator(kernels), every_op()
    program, reference = (
        Cuda(device, "fp16", common=(16, 32)).compile(graph),
        Reference().compile(graph),
    )
    for length, captures, kept in (
        (3, 2, 2),
        (30, 2, 2),
        (40, 3, 2),
        (20, 3, 2),
        (50, 4, 1),
        (3, 5, 2),
    ):
        assert_agree(program, reference, [Tokens(range(length))], TOLERANCE["fp16"])
        assert (device.captures, len(program.graphs)) == (captures, kept)


def test_a_bucket_holds_its_batch_with_little_to_spare():
    sizes = np.arange(1, 5000)
    buckets = np.array([backend.bucket_for(n, n, n) for n in sizes.tolist()])
    assert (buckets >= sizes[:, None]).all() and (buckets[:, 0] <= 1.5 * sizes + 15).all()
    assert len(set(buckets[:, 0])) < 24


@pytest.mark.parametrize(
    ("precision", "message"), [("bf16", "needs sm_80 .* is sm_75"), ("int8", "only on the CPU")]
)
def test_a_form_that_the_card_lacks_is_refused(kernels, precision, message):
    with pytest.raises(CudaError, match=message):
        Cuda(emulator.Emulator(kernels, capability=75), precision)


@pytest.mark.skipif(gpu_count() > 0, reason="this machine has a GPU")
def test_with_no_driver_or_no_cupy_it_says_why_and_the_cpu_carries_on(encoder, tmp_path):
    assert re.search("NVIDIA driver|CuPy is not", refused("route", "x", "--scorers", "cuda"))
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    with Daemon(
        "--scorers", "cuda:0,cpu", "--precision", "fp16", env={"PYTHONPATH": str(tmp_path)}
    ) as daemon:
        assert daemon.route("hello")["scorer"] == "cpu"
    assert "CuPy is not installed" in daemon.log


@needs_cupy
def test_each_cupy_call_fits_the_installed_signatures():
    import cupy
    from cupy.cuda import runtime

    from turnout.kernels.cuda import cupy_device

    for name in re.findall(r"\b((?:cupy|runtime)(?:\.\w+)+)", inspect.getsource(cupy_device)):
        assert eval(name) is not None, name
    for call, signature in {
        runtime.memcpyAsync: "(intptr_t dst, intptr_t src, size_t size, int kind, intptr_t stream)",
        cupy.cuda.Memory: "(size_t size)",
        cupy.cuda.alloc_pinned_memory: "(size_t size)",
        cupy.RawKernel: "(str code, str name, tuple options=()",
        cupy.RawKernel.__call__: "(self, grid, block, args,",
        cupy.RawKernel.compile: "(self, log_stream=None)",
        cupy.cuda.Stream: "non_blocking (bool)",
        cupy.cuda.Stream.use: "(self)",
        cupy.cuda.Stream.synchronize: "(self)",
        cupy.cuda.Stream.begin_capture: "(self, mode=None)",
        cupy.cuda.Stream.end_capture: "cupy.cuda.Graph",
        cupy.cuda.Graph.launch: "(self, stream=None)",
        cupy.cuda.Device.use: "(self)",
        cupy.cuda.Device.compute_capability: "string",
    }.items():
        assert signature in call.__doc__.replace("unicode", "str"), call
    assert hasattr(cupy.cuda.Memory, "ptr") and cupy.cuda.Stream.null.ptr == 0


@needs_cupy
def test_each_cublas_constant_and_argument_type_fits_the_headers():
    site = Path(find_spec("cupy").origin).parents[1]
    if not (found := list(site.glob("nvidia/*/include/cublas_api.h"))):
        pytest.skip("the nvidia-cublas-cu12 wheel, which .ci/run installs, is absent")
    header = found[0].read_text() + next(site.glob("**/library_types.h")).read_text()
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    for name, value in cublas.CONSTANTS.items():
        assert int(re.search(rf"\b{name}\s*=\s*(-?\d+)", header)[1]) == value, name
    for name, types in cublas.SIGNATURES.items():
        parameters = re.search(rf"CUBLASWINAPI\s+{name}\((.*?)\);", header, re.DOTALL)[1].split(",")
        declared = [
            "pointer"
            if re.search(r"\*|Handle_t|Stream_t", p)
            else "size"
            if "size_t" in p
            else "int"
            for p in parameters
        ]
        assert [
            {ctypes.c_int: "int", ctypes.c_size_t: "size"}.get(t, "pointer") for t in types
        ] == declared

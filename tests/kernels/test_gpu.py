"""The CUDA path on a real GPU, where there is one. test_cuda.py covers it where there is none."""

import json
import os
import signal
from importlib.util import find_spec

import numpy as np
import pytest
from cases import TEAM, TICKET, compare
from harness import DATA, Daemon, eventually
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.daemon.system.hardware import gpu_count
from turnout.kernels.cuda import open_cuda
from turnout.kernels.ops import Tokens
from turnout.kernels.reference import Reference
from turnout.kernels.selfcheck import TOLERANCE, every_op, relative_error

pytestmark = pytest.mark.skipif(not gpu_count() or not find_spec("cupy"), reason="needs a GPU")


@pytest.fixture(scope="module", params=list(TOLERANCE))
def programs(request):
    graph, backend = every_op(), open_cuda(0, request.param)
    return backend.compile(graph), Reference().compile(graph), TOLERANCE[request.param]


@settings(max_examples=30)
@given(st.lists(st.integers(1, 20) | st.integers(1, 1500), min_size=1, max_size=11))
def test_ragged_batches_match_numpy(programs, lengths):
    (program, reference, tolerance), rng = programs, np.random.default_rng(0)
    batch = [Tokens(rng.integers(0, 50, n).tolist(), (0, n - 1)) for n in lengths]
    found = program(batch)
    for name, expected in reference(batch).items():
        assert relative_error(found[name], expected) <= tolerance, name


@pytest.mark.parametrize("precision", ["fp32", "fp32-split"])
@pytest.mark.parametrize("layout", ["laya", "laya-multilingual", "gliner"])
def test_answers_match_the_reference(tiny, layout, precision):
    flags = "--allow-truncation", "--scorers", "cuda", "--precision", precision
    with Daemon(tiny / layout, *flags) as daemon:
        for case in json.loads((DATA / "tiny" / layout / "golden.json").read_text())["cases"]:
            compare(case, daemon.ask)


def test_auto_finds_the_gpu_and_its_death_loses_nothing(tiny):
    requests = [{"id": i, "state": f"{i} {TICKET}", "questions": {"q": TEAM}} for i in range(200)]
    with Daemon(tiny / "laya") as daemon:
        eventually(lambda: all(scorer["state"] == "ready" for scorer in daemon.scorers()), 120)
        first = daemon.scorers()[0]
        assert (first["kernels"], daemon.route("hello")["scorer"]) == ("cuda", first["device"])
        daemon.send(*requests)
        os.kill(first["pid"], signal.SIGKILL)
        assert {r["id"] for r in (daemon.read() for _ in requests) if "answers" in r} == {
            *range(200)
        }
        eventually(lambda: daemon.scorers()[0]["state"] == "ready", 120)
        assert daemon.route("hello again")["scorer"] == first["device"]

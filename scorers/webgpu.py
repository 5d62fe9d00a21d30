"""The Vulkan and Metal scorer: the backend, and the trial that `--scorers auto` puts it to."""

import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial

from ..kernels.ops import Backend, Graph, Program, Tokens
from ..kernels.webgpu import TooLarge, WebGpuError, open_webgpu
from ..kernels.webgpu.adapters import adapter_at, adapters, describe, is_software
from ..kernels.weights import Floats
from .errors import Declined, DeviceError, Withdrawn

TRIAL_TOKENS = 64
TRIAL_ROUNDS = 20
TRIAL_S = 0.5


class WebGpuScorer:
    """Given a rival backend, this scorer serves only on a real GPU that outruns the rival."""

    def __init__(self, index: int, precision: str, rival: Backend | None = None) -> None:
        if rival and all(map(is_software, adapters())):
            raise Withdrawn("no GPU here has a Vulkan or Metal driver")
        try:
            self._backend = open_webgpu(index, precision)
        except WebGpuError as error:
            raise DeviceError(str(error)) from None
        self.kernels, self.precision = self._backend.kernels, self._backend.precision
        self._name, self._rival = describe(adapter_at(index)), rival

    def compile(self, graph: Graph) -> Program:
        try:
            program = self._backend.compile(graph)
        except WebGpuError as error:
            raise DeviceError(f"{self._name}: {error}") from None
        if self._rival:
            own_s, rival_s = best_times([program, self._rival.compile(graph)])
            if own_s > rival_s:
                raise Withdrawn(
                    f"{self._name} took {own_s * 1e3:.1f} ms for {TRIAL_TOKENS} tokens, and the "
                    f"CPU {rival_s * 1e3:.1f} ms. `--scorers webgpu` uses it all the same"
                )
        return partial(self._run, program)

    def _run(self, program: Program, batch: Sequence[Tokens]) -> Mapping[str, Floats]:
        try:
            return program(batch)
        except TooLarge as error:
            print(f"a request is too long for {self._name}: {error}", file=sys.stderr)
            raise Declined from None
        except WebGpuError as error:
            raise DeviceError(str(error)) from None


def best_times(programs: Sequence[Program]) -> list[float]:
    """Each program's best time for one request, in seconds. They take turns, to share any noise."""
    batch = [Tokens([0] * TRIAL_TOKENS, picks=(0,))]

    def seconds(program: Program) -> float:
        start = time.perf_counter()
        program(batch)
        return time.perf_counter() - start

    best = list(map(seconds, programs))  # a first run is cold, so there is always a second
    enough = time.perf_counter() + TRIAL_S
    for _ in range(TRIAL_ROUNDS):
        best = list(map(min, best, map(seconds, programs)))
        if time.perf_counter() > enough:
            break
    return best

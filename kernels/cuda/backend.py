"""Runs a batch as one upload, one graph replay and one download."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from ..ops import Graph, Tokens
from ..plan import Bucket, Plan, bucket_for
from ..weights import Floats
from .device import CudaError, Device
from .launches import KernelLauncher
from .resident import FORMS, Allocations

LEAST_CAPABILITY = {"fp32": 50, "fp32-split": 70, "fp16": 70, "bf16": 80}
MOST_GRAPHS = 48
FIRST_ROOM = (1024, 512, 1024)
COMMON_TOKENS = (16, 32, 48, 64, 80, 96, 112, 128, 192, 256)


class Cuda:
    kernels = "cuda"
    failure = CudaError

    def __init__(
        self, device: Device, precision: str, common: Sequence[int] = COMMON_TOKENS
    ) -> None:
        if precision not in FORMS:
            raise CudaError(f"{precision} runs only on the CPU; CUDA has {', '.join(FORMS)}")
        if device.capability < (least := LEAST_CAPABILITY[precision]):
            raise CudaError(
                f"{precision} needs sm_{least} or later, and this GPU is sm_{device.capability}"
            )
        self.device, self.precision, self._common = device, precision, common

    def load(self, graph: Graph) -> "Compiled":
        return Compiled(graph, self.device, self.precision)

    def compile(self, graph: Graph) -> "Compiled":
        program = self.load(graph)
        for tokens in self._common:  # so that no common request waits for a capture
            program([Tokens([0] * tokens)])
        return program


class Compiled:
    def __init__(self, graph: Graph, device: Device, precision: str) -> None:
        self._device, self._outputs = device, graph.outputs
        self._plan, self._weights = Plan(graph), Allocations(device)
        self._residents = {
            op: self._weights.settle(op, FORMS[precision]) for op in self._plan.order
        }
        self.graphs: OrderedDict[Bucket, Callable[[], None]] = OrderedDict()
        self._bind(FIRST_ROOM)

    def __call__(self, batch: Sequence[Tokens]) -> dict[str, Floats]:
        flat = self._plan.flatten(batch)
        rows, bucket = flat.rows, bucket_for(*flat.rows)
        room = list(map(max, bucket, self._launcher.room))
        if room != list(self._launcher.room):
            self._bind(room)

        launcher = self._launcher
        launcher.upload(flat, bucket)
        if bucket not in self.graphs:
            launcher.launch_all(bucket)  # cuBLAS loads its kernels on first use, outside capture
            self.graphs[bucket] = self._device.capture(lambda: launcher.launch_all(bucket))
            if len(self.graphs) > MOST_GRAPHS:
                self.graphs.popitem(last=False)
        self.graphs.move_to_end(bucket)
        self.graphs[bucket]()

        results = {name: self._results[name][: rows[op.axis]] for name, op in self._outputs.items()}
        for name, values in results.items():
            if values.size:
                self._device.download(values, launcher.address(self._outputs[name]))
        self._device.wait()
        return results

    def _bind(self, room: Sequence[int]) -> None:
        """Allocates larger buffers, and drops the recorded graphs, which hold the old addresses."""
        self.graphs.clear()
        self._launcher = KernelLauncher(self._device, self._plan, self._residents, room)
        self._results = {
            name: self._device.pinned(4 * room[op.axis] * op.width)
            .view(np.float32)
            .reshape(-1, op.width)
            for name, op in self._outputs.items()
        }

"""Runs a batch as one upload, one submission and one download."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from wgpu import GPUCommandBuffer

from ..ops import Graph, Tokens
from ..plan import Bucket, Plan, bucket_for
from ..weights import Floats
from .device import Device, Dispatch, failures
from .dispatches import Dispatcher
from .errors import WebGpuError
from .resident import settle

PRECISIONS = {"fp32": "fp32", "fp32-split": "fp32", "fp16": "fp16", "bf16": "bf16"}
"""The precision that each name selects. Arithmetic is FP32; the last two round FP32 weights."""

MOST_PASSES = 48
FIRST_ROOM = (256, 64, 128)


class WebGpu:
    kernels = "webgpu"
    failure = WebGpuError

    def __init__(self, device: Device, precision: str) -> None:
        if precision not in PRECISIONS:
            raise WebGpuError(f"{precision} runs only on the CPU; WebGPU has fp32, fp16 and bf16")
        self.device, self.precision = device, PRECISIONS[precision]

    def load(self, graph: Graph) -> "Compiled":
        with failures():
            return Compiled(graph, self.device, self.precision)

    def compile(self, graph: Graph) -> "Compiled":
        program = self.load(graph)
        program([Tokens([0])])  # so that no request waits for the weights to arrive
        return program


@dataclass
class Pass:
    """A forward pass for one bucket.

    WebGPU runs a command buffer only once, so the next is recorded while the GPU runs this one.
    """

    dispatches: list[Dispatch]
    sizes: list[int]
    """Each output's bytes."""
    commands: GPUCommandBuffer


class Compiled:
    def __init__(self, graph: Graph, device: Device, precision: str) -> None:
        self._device, self._outputs, self._plan = device, graph.outputs, Plan(graph)
        self._residents = {op: settle(op, device, precision) for op in self._plan.order}
        self.passes: OrderedDict[Bucket, Pass] = OrderedDict()
        self._bind(FIRST_ROOM)

    def __call__(self, batch: Sequence[Tokens]) -> dict[str, Floats]:
        flat = self._plan.flatten(batch)
        with failures():
            ready = self._pass_for(bucket_for(*flat.rows))
            self._dispatcher.upload(flat)

            def record_the_next() -> None:
                ready.commands = self._record(ready.dispatches, ready.sizes)

            rest = self._device.run(
                ready.commands, self._results, sum(ready.sizes), record_the_next
            )
        results = {}
        for (name, op), size in zip(self._outputs.items(), ready.sizes, strict=True):
            results[name] = rest[: flat.rows[op.axis] * op.width].reshape(-1, op.width)
            rest = rest[size // 4 :]
        return results

    def _pass_for(self, bucket: Bucket) -> Pass:
        if bucket not in self.passes:
            room = tuple(map(max, bucket, self._dispatcher.room))
            if room != self._dispatcher.room:
                self._bind(room)
            dispatches, sizes = self._dispatcher.dispatches(bucket), self._sizes(bucket)
            self.passes[bucket] = Pass(dispatches, sizes, self._record(dispatches, sizes))
            if len(self.passes) > MOST_PASSES:
                self.passes.popitem(last=False)
        self.passes.move_to_end(bucket)
        return self.passes[bucket]

    def _record(self, dispatches: Sequence[Dispatch], sizes: Sequence[int]) -> GPUCommandBuffer:
        buffers = map(self._dispatcher.buffer, self._outputs.values())
        return self._device.record(
            dispatches, list(zip(buffers, sizes, strict=True)), self._results
        )

    def _sizes(self, rows: Sequence[int]) -> list[int]:
        return [4 * rows[op.axis] * op.width for op in self._outputs.values()]

    def _bind(self, room: Sequence[int]) -> None:
        """Allocates larger buffers, and drops the passes, which refer to the old ones.

        If the allocation is refused, nothing changes.
        """
        dispatcher = Dispatcher(self._device, self._plan, self._residents, room)
        results = self._device.readable(sum(self._sizes(room)))
        self._dispatcher, self._results = dispatcher, results
        self.passes.clear()

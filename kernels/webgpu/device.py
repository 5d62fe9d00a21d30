"""One adapter's device: its buffers, its pipelines and its queue."""

import struct
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import wgpu
from numpy.typing import NDArray
from wgpu import BufferUsage, GPUBindGroup, GPUBuffer, GPUCommandBuffer, GPUComputePipeline

from ..weights import Floats
from .errors import TooLarge, WebGpuError
from .shaders import Shader

INPUTS = 5
BINDINGS = ("uniform", "read-only-storage", "storage", *["read-only-storage"] * INPUTS)
"""The bindings of every shader: its op's numbers, the batch, y, and then its inputs."""

STORAGE = BufferUsage.STORAGE | BufferUsage.COPY_SRC | BufferUsage.COPY_DST
LONGEST_WAIT_S = 120.0
WAKE_S = 0.001


class Dispatch(NamedTuple):
    shader: Shader
    bindings: GPUBindGroup
    grid: tuple[int, int]


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        raise WebGpuError(f"the GPU failed: {' '.join(str(error).split())}") from None


class Device:
    def __init__(self, adapter: wgpu.GPUAdapter, limits: Mapping[str, int] | None = None) -> None:
        """The device has the adapter's own limits, except for any lower ones that are given."""
        self._device = adapter.request_device_sync(required_limits=dict(limits or {}))
        granted = self._device.limits
        self.largest_binding = min(
            granted["max-storage-buffer-binding-size"], granted["max-buffer-size"]
        )
        self._longest_grid = granted["max-compute-workgroups-per-dimension"]
        self._layout = self._device.create_bind_group_layout(
            entries=[
                {"binding": i, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for i, kind in enumerate(BINDINGS)
            ]
        )
        self._pipelines: dict[Shader, GPUComputePipeline] = {}
        self._absent = self.empty(16)
        self._waiter = ThreadPoolExecutor(1)

    def empty(self, size: int, usage: int = STORAGE) -> GPUBuffer:
        if size > self.largest_binding:
            raise TooLarge(
                f"a buffer of {size / 1e6:,.1f} MB is needed, "
                f"and this adapter binds {self.largest_binding / 1e6:,.1f} MB at most"
            )
        return self._device.create_buffer(size=size, usage=usage)

    def readable(self, size: int) -> GPUBuffer:
        return self.empty(size, BufferUsage.MAP_READ | BufferUsage.COPY_DST)

    def put(self, values: NDArray[Any]) -> GPUBuffer:
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        if len(data) % 4:
            data = np.pad(data, (0, -len(data) % 4))
        self.write(buffer := self.empty(len(data)), data)
        self._device.queue.submit([])  # or a copy of every weight waits in staging memory
        return buffer

    def write(self, buffer: GPUBuffer, values: NDArray[Any]) -> None:
        self._device.queue.write_buffer(buffer, 0, values)

    def bind(
        self,
        numbers: Sequence[int | float],
        batch: GPUBuffer,
        y: GPUBuffer,
        inputs: Sequence[GPUBuffer | None],
    ) -> GPUBindGroup:
        """`numbers` are the fields of the shader's `Op`, in order."""
        fields = "".join("f" if isinstance(number, float) else "I" for number in numbers)
        uniform = self._device.create_buffer_with_data(
            data=struct.pack(fields, *numbers).ljust(64, b"\0"), usage=BufferUsage.UNIFORM
        )
        buffers = [uniform, batch, y, *inputs, *[None] * (INPUTS - len(inputs))]
        entries = [
            {"binding": i, "resource": {"buffer": buffer or self._absent}}
            for i, buffer in enumerate(buffers)
        ]
        return self._device.create_bind_group(layout=self._layout, entries=entries)

    def record(
        self, dispatches: Sequence[Dispatch], parts: Sequence[tuple[GPUBuffer, int]], to: GPUBuffer
    ) -> GPUCommandBuffer:
        """The dispatches, then copies that lay the first bytes of each part end to end."""
        if (longest := max(max(d.grid) for d in dispatches)) > self._longest_grid:
            raise TooLarge(
                f"{longest:,} workgroups are needed, and this adapter runs {self._longest_grid:,}"
            )
        encoder = self._device.create_command_encoder()
        work = encoder.begin_compute_pass()
        for shader, bindings, grid in dispatches:
            work.set_pipeline(self._pipeline(shader))
            work.set_bind_group(0, bindings)
            work.dispatch_workgroups(*grid)
        work.end()
        offset = 0
        for buffer, size in parts:
            encoder.copy_buffer_to_buffer(buffer, 0, to, offset, size)
            offset += size
        return encoder.finish()

    def run(
        self,
        commands: GPUCommandBuffer,
        results: GPUBuffer,
        size: int,
        meanwhile: Callable[[], None],
    ) -> Floats:
        """Submit, do something else while the GPU works, and read `size` bytes of the results."""
        self._device.queue.submit([commands])
        # Plain READ would make a second, empty submission first.
        mapped = self._waiter.submit(results.map_async("READ_NOSYNC", 0, size).sync_wait)
        meanwhile()
        # Waking often shows the supervisor, which kills a scorer that uses no CPU, that we live.
        deadline = time.monotonic() + LONGEST_WAIT_S
        while wait([mapped], WAKE_S).not_done:
            if time.monotonic() > deadline:
                raise WebGpuError(f"the GPU gave no answer in {LONGEST_WAIT_S:.0f} s")
        mapped.result()
        values = np.frombuffer(results.read_mapped(), np.float32)
        results.unmap()
        return values

    def _pipeline(self, shader: Shader) -> GPUComputePipeline:
        if shader not in self._pipelines:
            module = self._device.create_shader_module(code=shader.source())
            self._pipelines[shader] = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=[self._layout]),
                compute={"module": module, "entry_point": shader.entry},
            )
        return self._pipelines[shader]

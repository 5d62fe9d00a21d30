"""Turns a plan into launches: its buffers at one capacity, and its ops at one bucket's size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..ops import Activation, Axis, Tensor
from ..plan import Flat, Plan
from ..weights import rotary_table
from .device import NULL, Argument, CudaError, Device, Format, Pointer
from .resident import Allocations, Resident

ROW_THREADS, HELD, MOST_THREADS = 256, 4, 1024  # as in rows.cu
ATTENTION_THREADS, QUERIES_PER_BLOCK, HALF_QUERIES_PER_BLOCK = 128, 8, 64  # as in attention.cu
HEAD_WIDTHS = (32, 64, 128)

Rows = Sequence[int]
"""A size for each axis."""


class Next(NamedTuple):
    """A second output of a kernel: its rows for the next op, normalised if there is a gain."""

    gain: Pointer = NULL
    shift: Pointer = NULL
    eps: float = 0.0
    to: Pointer = NULL
    format: Format = Format.F32


class Batch(NamedTuple):
    """A bucket, and the device addresses of the vectors that are uploaded for a batch in it."""

    bucket: Rows
    counts: Pointer
    ids: Pointer
    kinds: Pointer
    picks: Pointer
    offsets: Pointer


def _layout(bucket: Rows) -> list[int]:
    """The word at which each vector of a `Batch` starts, then the total."""
    tokens, sequences, picks = bucket
    return [0, *accumulate((len(Axis), tokens, tokens, picks, sequences + 1))]


class KernelLauncher:
    def __init__(
        self, device: Device, plan: Plan, residents: Mapping[Tensor, Resident], room: Rows
    ) -> None:
        self._device, self._plan, self._residents = device, plan, residents
        self.room = room
        self._store = store = Allocations(device)
        self._buffers = [store.empty(4 * room[axis] * width) for axis, width in plan.buffers]
        linears = [op for op in plan.order if isinstance(op, ops.Linear)]
        attentions = [op for op in plan.order if isinstance(op, ops.Attention)]
        self._operand = store.empty(
            max((4 * room[op.axis] * op.x.width for op in linears), default=0)
        )
        self._product = store.empty(
            max((8 * room[op.axis] * op.matrix.shape[0] for op in linears), default=0)
        )
        self._planes = store.empty(max((4 * room[0] * op.x.width for op in attentions), default=0))
        self._tables: dict[Any, Pointer] = {}
        for op in attentions:
            self._make_tables(op)
        self._staged = device.pinned(4 * _layout(room)[-1]).view(np.int32)
        self._uploaded = store.empty(self._staged.nbytes)

        self._readers = Counter([*plan.outputs, *(s for op in plan.order for s in op.sources())])
        self._feeds = {op: to for op, to in pairwise(plan.order) if self._can_feed(op, to)}

    def address(self, tensor: Tensor | None) -> Pointer:
        return self._buffers[self._plan.buffer_of[tensor]] if tensor else NULL

    def upload(self, flat: Flat, bucket: Rows) -> None:
        *starts, words = _layout(bucket)
        for start, values in zip(starts, (flat.rows, *flat[:4]), strict=True):
            self._staged[start : start + len(values)] = values
        self._device.upload(self._uploaded, self._staged[:words])

    def launch_all(self, bucket: Rows) -> None:
        batch = Batch(bucket, *(Pointer(self._uploaded + 4 * at) for at in _layout(bucket)[:-1]))
        for op in self._plan.order:
            self._launch(op, batch)

    def _launch(self, op: Tensor, batch: Batch) -> None:
        resident, y, then = self._residents[op], self.address(op), Next()
        if fed := self._feeds.get(op):
            then = self._operand_for(fed)
            if self._readers[op] == 1:
                y = NULL
        match op:
            case ops.Embed():
                index = batch.kinds if op.by_kind else batch.ids
                table = resident.values, resident.format
                self._rows("look_up", batch, op, (y, *table, index, self.address(op.add)), then)
            case ops.Gather():
                table = self.address(op.x), Format.F32
                self._rows("look_up", batch, op, (y, *table, batch.picks, NULL), then)
            case ops.Pool():
                self._rows("pool", batch, op, (y, self.address(op.x), batch.offsets), then)
            case ops.Normalise():
                self._rows("convert", batch, op, (self.address(op.x),), Next(*resident.norm, y))
            case ops.Attention():
                self._attend(op, batch, y, then.to)
            case ops.Linear():
                self._multiply(op, batch, y, then)

    def _can_feed(self, op: Tensor, after: Tensor) -> bool:
        """Whether an op's last kernel can prepare the operand of the product that follows it."""
        if not (isinstance(after, ops.Linear) and after.x is op and self._needs_operand(after)):
            return False
        if isinstance(op, ops.Attention):
            in_halves = self._residents[op].format is self._residents[after].format is Format.F16
            return in_halves and after.norm is None
        return not isinstance(op, ops.Normalise)

    def _needs_operand(self, op: ops.Linear) -> bool:
        return op.norm is not None or self._residents[op].format is not Format.F32

    def _operand_for(self, op: Tensor) -> Next:
        return Next(*self._residents[op].norm, self._operand, self._residents[op].format)

    def _multiply(self, op: ops.Linear, batch: Batch, y: Pointer, then: Next) -> None:
        resident, x = self._residents[op], self.address(op.x)
        if self._needs_operand(op):
            if self._feeds.get(op.x) is not op:
                self._rows("convert", batch, op.x, (x,), self._operand_for(op))
            x = self._operand
        split = resident.format is Format.SPLIT
        epilogue = split, resident.extra, op.activation, op.gated, self.address(op.add)
        bare = not then.to and epilogue == (False, NULL, Activation.IDENTITY, False, NULL)
        shape = batch.bucket[op.axis] * (2 if split else 1), *op.matrix.shape
        stored = Format.F16 if split else resident.format
        self._device.multiply(y if bare else self._product, x, resident.values, shape, stored)
        if not bare:
            self._rows("finish", batch, op, (y, self._product, *epilogue), then)

    def _rows(
        self, kernel: str, batch: Batch, of: Tensor, arguments: Sequence[Argument], then: Next
    ) -> None:
        blocks, threads = -(-of.width // (HELD * ROW_THREADS)), ROW_THREADS
        if then.gain:  # a norm needs its whole row in one block
            blocks, threads = 1, blocks * threads
        if threads > MOST_THREADS:
            raise CudaError(f"a norm of width {of.width} is not supported on CUDA")
        count, grid = Pointer(batch.counts + 4 * of.axis), (batch.bucket[of.axis], blocks)
        self._device.launch(kernel, grid, threads, (count, of.width, *arguments, *then))

    def _make_tables(self, op: ops.Attention) -> None:
        tokens, width = self.room[Axis.TOKENS], op.width // op.heads
        if width > HEAD_WIDTHS[-1]:
            raise CudaError(f"heads of width {width} are not supported on CUDA")
        if op.rotary_base is not None and (op.rotary_base, width) not in self._tables:
            self._tables[op.rotary_base, width] = self._store.put(
                rotary_table(op.rotary_base, width, tokens)
            )
        if op.relative and op.relative.bucket not in self._tables:
            table = op.relative.bucket(np.arange(-tokens, tokens)).astype(np.int32)
            self._tables[op.relative.bucket] = Pointer(self._store.put(table) + 4 * tokens)

    def _attend(self, op: ops.Attention, batch: Batch, y: Pointer, halves: Pointer) -> None:
        tokens, width, resident = batch.bucket[0], op.width // op.heads, self._residents[op]
        in_halves, window = resident.format is Format.F16, -1 if op.window is None else op.window
        sequences = batch.counts, batch.offsets

        rotary = self._tables.get((op.rotary_base, width), NULL)
        split = self._planes, in_halves, self.address(op.x), op.width, width, op.scale, rotary
        grid = tokens, -(-op.width // ROW_THREADS)
        self._device.launch("split_heads", grid, ROW_THREADS, (*sequences, *split))

        arguments: tuple[Argument, ...]
        if in_halves:
            kernel, queries = f"attend_in_halves_{width}", HALF_QUERIES_PER_BLOCK
            arguments = y, halves, self._planes, tokens, window
        else:
            widest = next(widest for widest in HEAD_WIDTHS if widest >= width)
            kernel, queries, relative = f"attend_{widest}", QUERIES_PER_BLOCK, op.relative
            buckets = (self._tables[relative.bucket], len(relative.keys)) if relative else (NULL, 0)
            positions = resident.values, resident.extra, *buckets
            arguments = y, self._planes, width, tokens, window, *positions
        grid = -(-tokens // queries), op.heads
        self._device.launch(kernel, grid, ATTENTION_THREADS, (*sequences, *arguments))

"""Turns a plan into launches: its buffers at one capacity, and its ops at one bucket's size."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .. import ops
from ..ops import Activation, Axis, Tensor
from ..plan import Flat, Plan
from ..weights import rotary_table
from .device import NULL, Argument, CudaError, Device, Format, Pointer
from .resident import Resident, Store

ROW_THREADS = 256
ATTENTION_THREADS, QUERIES_PER_BLOCK = 128, 8  # as in attention.cu
HEAD_WIDTHS = (32, 64, 128)
NOTHING_NEXT = (NULL, NULL, 0.0, NULL, 0)

Rows = Sequence[int]
"""A size for each axis."""


class Launcher:
    def __init__(
        self, device: Device, plan: Plan, residents: Mapping[Tensor, Resident], room: Rows
    ) -> None:
        self._device, self._plan, self._residents = device, plan, residents
        self.room = room
        self._store = store = Store(device)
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

        # All that goes up for a batch: its counts, then the index vectors of `Flat`.
        tokens, sequences, picks = room
        starts = [0, *accumulate((len(Axis), tokens, tokens, picks, sequences + 1))]
        self._staged = device.pinned(4 * starts[-1]).view(np.int32)
        self._starts = starts[:-1]
        base = store.empty(self._staged.nbytes)
        self._counts, self._ids, self._kinds, self._picks, self._offsets = (
            Pointer(base + 4 * start) for start in self._starts
        )

    def address(self, tensor: Tensor | None) -> Pointer:
        return self._buffers[self._plan.buffer_of[tensor]] if tensor else NULL

    def upload(self, flat: Flat) -> None:
        for start, values in zip(self._starts, (flat.rows, *flat[:4]), strict=True):
            self._staged[start : start + len(values)] = values
        self._device.upload(self._counts, self._staged)

    def launch_all(self, bucket: Rows) -> None:
        order, prepared = self._plan.order, False
        for op, after in zip(order, [*order[1:], None], strict=True):
            if isinstance(op, ops.Linear) and not prepared and self._needs_operand(op):
                self._rows(
                    "convert",
                    bucket,
                    op.axis,
                    self.address(op.x),
                    op.x.width,
                    *self._operand_for(op),
                )
            feeds = isinstance(after, ops.Linear) and after.x is op and self._needs_operand(after)
            prepared = self._launch(
                op, bucket, self._operand_for(after) if after and feeds else NOTHING_NEXT
            )

    def _launch(self, op: Tensor, bucket: Rows, then: Sequence[Argument]) -> bool:
        """Whether it also prepared the next product's operand, as `then` describes it."""
        resident, y = self._residents[op], self.address(op)
        row = bucket, op.axis, y, op.width
        match op:
            case ops.Embed():
                index = self._kinds if op.by_kind else self._ids
                self._rows(
                    "look_up",
                    *row,
                    resident.values,
                    resident.format,
                    index,
                    self.address(op.add),
                    *then,
                )
            case ops.Gather():
                self._rows(
                    "look_up", *row, self.address(op.x), Format.F32, self._picks, NULL, *then
                )
            case ops.Pool():
                self._rows("pool", *row, self.address(op.x), self._offsets, *then)
            case ops.Normalise():
                self._rows(
                    "convert",
                    bucket,
                    op.axis,
                    self.address(op.x),
                    op.width,
                    *resident.norm,
                    y,
                    Format.F32,
                )
                return False
            case ops.Attention():
                self._attend(op, bucket[Axis.TOKENS])
                return False
            case ops.Linear():
                split = resident.format is Format.SPLIT
                bare = (
                    not (split or resident.extra or op.gated or op.add)
                    and op.activation is Activation.IDENTITY
                )
                self._device.multiply(
                    y if bare else self._product,
                    self._operand if self._needs_operand(op) else self.address(op.x),
                    resident.values,
                    (bucket[op.axis] * (2 if split else 1), *op.matrix.shape),
                    Format.F16 if split else resident.format,
                )
                if bare:
                    return False
                epilogue = split, resident.extra, op.activation, op.gated, self.address(op.add)
                self._rows("finish", *row, self._product, *epilogue, *then)
        return then is not NOTHING_NEXT

    def _needs_operand(self, op: ops.Linear) -> bool:
        return op.norm is not None or self._residents[op].format is not Format.F32

    def _operand_for(self, op: Tensor) -> tuple[Argument, ...]:
        return *self._residents[op].norm, self._operand, self._residents[op].format

    def _rows(self, kernel: str, bucket: Rows, axis: Axis, *arguments: Argument) -> None:
        count = Pointer(self._counts + 4 * axis)
        self._device.launch(kernel, (bucket[axis], 1), ROW_THREADS, (count, *arguments))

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

    def _attend(self, op: ops.Attention, tokens: int) -> None:
        batch, width, resident = (
            (self._counts, self._offsets),
            op.width // op.heads,
            self._residents[op],
        )
        rotary = self._tables.get((op.rotary_base, width), NULL)
        split = self._planes, self.address(op.x), op.heads, width, tokens, op.scale, rotary
        self._device.launch("split_heads", (tokens, 1), ROW_THREADS, (*batch, *split))

        buckets = (
            (self._tables[op.relative.bucket], len(op.relative.keys)) if op.relative else (NULL, 0)
        )
        window = -1 if op.window is None else op.window
        self._device.launch(
            f"attend_{next(widest for widest in HEAD_WIDTHS if widest >= width)}",
            (-(-tokens // QUERIES_PER_BLOCK), op.heads),
            ATTENTION_THREADS,
            (
                *batch,
                self.address(op),
                self._planes,
                width,
                tokens,
                window,
                resident.values,
                resident.extra,
                *buckets,
            ),
        )

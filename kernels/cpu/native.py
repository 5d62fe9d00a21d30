"""The C kernels as a backend: a graph becomes a list of steps that one call runs."""

from array import array
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from .. import _native, ops
from ..ops import Axis, Graph, Tensor, Tokens
from ..plan import Plan
from ..weights import Floats, Norm, Shelf, Stored, rotary_table
from .memory import Arena, Table, address, round_up, view
from .packing import WIDEST_PANEL, Packer


class Op(IntEnum):
    ROWS = 0
    LINEAR = 1
    ATTENTION = 2
    POOL = 3
    EXIT = 4


class Step(NamedTuple):
    """An op with packed weights. Its buffer addresses are set once the sizes are known."""

    op: Op
    axis: Axis
    y: int
    x: int | Table
    """A buffer's number, or a table."""
    add: int | None
    row_from: str | None
    """The index vector that says which row of x to read."""
    fields: dict[str, Any]


class Native:
    takes_exits = True

    def __init__(
        self, kernels: str, threads: int, precision: str = "fp32", shelf: Shelf | None = None
    ) -> None:
        if kernels not in _native.paths(precision == "int8"):
            raise ValueError(f"this CPU cannot run {precision} on the {kernels} kernels")
        self.kernels = kernels
        self.precision = precision
        self._engine = _native.engine(kernels, threads)
        self._pack = Packer(self._engine, kernels, precision == "int8", shelf)

    def compile(self, graph: Graph) -> "Compiled":
        return Compiled(graph, self._engine, self._pack, self.precision == "int8")


class Compiled:
    def __init__(self, graph: Graph, engine: object, pack: Packer, int8: bool) -> None:
        self._engine, self._int8 = engine, int8
        self._weights = Arena()
        self._plan = Plan(graph)
        products = [tensor for tensor in self._plan.order if isinstance(tensor, ops.Linear)]
        self._matrices, self._blocks = pack(products, self._weights)
        self._steps = [self._lower(tensor) for tensor in self._plan.order]
        self._outputs = {
            name: (self._plan.buffer_of[tensor], tensor.axis)
            for name, tensor in graph.outputs.items()
        }
        self._has_exits = bool(graph.exits)
        if graph.exits:
            self._add_exits(graph)
        self._plan.forget_graph()
        self._bind((64, 8, 8))

    def __call__(self, batch: Sequence[Tokens]) -> dict[str, Floats]:
        flat = self._plan.flatten(batch)
        rows, room = flat.rows, self._room
        if rows[0] > room[0] or rows[1] > room[1] or rows[2] > room[2]:
            self._bind([max(had, round_up(n, 256)) for had, n in zip(room, rows, strict=True)])
        for vector, values in zip(self._indices.values(), flat[:4], strict=True):
            if values:
                vector[: len(values)] = values
        if self._has_exits:
            travellers = [n for i, sequence in enumerate(batch) for n in (i, sequence.thorough)]
            self._travellers[: len(travellers)] = travellers
        _native.run(self._engine, self._code, rows, flat.longest, self._offsets)
        return {name: self._buffers[n][: rows[axis]] for name, (n, axis) in self._outputs.items()}

    def alone(self, ids: list[int]) -> list[float]:
        """The "logits" of one sequence.

        This avoids numpy, because each forward pass evicts numpy's code from the CPU's cache.
        """
        length = len(ids)
        if length > self._room[0] or max(ids) >= self._plan.vocabulary:
            return list(map(float, self([Tokens(ids)])["logits"][0]))
        vector, offsets, traveller, logits = self._plain
        vector[:length] = array("I", ids)
        offsets[1], traveller[0] = length, 0
        _native.run(self._engine, self._code, (length, 1, 0), length, self._offsets)
        return cast(list[float], logits.tolist())

    def _lower(self, tensor: Tensor) -> Step:
        buffer_of = self._plan.buffer_of

        def step(
            op: Op,
            x: Tensor | Stored,
            index: str | None = None,
            add: Tensor | None = None,
            **fields: Any,
        ) -> Step:
            source = buffer_of[x] if isinstance(x, Tensor) else Table(x)
            addend = buffer_of[add] if add else None
            return Step(op, tensor.axis, buffer_of[tensor], source, addend, index, fields)

        match tensor:
            case ops.Embed():
                return step(Op.ROWS, tensor.table, "kinds" if tensor.by_kind else "ids", tensor.add)
            case ops.Normalise():
                return step(Op.ROWS, tensor.x, norm=self._norm(tensor.norm))
            case ops.Gather():
                return step(Op.ROWS, tensor.x, "picks")
            case ops.Pool():
                return step(Op.POOL, tensor.x)
            case ops.Linear():
                return step(
                    Op.LINEAR,
                    tensor.x,
                    add=tensor.add,
                    norm=self._norm(tensor.norm),
                    matrix=self._matrices.pop(tensor),
                    activation=tensor.activation,
                )
            case ops.Attention():
                return step(Op.ATTENTION, tensor.x, **self._attention(tensor))
        raise TypeError(f"{type(tensor).__name__} is not an op")

    def _add_exits(self, graph: Graph) -> None:
        """Adds a step after each exit's logits, which drops the sequences that are decided.

        The logits of those sequences are collected in a separate buffer.
        """
        plan, last = self._plan, graph.outputs["logits"]
        answers = len(plan.buffers)
        plan.buffers.append((last.axis, last.width))
        self._outputs = {"logits": (answers, last.axis)}
        ways = [(w.logits, plan.buffer_of[w.state], w.classes, w.margin) for w in graph.exits]
        for logits, *rule in reversed([*ways, (last, None, 0, 0.0)]):
            source = plan.buffer_of[logits]
            step = Step(Op.EXIT, last.axis, answers, source, None, None, {"exit": rule})
            self._steps.insert(plan.order.index(logits) + 1, step)

    def _norm(self, norm: Norm | None) -> tuple[int, int, float]:
        if norm is None:
            return 0, 0, 0.0
        keep = self._weights.copy
        return address(keep(norm.gain)), address(keep(norm.shift)), norm.eps

    def _attention(self, op: ops.Attention) -> dict[str, Any]:
        window = -1 if op.window is None else op.window
        fields: dict[str, Any] = {"heads": op.heads, "scale": op.scale, "window": window}
        fields["rough"] = self._int8
        head_width = op.width // op.heads
        if op.rotary_base is not None:
            fields["rotary"] = op.rotary_base, head_width
        if op.relative:
            stride = len(op.relative.keys)
            keys, queries = (
                self._weights.copy(table.reshape(stride, op.heads, head_width).swapaxes(0, 1))
                for table in (op.relative.keys, op.relative.queries * op.scale)
            )
            fields["relative"] = address(keys), address(queries), op.relative.bucket, stride
        return fields

    def _bind(self, room: Sequence[int]) -> None:
        """Make buffers with `room` rows on each axis, and encode the steps against them."""
        tokens, sequences, picks = room
        arena = Arena()
        # The extra 16 keeps rows from sharing cache sets.
        buffers = [
            arena.floats(room[axis], round_up(width, WIDEST_PANEL) + 16)[:, :width]
            for axis, width in self._plan.buffers
        ]
        sizes = {"ids": tokens, "kinds": tokens, "picks": picks, "offsets": sequences + 1}
        indices = {name: arena.floats(size).view(np.int32) for name, size in sizes.items()}
        self._travellers = arena.floats(2 * sequences).view(np.int32)

        @cache
        def rotary(base: float, head_width: int) -> int:
            return address(arena.copy(rotary_table(base, head_width, tokens)))

        @cache
        def distance_zero(bucket: Any) -> int:
            table = arena.floats(2 * tokens).view(np.int32)
            table[:] = bucket(np.arange(-tokens, tokens))
            return address(table[tokens:])

        code = []
        for step in self._steps:
            fields = dict(step.fields)
            if step.add is not None:
                fields["add"] = view(buffers[step.add])
            if step.row_from:
                fields["index"] = address(indices[step.row_from])
            if "rotary" in fields:
                fields["rotary"] = rotary(*fields["rotary"])
            if "relative" in fields:
                keys, queries, bucket, stride = fields["relative"]
                fields["relative"] = keys, queries, distance_zero(bucket), stride
            if "exit" in fields:
                state, *rule = fields["exit"]
                rows = (0, 0, 0, 0) if state is None else view(buffers[state])
                fields["exit"] = rows, address(self._travellers), *rule
            x = view(buffers[step.x]) if isinstance(step.x, int) else step.x.view
            code.append(_native.step(step.op, step.axis, view(buffers[step.y]), x, **fields))

        self._room, self._arena, self._buffers, self._indices = room, arena, buffers, indices
        self._code, self._offsets = b"".join(code), address(indices["offsets"])
        if "logits" in self._outputs:
            first = buffers[self._outputs["logits"][0]][0]
            lone = (
                indices["ids"].view(np.uint32),
                indices["offsets"],
                self._travellers.view(np.int64),
            )
            self._plain = [vector.data for vector in (*lone, first)]

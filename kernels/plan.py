"""What backends with their own buffers share: buffer reuse, size buckets and flat batches."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .ops import Axis, Embed, Graph, Tensor, Tokens, schedule


def last_uses(order: Sequence[Tensor], keep: Collection[Tensor]) -> dict[Tensor, list[Tensor]]:
    """For each tensor, the sources that nothing reads once it is made."""
    last = {source: tensor for tensor in order for source in tensor.sources()}
    spent: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in order}
    for source, tensor in last.items():
        if source not in keep:
            spent[tensor].append(source)
    return spent


Bucket = tuple[int, int, int]
"""A capacity on each axis. A GPU records its work once for all the batches that fit a bucket."""


def bucket_for(tokens: int, sequences: int, picks: int) -> Bucket:
    """Rounds a batch's sizes up to a bucket.

    Tokens go up in steps of 16 to 128, then by a half or a third. The other axes go up eightfold.
    """
    step = 16 if tokens <= 128 else 1 << (tokens - 1).bit_length() - 2
    return -(-tokens // step) * step, _power_above(sequences, 8), _power_above(picks, 16)


def _power_above(count: int, size: int) -> int:
    while size < count:
        size *= 8
    return size


class Flat(NamedTuple):
    """A batch as index vectors; `picks` count from the batch's first token."""

    ids: list[int]
    kinds: list[int]
    picks: list[int]
    offsets: list[int]
    longest: int

    @property
    def rows(self) -> tuple[int, int, int]:
        """How many rows each axis has."""
        return len(self.ids), len(self.offsets) - 1, len(self.picks)


class Plan:
    """A graph's tensors in order, each with a numbered buffer that is reused once it is free."""

    def __init__(self, graph: Graph) -> None:
        self.outputs = [*(way.logits for way in graph.exits), *graph.outputs.values()]
        self.order = schedule(self.outputs)
        self.buffers: list[tuple[Axis, int]] = []
        self.buffer_of: dict[Tensor, int] = {}
        free: dict[tuple[Axis, int], list[int]] = defaultdict(list)
        for tensor, spent in last_uses(self.order, self.outputs).items():
            shape = tensor.axis, tensor.width
            if not free[shape]:
                free[shape].append(len(self.buffers))
                self.buffers.append(shape)
            self.buffer_of[tensor] = free[shape].pop()
            for source in spent:
                free[source.axis, source.width].append(self.buffer_of[source])

        tables = [tensor for tensor in self.order if isinstance(tensor, Embed)]
        self.vocabulary = min(len(t.table) for t in tables if not t.by_kind)
        self._kinds = min((len(t.table) for t in tables if t.by_kind), default=0)

    def forget_graph(self) -> None:
        """Releases the tensors, and with them the weights that a backend has already packed."""
        self.outputs, self.order, self.buffer_of = [], [], {}

    def flatten(self, batch: Sequence[Tokens]) -> Flat:
        """Lay a batch end to end, checking every index, since kernels do not."""
        ids: list[int] = []
        kinds: list[int] = []
        picks: list[int] = []
        offsets = [0]
        longest = 0
        for sequence in batch:
            length = len(sequence.ids)
            if not length or min(sequence.ids) < 0 or max(sequence.ids) >= self.vocabulary:
                raise ValueError(f"a sequence needs token ids from 0 to {self.vocabulary - 1}")
            if sequence.picks:
                if min(sequence.picks) < 0 or max(sequence.picks) >= length:
                    raise ValueError("a pick lies outside its sequence")
                picks += [len(ids) + pick for pick in sequence.picks]
            if self._kinds:
                if not 0 <= sequence.kind < self._kinds:
                    raise ValueError(f"there is no sequence kind {sequence.kind}")
                kinds += [sequence.kind] * length
            ids += sequence.ids
            offsets.append(len(ids))
            longest = max(longest, length)
        return Flat(ids, kinds, picks, offsets, longest)

"""Trains a low-rank adapter on the encoder's first layers, under linear heads.

Sequences are packed into rows of one length, so that nothing is spent on padding.
"""

import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from heads import Head, Targets
from rows import Row, roughen
from safetensors import safe_open

from turnout.scorers.encoders.modernbert import LOCAL, Config
from turnout.scorers.families.features import NORM_EPS, Reader

ROUTE_TOKENS = 64
ROW_TOKENS = 128
ROWS_PER_BATCH = 6
DROPOUT = 0.1
HEAD_RATE = 1e-3
EXIT_WEIGHT = 0.25
EXIT_PULL = 0.4
"""The share of an early head's gradient that reaches the layers. More costs accuracy."""
MATRICES = ("attn.Wqkv", "attn.Wo", "mlp.Wi", "mlp.Wo")
PRODUCTS = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
"""bfloat16 is several times faster on a CPU that has it, and far slower on any other."""


class Batch(NamedTuple):
    members: list[int]
    """Which of the sequences it holds."""
    ids: torch.Tensor
    owners: torch.Tensor
    """For each token, its sequence's place in `members`, or -1 for padding."""
    starts: list[int]


class Adapted(torch.nn.Module):
    """A frozen matrix plus up @ down, which the scorer merges into it at load."""

    def __init__(self, base: torch.Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = base.shape
        self.base = base.to(PRODUCTS)
        self.down = torch.nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = torch.nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, x: torch.Tensor) -> Any:
        x = x.to(PRODUCTS)
        low = F.linear(x, self.down.to(PRODUCTS))
        return torch.addmm(F.linear(x, self.base), low, self.up.to(PRODUCTS).T)


class Classifier(torch.nn.Module):
    """A head after each of `depths` layers."""

    def __init__(
        self, folder: Path, depths: Sequence[int], rank: int, classes: int, conditions: int
    ) -> None:
        super().__init__()
        config = self.config = Config.read(folder / "config.json")
        with safe_open(folder / "model.safetensors", "pt") as file:
            self.frozen = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        self.layers = torch.nn.ModuleList(
            torch.nn.ModuleList(
                Adapted(self.frozen[f"layers.{layer}.{name}.weight"], rank) for name in MATRICES
            )
            for layer in range(depths[-1])
        )
        self.heads = torch.nn.ModuleDict(
            {str(depth): Head(2 * config.hidden_size, classes, conditions) for depth in depths}
        )

    def forward(self, batch: Batch) -> Any:
        """What each head reads, by sequence and head."""
        c, owners = self.config, batch.owners.view(-1, ROW_TOKENS)
        places = torch.arange(ROW_TOKENS)
        together = (owners[:, :, None] == owners[:, None, :])[:, None]
        near = together & ((places[:, None] - places).abs() <= c.local_attention // 2)
        owns = (batch.owners == torch.arange(len(batch.members))[:, None]).float()
        means, features = owns / owns.sum(1, keepdim=True), []

        x = self.frozen["embeddings.tok_embeddings.weight"][batch.ids].float()
        x = F.dropout(self._norm(x, "embeddings.norm"), DROPOUT, self.training)
        for layer, (qkv, out, wide, narrow) in enumerate(self.layers):
            at, kind = f"layers.{layer}", c.kind(layer)
            mixed = qkv(self._norm(x, f"{at}.attn_norm") if layer else x)
            x = x + out(self._attend(mixed, near if kind == LOCAL else together, kind))
            value, gate = wide(self._norm(x, f"{at}.mlp_norm")).chunk(2, -1)
            x = x + narrow(getattr(F, c.hidden_activation)(value) * gate)
            if str(layer + 1) in self.heads:
                pull = 1 if layer + 1 == len(self.layers) else EXIT_PULL
                normal = F.layer_norm(x.detach().lerp(x, pull), [c.hidden_size], eps=NORM_EPS)
                pooled = torch.cat([means @ normal, normal[batch.starts]], 1)
                features.append(F.dropout(pooled, DROPOUT, self.training))
        return torch.stack(features, 1)

    def adapter(self) -> dict[str, torch.Tensor]:
        """As it is stored."""
        return {name: value.detach().half() for name, value in self._adapter().items()}

    def start_from(self, stored: dict[str, torch.Tensor]) -> None:
        for name, value in self._adapter().items():
            value.data.copy_(stored[name])
        for name, head in self.named_heads().items():
            head.start_from(stored[f"{name}.weight"], stored[f"{name}.bias"])

    def named_heads(self) -> dict[str, Any]:
        *exits, _ = self.heads
        names = [*(f"exit.{depth}" for depth in exits), "head"]
        return dict(zip(names, self.heads.values(), strict=True))

    def _adapter(self) -> dict[str, torch.nn.Parameter]:
        return {
            f"layers.{layer}.{name}.{part}": value
            for layer, matrices in enumerate(self.layers)
            for name, matrix in zip(MATRICES, matrices, strict=True)
            for part, value in matrix.named_parameters()
        }

    def _norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        scale = self.frozen[f"{name}.weight"].float()
        return F.layer_norm(x, scale.shape, scale, eps=self.config.norm_eps)

    def _attend(self, qkv: torch.Tensor, mask: torch.Tensor, kind: str) -> torch.Tensor:
        """Rotary positions are relative, so a sequence may lie anywhere in its row."""
        heads = self.config.num_attention_heads
        half = self.config.hidden_size // heads // 2
        q, k, v = qkv.float().view(-1, ROW_TOKENS, 3, heads, 2 * half).permute(2, 0, 3, 1, 4)
        rates = self.config.rotary_base(kind) ** (-torch.arange(half) / half)
        angles = torch.arange(ROW_TOKENS)[:, None] * rates
        cos, sin = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)
        q, k = (t * cos + t.roll(half, -1) * sin for t in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, mask)
        return mixed.transpose(1, 2).reshape(-1, self.config.hidden_size)


def batches(sequences: Sequence[list[int]], rng: random.Random) -> Iterator[Batch]:
    """Each sequence goes, in random order, into the first row of the last few that has room."""
    rows: list[list[int]] = []
    room: list[int] = []
    for i in rng.sample(range(len(sequences)), len(sequences)):
        recent = range(max(0, len(rows) - 64), len(rows))
        row = next((r for r in recent if room[r] >= len(sequences[i])), len(rows))
        if row == len(rows):
            rows.append([])
            room.append(ROW_TOKENS)
        rows[row].append(i)
        room[row] -= len(sequences[i])
    rng.shuffle(rows)
    for first in range(0, len(rows), ROWS_PER_BATCH):
        members, starts, ids, owners = [], [], [], []
        for row in rows[first : first + ROWS_PER_BATCH]:
            for i in row:
                starts.append(len(ids))
                ids += sequences[i]
                owners += [len(members)] * len(sequences[i])
                members.append(i)
            owners += [-1] * (-len(ids) % ROW_TOKENS)
            ids += [0] * (-len(ids) % ROW_TOKENS)
        yield Batch(members, torch.tensor(ids), torch.tensor(owners), starts)


def tokens_of(read: Reader, row: Row, text: str) -> list[int]:
    """As it is served: only a long request is read to the reader's own limit."""
    return read(text, None if row.is_long else ROUTE_TOKENS)


@torch.no_grad()
def features_of(model: Classifier, read: Reader, rows: Sequence[Row]) -> torch.Tensor:
    model.eval()
    features: dict[int, torch.Tensor] = {}
    for batch in batches([tokens_of(read, row, row.text) for row in rows], random.Random(0)):
        features.update(zip(batch.members, model(batch), strict=True))
    return torch.stack([features[i] for i in range(len(rows))])


def fit(model: Classifier, read: Reader, epochs: Sequence[Sequence[Row]], rate: float) -> None:
    rng = random.Random(0)
    optimiser = torch.optim.AdamW(
        [
            {"params": model.layers.parameters(), "peak": rate},
            {"params": model.heads.parameters(), "peak": HEAD_RATE},
        ],
        weight_decay=0.05,
        fused=True,
    )
    *exits, head = model.heads.values()
    seen = 0
    for epoch, rows in enumerate(epochs):
        model.train()
        began, total = time.monotonic(), 0.0
        sequences = [tokens_of(read, row, roughen(row.text, rng)) for row in rows]
        usual_size = ROW_TOKENS * ROWS_PER_BATCH * len(rows) / sum(map(len, sequences))
        for batch in batches(sequences, rng):
            seen += len(batch.members)
            progress = seen / sum(map(len, epochs))
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * min(progress / 0.06, 1 - progress)
            targets = Targets.of([rows[i] for i in batch.members], head.conditions)
            *early, last = model(batch).unbind(1)
            logits = head(last)
            loss = targets.loss(logits)
            total += loss.item()
            for way, features in zip(exits, early, strict=True):
                own = way(features)
                imitation = targets.imitation(own, logits.detach())
                loss = loss + EXIT_WEIGHT * torch.lerp(targets.loss(own), imitation, progress / 2)
            torch.autograd.backward(loss / usual_size)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
        print(f"epoch {epoch + 1}: loss {total / len(rows):.4f}, {time.monotonic() - began:.0f} s")

"""Trains the adapter in config/described.safetensors. Then run calibrate.py.

"$(scripts/setup references)/bin/python" scripts/described/train_adapter.py

A batch is the classes of a few subjects, so that the wrong answers are near ones. Each request must
pick out its class's description and another of its requests. So few rows would soon be learnt by
heart, so most of the loss is distillation: these texts, and unlabelled ones, must lie where larger
encoders put them.
"""

import random
import time
from itertools import cycle, islice
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from subjects import Described, read_subjects, read_unlabelled
from teachers import MPNET, MXBAI, table, teacher
from transformers import AutoModel

from turnout.daemon.models.hub import fetch
from turnout.scorers.encoders.modernbert import Config
from turnout.scorers.families.described import ADAPTER, ENCODER
from turnout.scorers.families.features import NORM_EPS, Reader
from turnout.scorers.families.options import ChoiceOption

TEACHERS = {MXBAI: 0.65, MPNET: 0.25}
"""Each one's share in a similarity. The rest is the encoder's own, as it was before training."""
RANK, EPOCHS, RATE = 24, 9, 1.5e-3
CLASSES_A_BATCH, UNLABELLED_A_BATCH, STEPS_AN_ALIGNMENT = 24, 48, 60
PLACE_WEIGHT, NEIGHBOURS_WEIGHT = 12.0, 3.0
TEMPERATURE, TEACHING_TEMPERATURE = 0.05, 0.1
SHRINK = 0.85
"""The share of the learnt change that is kept. A step back does better on unseen subjects."""
ROW_TOKENS = 64
"""Texts are packed into rows this long, which is within the encoder's local window."""


class Adapted(torch.nn.Module):
    def __init__(self, base: torch.nn.Linear) -> None:
        super().__init__()
        self.base = base.bfloat16()
        self.down = torch.nn.Parameter(torch.randn(RANK, base.in_features) / base.in_features**0.5)
        self.up = torch.nn.Parameter(torch.zeros(base.out_features, RANK))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.bfloat16()
        change = F.linear(F.linear(x, self.down.bfloat16()), self.up.bfloat16())
        return (self.base(x) + change).float()


class Student(torch.nn.Module):
    """Gives the features that the scorer does."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.read = Reader(folder, Config.read(folder / "config.json"), ROW_TOKENS)
        encoder = AutoModel.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
        width = encoder.config.hidden_size
        encoder.final_norm = torch.nn.LayerNorm(width, NORM_EPS, elementwise_affine=False)
        encoder.embeddings.drop.p = 0.05
        for name, module in list(encoder.named_modules()):
            if isinstance(module, torch.nn.Linear):
                encoder.set_submodule(name, Adapted(module))
        self.encoder = encoder

    def forward(self, texts: list[str]) -> torch.Tensor:
        rows: list[list[tuple[int, int, int]]] = []
        for owner, ids in sorted(enumerate(map(self.read, texts)), key=lambda pair: -len(pair[1])):
            row = next((row for row in rows if len(row) + len(ids) <= ROW_TOKENS), None)
            if row is None:
                rows.append(row := [])
            row += [(token, position, owner) for position, token in enumerate(ids)]
        padded = torch.tensor([row + [(0, 0, -1)] * (ROW_TOKENS - len(row)) for row in rows])
        tokens, positions, owners = padded.unbind(-1)
        together = owners[:, None, :, None] == owners[:, None, None, :]
        masks = {"full_attention": together, "sliding_attention": together}
        states = self.encoder(tokens, masks, positions).last_hidden_state.flatten(0, 1)
        own = (owners.flatten() == torch.arange(len(texts))[:, None]).float()
        first = own * (positions.flatten() == 0)
        return torch.cat([own / own.sum(1, keepdim=True) @ states, first @ states], 1)


def retyped(text: str, rng: random.Random) -> str:
    """So that case and punctuation predict nothing."""
    tidy = text[0].upper() + text[1:] + (rng.choice(".?") if text[-1].isalnum() else "")
    return rng.choices([text, tidy, text.lower().replace(",", "").rstrip("?.!")], [5, 3, 2])[0]


class Aims:
    """Where the teachers put each text, and where the student last did."""

    def __init__(self, student: Student, texts: list[str]) -> None:
        self._rows = {text: row for row, text in enumerate(texts)}
        before = table(student, texts)
        self.centre = before.mean(0)
        self._latest = F.normalize(before - self.centre)
        taught = [(share, table(teacher(name), texts)) for name, share in TEACHERS.items()]
        taught.append((1 - sum(TEACHERS.values()), before))
        self._taught = torch.cat(
            [share**0.5 * F.normalize(x - x.mean(0)) for share, x in taught], 1
        )
        self.align()

    def align(self) -> None:
        """Finds the rotation that best lays the teachers' space over the student's (Procrustes)."""
        left, _, right = torch.linalg.svd(self._taught.T @ self._latest, full_matrices=False)
        self._rotation = left @ right

    def of(self, *texts: str) -> torch.Tensor:
        return F.normalize(sum(self._taught[self._rows[text]] for text in texts if text), dim=0)

    def loss(self, points: torch.Tensor, aims: torch.Tensor) -> torch.Tensor:
        """Each point should lie at its aim, and have the same neighbours."""
        apart = 1 - F.cosine_similarity(points, aims @ self._rotation).mean()
        not_itself = -1e3 * torch.eye(len(points))
        ours, theirs = ((x @ x.T + not_itself) / TEACHING_TEMPERATURE for x in (points, aims))
        return PLACE_WEIGHT * apart + NEIGHBOURS_WEIGHT * F.cross_entropy(ours, theirs.softmax(1))

    def note(self, texts: list[str], points: torch.Tensor) -> None:
        self._latest[[self._rows[text] for text in texts]] = points.detach()


def picking_loss(points: torch.Tensor) -> torch.Tensor:
    """Of three equal blocks: a request of each class, another of each, and the options."""
    count = len(points) // 3
    blocks = (points @ points.T / TEMPERATURE).view(3, count, 3, count).transpose(1, 2)
    # Requests pick their option; and, at half the weight, options pick requests and so do requests.
    weights = {(0, 2): 2, (1, 2): 2, (2, 0): 1, (2, 1): 1, (0, 1): 1, (1, 0): 1}
    losses = (w * F.cross_entropy(blocks[at], torch.arange(count)) for at, w in weights.items())
    return sum(losses) / sum(weights.values())


def step_loss(
    student: Student, batch: list[Described], unlabelled: list[str], aims: Aims, rng: random.Random
) -> torch.Tensor:
    firsts, seconds = zip(*(rng.sample(row.requests, 2) for row in batch), strict=True)
    requests = [*unlabelled, *firsts, *seconds]
    with_descriptions = rng.random() < 0.35
    options = [
        ChoiceOption(row.name, row.description if with_descriptions else "") for row in batch
    ]
    texts = [retyped(text, rng) for text in requests] + [rng.choice(o.phrasings()) for o in options]

    points = F.normalize(student(texts) - aims.centre)
    aims.note(requests, points[: len(requests)])
    wanted = [*map(aims.of, requests), *(aims.of(o.words, o.description) for o in options)]
    return picking_loss(points[len(unlabelled) :]) + aims.loss(points, torch.stack(wanted))


def main() -> None:
    torch.manual_seed(0)
    rng, subjects, unlabelled = random.Random(0), read_subjects(held_out=False), read_unlabelled()
    rows = [row for subject in subjects for row in subject]
    texts = {
        t for row in rows for t in (ChoiceOption(row.name).words, row.description, *row.requests)
    }
    student = Student(fetch(ENCODER)).eval()
    aims = Aims(student, sorted({*texts, *unlabelled}))

    order = [row for _ in range(EPOCHS) for s in rng.sample(subjects, len(subjects)) for row in s]
    extras = cycle(rng.sample(unlabelled, len(unlabelled)))
    trained = {n: p for n, p in student.encoder.named_parameters() if p.requires_grad}
    optimiser = torch.optim.AdamW(trained.values(), weight_decay=0.01, fused=True)
    student.train()
    for step, at in enumerate(range(0, len(order) - CLASSES_A_BATCH, CLASSES_A_BATCH), 1):
        progress = (at + CLASSES_A_BATCH / 2) / len(order)
        optimiser.param_groups[0]["lr"] = RATE * min(progress / 0.1, (1 - progress) / 0.9)
        batch, extra = order[at : at + CLASSES_A_BATCH], list(islice(extras, UNLABELLED_A_BATCH))
        loss = step_loss(student, batch, extra, aims, rng)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if step % STEPS_AN_ALIGNMENT == 0:
            aims.align()
        print(f"{progress:.0%}: loss {loss.item():.3f}, {time.process_time():.0f} s", flush=True)
    kept = {n: p.detach() * (SHRINK if n.endswith(".up") else 1) for n, p in trained.items()}
    save_file({name: value.half() for name, value in kept.items()}, ADAPTER)


if __name__ == "__main__":
    main()

"""Rebuilds the default classifier in config/default from the rows in data/.

    "$(scripts/setup references)/bin/python" scripts/classifier/train.py

It trains a low-rank adapter on the encoder's first layers, with a linear head over them. A
twelfth of the rows is held out, and sets the temperature that calibrates the probabilities.
"""

import argparse
import json
import math
import random
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from transformers import AutoModel

from turnout.config import FOLDER
from turnout.daemon.hub import fetch
from turnout.router.wire import Assignment, Job
from turnout.scorers.devices import open_cpu
from turnout.scorers.features import NORM_EPS, Reader
from turnout.scorers.modernbert import Config
from turnout.scorers.worker import Worker

CLASSES = ["code", "prose", "short"]
ENCODER = "granite-embedding-97m"
MAX_TOKENS = 128
BATCH_TOKENS = 900


class Row(NamedTuple):
    text: str
    label: int


class Adapted(torch.nn.Module):
    """A frozen linear layer plus up @ down, which the scorer merges into it at load."""

    def __init__(self, base: torch.nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = torch.nn.Parameter(torch.randn(rank, base.in_features) / base.in_features**0.5)
        self.up = torch.nn.Parameter(torch.zeros(base.out_features, rank))

    def forward(self, x: torch.Tensor) -> Any:
        return self.base(x) + F.linear(F.linear(x, self.down), self.up)


class Classifier(torch.nn.Module):
    def __init__(self, folder: Path, layers: int, rank: int) -> None:
        super().__init__()
        encoder = AutoModel.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
        width = encoder.config.hidden_size
        encoder.layers = encoder.layers[:layers]
        encoder.final_norm = torch.nn.LayerNorm(width, NORM_EPS, elementwise_affine=False)
        encoder.embeddings.drop.p = 0.1
        for name, module in list(encoder.named_modules()):
            if isinstance(module, torch.nn.Linear):
                encoder.set_submodule(name, Adapted(module, rank))
        self.encoder = encoder
        self.head = torch.nn.Linear(2 * width, len(CLASSES))
        torch.nn.init.zeros_(self.head.weight)

    def forward(self, sequences: list[list[int]]) -> Any:
        longest = max(map(len, sequences))
        ids = torch.tensor([s + [0] * (longest - len(s)) for s in sequences])
        real = torch.arange(longest) < torch.tensor([len(s) for s in sequences])[:, None]
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training):
            states = self.encoder(ids, attention_mask=real).last_hidden_state.float()
        mean = (states * real[..., None]).sum(1) / real.sum(1, keepdim=True)
        return self.head(F.dropout(torch.cat([mean, states[:, 0]], 1), 0.1, self.training))


def read_rows() -> tuple[list[Row], list[Row]]:
    """The training rows and the held-out rows. A row's side depends on its text alone."""
    rows = {}
    for path in sorted((Path(__file__).parent / "data").glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            row = json.loads(line)
            rows[row["text"].casefold()] = Row(row["text"], CLASSES.index(row["class"]))
    sides: tuple[list[Row], list[Row]] = [], []
    for key, row in rows.items():
        sides[zlib.crc32(key.encode()) % 12 == 0].append(row)
    return sides


def roughen(text: str, rng: random.Random) -> str:
    """The same request from another typist, so that case and punctuation predict nothing."""
    draw = rng.random()
    if draw < 0.2:
        text = text.lower().rstrip("?.!")
    elif draw < 0.4:
        text = text[0].upper() + text[1:]
        if text[-1].isalnum() and text[-1].isascii():
            asks = re.match(r"(Wh|How|Is |Are |Can |Do |Does |Did )", text)
            text += "?" if asks else "."
    if rng.random() < 0.1 and len(text) > 20:
        at = rng.randrange(1, len(text) - 2)
        text = text[:at] + rng.choice([text[at + 1], text[at + 1] + text[at]]) + text[at + 2 :]
    return text


def batches(sequences: list[list[int]], rng: random.Random) -> Iterator[list[int]]:
    """Indices of sequences of like length, so that little is padding, in shuffled batches."""
    groups: list[list[int]] = [[]]
    for i in sorted(
        range(len(sequences)), key=lambda i: len(sequences[i]) * rng.uniform(0.85, 1.15)
    ):
        if len(groups[-1]) >= min(40, max(16, BATCH_TOKENS // len(sequences[i]))):
            groups.append([])
        groups[-1].append(i)
    rng.shuffle(groups)
    return iter(groups)


@torch.no_grad()
def logits_of(model: Classifier, read: Reader, rows: list[Row]) -> torch.Tensor:
    model.eval()
    sequences = [read(row.text) for row in rows]
    logits = torch.empty(len(rows), len(CLASSES))
    for batch in batches(sequences, random.Random(0)):
        logits[batch] = model([sequences[i] for i in batch])
    return logits


def fit(model: Classifier, read: Reader, rows: list[Row], epochs: int, rate: float) -> None:
    rng = random.Random(0)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(trained, weight_decay=0.05, fused=True)
    labels = torch.tensor([row.label for row in rows])
    model.train()
    seen = 0
    for epoch in range(epochs):
        began, total = time.monotonic(), 0.0
        sequences = [read(roughen(row.text, rng)) for row in rows]
        for batch in batches(sequences, rng):
            seen += len(batch)
            progress = seen / (epochs * len(rows))
            optimiser.param_groups[0]["lr"] = rate * min(progress / 0.06, 1 - progress)
            logits = model([sequences[i] for i in batch])
            loss = F.cross_entropy(logits, labels[batch], label_smoothing=0.03)
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            total += loss.item() * len(batch)
        print(f"epoch {epoch + 1}: loss {total / len(rows):.4f}, {time.monotonic() - began:.0f} s")


def save(model: Classifier, temperature: float, out: Path) -> None:
    tensors = {
        name.removeprefix("encoder."): value.detach().half()
        for name, value in model.named_parameters()
        if value.requires_grad
    }
    tensors |= {f"head.{k}": v / temperature for k, v in model.head.state_dict().items()}
    manifest = {
        "version": 1,
        "classes": CLASSES,
        "encoder": ENCODER,
        "layers": len(model.encoder.layers),
        "max_tokens": MAX_TOKENS,
    }
    out.mkdir(parents=True, exist_ok=True)
    save_file(tensors, out / "classifier.safetensors")
    (out / "classifier.json").write_text(json.dumps(manifest, indent=2) + "\n")


def gate_int8(out: Path, encoder: Path, held_out: list[Row]) -> None:
    """Let `--precision auto` use int8 if, as served, it costs at most half a point."""
    jobs = [Job(i, "classify", row.text) for i, row in enumerate(held_out)]
    accuracy = {}
    for precision in ("fp32", "int8"):
        assignment = Assignment("cpu", "classifier", str(out), str(encoder))
        worker = Worker(assignment, open_cpu(precision, torch.get_num_threads()))
        answers = [report.probabilities or {} for batch in worker.answer(jobs) for report in batch]
        pairs = zip(answers, held_out, strict=True)
        right = sum(p[CLASSES[row.label]] == max(p.values()) for p, row in pairs)
        accuracy[precision] = right / len(held_out)
        print(f"as served in {precision}: {accuracy[precision]:.1%}")
    path = out / "classifier.json"
    passes = accuracy["int8"] >= accuracy["fp32"] - 0.005
    path.write_text(json.dumps(json.loads(path.read_text()) | {"int8": passes}, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--rank", type=int, default=48)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--out", type=Path, default=FOLDER / "default")
    options = parser.parse_args()

    torch.manual_seed(0)
    folder = fetch(ENCODER)
    read = Reader(folder, Config.read(folder / "config.json"), MAX_TOKENS)
    model = Classifier(folder, options.layers, options.rank)
    training, held_out = read_rows()
    fit(model, read, training, options.epochs, options.rate)

    logits = logits_of(model, read, held_out)
    labels = torch.tensor([row.label for row in held_out])
    candidates = [math.exp(step / 50) for step in range(-50, 51)]
    temperature = min(candidates, key=lambda t: F.cross_entropy(logits / t, labels).item())
    accuracy = (logits.argmax(1) == labels).float().mean()
    print(f"trained on {len(training)} rows; {accuracy:.1%} of {len(held_out)} held out")
    loss = F.cross_entropy(logits / temperature, labels)
    print(f"temperature {temperature:.2f}, log loss {loss:.3f}")
    save(model, temperature, options.out)
    gate_int8(options.out, folder, held_out)


if __name__ == "__main__":
    main()

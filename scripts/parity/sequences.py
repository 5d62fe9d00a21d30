"""Compares Turnout with transformers on sequence classifiers, through the daemon.

Name `nli`, folders or Hub ids. With --goldens it rewrites tests/data/sequence instead, from which
the tests make the same comparison without torch.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tokenizers as tk
import torch
import transformers
from cases import Json, random_strings
from references import as_text
from seeded import materialise
from sequence_cases import compare, entailment_cases, label_cases

from turnout.daemon.models.names import resolve
from turnout.daemon.tools.measuring.stopwatch import Parent
from turnout.scorers.families.sequence import Tokeniser

DATA = Path(__file__).resolve().parents[2] / "tests" / "data"
STRINGS, GOLDEN_STRINGS = 20_000, 300


class Reference:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=torch.float32
        )
        self.labels = [name for _, name in sorted(self.model.config.id2label.items())]

    @torch.inference_mode()
    def run(self, state: str, hypotheses: list[str] | None) -> tuple[Any, torch.Tensor]:
        """One padded batch, which is how transformers is fastest."""
        batch = self.tokenizer(
            [state] * len(hypotheses or [state]),
            hypotheses,
            truncation="only_first",
            max_length=min(4096, self.model.config.max_position_embeddings),
            padding=True,
            return_tensors="pt",
        )
        return batch, self.model(batch.input_ids, attention_mask=batch.attention_mask).logits

    def expect(self, case: Json) -> Json:
        batch, logits = self.run(as_text(case["state"]), case.get("hypotheses"))
        if logits.shape[1] == 1:
            true = logits.sigmoid().item()
            p, logits = [true, 1 - true], torch.nn.functional.pad(logits, (1, 0))
        elif "hypotheses" not in case:
            p = logits[0].softmax(0).tolist()[::-1]
        elif len(logits) == 1:
            p = [logits[0].softmax(0)[self.labels.index("entailment")].item()]
        else:
            p = logits[:, self.labels.index("entailment")].softmax(0).tolist()
            p = p[1:] if case["question"]["type"] == "noul" else p
        rows = zip(batch.input_ids, batch.attention_mask.bool(), strict=True)
        ids = [row[real].tolist() for row, real in rows]
        return case | {"ids": ids, "logits": logits.tolist(), "probabilities": p}

    def golden(self, strings: int) -> Json:
        labels = self.labels if len(self.labels) > 1 else [f"not_{self.labels[0]}", *self.labels]
        cases = entailment_cases() if "entailment" in labels else label_cases(labels)
        encoded = self.tokenizer(list(random_strings(strings)), add_special_tokens=False)
        return {"cases": list(map(self.expect, cases)), "ids": encoded.input_ids}


def write_tiny(folder: Path, config: Any, tokenizer: Any) -> None:
    """A layout as `seeded.materialise` takes one: everything but the weights' values."""
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "model.safetensors").unlink()
    shapes = {name: ["float32", values.shape] for name, values in model.state_dict().items()}
    (folder / "tensors.json").write_text(json.dumps(shapes))
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()), separators=(",", ":")))
    with tempfile.TemporaryDirectory() as scratch:
        golden = Reference(materialise(folder, Path(scratch))).golden(1)
    (folder / "golden.json").write_text(json.dumps(golden, separators=(",", ":")))


def write_goldens() -> None:
    folder, tiny = DATA / "sequence", DATA / "tiny"
    shutil.rmtree(folder, ignore_errors=True)

    def configured(layout: str, *labels: str, **changes: Any) -> Any:
        names = dict(enumerate(labels))
        return transformers.AutoConfig.from_pretrained(tiny / layout, id2label=names, **changes)

    deberta = configured("gliner/encoder_config", "refund", "Track order", "other")
    write_tiny(
        folder / "intent", deberta, transformers.AutoTokenizer.from_pretrained(tiny / "gliner")
    )

    bpe = transformers.AutoTokenizer.from_pretrained(tiny / "laya/tokenizer")
    bpe.backend_tokenizer.post_processor = tk.processors.BertProcessing(
        (bpe.sep_token, bpe.sep_token_id), (bpe.cls_token, bpe.cls_token_id)
    )
    short = {"max_position_embeddings": 256}
    write_tiny(folder / "guard", configured("laya/encoder", "unsafe", **short), bpe)
    several = {
        "problem_type": "multi_label_classification",
        "classifier_pooling": "mean",
        "classifier_bias": True,
        "norm_bias": True,
    }
    write_tiny(
        folder / "pii", configured("laya/encoder", "EMAIL", "PHONE", **short, **several), bpe
    )

    golden = Reference(resolve("nli").folder).golden(GOLDEN_STRINGS)
    (folder / "nli.json").write_text(json.dumps(golden, separators=(",", ":")))


def check(name: str) -> None:
    folder = resolve(name).folder
    golden = Reference(folder).golden(STRINGS)
    assert list(map(Tokeniser(folder), random_strings(STRINGS))) == golden["ids"]
    with Parent(["--model", name, "--allow-truncation"]) as daemon:
        errors = [compare(case, lambda asked: daemon.timed(asked)[0]) for case in golden["cases"]]
    logits, probabilities = map(max, zip(*errors, strict=True))
    print(
        f"{name}: the same token ids on {len(errors)} requests and {STRINGS:,} random strings; "
        f"logits within {logits:.1e}, answers {probabilities:.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["nli"], metavar="NAME|DIR|ID")
    parser.add_argument("--goldens", action="store_true")
    options = parser.parse_args()
    if options.goldens:
        return write_goldens()
    for name in options.models:
        check(name)


if __name__ == "__main__":
    main()

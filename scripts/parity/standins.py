"""Checkpoints in the releases' layouts, built by the reference packages, with seeded heads.

They show parity and speed. They know nothing, so they show no accuracy.
"""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers as tk
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]
STANDINS = ROOT / "build" / "standins"
LARGE = "answerdotai/ModernBERT-large"
LAYA_SETTINGS = {
    "encoder": LARGE,
    "head_layers": 2,
    "act_costs": {"escalate": 0.5},
    "max_len": 1024,
    "head_max_len": 256,
    "temperature": [1.3, 0.9, 1.6],
    "temperature_by_options": {"choice:2": 0.1, "choice:3-5": 1.1, "choice:11+": 7.5},
}


def corpus() -> Iterator[str]:
    for path in sorted((ROOT / "scripts/classifier/data").glob("*.jsonl")):
        for row in map(json.loads, path.read_bytes().splitlines()):
            yield from (turn["text"] for turn in row.get("turns", [row]))


def write_laya(folder: Path, encoder: Any, tokenizer: Any, **settings: Any) -> None:
    from laya.common import DecisionModel

    torch.manual_seed(0)
    model = DecisionModel(encoder)
    model.scorer[-1].weight.data *= 12  # so that an error shows in the probabilities
    encoder.config.save_pretrained(folder / "encoder")
    tokenizer.save_pretrained(folder / "tokenizer")
    (folder / "rl_agent_config.json").write_text(json.dumps(LAYA_SETTINGS | settings, indent=2))
    save_file(
        {k: v.half().contiguous() for k, v in model.state_dict().items()},
        folder / "model.safetensors",
    )


def write_gliner(folder: Path, pieces: int, vocabulary: int, **sizes: Any) -> None:
    from gliner2 import ExtractorConfig, GLiNER2

    learner = tk.Tokenizer(tk.models.Unigram())
    learner.pre_tokenizer = tk.pre_tokenizers.Metaspace()
    trainer = tk.trainers.UnigramTrainer(vocab_size=pieces, show_progress=False)
    learner.train_from_iterator((text for text in corpus() if text.isascii()), trainer)
    vocab = [(token, 0.0) for token in ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")]
    vocab += [
        (token, round(score, 3)) for token, score in json.loads(learner.to_str())["model"]["vocab"]
    ]
    vocab += [(f"▁unused{i}", -30.0) for i in range(vocabulary - len(vocab))]
    config = transformers.DebertaV2Config(
        vocab_size=len(vocab),
        relative_attention=True,
        position_biased_input=False,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        pos_att_type=["p2c", "c2p"],
        **sizes,
    )
    torch.manual_seed(0)
    with contextlib.redirect_stdout(io.StringIO()):
        model = GLiNER2(
            ExtractorConfig(model_name="stand-in"), config, transformers.DebertaV2Tokenizer(vocab)
        )
    model.classifier[-1].weight.data *= 12
    model.save_pretrained(str(folder))


def full_laya() -> Path:
    """The real ModernBERT-large under a seeded head: the layout and size of typed-decisions."""
    folder = STANDINS / "laya"
    if not (folder / "model.safetensors").exists():
        source = snapshot_download(LARGE, allow_patterns=["*.json", "model.safetensors"])
        encoder = transformers.AutoModel.from_pretrained(source)
        write_laya(folder, encoder, transformers.AutoTokenizer.from_pretrained(source))
    return folder


def full_gliner() -> Path:
    """DeBERTa-v3-large's sizes, with every weight seeded."""
    folder = STANDINS / "gliner"
    if not (folder / "tokenizer.json").exists():
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "position_buckets": 256}
        write_gliner(folder, 6000, 128_001, num_hidden_layers=24, num_attention_heads=16, **sizes)
    return folder

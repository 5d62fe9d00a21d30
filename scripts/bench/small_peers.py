"""What a user who wants speed would try: model2vec, and MiniLM in int8 on ONNX Runtime.

Each gets a logistic head fitted to the default classifier's own training rows, and kept in build/.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from training_rows import first_requests

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parents[2]
BUILT = ROOT / "build/small-peers"
CLASSES = ("code", "prose", "short")
MAX_TOKENS = 128

Embedder = Callable[[str], Any]
Peer = Callable[[str], dict[str, float]]


def minilm(threads: int) -> Embedder:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.no_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    path = hf_hub_download(repository, "onnx/model_quantized.onnx")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def embed(text: str) -> Any:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return session.run(None, inputs)[0][0].mean(0)

    return embed


def model2vec() -> Embedder:
    """Distilled from MiniLM by the package's own recipe."""
    from model2vec import StaticModel

    if not (folder := BUILT / "model2vec").exists():
        from model2vec.distill import distill

        distill("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(folder)
    model = StaticModel.from_pretrained(folder)
    return lambda text: model.encode([text], use_multiprocessing=False)[0].astype(np.float32)


def with_head(name: str, embed: Embedder) -> Peer:
    if not (path := BUILT / f"{name}.npy").exists():
        rows = [row for row in first_requests() if row["class"] in CLASSES]
        BUILT.mkdir(parents=True, exist_ok=True)
        np.save(path, _fit([embed(row["text"]) for row in rows], [row["class"] for row in rows]))
    head = np.load(path)

    def classify(text: str) -> dict[str, float]:
        odds = np.exp(embed(text) @ head[:-1] + head[-1])
        return dict(zip(CLASSES, (odds / odds.sum()).tolist(), strict=True))

    return classify


def _fit(vectors: Sequence[Any], labels: Sequence[str]) -> Any:
    from sklearn.linear_model import LogisticRegression

    scale = np.std(vectors)
    fitted = LogisticRegression(C=0.03, max_iter=500).fit(np.array(vectors) / scale, labels)
    return np.vstack([fitted.coef_.T / scale, fitted.intercept_])

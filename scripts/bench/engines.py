"""ONNX Runtime and OpenVINO over an exported encoder, with their telemetry switched off."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

Engine = Callable[[list[int]], Any]


class LastState(torch.nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: torch.Tensor) -> Any:
        return self.encoder(input_ids=ids).last_hidden_state


def export(encoder: Any, path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        example = torch.arange(100, 300)[None]
        with torch.no_grad():
            torch.onnx.export(
                LastState(encoder).eval(),
                (example,),
                path,
                input_names=["ids"],
                dynamic_axes={"ids": {1: "tokens"}},
                dynamo=False,
            )
    return path


def onnx_runtime(path: Path, threads: int, *, int8: bool = False) -> Engine:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    onnxruntime.disable_telemetry_events()
    if int8:
        source, path = path, path.with_suffix(".int8.onnx")
        if not path.exists():
            quantize_dynamic(source, path, per_channel=True, op_types_to_quantize=["MatMul"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda ids: session.run(None, {"ids": np.array([ids])})[0][0]


def openvino(path: Path, threads: int) -> Engine:
    from openvino import Core

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda ids: request.infer([np.array([ids])])[0][0]

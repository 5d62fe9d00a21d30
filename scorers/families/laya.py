"""Laya: ModernBERT, two decision layers, an option scorer and an action head."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...kernels import ops
from ...kernels.ops import Activation, Graph, Tensor
from ...kernels.reference import gelu
from ...kernels.weights import Floats, Matrix
from ...router.wire import Assignment, Job, Json, Question, Report, confidence
from ..checkpoint import Checkpoint, CheckpointError, Weights, read_json
from ..encoders.modernbert import Config, ModernBert, Size
from .contract import Outputs, Work, answer, classified, softmax, usage
from .laya_prompt import KINDS, Keep, LayaPrompt, Prompter

NORM_EPS = 1e-5
HEAD_WIDTH = 64
ACTION_WIDTH = 256
ACTION_FEATURES = 4


class LayaSettings(msgspec.Struct):
    """rl_agent_config.json."""

    max_len: Size = 512
    head_max_len: Size = 192
    head_layers: int = 2
    option_layout: str = "sequential"
    temperature: tuple[Any, Any, Any] = (1.0, 1.0, 1.0)
    temperature_by_options: dict[str, Any] = {}

    def temperature_for(self, question: Question) -> float:
        count = len(question.labels)
        size = "2" if count <= 2 else "3-5" if count <= 5 else "6-10" if count <= 10 else "11+"
        general = self.temperature[KINDS.index(question.type)]
        stored = self.temperature_by_options.get(f"{question.type}:{size}", general)
        try:
            value = float(stored)
        except (TypeError, ValueError):
            return 1.0
        return min(5.0, max(0.5, value)) if math.isfinite(value) and stored is not False else 1.0


class ActionHead:
    """Its first layer reads the first token, on the device, and four statistics, here."""

    def __init__(self, weights: Weights, width: int) -> None:
        actions = weights.shape("act_head.2.bias")[0]
        first = weights.floats("act_head.0.weight", ACTION_WIDTH, width + ACTION_FEATURES)
        bias = weights.floats("act_head.0.bias", ACTION_WIDTH)
        self.from_token = Matrix.of(first[:, :width], bias, exact=True)
        self._from_statistics = first[:, width:]
        self._out = weights.floats("act_head.2.weight", actions, ACTION_WIDTH)
        self._out_bias = weights.floats("act_head.2.bias", actions)

    def logits(self, hidden: Floats, option_logits: Sequence[float]) -> list[float]:
        p = [*sorted(softmax(option_logits), reverse=True), 0.0]
        count = max(2, len(option_logits))
        entropy = -sum(x * math.log(max(x, 1e-9)) for x in p) / math.log(count)
        statistics = np.array([p[0], p[0] - p[1], entropy, count / 255], np.float32)
        hidden = gelu(hidden + self._from_statistics @ statistics)
        return [float(logit) for logit in self._out @ hidden + self._out_bias]


class Laya:
    def __init__(
        self, settings: LayaSettings, prompter: Prompter, action: ActionHead, cut: bool
    ) -> None:
        self._settings, self._prompter, self._action = settings, prompter, action
        self._allow_truncation = cut

    def prepare(self, job: Job) -> Work:
        keep: Keep | None = None
        if job.op == "classify":
            keep = "both"
        elif self._allow_truncation:
            keep = "end" if job.keep_end else "start"
        state = self._prompter.encode(job.text)
        prompts = [self._prompter.prompt(question, state, keep) for question in job.questions]
        sequences = [prompt.tokens for prompt in prompts]
        if job.op == "tokens":
            result = {
                "ids": [s.ids for s in sequences],
                "markers": [s.picks[1:] for s in sequences],
            }
            return Work([], lambda _: Report(job.id, result=result))

        def finish(outputs: Sequence[Outputs]) -> Report:
            logits = [rows["logit"][1:, 0].tolist() for rows in outputs]
            if job.op == "classify":
                question = job.questions[0]
                return classified(job, question.labels, self._calibrate(question, logits[0]))
            actions = [
                self._action.logits(rows["action"][0], row)
                for rows, row in zip(outputs, logits, strict=True)
            ]
            if job.op == "logits":
                return Report(job.id, result={"logits": logits, "action_logits": actions})
            answers = {
                question.id: self._answer(question, row, action)
                for question, row, action in zip(job.questions, logits, actions, strict=True)
            }
            counts = usage(sequences) | _truncation(job, len(state), prompts)
            return Report(job.id, result={"answers": answers, "usage": counts})

        return Work(sequences, finish)

    def _calibrate(self, question: Question, logits: Sequence[float]) -> list[float]:
        shown = softmax(logits, self._settings.temperature_for(question))
        return (
            [p for _, p in sorted(zip(question.order, shown, strict=True))]
            if question.order
            else shown
        )

    def _answer(self, question: Question, logits: Sequence[float], action: Sequence[float]) -> Json:
        p = self._calibrate(question, logits)
        return answer(question, p, max(p) if question.type == "noul" else confidence(p)) | {
            "answer_confidence": round(max(p), 4),
            "action": {"act_probability": round(softmax(action)[0], 4)},
        }


def _truncation(job: Job, state_tokens: int, prompts: Sequence[LayaPrompt]) -> Json:
    pairs = zip(job.questions, prompts, strict=True)
    cut = [
        question.id for question, prompt in pairs if prompt.state_dropped or prompt.question_dropped
    ]
    return {
        "state_tokens": state_tokens,
        "state_tokens_dropped": max(prompt.state_dropped for prompt in prompts),
        "question_tokens_dropped": sum(prompt.question_dropped for prompt in prompts),
        "truncated": bool(cut),
        "truncated_questions": cut,
    }


def _decision_layer(weights: Weights, at: str, x: Tensor, last: bool) -> Tensor:
    width = x.width
    qkv = ops.linear(
        x,
        weights.matrix(f"{at}.self_attn.in_proj_", 3 * width, width),
        norm=weights.norm(f"{at}.norm1", width, NORM_EPS),
    )
    mixed = ops.attention(qkv, max(1, width // HEAD_WIDTH))
    if last:  # from here on, only the picked rows are read
        x, mixed = ops.gather(x), ops.gather(mixed)
    x = ops.linear(mixed, weights.matrix(f"{at}.self_attn.out_proj.", width, width), add=x)
    hidden = ops.linear(
        x,
        weights.matrix(f"{at}.linear1.", 4 * width, width),
        norm=weights.norm(f"{at}.norm2", width, NORM_EPS),
        activation=Activation.RELU,
    )
    return ops.linear(hidden, weights.matrix(f"{at}.linear2.", width, 4 * width), add=x)


def forward_from(
    weights: Weights, config: Config, settings: LayaSettings
) -> tuple[Graph, ActionHead]:
    encoder = ModernBert(config, weights, "encoder.")
    width, layers = encoder.config.hidden_size, settings.head_layers
    weights.refuse(f"head.layers.{layers}.", f"encoder.layers.{encoder.config.num_hidden_layers}.")

    states = encoder.states()
    kinds = weights.table("type_emb.weight", len(KINDS), width)
    x = ops.embed(kinds, by_kind=True, add=encoder.final_norm(states[-1]))
    for layer in range(layers):
        x = _decision_layer(weights, f"head.layers.{layer}", x, last=layer == layers - 1)
    picked = x if layers > 0 else ops.gather(x)
    hidden = ops.linear(
        picked,
        weights.matrix("scorer.1.", width, width, exact=True),
        norm=weights.norm("scorer.0", width, NORM_EPS),
        activation=Activation.GELU,
    )
    action = ActionHead(weights, width)
    outputs = {
        "logit": ops.linear(hidden, weights.matrix("scorer.3.", 1, width, exact=True)),
        "action": ops.linear(picked, action.from_token),
    }
    return Graph(outputs, states), action


def forward(folder: Path, settings: LayaSettings) -> tuple[Graph, ActionHead]:
    weights = Checkpoint(folder / "model.safetensors")
    return forward_from(weights, Config.read(folder / "encoder/config.json"), settings)


def load(assignment: Assignment) -> tuple[Laya, Graph]:
    folder = Path(assignment.folder)
    settings = read_json(path := folder / "rl_agent_config.json", LayaSettings)
    if settings.option_layout != "sequential":
        raise CheckpointError(f"{path}: option_layout {settings.option_layout!r} is not supported")
    graph, action = forward(folder, settings)
    prompter = Prompter(folder / "tokenizer", settings.max_len, settings.head_max_len)
    return Laya(settings, prompter, action, assignment.allow_truncation), graph

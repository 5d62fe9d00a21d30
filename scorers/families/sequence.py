"""Sequence classifiers saved by transformers: guard, intent and entailment models and their like.

[CLS] state [SEP]                     a question over the model's own labels
[CLS] state [SEP] hypothesis [SEP]    any other, once for each option, on an entailment model
"""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...kernels.ops import Graph, Tokens
from ...router.labels import Labelling
from ...router.wire import (
    Assignment,
    Job,
    Json,
    Question,
    Report,
    RequestError,
    as_text,
    confidence,
)
from ..checkpoint import CheckpointError, read_json, read_tokenizer
from ..encoders.modernbert import Size
from .contract import Outputs, Work, answer, classified, softmax, usage
from .hypotheses import hypotheses
from .sequence_heads import forward

MAX_JOB_TOKENS = 1 << 17  # enough for 255 options at 512 tokens each
CHARS_PER_TOKEN_AT_MOST = 16

Logits = list[list[float]]


class Limits(msgspec.Struct):
    max_position_embeddings: Size = 512


class Normalising(msgspec.Struct):
    normalizer: Json | None = None


class Wording(NamedTuple):
    """How one question is put to the model."""

    hypotheses: Sequence[str | None]
    """One for each sequence. None runs the state alone."""
    probabilities: Callable[[Logits], list[float]]
    """From the sequences' logits to the question's labels."""


class Tokeniser:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        self._tokenizer = read_tokenizer(path, normalizer=_normaliser(read_json(path, Normalising)))
        frame = self._tokenizer.encode("", "").ids
        if len(frame) != 3 or frame[1] != frame[2]:
            raise CheckpointError(f"{path}: it does not frame a pair as [CLS] a [SEP] b [SEP]")
        self.first, self.separator = frame[:2]

    def __call__(self, text: str) -> list[int]:
        # The batch form lets go of the interpreter, so that signs of life go on.
        return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)


def _normaliser(file: Normalising) -> Json | None:
    """DeBERTa's files strip a text first. transformers 5 strips last, and only the end."""
    steps = (file.normalizer or {}).get("normalizers", [])
    if not any(step.get("type") == "Precompiled" for step in steps):
        return file.normalizer
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    return {"type": "Sequence", "normalizers": [*(s for s in steps if s["type"] != "Strip"), strip]}


class SequenceClassifier:
    def __init__(self, labelling: Labelling, encode: Tokeniser, max_tokens: int, cut: bool) -> None:
        self._labelling, self._labels = labelling, labelling.labels
        self._encode, self._max_tokens, self._allow_truncation = encode, max_tokens, cut

    def prepare(self, job: Job) -> Work:
        questions = job.questions or [Question("cls", "choice", "", self._labels, [])]
        readings = list(map(self._reading, questions))
        state = self._encode(self._ends(job.text) if job.op == "classify" else job.text)
        tails = [
            (question, self._tail(hypothesis))
            for question, reading in zip(questions, readings, strict=True)
            for hypothesis in reading.hypotheses
        ]
        rooms = [self._room(job, question, len(state), len(tail)) for question, tail in tails]
        self._check_size(sum(rooms) + sum(1 + len(tail) for _, tail in tails))
        sequences = [
            Tokens([self._encode.first, *_kept(job, state, room), *tail], picks=[0])
            for room, (_, tail) in zip(rooms, tails, strict=True)
        ]
        if job.op == "tokens":
            return Work([], lambda _: Report(job.id, result={"ids": [s.ids for s in sequences]}))

        def finish(outputs: Sequence[Outputs]) -> Report:
            logits = [rows["logits"][0].tolist() for rows in outputs]
            if job.op == "logits":
                return Report(job.id, result={"logits": logits})
            rows = iter(logits)
            shares = [r.probabilities(list(islice(rows, len(r.hypotheses)))) for r in readings]
            if job.op == "classify":
                return classified(job, questions[0].labels, shares[0])
            answers = {
                q.id: answer(q, p, max(p) if q.type == "noul" else confidence(p))
                for q, p in zip(questions, shares, strict=True)
            }
            counts = usage(sequences)
            if dropped := len(state) - min(rooms):
                counts |= {
                    "state_tokens": len(state),
                    "state_tokens_dropped": dropped,
                    "truncated": True,
                }
            return Report(job.id, result={"answers": answers, "usage": counts})

        return Work(sequences, finish)

    def _reading(self, question: Question) -> Wording:
        own, asked = self._labels, list(map(as_text, question.labels))
        if set(asked) == set(own):
            return Wording([None], lambda rows: softmax([rows[0][own.index(n)] for n in asked]))

        if (entailment := self._labelling.entailment) is not None:
            claims = hypotheses(question)
            if question.type == "noul" and len(claims) == 1:
                return Wording(claims, lambda rows: _either(softmax(rows[0])[entailment]))
            return Wording(claims, lambda rows: softmax([row[entailment] for row in rows]))

        if question.type == "noul" and question.id in own:
            label = own.index(question.id)
            if self._labelling.independent:
                return Wording([None], lambda rows: softmax([0.0, rows[0][label]]))
            return Wording([None], lambda rows: _either(softmax(rows[0])[label]))

        raise RequestError(
            "unsupported",
            f"questions.{question.id}: this model answers only a choice among "
            f"{', '.join(own)[:2000]}, or a noul whose id is one of them. For other questions use "
            "--model nli.",
        )

    def _ends(self, text: str) -> str:
        """No more of a route's text than could be read."""
        reach = self._max_tokens // 2 * CHARS_PER_TOKEN_AT_MOST
        return text if len(text) <= 2 * reach else f"{text[:reach]}\n{text[-reach:]}"

    def _tail(self, hypothesis: str | None) -> list[int]:
        separator = self._encode.separator
        return (
            [separator] if hypothesis is None else [separator, *self._encode(hypothesis), separator]
        )

    def _room(self, job: Job, question: Question, state: int, tail: int) -> int:
        """How many of the state's tokens a sequence takes."""
        room = self._max_tokens - 1 - tail
        if room < min(state, 1):
            raise RequestError(
                "too_large",
                f"questions.{question.id}: an option takes {tail} tokens, which leaves the state "
                f"none of the model's {self._max_tokens}. Shorten it.",
            )
        if state > room and job.op != "classify" and not self._allow_truncation:
            raise RequestError(
                "too_large",
                f"questions.{question.id}: the state takes {state} tokens, and the question leaves "
                f"{room} of the model's {self._max_tokens}. Shorten it, or start with "
                "--allow-truncation.",
            )
        return min(state, room)

    def _check_size(self, tokens: int) -> None:
        if tokens > MAX_JOB_TOKENS:
            raise RequestError(
                "too_large",
                f"the state is read once for each option, which comes to {tokens:,} tokens, over "
                f"the limit of {MAX_JOB_TOKENS:,}. Ask fewer questions at a time.",
            )


def _kept(job: Job, state: list[int], room: int) -> list[int]:
    """A route keeps both ends of its text, a list its end, and any other state its start."""
    head = room // 2 if job.op == "classify" else 0 if job.keep_end else room
    return state[:head] + state[head + len(state) - room :]


def _either(true: float) -> list[float]:
    return [1 - true, true]


def load(assignment: Assignment) -> tuple[SequenceClassifier, Graph]:
    folder = Path(assignment.folder)
    labelling = read_json(path := folder / "config.json", Labelling)
    max_tokens = min(assignment.max_tokens, read_json(path, Limits).max_position_embeddings)
    graph = forward(folder, labelling)
    classifier = SequenceClassifier(
        labelling, Tokeniser(folder), max_tokens, assignment.allow_truncation
    )
    return classifier, graph

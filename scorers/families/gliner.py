"""GLiNER2.5-Decide: DeBERTa-v3 and a classifier, over one sequence that holds every question.

    ( [P] id: instructions [DESCRIPTION] label: text ... ( [L] label [L] label ) ) [SEP_STRUCT]
    ... [SEP_TEXT] the state's words

The model scores each label at its [L]. Its extraction heads are not loaded.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

import msgspec

from ...kernels import ops
from ...kernels.ops import Activation, Graph, Tokens
from ...router.wire import Assignment, Job, Json, Question, Report, RequestError
from ..checkpoint import Checkpoint, CheckpointError, read_json, read_tokenizer
from ..encoders.deberta import Config, Deberta
from .contract import Outputs, Work, answer, classified, softmax, usage
from .gliner_words import split_words

MODEL_TYPES = ("extractor", "gliner2")  # the release was renamed, with the same weights
MARKERS = ("[P]", "[L]", "[DESCRIPTION]", "[SEP_STRUCT]", "[SEP_TEXT]")
LONGEST_CACHED_PIECE = 256
ROUTE_STATE_TOKENS = 384


class GlinerSettings(msgspec.Struct):
    model_type: str
    architecture: str | None = None


class Gliner:
    def __init__(self, folder: Path, max_tokens: int, allow_truncation: bool) -> None:
        self._max_tokens, self._allow_truncation = max_tokens, allow_truncation
        self._tokenizer = read_tokenizer(path := folder / "tokenizer.json")
        for marker in MARKERS:
            if self._tokenizer.token_to_id(marker) is None:
                raise CheckpointError(f"{path}: it has no {marker} token")
        self._cached = lru_cache(maxsize=1 << 14)(self._tokenize)
        next(split_words("Its pattern takes a moment to build, which no request should wait for."))

    def encode(self, piece: str) -> list[int]:
        """Each piece of the sequence is tokenised by itself."""
        return self._cached(piece) if len(piece) <= LONGEST_CACHED_PIECE else self._tokenize(piece)

    def prepare(self, job: Job) -> Work:
        ids, picks = self._schema(job.questions)
        text = job.text if job.text.endswith((".", "!", "?")) else f"{job.text}."
        words = [self.encode(word) for word in split_words(text)]
        total = sum(map(len, words))
        kept = [token for word in self._fit(job, words, total, len(ids)) for token in word]
        tokens = Tokens(ids + kept, picks)
        ends = list(accumulate(len(question.labels) for question in job.questions))
        spans = list(map(slice, [0, *ends], ends))
        if job.op == "tokens":
            result = {"ids": [tokens.ids], "markers": [picks[span] for span in spans]}
            return Work([], lambda _: Report(job.id, result=result))

        def finish(outputs: Sequence[Outputs]) -> Report:
            logits = [outputs[0]["logit"][span, 0].tolist() for span in spans]
            shares = list(map(softmax, logits))
            if job.op == "classify":
                return classified(job, job.questions[0].labels, shares[0])
            if job.op == "logits":
                return Report(job.id, result={"logits": logits})
            answers = {q.id: _answer(q, p) for q, p in zip(job.questions, shares, strict=True)}
            counts = usage([tokens]) | {"cost": 0}
            if dropped := total - len(kept):
                counts |= {
                    "state_tokens": total,
                    "state_tokens_dropped": dropped,
                    "truncated": True,
                }
            return Report(job.id, result={"answers": answers, "usage": counts})

        return Work([tokens], finish)

    def _tokenize(self, piece: str) -> list[int]:
        return list(self._tokenizer.encode_batch_fast([piece], add_special_tokens=False)[0].ids)

    def _schema(self, questions: Sequence[Question]) -> tuple[list[int], list[int]]:
        ids: list[int] = []
        picks = []
        for question in questions:
            labels, descriptions = list(map(str, question.labels)), question.descriptions
            if question.type == "noul":
                labels, descriptions = ["yes", "no"], descriptions[::-1]
            prompt = f"{question.id}: {question.instructions}" + "".join(
                f" [DESCRIPTION] {label}: {about}"
                for label, about in zip(labels, descriptions, strict=True)
                if about
            )
            for piece in ("(", "[P]", prompt, "("):
                ids += self.encode(piece)
            for label in labels:
                picks.append(len(ids))
                ids += self.encode("[L]") + self.encode(label)
            ids += self.encode(")") * 2
            ids += self.encode("[SEP_TEXT]" if question is questions[-1] else "[SEP_STRUCT]")
        return ids, picks

    def _fit(self, job: Job, words: list[list[int]], total: int, schema: int) -> list[list[int]]:
        """As many whole words as there is room for."""
        room = self._max_tokens - schema
        if room < 0 or (total > room and job.op != "classify" and not self._allow_truncation):
            remedy = "Ask fewer questions" if room < 0 else "Start with --allow-truncation"
            raise RequestError(
                "too_large",
                f"the questions take {schema} tokens and the state {total}, over the limit of "
                f"{self._max_tokens}. {remedy}, or raise --max-tokens.",
            )
        if job.op != "classify":
            return _leading(words, room)
        room = min(room, ROUTE_STATE_TOKENS)
        if total <= room:
            return words
        return _leading(words, room // 2) + _leading(words[::-1], room // 2)[::-1]


def _leading(words: list[list[int]], room: int) -> list[list[int]]:
    return [
        word for word, end in zip(words, accumulate(map(len, words)), strict=True) if end <= room
    ]


def _answer(question: Question, p: list[float]) -> Json:
    if question.type == "noul":
        return answer(question, p[::-1], None)
    return answer(question, p, (len(p) * max(p) - 1) / (len(p) - 1) if len(p) > 1 else 1.0)


def load(assignment: Assignment) -> tuple[Gliner, Graph]:
    folder = Path(assignment.folder)
    settings = read_json(path := folder / "config.json", GlinerSettings)
    if settings.model_type not in MODEL_TYPES:
        raise CheckpointError(f"{path}: model_type {settings.model_type!r} is not supported")
    if (settings.architecture or "span").lower() != "span":
        raise CheckpointError(f"{path}: the {settings.architecture} architecture is not supported")
    config = Config.read(folder / "encoder_config/config.json")
    weights, width = Checkpoint(folder / "model.safetensors"), config.hidden_size

    states = Deberta(config, weights, "encoder.").states()
    first = weights.matrix("classifier.0.", 2 * width, width, exact=True)
    hidden = ops.linear(states[-1], first, activation=Activation.RELU)
    logit = ops.linear(hidden, weights.matrix("classifier.2.", 1, 2 * width, exact=True))
    return Gliner(folder, assignment.max_tokens, assignment.allow_truncation), Graph(
        {"logit": logit}, states
    )

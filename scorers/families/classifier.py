"""A trained classifier: a pinned encoder's first layers, an optional adapter, and a head.

A choice among other options than its own classes is answered from their descriptions.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...kernels import ops
from ...kernels.ops import Exit, Graph, Tensor, Tokens
from ...kernels.weights import Matrix, Stored, Traced, widen
from ...router.wire import (
    LONG_DOC,
    MIN_LIKENESS,
    Assignment,
    Job,
    Json,
    Manifest,
    Question,
    Report,
    RequestError,
    as_text,
    confidence,
)
from ..checkpoint import Checkpoint, CheckpointError, read_json
from ..encoders.modernbert import Config, ModernBert
from .anchors import Anchors
from .context import follow, head_width
from .contract import Outputs, Prelude, Verdict, Work, answer, softmax, usage
from .described import ENCODER, Described, OptionSet
from .features import Reader, features

NOTE = "answered by a trained classifier, which does not read the question's wording"
DESCRIBED_NOTE = "answered by comparing the state with each option; instructions are not read"


class TrainedClassifier:
    def __init__(
        self,
        manifest: Manifest,
        read: Reader,
        anchors: Anchors | None = None,
        described: Described | None = None,
    ) -> None:
        """With no `anchors`, the head is linear and part of the graph."""
        self._manifest, self._classes = manifest, manifest.classes
        self._places = {name.lower(): place for place, name in enumerate(manifest.classes)}
        self._read, self._anchors, self._described = read, anchors, described

    def express(self, logits_of: Callable[[list[int]], list[float]], job: Job) -> Report | None:
        """The usual route, as `prepare` would answer it."""
        if job.op != "classify" or job.questions or job.past_gate or self._anchors:
            return None
        if self._is_in_context(job):
            return None
        return self._route(job, [logits_of(self._read(job.text, self._manifest.route_tokens))])

    def prepare(self, job: Job) -> Work | Prelude:
        others = [q for q in job.questions if not self._is_own(job, q)]
        for question in others:
            self._check(question)
        sequences = [Tokens(self._read(job.text))] if others else self._sequences(job)
        if job.op == "tokens":
            return Work([], lambda _: Report(job.id, result={"ids": [sequences[0].ids]}))
        if not (others and self._described):
            return Work(sequences, partial(self._finish, job, sequences))
        described = self._described

        def by_description(own: Sequence[Outputs], choices: list[OptionSet]) -> Work:
            def finish(outputs: Sequence[Outputs]) -> Report:
                verdicts = self._own_verdicts(job, own[0]) if own else {}
                for question, choice in zip(others, choices, strict=True):
                    verdict = choice.judge(outputs[0]["features"][0])
                    verdicts[question.id] = _in_order(verdict, choice.places, _names(question))
                if job.op == "classify":
                    return _routed(job, others[0].labels, verdicts[others[0].id])
                return _decided(job, verdicts, sequences, DESCRIBED_NOTE)

            return Work(sequences, finish, described.graph)

        def describe(own: Sequence[Outputs]) -> Work | Prelude:
            return described.with_choices(others, partial(by_description, own))

        return describe([]) if others == job.questions else Prelude(self._sequences(job), describe)

    def _is_in_context(self, job: Job) -> bool:
        return self._manifest.context and (job.client != "chat" or bool(job.turns))

    def _sequences(self, job: Job) -> list[Tokens]:
        """The turns in order, after the long text if there is one. Exits know no context."""
        limit, in_context = self._manifest.route_tokens, self._is_in_context(job)
        turns = [Tokens(self._read(t, limit), thorough=True) for t in job.turns if in_context]
        if job.past_gate:
            return [Tokens(self._read(job.text), thorough=True), *turns]
        return turns or [Tokens(self._read(job.text, limit), thorough=in_context)]

    def _finish(self, job: Job, sequences: list[Tokens], outputs: Sequence[Outputs]) -> Report:
        if job.op != "classify":
            return _decided(job, self._own_verdicts(job, outputs[0]), sequences, NOTE)
        if self._anchors:
            return _routed(job, self._classes, self._judge(outputs[0]))
        return self._route(job, [own["logits"].tolist()[0] for own in outputs])

    def _route(self, job: Job, logits: list[list[float]]) -> Report:
        """From a linear head's logits for each of the job's sequences."""
        if self._manifest.context:
            turns = logits[-len(job.turns) :] if job.turns else logits
            p, difficulty = follow(turns, job.client, len(self._classes))
        else:
            p, difficulty = softmax(logits[0][: len(self._classes)]), None
        shares = dict(zip(self._classes, p, strict=True))
        if job.past_gate and self._manifest.documents:
            # What is pasted into a coding agent for its work is no document.
            work = {"code"} if self._manifest.context and job.client == "agent" else set()
            kept, document = softmax([0, logits[0][-1]])
            moved = sum(share for name, share in shares.items() if name not in work) * document
            shares = {name: p if name in work else p * kept for name, p in shares.items()}
            shares[LONG_DOC] = min(moved, 1.0)
        return Report(job.id, shares, difficulty=difficulty)

    def _judge(self, outputs: Outputs) -> Verdict:
        if self._anchors:
            return self._anchors.judge(outputs["features"][0])
        return Verdict(outputs["logits"].tolist()[0][: len(self._classes)])

    def _own_verdicts(self, job: Job, outputs: Outputs) -> dict[str, Verdict]:
        verdict = self._judge(outputs)
        own = [question for question in job.questions if self._is_own(job, question)]
        return {q.id: _in_order(verdict, self._places, map(str.lower, _names(q))) for q in own}

    def _is_own(self, job: Job, question: Question) -> bool:
        """Training keeps classes in lower case, so a question may have them as its file did."""
        names = [name if job.op == "classify" else name.lower() for name in _names(question)]
        return question.type == "choice" and sorted(names) == sorted(self._places)

    def _check(self, question: Question) -> None:
        if question.type == "choice" and self._described:
            return
        among = "" if self._described else f" among {', '.join(self._classes)}"
        raise RequestError(
            "unsupported",
            f"questions.{question.id}: this model answers only a choice{among}. For this "
            f"{question.type} use --model nli, laya-typed-decisions or gliner2.5-decide.",
        )


def _names(question: Question) -> list[str]:
    return list(map(as_text, question.labels))


def _in_order(verdict: Verdict, places: Mapping[str, int], names: Iterable[str]) -> Verdict:
    return Verdict([verdict.logits[places[name]] for name in names], verdict.likeness)


def _routed(job: Job, labels: Sequence[str], verdict: Verdict) -> Report:
    shares = dict(zip(labels, softmax(verdict.logits), strict=True))
    return Report(job.id, shares, likeness=verdict.likeness)


def _decided(job: Job, verdicts: dict[str, Verdict], sequences: list[Tokens], note: str) -> Report:
    if job.op == "logits":
        return Report(job.id, result={"logits": [verdicts[q.id].logits for q in job.questions]})
    answers = {q.id: _answer(q, verdicts[q.id]) for q in job.questions}
    return Report(job.id, result={"answers": answers, "usage": usage(sequences), "note": note})


def _answer(question: Question, verdict: Verdict) -> Json:
    p = softmax(verdict.logits)
    fields = answer(question, p, confidence(p))
    if verdict.likeness is not None:
        fields["likeness"] = round(verdict.likeness, 4)
        if fields["likeness"] < MIN_LIKENESS:
            fields["like_no_class"] = True
    return fields


def adapt(trained: Checkpoint, name: str, base: Matrix) -> Matrix:
    """The encoder's matrix plus the adapter's up @ down, so that serving pays nothing for it."""
    if f"{name}.up" not in trained:
        return base
    rank = trained.shape(f"{name}.down")[0]

    def merged() -> Stored:
        up = trained.floats(f"{name}.up", base.shape[0], rank)
        down = trained.floats(f"{name}.down", rank, base.shape[1])
        return (widen(base.read()) + up @ down).astype(np.float16)

    return replace(base, read=Traced(merged, Path(__file__), base.origin, trained.contents, name))


def load(assignment: Assignment) -> tuple[TrainedClassifier, Graph]:
    folder, encoder = Path(assignment.folder), Path(assignment.encoder or "")
    manifest = read_json(folder / "classifier.json", Manifest)
    trained = Checkpoint(folder / "classifier.safetensors")
    config = Config.read(encoder / "config.json")
    if not all(0 < depth < manifest.layers for depth, _ in manifest.exits):
        raise CheckpointError(f"{folder}: an exit lies outside its {manifest.layers} layers")
    if manifest.layers > config.num_hidden_layers:
        raise CheckpointError(
            f"{folder}: it needs {manifest.layers} layers, more than {encoder} has"
        )

    weights = Checkpoint(encoder / "model.safetensors")
    states = ModernBert(config, weights, adapter=partial(adapt, trained)).states(manifest.layers)
    embedded, classes, anchors = states[0], len(manifest.classes), None

    def head(name: str, state: Tensor) -> Tensor:
        pooled, logits = features(state), classes + manifest.documents
        if manifest.context:  # an exit has only the first row, which is for a chat's first turn
            logits = head_width(classes) + manifest.documents if name == "head." else classes + 1
        return ops.linear(pooled, trained.matrix(name, logits, pooled.width, exact=True))

    if "anchors.points" in trained:
        outputs = {"features": features(states[-1])}
        anchors = Anchors.read(trained, classes, outputs["features"].width)
    else:
        outputs = {"logits": head("head.", states[-1])}
    exits = [
        Exit(head(f"exit.{depth}.", states[depth]), classes, margin, states[depth])
        for depth, margin in sorted(manifest.exits)
    ]

    def last_state(adapter: Checkpoint) -> Tensor:
        model = ModernBert(config, weights, adapter=partial(adapt, adapter))
        return model.states(embedded=embedded)[-1]

    read = Reader(encoder, config, manifest.max_tokens)
    described = Described(read, last_state) if manifest.encoder == ENCODER else None
    return TrainedClassifier(manifest, read, anchors, described), Graph(outputs, states, exits)

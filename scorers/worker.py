"""Answers jobs with one model on one backend, batching those that arrive together."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from ..config import families
from ..kernels.exits import compile_with_exits
from ..kernels.ops import Axis, Backend, Graph, Tokens
from ..router.wire import Assignment, Job, Report, RequestError
from .checkpoint import CheckpointError
from .errors import Declined
from .families.contract import Answerer, Outputs, Prelude, Work

BATCH_TOKENS = 1024

Wanted = Callable[[Job], bool]
Loader = Callable[[Assignment], tuple[Answerer, Graph]]


def load(assignment: Assignment) -> tuple[Answerer, Graph]:
    """Only the assigned family's code is imported."""
    loader: Loader = resolve_name(families.FAMILIES[assignment.family].loader)
    return loader(assignment)


class Runner:
    """A compiled graph."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._axes = {name: tensor.axis for name, tensor in graph.outputs.items()}
        self.program = compile_with_exits(backend, graph)

    def __call__(self, sequences: list[Tokens]) -> list[Outputs]:
        """Each sequence's rows of each output."""
        results: list[Outputs] = []
        outputs, starts = self.program(sequences), dict.fromkeys(self._axes, 0)
        for sequence in sequences:
            own = {}
            for name, axis in self._axes.items():
                start = starts[name]
                starts[name] += _rows(sequence, axis)
                own[name] = outputs[name][start : starts[name]].copy()
            results.append(own)
        return results


class Worker:
    def __init__(self, assignment: Assignment, backend: Backend) -> None:
        self._answerer, graph = load(assignment)
        self._trace = os.environ.get("TURNOUT_TRACE_DIR")
        if self._trace:
            Path(self._trace).mkdir(parents=True, exist_ok=True)
            layers = {f"layer{i:02}": state for i, state in enumerate(graph.states)}
            graph = replace(graph, outputs={**graph.outputs, **layers})
        self._own_runner = Runner(graph, backend)
        self._other_runner = cache(lambda make_graph: Runner(make_graph(), backend))
        # Between requests the caches go cold, so a lone route costs what code it touches.
        express = getattr(self._answerer, "express", None)
        alone = getattr(self._own_runner.program, "alone", None)
        self._express = partial(express, alone) if express and alone and not self._trace else None

    def answer(self, jobs: Sequence[Job], wanted: Wanted = bool) -> Iterator[list[Report]]:
        """One report for each job, a batch at a time. Other failures than these end the process.

        `wanted` is asked before each pass, and a batch that nobody wants is declined.
        """
        if self._express and len(jobs) == 1:
            with suppress(FloatingPointError):  # the long way reports it
                if report := self._express(jobs[0]):
                    yield [report]
                    return
        batch: list[tuple[Job, Work]] = []
        tokens = 0
        for job in jobs:
            if isinstance(work := self._prepare(job, wanted), Report):
                yield [work]
                continue
            size = sum(len(sequence.ids) for sequence in work.sequences)
            if batch and (tokens + size > BATCH_TOKENS or work.graph != batch[0][1].graph):
                yield self._finish(batch, wanted)
                batch, tokens = [], 0
            batch.append((job, work))
            tokens += size
        if batch:
            yield self._finish(batch, wanted)

    def _prepare(self, job: Job, wanted: Wanted) -> Work | Report:
        """A report, if the job ends here."""
        try:
            work = Work([], _pong) if job.op == "ping" else self._answerer.prepare(job)
            while isinstance(work, Prelude):
                work = work.then(self._run(work.sequences, work.graph, [job], wanted))
        except RequestError as error:
            return Report(job.id, error=str(error), code=error.code)
        except CheckpointError as error:  # of weights that are read on first use
            return Report(job.id, error=str(error))
        except Declined:
            return Report(job.id, declined=True)
        return work

    def _finish(self, batch: list[tuple[Job, Work]], wanted: Wanted) -> list[Report]:
        jobs, sequences = [job for job, _ in batch], [s for _, w in batch for s in w.sequences]
        try:
            rows = iter(self._run(sequences, batch[0][1].graph, jobs, wanted))
        except Declined:
            return [Report(job.id, declined=True) for job in jobs]
        reports = []
        for job, work in batch:
            own = [next(rows) for _ in work.sequences]
            if self._trace:
                for row, tensors in enumerate(own):
                    for name, values in tensors.items():
                        np.save(f"{self._trace}/job{job.id}-row{row}-{name}.npy", values)
            try:
                reports.append(work.finish(own))
            except FloatingPointError as error:
                reports.append(Report(job.id, error=str(error)))
        return reports

    def _run(
        self,
        sequences: Sequence[Tokens],
        graph: Callable[[], Graph] | None,
        jobs: Sequence[Job],
        wanted: Wanted,
    ) -> list[Outputs]:
        run = self._other_runner(graph) if graph else self._own_runner
        outputs: list[Outputs] = []
        for group in token_batches(sequences):
            if not any(map(wanted, jobs)):
                raise Declined
            outputs += run(group)
        return outputs


def token_batches(sequences: Sequence[Tokens]) -> Iterator[list[Tokens]]:
    group: list[Tokens] = []
    tokens = 0
    for sequence in sequences:
        if group and tokens + len(sequence.ids) > BATCH_TOKENS:
            yield group
            group, tokens = [], 0
        group.append(sequence)
        tokens += len(sequence.ids)
    if group:
        yield group


def _rows(sequence: Tokens, axis: Axis) -> int:
    return (
        1 if axis is Axis.SEQUENCES else len(sequence.picks if axis is Axis.PICKS else sequence.ids)
    )


def _pong(_: Sequence[Outputs]) -> Report:
    return Report(alive=True)

"""`turnout eval` on typed questions."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ...router.questions import read_question
from ...router.wire import RequestError, encode
from ..core.preset_source import read_questions_file
from ..core.service import Service
from ..errors import SetupError
from ..tools.datasets.columns import CLASS, TEXT
from ..tools.datasets.labelled import examples_in
from ..tools.datasets.tables import FileRow
from ..tools.datasets.typed_cases import Case, cases_in, cases_of
from ..tools.evaluation.typed_scores import as_report, evaluate
from .options import settings_from


def run(args: argparse.Namespace, rows: Sequence[FileRow]) -> int:
    if args.report:
        raise SetupError("--report charts routes; for typed questions use --json")
    service = Service(settings_from(args, log_decisions=""))
    cases = _one_question(args, rows) if args.question else cases_in(rows, service.presets)
    if args.min_accuracy is not None and not any(case.expected for case in cases):
        raise SetupError(f'--min-accuracy needs right answers, and {args.file} has no "answers"')

    results = evaluate(service, cases)
    if args.json:
        sys.stdout.buffer.write(encode(results))
    else:
        print(as_report(results))
    if args.min_accuracy is not None and (results.accuracy or 0) < args.min_accuracy:
        raise SetupError(f"accuracy {results.accuracy} is below --min-accuracy {args.min_accuracy}")
    return 0


def _one_question(args: argparse.Namespace, rows: Sequence[FileRow]) -> list[Case]:
    path = Path(args.question)
    name, question = path.stem, read_questions_file(path)
    while isinstance(question, dict) and len(question) == 1 and "type" not in question:
        [(name, question)] = question.items()  # as a request holds it
    try:
        read_question(name, question, "question")
    except RequestError as error:
        raise SetupError(f"{path}: {error}") from None
    text, label = TEXT.given(args.text_column), CLASS.given(args.class_column)
    return cases_of(examples_in(args.file, rows, text, label), name, question)

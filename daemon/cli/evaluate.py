"""`turnout eval`, on rows of classes, of outcomes or of typed questions."""

import argparse
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict

from ..core.service import Service
from ..errors import SetupError
from ..tools.datasets.dataset import Dataset, open_dataset
from ..tools.datasets.labelled import examples_in
from ..tools.datasets.outcomes import holds_outcomes
from ..tools.datasets.typed_cases import are_typed, cases_in, cases_of
from ..tools.evaluation import classes, outcomes, typed
from ..tools.evaluation.by_class import KEEP_QUALITY
from ..tools.evaluation.draft import PolicyDraft
from ..tools.reports import classes as class_report
from ..tools.reports import outcomes as outcome_report
from .options import Parser, check_writable, ranged, refuse_flags, settings_from
from .outcome_options import add_price, share
from .printing import print_json


class Printable(NamedTuple):
    fields: object
    text: str
    page: str
    figure: tuple[str, float | None]
    """The name and value of what --min-accuracy applies to."""


def configure(parser: Parser) -> None:
    parser.add_examples()
    flag = parser.add_argument
    flag("--json", action="store_true", help="print the results as JSON")
    about = "exit 1 below this accuracy, or for outcomes this quality, such as 0.9"
    flag("--min-accuracy", type=ranged(float, 0, 1), metavar="SHARE", help=about)
    flag("--report", metavar="FILE", help="also write one HTML page with charts")
    flag("--question", metavar="FILE", help="a typed question, to which each class is the answer")
    about = "count classes that the model lacks as out of scope, as `unknown` always is"
    flag("--open-set", action="store_true", help=about)
    add_price(parser)
    about = "for outcomes: the share of the best quality that a row must keep (default: 0.95)"
    flag("--keep-quality", type=share, metavar="SHARE", help=about)
    flag("--out", metavar="FILE", help="for outcomes: write the policy with the proposed rows")
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    if args.report:
        check_writable(args.report, "--report", args.file)
    with open_dataset(args.file, args.text_column, args.class_column) as data:
        service = Service(settings_from(args, log_decisions=args.log_decisions or ""))
        title, wanted = f"{service.model.name} on {Path(args.file).name}", bool(service.model.terms)
        is_typed = args.question or are_typed(data.rows)
        has_scores = not is_typed and (args.price or holds_outcomes(data, wanted=wanted))
        if wanted or not has_scores:
            refuse_flags(args, ["out", "keep_quality"], "rows of outcomes, and a model of classes")
        evaluate = _typed if is_typed else _outcomes if has_scores else _classes
        fields, text, page, (name, value) = evaluate(args, data, service, title)
    if args.report:
        Path(args.report).write_text(page, "utf-8", errors="replace")
    if args.json:
        print_json(fields)
    else:
        print(text)
    if args.min_accuracy is not None and (value or 0) < args.min_accuracy:
        raise SetupError(f"{name} {value} is below --min-accuracy {args.min_accuracy}")
    return 0


def _classes(args: argparse.Namespace, data: Dataset, service: Service, title: str) -> Printable:
    examples = classes.with_known_labels(examples_in(data), service, open_set=args.open_set)
    found = classes.evaluate(service, examples)
    page = class_report.as_page(found, title)
    return Printable(found, class_report.as_text(found), page, ("accuracy", found.accuracy))


def _outcomes(args: argparse.Namespace, data: Dataset, service: Service, title: str) -> Printable:
    draft, name = PolicyDraft(service), service.model.name
    if args.out:
        check_writable(args.out, "--out", args.file, str(draft.path))
    keep = KEEP_QUALITY if args.keep_quality is None else args.keep_quality
    found, evidence = outcomes.evaluate(service, data, dict(args.price), draft, keep)
    text = f"{name}, on {found.examples} requests:\n\n{outcome_report.as_text(found, evidence)}"
    if args.out:
        Path(args.out).write_text(draft.text(), "utf-8")
        text += f"\nWrote {args.out}."
    elif evidence and evidence.overall.proposed:
        text += "\n--out FILE writes the policy with those rows."
    fields = {"model": name} | asdict(found) | (asdict(evidence) if evidence else {})
    page = outcome_report.as_page(found, title, evidence)
    return Printable(fields, text, page, ("quality", found.routed.quality.value))


def _typed(args: argparse.Namespace, data: Dataset, service: Service, _: str) -> Printable:
    if args.report:
        raise SetupError("--report charts routes; for typed questions use --json")
    if args.question:
        cases = cases_of(examples_in(data), Path(args.question))
    else:
        cases = cases_in(data.rows, service.presets)
    if args.min_accuracy is not None and not any(case.expected for case in cases):
        raise SetupError(f'--min-accuracy needs right answers, and {args.file} has no "answers"')
    found = typed.evaluate(service, cases)
    return Printable(found, typed.as_report(found), "", ("accuracy", found.accuracy))

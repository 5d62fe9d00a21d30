"""`turnout eval`."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ...config.families import OUTCOMES
from ...router.conversation.opening import read_opening
from ...router.policy.gate import UNKNOWN
from ...router.wire import Json, encode
from ..core.service import Service
from ..errors import SetupError
from ..system.logs import log
from ..tools.datasets.columns import CLASS, TEXT
from ..tools.datasets.labelled import Example, examples_in, rows_of
from ..tools.datasets.outcomes import holds_outcomes, layouts, trials_in
from ..tools.datasets.typed_cases import are_typed
from ..tools.evaluation import prices
from ..tools.evaluation.routing import route_all, with_known_labels, with_named_labels
from ..tools.evaluation.scope import in_words, keeps_class, scope_of, with_scope
from ..tools.evaluation.scores import Evaluation, Mistake, Prediction, score
from ..tools.reports import classes as page
from ..tools.reports.terminal import by_class, headline, percent, snippet, table, threshold_rows
from . import evaluate_outcomes, evaluate_typed
from .bench import percentiles
from .options import Parser, check_writable, ranged, settings_from

MISTAKES = 25


def configure(parser: Parser) -> None:
    parser.add_examples()
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--min-accuracy",
        type=ranged(float, 0, 1),
        metavar="SHARE",
        help="exit 1 below this accuracy, or for outcomes this quality, such as 0.9",
    )
    parser.add_argument("--report", metavar="FILE", help="also write one HTML page with charts")
    parser.add_argument(
        "--question", metavar="FILE", help="a typed question, to which each class is the answer"
    )
    prices.add_flag(parser)
    parser.add_argument(
        "--open-set",
        action="store_true",
        help="count classes that the model lacks as out of scope, as `unknown` always is",
    )
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    if args.report:
        check_writable(args.report, "--report", args.file)
    text, label = TEXT.given(args.text_column), CLASS.given(args.class_column)
    with rows_of(args.file, *layouts(text, label)) as rows:
        if args.question or are_typed(rows):
            return evaluate_typed.run(args, rows)
        if args.price or holds_outcomes(rows, text, label, wanted=_predicts_scores(args)):
            return evaluate_outcomes.run(args, trials_in(args.file, rows, text, dict(args.price)))
        examples = examples_in(args.file, rows, text, label)
    service = Service(settings_from(args, log_decisions=args.log_decisions or ""))
    examples = with_named_labels(examples, service.model.labels or ())
    examples = with_scope(examples, service.policy.classes, open_set=args.open_set)
    examples = with_known_labels(examples, service, args.file, scoped=True)
    results = _results(service, examples, route_all(service, examples))
    if args.report:
        title = f"{service.model.name} on {Path(args.file).name}"
        Path(args.report).write_text(page.render(results, title), "utf-8", errors="replace")
    if args.json:
        sys.stdout.buffer.write(encode(results))
    else:
        print(_text(results))
    if args.min_accuracy is not None and results.accuracy < args.min_accuracy:
        raise SetupError(f"accuracy {results.accuracy} is below --min-accuracy {args.min_accuracy}")
    return 0


def _predicts_scores(args: argparse.Namespace) -> bool:
    return Path(settings_from(args).model, OUTCOMES.marker).expanduser().exists()


def _results(service: Service, examples: Sequence[Example], replies: Sequence[Json]) -> Evaluation:
    kept = [keeps_class(service.policy, reply) for reply in replies]
    predictions = list(map(_prediction, examples, replies, kept))
    problems = Counter(
        filter(None, (reply.get("error") or reply.get("reason") for reply in replies))
    )
    for problem, count in problems.most_common(3):
        log.warning("%d requests got no class, and count as wrong: %s", count, problem)

    def shown(subject: str | Json) -> str:
        text = (
            subject
            if isinstance(subject, str)
            else read_opening(subject, service.policy.wrappers).text
        )
        return snippet(text or "", 200)

    wrong = [pair for pair in zip(examples, predictions, strict=True) if not pair[1].right]
    wrong.sort(key=lambda pair: -pair[1].confidence)
    times = [reply["decision_ms"] for reply in replies if reply.get("source") == "model"]
    targets = Counter(reply.get("device", "(none)") for reply in replies)
    return Evaluation(
        **msgspec.structs.asdict(score(predictions)),
        model=service.model.name,
        latency=percentiles(times) if times else {},
        targets={name: round(count / len(replies), 4) for name, count in targets.most_common()},
        mistakes=[
            Mistake(e.place, shown(e.subject), p.label, p.predicted, p.confidence)
            for e, p in wrong[:MISTAKES]
        ],
        scope=scope_of(examples, kept),
    )


def _prediction(example: Example, reply: Json, kept: bool) -> Prediction:
    """An example in scope is judged by its class, and one out of scope by whether it keeps any."""
    predicted, confidence = reply.get("class", "(error)"), reply.get("confidence", 0.0)
    if example.label != UNKNOWN:
        probability = max(reply.get("probabilities", {}).values(), default=None)
        return Prediction(example.label, predicted, probability, confidence)
    if "reason" in reply or "error" in reply:
        return Prediction(UNKNOWN, "(error)", None, confidence)
    return Prediction(UNKNOWN, predicted if kept else UNKNOWN, None, confidence)


def _text(results: Evaluation) -> str:
    heading, thresholds = threshold_rows(results)
    parts = [
        f"{results.model}: accuracy {headline(results)}",
        by_class(results),
        in_words(results.scope),
        table([heading, *thresholds]),
        table([("target", "share"), *((name, percent(s)) for name, s in results.targets.items())]),
    ]
    if results.latency:
        times = "p50 {p50_ms:.2f} ms, p99 {p99_ms:.2f} ms".format(**results.latency)
        parts.append(f"latency of the model's decisions: {times}")
    return "\n\n".join(parts)

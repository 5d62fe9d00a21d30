"""The results of training or evaluating a model of classes, as text and as an HTML page."""

from ....router.wire import MIN_LIKENESS
from ..evaluation.classes import Evaluation, Scope
from ..evaluation.scores import Scores
from ..training.classes import TrainingResult
from . import markup
from .markup import Chart
from .terminal import percent, snippet, table

WIDEST_MATRIX = 12
WIDEST_HEADING = 40
"""With more characters than this, the page turns the names of the columns on end."""
SUSPECTS_SHOWN, SUSPECT_ABOVE = 10, 0.6


def training_text(trained: TrainingResult, scores: Scores, precision: float) -> str:
    wrong = [
        (p.probability, f"  {e.place}: labelled {p.label}, reads as {p.predicted}", str(e.subject))
        for e, p in zip(trained.examples, trained.predictions, strict=True)
        if not p.right and p.probability and p.probability > SUSPECT_ABOVE
    ]
    suspects = [
        f"\n{line} ({probability:.2f}): {snippet(text)}"
        for probability, line, text in sorted(wrong, reverse=True)[:SUSPECTS_SHOWN]
    ]
    advice = (
        f"min_confidence {trained.min_confidence} gives {percent(precision)} precision or more, "
        f"on {percent(trained.coverage)} of requests. That allows for min_likeness {MIN_LIKENESS}, "
        "below which a request is like no class."
    )
    if trained.min_confidence is None:
        advice = f"No min_confidence reaches {percent(precision)} precision. Add more examples."
    model = trained.model
    parts = [
        f"held-out accuracy {_headline(scores)}\nfrom layer {model.layers} under the adapter "
        f"`{model.adapter}`, regularisation {model.strength}",
        _by_class(scores),
        f"These look mislabelled:{''.join(suspects)}" if wrong else "No example looks mislabelled.",
    ]
    return "\n\n".join([*parts, advice])


def as_text(results: Evaluation) -> str:
    parts = [
        f"{results.model}: accuracy {_headline(results)}",
        _by_class(results),
        _scope(results.scope),
        table(_thresholds(results)),
        table([("target", "share"), *((name, percent(s)) for name, s in results.targets.items())]),
    ]
    if results.latency:
        times = "p50 {p50_ms:.2f} ms, p99 {p99_ms:.2f} ms".format(**results.latency)
        parts.append(f"latency of the model's decisions: {times}")
    return "\n\n".join(parts)


def as_page(results: Evaluation, title: str) -> str:
    latency = [(name.removesuffix("_ms"), f"{ms:.2f} ms") for name, ms in results.latency.items()]
    mistakes = [(m.text, m.place, m.label, m.predicted, m.confidence) for m in results.mistakes]
    sections = markup.fill(
        "classes.html",
        confusion=_confusion(results),
        coverage=_coverage(results),
        calibration=_calibration(results),
        thresholds=markup.table(_thresholds(results)),
        targets=markup.shares(results.targets),
        latency=markup.table([("decision", "time"), *latency]),
        mistakes=markup.table([("text", "place", "label", "predicted", "confidence"), *mistakes]),
    )
    summary = f"Accuracy {_headline(results)}. {_scope(results.scope)}"
    return markup.document(title, summary, sections)


def _headline(scores: Scores) -> str:
    low, high = map(percent, scores.interval)
    line = f"{percent(scores.accuracy)} of {scores.examples} (95% interval {low} to {high})"
    error = scores.calibration_error
    return line if error is None else f"{line}, calibration error {error:.3f}"


def _scope(scope: Scope) -> str:
    shares = {"in scope": scope.in_scope_kept, "out of scope": scope.out_of_scope_kept}
    kept = [f"{share:.1%} of those {kind}" for kind, share in shares.items() if share is not None]
    return f"Requests that keep a class: {', and '.join(kept)}."


def _thresholds(scores: Scores) -> list[tuple[object, ...]]:
    rows = ((t.min_confidence, percent(t.coverage), percent(t.accuracy)) for t in scores.thresholds)
    return [("min_confidence", "coverage", "accuracy"), *rows]


def _by_class(scores: Scores) -> str:
    """Accuracy for each class, beside its row of the confusion matrix or its commonest errors."""
    columns = [f"as {name}" for name in next(iter(scores.confusion.values()))]
    narrow = len(columns) <= WIDEST_MATRIX
    rows: list[list[object]] = []
    for label, counts in scores.confusion.items():
        errors = sorted(((n, c) for c, n in counts.items() if n and c != label), reverse=True)
        confusions = counts.values() if narrow else [", ".join(f"{c} {n}" for n, c in errors[:3])]
        own = scores.classes[label]
        rows.append([label, own.examples, percent(own.accuracy), *confusions])
    heading = ["class", "examples", "accuracy", *(columns if narrow else ["confused with"])]
    return table([heading, *rows])


def _confusion(scores: Scores) -> str:
    rows = []
    for label, counts in scores.confusion.items():
        own, row = scores.classes[label], markup.cells([label])
        for predicted, count in counts.items():
            tint = count and 0.12 + 0.5 * count / own.examples
            row += markup.shaded(count, "right" if predicted == label else "wrong", tint)
        rows.append(row + markup.cells([percent(own.accuracy)]))
    heading = ["", *next(iter(scores.confusion.values())), "accuracy"]
    return markup.grid(heading, rows, "upright" if len("".join(heading)) > WIDEST_HEADING else "")


def _coverage(scores: Scores) -> str:
    spots = {
        t.min_confidence: (t.coverage, t.accuracy)
        for t in scores.thresholds
        if t.accuracy is not None
    }
    lowest = min(accuracy for _, accuracy in spots.values())
    chart = Chart(
        "share of requests at or above the threshold", "accuracy", min(0.8, int(lowest * 5) / 5)
    )
    chart.line(list(spots.values()))
    for threshold, spot in spots.items():
        chart.dot(spot, f"min_confidence {threshold}")
    return chart.svg()


def _calibration(scores: Scores) -> str:
    chart = Chart("probability given to the predicted class", "accuracy")
    chart.line([(0, 0), (1, 1)], "chance")
    chart.line([(b.probability, b.accuracy) for b in scores.reliability])
    for b in scores.reliability:
        chart.dot((b.probability, b.accuracy), f"{b.examples} examples")
    return chart.svg()

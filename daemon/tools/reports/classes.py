"""An evaluation of classes as one HTML page."""

from ..evaluation.scope import in_words
from ..evaluation.scores import Evaluation, Scores
from . import markup
from .markup import Chart
from .terminal import headline, percent, threshold_rows


def render(results: Evaluation, title: str) -> str:
    latency = [(name.removesuffix("_ms"), f"{ms:.2f} ms") for name, ms in results.latency.items()]
    mistakes = [(m.text, m.place, m.label, m.predicted, m.confidence) for m in results.mistakes]
    sections = markup.fill(
        "classes.html",
        confusion=_confusion(results),
        coverage=_coverage(results),
        calibration=_calibration(results),
        thresholds=markup.table(*threshold_rows(results)),
        targets=markup.shares(results.targets),
        latency=markup.table(("decision", "time"), latency),
        mistakes=markup.table(("text", "place", "label", "predicted", "confidence"), mistakes),
    )
    return markup.document(
        title, f"Accuracy {headline(results)}. {in_words(results.scope)}", sections
    )


def _confusion(scores: Scores) -> str:
    rows = []
    for label, counts in scores.confusion.items():
        own, row = scores.classes[label], markup.cells([label])
        for predicted, count in counts.items():
            tint = count and 0.12 + 0.5 * count / own.examples
            row += markup.shaded(count, "right" if predicted == label else "wrong", tint)
        rows.append(row + markup.cells([percent(own.accuracy)]))
    return markup.grid(["", *next(iter(scores.confusion.values())), "accuracy"], rows)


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

"""`turnout train`."""

import argparse
import os
import shlex
from pathlib import Path

from msgspec.structs import asdict

from ...router.wire import Json
from ..settings import Settings
from ..system.hardware import usable_cores
from ..tools.datasets.dataset import Dataset, open_dataset
from ..tools.datasets.outcomes import holds_outcomes
from ..tools.evaluation.cost_quality import KEEP_QUALITY, Goal
from ..tools.evaluation.scores import score
from ..tools.reports import outcomes as report
from ..tools.reports.classes import training_text
from ..tools.training import classes, outcomes
from .options import Parser, check_writable, ranged, refuse_flags
from .outcome_options import add_price, share
from .printing import print_json

OUTCOMES_FLAGS = ("route_policy", "keep_quality", "budget", "report")


def configure(parser: Parser) -> None:
    parser.add_examples()
    flag = parser.add_argument
    flag("--out", metavar="DIR", required=True, help="the folder to write")
    flag(
        "--target-precision",
        type=ranged(float, 0, 1),
        default=0.9,
        metavar="SHARE",
        help="how often a route at or above min_confidence should be right (default: 0.9)",
    )
    flag(
        "--descriptions",
        metavar="FILE",
        help='what the classes mean: {"class": "description"}, or a policy with a "question"',
    )
    flag("--threads", metavar="N", help="default: the usable cores")
    flag("--json", action="store_true", help="print the held-out scores as JSON")
    add_price(parser)
    flag("--route-policy", metavar="FILE", help="for outcomes: read prices here")
    flag("--report", metavar="FILE", help="for outcomes: also write an HTML page")
    goal = parser.add_mutually_exclusive_group().add_argument
    about = "for outcomes: the share of the best target's quality to keep (default: 0.99)"
    goal("--keep-quality", type=share, metavar="SHARE", help=about)
    about = "for outcomes: do best for this share of the dearest target's cost"
    goal("--budget", type=share, metavar="SHARE", help=about)


def run(args: argparse.Namespace) -> int:
    settings = Settings.load(threads=args.threads, route_policy=args.route_policy)
    threads = settings.threads or usable_cores()
    command = ["turnout", "daemon", "--model", os.path.join(".", args.out)]
    with open_dataset(args.file, args.text_column, args.class_column) as data:
        wanted = any(getattr(args, flag) is not None for flag in OUTCOMES_FLAGS)
        if args.price or holds_outcomes(data, wanted=wanted):
            fields, text = _outcomes(args, data, settings.route_policy, threads)
            command += ["--route-policy", settings.route_policy] if settings.route_policy else []
        else:
            fields, text = _classes(args, data, threads)
    if args.json:
        print_json(fields)
    else:
        print(f"{text}\nWrote {args.out}. Serve it with: {shlex.join(command)}")
    return 0


def _classes(args: argparse.Namespace, data: Dataset, threads: int) -> tuple[Json, str]:
    refuse_flags(args, OUTCOMES_FLAGS, "rows of outcomes, and this file has classes")
    trained = classes.learn(data, args.descriptions, args.target_precision, Path(args.out), threads)
    scores, model = score(trained.predictions), trained.model
    chosen = {"adapted": True, "layers": model.layers, "strength": model.strength}
    fields = asdict(scores) | chosen | {"min_confidence": trained.min_confidence}
    return fields, training_text(trained, scores, args.target_precision)


def _outcomes(
    args: argparse.Namespace, data: Dataset, policy: str | None, threads: int
) -> tuple[Json, str]:
    refuse_flags(args, ["descriptions"], "rows with classes, and this file has outcomes")
    if args.report:
        check_writable(args.report, "--report", args.file)
    goal = Goal(KEEP_QUALITY if args.keep_quality is None else args.keep_quality, args.budget)
    found = outcomes.learn(data, policy, dict(args.price), goal, out := Path(args.out), threads)
    if args.report:
        page = report.as_page(found, f"{out.name}, held out of {Path(args.file).name}")
        Path(args.report).write_text(page, "utf-8", errors="replace")
    text = f"On {found.examples} requests, each held out in turn:\n\n{report.as_text(found)}"
    return asdict(found) | {"cost_weight": found.routed.cost_weight}, text

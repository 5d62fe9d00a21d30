"""`turnout eval`, on rows of outcomes."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ...router.wire import encode
from ..core.service import Service
from ..errors import SetupError
from ..tools.datasets.outcomes import Trial
from ..tools.evaluation.outcomes import evaluate
from ..tools.reports import outcomes as report
from .options import settings_from


def run(args: argparse.Namespace, trials: Sequence[Trial]) -> int:
    service = Service(settings_from(args, log_decisions=args.log_decisions or ""))
    found, name = evaluate(service, trials, args.file, dict(args.price)), service.model.name
    if args.report:
        page = report.as_page(found, f"{name} on {Path(args.file).name}")
        Path(args.report).write_text(page, "utf-8", errors="replace")
    if args.json:
        sys.stdout.buffer.write(encode({"model": name} | msgspec.structs.asdict(found)))
    else:
        print(f"{name}, on {found.examples} requests:\n\n{report.as_text(found)}")
    quality = found.routed.quality.value
    if args.min_accuracy is not None and quality < args.min_accuracy:
        raise SetupError(f"quality {quality} is below --min-accuracy {args.min_accuracy}")
    return 0

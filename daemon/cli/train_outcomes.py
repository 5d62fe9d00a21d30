"""`turnout train`, on rows of outcomes."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ...router.policy.compiler import declared_targets
from ...router.policy.syntax import PolicyError
from ...router.policy.target import Target
from ...router.wire import encode
from ..core.policy_source import STARTER, load_policy
from ..errors import SetupError
from ..models.names import resolve
from ..settings import Settings
from ..system.logs import log
from ..tools.datasets.outcomes import Trial, targets_of
from ..tools.evaluation import prices
from ..tools.evaluation.cost_quality import KEEP_QUALITY, Goal
from ..tools.reports import outcomes as report
from ..tools.training.outcomes import learn
from .options import Parser, check_writable

FLAGS = ("route_policy", "keep_quality", "budget", "report")


def configure(parser: Parser) -> None:
    prices.add_flag(parser)
    parser.add_argument("--route-policy", metavar="FILE", help="for outcomes: read prices here")
    goals = parser.add_mutually_exclusive_group()
    goals.add_argument(
        "--keep-quality",
        type=_share,
        metavar="SHARE",
        help="for outcomes: the share of the best target's quality to keep (default: 0.99)",
    )
    goals.add_argument(
        "--budget",
        type=_share,
        metavar="SHARE",
        help="for outcomes: do best for this share of the dearest target's cost",
    )
    parser.add_argument("--report", metavar="FILE", help="for outcomes: also write an HTML page")


def _share(word: str) -> float:
    """Above 1 is allowed, since targets that are good at different things can beat the best."""
    try:
        share = float(word.removesuffix("%")) / (100 if word.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 2:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.95 or 95%, not {word!r}")
    return share


def run(args: argparse.Namespace, trials: Sequence[Trial], threads: int) -> int:
    if args.report:
        check_writable(args.report, "--report", args.file)
    out, chosen = Path(args.out), Settings.load(route_policy=args.route_policy).route_policy
    declared = _declared(Path(chosen).expanduser() if chosen else out / STARTER, bool(chosen))
    priced = prices.prices_of(targets_of(trials), dict(args.price), declared)
    goal = Goal(KEEP_QUALITY if args.keep_quality is None else args.keep_quality, args.budget)
    found = learn(trials, args.file, priced, goal, out, threads)

    folder = os.path.join(".", args.out)
    _check_policy(chosen, folder, priced, found.routed.cost_weight)
    if args.report:
        page = report.as_page(found, f"{out.name}, held out of {Path(args.file).name}")
        Path(args.report).write_text(page, "utf-8", errors="replace")
    if args.json:
        weight = {"cost_weight": found.routed.cost_weight}
        sys.stdout.buffer.write(encode(msgspec.structs.asdict(found) | weight))
        return 0
    print(f"On {found.examples} requests, each held out in turn:\n\n{report.as_text(found)}")
    command = [
        "turnout",
        "daemon",
        "--model",
        folder,
        *(["--route-policy", chosen] if chosen else []),
    ]
    print(f"Wrote {args.out}. Serve it with: {shlex.join(command)}")
    return 0


def _declared(path: Path, required: bool) -> dict[str, Target]:
    """Only its targets are read, so it may be a policy for another model."""
    try:
        return declared_targets(path.read_bytes()) if required or path.is_file() else {}
    except PolicyError as error:
        raise SetupError(f"bad policy {path}: {error}") from None


def _check_policy(
    chosen: str | None, folder: str, priced: dict[str, float], weight: float | None
) -> None:
    """Warns if serving under the policy would not do what was just reported."""
    try:
        policy = load_policy(chosen, resolve(folder))
    except SetupError as error:
        return log.warning("the policy needs a change before it can serve this model: %s", error)
    if policy.cost_model and policy.cost_model.cost_weight != weight:
        log.warning("the policy's cost_weight will replace the %g that training chose", weight)
    for name, price in priced.items():
        if (
            listed := name in policy.targets and policy.targets[name].price
        ) and listed.blended != price:
            log.warning("the policy's price for %s will replace --price when serving", name)

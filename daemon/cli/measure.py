"""`turnout measure`. The result goes to standard output, and all else to standard error."""

import argparse
import shlex
import sys
from pathlib import Path

import uvloop

from ..core.service import Service
from ..errors import SetupError
from ..tools.datasets.dataset import Dataset, open_dataset
from ..tools.evaluation.draft import PolicyDraft
from ..tools.measuring.matching import MATCHES
from .options import Parser, check_writable, ranged, refuse_flags, require_http, settings_from

SAMPLES, TIMED_TOKENS, SCORED_TOKENS, PARALLEL = 6, 128, 512, 4
OUTCOMES_FLAGS = ("match", "answer_column", "score_command", "judge", "parallel", "dry_run", "yes")


def configure(parser: Parser) -> None:
    parser.add_examples()
    flag = parser.add_argument
    flag("--out", metavar="FILE", help="write the proposed policy, or the outcomes, here")
    flag("--samples", type=ranged(int, 2, 100), metavar="N", help="of each class (default: 6)")
    flag(
        "--output-tokens",
        type=ranged(int, 1, 131_072),
        metavar="N",
        help="the most that a reply may have (default: 128, or 512 for outcomes)",
    )
    flag(
        "--timeout",
        type=ranged(float, 0.1, 3600),
        default=120,
        metavar="SECONDS",
        help="for one reply (default: 120)",
    )
    flag = parser.add_argument_group("quality in place of speed").add_argument
    flag("--outcomes", action="store_true", help="score each target's reply to each request")
    flag("--match", choices=MATCHES, help="score against the row's answer (default: auto)")
    flag("--answer-column", metavar="NAME", help="the column of the right answers")
    flag("--score-command", metavar="COMMAND", help="score by a program, which is given JSON")
    flag("--judge", metavar="TARGET", help="score by this target's opinion")
    flag("--parallel", type=ranged(int, 1, 256), metavar="N", help="at a time (default: 4)")
    flag("--dry-run", action="store_true", default=None, help="state the likely cost, and stop")
    flag("--yes", action="store_true", default=None, help="do not ask before spending")
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    require_http()  # so the modules that need aiohttp are imported only below
    if args.outcomes:
        refuse_flags(args, ["samples"], "timing; --outcomes tries every example")
    else:
        refuse_flags(args, OUTCOMES_FLAGS, "--outcomes")
    with open_dataset(args.file, args.text_column, args.class_column) as data:
        service = Service(settings_from(args, log_decisions=""))
        policy, draft = service.policy, PolicyDraft(service)
        declared = (name for name in service.candidates(policy) if name in policy.targets)
        if not (targets := [name for name in declared if policy.targets[name].url]):
            remedy = 'give one under "targets" in --route-policy'
            raise SetupError(f"no target in {draft.path} has a url to measure; {remedy}")
        (_collect if args.outcomes else _time)(args, data, service, targets, draft)
    return 0


def _time(
    args: argparse.Namespace,
    data: Dataset,
    service: Service,
    targets: list[str],
    draft: PolicyDraft,
) -> None:
    from ..tools.measuring.timing import propose, sample, time_all
    from ..tools.reports.measuring import speeds

    if args.out:
        check_writable(args.out, "--out", args.file, str(draft.path))
    samples, router_ms = sample(data, service, args.samples or SAMPLES)
    tokens = args.output_tokens or TIMED_TOKENS
    timings = uvloop.run(time_all(service.policy, targets, samples, tokens, args.timeout))
    if not any(timings.values()):
        raise SetupError("no target answered, so nothing was measured; check that they are running")
    findings = propose(draft, service.policy, targets, timings, router_ms)
    print(speeds(timings), *findings, sep="\n", file=sys.stderr)
    if args.out:
        Path(args.out).write_text(draft.text(), "utf-8")
    else:
        print(draft.text(), end="")


def _collect(
    args: argparse.Namespace,
    data: Dataset,
    service: Service,
    targets: list[str],
    draft: PolicyDraft,
) -> None:
    from ..tools.measuring.collecting import Collector, models_of
    from ..tools.measuring.grading import ByAnswer, ByCommand, ByJudge, Grader
    from ..tools.measuring.ledger import Ledger
    from ..tools.measuring.tasks import classified, tasks_in
    from ..tools.reports.measuring import estimate, scores

    policy, tokens = service.policy, args.output_tokens or SCORED_TOKENS
    out = Path(args.out or Path(args.file).with_suffix(".outcomes.jsonl"))
    check_writable(str(out), "--out", args.file, str(draft.path))
    if [args.match, args.score_command, args.judge].count(None) < 2:
        raise SetupError("give only one of --match, --score-command and --judge")
    tasks = tasks_in(data, service, args.answer_column)
    grader: Grader
    if args.score_command is not None:
        grader = ByCommand(args.score_command, args.timeout)
    elif args.judge is not None:
        grader = ByJudge(policy, args.judge, tokens)
    else:
        grader = ByAnswer(args.match or "auto", tasks)

    with Ledger(out, read_only=bool(args.dry_run)) as ledger:
        if policy.strict:
            tasks = [task for task, _ in classified(tasks, service)]
        models = uvloop.run(models_of(policy, targets))
        collector = Collector(policy, tasks, models, grader, ledger, tokens)
        print(estimate(bills := [*collector.bills()]), file=sys.stderr)
        if args.dry_run:
            return
        if not args.yes and sys.stdin.isatty() and any(bill.may_cost for bill in bills):
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise SetupError("nothing was sent")
        spent = uvloop.run(collector.collect(args.parallel or PARALLEL, args.timeout))

    print(scores(collector), end="\n\n")
    if spent:
        print(f"On the targets that have a price, this run cost {spent:.4g}.")
    if missing := sum(len(collector.unscored(name)) for name in targets):
        cut_off = sum(map(collector.cut_off, targets))
        more = f", with more --output-tokens for the {cut_off} that were cut off" * bool(cut_off)
        raise SetupError(f"{out} lacks {missing} scores; run this again to get only those{more}")
    files = shlex.join([str(out), "--route-policy", str(draft.path)])
    print(f"Wrote {out}. See what the policy keeps with: turnout eval {files}")
    print(f"Or learn from it with: turnout train {files} --out router")

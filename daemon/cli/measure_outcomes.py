"""`turnout measure --outcomes`. The estimate goes to standard error, and the summary to output."""

import argparse
import shlex
import sys
from pathlib import Path

import uvloop

from ...router.cache import digest
from ...router.policy.compiler import suggest
from ...router.wire import as_text
from ..core.service import Service
from ..errors import SetupError
from ..tools.datasets.columns import CLASS, TEXT
from ..tools.datasets.labelled import rows_of
from ..tools.evaluation.intervals import mean_score
from ..tools.measuring.collecting import Item, Plan, collect
from ..tools.measuring.grading import ByAnswer, ByCommand, ByJudge, Grader
from ..tools.measuring.ledger import Ledger, entry_for, merge, read_entries
from ..tools.measuring.tasks import ANSWER, Task, confined, tasks_in
from ..tools.reports.terminal import table
from .options import check_writable

OUTPUT_TOKENS, PARALLEL = 512, 4
TEMPLATE_TOKENS = 40
"""What a server may add to each request, as its chat template and default system prompt."""


def run(args: argparse.Namespace, service: Service, targets: list[str], policy_path: Path) -> int:
    text = TEXT.given(args.text_column)
    with rows_of(args.file, (text.keys,)) as rows:
        roles = text, ANSWER.given(args.answer_column), CLASS.given(args.class_column)
        tasks = tasks_in(args.file, rows, *roles)
    out = Path(args.out or Path(args.file).with_suffix(".outcomes.jsonl"))
    check_writable(str(out), "--out", args.file, str(policy_path))
    grader, entries = _grader(args, service, tasks), read_entries(out)

    items = []
    for task in confined(tasks, service):
        grading = digest(as_text([grader.method, task.answers])).hex()[:12]
        items.append(Item(task, merge(entries, entry_for(task.subject, grading))))
    plan = Plan(items, service.policy, targets, grader, args.output_tokens or OUTPUT_TOKENS)
    most = _estimate(plan)
    if args.dry_run:
        return 0
    if most and not args.yes and sys.stdin.isatty():
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise SetupError("nothing was sent")

    with Ledger(out, entries) as ledger:
        spent = uvloop.run(collect(plan, ledger, args.parallel or PARALLEL, args.timeout))
    print(_summary(plan), end="\n\n")
    if spent:
        print(f"By the targets' own counts of tokens, this run cost {spent:.4g}.")
    if missing := sum(len(plan.unscored(name)) for name in targets):
        raise SetupError(f"{out} lacks {missing} scores; run this again to get only those")
    command = ["turnout", "train", str(out), "--route-policy", str(policy_path), "--out", "router"]
    print(f"Wrote {out}. Learn from it with: {shlex.join(command)}")
    return 0


def _grader(args: argparse.Namespace, service: Service, tasks: list[Task]) -> Grader:
    if [args.match, args.score_command, args.judge].count(None) < 2:
        raise SetupError("give only one of --match, --score-command and --judge")
    if args.score_command is not None:
        return ByCommand(args.score_command, args.timeout)
    if args.judge is not None:
        reachable = [name for name, target in service.policy.targets.items() if target.url]
        if args.judge not in reachable:
            hint = suggest(args.judge, reachable)
            raise SetupError(f'--judge: no target with a url is called "{args.judge}"; {hint}')
        return ByJudge(args.judge)
    grader = ByAnswer(args.match or "auto")
    for task in tasks:
        grader.check(task, args.file)
    return grader


def _estimate(plan: Plan) -> float:
    """Prints what will be sent, and gives the most that it is likely to cost."""
    bills = [(name, name, plan.bill(name)) for name in plan.items]
    if judge := plan.grader.judge:
        bills.append((f"{judge}, as judge", judge, plan.judges_bill()))
    rows = [["to send", "requests", "tokens in", "out, at most", "cost"]]
    least = most = 0.0
    for title, name, bill in bills:
        cost = "no price"
        if price := plan.policy.targets[name].price:
            framed = bill.input_tokens + TEMPLATE_TOKENS * bill.requests
            low, high = price.of(bill.input_tokens, 0), price.of(framed, bill.output_tokens)
            cost, least, most = f"{low:.3g} to {high:.3g}", least + low, most + high
        counts = (f"{count:,}" for count in bill)
        rows.append([title, *counts, cost])
    total = f"The likely cost is {least:.3g} to {most:.3g}, by the replies' lengths."
    print(table(rows), total if most else "Nothing to send has a price.", sep="\n", file=sys.stderr)
    return most


def _summary(plan: Plan) -> str:
    rows = [("target", "scored", "mean score (95% interval)")]
    for name, items in plan.items.items():
        scores, shown = [e.scores[name] for _, e in items if name in e.scores], "-"
        if scores:
            shown = mean_score(scores).shown()
        rows.append((name, f"{len(scores)} of {len(items)}", shown))
    return table(rows)

"""`turnout measure`. Figures go to standard error, and the proposed policy to standard output."""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from ...router.conversation.bodies import listed
from ...router.conversation.needs import read_needs
from ...router.conversation.opening import read_opening
from ...router.policy.compiled import Policy
from ...router.policy.compiler import decode_text
from ...router.wire import Json
from ..core.policy_source import policy_path
from ..core.service import Service
from ..errors import SetupError
from ..system.logs import log
from ..tools.datasets.labelled import Example, read_examples
from ..tools.evaluation.routing import route_all, with_known_labels
from ..tools.measuring.matching import MATCHES
from ..tools.reports.terminal import Progress, table
from .options import Parser, check_writable, ranged, refuse_flags, require_http, settings_from

if TYPE_CHECKING:
    from ..tools.measuring.timing import Timing

SAMPLES, OUTPUT_TOKENS = 6, 128
OUTCOMES_FLAGS = ("match", "answer_column", "score_command", "judge", "parallel", "dry_run", "yes")

Timings = dict[str, dict[str, list["Timing"]]]
"""By class, then by target."""


def configure(parser: Parser) -> None:
    parser.add_examples()
    parser.add_argument(
        "--out", metavar="FILE", help="write the proposed policy, or the outcomes, here"
    )
    parser.add_argument(
        "--samples",
        type=ranged(int, 2, 100),
        metavar="N",
        help="requests of each class (default: 6)",
    )
    parser.add_argument(
        "--output-tokens",
        type=ranged(int, 1, 131_072),
        metavar="N",
        help="the most that a reply may have (default: 128, or 512 for outcomes)",
    )
    parser.add_argument(
        "--timeout",
        type=ranged(float, 0.1, 3600),
        default=120,
        metavar="SECONDS",
        help="for one reply (default: 120)",
    )
    _add_outcomes(parser)
    parser.add_settings()


def _add_outcomes(parser: Parser) -> None:
    flag = parser.add_argument_group("quality in place of speed").add_argument
    flag("--outcomes", action="store_true", help="score each target's reply to each example")
    flag("--match", choices=MATCHES, help="score against the row's answer (default: auto)")
    flag("--answer-column", metavar="NAME", help="the column of the right answers")
    flag("--score-command", metavar="COMMAND", help="score by a program, which is given JSON")
    flag("--judge", metavar="TARGET", help="score by this target's opinion")
    flag("--parallel", type=ranged(int, 1, 256), metavar="N", help="at a time (default: 4)")
    flag("--dry-run", action="store_true", default=None, help="state the likely cost, and stop")
    flag("--yes", action="store_true", default=None, help="do not ask before spending")


def run(args: argparse.Namespace) -> int:
    require_http()
    if args.outcomes:
        refuse_flags(args, ["samples"], "timing; --outcomes tries every example")
    else:
        refuse_flags(args, OUTCOMES_FLAGS, "--outcomes")
        examples = read_examples(args.file, args.text_column, args.class_column)
    service = Service(settings_from(args, log_decisions=""))
    policy, path = service.policy, policy_path(service.settings.route_policy, service.model)
    targets = [
        n for n in service.candidates(policy) if n in policy.targets and policy.targets[n].url
    ]
    if not targets:
        raise SetupError(
            f'no target in {path} has a url to measure; give one under "targets" in --route-policy'
        )
    if args.outcomes:
        from . import measure_outcomes

        return measure_outcomes.run(args, service, targets, path)
    if args.out:
        check_writable(args.out, "--out", args.file, str(path))
    samples = _sample(with_known_labels(examples, service, args.file), args.samples or SAMPLES)
    costs = [
        r["decision_ms"]
        for r in route_all(service, [e for own in samples.values() for e in own])
        if r.get("source") == "model"
    ]
    router_ms = statistics.median(costs or [0.0])

    timings = uvloop.run(_time_all(policy, targets, samples, args))
    if not any(timings.values()):
        raise SetupError("no target answered, so nothing was measured; check that they are running")
    proposed = json.loads(decode_text(path.read_bytes()))
    print(
        _figures(timings),
        *_propose(proposed, policy, targets, timings, router_ms),
        sep="\n",
        file=sys.stderr,
    )
    text = json.dumps(proposed, indent=2) + "\n"
    if args.out:
        Path(args.out).write_text(text, "utf-8")
    else:
        print(text, end="")
    return 0


def _sample(examples: Sequence[Example], most: int) -> dict[str, list[Example]]:
    by_class: dict[str, list[Example]] = {}
    for example in examples:
        by_class.setdefault(example.label, []).append(example)
    return {
        label: own[:: max(1, len(own) // most)][:most] for label, own in sorted(by_class.items())
    }


def _chat(example: Example, policy: Policy, output_tokens: int) -> Json:
    subject = example.subject
    text = subject if isinstance(subject, str) else read_opening(subject, policy.wrappers).text
    return {"messages": [{"role": "user", "content": text or ""}], "max_tokens": output_tokens}


async def _time_all(
    policy: Policy,
    targets: Sequence[str],
    samples: dict[str, list[Example]],
    args: argparse.Namespace,
) -> Timings:
    from ..targets.failures import Down
    from ..targets.pool import Pool
    from ..tools.measuring.timing import time_reply

    pool, progress, done = Pool(policy), Progress(), 0
    timings: Timings = {}

    async def attempt(name: str, body: Json, what: str) -> "Timing | None":
        try:
            return await time_reply(pool, name, policy.targets[name], body, args.timeout)
        except Down as error:
            log.warning("target %s is left out of %s: %s", name, what, error)
            return None

    try:
        warm_up = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 4}
        targets = [name for name in targets if await attempt(name, warm_up, "the measurement")]
        for label, examples in samples.items():
            bodies = [
                _chat(example, policy, args.output_tokens or OUTPUT_TOKENS) for example in examples
            ]
            # An `only` row says where this class's text may go, even to be timed.
            allowed = [
                n for n in targets if not policy.confines(label) or n in policy.rows[label].targets
            ]
            own = timings[label] = {
                n: []
                for n in allowed
                if not any(policy.targets[n].refusal(read_needs(b)) for b in bodies)
            }
            for turn, body in enumerate(bodies):
                for name in list(own)[:: -1 if turn % 2 else 1]:  # so that drift favours nobody
                    if timing := await attempt(name, body, f"class {label}"):
                        own[name].append(timing)
                    else:
                        del own[name]
                progress("timing", done := done + 1, sum(map(len, samples.values())))
    finally:
        progress.close()
        await pool.close()
    return timings


def _figures(timings: Timings) -> str:
    rows = [("class on target", "first token", "decode")]
    for label, by_target in timings.items():
        for name, own in by_target.items():
            first = statistics.median(t.first_token_ms for t in own)
            pace = statistics.median(t.ms_per_token for t in own)
            rows.append(
                (
                    f"{label} on {name}",
                    f"{first:.0f} ms",
                    f"{1000 / pace:.0f} tokens/s" if pace else "-",
                )
            )
    return table(rows) + "\n"


def _propose(
    fields: Json, policy: Policy, targets: Sequence[str], timings: Timings, router_ms: float
) -> list[str]:
    """Changes the rows in `fields` that should change, and says what it found."""
    from ..tools.measuring.proposal import judge

    lines, chosen, changed = [], set(), False
    for label, by_target in timings.items():
        row = policy.rows[label].targets if label in policy.rows else ()
        current = next(name for name in (*row, *policy.default, *targets) if name in targets)
        if current not in by_target:
            lines.append(f"{label}: unchanged, since {current} could not be measured on it")
            chosen.add(current)
            continue
        verdict = judge(current, by_target, router_ms)
        chosen.add(verdict.target)
        if verdict.target == current:
            lines.append(f"{label}: stays on {current}; {verdict.why}")
            continue
        entry, changed = fields["classes"].setdefault(label, {}), True
        others = [name for name in listed(entry.get("device")) if name != verdict.target]
        entry["device"] = [verdict.target, *others] if others else verdict.target
        entry["why"] = f"Measured: {verdict.why}."
        lines.append(f"{label}: moves to {verdict.target}; {verdict.why}")
    if len(chosen) == 1:
        lines.append(f"Routing gains nothing here: every measured class can go to {chosen.pop()}.")
    elif not changed:
        lines.append("Changing the routing gains nothing: no row has a clearly faster target.")
    return [*lines, "This measures speed, not quality: read some answers before you move a class."]

"""`turnout doctor`. It downloads nothing, and exits 1 if the chosen set-up cannot start."""

import argparse
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

import uvloop

from ..core.policy_source import policy_path
from ..core.service import Service
from ..core.state_path import state_path
from ..models.names import resolve
from ..system.logs import CONTROL_CHARACTERS
from ..tools.discovery.installation import Line, describe_machine, describe_model, try_scorers
from .options import Parser, settings_from


def configure(parser: Parser) -> None:
    parser.add_argument("--strict", action="store_true", help="exit 1 if there is any problem")
    parser.add_argument(
        "--state-file",
        metavar="FILE",
        default=os.environ.get("TURNOUT_STATE_FILE"),
        help="the one that `serve` is given, if any",
    )
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args, log_decisions="")
    _show(describe_machine())
    model = resolve(settings.model, download=False)
    _show(describe_model(model, settings))
    service = Service(settings, model)
    path = policy_path(settings.route_policy, model)
    _show([("policy", f"{path}; targets {', '.join(service.candidates(service.policy))}")])
    findings = [*_unset_keys(service), *uvloop.run(_check(service, args.state_file))]
    _show(findings)
    _show(uvloop.run(try_scorers(service, model)))
    return 1 if args.strict and any(kind == "problem" for kind, _ in findings) else 0


def _unset_keys(service: Service) -> Iterator[Line]:
    for name, key in service.policy.keys.items():
        if not os.environ.get(key.env, "").strip():
            yield "problem", f"keys.{name}: the variable {key.env} is not set"


async def _check(service: Service, state_file: str | None) -> Sequence[Line]:
    policy = service.policy
    if not (state_file or any(target.url for target in policy.targets.values())):
        return []
    if not find_spec("aiohttp"):
        return [("problem", 'the targets cannot be checked without the "http" extra')]
    from ..tools.discovery.checking import check_policy, check_state_file

    return [*await check_policy(policy), await check_state_file(state_path(state_file, service))]


def _show(lines: Iterable[Line]) -> None:
    for subject, text in lines:
        print(f"{subject:<10}{text.translate(CONTROL_CHARACTERS)}", flush=True)

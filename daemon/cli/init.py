"""`turnout init`."""

import argparse
import json
import os
from pathlib import Path

import uvloop

from ...config import shipped
from ..core.policy_source import STARTER
from ..errors import SetupError
from ..system.logs import CONTROL_CHARACTERS
from .options import Parser, check_writable, require_http


def configure(parser: Parser) -> None:
    parser.add_argument("urls", nargs="+", metavar="URL", help="such as localhost:11434")
    parser.add_argument("--out", default="policy.json", metavar="FILE", help="default: policy.json")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument(
        "--models",
        action="append",
        default=[],
        metavar="[URL=]NAMES",
        help="use only these, such as 'qwen3*,gemma3:4b'; with URL=, of that server",
    )
    parser.add_argument(
        "--api-key-env",
        action="append",
        default=[],
        metavar="[URL=]VARIABLE",
        help="the variable that holds a server's key",
    )


def run(args: argparse.Namespace) -> int:
    require_http()
    from ..tools.discovery import planning
    from ..tools.discovery.advice import advice
    from ..tools.discovery.arguments import find_servers

    out = Path(args.out).expanduser()
    if os.path.lexists(out) and not args.force:
        raise SetupError(f"{out} exists. Name another file with --out, or replace it with --force.")
    check_writable(str(out), "--out")

    servers = uvloop.run(find_servers(args.urls, args.api_key_env, args.models))
    targets = planning.plan_targets(servers)
    if not any(target.model.generates_text for target in targets):
        raise SetupError("no server offered a model to chat with, so nothing was written.")
    rows = planning.plan_rows(targets)
    policy = planning.policy(targets, rows, shipped(STARTER))
    with out.open("w" if args.force else "x", encoding="utf-8") as file:
        file.write(json.dumps(policy, indent=2, ensure_ascii=False) + "\n")

    found = [f"Found {server.program} at {server.location}" for server in servers]
    for line in (*found, "", *advice(targets, rows, str(out))):
        print(line.translate(CONTROL_CHARACTERS))
    return 0

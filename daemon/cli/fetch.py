"""`turnout fetch`."""

import argparse

from ...router.policy.syntax import suggest
from ..errors import SetupError
from ..models import hub
from ..models.names import DEFAULT_ENCODER, NAMES, download_model, release_of
from .options import Parser


def configure(parser: Parser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        default="default",
        metavar="NAME",
        help=f"{', '.join(NAMES)}, or a sequence classifier's Hub id",
    )


def run(args: argparse.Namespace) -> int:
    name = DEFAULT_ENCODER if args.name == "default" else release_of(args.name)
    if name not in hub.pins() and not hub.HUB_ID.fullmatch(name):
        raise SetupError(f'there is no model "{name}"; {suggest(name, NAMES)}')
    print(download_model(name))
    return 0

"""The `turnout` command. Each subcommand is a module with `configure(parser)` and `run(args)`.

This file imports next to nothing, so that a scorer can start before the rest is imported.
"""

import os
import signal
import sys
from collections.abc import Sequence

from ... import __version__
from ..system.spawning import dismiss_spare, start_spare

COMMANDS = {
    "init": ("init", "ask your LLM servers what they have, and write a policy"),
    "route": ("route", "classify one request and print its target"),
    "daemon": ("daemon", "answer JSON lines on standard input"),
    "decide": ("decide", "answer typed questions, as a filter"),
    "serve": ("serve", "answer over HTTP, and proxy to LLM servers"),
    "report": ("report", "sum up a log of proxied requests"),
    "train": ("train", "train a model on your own classes, or on targets' outcomes"),
    "eval": ("evaluate", "measure a model's accuracy on labelled requests"),
    "measure": ("measure", "time each target on each class, or score its replies"),
    "fetch": ("fetch", "download and verify a model"),
    "doctor": ("doctor", "show what is installed, chosen and missing"),
    "bench": ("bench", "time decisions through the daemon"),
}
SCORING = ("route", "daemon", "decide", "serve")
NO_SCORER = ("--help", "--in-process", "--scorer-command")
USAGE = (
    "usage: turnout COMMAND [options]\n\n"
    + "".join(f"  {name:<9}{about}\n" for name, (_, about) in COMMANDS.items())
    + "\n`turnout COMMAND --help` lists a command's options."
)

early_hangups: list[int] = []
"""The SIGHUPs that came before there was a policy to reload."""


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if name in ("-h", "--help", "help"):
        print(USAGE)
        return 0
    if name == "--version":
        print("turnout", __version__)
        return 0
    if name not in COMMANDS:
        from ...router.policy.syntax import suggest

        problem = (
            f'turnout: there is no command "{name}"; {suggest(name, COMMANDS)}\n' if name else ""
        )
        print(problem + USAGE, file=sys.stderr)
        return 2
    if name in SCORING:
        signal.signal(signal.SIGHUP, lambda number, _: early_hangups.append(number))
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:  # uvloop aborts if 0 to 2 were closed
        os.set_inheritable(null, True)
    os.close(null)
    try:
        if name in SCORING and not any(_given(flag, rest) for flag in NO_SCORER):
            start_spare()
        from .running import run

        return run(name, *COMMANDS[name], rest)
    except KeyboardInterrupt:
        return 130
    finally:
        dismiss_spare()


def _given(flag: str, arguments: Sequence[str]) -> bool:
    """Guesses, before parsing, whether a flag is set. A wrong guess costs only a little time."""
    variable = f"TURNOUT_{flag[2:].replace('-', '_').upper()}"
    return bool(os.environ.get(variable)) or any(word.startswith(flag) for word in arguments)

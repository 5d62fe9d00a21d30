"""Spawns a tethered program, or takes over one that was started ahead of need.

A scorer's imports take as long as the supervisor's, and need to know nothing. So a command starts
one before its own imports, which is why this file has almost none.
"""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from .tether import tethered

SCORER = (sys.executable, "-P", "-m", "turnout.scorers")
"""The built-in scorer's command. Its assignment is a last argument, or else its first line."""

_spares: list[Popen[bytes]] = []


def spawn(
    command: Sequence[str],
    *,
    heard: bool = True,
    keep: bool = False,
    env: Mapping[str, str] | None = None,
) -> Popen[bytes]:
    if _spares and tuple(command[:-1]) == SCORER:
        spare = _spares.pop()
        assert spare.stdin
        with suppress(BrokenPipeError):  # it has ended, and its owner will say how
            os.write(spare.stdin.fileno(), command[-1].encode() + b"\n")
        return spare
    return Popen(
        tethered(command, keep=keep),
        stdin=PIPE if heard else DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        env=env,
        start_new_session=True,  # away from a terminal's Ctrl-C, and in a group that we can end
    )


def start_spare() -> None:
    with suppress(OSError):  # the scorer that it was to become will report that
        _spares.append(spawn(SCORER))


def dismiss_spare() -> None:
    while _spares:
        with _spares.pop() as spare, suppress(ProcessLookupError, PermissionError):
            os.killpg(spare.pid, signal.SIGKILL)

"""Imports one subcommand and runs it, with its errors as messages."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ...router.wire import RequestError
from ..errors import SetupError
from ..system.logs import CONTROL_CHARACTERS, StandardError, log
from .options import Parser


def run(name: str, module: str, about: str, arguments: Sequence[str]) -> int:
    try:
        return _run(name, module, about, arguments)
    except (SetupError, RequestError) as error:
        message = str(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return 1
    except OSError as error:
        message = f"{error.filename or 'error'}: {error.strerror or error}"
    shown = message.translate(CONTROL_CHARACTERS | {ord("\n"): "\n"})  # it may quote a file
    print(f"turnout {name}: {shown}", file=sys.stderr)
    return 1


def _run(name: str, module: str, about: str, arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have letters that the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    command = import_module(f".{module}", __package__)
    gc.freeze()  # what imports made is never garbage, and would be walked again at exit
    parser = Parser(prog=f"turnout {name}", description=f"{about[0].upper()}{about[1:]}.")
    command.configure(parser)
    handler = StandardError()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        status: int = command.run(parser.parse(arguments))
        print(end="", flush=True)
        return status
    finally:
        log.removeHandler(handler)
        handler.close()

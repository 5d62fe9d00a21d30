"""Argument parsing that the subcommands share."""

import argparse
import difflib
import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from ..errors import SetupError
from ..settings import Settings, number, options_of


class Parser(argparse.ArgumentParser):
    """A bad flag is an error like any other: one line, and status 1 as `1bit route` gives."""

    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message}. See `{self.prog} --help`.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        parsed, extra = self.parse_known_args(_join_values(arguments))
        if extra:
            flag = next((word for word in extra if word.startswith("-")), None)
            if flag is None:
                self.error(
                    f"unexpected argument {extra[0]!r}; put quotes around a text with spaces"
                )
            near = difflib.get_close_matches(flag.partition("=")[0], self._option_string_actions, 1)
            self.error(f"unknown option {flag}" + "".join(f" (did you mean {n}?)" for n in near))
        return parsed

    def add_examples(self) -> None:
        self.add_argument("file", metavar="FILE", help="examples: JSON lines, JSON, CSV or TSV")
        self.add_argument("--text-column", metavar="NAME", help="the column of the requests")
        self.add_argument("--class-column", metavar="NAME", help="the column of their classes")

    def add_settings(self) -> None:
        self.add_options(Settings, "common options, also read from TURNOUT_<NAME>")

    def add_options(self, cls: type, title: str) -> None:
        """Adds a flag for each option of a dataclass. `read_options` checks their values."""
        group = self.add_argument_group(title)
        for name, each in options_of(cls).items():
            how: dict[str, Any] = {"action": "store_true"}
            if each.metavar:
                how = {"action": "append" if each.repeats else "store", "metavar": each.metavar}
            if each.metavar and each.metavar.startswith("["):  # its value may be left out
                how |= {"nargs": "?", "const": "", "metavar": each.metavar.strip("[]")}
            group.add_argument(*each.flags, dest=name, default=None, help=each.help, **how)


def _join_values(arguments: Sequence[str]) -> list[str]:
    """`--state -x` means the text "-x", which argparse would take for a flag."""
    words, joined = iter(arguments), []
    for word in words:
        value = next(words, None) if word == "--state" else None
        joined.append(word if value is None else f"{word}={value}")
    return joined


def settings_from(args: argparse.Namespace, **changes: Any) -> Settings:
    return Settings.load(**given_options(args, Settings) | changes)


def given_options(args: argparse.Namespace, cls: type) -> dict[str, Any]:
    return {name: getattr(args, name, None) for name in options_of(cls)}


def ranged(kind: type[int] | type[float], low: float, high: float) -> Callable[[str], Any]:
    def read(word: str) -> Any:
        try:
            return number(kind, low, high)(word)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"expected {error}, not {word!r}") from None

    return read


def refuse_flags(args: argparse.Namespace, names: Sequence[str], needed: str) -> None:
    """Refuses flags that would have no effect without `needed`, as they are probably a mistake."""
    for name in names:
        if getattr(args, name) is not None:
            raise SetupError(f"--{name.replace('_', '-')} needs {needed}")


def require_http() -> None:
    if not find_spec("aiohttp"):
        raise SetupError(
            'this command needs the "http" extra: in the checkout, pip install ".[http]"'
        )


def check_writable(path: str, flag: str, *inputs: str) -> None:
    """Fail before a long run rather than after it, and never write over an input."""
    place = Path(path)
    if place.is_dir() or not os.access(place if place.exists() else place.parent, os.W_OK):
        raise SetupError(f"{flag}: cannot write a file at {path}")
    if place.exists() and any(map(place.samefile, inputs)):
        raise SetupError(f"{flag}: {path} is an input of this command; choose another name")

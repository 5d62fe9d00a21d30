"""The flags that `train` and `eval` share for files of outcomes."""

import argparse
import math

from .options import Parser


def add_price(parser: Parser) -> None:
    parser.add_argument(
        "--price",
        type=lambda words: [*map(_price, words.split(",") if words.count("=") > 1 else [words])],
        action="extend",
        default=[],
        metavar="TARGET=N",
        help="for outcomes: a target's price for a million tokens (default: the policy's)",
    )


def share(word: str) -> float:
    """Reads 0.95 or 95%. It may exceed 1, since routing can beat the best single target."""
    value = _number(word.removesuffix("%")) / (100 if word.endswith("%") else 1)
    if not 0 <= value <= 2:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.95 or 95%, not {word!r}")
    return value


def _price(word: str) -> tuple[str, float]:
    name, _, amount = word.rpartition("=")
    if not (name.strip() and 0 <= (price := _number(amount.strip(" $€£"))) <= 1e12):
        problem = f"expected a target and a price, as small=0.6, not {word!r}"
        raise argparse.ArgumentTypeError(problem)
    return name.strip(), price


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan

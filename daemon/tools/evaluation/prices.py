"""What each target costs: from `--price`, else from the policy."""

import argparse
import math
from collections.abc import Mapping, Sequence

from ....router.policy.compiler import suggest
from ....router.policy.target import Target
from ...errors import SetupError
from ...system.logs import log


def add_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--price",
        type=_read_flag,
        action="extend",
        default=[],
        metavar="TARGET=N",
        help="for outcomes: a target's price for a million tokens (default: the policy's)",
    )


def _read_flag(words: str) -> list[tuple[str, float]]:
    return list(map(_read_price, words.split(",") if words.count("=") > 1 else [words]))


def _read_price(word: str) -> tuple[str, float]:
    name, _, amount = word.rpartition("=")
    try:
        price = float(amount.strip(" $€£"))
    except ValueError:
        price = math.nan
    if not (name.strip() and 0 <= price <= 1e12):
        raise argparse.ArgumentTypeError(
            f"expected a target and a price, as small=0.6, not {word!r}"
        )
    return name.strip(), price


def prices_of(
    names: Sequence[str],
    flags: Mapping[str, float],
    declared: Mapping[str, Target],
    trained: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """A target that the policy declares with no price is free, as one's own servers are."""
    for name in flags:
        if name not in names:
            raise SetupError(f'--price: there are no scores for "{name}"; {suggest(name, names)}')
    listed = {name: target.price.blended for name, target in declared.items() if target.price}
    known = {**(trained or {}), **listed, **flags}
    unpriced = [name for name in names if name not in known]
    if not known:
        log.warning("no --price and no policy gives a price, so only quality counts")
    elif strangers := [name for name in unpriced if name not in declared]:
        spelling = f", or name it as the policy does: {', '.join(declared)}" if declared else ""
        raise SetupError(
            f"{', '.join(strangers)} has scores but no price. Give --price {strangers[0]}=N, "
            f"with 0 if it is free{spelling}"
        )
    elif unpriced:
        log.warning("the policy gives no price for %s, which counts as free", ", ".join(unpriced))
    return {name: known.get(name, 0.0) for name in names}

"""What each target costs: from `--price`, else from the policy, else as stored by training."""

from collections.abc import Mapping, Sequence

from ....router.policy.syntax import suggest
from ....router.policy.target import Price, Target
from ...errors import SetupError
from ...system.logs import log
from ..datasets.dataset import canonical


def prices_of(
    names: Sequence[str],
    flags: Mapping[str, float],
    declared: Mapping[str, Target],
    trained: Mapping[str, float] | None = None,
) -> dict[str, Price]:
    """A local target with no price is free. That of a hosted one is unknown, and is asked for.

    If no target has a price, all come back as free, so that only quality counts.
    """
    stored = trained if trained and any(trained.values()) else {}
    known = {name: Price(price, price) for name, price in stored.items()}
    known |= {name: target.price for name, target in declared.items() if target.price}
    spelling = {canonical(name): name for name in names}
    for name, price in flags.items():
        if canonical(name) not in spelling:
            raise SetupError(f'--price: there are no scores for "{name}"; {suggest(name, names)}')
        known[spelling[canonical(name)]] = Price(price, price)
    if not (unpriced := [name for name in names if name not in known]):
        return {name: known[name] for name in names}
    if not known:
        log.warning("no --price and no policy gives a price, so only quality counts")
    elif unknown := [name for name in unpriced if name not in declared or declared[name].hosted]:
        name, remedy = unknown[0], "with 0 if it is free"
        if name in declared:
            remedy = 'or a "price" in the policy: it is hosted, so its cost is unknown'
        elif declared:
            remedy += f", or name it as the policy does: {', '.join(declared)}"
        raise SetupError(f"{name} has scores but no price. Give --price {name}=N, {remedy}")
    else:
        log.warning("the policy gives no price for %s, which counts as free", ", ".join(unpriced))
    return {name: known.get(name, Price()) for name in names}

"""Finds what a model costs, from its server's list or from the data bundled in genai-prices."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from ....router.policy.target import Price, without_secrets
from .model import ServedModel

Rate = Annotated[float, Meta(ge=0, le=1e6)]

DEAREST_TOKEN = 0.002
"""No token costs this much, and no million tokens cost less, so it tells a list's unit."""
BUNDLED_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


class ListedPrices(Struct):
    """The `pricing` of a listed model. OpenRouter's is for a token, and Chutes' for a million."""

    prompt: Rate | None = None
    completion: Rate | None = None
    input: Rate | None = None
    output: Rate | None = None
    input_cache_read: Rate | None = None
    input_cache_write: Rate | None = None
    hourly: Rate | None = None

    def per_million(self) -> Price | None:
        read = self.input if self.prompt is None else self.prompt
        written = self.output if self.completion is None else self.completion
        if read is None or written is None:
            return None
        if self.hourly is not None and not (read or written):  # Together's, when not sold by token
            return None
        scale = 1e6 if max(read, written) < DEAREST_TOKEN else 1
        # Lists give 0 for a cache that they do not offer.
        cache = (self.input_cache_read, self.input_cache_write)
        cache_rates = [round(rate * scale, 6) if rate else None for rate in cache]
        return Price(round(read * scale, 6), round(written * scale, 6), *cache_rates)


def with_bundled_price(model: ServedModel, url: str) -> ServedModel:
    """Adds the price at this provider or, for an unknown provider, at the model's maker."""
    short_name = model.name.rpartition("/")[2]
    url = without_secrets(url)
    for name, provider_url in ((model.name, url), (short_name, url), (short_name, None)):
        with suppress(LookupError):
            price, provider = _bundled_price(name, provider_url)
            return replace(model, price=price, price_source=f"{provider}'s, from genai-prices")
    return model


def _bundled_price(name: str, url: str | None) -> tuple[Price, str]:
    """Raises LookupError. Where a price is lower at some hours, this is the full one."""
    from genai_prices import Usage, calc_price  # it is slow to import, and local models need none

    prices = []
    for hour in range(24):
        time = datetime.now(UTC).replace(hour=hour)
        found = calc_price(Usage(), name, provider_api_url=url, genai_request_timestamp=time)
        listed = {key: rate for key, rate in vars(found.model_price).items() if rate is not None}
        rates = {key: float(getattr(rate, "base", rate)) for key, rate in listed.items()}
        read, written, *cache = BUNDLED_RATES
        prices.append(Price(rates[read], rates.get(written, 0.0), *map(rates.get, cache)))
    return max(prices, key=lambda price: price.blended), found.provider.name


def as_json(price: Price) -> dict[str, float]:
    return {k: rate for k in price.__struct_fields__ if (rate := getattr(price, k)) is not None}

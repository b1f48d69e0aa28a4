"""What a model costs, and what one call to it spent."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from retinue.core.graph.models.model import Model
from retinue.core.records.spend import PricedModel, Rates, Spend, Tokens, tokens_in
from retinue.models.endpoints import Api
from retinue.models.usage import Usage, estimate_input, read_usage, reported_cost

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_PRICE_NAMES = ("input", "output", "cache_read", "cache_write")


def priced(model: Model) -> PricedModel:
    """`model` with its stated or listed rates. The first look-up is slow: use a thread."""
    if price := model.price:
        rates = Rates(
            input=price.input_per_mtok,
            output=price.output_per_mtok,
            cache_read=price.cached_input_per_mtok,
            cache_write=price.cache_write_per_mtok,
        )
        return PricedModel(provider=model.provider, name=model.default, rates=rates, stated=True)
    listed = _listed_rates(model.provider, model.default, datetime.now(UTC).date())
    return PricedModel(provider=model.provider, name=model.default, rates=listed)


@lru_cache(maxsize=1024)
def listed_window(provider: str, name: str) -> int | None:
    """The model's context window. An Ollama server sets its own, whatever the model allows."""
    listing = None if provider == "ollama" else _listing(provider, name)
    return listing.context_window if listing else None


@dataclass
class UsageTracker:
    """What is known so far about the spend of one attempt at a call."""

    model: PricedModel
    api: Api
    request: bytes
    headers: dict[str, str] = field(default_factory=dict)  # of the response
    report: dict[str, Any] = field(default_factory=dict)  # the server's `usage`
    provisional: bool = False  # the report dates from the start of the reply
    tier: str | None = None  # the `service_tier` that the reply names
    written: int = 0  # characters of output seen

    def reported(self) -> Usage | None:
        """The server's final figures, if it has sent them."""
        return None if self.provisional else read_usage(self.api, self.report)

    def spend(self) -> Spend:
        """The cost is by the stated price, else as the provider reports, else by listed rates."""
        usage = read_usage(self.api, self.report)
        estimated = usage is None or self.provisional or (usage.output == 0 < self.written)
        if usage is None:
            usage = Usage(estimate_input(self.request), tokens_in(self.written))
        elif estimated:
            usage = replace(usage, output=max(usage.output, tokens_in(self.written)))
        usd = None if self.model.stated else reported_cost(self.headers, self.report)
        if usd is None or (estimated and usd == 0):
            usd = _cost(rates, usage) if (rates := self._rates()) else None
        tokens = Tokens(input=usage.input, output=usage.output)
        return Spend(tokens=tokens, usd=usd, estimated=estimated, cached_input=usage.cache_read)

    def _rates(self) -> Rates | None:
        """A server or a proxy may use another tier than the one that was asked for."""
        model, today = self.model, datetime.now(UTC).date()
        if model.stated or self.tier in (None, "default", "auto"):
            return model.rates
        return _listed_rates(model.provider, model.name, today, self.tier) or model.rates


def _cost(rates: Rates, usage: Usage) -> float:
    rates = rates.at(usage.input)
    read = rates.input if rates.cache_read is None else rates.cache_read
    write = rates.input if rates.cache_write is None else rates.cache_write
    fresh = usage.input - usage.cache_read - usage.cache_write
    cached = usage.cache_read * read + usage.cache_write * write
    if rates.cache_write is not None:  # Anthropic's hourly entries cost twice as much as input
        cached += usage.hour_cache_write * max(2 * rates.input - write, 0)
    return round((fresh * rates.input + cached + usage.output * rates.output) / 1e6, 9)


@lru_cache(maxsize=1024)
def _listed_rates(provider: str, name: str, day: date, tier: str | None = None) -> Rates | None:
    if provider == "ollama" or not (listing := _listing(provider, name)):
        return None  # a model that you serve yourself does not cost what its maker charges
    # Rates are fixed for a whole run, so use the highest of those that vary by the hour.
    hours = (datetime.combine(day, time(hour), UTC) for hour in range(24))
    hourly = (listing.get_prices(it, {"service_tier": tier} if tier else None) for it in hours)
    rates = filter(None, map(_rates, hourly))
    return max(rates, key=lambda rate: rate.output, default=None)


def _listing(provider: str, name: str) -> "ModelInfo | None":
    """The provider's own listing, or for a router that has none, that of the model's maker."""
    from genai_prices.data_snapshot import get_snapshot

    maker, _, bare = name.rpartition("/")
    for seller, model in ((provider, name), (maker or None, bare), (None, bare)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, seller, None)[1]
    return None


def _rates(price: "ModelPrice") -> Rates | None:
    from genai_prices.types import TieredPrices

    listed = {name: getattr(price, f"{name}_mtok") for name in _PRICE_NAMES}
    if listed["input"] is None or listed["output"] is None:
        return None
    steps: dict[int, dict[str, float]] = {0: {}}
    for name, value in listed.items():
        if isinstance(value, TieredPrices):
            steps[0][name] = float(value.base)
            for tier in value.tiers:
                steps.setdefault(tier.start, {})[name] = float(tier.price)
        elif value is not None:
            steps[0][name] = float(value)
    current = base = steps.pop(0)
    tiers = []
    for start in sorted(steps):
        current = current | steps[start]
        tiers.append({**current, "above": start})
    return Rates.model_validate({**base, "tiers": tiers})

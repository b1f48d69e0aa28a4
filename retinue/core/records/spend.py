"""What agents spend, and what it costs."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from retinue.core.records.record import Record

IMAGE_TOKENS = 1600  # about what the large providers charge for a full-size image

Api = Literal["chat", "responses", "messages"]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Tokens(Record):
    """`input` includes cache reads and writes; `output` includes reasoning."""

    input: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output


class Spend(Record):
    """`usd` is None when a cost is unknown. `estimated` means that some usage went unreported."""

    iterations: int = 0
    tokens: Tokens = Field(default_factory=Tokens)
    usd: float | None = 0.0
    estimated: bool = False
    # The input tokens that were read from the provider's cache.
    cached_input: int = Field(0, exclude_if=lambda tokens: not tokens)

    def __add__(self, other: Spend) -> Spend:
        return Spend(
            iterations=self.iterations + other.iterations,
            tokens=Tokens(
                input=self.tokens.input + other.tokens.input,
                output=self.tokens.output + other.tokens.output,
            ),
            usd=None if self.usd is None or other.usd is None else round(self.usd + other.usd, 9),
            estimated=self.estimated or other.estimated,
            cached_input=self.cached_input + other.cached_input,
        )


class Rates(Record):
    """Dollars for a million tokens. Cached input with no rate of its own costs as input does."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    above: int = 0  # in a tier: it prices the whole of a call with more input tokens than this
    tiers: tuple[Rates, ...] = ()

    def at(self, input_tokens: int) -> Rates:
        """The rates of a call with this much input."""
        return next((tier for tier in reversed(self.tiers) if input_tokens > tier.above), self)


class PricedModel(Record):
    """A node's model with its API, limits and rates, as recorded at the start of a run.

    `stated` rates come from the graph and override a cost that the provider reports. Others come
    from genai-prices, and a reported cost overrides them.
    """

    provider: str
    name: str
    rates: Rates | None = None
    stated: bool = False
    api: Api | None = None  # None in a history of version 1
    reasoning_effort: ReasoningEffort | None = None
    temperature: float | None = None
    context_window: int | None = None  # tokens; None if unknown
    max_output: int | None = None  # the output limit to ask for; None leaves it to the server
    images: bool = False  # whether the model takes images
    reasoning: bool = False  # whether the model can reason
    scripted: bool = Field(False, exclude_if=lambda scripted: not scripted)  # nothing is paid

    def estimate(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> Spend:
        """The spend of a call whose real usage is not known. `cached_tokens` are part of input."""
        usd = None
        if self.rates:
            rates = self.rates.at(input_tokens)
            read = rates.input if rates.cache_read is None else rates.cache_read
            fresh = max(rates.input, rates.cache_write or 0)  # new input is written to the cache
            cached = min(cached_tokens, input_tokens)
            usd = (input_tokens - cached) * fresh + cached * read + output_tokens * rates.output
            usd /= 1e6
        tokens = Tokens(input=input_tokens, output=output_tokens)
        return Spend(tokens=tokens, usd=usd, estimated=True)


def tokens_in(size: int) -> int:
    """Estimate the tokens in `size` bytes of text or JSON."""
    return -(-size // 4)

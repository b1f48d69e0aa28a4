"""The graph's keys that choose a model."""

from pydantic import Field

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Address, Count, Name, Rate
from retinue.core.records.spend import Api, ReasoningEffort


class Price(Part):
    """Dollars for a million tokens. It overrides any cost that the provider reports."""

    input_per_mtok: Rate = Field(alias="inputPerMTok")
    output_per_mtok: Rate = Field(alias="outputPerMTok")
    cached_input_per_mtok: Rate | None = Field(
        None, alias="cachedInputPerMTok", description="Input read from the cache. Default: input."
    )
    cache_write_per_mtok: Rate | None = Field(
        None, alias="cacheWritePerMTok", description="Input written to the cache. Default: input."
    )


class Model(Part):
    """The model that an agent calls, and its provider."""

    provider: Name = Field(description="The name of an endpoint that the host configures.")
    default: Address = Field(description="The model's id at that provider.")
    price: Price | None = None
    api: Api | None = Field(None, description="Default: the model's own, if the provider has it.")
    reasoning_effort: ReasoningEffort | None = None
    temperature: float | None = Field(None, strict=True, ge=0, le=2)
    context_window: Count | None = Field(
        None, ge=1024, description="Tokens. The conversation is compacted to stay within it."
    )

"""The graph's keys that limit spend and time."""

from pydantic import Field

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Amount, Count, Milliseconds, TokenCount

DEFAULT_MAX_TURNS = 200


class Limits(Part):
    """Ceilings for each worker."""

    max_iterations: Count | None = Field(None, description="A spawn costs one iteration.")
    max_tokens: TokenCount | None = Field(None, description="Input and output tokens.")
    max_usd: Amount | None = Field(None, description="Dollars. Models must have a known price.")
    deadline_ms: Milliseconds | None = Field(None, description="Milliseconds from the start.")
    max_turns: Count = Field(DEFAULT_MAX_TURNS, description="Model turns of a cli-base agent.")


class Budget(Limits):
    """One pool for the whole team. What is left out is not limited."""

    max_parallel: Count | None = Field(None, description="How many workers may run at once.")

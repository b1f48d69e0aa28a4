"""The protocol for a provider whose service runs agent CLIs and calls the model itself."""

from collections.abc import AsyncIterator
from typing import Protocol, runtime_checkable

from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.core.records.spend import PricedModel, Spend


@runtime_checkable
class RunsAgents(Protocol):
    """The extra methods of a provider whose service runs agent CLIs itself."""

    def runs(self, harness: str, model_provider: str) -> bool:
        """Whether this pair goes through `run_agent`, and so needs no gateway."""

    def run_agent(
        self, key: str, harness: str, model: PricedModel, job: AgentTask
    ) -> AsyncIterator[AgentEvent | Spend]:
        """Start the sandbox's one agent turn, or attach to it, and yield its events from the start.

        Each `Spend` is the total so far. The turn goes on when the caller stops listening.
        """

    async def stop_agent(self, key: str) -> None: ...

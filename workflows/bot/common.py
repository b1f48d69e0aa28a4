"""What the workflows `Bot` and `Ticket` share."""

from collections.abc import Callable
from typing import Any

from temporalio import workflow

from retinue.core.payloads.bot import BotConfig
from retinue.core.payloads.deployment import HistoryLimits
from retinue.workflows.bot import day
from retinue.workflows.common.activity_runner import ActivityRunner, recorded_version
from retinue.workflows.common.cancellation import StopScope
from retinue.workflows.common.continuation import Continuation


class LongLived:
    """A workflow with one state record. It holds nothing that continue-as-new would lose."""

    updates, heard_from_agent = 0, False

    def __init__(self) -> None:
        self.scope = StopScope()
        self.runner = ActivityRunner(self.scope)
        self.continuation = Continuation(self)

    async def checkpoint(self, config: BotConfig) -> None:
        """Take up the host's settings, and continue as new if it is time.

        Under a later release it is time at once. An idle workflow would otherwise keep its version
        until no release replays it.
        """
        terms, version = config.terms, recorded_version(unmarked=3)
        history = HistoryLimits(events=0) if terms.version > version else terms.history
        self.runner.configure(terms.model_copy(update={"version": version, "history": history}))
        await self.continuation.checkpoint()

    def is_idle(self) -> bool:
        return True

    async def detach(self, give_up: Callable[[], bool]) -> None:
        """Its children are abandoned, and its runs are no children."""

    def next_input(self) -> list[Any]:
        raise NotImplementedError


def today() -> int:
    return int(workflow.time() // day.SECONDS)

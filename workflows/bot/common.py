"""What the workflows `Bot` and `Ticket` share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.core.payloads.bot import BotConfig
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

    def configure_runner(self, config: BotConfig) -> None:
        version = recorded_version(unmarked=3)
        self.runner.configure(config.terms.model_copy(update={"version": version}))

    def is_idle(self) -> bool:
        return True

    async def detach(self, give_up: Callable[[], bool]) -> None:
        """Its children are abandoned, and its runs are no children."""

    def next_input(self) -> list[Any]:
        raise NotImplementedError


def today() -> int:
    return int(workflow.time() // day.SECONDS)


async def signal(workflow_id: str, name: str, *args: object) -> bool:
    """False if that workflow is not open."""
    with suppress(FailureError):
        await workflow.get_external_workflow_handle(workflow_id).signal(name, args=args)
        return True
    return False

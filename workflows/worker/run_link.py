"""A delegation's dealings with its run."""

import asyncio

from temporalio import workflow

from retinue.activities import WAIT_FOR_RUN
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.state import DelegationState
from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import RUN_CANCELLED, wait_until
from retinue.workflows.common.children import send_signal, watch_parent

_WATCH_AFTER = 2  # seconds


class RunLink:
    """Signals the run, and stops the delegation when the run closes."""

    def __init__(
        self, runner: ActivityRunner, delegation: DelegationInput, state: DelegationState
    ) -> None:
        self._runner, self._state = runner, state
        self._run = WaitForWorkflowInput(
            workflow_id=delegation.run_id, first_run_id=delegation.run_execution
        )
        self._watching: asyncio.Task[None] | None = None
        self._woken_with: str | None = None
        runner.scope.ignore_cancel = self._was_expected

    async def signal(self, name: str, argument: object = None) -> None:
        parent = workflow.info().parent
        assert parent is not None
        await send_signal(parent.workflow_id, name, argument)

    async def wait_to_be_woken(self) -> str:
        """For a lead that has replied: its next message, or "" if it is done."""
        scope, self._woken_with = self._runner.scope, None
        await self.signal("lead_replied")
        await wait_until(lambda: self._woken_with is not None or scope.reasons)
        return "" if scope.reasons else self._woken_with or ""

    def wake(self, message: str) -> None:
        self._woken_with = message

    def watch(self) -> None:
        if self._runner.version >= 3:
            since = self._state.began + _WATCH_AFTER
            self._watching = watch_parent(self._runner, self._run, since=since)
        elif self._state.detached and self._watching is None:
            self._watching = asyncio.create_task(self._stop_with_the_run())

    # A run of version 2 does not abandon its children, so Temporal cancels them when it continues
    # as new. It first sends `detach`. The delegation then ignores one cancel, and watches the run.

    def detach(self) -> None:
        self._state.detached = self._state.expects_cancel = True
        self.watch()

    async def _stop_with_the_run(self) -> None:
        await self._runner.run(WAIT_FOR_RUN, self._run, "watch for the end of the run")
        self._runner.scope.stop("cancelled", RUN_CANCELLED)

    def _was_expected(self) -> bool:
        expected, self._state.expects_cancel = self._state.expects_cancel, False
        return expected

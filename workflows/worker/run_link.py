"""A delegation's dealings with its run.

When the run continues as new, Temporal sends a cancel to each of its children, and tells them
nothing of the run after that. So the run first sends `detach`. The delegation then ignores one
cancel, and watches for the end of the run by itself.
"""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.activities import EXECUTION_IS_OPEN, WAIT_FOR_RUN
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.state import DelegationState
from retinue.core.payloads.waiting import Execution, WaitForWorkflowInput
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import RUN_CANCELLED, wait_until


class RunLink:
    """Signals the run, and stops the delegation when a run that it has outlived closes."""

    def __init__(
        self, runner: ActivityRunner, delegation: DelegationInput, state: DelegationState
    ) -> None:
        self._runner, self._delegation, self._state = runner, delegation, state
        self._watching: asyncio.Task[None] | None = None
        self._woken_with: str | None = None
        runner.scope.ignore_cancel = self._was_expected

    async def signal(self, name: str, argument: object = None) -> None:
        parent = workflow.info().parent
        assert parent is not None
        with suppress(FailureError):  # the run has closed, so this delegation is being cancelled
            await workflow.get_external_workflow_handle(parent.workflow_id).signal(name, argument)

    async def wait_to_be_woken(self) -> str:
        """For a lead that has replied: its next message, or "" if it is done."""
        scope, self._woken_with = self._runner.scope, None
        await self.signal("lead_replied")
        await wait_until(lambda: self._woken_with is not None or scope.reasons)
        return "" if scope.reasons else self._woken_with or ""

    def wake(self, message: str) -> None:
        self._woken_with = message

    def detach(self) -> None:
        self._state.detached = self._state.expects_cancel = True
        self.watch()

    def watch(self) -> None:
        if self._state.detached and self._watching is None:
            self._watching = asyncio.create_task(self._stop_with_the_run())

    async def _stop_with_the_run(self) -> None:
        run = WaitForWorkflowInput(
            workflow_id=self._delegation.run_id, first_run_id=self._delegation.run_execution
        )
        await self._runner.run(WAIT_FOR_RUN, run, "watch for the end of the run")
        self._runner.scope.stop("cancelled", RUN_CANCELLED)

    def _was_expected(self) -> bool:
        expected, self._state.expects_cancel = self._state.expects_cancel, False
        if expected and self._runner.version >= 3:
            self._confirming = asyncio.create_task(self._stop_unless_the_run_continued())
        return expected

    async def _stop_unless_the_run_continued(self) -> None:
        """A run may detach its children and then not continue. A cancel is then a real one."""
        parent = workflow.info().parent
        assert parent is not None
        started_by = Execution(workflow_id=parent.workflow_id, run_id=parent.run_id)
        with suppress(FailureError):
            if await self._runner.run(EXECUTION_IS_OPEN, started_by, "see why it is cancelled"):
                self._runner.scope.stop("cancelled", RUN_CANCELLED)

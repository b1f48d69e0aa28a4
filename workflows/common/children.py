"""Children that outlive their parent's continue-as-new.

Temporal ties a child to the one execution that started it. So a child is started with the close
policy ABANDON, and watches for its parent's end by itself. A later execution of the parent waits
for the child in an activity, and cancels it by its id.
"""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.activities import CANCEL_WITH_BATCH, CANCEL_WITH_PARENT
from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.workflows.common.activity_runner import ActivityRunner


def watch_parent(
    runner: ActivityRunner, parent: WaitForWorkflowInput, *, since: float = 0
) -> asyncio.Task[None]:
    """Cancel this workflow once the parent's last execution has closed, as by a terminate.

    Each execution of the child calls this, and keeps the task. Watching takes an activity, so a
    child that is often brief passes `since`, the time from which to watch.
    """

    async def watch() -> None:
        if since > workflow.time():
            await workflow.sleep(since - workflow.time(), summary="watch the parent later")
        if runner.version >= 3:
            await runner.run(CANCEL_WITH_PARENT, parent, "watch for the end of the parent")
        else:
            await runner.run(CANCEL_WITH_BATCH, parent, "watch for the end of the batch")

    return asyncio.create_task(watch())


async def cancel_child(workflow_id: str) -> None:
    with suppress(FailureError):  # it has ended
        await workflow.get_external_workflow_handle(workflow_id).cancel()


async def send_signal(workflow_id: str, name: str, *args: object) -> bool:
    """False if that workflow is not open."""
    try:
        await workflow.get_external_workflow_handle(workflow_id).signal(name, args=args)
    except FailureError:
        return False
    return True

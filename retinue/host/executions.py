"""A workflow as a chain of executions, which continue-as-new and a reset both extend."""

from datetime import timedelta

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from retinue.host.server_errors import workflow_not_found

_TIMEOUT = timedelta(seconds=5)
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def open_execution(client: Client, workflow_id: str, first_run_id: str) -> str | None:
    """The run id of the chain's latest execution, or None if the chain has closed."""
    try:
        latest = await client.get_workflow_handle(workflow_id).describe(rpc_timeout=_TIMEOUT)
    except RPCError as error:
        if workflow_not_found(error):
            return None
        raise
    # Another chain may have taken the id since. A server before 1.24 does not say which it is.
    same = latest.raw_info.first_run_id in ("", first_run_id) or latest.run_id == first_run_id
    return latest.run_id if same and latest.status in _OPEN else None


async def has_tasks_due(client: Client, workflow_id: str) -> bool:
    """Whether the workflow or a child has a task that waits for a host. True if it is unknown."""
    try:
        found = await client.get_workflow_handle(workflow_id).describe(rpc_timeout=_TIMEOUT)
    except RPCError as error:
        return not workflow_not_found(error)
    raw, scheduled = found.raw_description, PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    if found.close_time:
        return False
    return (
        raw.HasField("pending_workflow_task")
        or any(each.state == scheduled for each in raw.pending_activities)
        or any([await has_tasks_due(client, each.workflow_id) for each in raw.pending_children])
    )


def superseded() -> bool:
    """Whether this activity was cancelled as Temporal no longer knows it, as after continue-as-new.

    It should then finish serving the connections that it has, since the sandbox lives on.
    """
    why = activity.cancellation_details()
    return bool(why and why.not_found and not activity.is_worker_shutdown())

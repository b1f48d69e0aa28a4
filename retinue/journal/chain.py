"""Finding the executions of a workflow that has continued as new."""

from datetime import timedelta
from typing import Any

from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes
from temporalio.client import Client, WorkflowHandle
from temporalio.service import RPCError

from retinue.host.server_errors import workflow_not_found

_TIMEOUT = timedelta(seconds=30)


async def executions(client: Client, workflow_id: str, last: str | None = None) -> list[str]:
    """The run ids, oldest first. The oldest may be missing, once they have passed retention.

    They end with the execution `last`, or else with the workflow's latest.
    """
    latest = await client.get_workflow_handle(workflow_id, run_id=last).describe(
        rpc_timeout=_TIMEOUT
    )
    if latest.raw_info.first_run_id == latest.run_id:
        return [latest.run_id]
    found, run_id = list[str](), latest.run_id
    while run_id:
        try:
            started = await start_of(client.get_workflow_handle(workflow_id, run_id=run_id))
        except RPCError as error:
            if not (found and workflow_not_found(error)):
                raise
            break
        found.append(run_id)
        run_id = started.continued_execution_run_id
    return found[::-1]


async def start_of(handle: WorkflowHandle[Any, Any]) -> WorkflowExecutionStartedEventAttributes:
    event = await anext(aiter(handle.fetch_history_events(page_size=1, rpc_timeout=_TIMEOUT)))
    return event.workflow_execution_started_event_attributes


def next_execution(event: HistoryEvent) -> str:
    """The run id that `event` continues into, or "" if it is another kind of event."""
    return event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id

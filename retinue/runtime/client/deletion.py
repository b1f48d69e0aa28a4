"""Deleting runs and batches that have ended, each with all the workflows that it started."""

import json
from datetime import datetime

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.errors import BadInput, Unavailable
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.handle import describe_workflow

_TYPES = ("GraphRun", "GraphBatch", "GraphCheck")


async def require_deletable(name: str, temporal: Temporal) -> None:
    found = await describe_workflow(name, temporal)
    if found is None or not (found.parent_id or found.workflow_type in _TYPES):
        raise BadInput(f'there is no run or batch "{name}"; `retinue ls` lists them')
    if found.parent_id:
        raise BadInput(f'"{name}" is part of "{found.root_id}"; delete that as a whole')
    if found.close_time is None:
        raise BadInput(f'"{name}" has not ended; stop it first with `retinue cancel {name}`')


async def ended_before(cutoff: datetime, temporal: Temporal) -> list[str]:
    query = f"WorkflowType IN {_TYPES} AND CloseTime < '{cutoff.isoformat()}'"
    names = {it.id async for it in temporal.client.list_workflows(query) if not it.parent_id}
    # A list also has the earlier executions of one that continued as new or was retried.
    return [name for name in sorted(names) if _old(await describe_workflow(name, temporal), cutoff)]


async def delete(name: str, temporal: Temporal) -> None:
    """Its own last execution goes last, so that an interrupted deletion can be repeated."""
    client, quoted = temporal.client, json.dumps(name, ensure_ascii=False)
    try:
        query = f"WorkflowId = {quoted} OR RootWorkflowId = {quoted}"
        parts = [each async for each in client.list_workflows(query)]
        for part in parts:
            # A list can lag. An open worker is still saving its patch or deleting its sandbox.
            found = None if part.close_time else await describe_workflow(part.id, temporal)
            if found and found.close_time is None:
                raise BadInput(f'"{part.id}" has not ended; `retinue resume` lets it finish')
        for part in sorted(parts, key=lambda each: (each.id == name, each.start_time)):
            await _delete_execution(client, part.id, part.run_id)
    except RPCError as error:
        raise Unavailable(f'Temporal did not delete "{name}": {error}') from None


async def _delete_execution(client: Client, workflow_id: str, run_id: str) -> None:
    execution = WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
    request = DeleteWorkflowExecutionRequest(
        namespace=client.namespace, workflow_execution=execution
    )
    try:
        await client.workflow_service.delete_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _old(found: WorkflowExecutionDescription | None, cutoff: datetime) -> bool:
    return found is not None and found.close_time is not None and found.close_time < cutoff

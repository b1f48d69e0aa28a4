"""Deleting runs and batches that have ended, each with all the workflows that it started."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from temporalio.api.common import v1 as common
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecution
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


async def executions_by_run(temporal: Temporal) -> Mapping[str, Sequence[WorkflowExecution]]:
    """Lists all of them, since a query on SQLite finds no id that has a quote or a backslash."""
    found = defaultdict(list)
    async for each in temporal.client.list_workflows(f"WorkflowType IN {(*_TYPES, 'Delegation')}"):
        found[each.root_id or each.id].append(each)
    return found


def ended_before(cutoff: datetime, runs: Mapping[str, Sequence[WorkflowExecution]]) -> list[str]:
    return sorted(
        name
        for name, parts in runs.items()
        if all(each.close_time and each.close_time < cutoff for each in parts)
    )


async def delete(name: str, parts: Sequence[WorkflowExecution], temporal: Temporal) -> bool:
    """Whether it is gone already. Temporal deletes in the background."""
    if not parts:
        raise Unavailable(f'Temporal does not list "{name}" yet; try again in a moment')
    try:
        # A list can lag. An open worker is still saving its patch or deleting its sandbox.
        for unsure in {name, *(part.id for part in parts if not part.close_time)}:
            if (found := await describe_workflow(unsure, temporal)) and found.close_time is None:
                raise BadInput(f'"{unsure}" has not ended; `retinue resume` lets it finish')
        # Its own last execution goes last, so that an interrupted deletion can be repeated.
        for part in sorted(parts, key=lambda each: (each.id == name, each.start_time)):
            await _delete_execution(temporal.client, part.id, part.run_id)
    except RPCError as error:
        raise Unavailable(f'Temporal did not delete "{name}": {error}') from None
    for _ in range(100):
        if await describe_workflow(name, temporal) is None:
            return True
        await asyncio.sleep(0.03)
    return False


async def _delete_execution(client: Client, workflow_id: str, run_id: str) -> None:
    execution = common.WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
    request = DeleteWorkflowExecutionRequest(
        namespace=client.namespace, workflow_execution=execution
    )
    try:
        await client.workflow_service.delete_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise

"""With these a workflow and its children watch each other across continue-as-new.

Temporal tells only the execution that started a child of that child's end, and the reverse.
"""

from contextlib import suppress
from typing import TypeVar

from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from retinue.activities import (
    CANCEL_WITH_BATCH,
    CANCEL_WITH_PARENT,
    WAIT_FOR_RUN,
    WAIT_FOR_WORKER,
)
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.waiting import WaitForWorkflowInput, WorkerEnd
from retinue.host.context import current_host
from retinue.host.executions import open_execution
from retinue.host.server_errors import workflow_not_found

T = TypeVar("T")


@activity.defn(name=WAIT_FOR_RUN.name)
async def wait_for_run(args: WaitForWorkflowInput) -> None:
    client = current_host().client
    while latest := await open_execution(client, args.workflow_id, args.first_run_id):
        with suppress(WorkflowFailureError):
            await client.get_workflow_handle(args.workflow_id, run_id=latest).result()


@activity.defn(name=WAIT_FOR_WORKER.name)
async def wait_for_worker(args: WaitForWorkflowInput) -> WorkerEnd:
    result, reason = await result_of(args, DelegationResult)
    return WorkerEnd(worker_id=args.workflow_id, result=result, reason=reason)


@activity.defn(name=CANCEL_WITH_PARENT.name)
async def cancel_with_parent(args: WaitForWorkflowInput) -> None:
    """Cancel this activity's workflow when its parent closes. A workflow cannot cancel itself."""
    await wait_for_run(args)
    client, info = current_host().client, activity.info()
    # Only this execution: a retry of the parent may have given the id to a new child by now.
    own = client.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    try:
        await own.cancel()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # it has ended too
            raise


@activity.defn(name=CANCEL_WITH_BATCH.name)
async def cancel_with_batch(args: WaitForWorkflowInput) -> None:
    await cancel_with_parent(args)


async def result_of(args: WaitForWorkflowInput, kind: type[T]) -> tuple[T | None, str]:
    """A workflow's result, or else why it has none."""
    await wait_for_run(args)
    handle = current_host().client.get_workflow_handle(args.workflow_id, result_type=kind)
    try:
        return await handle.result(), ""
    except WorkflowFailureError as error:
        return None, str(error.cause)
    except RPCError as error:
        if not workflow_not_found(error):
            raise
        return None, "its history has passed retention"

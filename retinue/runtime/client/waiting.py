"""What an open run or batch waits for: a host, or a model provider's credit or key."""

import shlex
import time
from contextlib import suppress

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError

from retinue.core.payloads.bot import BOT_QUEUES, RUNS_QUEUE
from retinue.core.records.record import Record
from retinue.core.records.waits import WAITING_MEMO
from retinue.host.config.home import Home
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.leases import has_live_owner

_RECENT = 90  # seconds; a live host polls at least once a minute


class Waiting(Record):
    """Why open work makes no progress. `state` is a word or two, and `message` says what to do."""

    state: str
    message: str


async def waiting_of(workflow_id: str, home: Home, temporal: Temporal) -> Waiting | None:
    found = await describe_workflow(workflow_id, temporal)
    return await waiting_in(found, home, temporal) if found else None


async def waiting_in(work: WorkflowExecution, home: Home, temporal: Temporal) -> Waiting | None:
    """For a run or a batch as Temporal lists or describes it. None if it is closed, or at work."""
    if work.close_time:
        return None
    resume = f"retinue resume {shlex.quote(work.root_id or work.id)}"
    if work.task_queue.startswith(home.private_queues):
        if not has_live_owner(home.folder("leases") / work.task_queue):
            return Waiting(state="no host", message=f"No host is running it. To go on: {resume}")
    elif work.task_queue.startswith(BOT_QUEUES):
        lease = home.folder("leases") / work.task_queue.removesuffix(RUNS_QUEUE)
        # With a server of your own, it may be on another machine.
        elsewhere = not temporal.server and await pollers_of(temporal.client, work.task_queue)
        if not (elsewhere or has_live_owner(lease)):
            message = "The bot has no host. To go on, start `retinue bot` again"
            return Waiting(state="no host", message=message)
    elif not await pollers_of(temporal.client, work.task_queue):
        message = (
            f"No host polls its task queue {work.task_queue}. To go on, start `retinue worker`, "
            f"or run `{resume}` where it began"
        )
        return Waiting(state="no host", message=message)
    for run in (work, *await _open_items(work, temporal)):
        if wait := await run.memo_value(WAITING_MEMO, None, type_hint=str):
            message = f"It is {wait}. It tries again by itself. To use another key, set it and run:"
            return Waiting(state="waiting", message=f"{message} {resume}")
    return None


async def pollers_of(client: Client, queue: str) -> list[str]:
    """The identities of the hosts that have lately polled a queue."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    try:
        pollers = (await client.workflow_service.describe_task_queue(request)).pollers
    except RPCError:
        return []
    return [p.identity for p in pollers if time.time() - p.last_access_time.ToSeconds() < _RECENT]


async def _open_items(work: WorkflowExecution, temporal: Temporal) -> list[WorkflowExecution]:
    if work.workflow_type != "GraphBatch":
        return []
    prefix = f"{work.id}.".replace("\\", "\\\\").replace("'", "\\'")
    query = f"WorkflowId STARTS_WITH '{prefix}' AND ExecutionStatus = 'Running'"
    with suppress(RPCError):
        return [each async for each in temporal.client.list_workflows(query)]
    return []

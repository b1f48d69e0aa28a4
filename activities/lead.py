"""The activity behind a lead's `observe_agent`."""

from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from retinue.activities import OBSERVE_WORKER, RUN_AGENT
from retinue.core.payloads.agent import AgentProgress
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.lead import Observation, ObserveWorkerInput, WorkerProgress
from retinue.core.records.agent import AgentEvent
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut, one_line
from retinue.core.redaction import redact
from retinue.host.context import current_host
from retinue.host.server_errors import workflow_not_found
from retinue.repo.workspaces.diff_pages import read_page
from retinue.storage.agent_log import pages

_RECENT = 10
_REPLY_BYTES = 16_000
_TIMEOUT = timedelta(seconds=20)


@activity.defn(name=OBSERVE_WORKER.name)
async def observe_worker(args: ObserveWorkerInput) -> Observation:
    if args.diff is None:
        return await (_reply if args.ended else _progress)(args.worker_id)
    if args.diff.patch is None:
        return Observation(diff="")
    pieces = current_host().blobs.stream(args.diff.patch)
    page, next_offset = await read_page(pieces, args.diff.path, args.diff.offset)
    return Observation(diff=redact(page), next_offset=next_offset)


async def _reply(worker_id: str) -> Observation:
    worker = current_host().client.get_workflow_handle(worker_id, result_type=DelegationResult)
    try:
        with suppress(WorkflowFailureError):
            if output := (await worker.result()).output:
                return Observation(reply=cut(output.content, _REPLY_BYTES))
    except RPCError as error:
        if not workflow_not_found(error):
            raise
    return Observation()


async def _progress(worker_id: str) -> Observation:
    client = current_host().client
    worker = client.get_workflow_handle(worker_id)
    progress = await worker.query("progress", result_type=WorkerProgress, rpc_timeout=_TIMEOUT)
    recent = progress.recent
    for pending in (await worker.describe(rpc_timeout=_TIMEOUT)).raw_description.pending_activities:
        if pending.activity_type.name == RUN_AGENT.name and pending.heartbeat_details.payloads:
            payloads = pending.heartbeat_details.payloads[:1]
            (heartbeat,) = await client.data_converter.decode(payloads, [AgentProgress])
            recent = await _end_of_log(heartbeat.log)
    return Observation(
        tokens=progress.spent.tokens.total, recent=recent, unread_messages=progress.unread
    )


async def _end_of_log(log: BlobRef | None) -> tuple[str, ...]:
    events: list[AgentEvent] = []
    async for _, page in pages(current_host().blobs, log):
        events[:0] = page.entries
        if len(events) >= _RECENT:
            break
    return tuple(
        one_line(f"{each.kind} {each.tool or ''}: {each.text[:1000]}", 300)
        for each in events[-_RECENT:]
    )

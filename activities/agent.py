"""The activities that run an agent CLI. A retry attaches to the agent that is already there."""

import asyncio
from functools import partial

from temporalio import activity

from retinue.activities import RUN_AGENT, SAVE_AGENT_LOG
from retinue.core.errors import RetinueError
from retinue.core.payloads.agent import AgentResult, RunAgentInput
from retinue.core.records.record import BlobRef
from retinue.harnesses.registry import HARNESSES
from retinue.host.agents.conversation import save_conversation
from retinue.host.agents.monitor import AgentMonitor
from retinue.host.agents.runner import (
    STOPPED,
    cancel_requested,
    command_name,
    follow_output,
    has_started,
    is_continued,
    run_by_provider,
    run_in_sandbox,
)
from retinue.host.context import current_host
from retinue.host.egress import EgressAccess, egress_for
from retinue.host.sandbox_spec import agent_kind
from retinue.host.workflow_client import WorkflowSession
from retinue.sandboxes.member import stop_foreground
from retinue.sandboxes.protocol import SandboxGone
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.agent_log import AgentLog


@activity.defn(name=RUN_AGENT.name)
async def run_agent(args: RunAgentInput) -> AgentResult:
    host = current_host()
    sandbox = host.sandbox(args.box)
    session = WorkflowSession(host.client, host.blobs, args.bearer)
    monitor, egress = await _monitor(args, session), EgressAccess()
    native = agent_kind(sandbox.provider, args.harness, args.grant.model.provider) == "provider"
    try:
        with host.bridge_app.cache_grant(args.bearer, args.grant):
            if native:
                trouble = await run_by_provider(args, sandbox, monitor, session)
            else:
                async with egress_for(args.box, continued=is_continued(args)) as egress:
                    trouble = await run_in_sandbox(args, sandbox, monitor, egress)
        end = await monitor.end(trouble)
    except SandboxGone as gone:
        end = await monitor.end(str(gone), overrule=not monitor.finished)
        end = end.model_copy(update={"sandbox_stopped": await host.restart(args.box)})
    except asyncio.CancelledError:
        if not cancel_requested():
            raise
        end = await monitor.end(STOPPED, overrule=not monitor.finished)
        if (args.continued or activity.info().attempt > 1) and not (native or monitor.finished):
            # It may not have read all the earlier output yet. With no log, `save_agent_log` does.
            end = end.model_copy(update={"log": None})
    end = end.model_copy(update={"warnings": egress.warnings})
    return end if native else await _with_conversation(end, args, sandbox)


@activity.defn(name=SAVE_AGENT_LOG.name)
async def save_agent_log(args: RunAgentInput) -> BlobRef | None:
    """The transcript of an agent that was stopped while no attempt was following it."""
    host = current_host()
    sandbox = host.sandbox(args.box)
    if not await has_started(args, sandbox):  # also if its provider runs it
        return None
    await stop_foreground(sandbox, command_name(args))
    monitor = await _monitor(args, WorkflowSession(host.client, host.blobs, args.bearer))
    await follow_output(args, sandbox, monitor, EgressAccess())
    return (await monitor.end(STOPPED, overrule=True)).log


async def _monitor(args: RunAgentInput, session: WorkflowSession) -> AgentMonitor:
    log = AgentLog(current_host().blobs)
    if args.log:
        await log.continue_from(args.log)
    return AgentMonitor(session, log, partial(current_host().gateway.status, args.grant.worker_id))


async def _with_conversation(
    end: AgentResult, args: RunAgentInput, sandbox: Sandbox
) -> AgentResult:
    """The agent's work counts even if its conversation cannot be saved."""
    try:
        saved = await save_conversation(HARNESSES[args.harness], sandbox, current_host().blobs)
    except SandboxGone:
        return end
    except RetinueError as error:
        warning = f"the conversation was not saved, so it cannot be resumed: {error}"
        return end.model_copy(update={"warnings": (*end.warnings, warning)})
    return end.model_copy(update={"conversation": saved})

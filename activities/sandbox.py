"""Creating and deleting sandboxes, and the slots that limit how many a machine has."""

import asyncio
import dataclasses
from contextlib import suppress
from datetime import timedelta

import structlog
from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from retinue.activities import (
    ACQUIRE_SLOT,
    CLEAN_UP_DELEGATION,
    CREATE_SANDBOX,
    DELETE_SANDBOX,
    WAIT_FOR_CAPACITY,
    WAIT_FOR_SLOT,
)
from retinue.core.payloads.run import SPAWN_TOOL
from retinue.core.payloads.sandbox import (
    SHARED,
    CleanupInput,
    CreateSandboxInput,
    DeleteSandboxInput,
    Labels,
    SandboxRef,
    SlotRequest,
)
from retinue.core.records.ids import lead_id
from retinue.core.records.spend import Spend
from retinue.host.context import current_host
from retinue.host.heartbeats import report_wait
from retinue.host.sandbox_spec import agent_kind, needs_bridge, spec_for
from retinue.host.sweep import sweep_after
from retinue.repo.install.tools import search_path, with_tools
from retinue.sandboxes.member import mark_as_shared
from retinue.sandboxes.protocol import RestartsSandboxes, SnapshotMissing
from retinue.sandboxes.sandbox import Sandbox

_MACHINE_FULL = "this machine is at its limit of sandboxes (RETINUE_MAX_SANDBOXES)"

log = structlog.get_logger()


@activity.defn(name=ACQUIRE_SLOT.name)
async def acquire_slot(claim: SlotRequest) -> str | None:
    """Return this machine's task queue, or None if the machine has no free sandbox slot."""
    host = current_host()
    host.registry.provider(claim.backend)
    run = claim.owners[Labels.RUN]
    # A lead or a shared sandbox waits for its run's other sandboxes, so it must leave them room.
    always = is_lead = claim.owners[Labels.WORKER] == lead_id(run)
    if is_shared := claim.owners[Labels.PURPOSE] == SHARED:
        always = host.slots.has_waiting({**host.labels, Labels.RUN: run})
    if not host.slots.take(claim.key, _labels(claim), always=always, waits=is_lead or is_shared):
        return None
    return host.machine_queue or activity.info().task_queue


@activity.defn(name=WAIT_FOR_SLOT.name)
async def wait_for_slot(claim: SlotRequest) -> str:
    # Each retry may go to another machine. It is also a billed action, as a heartbeat is.
    heartbeat = activity.info().heartbeat_timeout or timedelta(seconds=3)
    for _ in range(min(round(heartbeat.total_seconds() * 20 / 3), 400)):
        if queue := await acquire_slot(claim):
            return queue
        report_wait("room for a sandbox", _MACHINE_FULL)
        await asyncio.sleep(0.1)
    raise ApplicationError(
        f"waiting for room: {_MACHINE_FULL}",
        type="MachineFull",
        next_retry_delay=timedelta(seconds=0.1),
    )


@activity.defn(name=CREATE_SANDBOX.name)
async def create_sandbox(args: CreateSandboxInput) -> SandboxRef:
    host, claim = current_host(), args.claim
    provider = host.registry.provider(claim.backend)
    for name in set(args.tools) - {SPAWN_TOOL}:
        host.registry.tool(name)  # so that no worker starts without the tools that it was granted
    harnesses = args.harnesses or (args.harness,)
    specs = [
        await spec_for(provider, args.options, harness, args.model_provider, key=claim.key)
        for harness in harnesses
    ]
    programs = tuple(dict.fromkeys(folder for each in specs for folder in each.programs))
    spec = dataclasses.replace(
        specs[0], programs=programs, labels=_labels(claim), lifetime_seconds=args.lifetime
    )
    if args.keeps_files and isinstance(provider, RestartsSandboxes):
        spec = dataclasses.replace(spec, keeps_files=True)
    if environment := args.environment:
        if environment.backend != claim.backend:
            raise SnapshotMissing(f'workspace.install has not run on "{claim.backend}"')
        spec = await with_tools(spec, provider, environment.install)
        spec = dataclasses.replace(spec, snapshot=None if environment.archives else environment.key)
    kinds = (agent_kind(provider, harness, args.model_provider) for harness in harnesses)
    if provider.capabilities.bridge != "url":
        host.slots.take(claim.key, spec.labels, always=True)
        spec = dataclasses.replace(spec, bridge_dir=host.slots.bridge_dir(claim.key))
    elif any(needs_bridge(kind, has_tools=bool(args.tools)) for kind in kinds):
        spec = dataclasses.replace(spec, bridge_url=await host.registry.bridge_url())
    info = await provider.create(spec)
    host.slots.expire_in(claim.key, spec.lifetime_seconds)
    if claim.owners[Labels.PURPOSE] == SHARED:
        await mark_as_shared(Sandbox(provider, info))
    log.info("sandbox created", sandbox=claim.key, backend=provider.name)
    # A wrapper may have changed the policy, and the proxy must enforce what it chose.
    egress = info.egress if provider.capabilities.proxied else spec.egress
    path = search_path(environment.install, spec, info) if environment else ()
    return SandboxRef(
        backend=claim.backend, info=info, egress=egress, lifetime=spec.lifetime_seconds, path=path
    )


@activity.defn(name=DELETE_SANDBOX.name)
async def delete_sandbox(args: DeleteSandboxInput) -> None:
    host = current_host()
    await host.registry.provider(args.backend).delete(args.key)
    host.slots.release(args.key)
    log.info("sandbox deleted", sandbox=args.key)


def _labels(claim: SlotRequest) -> dict[str, str]:
    return {**current_host().labels, **claim.owners}


@activity.defn(name=CLEAN_UP_DELEGATION.name)
async def clean_up_delegation(args: CleanupInput) -> Spend | None:
    """Clean up after a `Delegation` that was terminated, and find out what it had spent."""
    await sweep_after(args.workflow_id)
    delegation = current_host().client.get_workflow_handle(args.workflow_id)
    with suppress(RPCError, WorkflowQueryFailedError):
        spent: Spend = await delegation.query(
            "spent", result_type=Spend, rpc_timeout=timedelta(seconds=20)
        )
        return spent
    return None


@activity.defn(name=WAIT_FOR_CAPACITY.name)
async def wait_for_capacity(args: CreateSandboxInput) -> None:
    """A create that can be cancelled, so the host retries it while the account has no room.

    Retries add nothing to history. The `create_sandbox` that follows finds the sandbox.
    """
    await create_sandbox(args)

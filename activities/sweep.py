"""The backstop for sandboxes whose `Delegation` could not delete them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta

import structlog
from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from retinue.activities import services
from retinue.activities.labels import Labels
from retinue.activities.messages import Salvage
from retinue.activities.seats import Seats
from retinue.bridge.functions import describe_error
from retinue.graph.spend import Spend
from retinue.sandboxes.protocol import SandboxProvider

_OWNERS = ((Labels.WORKER, Labels.WORKER_EXECUTION), (Labels.RUN, Labels.RUN_EXECUTION))
_TIMEOUT = timedelta(seconds=5)

log = structlog.get_logger()


async def sweep(
    client: Client,
    providers: Iterable[SandboxProvider],
    seats: Seats,
    own: Mapping[str, str],
    *,
    dry_run: bool = False,
) -> list[str]:
    """Delete this deployment's sandboxes whose run or worker is confirmed closed; give their keys.

    One that cannot be judged or deleted is logged and left for the next sweep.
    """
    removed = []
    if not dry_run:
        seats.tidy()
    for provider in providers:
        found = await _found(provider, seats, own)
        orphans = {key for key, labels in found.items() if await _orphaned(client, key, labels)}
        # Looked for again, since most that closed meanwhile have deleted their own.
        for key, labels in (await _found(provider, seats, own) if orphans else {}).items():
            if key in orphans and (dry_run or await _delete(provider, seats, key, labels)):
                removed.append(key)
    return removed


async def sweep_after(execution: str) -> None:
    """From an activity: sweep the sandboxes of one execution of a `Delegation`."""
    host = services.current()
    own = {**host.labels, Labels.WORKER_EXECUTION: execution}
    await sweep(host.client, list(host.equipment.providers.values()), host.seats, own)


async def _found(
    provider: SandboxProvider, seats: Seats, own: Mapping[str, str]
) -> dict[str, Mapping[str, str]]:
    # A seat may outlast its sandbox, or have been taken for one that was never made.
    found: dict[str, Mapping[str, str]] = {
        key: labels
        for key, labels in seats.taken().items()
        if own.items() <= labels.items() and labels.get(Labels.BACKEND) == provider.name
    }
    try:
        found |= {info.key: info.labels for info in await provider.list(own)}
    except Exception as error:
        log.warning("cannot list sandboxes", backend=provider.name, why=describe_error(error))
    return found


async def _delete(
    provider: SandboxProvider, seats: Seats, key: str, labels: Mapping[str, str]
) -> bool:
    try:
        await provider.delete(key)
    except Exception as error:
        log.warning("cannot sweep a sandbox", sandbox=key, why=describe_error(error))
        return False
    seats.release(key)
    log.info("sandbox swept", sandbox=key, worker=labels.get(Labels.WORKER))
    return True


async def _orphaned(client: Client, key: str, labels: Mapping[str, str]) -> bool:
    try:
        for name, execution in _OWNERS:
            owner = client.get_workflow_handle(labels[name], run_id=labels[execution])
            described = await owner.describe(rpc_timeout=_TIMEOUT)
            if described.status != WorkflowExecutionStatus.RUNNING:
                return True
    except (RPCError, KeyError) as error:
        # The label names this very namespace, so a workflow that it lacks has passed retention.
        unknown = isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND
        if unknown and "namespace" not in str(error).lower():
            return True
        log.warning("cannot judge a sandbox", sandbox=key, why=describe_error(error))
    return False


@activity.defn
async def salvage(step: Salvage) -> Spend | None:
    """Clear up after a `Delegation` that was terminated, and find out what it had spent."""
    await sweep_after(step.workflow_run_id)
    delegation = services.current().client.get_workflow_handle(
        step.workflow_id, run_id=step.workflow_run_id
    )
    with suppress(RPCError, WorkflowQueryFailedError):
        spent: Spend = await delegation.query("spent", result_type=Spend, rpc_timeout=_TIMEOUT * 4)
        return spent
    return None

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
    for provider in providers:
        # A seat may outlast its sandbox, or have been taken for one that was never made.
        found = {
            key: labels
            for key, labels in seats.taken().items()
            if own.items() <= labels.items() and labels.get(Labels.BACKEND) == provider.name
        }
        try:
            found |= {info.key: info.labels for info in await provider.list(own)}
        except Exception as error:
            log.warning("cannot list sandboxes", backend=provider.name, why=describe_error(error))
        for key, labels in found.items():
            try:
                if not await _orphaned(client, labels):
                    continue
                if not dry_run:
                    await provider.delete(key)
                    seats.release(key)
                    log.info("sandbox swept", sandbox=key, worker=labels.get(Labels.WORKER))
                removed.append(key)
            except Exception as error:
                log.warning("cannot sweep a sandbox", sandbox=key, why=describe_error(error))
    return removed


async def sweep_host(host: services.Services) -> None:
    await sweep(host.client, list(host.equipment.providers.values()), host.seats, host.labels)


async def _orphaned(client: Client, labels: Mapping[str, str]) -> bool:
    for name, execution in _OWNERS:
        owner = client.get_workflow_handle(labels[name], run_id=labels[execution])
        try:
            if (
                await owner.describe(rpc_timeout=_TIMEOUT)
            ).status != WorkflowExecutionStatus.RUNNING:
                return True
        except RPCError as error:
            # The label names this very namespace, so a workflow that it lacks has passed retention.
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
                return True
            raise
    return False


@activity.defn
async def salvage(step: Salvage) -> Spend | None:
    """Clear up after a `Delegation` that was terminated, and find out what it had spent."""
    host = services.current()
    await sweep_host(host)
    delegation = host.client.get_workflow_handle(step.workflow_id, run_id=step.workflow_run_id)
    with suppress(RPCError, WorkflowQueryFailedError):
        spent: Spend = await delegation.query("spent", result_type=Spend, rpc_timeout=_TIMEOUT * 4)
        return spent
    return None

"""Deletes the sandboxes that their `Delegation` could not delete."""

from collections.abc import Iterable, Mapping

import structlog
from temporalio.client import Client
from temporalio.service import RPCError

from retinue.core.payloads.sandbox import Labels
from retinue.host.context import current_host
from retinue.host.executions import open_execution
from retinue.host.slots import SandboxSlots
from retinue.host.tools.functions import describe_error
from retinue.sandboxes.protocol import SandboxProvider

log = structlog.get_logger()

_OWNERS = ((Labels.WORKER, Labels.WORKER_EXECUTION), (Labels.RUN, Labels.RUN_EXECUTION))


async def sweep(
    client: Client,
    providers: Iterable[SandboxProvider],
    slots: SandboxSlots,
    own: Mapping[str, str],
    *,
    dry_run: bool = False,
) -> list[str]:
    """Delete this deployment's sandboxes whose run or worker is closed, and return their keys.

    A sandbox that cannot be checked or deleted is logged and left for the next sweep.
    """
    removed = []
    if not dry_run:
        slots.tidy()
    for provider in providers:
        found = await _found(provider, slots, own)
        orphans = {key for key, labels in found.items() if await _orphaned(client, key, labels)}
        # List again, since most workflows that closed meanwhile have deleted their own sandbox.
        for key, labels in (await _found(provider, slots, own) if orphans else {}).items():
            if key in orphans and (dry_run or await _delete(provider, slots, key, labels)):
                removed.append(key)
    return removed


async def sweep_after(worker_id: str) -> None:
    """From an activity: sweep the sandboxes of one `Delegation`."""
    host = current_host()
    own = {**host.labels, Labels.WORKER: worker_id}
    await sweep(host.client, list(host.registry.providers.values()), host.slots, own)


async def _found(
    provider: SandboxProvider, slots: SandboxSlots, own: Mapping[str, str]
) -> dict[str, Mapping[str, str]]:
    # A slot may outlast its sandbox, or belong to one that was never created.
    found: dict[str, Mapping[str, str]] = {
        key: labels
        for key, labels in slots.taken().items()
        if own.items() <= labels.items() and labels.get(Labels.BACKEND) == provider.name
    }
    try:
        found |= {info.key: info.labels for info in await provider.list(own)}
    except Exception as error:
        log.warning("cannot list sandboxes", backend=provider.name, why=describe_error(error))
    return found


async def _delete(
    provider: SandboxProvider, slots: SandboxSlots, key: str, labels: Mapping[str, str]
) -> bool:
    try:
        await provider.delete(key)
    except Exception as error:
        log.warning("cannot sweep a sandbox", sandbox=key, why=describe_error(error))
        return False
    slots.release(key)
    log.info("sandbox swept", sandbox=key, worker=labels.get(Labels.WORKER))
    return True


async def _orphaned(client: Client, key: str, labels: Mapping[str, str]) -> bool:
    try:
        for name, execution in _OWNERS:
            # The labels name this namespace, so a workflow that is not found has passed retention.
            if await open_execution(client, labels[name], labels[execution]) is None:
                return True
    except (RPCError, KeyError) as error:
        log.warning("cannot judge a sandbox", sandbox=key, why=describe_error(error))
    return False

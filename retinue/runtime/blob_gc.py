"""Deleting the blobs that no retained run needs. Whenever it cannot be sure, it deletes none."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.errors import nearest, quoted
from retinue.core.records.record import BlobRef
from retinue.host.server_errors import workflow_not_found
from retinue.journal.references import References
from retinue.runtime.client.connection import Temporal
from retinue.storage.agent_log import Page
from retinue.storage.blobs.store import BlobStore

_HEAD = b"This store is used by the Temporal namespace with the id "
_SIZE = 211
_OURS = " OR ".join(
    f"WorkflowType = '{name}'"
    for name in ("GraphRun", "Delegation", "GraphBatch", "GraphCheck", "Ticket")
)


async def old_claims(blobs: BlobStore, stored: Iterable[BlobRef]) -> dict[str, BlobRef]:
    """Such blobs among `stored`, by namespace id."""
    found = {}
    for ref in stored:
        if ref.size == _SIZE and (content := await blobs.get(ref)).startswith(_HEAD):
            found[content.removeprefix(_HEAD).decode(errors="replace").strip()] = ref
    return found


async def collect_blobs(
    blobs: BlobStore,
    temporal: Temporal,
    *,
    grace: timedelta,
    dry_run: bool,
    forget: Collection[str] = (),
) -> list[BlobRef]:
    """Delete the unneeded blobs that are older than `grace`, and return them.

    `grace` covers what is stored but not yet in a history, and runs that lists do not show yet.
    `forget` names other namespaces, by id, that no longer need the store.
    """
    cutoff = datetime.now(UTC) - grace
    stored = {ref async for ref, _ in blobs.entries()}
    claims = await old_claims(blobs, stored)
    namespaces = await blobs.namespaces() | set(claims)
    if stored:
        _require_sole_use(namespaces, temporal.namespace_id, forget)
    try:
        needed = await _needed(temporal.client, blobs)
    except (Unavailable, RPCError) as error:
        raise Unavailable(f"no blob was deleted, since some may be needed: {error}") from None
    needed |= {ref.digest for name, ref in claims.items() if name == temporal.namespace_id}
    forgotten = {ref for name, ref in claims.items() if name != temporal.namespace_id}
    deleted = []
    # List again, since a run that began meanwhile resets the age of each blob that it stores.
    async for ref, stored_at in blobs.entries():
        if ref in forgotten or (stored_at < cutoff and ref.digest not in needed):
            if not dry_run:
                await blobs.delete(ref)
            deleted.append(ref)
    if not dry_run:
        for namespace_id in set(forget) - {temporal.namespace_id}:
            await blobs.forget_namespace(namespace_id)
    return deleted


def _require_sole_use(claimants: Collection[str], own: str, forget: Collection[str]) -> None:
    for name in set(forget) - set(claimants):
        raise BadInput(f"no namespace {quoted(name)} uses the store.{nearest(name, claimants)}")
    if others := sorted(set(claimants) - {own, *forget}):
        raise BadInput(
            "no blob was deleted: the store is also used by another Temporal namespace or server, "
            "whose runs cannot be seen from here. Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE. "
            f"If those runs are gone for good, add: {' '.join(f'--forget {o}' for o in others)}"
        )
    if not claimants:
        raise BadInput(
            "no blob was deleted: no host of this Temporal namespace has used the store. "
            "Check RETINUE_BLOBS, TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE"
        )


async def _needed(client: Client, blobs: BlobStore) -> set[str]:
    found = References(client.data_converter.payload_codec)
    for listed in [each async for each in client.list_workflows(_OURS)]:
        handle = client.get_workflow_handle(listed.id, run_id=listed.run_id)
        try:
            # Heartbeats first: what leaves them goes into the history.
            if listed.status != WorkflowExecutionStatus.COMPLETED:
                for pending in (await handle.describe()).raw_description.pending_activities:
                    await found.add(pending, listed.id)
            await found.add_history(await handle.fetch_history())
        except RPCError as error:
            if not workflow_not_found(error):
                raise
    await found.add_nested(blobs)
    needed = {ref.digest for ref in found.blobs}
    stored = {ref.digest async for ref, _ in blobs.entries()}
    for last in found.logs:
        page: BlobRef | None = last
        while page and page.digest in stored:
            needed.add(page.digest)
            page = Page.model_validate_json(await blobs.get(page)).before
    return needed

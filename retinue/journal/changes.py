"""What a worker changed, apart from other runs' work that it started from."""

from contextlib import suppress

from retinue.core.payloads.patches import PatchSummary
from retinue.core.records.record import BlobRef
from retinue.journal.view import Agent, View
from retinue.repo.workspaces.hunks import interdiff
from retinue.repo.workspaces.summary import summary_of
from retinue.storage.agent_log import BlobSource
from retinue.storage.blobs.store import BlobMissing


async def diff_between(old: BlobRef | None, new: BlobRef | None, blobs: BlobSource) -> bytes:
    """Both are patches against the base, and None is the base itself."""
    return interdiff(*[await blobs.get(ref) if ref else b"" for ref in (old, new)])


async def changes_of(worker: Agent, view: View, blobs: BlobSource) -> PatchSummary | None:
    """None if it changed nothing itself, or if the patch is no longer stored."""
    if (settled := worker.settled) is None or settled.patch is None or worker.read_only:
        return None
    if settled.changes and not view.inherited:  # history has it if the patch was judged
        return settled.changes
    with suppress(BlobMissing):
        return summary_of(await diff_between(view.inherited, settled.patch, blobs))
    return None

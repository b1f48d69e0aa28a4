"""What a worker changed, apart from other runs' work that it started from."""

from contextlib import suppress

from retinue.core.payloads.patches import PatchSummary
from retinue.journal.view import Agent, View
from retinue.repo.workspaces.diffs import Diffs
from retinue.storage.blobs.store import BlobMissing


async def changes_of(worker: Agent, view: View, diffs: Diffs) -> PatchSummary | None:
    """None if it changed nothing itself, or if the patch is no longer stored."""
    if (settled := worker.settled) is None or settled.patch is None or worker.read_only:
        return None
    if settled.changes and not view.inherited:  # history has it if the patch was judged
        return settled.changes
    with suppress(BlobMissing):
        return await diffs.summary(view.pinned, view.inherited, settled.patch)
    return None

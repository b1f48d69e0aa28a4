"""Preparing a sandbox's workspace, and merging, collecting and summarizing its patches."""

from temporalio.exceptions import FailureError

from retinue.activities import COLLECT_PATCH, MERGE_PATCHES, PREPARE_WORKSPACE, SUMMARIZE_PATCH
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.jobs import (
    PickJob,
    only_checks,
)
from retinue.core.payloads.patches import (
    Merge,
    MergePatchesInput,
    MergeResult,
    PatchSummary,
    Picked,
    SummarizePatchInput,
)
from retinue.core.payloads.workspace import SETUP_FAILED, CollectPatchInput, PrepareWorkspaceInput
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.record import BlobRef
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.failures import kind_of, reason_of
from retinue.workflows.sandbox.install import report_of
from retinue.workflows.sandbox.owned import OwnedSandbox


async def prepare_workspace(
    sandbox: OwnedSandbox, patch: BlobRef | None, *, with_setup: bool = True
) -> None:
    """Check out the base, run `workspace.setup` and apply `patch`."""
    if sandbox.base is None:
        return
    setup = sandbox.delegation.setup if with_setup else ()
    args = PrepareWorkspaceInput(box=sandbox.box, base=sandbox.base, setup=setup, patch=patch)
    try:
        report = await sandbox.run(PREPARE_WORKSPACE, args, "prepare the workspace")
    except FailureError as error:
        if kind_of(error) == SETUP_FAILED:
            sandbox.warn(*report_of(error).warnings)
        raise
    sandbox.warn(*report.warnings)


def setup_failure(error: FailureError) -> Failure:
    """From the error of `prepare_workspace` whose kind is `SETUP_FAILED`."""
    return report_of(error).failure or stored_failure(reason_of(error), "down")


async def collect_patch(sandbox: OwnedSandbox) -> BlobRef | None:
    """The workspace's changes against the base, or None if there are none."""
    if sandbox.delegation.base is None:
        return None
    args = CollectPatchInput(box=sandbox.box, base=sandbox.delegation.base)
    return await sandbox.run(COLLECT_PATCH, args, "collect the patch")


async def merge_patches(sandbox: OwnedSandbox, merge: Merge) -> MergeResult:
    """Merge into a workspace that was prepared with no patch. Conflicts are left in its files."""
    base = None if only_checks(sandbox.delegation.job) else sandbox.base
    args = MergePatchesInput(box=sandbox.box, merge=merge, base=base)
    merged = await sandbox.run(MERGE_PATCHES, args, f"merge {len(merge.heads)} patches")
    sandbox.warn(*merged.warnings)
    return merged


async def pick_patches(sandbox: OwnedSandbox, job: PickJob) -> tuple[Picked, ...]:
    await prepare_workspace(sandbox, None)
    tree, results = job.onto, []
    for pick in job.picks:
        if (picked := pick.without_merging(tree)) is None:
            merged = await merge_patches(sandbox, pick.merge(tree))
            conflicts, paths = merged.conflicts[:10], merged.summary.unresolved[:10]
            picked = Picked(tree=merged.patch, conflicts=conflicts, paths=paths)
        tree = tree if picked.conflicts else picked.tree
        results.append(picked)
    return tuple(results)


async def summarize_patch(
    runner: ActivityRunner, patch: BlobRef | None, of: DelegationInput | None = None
) -> PatchSummary:
    """`of` is the job that made the patch, whose concerns leave out the work that it inherited."""
    if patch is None:
        return PatchSummary()
    args = SummarizePatchInput(patch=patch)
    if of and (start := of.job.parents.inherited or of.job.parents.landed):
        resolves = of.job.checks.resolves
        args = SummarizePatchInput(patch=patch, start=start, resolves=resolves, base=of.base)
    return await runner.run(SUMMARIZE_PATCH, args, "summarize the patch")

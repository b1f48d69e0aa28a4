"""The first step of a rebased run: merge its earlier winner with the new base, and check that."""

from retinue.core.payloads.checks import CheckPassed, NoVerdict
from retinue.core.payloads.jobs import Checks, MergeJob
from retinue.core.payloads.patches import MergeResult, Parents, PatchSummary
from retinue.core.records import ids
from retinue.core.records.outcome import NoWinner, Outcome, Winner
from retinue.core.records.text import Text, cut
from retinue.core.records.ticket import Task
from retinue.workflows.team.launcher import DelegationLauncher

_MAX_REASON = 8_000  # bytes


async def merge_with_new_base(launcher: DelegationLauncher) -> Outcome | None:
    """The run's outcome, if it needs no agent. Otherwise `launcher.origin` tells the author why."""
    origin, redo = launcher.origin, launcher.origin.redo
    if not (origin.follows and redo and redo.merge and (earlier := redo.winner)):
        return None
    worker_id = ids.rebase_id(launcher.run_id)
    job = MergeJob(
        task=Task(text="Merge the change with the new base."),
        parents=Parents(start=redo.merge),
        checks=Checks(check=launcher.final_check, waivers=earlier.waivers, proven=True),
        reply=Text(text=earlier.out.content, whole=earlier.out.whole_content),
    )
    merged = await launcher.run(launcher.input_for("rebase", job, worker_id=worker_id))
    launcher.runner.scope.raise_if_stopped()
    verdict = merged.verdict
    result: Winner | NoWinner
    if isinstance(verdict, CheckPassed):
        out = earlier.out.model_copy(update={"patch": merged.patch})
        result = Winner(worker_id=worker_id, out=out, spent_total=origin.spent)
    elif isinstance(verdict, NoVerdict) or merged.patch is None:
        why = verdict.failure.message if merged.status != "done" else "the new base already has it"
        detail = f"the change was not rebased: {why}"
        result = NoWinner(reason="no-result-selected", detail=detail, spent_total=origin.spent)
    else:
        conflicts = MergeResult(patch=None, summary=PatchSummary(), conflicts=merged.conflicts)
        why = conflicts.instructions() or verdict.failure.reason
        reason = cut(
            f"it was moved to a newer commit, and does not pass there.\n{why}", _MAX_REASON
        )
        follows = origin.follows.model_copy(update={"reason": reason})
        launcher.origin = origin.model_copy(update={"patch": merged.patch, "follows": follows})
        return None
    await launcher.base_checks.finish()
    # As in a batch, an approval holds after a clean merge.
    review = earlier.review and earlier.review.model_copy(update={"patch": merged.patch})
    # The proof and the base's tests are not run again, so their concerns are not raised again.
    kept = earlier.waivers if isinstance(result, Winner) else ()
    return Outcome(
        run_id=launcher.run_id,
        result=result,
        warnings=merged.warnings,
        concerns=merged.concerns,
        waivers=tuple({each.kind: each for each in (*merged.waivers, *kept)}.values()),
        review=review,
    )

"""A batch's merges and checks. `schedule.py` says why there are two kinds of check."""

from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from retinue.activities import LOAD_CHECKS, PREPARE_ITEM
from retinue.core.budget.account import Amounts
from retinue.core.graph.models.check import Check, CommandCheck, RefCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.batch import ItemState, LoadChecksInput, PreparedItem, PrepareItemInput
from retinue.core.payloads.checks import (
    BaseCheck,
    NoVerdict,
)
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.jobs import (
    CheckJob,
    Checks,
    MergeJob,
)
from retinue.core.payloads.patches import Merge, MergeResult, Parents, PatchSummary, Revision
from retinue.core.records import ids
from retinue.core.records.record import BlobRef
from retinue.core.records.text import Text, cut
from retinue.core.records.ticket import Task
from retinue.workflows.batch.schedule import Schedule
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.failures import reason_of
from retinue.workflows.team.launcher import DelegationLauncher

MAX_ITEM_REASON = 3_000  # bytes
_TRIES = 3  # of a check whose sandbox fails
_CHECKS_IN_A_SANDBOX = 25


@dataclass
class MergeQueue:
    """Merges the items that passed, one at a time, and lands them."""

    schedule: Schedule
    runner: ActivityRunner

    def next_step(self, *, idle: bool) -> Coroutine[Any, Any, None] | None:
        """`idle` means that no item is running."""
        schedule = self.schedule
        if schedule.should_land():
            return self._land()
        if item := schedule.next_merge():
            return self._merge(item)
        return self._land() if idle and schedule.state.merged else None

    async def prepare(
        self,
        item: ItemState,
        label: str,
        share: Amounts | None = None,
        pages: tuple[BlobRef, ...] = (),
    ) -> PreparedItem:
        """The item's graph and checks. With a `share`, for a run that is to start."""
        args = PrepareItemInput(
            backlog=self.schedule.plan.backlog,
            item=item,
            share=share,
            reports=self.schedule.reports(item.broken),
            pages=pages,
        )
        return await self.runner.run(PREPARE_ITEM, args, label)

    async def start_on_dependencies(self, item: ItemState, prepared: PreparedItem) -> PreparedItem:
        """In a batch with no merge queue, an item starts from the merge of those in its `after`."""
        merge, graph = prepared.dependencies, prepared.graph
        assert merge is not None
        if len(merge.heads) == 1:
            item.merge_base = item.patch = merge.revisions[0].patch
            return prepared
        job = MergeJob(task=Task(text=f"merge for {item.id}"), parents=Parents(start=merge))
        result = await self._run(graph, job)
        item.merge_base = item.patch = result.patch
        task = f"{graph.deliverable.describe}\n\n{_conflicts_in(result)}".strip()
        deliverable = graph.deliverable.model_copy(update={"describe": task})
        return prepared.model_copy(
            update={"graph": graph.model_copy(update={"deliverable": deliverable})}
        )

    async def _merge(self, item: ItemState) -> None:
        schedule = self.schedule
        check = schedule.plan.graph.deliverable.check
        needs_report = isinstance(check, CommandCheck) and check.junit is not None
        if schedule.head == item.merge_base and not needs_report:  # its run has checked this tree
            schedule.merged(item, item.patch)
            return
        # As in a cherry-pick, the merge base is the tree that the item started from.
        revisions = (
            Revision(id="(start)", patch=item.merge_base),
            Revision(id="(landed)", patch=schedule.head, parents=("(start)",)),
            Revision(id=f"item-{item.id}", patch=item.patch, parents=("(start)",)),
        )
        merge = Merge(heads=(revisions[1].id, revisions[2].id), revisions=revisions)
        assert item.output is not None
        try:
            prepared = await self.prepare(item, "prepare a merge")
            job = MergeJob(
                task=Task(text=f"merge {item.id}"),
                parents=Parents(start=merge, landed=schedule.head),
                checks=Checks(
                    check=_check_at_merge(prepared.graph),
                    extra=prepared.checks,
                    base_check=BaseCheck.passed_with(schedule.report_for(item)),
                ),
                reply=Text(text=item.output.content, whole=item.output.whole_content),
                checks_in_place=True,
            )
            result = await self._run(prepared.graph, job)
        except FailureError as error:
            reason = f"it passed, but could not be merged: {reason_of(error)}"
            schedule.finish(item, "failed", cut(reason, MAX_ITEM_REASON))
            return
        if result.valid:
            schedule.merged(item, result.patch, result.evidence.report if result.evidence else None)
        else:
            reason = _conflicts_in(result) or f"merged with the landed items, {result.reason}"
            schedule.send_back(item, result.patch, cut(reason, MAX_ITEM_REASON))

    async def _land(self) -> None:
        """Run the earlier items' checks. If one fails, find the item that broke it."""
        schedule, state = self.schedule, self.schedule.state
        try:
            if (
                failure := await self._first_failure(schedule.checks_to_run(), schedule.head)
            ) is None:
                schedule.land()
                return
            check, reason = failure
            good, bad = schedule.last_known_good(check), len(state.merged) - 1
            while bad - good > 1:
                middle = (good + bad) // 2
                if failure := await self._first_failure(
                    [check], state.active[state.merged[middle]].tree
                ):
                    bad, reason = middle, failure[1]
                else:
                    good = middle
            schedule.take_out(
                bad, check, cut(f"merged with the landed items, {reason}", MAX_ITEM_REASON)
            )
        except FailureError as error:
            reason = cut(
                f"it passed, but the merged tree could not be checked: {reason_of(error)}",
                MAX_ITEM_REASON,
            )
            last = state.active[state.merged[-1]]
            schedule.unmerge(len(state.merged) - 1)
            schedule.finish(last, "failed", reason)

    async def _first_failure(
        self, checks: Sequence[int], tree: BlobRef | None
    ) -> tuple[int, str] | None:
        """The first of these checks that fails on `tree`, and why."""
        plan, check = self.schedule.plan, self.schedule.plan.graph.deliverable.check
        # Extra checks take their timeout from the check that they run beside.
        timeout_only = None
        if isinstance(check, CommandCheck):
            timeout_only = CommandCheck(
                command="true", allow_empty=True, timeout_ms=check.timeout_ms
            )
        for start in range(0, len(checks), _CHECKS_IN_A_SANDBOX):
            some = tuple(checks[start : start + _CHECKS_IN_A_SANDBOX])
            reports = self.schedule.reports(some)
            args = LoadChecksInput(backlog=plan.backlog, checks=some, reports=reports)
            loaded = await self.runner.run(LOAD_CHECKS, args, "load the items' checks")
            job = CheckJob(
                task=Task(text="run the earlier items' checks"),
                parents=Parents(start=tree),
                checks=Checks(check=timeout_only, extra=loaded),
            )
            result = await self._run(plan.graph, job)
            if not result.valid:
                return some[result.failed_check or 0], result.reason or ""
        return None

    async def _run(self, graph: Graph, job: MergeJob | CheckJob) -> DelegationResult:
        """Merge or check in a `Delegation`. It raises a `FailureError` if that gives no verdict."""
        state, batch_id = self.schedule.state, workflow.info().workflow_id
        assert state.config is not None
        launcher = DelegationLauncher(batch_id, graph, state.config, state.base, None, self.runner)
        for _ in range(_TRIES):
            self.runner.scope.raise_if_stopped()
            child_id = ids.worker_id(batch_id, state.checks_started)
            state.checks_started += 1
            result = await launcher.run(launcher.input_for("check", job, worker_id=child_id))
            if not isinstance(result.verdict, NoVerdict):
                return result
        self.runner.scope.raise_if_stopped()
        raise ApplicationError(result.reason or "its sandbox failed")


def _check_at_merge(graph: Graph) -> Check | None:
    check = graph.deliverable.check
    if isinstance(check, CommandCheck):  # the item's own run has shown what its tests prove
        return check.model_copy(update={"new_tests": ()})
    # Any other check but a function reads only the reply, of which a part is kept.
    return check if isinstance(check, RefCheck) else None


def _conflicts_in(result: DelegationResult) -> str:
    return MergeResult(
        patch=None, summary=PatchSummary(), conflicts=result.conflicts
    ).instructions()

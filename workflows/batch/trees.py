"""Merging and checking a batch's trees in sandboxes. `core/backlog` decides which."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import get_args

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.activities import LOAD_CHECKS, LOAD_ITEMS
from retinue.core.backlog.merge_queue import (
    CheckAnswer,
    CheckStep,
    MergeQueue,
    Passed,
    pick_of,
)
from retinue.core.backlog.stages import Stages
from retinue.core.graph.models.check import Check, CommandCheck, RefCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.batch import (
    Alone,
    FailedCheck,
    ItemState,
    LoadChecksInput,
    LoadItemsInput,
)
from retinue.core.payloads.checks import BaseCheck, BaseResult, CheckPassed, NoVerdict
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.jobs import CheckJob, Checks, MergeJob, PickJob
from retinue.core.payloads.patches import Parents, Picked
from retinue.core.payloads.workspace import Base
from retinue.core.records import ids
from retinue.core.records.concerns import ConcernKind, Waiver
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.records.text import Text, one_line
from retinue.core.records.ticket import Task
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.failures import reason_of
from retinue.workflows.team.launcher import DelegationLauncher

_CHECKS_IN_A_SANDBOX = 25


@dataclass
class ChildIds:
    """Counts apart from the state, which is replaced by a change while a check runs."""

    started: int = 0

    def __call__(self) -> str:
        self.started += 1
        return ids.worker_id(workflow.info().workflow_id, self.started - 1)


@dataclass
class Trees:
    """Each merge and check is a `Delegation`, which is cancelled if the runner's scope stops."""

    stages: Stages
    runner: ActivityRunner
    next_id: ChildIds

    async def merge(
        self, onto: BlobRef | None, items: Sequence[ItemState]
    ) -> Sequence[Picked] | NoVerdict:
        """Merge each item onto the result of those before it that did not conflict."""
        picks, tree, known = tuple(map(pick_of, items)), onto, list[Picked]()
        while len(known) < len(picks) and (picked := picks[len(known)].without_merging(tree)):
            known.append(picked)
            tree = picked.tree
        if len(known) == len(picks):
            return known
        task = Task(text=one_line(f"merge {', '.join(item.id for item in items)}", 200))
        job = PickJob(task=task, onto=tree, picks=picks[len(known) :])
        result = await self.run(self.stages.plan.graph, job)
        verdict = result.verdict
        return verdict if isinstance(verdict, NoVerdict) else [*known, *result.picked]

    async def check(self, step: CheckStep) -> CheckAnswer:
        """It stops at the first check that fails."""
        queue, reports = MergeQueue(self.stages), dict[int, BlobRef]()
        graphs, others = list(step.graphs), step.others
        while graphs or others:
            item = graphs.pop() if graphs else None
            some, others = others[:_CHECKS_IN_A_SANDBOX], others[_CHECKS_IN_A_SANDBOX:]
            result = await self._check_in_one_sandbox(step, item, some)
            own = queue.graph_check(item) if item else some[0]
            if isinstance(verdict := result.verdict, NoVerdict):
                return verdict
            if not isinstance(verdict, CheckPassed):
                check = own if result.failed_check is None else some[result.failed_check]
                return FailedCheck(check=check, failure=verdict.failure)
            if item and own is not None and result.evidence and result.evidence.report:
                reports[own] = result.evidence.report
        return Passed(reports)

    async def _check_in_one_sandbox(
        self, step: CheckStep, item: ItemState | None, others: tuple[int, ...]
    ) -> DelegationResult:
        """Run the graph's check as `item` has it, if there is one, and then `others`."""
        state, queue = self.stages.state, MergeQueue(self.stages)
        own = queue.graph_check(item) if item else None
        reports = queue.reports([own, *others]) if step.onto == state.landed_tree else {}
        index = (item or step.items[-1]).index
        args = LoadChecksInput(
            backlog=state.plan.backlog, item=index, checks=others, reports=reports
        )
        try:
            loaded = await self.runner.run(LOAD_CHECKS, args, "load the items' checks")
        except FailureError as error:
            return DelegationResult.down(reason_of(error), Spend())
        base = base_result_for(self.stages, index)
        on_base = base.check if base else None
        if own in reports:
            on_base = BaseCheck.passed_with(reports[own], on_base)
        reply = item.output if item else None
        names = ", ".join(each.id for each in step.items)
        job = CheckJob(
            task=Task(text=one_line(f"check {'without ' * step.is_control}{names}", 200)),
            parents=Parents(start=step.tree, landed=step.onto),
            checks=Checks(
                check=_check_at_merge(loaded.graph) if item else _only_a_timeout(loaded.graph),
                extra=loaded.checks,
                base_check=on_base,
                waivers=_waivers(step, with_tests=item is not None),
                proven=True,
                repeats=False,
                waits=False,
            ),
            reply=Text(text=reply.content, whole=reply.whole_content) if reply else Text(text=""),
        )
        return await self.run(loaded.graph, job)

    async def check_alone(self, index: int) -> ItemState:
        """The landed item, with the result of checking it and only those that it comes after."""
        state, after = self.stages.state, self.stages.plan.after
        needed, unseen = {index: after.get(index, ())}, list(after.get(index, ()))
        while unseen:
            if (other := unseen.pop()) not in needed:
                needed[other] = after.get(other, ())
                unseen += needed[other]
        order = TopologicalSorter(needed).static_order()
        indexes = tuple(each for each in order if state.stages[each] == "landed")
        args = LoadItemsInput(pages=tuple(state.pages), indexes=indexes)
        items = await self.runner.run(LOAD_ITEMS, args, "load the items")
        items = tuple(sorted(items, key=lambda item: item.position or 0))
        trees, failure = await self._merge_and_check(items)
        items[-1].alone = Alone(items=tuple(it.index for it in items), trees=trees, failure=failure)
        return items[-1]

    async def _merge_and_check(
        self, items: tuple[ItemState, ...]
    ) -> tuple[tuple[BlobRef | None, ...], Failure | None]:
        if isinstance(merged := await self.merge(None, items), NoVerdict):
            return (), merged.failure
        if conflicts := [line for picked in merged for line in picked.conflicts]:
            message = "it conflicts, since it changes lines that they wrote"
            return (), Failure(kind="conflict", message=message, output="\n".join(conflicts[:10]))
        trees = tuple(picked.tree for picked in merged)
        step = MergeQueue(self.stages).check_of(trees[-1], None, items)
        answer = await self.check(step)
        if isinstance(answer, FailedCheck):  # once more, since it may be flaky
            answer = await self.check(step)
        if isinstance(answer, Passed):
            return trees, None
        return trees, answer.failure

    async def run(
        self, graph: Graph, job: PickJob | MergeJob | CheckJob, base: Base | None = None
    ) -> DelegationResult:
        """`base` is that of an eval's case."""
        state, batch_id = self.stages.state, workflow.info().workflow_id
        assert state.config is not None
        self.runner.scope.raise_if_stopped()
        base = base or state.base
        launcher = DelegationLauncher(batch_id, graph, state.config, base, None, self.runner)
        delegation = launcher.input_for("check", job, worker_id=self.next_id())
        if isinstance(job, PickJob) and base:  # git needs neither the install nor the setup
            base = base.model_copy(update={"environment": None})
            delegation = delegation.model_copy(update={"base": base, "setup": ()})
        result = await launcher.run(delegation)
        self.runner.scope.raise_if_stopped()
        return result


def base_result_for(stages: Stages, index: int) -> BaseResult | None:
    """The batch's result on the base, unless the item's params make its check another one."""
    plan = stages.plan
    is_same = plan.checks_of[index][:1] == plan.checks_of[plan.first][:1]
    return stages.state.base_result if is_same else None


def _check_at_merge(graph: Graph) -> Check | None:
    check = graph.deliverable.check
    if isinstance(check, CommandCheck):
        # Each item's own run has shown what its tests prove, and has judged its paths.
        judged = {"new_tests": (), "protect": (), "protect_existing": (), "allow": None}
        return check.model_copy(update=judged | {"allow_empty": True})
    return check if isinstance(check, RefCheck) else None


def _only_a_timeout(graph: Graph) -> Check | None:
    """Extra checks take their timeout from the check that they run beside."""
    if isinstance(check := graph.deliverable.check, CommandCheck):
        return CommandCheck(command="true", allow_empty=True, timeout_ms=check.timeout_ms)
    return None


def _waivers(step: CheckStep, *, with_tests: bool) -> tuple[Waiver, ...]:
    """Each item's concerns were judged in its own run. Only lost tests can be new at a merge."""
    kinds = set(get_args(ConcernKind))
    if with_tests and not step.is_control:
        kinds = kinds - {"changed-tests"} | {kind for item in step.items for kind in item.waived}
    reason = "it was accepted in the item's own run"
    return tuple(Waiver(kind=kind, reason=reason, by="user") for kind in sorted(kinds))

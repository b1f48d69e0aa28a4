"""Running one item of a batch as a child `GraphRun`."""

import asyncio
from dataclasses import dataclass, field

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from retinue.activities import PREPARE_ITEM, WAIT_FOR_ITEM
from retinue.core.backlog.merge_queue import MergeQueue
from retinue.core.backlog.schedule import CANCELLED
from retinue.core.backlog.stages import Stages
from retinue.core.budget.account import all_of
from retinue.core.payloads.batch import (
    ItemResult,
    ItemState,
    PreparedItem,
    PrepareItemInput,
    WaitForItemInput,
)
from retinue.core.payloads.checks import NoVerdict, Resolves
from retinue.core.payloads.jobs import MergeJob
from retinue.core.payloads.origin import RunOrigin, run_input
from retinue.core.payloads.patches import Parents, Picked, how_to_resolve
from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.core.records.ticket import Task
from retinue.workflows.batch.trees import Trees, base_result_for
from retinue.workflows.common import ui
from retinue.workflows.common.activity_runner import TASK_TIMEOUT, ActivityRunner
from retinue.workflows.common.cancellation import Stopped, wait_until
from retinue.workflows.common.children import cancel_child
from retinue.workflows.common.failures import reason_of


@dataclass
class ItemRunner:
    """Starts an item's run, and waits for it in an activity, which any later execution can too."""

    stages: Stages
    runner: ActivityRunner
    trees: Trees
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def start(self, item: ItemState) -> ItemResult | None:
        """Returns a result only if no run started."""
        try:
            prepared = await self._prepare(item)
            queue = MergeQueue(self.stages)
            report = next(iter(queue.reports([queue.graph_check(item)]).values()), None)
            picked = await self._workspace_for(item, prepared)
            if isinstance(picked, NoVerdict):
                return ItemResult(patch=item.patch, failure=picked.failure, no_verdict=True)
            item.unread_conflicts = tuple(dict.fromkeys(item.unread_conflicts + picked.conflicts))
            await self._start(item, prepared, report, how_to_resolve(item.unread_conflicts))
        except WorkflowAlreadyStartedError as error:
            item.run_ids += (error.workflow_id,)
            failure = Failure(kind="error", message=f"another run has the id {error.workflow_id}")
        except FailureError as error:
            failure = Failure(kind="error", message=reason_of(error))
        except Stopped:
            failure = CANCELLED
        else:
            return None
        return ItemResult(patch=item.patch, failure=failure)

    async def result(self, item: ItemState) -> ItemResult:
        """The run is cancelled if the batch is, or if the item is dropped."""
        state, scope = self.stages.state, self.runner.scope
        share = state.reserved[item.index]
        args = WaitForItemInput(backlog=state.plan.backlog, item=item, share=share)
        label = f"wait for item {ui.literal(item.id)}"
        ending = asyncio.create_task(self.runner.run(WAIT_FOR_ITEM, args, label))
        await wait_until(
            lambda: (
                ending.done() or scope.reasons or self.stages.state.stages[item.index] != "running"
            )
        )
        if not ending.done() or ending.exception():
            await cancel_child(item.run_ids[-1])
        try:
            return await ending
        except FailureError as error:
            failure = Failure(kind="error", message=f"its run cannot be read: {reason_of(error)}")
            return ItemResult(spent=all_of(share), patch=item.patch, failure=failure)

    async def _prepare(self, item: ItemState) -> PreparedItem:
        state, plan = self.stages.state, self.stages.plan
        on_its_dependencies = not plan.merge and item.index in plan.after and not item.run_ids
        args = PrepareItemInput(
            backlog=plan.backlog,
            item=item,
            share=state.reserved[item.index],
            reports=MergeQueue(self.stages).reports(item.broken),
            pages=tuple(state.pages) if on_its_dependencies else (),
        )
        prepared = await self.runner.run(PREPARE_ITEM, args, "prepare an item")
        item.id, item.patch = prepared.id, item.patch or prepared.patch
        return prepared

    async def _workspace_for(self, item: ItemState, prepared: PreparedItem) -> Picked | NoVerdict:
        """Put the work that the item has so far, if any, on the newest landed tree."""
        state = self.stages.state
        if not state.plan.merge:
            return await self._merge_dependencies(item, prepared)
        onto = state.landed_tree
        if isinstance(merged := await self.trees.merge(onto, [item]), NoVerdict):
            return merged
        if merged[0].conflicts and not item.resolves:
            item.resolves = Resolves(since=item.merge_base)
        item.merge_base, item.patch = onto, merged[0].tree
        return merged[0]

    async def _merge_dependencies(
        self, item: ItemState, prepared: PreparedItem
    ) -> Picked | NoVerdict:
        """In a batch with no merge queue, an item starts from the merge of those in its `after`."""
        if (merge := prepared.dependencies) is None:
            return Picked(tree=item.patch)
        picked = Picked(tree=merge.revisions[0].patch)
        if len(merge.heads) > 1:
            job = MergeJob(task=Task(text=f"merge for {item.id}"), parents=Parents(start=merge))
            result = await self.trees.run(prepared.graph, job)
            if isinstance(verdict := result.verdict, NoVerdict):
                return verdict
            picked = Picked(tree=result.patch, conflicts=result.conflicts)
        item.merge_base = item.patch = picked.tree
        return picked

    async def _start(
        self, item: ItemState, prepared: PreparedItem, report: BlobRef | None, notice: str
    ) -> None:
        """`report` is the JUnit report of the graph's check on the tree that it starts from."""
        info, graph = workflow.info(), prepared.graph
        task = Task(text=graph.deliverable.describe).with_notice(notice).message
        deliverable = graph.deliverable.model_copy(update={"describe": task})
        graph = graph.model_copy(update={"deliverable": deliverable})
        origin = RunOrigin(
            base=self.stages.state.base,
            patch=item.patch,
            inherited=item.merge_base,
            conversations=prepared.conversations,
            checks=prepared.checks,
            report=report,
            base_result=base_result_for(self.stages, item.index),
            resolves=item.resolves,
            ticket=prepared.ticket,
            unreviewed=None if notice else prepared.unreviewed,  # a conflict needs its author
            batch=WaitForWorkflowInput(
                workflow_id=info.workflow_id, first_run_id=info.first_execution_run_id
            ),
        )
        attempt = f"~{len(item.run_ids) + 1}" if item.run_ids else ""
        async with self._starting:  # one at a time, since a workflow task has a size limit
            self.runner.scope.raise_if_stopped()
            child = await workflow.start_child_workflow(
                "GraphRun",
                run_input(graph, origin),
                id=f"{info.workflow_id}.{item.id}{attempt}",
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_timeout=TASK_TIMEOUT,
                # It must outlive continue-as-new, so it watches for the batch's end by itself.
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                static_summary=f"item {ui.literal(item.id)}",
                static_details=ui.of_start(graph)[1],
            )
        child.add_done_callback(
            lambda ended: ended.cancelled() or ended.exception()
        )  # never awaited
        item.run_ids, item.execution = (*item.run_ids, child.id), child.first_execution_run_id or ""
        item.failure = None
        self.stages.set(item, "running")

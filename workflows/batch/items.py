"""Running one item of a batch as a child `GraphRun`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ChildWorkflowError, FailureError, WorkflowAlreadyStartedError

from retinue.activities import READ_RUN, WAIT_FOR_ITEM
from retinue.core.budget.account import Amounts, all_of
from retinue.core.graph.models.check import RefCheck
from retinue.core.payloads.batch import ItemState, PreparedItem, ReadRunInput
from retinue.core.payloads.origin import RunOrigin, checks_in_words, run_input
from retinue.core.payloads.waiting import RunEnd, WaitForWorkflowInput
from retinue.core.records.outcome import NoWinner, Outcome, Output, Winner
from retinue.core.records.spend import Spend
from retinue.core.records.text import cut, one_line
from retinue.workflows.batch.merge_queue import MAX_ITEM_REASON, MergeQueue
from retinue.workflows.batch.schedule import Schedule
from retinue.workflows.common import ui
from retinue.workflows.common.activity_runner import TASK_TIMEOUT, ActivityRunner
from retinue.workflows.common.cancellation import Stopped
from retinue.workflows.common.failures import reason_of

_REPLY = 1_500  # bytes of a winner's reply that are kept, for its commit message


@dataclass(frozen=True)
class _NoOutcome:
    """A run that could not start, failed, or was ended from outside."""

    detail: str
    spent_total: Spend


@dataclass
class ItemRunner:
    """Starts an item's run, charges it to the batch, and passes on what it delivered."""

    schedule: Schedule
    runner: ActivityRunner
    queue: MergeQueue
    store_finished: Callable[[], Awaitable[None]]
    publish: Callable[[], None]
    waiting: set[int] = field(default_factory=set)  # the items that are only being waited for
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run(self, item: ItemState, share: Amounts) -> None:
        try:
            prepared = await self._prepare(item, share)
            child = await self._start(item, prepared)
        except WorkflowAlreadyStartedError as error:
            reason = f"another run has the id {error.workflow_id}; use a new batch id"
            self._ended(item, _NoOutcome(reason, Spend()))
        except FailureError as error:
            self._ended(item, _NoOutcome(reason_of(error), Spend()))
        except Stopped:
            self.schedule.run_ended(item, Spend())
            raise
        else:
            if out := self._ended(item, await self._result(item, self._child_end(child))):
                self._passed(item, prepared, out)

    async def rejoin(self, item: ItemState) -> None:
        """Wait for a run that an earlier execution of the batch started."""
        if out := self._ended(item, await self._result(item, self._detached_end(item))):
            try:
                self._passed(item, await self.queue.prepare(item, "load an item's checks"), out)
            except FailureError as error:
                self.schedule.finish(item, "failed", cut(reason_of(error), MAX_ITEM_REASON))

    def _ended(self, item: ItemState, result: Winner | NoWinner | _NoOutcome) -> Output | None:
        """Charge the run. Returns its output if it won."""
        underfunded = self.schedule.run_ended(item, result.spent_total)
        if isinstance(result, Winner):
            return result.out
        if self.runner.scope.reasons:
            self.schedule.finish(item, "skipped", "the batch was cancelled")
        elif isinstance(result, _NoOutcome):
            self.schedule.finish(item, "failed", cut(result.detail, MAX_ITEM_REASON))
        elif underfunded and result.reason == "budget-exhausted":
            self.schedule.underfunded(item, result.spent_total, result.detail)
        else:
            reason = cut(f"{result.reason}: {result.detail}", MAX_ITEM_REASON)
            self.schedule.failed(item, reason)
        return None

    async def _prepare(self, item: ItemState, share: Amounts) -> PreparedItem:
        state, plan = self.schedule.state, self.schedule.plan
        on_its_dependencies = not plan.merge and item.index in plan.after
        if on_its_dependencies:
            await self.store_finished()
        pages = tuple(state.pages) if on_its_dependencies else ()
        prepared = await self.queue.prepare(item, "prepare an item", share, pages)
        item.id = prepared.id
        if prepared.dependencies:
            return await self.queue.start_on_dependencies(item, prepared)
        return prepared

    async def _start(self, item: ItemState, prepared: PreparedItem) -> asyncio.Future[Outcome]:
        info = workflow.info()
        attempt = f"~{len(item.run_ids) + 1}" if item.run_ids else ""
        origin = RunOrigin(
            base=self.schedule.state.base,
            patch=item.patch,
            inherited=item.merge_base,
            conversations=prepared.conversations,
            checks=prepared.checks,
            report=item.start_report,
            ticket=prepared.ticket,
            batch=WaitForWorkflowInput(
                workflow_id=info.workflow_id, first_run_id=info.first_execution_run_id
            ),
        )
        _, details = ui.of_start(prepared.graph)
        async with self._starting:  # one at a time, since a workflow task has a size limit
            self.runner.scope.raise_if_stopped()
            child = await workflow.start_child_workflow(
                "GraphRun",
                run_input(prepared.graph, origin),
                id=f"{info.workflow_id}.{item.id}{attempt}",
                result_type=Outcome,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_timeout=TASK_TIMEOUT,
                # It must outlive continue-as-new, so it watches for the batch's end by itself.
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                static_summary=f"item {ui.literal(item.id)}",
                static_details=details,
            )
        item.run_ids, item.execution = (*item.run_ids, child.id), child.first_execution_run_id or ""
        self.schedule.changed[item.index] = item
        self.publish()
        return child

    async def _result(
        self, item: ItemState, ending: Awaitable[RunEnd]
    ) -> Winner | NoWinner | _NoOutcome:
        self.waiting.add(item.index)
        end = await ending
        self.waiting.remove(item.index)
        if end.result:
            return end.result
        args = ReadRunInput(run_id=item.run_ids[-1])
        try:
            spent = await self.runner.run(READ_RUN, args, "read its spend")
        except FailureError:
            spent = all_of(self.schedule.state.reserved[item.index])
        return _NoOutcome(f"its run ended with no outcome: {end.reason}", spent)

    async def _child_end(self, child: asyncio.Future[Outcome]) -> RunEnd:
        try:
            return RunEnd(result=(await self.runner.scope.wait_or_cancel(child)).result)
        except (ChildWorkflowError, Stopped) as error:
            cause = error.__cause__
            why = reason_of(cause) if isinstance(cause, FailureError) else "it was cancelled"
            return RunEnd(reason=why)

    async def _detached_end(self, item: ItemState) -> RunEnd:
        run = WaitForWorkflowInput(workflow_id=item.run_ids[-1], first_run_id=item.execution)
        label = f"wait for item {ui.literal(item.id)}"
        ending = asyncio.create_task(self.runner.run(WAIT_FOR_ITEM, run, label))
        await self.runner.scope.wait_for(ending)
        if not ending.done() or ending.exception():
            with suppress(FailureError):  # it has ended
                await workflow.get_external_workflow_handle(run.workflow_id).cancel()
        try:
            return await ending
        except FailureError as error:
            return RunEnd(reason=reason_of(error))

    def _passed(self, item: ItemState, prepared: PreparedItem, out: Output) -> None:
        graph = prepared.graph
        item.checks = tuple(one_line(it, 200) for it in checks_in_words(graph, prepared.checks))
        item.patch, check = out.patch, graph.deliverable.check
        in_a_repository = graph.workspace and graph.workspace.repo
        if (
            in_a_repository
            and out.patch == item.merge_base
            and not getattr(check, "allow_empty", False)
        ):
            self.schedule.finish(item, "failed", "it passed the check, but changed nothing")
            return
        if out.patch is None and item.merge_base:  # landing it would remove those items
            reason = "it passed the check, but undid the items that it started from"
            self.schedule.finish(item, "failed", reason)
            return
        # Only a function check reads the reply again, at the merge.
        reply = out if isinstance(check, RefCheck) else Output(content=cut(out.content, _REPLY))
        item.output = reply.model_copy(update={"patch": None})
        self.schedule.passed(item)

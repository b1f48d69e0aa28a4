"""A backlog: one budget, a `GraphRun` for each item, and a merge queue."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from retinue.activities import FINISH_BATCH, PREPARE_BATCH, STORE_ITEMS
from retinue.core.payloads.batch import (
    BATCH_WORKFLOW,
    BatchProgress,
    BatchState,
    FinishBatchInput,
    ItemState,
    StoreItemsInput,
)
from retinue.core.payloads.origin import RunOrigin
from retinue.core.payloads.run import INVALID_GRAPH
from retinue.core.payloads.status import Summary, name_of
from retinue.core.records.batch import BatchOutcome
from retinue.workflows.batch import ui
from retinue.workflows.batch.items import ItemRunner
from retinue.workflows.batch.merge_queue import MergeQueue
from retinue.workflows.batch.schedule import Schedule
from retinue.workflows.common import result_label
from retinue.workflows.common.activity_runner import ActivityRunner, recorded_version
from retinue.workflows.common.cancellation import Stopped, StopScope, wait_until
from retinue.workflows.common.failures import failing_the_run
from retinue.workflows.run.start import configure, prepare_base
from retinue.workflows.team.launcher import DelegationLauncher

_PAGE = 100  # finished items that are stored together


@workflow.defn(name=BATCH_WORKFLOW, sandboxed=False)
class GraphBatch:
    """Runs a graph once for each item, and merges what passes. Its input is a `BatchInput`."""

    state: BatchState
    _schedule: Schedule

    def __init__(self) -> None:
        self._scope = StopScope()
        self._runner = ActivityRunner(self._scope)
        self._tasks: dict[asyncio.Task[None], None] = {}  # a set would have no fixed order
        self._storing = asyncio.Lock()
        self._merging = False

    @workflow.run
    async def run(self, *inputs: Any) -> BatchOutcome:
        await self._scope.shield(self._run_items(inputs))
        if not self._scope.reasons:
            args = FinishBatchInput(progress=self._whole_progress())
            outcome = await self._scope.shield(self._runner.run(FINISH_BATCH, args, "sum up"))
            self._publish(result=ui.tally(self.state))
            await result_label.of_batch(self.state, outcome)
            return outcome
        if hasattr(self, "_schedule"):
            self._publish(result="cancelled")
            await result_label.of_batch(self.state, None)
        raise asyncio.CancelledError

    async def _run_items(self, inputs: tuple[Any, ...]) -> None:
        with suppress(Stopped):
            if workflow.info().continued_run_id and len(inputs) == 2:
                self.state = BatchState.model_validate(inputs[1])
                self._configure()
            else:
                await self._begin(inputs)
            await self._work()

    async def _begin(self, inputs: tuple[Any, ...]) -> None:
        text = json.dumps(inputs[0] if len(inputs) == 1 else None, default=repr)
        with failing_the_run():
            state = self.state = await self._runner.run(PREPARE_BATCH, text, "validate the batch")
        state.config = config = await configure(
            self._runner, state.plan.graph, recorded_version(unmarked=2)
        )
        self._configure()
        self._publish(whole=True)
        batch_id, graph = workflow.info().workflow_id, state.plan.graph
        launcher = DelegationLauncher(batch_id, graph, config, None, None, self._runner)
        launcher.origin = RunOrigin(base=state.base)
        try:
            await prepare_base(launcher)
        except Stopped:
            if failure := self._scope.reasons.get("install-failed"):
                raise ApplicationError(failure, type=INVALID_GRAPH, non_retryable=True) from None
            raise
        state.base = launcher.base
        self._publish(whole=True)

    def _configure(self) -> None:
        assert self.state.config is not None
        self._runner.configure(self.state.config.terms)
        self._scope.history_limits = None  # a batch continues as new, and never stops for that
        self._schedule = Schedule(self.state)

    async def _work(self) -> None:
        """Start what can start, until all is done or the workflow continues as new."""
        state, schedule, tasks = self.state, self._schedule, self._tasks
        queue = MergeQueue(schedule, self._runner)
        items = ItemRunner(schedule, self._runner, queue, self._store_finished, self._publish)
        for index in state.reserved:
            self._start(items.rejoin(state.active[index]))
        due = False  # each execution does some work, however low the limits are

        def can_continue() -> bool:
            """Items outlive an execution. A merge does not, so no other starts once it is due."""
            return due and not self._scope.reasons and len(items.waiting) == len(tasks)

        while True:
            if not self._scope.reasons:
                while (self._merging or not due) and (started := schedule.next_run()):
                    self._start(items.run(*started))
                if not (self._merging or due) and (step := queue.next_step(idle=not tasks)):
                    self._merging = True
                    self._start(self._merge(step))
            if can_continue() and not state.finished:
                self._continue_as_new()
            if schedule.changed:
                self._publish()
            if not (tasks or can_continue()):
                return
            await wait_until(lambda: can_continue() or any(task.done() for task in tasks))
            if len(state.finished) >= _PAGE or can_continue():
                await self._store_finished()
            for task in [task for task in tasks if task.done()]:
                del tasks[task]
                with suppress(Stopped):
                    task.result()
            due = self._history_is_long()

    def _continue_as_new(self) -> NoReturn:
        # Readers find the whole batch in the next execution's first memo. It must be passed,
        # since the default is this execution's first memo, without the upserts.
        memo = {**workflow.memo(), "progress": self._whole_progress()}
        workflow.continue_as_new(args=[None, self.state], memo=memo)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks[asyncio.create_task(work)] = None

    async def _merge(self, step: Coroutine[Any, Any, None]) -> None:
        try:
            await step
        finally:
            self._merging = False

    def _history_is_long(self) -> bool:
        assert self.state.config is not None
        info, limits = workflow.info(), self.state.config.terms.history
        # Each running item costs the next execution two events.
        events = info.get_current_history_length() - 2 * len(self.state.reserved)
        return events >= limits.events or info.get_current_history_size() >= limits.bytes

    async def _store_finished(self) -> None:
        """Move finished items from the state to the blob store."""
        async with self._storing:
            while page := tuple(self.state.finished[:_PAGE]):
                args = StoreItemsInput(items=page)
                self.state.pages.append(await self._runner.run(STORE_ITEMS, args, "store results"))
                del self.state.finished[: len(page)]

    def _progress(self, items: tuple[ItemState, ...]) -> BatchProgress:
        state = self.state
        return BatchProgress(
            backlog=state.plan.backlog,
            caps=state.plan.caps,
            merge=state.plan.merge,
            items=items,
            landed_tree=state.landed_tree,
            spent=state.spent,
            no_more_runs=state.no_more_runs,
        )

    def _whole_progress(self) -> BatchProgress:
        state = self.state
        progress = self._progress((*state.finished, *state.active.values()))
        return progress.model_copy(update={"pages": tuple(state.pages), "base": state.base})

    def _publish(self, *, whole: bool = False, result: str | None = None) -> None:
        """Record the items that changed, for `show`, and for the Temporal UI with no host."""
        state, changed = self.state, tuple(self._schedule.changed.values())
        self._schedule.changed.clear()
        summary = Summary(
            graph=name_of(state.plan.graph),
            backend=state.config.backend.name if state.config else None,
            result=result,
            spent=state.spent,
        )
        progress = self._whole_progress() if whole else self._progress(changed)
        workflow.upsert_memo({"progress": progress, "summary": summary})
        workflow.set_current_details(ui.details(state))

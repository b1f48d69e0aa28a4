"""A backlog: one budget, a `GraphRun` for each item, and a merge queue.

Every decision is a pure function in `core/backlog`. This file waits for runs, merges and checks,
and gives their answers to those functions one at a time.
"""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from retinue.activities import (
    CHANGE_BATCH,
    FINISH_BATCH,
    LOAD_ITEMS,
    MOVE_PATCHES,
    PREPARE_BATCH,
    STORE_ITEMS,
)
from retinue.core.backlog.merge_queue import CheckStep, MergeQueue, MergeStep
from retinue.core.backlog.schedule import Schedule
from retinue.core.backlog.stages import Stages
from retinue.core.graph.rules import without_agents
from retinue.core.payloads.batch import (
    BATCH_WORKFLOW,
    ITEM_WAITS,
    PAGE_ITEMS,
    BatchProgress,
    BatchState,
    ChangeBatchInput,
    FinishBatchInput,
    ItemResult,
    ItemState,
    ItemWaits,
    LoadItemsInput,
    MovePatchesInput,
    StoreItemsInput,
)
from retinue.core.payloads.batch_changes import (
    CHANGE_SIGNAL,
    Change,
    ChangeRecord,
    Rebase,
    starts_agents,
)
from retinue.core.payloads.status import Summary, name_of
from retinue.core.payloads.tools import argument_errors
from retinue.core.payloads.waiting import Event
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.failure import Failure
from retinue.core.records.text import json_size
from retinue.workflows.batch.base import check_base, installed_base
from retinue.workflows.batch.grading import Grader
from retinue.workflows.batch.items import ItemRunner
from retinue.workflows.batch.trees import ChildIds, Trees
from retinue.workflows.common import result_label, ui
from retinue.workflows.common.activity_runner import (
    ActivityRunner,
    recorded_version,
    require_replayable,
)
from retinue.workflows.common.cancellation import Stopped, StopScope, wait_until
from retinue.workflows.common.continuation import Continuation
from retinue.workflows.common.failures import failing_the_run, reason_of
from retinue.workflows.common.notifications import notify
from retinue.workflows.run.start import configure

_CHANGE = TypeAdapter[Change](Change)
_CHANGE_BYTES = 300_000  # it goes in one payload with the state
_KEPT_CHANGES = 100


@dataclass(frozen=True)
class _Step:
    """The merge or check that is under way. Its result is a function that records its answer."""

    task: asyncio.Task[Callable[[], None]]
    scope: StopScope


@workflow.defn(name=BATCH_WORKFLOW, sandboxed=False)
class GraphBatch:
    """Runs a graph once for each item, and merges what passes.

    Its input is a `BatchInput`, or `{"continues": RUN_ID}` to go on from an ended execution.
    """

    updates, heard_from_agent = 0, False  # for `Continuation`
    _stages: Stages

    def __init__(self) -> None:
        self.runner = ActivityRunner(StopScope())
        self._continuation = Continuation(self, memo=self._next_memo)
        self._child_ids = ChildIds()
        self._asked: list[object] = []  # changes
        self._waits: list[ItemWaits] = []
        self._starting: dict[int, asyncio.Task[ItemResult | None]] = {}  # by item
        self._running: dict[int, asyncio.Task[ItemResult]] = {}
        self._step: _Step | None = None
        self._cannot_work: str | None = None  # why
        self._cannot_run_agents: str | None = None

    @property
    def state(self) -> BatchState:
        return self._stages.state

    @workflow.signal(name=CHANGE_SIGNAL)
    def change(self, change: Any = None) -> None:
        self._asked.append(change)

    @workflow.signal(name=ITEM_WAITS)
    def item_waits(self, said: ItemWaits) -> None:
        self._waits.append(said)

    @workflow.run
    async def run(self, *inputs: Any) -> BatchOutcome:
        outcome = await self.runner.scope.shield(self._run(inputs))
        if outcome is None:
            raise asyncio.CancelledError
        return outcome

    async def _run(self, inputs: tuple[Any, ...]) -> BatchOutcome | None:
        """None if the batch was cancelled."""
        require_replayable(recorded_version(unmarked=2), oldest=3)
        if workflow.info().continued_run_id and len(inputs) == 2:
            require_replayable(inputs[1].get("version", 2), oldest=3)
            self._take(BatchState.model_validate(inputs[1]))
        else:
            try:
                with suppress(Stopped):
                    await self._begin(inputs)
            except ApplicationError:
                await self._notify("ended", "could not start")
                raise
        if not hasattr(self, "_stages"):
            return None
        while True:
            await self._work()
            outcome = None
            if not self.runner.scope.reasons:
                args = FinishBatchInput(progress=self._progress(whole=True))
                outcome = await self.runner.run(FINISH_BATCH, args, "sum up")
                await self._notify_of_end()
            if not self._asked:  # or it would be lost
                break
        self._publish(result=ui.tally(self.state) if outcome else "cancelled")
        await result_label.of_batch(self.state, outcome)
        return outcome

    # Beginning

    async def _begin(self, inputs: tuple[Any, ...]) -> None:
        given = inputs[0] if len(inputs) == 1 else None
        with failing_the_run():
            text = json.dumps(given, default=repr)
            self._take(await self.runner.run(PREPARE_BATCH, text, "validate the batch"))
        self._publish(whole=True)
        is_first = not (isinstance(given, dict) and "continues" in given)
        try:
            await self._prepare(is_first=is_first)
        except FailureError as error:
            if is_first:
                raise
            self._cannot_work = reason_of(error)  # it ends as it was, and says why to each change
        self._publish(whole=True)

    async def _prepare(self, *, is_first: bool) -> None:
        """A later execution can merge and check with no model key, and no result on the base."""
        state, graph = self.state, self.state.plan.graph

        @contextmanager
        def needed_by_agents() -> Iterator[None]:
            try:
                yield
            except FailureError as error:
                if is_first:
                    raise
                self._cannot_run_agents = reason_of(error)

        with needed_by_agents():
            state.config = await configure(self.runner, graph, state.version)
        if state.config is None:
            only_the_check = without_agents(graph, graph.deliverable.check)
            state.config = await configure(self.runner, only_the_check, state.version)
        self._take(state)
        if state.plan.is_eval:  # each case has a base of its own
            return
        state.base = await installed_base(state, self._inner_runner())
        self._publish(whole=True)
        with needed_by_agents():
            state.base_result = state.base_result or await check_base(
                state, state.base, self.runner
            )

    def _take(self, state: BatchState) -> None:
        if state.config:
            self.runner.configure(state.config.terms)
        self.runner.scope.history_limits = None  # it continues as new, and never stops for that
        self._stages, self._child_ids.started = Stages(state), state.checks_started
        self._schedule, self._queue = Schedule(self._stages), MergeQueue(self._stages)
        trees = Trees(self._stages, self.runner, self._child_ids)
        self._items = ItemRunner(self._stages, self.runner, trees)

    def _inner_runner(self) -> ActivityRunner:
        """One whose work can be stopped without stopping the batch."""
        runner = ActivityRunner(StopScope(self.runner.scope))
        runner.deployment = self.runner.deployment
        return runner

    # Working

    async def _work(self) -> None:
        """Until nothing runs and nothing can start, or the workflow continues as new."""
        for index in self.state.reserved:
            self._watch(index)
        while True:
            await self._record_answers()
            while self._asked and not self._starting:
                await self._apply(self._asked.pop(0))
            await self._continuation.checkpoint(save=self._store_finished)
            works = not (self.runner.scope.reasons or self._cannot_work or self._asked)
            if works:
                with suppress(Stopped):
                    await self._start_what_can()
            if self._stages.changed:
                self._publish()
            if not await self._wait(works=works):
                return

    async def _start_what_can(self) -> None:
        """A run outlives an execution. A merge does not, so none starts once it is time to end."""
        state, is_ending = self.state, self._continuation.is_time() and not self.is_idle()
        await self._load_and_move()
        while not is_ending or self._step:
            # Without merging, an item finds those that it comes after in the pages. Storing takes
            # time, so it comes first: a delay that ended meanwhile would wake nothing.
            if len(state.finished) >= PAGE_ITEMS or (state.plan.after and not state.plan.merge):
                await self._store_finished()
            if not self._step:
                await self._start_step()
            queued = len(state.queue), state.stages.count("queued")
            while started := self._schedule.next_run(workflow.time()):
                self._starting[started[0].index] = asyncio.create_task(
                    self._items.start(started[0])
                )
            # An item that could not start may have left its place, or taken its earlier result.
            if (len(state.queue), state.stages.count("queued")) == queued:
                return

    def _wake_at(self) -> float | None:
        now = workflow.time()
        times = (self._schedule.wake_at(now), None if self._step else self._queue.wake_at(now))
        return min(filter(None, times), default=None)

    async def _wait(self, *, works: bool) -> bool:
        """False if there is nothing to wait for."""
        scope = self.runner.scope
        works = works and not scope.reasons
        until, was_stopped = self._wake_at() if works else None, bool(scope.reasons)
        if self.is_idle() and not (until or self._running):
            return works and bool(self.state.unloaded or self._on_an_earlier_base())
        timer = (
            asyncio.create_task(workflow.sleep(until - workflow.time() + 0.01)) if until else None
        )
        await wait_until(
            lambda: (
                self._has_news() or (timer and timer.done()) or bool(scope.reasons) != was_stopped
            )
        )
        if timer:
            timer.cancel()
        return True

    def _has_news(self) -> bool:
        tasks: list[asyncio.Task[Any]] = [*self._starting.values(), *self._running.values()]
        tasks += [self._step.task] if self._step else []
        can_change = bool(self._asked) and not self._starting
        return can_change or self._has_waits() or any(task.done() for task in tasks)

    def _has_waits(self) -> bool:
        """A run can say that it waits before its start is recorded here."""
        return bool(self._waits) and not self._starting

    async def _record_answers(self) -> None:
        now, stopping, asking = workflow.time(), bool(self.runner.scope.reasons), []
        for tasks in (self._starting, self._running):
            for index in [index for index, task in tasks.items() if task.done()]:
                if result := tasks.pop(index).result():
                    item = self.state.active[index]
                    self._schedule.run_ended(item, result, now, stopping=stopping)
                    asking += [item.id] if item.stage == "needs-input" else []
                else:
                    self._watch(index)
        while self._has_waits():
            self._schedule.run_waits(self._waits.pop(0))
        had_verdicts = self.state.waiting is None
        if self._step and self._step.task.done():
            step, self._step = self._step, None
            with suppress(Stopped):
                record = step.task.result()
                if not step.scope.reasons:
                    record()
        for name in asking:
            await self._notify("needs-person", f"has a question about the item {name}")
        if had_verdicts and self.state.waiting:
            await self._notify("waits", "cannot check its merges, and keeps trying", once=True)

    def _watch(self, index: int) -> None:
        if index not in self._running:
            self._running[index] = asyncio.create_task(self._items.result(self.state.active[index]))

    async def _start_step(self) -> None:
        work: Coroutine[Any, Any, Callable[[], None]]
        trees = Trees(self._stages, self._inner_runner(), self._child_ids)
        if step := self._queue.next_step(workflow.time()):
            work = self._answer(trees, step)
        elif self.state.to_check_alone:
            await self._store_finished()
            work = self._check_alone(trees, self.state.to_check_alone[0])
        elif self.state.to_grade:
            await self._store_finished()
            work = self._grade(trees, self.state.to_grade[0])
        else:
            return
        self._step = _Step(asyncio.create_task(work), trees.runner.scope)

    async def _answer(self, trees: Trees, step: MergeStep | CheckStep) -> Callable[[], None]:
        if isinstance(step, MergeStep):
            merged = await trees.merge(step.onto, step.items)
            return partial(self._queue.merged, step, merged, workflow.time())
        began, checked = workflow.time(), await trees.check(step)
        return partial(self._queue.checked, step, checked, workflow.time(), workflow.time() - began)

    async def _check_alone(self, trees: Trees, index: int) -> Callable[[], None]:
        return partial(self._queue.checked_alone, await trees.check_alone(index))

    async def _grade(self, trees: Trees, index: int) -> Callable[[], None]:
        item = await Grader(trees, self._inner_runner()).graded(index)
        return partial(self._schedule.graded, item)

    def _on_an_earlier_base(self) -> list[ItemState]:
        state = self.state
        return [it for it in state.active.values() if it.base and it.index not in state.reserved]

    async def _load_and_move(self) -> None:
        """After a change, items come back from their pages, and follow the batch to a new base."""
        state = self.state
        is_idle = not (self._starting or self._running or self._step)
        if state.unloaded and (len(state.active) <= PAGE_ITEMS or is_idle):
            args = LoadItemsInput(
                pages=tuple(state.pages), indexes=tuple(state.unloaded[:PAGE_ITEMS])
            )
            loaded = await self.runner.run(LOAD_ITEMS, args, "load the items")
            state.active |= {item.index: item for item in loaded}
            del state.unloaded[:PAGE_ITEMS]
        while behind := self._on_an_earlier_base():
            items = [item for item in behind if item.base == behind[0].base]
            assert items[0].base is not None
            assert state.base is not None
            patches = tuple(patch for item in items for patch in (item.merge_base, item.patch))
            moving = MovePatchesInput(old=items[0].base, new=state.base, patches=patches)
            try:
                moved = await self.runner.run(MOVE_PATCHES, moving, "move patches to the new base")
            except FailureError as error:
                for item in items:
                    self._stages.finish(
                        item, "skipped", Failure(kind="error", message=reason_of(error))
                    )
                continue
            for item, start, patch in zip(items, moved[::2], moved[1::2], strict=True):
                item.base, item.merge_base, item.patch = None, start, patch
                self._stages.set(item, item.stage)

    # Changes

    async def _apply(self, sent: object) -> None:
        """Apply a change, and record it for its sender and for the journal."""
        change, refused = None, True
        try:
            change = _CHANGE.validate_python(sent)
            if why := self._cannot_work or (starts_agents(change) and self._cannot_run_agents):
                note = f"the batch cannot go on: {why}"
            elif json_size(json.dumps(sent)) > _CHANGE_BYTES:
                note = f"a change has at most {_CHANGE_BYTES:,} bytes; add fewer items at a time"
            else:
                note, refused = await self._change(change), False
        except ValidationError as error:
            note = f"this is not a change: {argument_errors(error)}"
        except FailureError as error:
            note = reason_of(error)
        except Stopped:
            note = "the batch was cancelled first"
        record = ChangeRecord.of(change, workflow.now(), note, refused=refused)
        self.state.changes = [*self.state.changes, record][-_KEPT_CHANGES:]
        workflow.upsert_memo({"changes": self.state.changes[-10:]})  # for any client
        self._publish(whole=True)

    async def _change(self, change: Change) -> str:
        state, base, base_result = self.state, None, self.state.base_result
        args = ChangeBatchInput(state=state, change=change)
        changed = await self.runner.run(CHANGE_BATCH, args, change.kind)
        if isinstance(change, Rebase) and changed.state:
            assert state.base is not None
            assert state.plan.graph.workspace is not None
            ref = change.onto or state.base.branch or state.plan.graph.workspace.ref
            base = await installed_base(state, self._inner_runner(), ref)
            args = ChangeBatchInput(state=state, change=change, base=base)
            if (changed := await self.runner.run(CHANGE_BATCH, args, change.kind)).state:
                base_result = await check_base(state, base, self.runner)
        if changed.state:
            if self._step:  # its answer may no longer be about the batch's tree
                self._step.scope.stop("finished", "the batch has changed")
            changed.state.base_result, self._stages.state = base_result, changed.state
            self._stages.changed.clear()
        return changed.note

    # Continuing as new

    def is_idle(self) -> bool:
        return not (self._step or self._starting or self._asked or self._waits)

    async def detach(self, give_up: Callable[[], bool]) -> None:
        """An item's run outlives an execution as it is."""

    def next_input(self) -> list[Any]:
        self.state.checks_started = self._child_ids.started
        return [None, self.state]

    def _next_memo(self) -> dict[str, Any]:
        """Readers find the whole batch in the next execution's first memo."""
        return {**workflow.memo(), "progress": self._progress(whole=True)}

    async def _store_finished(self) -> None:
        """Move finished items from the state to the blob store."""
        state = self.state
        while page := tuple(state.finished[:PAGE_ITEMS]):
            args = StoreItemsInput(items=page)
            state.pages.append(await self.runner.run(STORE_ITEMS, args, "store results"))
            del state.finished[: len(page)]

    # Telling people

    def _progress(self, *, whole: bool) -> BatchProgress:
        state, plan = self.state, self.state.plan
        items = (
            (*state.finished, *state.active.values()) if whole else self._stages.changed.values()
        )
        return BatchProgress(
            backlog=plan.backlog,
            caps=plan.caps,
            merge=plan.merge,
            items=tuple(items),
            landed_tree=state.landed_tree,
            spent=state.spent,
            no_more_runs=state.no_more_runs,
            version=state.version,
            first=plan.first,
            parallel=plan.parallel,
            retries=plan.retries,
            checks_started=self._child_ids.started,
            waiting=state.waiting and state.waiting.shortened(),
            warnings=(*plan.warnings, *list(state.failing.values())[:10]),
            whole=whole,
            pages=tuple(state.pages) if whole else (),
            base=state.base if whole else None,
            base_result=state.base_result if whole else None,
            changes=tuple(state.changes) if whole else (),
        )

    def _publish(self, *, whole: bool = False, result: str | None = None) -> None:
        """Record the items that changed, for `show`, and for the Temporal UI with no host."""
        state = self.state
        summary = Summary(
            graph=name_of(state.plan.graph),
            backend=state.config.backend.name if state.config else None,
            result=result,
            spent=state.spent,
        )
        workflow.upsert_memo({"progress": self._progress(whole=whole), "summary": summary})
        self._stages.changed.clear()
        workflow.set_current_details(f"**Batch**: {ui.counts(state)}")

    async def _notify_of_end(self) -> None:
        tally = ui.tally(self.state)
        if self.state.no_more_runs:
            what = f"has spent its budget, with {tally}. Resume it with a higher cap"
            await self._notify("waits-for-budget", what)
        else:
            await self._notify("ended", f"has ended: {ui.counts(self.state)}")

    async def _notify(self, event: Event, what: str, *, once: bool = False) -> None:
        name = workflow.info().workflow_id
        text = f"The batch {name} {what}. For more: retinue show {name}"
        await notify(self.runner, event, text, once=text if once else "")

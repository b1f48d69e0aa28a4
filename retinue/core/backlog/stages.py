"""Moving an item from one stage to the next. The schedule and the merge queue share this."""

from collections.abc import Container

from retinue.core.payloads.batch import BatchPlan, BatchState, ItemState, SentBack, Stage, Work
from retinue.core.records.batch import ItemStatus
from retinue.core.records.failure import Failure
from retinue.core.records.text import cut

DONE = ("landed", "passed")
_LONGEST_DELAY = 60  # seconds
_LONGEST_TRY = 600  # seconds that one counts for, since the batch may have had no host meanwhile
_SENT_BACK_KEPT = 10


class Stages:
    """Changes a `BatchState`. `changed` collects the items that it touched, for the journal."""

    def __init__(self, state: BatchState) -> None:
        self.state = state
        self.changed: dict[int, ItemState] = {}

    @property
    def plan(self) -> BatchPlan:
        return self.state.plan

    def set(self, item: ItemState, stage: Stage) -> None:
        item.stage = self.state.stages[item.index] = stage
        self.state.active[item.index] = self.changed[item.index] = item

    def finish(self, item: ItemState, status: ItemStatus, failure: Failure | None = None) -> None:
        """An item whose run is still open stays active, until that run is charged.

        A retry that ends with no result does not finish an item that had passed before it.
        """
        if status in ("failed", "skipped") and not item.has_passed and item.before_retry:
            item.failed_retry = self.work_of(item, failure and _short(failure))
            self.take_work(item, item.before_retry)
            if not item.keeps_place:
                self.leave_queue(item)
            self.accept(item)
            return
        if status != "needs-input" and (status != "skipped" or not item.has_passed):
            item.before_retry = None
        self.leave_queue(item)
        item.failure, item.conflicts = failure and _short(failure), ()
        item.delays, item.not_before = 0, 0
        self.set(item, status)
        if failure and failure.kind == "duplicate":
            self.state.stages[item.index] = "duplicate"
        if item.index in self.plan.with_tests and item.needs_grade:
            self.state.to_grade.append(item.index)
        if item.index not in self.state.reserved:
            self.state.finished.append(self.state.active.pop(item.index))

    def accept(self, item: ItemState) -> None:
        """Its patch has passed its run's checks."""
        if self.plan.merge:
            self.enqueue(item)
        else:
            item.position = self.state.landed_count
            self.state.landed_count += 1
            self.finish(item, "passed")

    def work_of(self, item: ItemState, failure: Failure | None = None) -> Work:
        return Work(
            run_id=item.run_ids[-1],
            base=item.base or self.state.base,
            merge_base=item.merge_base,
            patch=item.patch,
            sent_back=item.sent_back,
            output=item.output,
            checks=item.checks,
            waived=item.waived,
            failure=failure,
        )

    def take_work(self, item: ItemState, work: Work) -> None:
        """The item is as it was after that run. The batch may have been rebased since."""
        item.run_ids = (*(it for it in item.run_ids if it != work.run_id), work.run_id)
        item.base = None if work.base == self.state.base else work.base
        item.merge_base, item.patch, item.sent_back = work.merge_base, work.patch, work.sent_back
        item.output, item.checks, item.waived = work.output, work.checks, work.waived
        item.failure, item.has_passed = work.failure, work.failure is None
        item.before_retry = item.own_report = item.resolves = item.shortage = None
        item.unread_conflicts = ()
        item.conflicts, item.returns, item.delays, item.not_before = (), 0, 0, 0

    def enqueue(self, item: ItemState) -> None:
        if not item.keeps_place:
            self.state.queue.append(item.index)
        item.failure = None
        self.set(item, "queued")

    def leave_queue(self, item: ItemState) -> None:
        item.keeps_place = False
        if item.index in self.state.queue:
            self.state.queue.remove(item.index)

    def send_back(
        self, item: ItemState, failure: Failure | None, request: str = "", *, at_merge: bool = False
    ) -> None:
        """Its author goes on from its patch and its conversation."""
        item.failure = failure and _short(failure)
        run_id = item.run_ids[-1] if item.run_ids else None
        latest = SentBack(run_id=run_id, failure=item.failure, at_merge=at_merge, request=request)
        times = [*item.sent_back, latest]
        # A person's words are part of the task, so they are never left out.
        older = (each for each in times[:-_SENT_BACK_KEPT] if each.request)
        item.sent_back = (*older, *times[-_SENT_BACK_KEPT:])
        item.has_passed, item.output, item.own_report = False, None, None
        item.delays, item.not_before = 0, 0
        if not item.keeps_place:
            item.position = None
            self.leave_queue(item)
        self.set(item, "waiting")

    def delay(
        self, item: ItemState, stage: Stage, failure: Failure, now: float, patience: float
    ) -> None:
        """Try again later, after no verdict. After `patience` seconds it is skipped, and kept."""
        if not item.delays:
            item.delayed_since = now
        else:
            item.delayed_since += max(now - item.not_before - _LONGEST_TRY, 0)
        if now - item.delayed_since >= patience:
            self.finish(item, "skipped", failure.after("there was no verdict on it: "))
            return
        item.failure, item.not_before = _short(failure), now + min(2**item.delays, _LONGEST_DELAY)
        item.delays += 1
        self.set(item, stage)

    def dependencies_are_in(self, index: int, also: Container[int] = ()) -> bool:
        stages, after = self.state.stages, self.plan.after.get(index, ())
        return all(stages[it] in (*DONE, "duplicate") or it in also for it in after)

    def landed_checks(self) -> frozenset[int]:
        pairs = zip(self.state.stages, self.plan.checks_of, strict=True)
        return frozenset(check for stage, checks in pairs if stage in DONE for check in checks)

    def runs_at_work(self) -> int:
        """The open runs, without those that wait for a person."""
        return sum(not waits_for_person(self.state.active[index]) for index in self.state.reserved)


def waits_for_person(item: ItemState) -> bool:
    return item.waits_for is not None and item.waits_for.kind != "credit"


def _short(failure: Failure) -> Failure:
    """Hundreds of these may be in the state, which must fit in one payload."""
    return failure.model_copy(
        update={"message": cut(failure.message, 4_000), "output": cut(failure.output, 2_000)}
    )

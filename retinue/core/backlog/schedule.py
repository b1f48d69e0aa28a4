"""Which item of a batch starts next, and what becomes of it when its run ends."""

from collections.abc import Iterator

from retinue.core.backlog import shares
from retinue.core.backlog.stages import Stages, waits_for_person
from retinue.core.budget.account import Amounts
from retinue.core.graph.errors import quoted
from retinue.core.payloads.batch import ItemResult, ItemState, ItemWaits
from retinue.core.records.failure import Failure

# Unfinished items are in the workflow's state, which must fit in one payload.
_MOST_WAITING = 100  # for the merge queue, or to go back to their authors
_MOST_OPEN = 256
_PATIENCE = 3600  # seconds for which a run that cannot prepare its workspace is started again
# An agent can destroy its own sandbox, so new ones are not given without end.
RETRIES_AFTER_LOSS = 2

CANCELLED = Failure(kind="cancelled", message="the batch was cancelled")


class Schedule:
    """Items that have started come before new ones, for slots and for budget."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages

    def next_run(self, now: float) -> tuple[ItemState, Amounts] | None:
        """Take the item that can start now, and reserve its share of the budget."""
        stages, state = self._stages, self._stages.state
        delayed = sum(it.stage == "waiting" and it.not_before > now for it in state.active.values())
        if stages.runs_at_work() + delayed >= state.plan.parallel:
            return None
        if len(state.reserved) >= _MOST_OPEN:
            return None
        for item in self._ready(now):
            if any(amount <= 0 for amount in shares.ceiling_left(state, item).values()):
                earlier = item.failure or Failure(kind="budget", message="it had not passed")
                stages.finish(item, "failed", earlier.after("its own budget is spent, and "))
                continue
            # An item in the queue may yet come back to its author, and then needs budget first.
            may_wait = bool(state.reserved) or (not item.run_ids and self._queue_can_move())
            if not may_wait and (channel := shares.used_up(state, item)):
                state.no_more_runs = shares.spent_in_words(state, channel)
                if item.index not in state.active:
                    return None
                stages.finish(item, "skipped", Failure(kind="budget", message=state.no_more_runs))
                continue
            if (share := shares.share_for(state, item, may_wait=may_wait)) is None:
                return None
            state.reserved[item.index] = share
            item.outdated, item.execution = False, ""
            if item.broken:  # it cannot pass the check of an item that is gone, or one that fails
                due = stages.landed_checks().difference(state.failing)
                item.broken = tuple(check for check in item.broken if check in due)
            stages.set(item, "running")
            return item, share
        return None

    def run_waits(self, said: ItemWaits) -> None:
        state = self._stages.state
        for item in (state.active[index] for index in state.reserved):
            if item.stage == "running" and item.run_ids[-1:] == (said.run_id,):
                item.waits_for = said.wait
                self._stages.set(item, "running")
                if waits_for_person(item):
                    item.position = None
                    self._stages.leave_queue(item)

    def run_ended(
        self, item: ItemState, result: ItemResult, now: float, *, stopping: bool = False
    ) -> None:
        """Charge a run. `stopping` means that the batch has been cancelled, or has ended."""
        stages, state, failure = self._stages, self._stages.state, result.failure
        share = state.reserved.pop(item.index)
        shortage = shares.shortage(state, item, share, result.spent) if result.ran_short else None
        item.spent += result.spent
        state.spent += result.spent
        item.patch, item.waits_for, item.shortage = result.patch, None, None
        if result.spent.tokens.total or failure is None:
            item.unread_conflicts = ()
        if not result.no_verdict:
            item.delays = 0
        was_tried = item.spent.iterations or (failure and failure.kind == "check")
        if item.stage == "dropped":
            stages.finish(item, "dropped", item.failure)
        elif failure is None:
            self._passed(item, result, now)
        elif failure.kind == "needs-input":
            stages.finish(item, "needs-input", failure)
        elif stopping and (failure.kind == "cancelled" or result.ran_short or result.no_verdict):
            stages.finish(item, "skipped", CANCELLED)
        elif shortage:
            item.shortage = shortage
            item.failure = Failure(kind="budget", message="it waits for budget; its work is kept")
            stages.set(item, "waiting")
        elif failure.kind == "sandbox-lost" and item.delays < RETRIES_AFTER_LOSS:
            stages.delay(item, "waiting", failure, now, _PATIENCE)
        elif failure.kind == "sandbox-lost":
            stages.finish(item, "failed", failure)
        elif state.plan.is_eval and (not was_tried or failure.kind == "model-access"):
            stages.finish(item, "skipped", failure)  # which says nothing about the agents
        elif (
            result.no_verdict
            and not state.plan.is_eval
            and (state.base_result or state.spent.tokens.total)
        ):
            stages.delay(item, "waiting", failure, now, _PATIENCE)  # setup has worked before
        elif item.outdated and failure.kind != "cancelled":
            why = "an item that it had started from was taken out, and "
            stages.send_back(item, failure.after(why))
        elif result.already_in and state.plan.merge:
            message = (
                "it is probably a duplicate: it changed nothing, its checks pass as the tree is, "
                f"and its agent looked at {quoted(result.already_in)}, which a landed item changed"
            )
            stages.finish(item, "skipped", Failure(kind="duplicate", message=message))
        else:
            stages.finish(item, "failed", failure)

    def graded(self, item: ItemState) -> None:
        self._stages.state.to_grade.remove(item.index)
        self._stages.state.finished.append(item)
        self._stages.changed[item.index] = item

    def wake_at(self, now: float) -> float | None:
        """When the next item that is delayed may start, or be merged."""
        times = (item.not_before for item in self._stages.state.active.values())
        return min((time for time in times if time > now), default=None)

    def _passed(self, item: ItemState, result: ItemResult, now: float) -> None:
        state = self._stages.state
        item.has_passed, item.queued_at, item.resolves = True, now, None
        item.output, item.checks = result.output, result.checks
        item.waived, item.own_report = result.waived, result.report
        if not item.sent_back:
            state.spent_to_pass += item.spent
            state.passed_count += 1
        self._stages.accept(item)

    def _ready(self, now: float) -> Iterator[ItemState]:
        stages, state = self._stages, self._stages.state
        line = [index for index in state.queue if stages.dependencies_are_in(index)]
        if any(
            index not in state.active or state.active[index].position is not None for index in line
        ):
            # Items that had landed are merged again, so the tree is not one to start from yet.
            first = state.active.get(line[0])
            if first and first.stage == "waiting" and self._can_start(first, now):
                yield first
            return
        for item in list(state.active.values()):
            can_start = item.stage == "waiting" and self._can_start(item, now)
            if can_start and not self._would_conflict_again(item):
                yield item
        behind = (it for it in state.active if it not in state.reserved)
        index, count = -1, sum(map(stages.dependencies_are_in, behind))
        while count < _MOST_WAITING and not (state.no_more_runs or state.unloaded):
            try:
                index = state.stages.index("waiting", index + 1)
            except ValueError:
                return
            if index not in state.active and stages.dependencies_are_in(index):
                yield ItemState(index=index)

    def _can_start(self, item: ItemState, now: float) -> bool:
        is_due = item.not_before <= now and item.base is None
        return is_due and self._stages.dependencies_are_in(item.index)

    def _would_conflict_again(self, item: ItemState) -> bool:
        """Whether another item is resolving a conflict in one of the same files."""
        return bool(item.conflicts) and any(
            other.stage != "waiting"
            and not set(other.conflicts).isdisjoint(item.conflicts)
            and not waits_for_person(other)
            and self._stages.dependencies_are_in(other.index)
            for other in self._stages.state.active.values()
        )

    def _queue_can_move(self) -> bool:
        stages, state = self._stages, self._stages.state
        return any(
            state.stages[index] != "waiting" and stages.dependencies_are_in(index)
            for index in state.queue
        )

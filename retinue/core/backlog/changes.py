"""What a retry, a drop, a rebase or a higher cap does to a batch's state."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

from retinue.core.backlog.merge_queue import MergeQueue
from retinue.core.backlog.plan import caps_in
from retinue.core.backlog.stages import DONE, Stages
from retinue.core.budget.account import KEYS, amount_of, in_words
from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest, quoted
from retinue.core.payloads.batch import UNFINISHED, BatchPlan, BatchState, ItemState
from retinue.core.payloads.batch_changes import Drop, Resume, Retry
from retinue.core.payloads.workspace import Base
from retinue.core.records.failure import Failure
from retinue.core.records.text import one_line


class NothingToDo(Exception):
    """The batch is already as a change asks. The message says so."""


class Changes:
    """Each method returns what to tell the person, or raises `BadInput` and changes nothing.

    A change can reach any item, so it needs all of them. `state` has no pages here.
    """

    def __init__(self, state: BatchState, items: list[ItemState]) -> None:
        self._state, self._items = state, items
        self._stages = Stages(state)
        self._queue = MergeQueue(self._stages)

    def retry(self, change: Retry) -> str:
        self._refuse_in_eval("counts only first results; `retinue resume` runs the rest")
        text = change.text.strip()
        if change.item is None:
            lost = [
                it for it in self._items if self._state.stages[it.index] in ("failed", "skipped")
            ]
            if not lost:
                raise NothingToDo("no item has failed or was skipped, so nothing is tried again")
            for item in _in_landing_order(lost):
                self._try_again(item, text)
            return f"trying again: {_names(lost)}"
        item = self._find(change.item)
        name = quoted(item.id)
        is_new = text not in ("", *item.requests[-1:]) or (item.has_passed and item.failed_retry)
        if item.stage in (*UNFINISHED, *DONE) and not is_new:
            said = "has that request already" if text else "needs a request to be tried again"
            raise NothingToDo(f"{name} is {item.stage}, and {said}")
        if item.index in self._state.reserved:
            raise BadInput(
                f"{name} has a run open; wait for it to end, or send it a message with "
                "`retinue steer`"
            )
        if item.has_passed and (text or item.failed_retry):
            self._require_budget_for(item)
        return self.redo(item, text)

    def redo(self, item: ItemState, text: str) -> str:
        """Take an item that has no run open out of the tree, and try it again in its place."""
        others = self._withdraw([item])
        item.keeps_place = item.position is not None and item.index in self._state.queue
        self._try_again(item, text)
        what = "is merged again" if item.has_passed else "goes back to its author"
        return f"{quoted(item.id)} {what}{_checked_again(others)}"

    def drop(self, change: Drop) -> str:
        item = self._find(change.item)
        if item.stage == "dropped":
            raise NothingToDo(f"{quoted(item.id)} is already dropped")
        gone = {item.index: Failure(kind="dropped", message="it was dropped")}
        after = self._state.plan.after
        for index in TopologicalSorter(after).static_order():
            lost = [self._items[other].id for other in after.get(index, ()) if other in gone]
            if lost and self._items[index].stage != "dropped":
                message = f"it comes after {quoted(lost[0])}, which was dropped"
                gone[index] = Failure(kind="dropped", message=message)
        dropped = [self._items[index] for index in gone]
        if any(each.stage == "landed" for each in dropped):
            for each in self._duplicates():
                if not each.has_passed:  # it made no change of its own, and may need to now
                    self._go_on(each)
        others = self._withdraw(dropped)
        for each in dropped:
            each.position = each.failed_retry = None
            self._stages.finish(each, "dropped", gone[each.index])
        too = f", and what comes after it: {_names(dropped[1:])}" if dropped[1:] else ""
        return f"dropped {quoted(item.id)}{too}{_checked_again(others)}"

    def add(self, plan: BatchPlan, ids: list[str]) -> str:
        """`plan` has the new items at its end."""
        self._refuse_in_eval("takes no more items; start another")
        added = [ItemState(index=len(self._items) + n, id=name) for n, name in enumerate(ids)]
        self._items += added
        self._state.plan = plan
        self._state.stages += ["waiting"] * len(added)
        return f"added {_names(added)}"

    def rebase(self, base: Base) -> str:
        state = self._state
        assert state.base is not None
        if base.commit == state.base.commit:
            raise NothingToDo(f"the batch is already on {(base.commit or '')[:12]}")
        others = self._withdraw([item for item in self._items if item.stage == "landed"])
        self._queue.dissolve()
        for item in self._items:
            if item.run_ids:
                item.base, item.outdated = item.base or state.base, True
                item.own_report = item.resolves = None
        state.base, state.failing = base, {}
        return f"moved to {(base.commit or '')[:12]}{_checked_again(len(state.queue) or others)}"

    def resume(self, change: Resume) -> str:
        state, caps = self._state, caps_in(change.budget)
        for channel, cap in caps.items():
            used = amount_of(state.spent, channel)
            if cap <= used and cap != state.plan.caps.get(channel):
                raise BadInput(
                    f"the batch has spent {in_words(channel, used)} already; its cap "
                    f"({KEYS[channel]}) counts from its start, so give a higher one"
                )
            most = used + sum(share.get(channel, 0) for share in state.reserved.values())
            if cap < most and cap != state.plan.caps.get(channel):
                raise BadInput(
                    f"with its open runs the batch may spend {in_words(channel, most)}; give at "
                    f"least that as its cap ({KEYS[channel]}), or cancel it first"
                )
        runs_agents = caps or change.everything or state.plan.is_eval
        skipped = [
            item
            for item in self._items
            if state.stages[item.index] == "skipped"
            and (runs_agents or item.has_passed or item.before_retry)
        ]
        has_work = skipped or state.to_grade or change.everything
        if not has_work and state.plan.caps | caps == state.plan.caps:
            raise NothingToDo("no item is left to go on with")
        state.plan = state.plan.model_copy(update={"caps": state.plan.caps | caps})
        for item in _in_landing_order(skipped):
            if runs_agents or item.has_passed:
                self._go_on(item)
            else:  # it was cancelled before its retry began
                self._stages.finish(item, "skipped", item.failure)
        said = [f"the cap is now {in_words(channel, cap)}" for channel, cap in caps.items()]
        return "; ".join([*said, f"going on with {_names(skipped) or 'the batch'}"])

    def check_each(self) -> str:
        if not self._state.plan.merge:
            raise BadInput("this batch merged nothing, so each item's run has its checked tree")
        landed = (item for item in self._items if item.stage == "landed")
        due = [item for item in landed if not item.alone or item.alone.failure]
        if not due:
            raise NothingToDo("each landed item has been checked alone")
        self._state.to_check_alone = [item.index for item in due]
        return f"checking alone: {_names(due)}"

    def _refuse_in_eval(self, why: str) -> None:
        if self._state.plan.is_eval:
            raise BadInput(f"this is an eval, which {why}")

    def _require_budget_for(self, item: ItemState) -> None:
        """Or the rest of the budget would be spent on a run that cannot finish."""
        for channel, cap in self._state.plan.caps.items():
            left = max(cap - amount_of(self._state.spent, channel), 0)
            took = amount_of(item.spent, channel) // max(len(item.run_ids), 1)
            if left < max(took, 1):
                option = "--max-tokens" if channel == "tokens" else "--max-usd"
                raise BadInput(
                    f"the batch has only {in_words(channel, left)} left, and a run of "
                    f"{quoted(item.id)} took {in_words(channel, took)}; raise its cap with {option}"
                )

    def _duplicates(self) -> list[ItemState]:
        return [item for item in self._items if self._state.stages[item.index] == "duplicate"]

    def _find(self, item_id: str) -> ItemState:
        by_id = {item.id: item for item in self._items}
        if item_id not in by_id:
            raise BadInput(f"the batch has no item {quoted(item_id)}.{nearest(item_id, by_id)}")
        return by_id[item_id]

    def _try_again(self, item: ItemState, text: str) -> None:
        was_judged = item.stage in ("failed", "needs-input")
        failed, item.failed_retry, item.returns = item.failed_retry, None, 0
        if item.has_passed and (text or failed) and item.stage != "dropped":
            passed = self._stages.work_of(item)
            if failed:  # its author goes on from there
                self._stages.take_work(item, failed)
                was_judged = True
            item.before_retry = passed
        if text or was_judged:
            item.spent_before_retry = item.spent
            self._stages.send_back(item, item.failure if was_judged else None, text)
        else:
            self._go_on(item)

    def _go_on(self, item: ItemState) -> None:
        if item.has_passed:
            self._stages.accept(item)
        else:
            item.failure = None
            self._stages.set(item, "waiting")

    def _withdraw(self, items: list[ItemState]) -> int:
        """Go back to the last checked tree without these items, and queue the items after it.

        Returns how many other items that queues.
        """
        state = self._state
        if any(item.stage in ("landed", "merged") for item in items):
            self._queue.dissolve()
        places = [it.position for it in items if it.stage == "landed" and it.position is not None]
        if not places:
            return 0
        landed = _in_landing_order(item for item in self._items if item.stage == "landed")
        kept = [item for item in landed if (item.position or 0) < min(places)]
        while kept and not kept[-1].ends_group:
            kept.pop()
        duplicates = [item for item in self._duplicates() if item.has_passed]
        behind, state.queue = state.queue, []
        for item in (*landed[len(kept) :], *duplicates):
            item.tree = item.report = item.alone = None
            item.ends_group, item.returns = False, 0
            self._stages.enqueue(item)
        state.queue += behind
        state.landed_tree, state.landed_count = kept[-1].tree if kept else None, len(kept)
        state.reports, state.last_landed, state.to_check_alone = {}, [], []
        self._queue.keep_reports(kept)
        still_there = {None, *(item.tree for item in kept)}
        for item in (self._items[index] for index in state.reserved):
            item.outdated = item.outdated or item.merge_base not in still_there
        return len(landed) - len(kept) - len(places)


def _in_landing_order(items: Iterable[ItemState]) -> list[ItemState]:
    return sorted(items, key=lambda item: (item.position is None, item.position or 0))


def _names(items: list[ItemState]) -> str:
    more = f" and {len(items) - 20:,} more" if len(items) > 20 else ""
    return one_line(", ".join(quoted(item.id) for item in items[:20]), 2000) + more


def _checked_again(count: int) -> str:
    items = "1 item is" if count == 1 else f"{count:,} items are"
    return f"; {items} merged and checked again" if count else ""

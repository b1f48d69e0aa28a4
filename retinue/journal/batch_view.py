"""A batch at a glance, from the progress that its workflow records."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import cast

from retinue.core.backlog.stages import DONE
from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest, quoted
from retinue.core.payloads.batch import UNFINISHED, Backlog, BatchProgress, Item, ItemState
from retinue.core.records.batch import BatchOutcome, ItemOutcome, ItemStatus
from retinue.core.records.failure import Failure
from retinue.core.records.record import Record


@dataclass(frozen=True)
class ItemView:
    """One item of a batch, with its current state."""

    item: Item
    state: ItemState


class BatchView(Record):
    """`progress.items` has every item that has started, and `progress.pages` is empty."""

    batch_id: str
    backlog: Backlog
    progress: BatchProgress
    # How the workflow closed: completed, cancelled, terminated, timed-out or failed.
    ended: str | None = None

    def items(self) -> list[ItemView]:
        """Every item, in the order given. Once the batch has ended, each has a final status."""
        started = {state.index: state for state in self.progress.items}
        views = {
            item.id: ItemView(item, started.get(index) or ItemState(index=index, id=item.id))
            for index, item in enumerate(self.backlog.items)
        }
        order = TopologicalSorter({name: each.item.after for name, each in views.items()})
        for name in order.static_order():
            views[name] = self._concluded(views[name], views)
        return list(views.values())

    def item(self, item_id: str) -> ItemView:
        items = {each.item.id: each for each in self.items()}
        if item_id not in items:
            raise BadInput(
                f"the batch {quoted(self.batch_id)} has no item {quoted(item_id)}."
                f"{nearest(item_id, items)}"
            )
        return items[item_id]

    def done(self) -> list[ItemView]:
        """The items that landed or passed, each after those that it builds on."""
        states = (state for state in self.progress.items if state.stage in DONE)
        in_order = sorted(states, key=lambda state: state.position or 0)
        return [ItemView(self.backlog.items[state.index], state) for state in in_order]

    def outcome(self) -> BatchOutcome:
        assert self.ended
        items = [
            ItemOutcome(
                id=each.item.id,
                run_id=next(iter(run_ids), None),
                status=cast(ItemStatus, each.state.stage),
                reason=each.state.reason,
                spent=each.state.spent,
                retries=tuple(run_ids[1:]),
                retry_failed=each.state.failed_retry is not None,
            )
            for each in self.items()
            for run_ids in [sorted(each.state.run_ids, key=_attempt)]
        ]
        return BatchOutcome(
            batch_id=self.batch_id,
            patch=self.progress.landed_tree,
            spent_total=self.progress.spent,
            items=tuple(items),
        )

    def _concluded(self, each: ItemView, views: dict[str, ItemView]) -> ItemView:
        """The workflow records nothing for an item that it will never run or merge."""
        state = each.state
        if state.stage not in UNFINISHED or (state.stage == "running" and not self.ended):
            return each
        if lost := [name for name in each.item.after if _will_not_land(views[name].state)]:
            message = f"it comes after {quoted(lost[0])}, which did not land"
            change = {"stage": "blocked", "failure": Failure(kind="blocked", message=message)}
        elif self.ended:
            change = {"stage": "skipped", "failure": self._why_skipped(), "waits_for": None}
        else:
            return each
        return ItemView(each.item, state.model_copy(update=change))

    def _why_skipped(self) -> Failure:
        if self.ended == "completed" and self.progress.no_more_runs:
            return Failure(kind="budget", message=self.progress.no_more_runs)
        was = "was " if self.ended in ("cancelled", "terminated") else ""
        return Failure(kind="cancelled", message=f"the batch {was}{self.ended}")


def _attempt(run_id: str) -> int:
    number = run_id.rpartition("~")[2]
    return int(number) if number.isdecimal() else 1


def _will_not_land(state: ItemState) -> bool:
    is_duplicate = state.failure is not None and state.failure.kind == "duplicate"
    return state.stage not in (*UNFINISHED, *DONE) and not is_duplicate

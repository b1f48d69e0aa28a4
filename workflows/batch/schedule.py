"""What a batch starts, merges and lands next, as pure functions of its state.

An item that passes is merged onto the batch's tree and checked there, with the graph's check and
its own. It lands once that tree also passes the other checks of all the earlier items: their own,
and the graph's with their params. Running those after every merge would take a quadratic number
of checks, so they run each time that the number of merged items has doubled, and at the end.
"""

from collections.abc import Iterable, Iterator

from retinue.core.budget.account import KEYS, Amounts, Channel, amount_of, in_words
from retinue.core.payloads.batch import BatchState, ItemState, Stage
from retinue.core.records.batch import ItemStatus
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.records.text import json_size

_IN_THE_TREE = ("merged", "landed", "passed")
# The merged items are in the workflow's state, which must fit in one payload.
_MERGED_BYTES = 700_000
_ITEM_BYTES = 1200  # beside its reply


class Schedule:
    """Changes a `BatchState`. `changed` collects the items that it touched, for the journal."""

    def __init__(self, state: BatchState) -> None:
        self.state, self.plan = state, state.plan
        self.changed: dict[int, ItemState] = {}

    @property
    def head(self) -> BlobRef | None:
        """The tree with every merged item."""
        state = self.state
        return state.active[state.merged[-1]].tree if state.merged else state.landed_tree

    # Running

    def next_run(self) -> tuple[ItemState, Amounts] | None:
        """Take the item that can start now, and reserve its share of the budget."""
        state = self.state
        if state.no_more_runs or len(state.reserved) >= self.plan.parallel:
            return None
        for item in self._ready():
            wanted = self._wanted(item)
            if any(amount <= 0 for amount in wanted.values()):
                self.finish(item, "failed", f"its own budget is spent. {item.reason or ''}".strip())
                continue
            free = self._free()
            if state.reserved and any(free[c] * 2 < wanted[c] for c in free):
                return None
            for channel, amount in free.items():
                if amount <= 0:
                    state.no_more_runs = self._budget_reason(channel)
                    return None
            share = wanted | {channel: min(free[channel], wanted[channel]) for channel in free}
            state.active[item.index], state.reserved[item.index] = item, share
            item.outdated = False
            if item.reason is None:  # it was not sent back
                uses_others = self.plan.merge and item.index in self.plan.after
                item.merge_base = item.patch = self.head if uses_others else state.first_tree
                item.start_report = self.report_for(item) if uses_others else None
            self._set(item, "running")
            return item, share
        return None

    def run_ended(self, item: ItemState, spent: Spend) -> bool:
        """Charge a run. Returns whether the batch's budget gave it less than its ceiling."""
        short = self.state.reserved.pop(item.index) != self._wanted(item)
        item.spent += spent
        self.state.spent += spent
        return short

    def passed(self, item: ItemState) -> None:
        if self.plan.merge:
            self.state.queue.append(item.index)
            self._set(item, "queued")
        else:
            item.position = self.state.landed_count
            self.state.landed_count += 1
            self.finish(item, "passed")

    def failed(self, item: ItemState, reason: str) -> None:
        """A run had no winner. If the tree that it started from was withdrawn, it starts again."""
        if item.outdated and len(item.run_ids) <= self.plan.retries:
            item.reason = None
            self._set(item, "waiting")
        elif item.reason:
            self.finish(item, "failed", f"{reason}\nIt had been sent back: {item.reason}")
        else:
            self.finish(item, "failed", reason)

    def underfunded(self, item: ItemState, spent: Spend, detail: str) -> None:
        """A run that had less than its ceiling has used it up."""
        self.finish(item, "skipped", f"the batch's budget could not fund it: {detail}")
        if not spent.tokens.total and not self.state.reserved:  # not even one model call fits
            free, caps = self._free(), self.plan.caps
            self.state.no_more_runs = self._budget_reason(
                min(free, key=lambda c: free[c] / caps[c])
            )

    def _ready(self) -> Iterator[ItemState]:
        """Items that went back to their authors come first, since others may wait for them."""
        state = self.state
        for item in list(state.active.values()):
            if item.stage == "waiting" and self._dependencies_are_in(item.index):
                yield item
        if len(state.queue) >= 2 * self.plan.parallel and self._next_in_queue() is not None:
            return  # let the merge queue catch up
        index = -1
        while True:
            try:
                index = state.stages.index("waiting", index + 1)
            except ValueError:
                return
            if index not in state.active and self._dependencies_are_in(index):
                yield ItemState(index=index)

    def _dependencies_are_in(self, index: int) -> bool:
        stages = self.state.stages
        return all(stages[other] in _IN_THE_TREE for other in self.plan.after.get(index, ()))

    def _wanted(self, item: ItemState) -> Amounts:
        ceiling = self.plan.ceilings.get(item.index, self.plan.ceiling)
        return {c: most - amount_of(item.spent, c) for c, most in ceiling.items()}

    def _free(self) -> Amounts:
        state = self.state
        return {
            channel: cap
            - amount_of(state.spent, channel)
            - sum(share[channel] for share in state.reserved.values())
            for channel, cap in self.plan.caps.items()
        }

    def _budget_reason(self, channel: Channel) -> str:
        used, cap = amount_of(self.state.spent, channel), self.plan.caps[channel]
        return (
            f"the batch's budget is spent ({KEYS[channel]}): "
            f"{in_words(channel, used)} of {in_words(channel, cap)} are used"
        )

    # Merging

    def next_merge(self) -> ItemState | None:
        index = self._next_in_queue()
        return None if index is None else self.state.active[index]

    def merged(self, item: ItemState, tree: BlobRef | None, report: BlobRef | None = None) -> None:
        state, item.report = self.state, report
        state.queue.remove(item.index)
        item.tree, item.position, item.reason = tree, state.landed_count + len(state.merged), None
        state.merged.append(item.index)
        self._set(item, "merged")

    def send_back(self, item: ItemState, tree: BlobRef | None, reason: str) -> None:
        """Its author continues from `tree`, which is the item merged onto `head`."""
        self.state.queue.remove(item.index)
        if len(item.run_ids) > self.plan.retries:
            self.finish(item, "failed", reason)
            return
        item.merge_base, item.patch, item.reason = self.head, tree, reason
        item.start_report = self.report_for(item)
        self._set(item, "waiting")

    def reports(self, checks: Iterable[int]) -> dict[int, BlobRef]:
        """The JUnit report that each of these checks last left on the way to `head`, if any."""
        state = self.state
        known = state.reports | state.reports_of(state.active[index] for index in state.merged)
        return {check: known[check] for check in checks if check in known}

    def report_for(self, item: ItemState) -> BlobRef | None:
        """What the item's tests are compared with, in place of the base's report."""
        return next(iter(self.reports(self.plan.checks_of[item.index][:1]).values()), None)

    def _next_in_queue(self) -> int | None:
        return next(filter(self._dependencies_are_in, self.state.queue), None)

    # Landing

    def checks_to_run(self) -> list[int]:
        """The checks of the items in `head` that have not run on it."""
        state = self.state
        pairs = zip(state.stages, self.plan.checks_of, strict=True)
        due = {check for stage, checks in pairs if stage in _IN_THE_TREE for check in checks}
        return sorted(due - self._checks_of(state.active[state.merged[-1]]))

    def should_land(self) -> bool:
        """Whether to land the merged items now, although more work may come."""
        state = self.state
        if not state.merged:
            return False
        outputs = (state.active[index].output for index in state.merged)
        size = sum(_ITEM_BYTES + json_size(each and each.content) for each in outputs)
        doubled = len(state.merged) >= state.landed_count
        return doubled or size > _MERGED_BYTES or not self.checks_to_run()

    def land(self) -> None:
        state = self.state
        state.landed_tree, state.landed_count = self.head, state.landed_count + len(state.merged)
        merged, state.merged = state.merged, []
        state.keep_reports(state.active[index] for index in merged)
        for index in merged:
            self.finish(state.active[index], "landed")

    def last_known_good(self, check: int) -> int:
        """The last place in `merged` where `check` passed, or -1 for the landed tree."""
        items = [self.state.active[index] for index in self.state.merged]
        return max((n for n, it in enumerate(items) if check in self._checks_of(it)), default=-1)

    def take_out(self, place: int, check: int, reason: str) -> None:
        """The item at `place` in `merged` broke `check`. Those after it are merged again."""
        item = self.state.active[self.state.merged[place]]
        tree, item.broken = item.tree, (*item.broken, check)
        self.unmerge(place)
        self.send_back(item, tree, reason)

    def unmerge(self, place: int) -> None:
        state = self.state
        withdrawn = {state.active[index].tree for index in state.merged[place:]}
        for item in (state.active[index] for index in state.reserved):
            item.outdated = item.outdated or item.merge_base in withdrawn
        state.queue[:0], state.merged[place:] = state.merged[place:], []
        for item in (state.active[index] for index in state.queue):
            item.tree = item.position = item.report = None
            self._set(item, "queued")

    def _checks_of(self, item: ItemState) -> set[int]:
        return {*item.broken, *self.plan.checks_of[item.index]}

    # Ending

    def finish(self, item: ItemState, status: ItemStatus, reason: str | None = None) -> None:
        state = self.state
        if item.index in state.queue:
            state.queue.remove(item.index)
        item.reason = reason
        self._set(item, status)
        state.finished.append(state.active.pop(item.index))

    def _set(self, item: ItemState, stage: Stage) -> None:
        item.stage = self.state.stages[item.index] = stage
        self.changed[item.index] = item

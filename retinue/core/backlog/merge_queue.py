"""What a batch merges, checks and lands next.

The items that wait are merged onto the landed tree as a group, and the group's last tree is checked
once. A tree lands as soon as it passes the checks of all its items. After a failure, shorter parts
of the group are checked, until only its first item is left to blame. That item goes back to its
author only if the failure repeats, and the check still passes where it passed before.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from retinue.core.backlog.stages import Stages
from retinue.core.graph.errors import quoted
from retinue.core.graph.models.check import CommandCheck, RefCheck
from retinue.core.payloads.batch import PAGE_ITEMS, Candidate, FailedCheck, ItemState
from retinue.core.payloads.checks import NoVerdict
from retinue.core.payloads.patches import Pick, Picked
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.core.records.text import one_line

_KEPT_REPORTS = 1000
_KEPT_PATCHES = 50
# An item is blamed once its tree has failed this many times. A check that fails one time in five
# does so by chance for one group in 15,000.
_FAILURES = 6
_CONTROL_FAILURES = 3  # after these, the check no longer passes where it did
# An item is merged alone after this many tries with no verdict, in case it is their cause.
_DELAYS_IN_A_GROUP = 2
# Seconds after which an item is skipped, with its patch kept.
_PATIENCE = 12 * 3600
_PATIENCE_WITH_ITS_OWN_CHECK = 600


@dataclass(frozen=True)
class MergeStep:
    """Merge these items onto a tree, one after another."""

    onto: BlobRef | None
    items: tuple[ItemState, ...]


@dataclass(frozen=True)
class CheckStep:
    """Run checks on a tree."""

    tree: BlobRef | None
    onto: BlobRef | None  # the tree that its tests are compared with
    items: tuple[ItemState, ...]  # those that it holds beyond `onto`
    graphs: tuple[ItemState, ...]  # run the graph's check as each of these items has it
    others: tuple[int, ...]  # and these checks of the backlog
    is_control: bool = False  # the check has passed on this tree before


@dataclass(frozen=True)
class Passed:
    reports: dict[int, BlobRef] = field(default_factory=dict)  # JUnit reports, by check


CheckAnswer = Passed | FailedCheck | NoVerdict


def pick_of(item: ItemState) -> Pick:
    return Pick(name=f"item-{item.id}", start=item.merge_base, patch=item.patch)


def _may_lose_tests(item: ItemState) -> bool:
    return "changed-tests" in item.waived


class MergeQueue:
    """Takes one step at a time: `next_step`, and then `merged` or `checked` with its answer."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages

    def next_step(self, now: float) -> MergeStep | CheckStep | None:
        """Land what needs no sandbox, and return the first step that does."""
        state = self._stages.state
        while True:
            if state.group:
                step = self._next_check()
                if step.graphs or step.others:
                    return step
                self._land(len(step.items), {})
                continue
            if not (items := self._line(now)):
                state.waiting = state.waiting if state.queue else None
                return None
            if (first := pick_of(items[0]).without_merging(state.landed_tree)) is not None:
                alone = self.check_of(first.tree, state.landed_tree, items[:1])
                if not alone.graphs and (len(items) == 1 or not alone.others):
                    self.merged(MergeStep(state.landed_tree, items[:1]), [first], now)
                    continue
            if (self.wake_at(now) or 0) > now:
                return None
            return MergeStep(state.landed_tree, items)

    def wake_at(self, now: float) -> float | None:
        """Fewer items than run at once wait for more, to share one check.

        None waits for longer than a check takes.
        """
        stages, state = self._stages, self._stages.state
        items = () if state.group else self._line(now)
        if not 0 < len(items) < state.plan.parallel or not stages.runs_at_work():
            return None
        needed = set[int]().union(*state.plan.after.values())
        if any(it.conflicts or it.index in needed or it.position is not None for it in items):
            return None
        until = min(item.queued_at for item in items) + state.check_seconds
        return until if until > now else None

    # Merging

    def _line(self, now: float) -> tuple[ItemState, ...]:
        """The items that can be merged now, in order."""
        stages, state = self._stages, self._stages.state
        taken: dict[int, ItemState] = {}
        for index in state.queue:
            if not stages.dependencies_are_in(index, taken):
                continue
            item = state.active.get(index)
            if item is None or item.stage != "queued" or item.base or len(taken) == PAGE_ITEMS:
                break
            if any(_may_lose_tests(other) != _may_lose_tests(item) for other in taken.values()):
                break  # a group has one check, where one item's waiver would hold for all
            goes_alone = item.delays >= _DELAYS_IN_A_GROUP
            if item.not_before <= now and not (goes_alone and taken):
                taken[index] = item
                if goes_alone:
                    break
            elif item.position is not None:  # it had landed, so later ones may build on its lines
                break
        return tuple(taken.values())

    def merged(self, step: MergeStep, answer: Sequence[Picked] | NoVerdict, now: float) -> None:
        """Form the group. A conflict with an item that has not landed is looked at again later."""
        stages, state = self._stages, self._stages.state
        if isinstance(answer, NoVerdict):
            self._delay(step.items, answer.failure, now, _PATIENCE)
            return
        tree, taken = step.onto, list[int]()
        for item, picked in zip(step.items, answer, strict=True):
            if not stages.dependencies_are_in(item.index, taken):
                break
            is_duplicate = picked.tree == tree and item.patch != item.merge_base
            if not (picked.conflicts or is_duplicate):
                state.group.append(Candidate(index=item.index, tree=(tree := picked.tree)))
                taken.append(item.index)
                stages.set(item, "merged")
            elif not taken and picked.conflicts:
                self._conflicted(item, picked)
            elif not taken:
                stages.finish(item, "skipped", self._duplicate(item))

    def _conflicted(self, item: ItemState, picked: Picked) -> None:
        item.conflicts = picked.paths
        described = "\n".join(picked.conflicts)
        where = f" in {one_line(', '.join(picked.paths), 300)}" if picked.paths else ""
        message = f"it conflicts with the landed items{where}"
        # Once it has gone back, a conflict only means that others landed while it was at work.
        self._return(
            item, Failure(kind="conflict", message=message, output=described), free=item.returns > 0
        )

    def _duplicate(self, item: ItemState) -> Failure:
        same = [name for name, patch in self._stages.state.last_landed if patch == item.patch]
        of = f" of {quoted(same[0])}" if same else ""
        return Failure(
            kind="duplicate", message=f"it is a duplicate{of}: its change is already in the tree"
        )

    def _return(self, item: ItemState, failure: Failure, *, free: bool = False) -> None:
        if free or item.returns < self._stages.plan.retries:
            item.returns += not free
            self._stages.send_back(item, failure, at_merge=True)
        else:
            item.has_passed, item.position = False, None
            self._stages.finish(item, "failed", failure)

    # Checking

    def _next_check(self) -> CheckStep:
        state = self._stages.state
        size, failing = len(state.group), next((it for it in state.group if it.failed), None)
        if failing and failing.failed:
            size, check = state.group.index(failing) + 1, failing.failed.check
            is_suspect = size == 1 and failing.failures >= _FAILURES - 1
            if check in state.failing or (is_suspect and not failing.control_passed):
                return self._control(failing, check)
            if failing.failures > 1 or size < len(state.group):  # a first failure is repeated
                size = max(size // 2, 1)
        items = tuple(state.active[it.index] for it in state.group[:size])
        return self.check_of(state.group[size - 1].tree, state.landed_tree, items)

    def check_of(
        self, tree: BlobRef | None, onto: BlobRef | None, items: Sequence[ItemState]
    ) -> CheckStep:
        """The checks of these items and of those in `onto`, except those that ran on `tree`."""
        state = self._stages.state
        unchecked = [item for item in items if item.patch != tree]
        done = self._checks_of(item for item in items if item.patch == tree)
        graphs = unchecked if isinstance(state.plan.graph.deliverable.check, RefCheck) else []
        for item in reversed(unchecked):
            if (check := self.graph_check(item)) is not None and check not in done:
                graphs.append(item)
                done.add(check)
        due = self._checks_of(unchecked)
        if onto == state.landed_tree and tree != onto and state.landed_count:
            due = (due | self._stages.landed_checks()) - set(state.left_out)
        return CheckStep(tree, onto, tuple(items), tuple(graphs), tuple(sorted(due - done)))

    def _control(self, candidate: Candidate, check: int | None) -> CheckStep:
        state = self._stages.state
        item = state.active[candidate.index]
        has_landed = check in self._stages.landed_checks()
        tree = state.landed_tree if has_landed else item.patch
        onto = state.landed_tree if has_landed else item.merge_base
        if check is None or check == self.graph_check(item):
            if not has_landed and item.outdated and self._base_passes():
                tree = onto = None  # its own tree lacks what a newer base has fixed
            return CheckStep(tree, onto, (item,), (item,), (), is_control=True)
        return CheckStep(tree, onto, (item,), (), (check,), is_control=True)

    def _base_passes(self) -> bool:
        state = self._stages.state
        return bool(state.base_result and state.base_result.check and state.base_result.check.valid)

    def checked(self, step: CheckStep, answer: CheckAnswer, now: float, seconds: float) -> None:
        """`seconds` is how long the check took."""
        state = self._stages.state
        if isinstance(answer, NoVerdict):
            self._delay(step.items, answer.failure, now, _PATIENCE)
            return
        state.waiting = None
        candidate = next(it for it in state.group if it.index == step.items[-1].index)
        if step.is_control:
            self._control_ended(candidate, step, answer, now)
        elif isinstance(answer, Passed):
            state.failing = {c: it for c, it in state.failing.items() if c in state.left_out}
            state.check_seconds = seconds
            self._land(len(step.items), answer.reports)
        elif (
            candidate.control_passed and candidate.failed and candidate.failed.check == answer.check
        ):
            self._blame(step.items[0], answer)
        else:
            candidate.failures, candidate.failed = candidate.failures + 1, answer
            candidate.control_failures, candidate.control_passed = 0, False

    def _control_ended(
        self, candidate: Candidate, step: CheckStep, answer: Passed | FailedCheck, now: float
    ) -> None:
        state = self._stages.state
        assert candidate.failed is not None
        check = candidate.failed.check
        if isinstance(answer, Passed):
            state.failing = {c: it for c, it in state.failing.items() if c != check}
            is_first = candidate is state.group[0]
            candidate.control_passed = is_first and candidate.failures >= _FAILURES - 1
            return
        candidate.control_failures += 1
        if candidate.control_failures < _CONTROL_FAILURES:
            return
        if check is not None and step.others and check in self._stages.landed_checks():
            state.failing[check] = (
                "a check that had passed now fails on the landed tree too, so later items land "
                f"without it: {one_line(answer.failure.message, 300)}"
            )
            state.left_out.append(check)
            state.group = [Candidate(index=it.index, tree=it.tree) for it in state.group]
        else:  # an item never lands without the graph's check, or without its own
            failure = answer.failure.after("the check now fails where it had passed: ")
            is_own = step.tree != state.landed_tree
            patience = _PATIENCE_WITH_ITS_OWN_CHECK if is_own else _PATIENCE
            self._delay(step.items, failure, now, patience)

    def _blame(self, item: ItemState, failed: FailedCheck) -> None:
        self.dissolve()
        if failed.check is not None and failed.check not in self._checks_of([item]):
            item.broken = (*item.broken, failed.check)
        self._return(item, failed.failure.after("merged with the landed items, "))

    def _delay(
        self, items: Iterable[ItemState], failure: Failure, now: float, patience: float
    ) -> None:
        self.dissolve()
        self._stages.state.waiting = failure
        for item in items:
            self._stages.delay(item, "queued", failure, now, patience)

    def dissolve(self) -> None:
        """The group's items are merged again."""
        state = self._stages.state
        for candidate in state.group:
            self._stages.set(state.active[candidate.index], "queued")
        state.group, state.left_out = [], []

    def checked_alone(self, item: ItemState) -> None:
        self._stages.state.to_check_alone.remove(item.index)
        self._stages.finish(item, "landed")

    # Landing

    def _land(self, size: int, reports: dict[int, BlobRef]) -> None:
        state = self._stages.state
        landing, state.group = state.group[:size], state.group[size:]
        state.landed_tree = landing[-1].tree
        items = [state.active[candidate.index] for candidate in landing]
        as_passed = (item for item in items if item.patch == state.landed_tree)
        reports = self._by_check((item, item.own_report) for item in as_passed) | reports
        for candidate, item in zip(landing, items, strict=True):
            item.tree, item.position = candidate.tree, state.landed_count
            item.ends_group, check = item is items[-1], self.graph_check(item)
            item.report = None if check is None else reports.get(check)
            state.landed_count += 1
            state.last_landed = [*state.last_landed[-_KEPT_PATCHES:], (item.id, item.patch)]
            self._stages.finish(item, "landed")
        self.keep_reports(items)
        if not state.group:
            state.left_out = []
        for index in state.queue:  # checks give verdicts again, so these can form groups again
            if queued := state.active.get(index):
                queued.delays = min(queued.delays, 1)

    def keep_reports(self, landed: Iterable[ItemState]) -> None:
        state, new = self._stages.state, self._by_check((item, item.report) for item in landed)
        older = [each for each in state.reports.items() if each[0] not in new]
        state.reports = dict([*older, *new.items()][-_KEPT_REPORTS:])

    def reports(self, checks: Iterable[int | None]) -> dict[int, BlobRef]:
        """The JUnit report that each of these checks left when it last landed, if any."""
        known = self._stages.state.reports
        return {check: known[check] for check in checks if check is not None and check in known}

    def graph_check(self, item: ItemState) -> int | None:
        """The graph's command with the item's params."""
        plan = self._stages.plan
        has_command = isinstance(plan.graph.deliverable.check, CommandCheck)
        return next(iter(plan.checks_of[item.index]), None) if has_command else None

    def _by_check(self, reports: Iterable[tuple[ItemState, BlobRef | None]]) -> dict[int, BlobRef]:
        pairs = ((self.graph_check(item), report) for item, report in reports)
        return {check: report for check, report in pairs if report and check is not None}

    def _checks_of(self, items: Iterable[ItemState]) -> set[int]:
        return {check for item in items for check in self._stages.plan.checks_of[item.index]}

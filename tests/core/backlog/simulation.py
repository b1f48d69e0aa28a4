"""A batch's real decisions, with a model of agents, merges and checks in place of the workflow.

A tree is a set of names. An item's run adds its own name. Check 0 is the graph's, and check N + 1
is the own check of item N, which needs that name in the tree.
"""

import random
from collections import Counter
from dataclasses import dataclass, field

from retinue.core.backlog.changes import Changes
from retinue.core.backlog.merge_queue import MergeQueue, MergeStep, Passed, pick_of
from retinue.core.backlog.schedule import Schedule
from retinue.core.backlog.stages import Stages
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.batch import BatchPlan, BatchState, FailedCheck, ItemResult, ItemState
from retinue.core.payloads.checks import NoVerdict
from retinue.core.payloads.patches import Picked
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend, Tokens
from tests.flow_runs import agent, flow

GRAPH = parse_graph(flow([agent("coder")], check={"command": "test"}, workspace={"repo": "/repo"}))
CALL = 10  # tokens
_NO_VERDICT = NoVerdict(failure=Failure(kind="setup", message="the mirror is down"))


def tree_of(names):
    return BlobRef(digest=" ".join(sorted(names)), size=1) if names else None


def names_in(tree):
    return set(tree.digest.split()) if tree else set()


@dataclass
class Simulation:
    count: int
    seed: int = 0
    parallel: int = 4
    retries: int = 2
    after: dict = field(default_factory=dict)
    cap: int | None = None
    ceiling: int | None = None
    own_checks: bool = True
    cost: int = 40  # tokens of one item's work, in calls of `CALL`
    run_seconds: tuple = (6, 9)
    check_seconds: float = 5
    breaks: dict = field(default_factory=dict)  # the first patch of an item fails another's check
    changelog: frozenset = frozenset()  # these items add a line in the same place
    waived: frozenset = frozenset()  # these items have a waiver of `changed-tests`
    same_as: dict = field(default_factory=dict)
    cannot_build_on: dict = field(default_factory=dict)  # its run fails on a tree with that item
    flaky: float = 0  # at most `most_flakes` times on one tree
    most_flakes: int = 2
    no_verdict: float = 0
    outside: set = field(default_factory=set)  # checks that now fail on every tree

    def __post_init__(self):
        checks = [(0, n + 1) if self.own_checks else (0,) for n in range(self.count)]
        plan = BatchPlan(
            backlog=tree_of({"backlog"}),
            graph=GRAPH,
            after=self.after,
            checks_of=checks,
            caps={"tokens": self.cap} if self.cap else {},
            ceiling={"tokens": self.ceiling} if self.ceiling else {},
            parallel=self.parallel,
            merge=True,
            retries=self.retries,
        )
        self.stages = Stages(BatchState(plan=plan, stages=["waiting"] * self.count))
        self.schedule, self.queue = Schedule(self.stages), MergeQueue(self.stages)
        self.random, self.now = random.Random(self.seed), 0.0
        self.runs, self.step = {}, None  # what is under way: when it ends, and its answer
        self.done_so_far, self.flakes = Counter(), Counter()
        self.ever_outside = set()
        self.groups = []  # the items of each check
        self.passed_on = {}  # the checks that have passed on each tree
        self.paid_runs, self.suite_runs = Counter(), 0

    @property
    def state(self):
        return self.stages.state

    @property
    def items(self):
        started = {it.index: it for it in (*self.state.finished, *self.state.active.values())}
        return [started.get(n) or ItemState(index=n, id=str(n)) for n in range(self.count)]

    @property
    def landed(self):
        return {item.index for item in self.items if item.stage == "landed"}

    def change(self, method, change):
        items = self.items
        note = getattr(Changes(self.state, items), method)(change)
        self.state.finished = [it for it in items if it.run_ids or it.failure]
        self.state.finished = [
            it for it in self.state.finished if it.index not in self.state.active
        ]
        self.state.no_more_runs, self.step = None, None
        return note

    def play(self, until=lambda: False):
        for _ in range(5_000):
            self._start_what_can()
            self._assert_rules()
            if until():
                return self
            wakes = [
                self.schedule.wake_at(self.now),
                not self.step and self.queue.wake_at(self.now),
            ]
            ends = [at for at, _ in (*self.runs.values(), *filter(None, [self.step]))]
            if not (times := [*ends, *filter(None, wakes)]):
                return self
            self.now = min(times)
            self._record_answers()
        raise AssertionError("the batch does not end")

    def _start_what_can(self):
        queued = None
        while queued != (len(self.state.queue), self.state.stages.count("queued")):
            if not self.step and (step := self.queue.next_step(self.now)):
                self.step = self._merge(step) if isinstance(step, MergeStep) else self._check(step)
            queued = len(self.state.queue), self.state.stages.count("queued")
            while started := self.schedule.next_run(self.now):
                self._run(*started)

    def _record_answers(self):
        for index in [index for index, (at, _) in self.runs.items() if at <= self.now]:
            self.schedule.run_ended(self.state.active[index], self.runs.pop(index)[1], self.now)
        if self.step and self.step[0] <= self.now:
            (_, record), self.step = self.step, None
            record()
        if not self.step and self.random.random() < 0.05:  # as when it continues as new
            self.stages.state = BatchState.model_validate_json(self.state.model_dump_json())

    def _assert_rules(self):
        state = self.state
        assert self.stages.runs_at_work() <= self.parallel
        held = sum(share.get("tokens", 0) for share in state.reserved.values())
        assert state.spent.tokens.total + held <= state.plan.caps.get("tokens", float("inf"))
        due = {check for index in self.landed for check in state.plan.checks_of[index]}
        self.ever_outside |= self.outside
        assert set(state.failing) <= self.ever_outside
        assert due - set(state.failing) <= self.passed_on.get(state.landed_tree, set())
        assert all(
            set(self.after.get(n, ())) <= self.landed | set(self.same_as) for n in self.landed
        )

    # The model

    def _holds(self, check, names):
        owner = str(self.same_as.get(check - 1, check - 1))
        breakers = {f"bad{item}" for item, victim in self.breaks.items() if victim == check - 1}
        return check == 0 or (owner in names and not breakers & names)

    def _pick(self, onto, item):
        if known := pick_of(item).without_merging(onto):
            return known
        start, ours, theirs = map(names_in, (item.merge_base, onto, item.patch))
        lines = [
            {name for name in side ^ start if name.startswith("log")} for side in (ours, theirs)
        ]
        tree = tree_of((ours | (theirs - start)) - (start - theirs))
        conflicts = ("CONFLICT",) if all(lines) and lines[0] != lines[1] else ()
        return Picked(tree=tree, conflicts=conflicts, paths=("CHANGELOG",) if conflicts else ())

    def _run(self, item, share):
        n, onto = item.index, self.state.landed_tree
        item.id, item.run_ids = str(n), (*item.run_ids, f"{n}~{len(item.run_ids) + 1}")
        item.merge_base, item.patch = onto, self._pick(onto, item).tree
        names = names_in(item.patch) | {str(self.same_as.get(n, n))}
        names |= {f"log{n}"} if n in self.changelog else set()
        names |= {f"bad{n}"} if n in self.breaks and not item.broken else set()
        names = names - {f"bad{n}"} if item.broken else names
        names |= {f"asked{n}"} if item.requests else set()
        left = max(self.cost - self.done_so_far[n], CALL)
        spent = min(left, share.get("tokens", left) // CALL * CALL)
        self.done_so_far[n] += spent
        result = ItemResult(spent=Spend(tokens=Tokens(input=spent)), patch=tree_of(names))
        result = result.model_copy(update={"waived": ("changed-tests",) * (n in self.waived)})
        if spent < left:
            failure = Failure(kind="budget", message="the budget is spent")
            result = result.model_copy(update={"failure": failure, "ran_short": True})
        elif n in self.same_as and result.patch == onto:
            failure = Failure(kind="check", message="the patch is empty")
            result = result.model_copy(update={"failure": failure, "already_in": "file"})
        elif str(self.cannot_build_on.get(n)) in names or not all(
            self._holds(check, names) for check in item.broken
        ):
            result = result.model_copy(update={"failure": Failure(kind="check", message="no")})
        else:
            self.paid_runs[n] += 1
            self.suite_runs += 1
            checks = (*self.state.plan.checks_of[n], *item.broken)
            self.passed_on.setdefault(result.patch, set()).update(checks)
        self.runs[n] = (self.now + self.random.uniform(*self.run_seconds), result)

    def _merge(self, step):
        answer, tree = [], step.onto
        for item in step.items:
            answer.append(picked := self._pick(tree, item))
            tree = tree if picked.conflicts else picked.tree
        if self.random.random() < self.no_verdict:
            answer = _NO_VERDICT
        return self.now + 0.5, lambda: self.queue.merged(step, answer, self.now)

    def _check(self, step):
        checks, names = [*([0] if step.graphs else []), *step.others], names_in(step.tree)
        failing = [
            check for check in checks if check in self.outside or not self._holds(check, names)
        ]
        may_flake = self.flakes[step.tree] < self.most_flakes
        if not failing and may_flake and self.random.random() < self.flaky:
            self.flakes[step.tree] += 1
            failing = [self.random.choice(checks)]
        self.suite_runs += bool(step.graphs)
        self.groups.append({item.index for item in step.items})
        if self.random.random() < self.no_verdict:
            answer = _NO_VERDICT
        elif failing:
            answer = FailedCheck(
                check=failing[0], failure=Failure(kind="check", message="it fails")
            )
        else:
            answer = Passed()
            self.passed_on.setdefault(step.tree, set()).update(checks)
        seconds = self.check_seconds if step.graphs else 0.5
        return self.now + seconds, lambda: self.queue.checked(step, answer, self.now, seconds)

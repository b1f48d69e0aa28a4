"""The batch's schedule, played against a model of items whose checks can break each other."""

import random
from dataclasses import dataclass

import pytest

from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.batch import BatchPlan, BatchState
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend, Tokens
from retinue.workflows.batch.schedule import Schedule
from tests.runs import graph

GRAPH = parse_graph(graph())


def schedule_of(count, *, after=None, checked=(), cap=None, ceiling=100, parallel=4):
    plan = BatchPlan(
        backlog=BlobRef(digest="", size=0),
        graph=GRAPH,
        after=after or {},
        checks_of=[(index,) if index in checked else () for index in range(count)],
        caps={"tokens": cap} if cap else {},
        ceiling={"tokens": ceiling},
        parallel=parallel,
        merge=True,
        retries=2,
    )
    return Schedule(BatchState(plan=plan, stages=["waiting"] * count))


def tokens(count):
    return Spend(tokens=Tokens(input=count))


def tree_of(indexes):
    return BlobRef(digest=" ".join(map(str, sorted(indexes))), size=0)


def indexes_in(tree):
    return set(map(int, tree.digest.split())) if tree else set()


@dataclass
class Play:
    """Does the workflow's part. A pair in `clashes` breaks the first one's check, until fixed."""

    schedule: Schedule
    chance: random.Random
    clashes: set
    failing: set
    checks: int = 0

    def passes(self, check, tree):
        self.checks += 1
        return not any((check, other) in self.clashes for other in indexes_in(tree))

    def to_the_end(self):
        schedule, running = self.schedule, []
        while True:
            while started := schedule.next_run():
                needs = set(schedule.plan.after.get(started[0].index, ()))
                assert needs <= indexes_in(started[0].patch)
                running.append(started)
            assert len(running) <= schedule.plan.parallel
            if running and self.chance.random() < 0.5:
                self.end_run(*running.pop(self.chance.randrange(len(running))))
            elif schedule.should_land():
                self.land()
            elif item := schedule.next_merge():
                self.merge(item)
            elif not running and schedule.state.merged:
                self.land()
            elif not running:
                return

    def end_run(self, item, share):
        item.run_ids += ("run",)
        self.schedule.run_ended(item, tokens(self.chance.randint(1, share["tokens"])))
        if item.index in self.failing:
            return self.schedule.failed(item, "no winner")
        if item.broken and self.chance.random() < 0.6:
            self.clashes -= {(check, item.index) for check in item.broken}
        item.patch = tree_of(indexes_in(item.patch) | {item.index})
        return self.schedule.passed(item)

    def merge(self, item):
        tree = tree_of(indexes_in(self.schedule.head) | {item.index})
        if all(self.passes(check, tree) for check in (item.index, *item.broken)):
            self.schedule.merged(item, tree)
        else:
            self.schedule.send_back(item, tree, "it fails when merged")

    def land(self):
        schedule = self.schedule
        for check in schedule.checks_to_run():
            if not self.passes(check, schedule.head):
                trees = [schedule.state.active[index].tree for index in schedule.state.merged]
                places = range(schedule.last_known_good(check) + 1, len(trees))
                place = next(n for n in places if not self.passes(check, trees[n]))
                return schedule.take_out(place, check, "it broke a check")
        return schedule.land()


@pytest.mark.parametrize("seed", range(150))
def test_whatever_happens_the_landed_tree_is_whole_checked_and_within_the_budget(seed):
    chance = random.Random(seed)
    count = chance.randint(1, 25)
    order = chance.sample(range(count), count)
    after = {
        order[n]: tuple(chance.sample(order[:n], chance.randint(1, min(n, 2))))
        for n in range(1, count)
        if chance.random() < 0.3
    }
    cap = chance.choice([None, 400, 1500])
    schedule = schedule_of(count, after=after, checked=range(count), cap=cap)
    clashes = {tuple(chance.sample(range(count), 2)) for _ in range(count // 4)}
    play = Play(schedule, chance, clashes, set(chance.sample(range(count), count // 8)))

    play.to_the_end()

    state = schedule.state
    landed = [item for item in state.finished if item.stage == "landed"]
    assert [item.position for item in landed] == list(range(len(landed)))
    assert sorted(indexes_in(state.landed_tree)) == sorted(item.index for item in landed)
    for number, item in enumerate(landed):
        assert indexes_in(item.tree) == {each.index for each in landed[: number + 1]}
        assert set(after.get(item.index, ())) <= indexes_in(item.tree)
        assert play.passes(item.index, state.landed_tree)
    assert state.spent.tokens.total <= (cap or 100 * count)
    assert all(each.spent.tokens.total <= 100 for each in state.finished)
    for index, stage in enumerate(state.stages):  # only a dependency or the budget stops an item
        if stage not in ("landed", "failed") and not state.no_more_runs:
            assert any(state.stages[other] != "landed" for other in after[index])


def test_the_number_of_checks_grows_linearly():
    def checks_for_each_item(count):
        play = Play(schedule_of(count, checked=range(count)), random.Random(0), set(), set())
        play.to_the_end()
        assert play.schedule.state.landed_count == count
        return play.checks / count

    assert max(map(checks_for_each_item, (20, 65, 300))) < 4


def test_an_item_starts_with_half_of_its_ceiling_or_with_what_is_left_when_alone():
    schedule = schedule_of(5, cap=160)
    first, second = schedule.next_run(), schedule.next_run()
    assert (first[1], second[1], schedule.next_run()) == ({"tokens": 100}, {"tokens": 60}, None)

    schedule.run_ended(first[0], tokens(60))
    assert schedule.next_run() is None  # 40 are free
    assert schedule.run_ended(second[0], tokens(60))
    third, share = schedule.next_run()
    assert share == {"tokens": 40}

    schedule.run_ended(third, tokens(40))
    assert schedule.next_run() is None
    assert "160 tokens of 160 tokens are used" in schedule.state.no_more_runs

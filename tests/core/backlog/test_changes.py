"""What a drop and a retry do, at any moment of a batch."""

import random

import pytest

from retinue.core.backlog.changes import NothingToDo
from retinue.core.errors import BadInput
from retinue.core.payloads.batch_changes import BatchBudget, Drop, Resume, Retry
from tests.core.backlog.simulation import Simulation, names_in

SEEDS = range(60)


def at_some_moment(seed, **keys):
    chance = random.Random(seed)
    batch = Simulation(10, seed, chance.randint(1, 5), flaky=0.1, no_verdict=0.1, **keys)
    moment = chance.uniform(0, 80)
    return batch.play(until=lambda: batch.now >= moment), chance


def order_of(batch):
    return sorted(batch.landed, key=lambda index: batch.items[index].position)


def test_a_dropped_item_goes_with_its_dependents_and_no_other_is_paid_for_again():
    for seed in SEEDS:
        batch, _ = at_some_moment(seed, after={5: (2,), 8: (5,)})

        note = batch.change("drop", Drop(item="2"))
        batch.play()

        assert 'dropped "2", and what comes after it: "5", "8"' in note
        assert batch.landed == set(range(10)) - {2, 5, 8}, seed
        assert names_in(batch.state.landed_tree) == set(map(str, batch.landed)), seed
        assert max(batch.paid_runs.values()) == 1, seed
        assert {batch.items[n].stage for n in (2, 5, 8)} == {"dropped"}
        with pytest.raises(NothingToDo):
            batch.change("drop", Drop(item="2"))


def test_a_retried_item_keeps_its_place_and_only_its_author_runs_again():
    for seed in SEEDS:
        batch, chance = at_some_moment(seed, after={5: (2,)})
        batch.play(until=lambda batch=batch: batch.landed)
        before = order_of(batch)
        retry = Retry(item=str(again := chance.choice(before)), text="Rename it.")

        batch.change("retry", retry)
        with pytest.raises(NothingToDo):
            batch.change("retry", retry)
        batch.play()

        assert order_of(batch)[: len(before)] == before, seed
        assert names_in(batch.state.landed_tree) == {*map(str, range(10)), f"asked{again}"}, seed
        assert {n for n, runs in batch.paid_runs.items() if runs > 1} == {again}, seed


def test_after_a_retry_that_fails_the_item_has_its_earlier_result_and_can_try_again():
    for seed in SEEDS:
        batch, chance = at_some_moment(seed, after={5: (2,)})
        batch.play(until=lambda batch=batch: batch.landed)
        before = order_of(batch)
        again = chance.choice(before)
        batch.cannot_build_on = {again: f"asked{again}"}

        batch.change("retry", Retry(item=str(again), text="Rename it."))
        item = batch.play().items[again]

        assert order_of(batch)[: len(before)] == before, seed
        assert names_in(batch.state.landed_tree) == set(map(str, range(10))), seed
        assert (max(batch.paid_runs.values()), item.requests) == (1, []), seed
        assert (item.run_ids[-1], item.failed_retry.run_id) == (f"{again}~1", f"{again}~2")
        assert item.reason == "its retry failed, so its earlier result stays: no"

        batch.cannot_build_on = {}
        batch.change("retry", Retry(item=str(again)))
        item = batch.play().items[again]

        assert f"asked{again}" in names_in(batch.state.landed_tree), seed
        assert (item.requests, item.reason, item.before_retry) == (["Rename it."], None, None)


def test_a_retry_that_runs_out_of_budget_leaves_the_earlier_result():
    batch = Simulation(2, cost=40, cap=130, after={1: (0,)}).play()
    batch.cost = 400

    batch.change("retry", Retry(item="0", text="Rename it."))

    assert names_in(batch.play().state.landed_tree) == {"0", "1"}
    assert batch.items[0].failed_retry.failure.kind == "budget"


def test_a_dropped_item_stays_out_if_its_retry_fails():
    batch = Simulation(2).play()
    batch.cannot_build_on = {0: "asked0"}

    batch.change("drop", Drop(item="0"))
    batch.change("retry", Retry(item="0", text="Rename it."))

    assert (batch.play().landed, batch.items[0].stage) == ({1}, "failed")


@pytest.mark.parametrize(("dropped", "stage"), [("0", "landed"), ("2", "failed")])
def test_an_item_that_fails_on_a_tree_that_was_withdrawn_meanwhile_starts_again(dropped, stage):
    batch = Simulation(3, parallel=1, own_checks=False, cannot_build_on={1: 0})
    batch.play(until=lambda: 1 in batch.runs)

    batch.change("drop", Drop(item=dropped))

    assert batch.play().items[1].stage == stage


@pytest.mark.parametrize("parallel", [1, 2], ids=["started later", "started together"])
def test_a_duplicate_lands_once_its_original_is_dropped(parallel):
    batch = Simulation(2, parallel=parallel, same_as={1: 0}, run_seconds=(5, 5)).play()
    assert (batch.items[1].stage, batch.items[1].failure.kind) == ("skipped", "duplicate")

    batch.change("drop", Drop(item="0"))

    assert (batch.play().landed, batch.paid_runs[1]) == ({1}, 1)


def test_a_retry_of_the_batch_takes_what_failed_and_what_it_blocked():
    batch = Simulation(3, after={1: (0,), 2: (1,)}, cannot_build_on={1: 0}).play()
    batch.cannot_build_on = {}

    assert batch.change("retry", Retry()) == 'trying again: "1"'
    assert batch.play().landed == {0, 1, 2}
    with pytest.raises(NothingToDo):
        batch.change("retry", Retry())


def test_an_unknown_or_running_item_is_refused_and_nothing_changes():
    batch = Simulation(2).play(until=lambda: True)
    before = batch.state.model_copy(deep=True)

    with pytest.raises(BadInput, match='has no item "7"'):
        batch.change("drop", Drop(item="7"))
    with pytest.raises(BadInput, match='"1" has a run open'):
        batch.change("retry", Retry(item="1", text="Hurry."))

    assert batch.state == before


@pytest.mark.parametrize(("dropped", "must_pass"), [("0", ()), ("2", (1,))])
def test_an_item_need_not_pass_the_check_of_one_that_was_dropped(dropped, must_pass):
    batch = Simulation(3, breaks={1: 0}, run_seconds=(5, 5)).play()

    batch.change("drop", Drop(item=dropped))
    batch.change("retry", Retry(item="1", text="Rename it."))

    assert (batch.play().items[1].stage, batch.items[1].broken) == ("landed", must_pass)


def test_a_landed_item_stays_unless_the_budget_can_pay_for_its_retry():
    batch, retry = Simulation(2, cost=40, cap=85).play(), Retry(item="0", text="Rename it.")

    with pytest.raises(BadInput, match='only 5 tokens left, and a run of "0" took 40'):
        batch.change("retry", retry)
    assert batch.play().landed == {0, 1}

    batch.change("resume", Resume(budget=BatchBudget(max_tokens=120)))
    batch.change("retry", retry)
    assert names_in(batch.play().state.landed_tree) == {"0", "1", "asked0"}


def test_a_cap_cannot_be_lowered_below_what_the_open_runs_may_spend():
    batch = Simulation(4, parallel=2, cap=1_000, ceiling=100).play(until=lambda: True)

    with pytest.raises(BadInput, match="may spend 200 tokens"):
        batch.change("resume", Resume(budget=BatchBudget(max_tokens=199)))
    batch.change("resume", Resume(budget=BatchBudget(max_tokens=200)))

    assert len(batch.play().landed) == 4

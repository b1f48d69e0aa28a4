"""What starts, and with how much of the budget."""

import random

import pytest

from retinue.core.backlog import schedule
from retinue.core.errors import BadInput
from retinue.core.payloads.batch import ItemResult, ItemWaits, Wait
from retinue.core.payloads.batch_changes import BatchBudget, Resume
from retinue.core.records.failure import Failure
from tests.core.backlog.simulation import CALL, Simulation


@pytest.mark.parametrize("ceiling", [None, 500, 5_000])
def test_a_small_cap_finishes_some_items_and_a_higher_one_the_rest(ceiling):
    batch = Simulation(6, cost=440, cap=1_500, ceiling=ceiling).play()

    assert len(batch.landed) == 3
    assert "budget is spent (maxTokens)" in batch.state.no_more_runs
    with pytest.raises(BadInput, match="has spent 1,500 tokens already"):
        batch.change("resume", Resume(budget=BatchBudget(max_tokens=1_000)))

    batch.change("resume", Resume(budget=BatchBudget(max_tokens=6 * 440)))
    assert len(batch.play().landed) == 6  # so nothing was paid for twice


def test_no_item_is_skipped_while_the_cap_can_pay_for_all():
    for seed in range(100):
        chance = random.Random(seed)
        count, cost = chance.randint(1, 12), CALL * chance.randint(1, 30)
        batch = Simulation(
            count,
            seed,
            parallel=chance.randint(1, 8),
            cost=cost,
            cap=count * cost + chance.randrange(3 * cost),
            ceiling=chance.choice([None, cost, 10 * cost]),
        ).play()

        assert len(batch.landed) == count, seed


def test_a_generous_cap_keeps_every_slot_busy():
    capped, free = (Simulation(20, cap=cap, ceiling=500).play() for cap in (5_000, None))

    assert capped.now == free.now


def test_an_item_that_reaches_its_own_ceiling_fails():
    batch = Simulation(2, cost=100, ceiling=50, cap=1_000).play()

    assert [(item.stage, len(item.run_ids)) for item in batch.items] == [("failed", 1)] * 2


@pytest.mark.parametrize(("kind", "open_runs"), [("gate", 2), ("approval", 2), ("credit", 1)])
def test_an_item_that_waits_for_a_person_gives_up_its_slot(kind, open_runs):
    batch = Simulation(3, parallel=1).play(until=lambda: True)

    batch.schedule.run_waits(ItemWaits(run_id="0~1", wait=Wait(kind=kind)))
    batch.play(until=lambda: True)

    assert len(batch.runs) == open_runs
    assert batch.items[0].waits_for.kind == kind


def test_a_ceiling_in_tokens_fails_an_item_though_it_had_only_a_share_of_the_dollars():
    batch = Simulation(2, cost=100, ceiling=50)
    batch.state.plan = batch.state.plan.model_copy(update={"caps": {"nanodollars": 10**9}})

    assert [item.stage for item in batch.play().items] == ["failed"] * 2
    assert batch.state.no_more_runs is None


def test_new_items_wait_while_the_merge_queue_is_far_behind(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_WAITING", 10)
    batch, sizes = Simulation(40, parallel=8, own_checks=False, check_seconds=1_000), []

    batch.play(until=lambda: sizes.append(len(batch.state.active)))

    assert len(batch.landed) == 40
    assert 10 <= max(sizes) <= 10 + 8


def test_a_run_whose_setup_fails_starts_again_only_if_setup_has_worked():
    failure = Failure(kind="setup", message="the mirror is down")
    for failing, stage in [(0, "failed"), (1, "landed")]:
        batch = Simulation(2, parallel=1)
        batch.play(until=lambda batch=batch, failing=failing: failing in batch.runs)
        result = ItemResult(patch=batch.items[failing].patch, failure=failure, no_verdict=True)
        batch.runs[failing] = (batch.now + 1, result)

        assert batch.play().items[failing].stage == stage


@pytest.mark.parametrize(("failures", "stage"), [(2, "landed"), (7, "skipped")])
def test_a_night_with_no_host_does_not_use_up_the_wait_for_setup(failures, stage):
    batch, failure = Simulation(2, parallel=1), Failure(kind="setup", message="the mirror is down")

    for _ in range(failures):
        batch.play(until=lambda: 1 in batch.runs)
        result = ItemResult(patch=batch.items[1].patch, failure=failure, no_verdict=True)
        batch.runs[1] = (batch.now + 8 * 3600, result)
        batch.play(until=lambda ends=batch.runs[1][0]: batch.now >= ends)

    assert batch.play().items[1].stage == stage

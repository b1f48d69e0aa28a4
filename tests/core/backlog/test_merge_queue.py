"""What lands, and who is blamed. Every step of a simulation asserts that what landed has passed."""

import random
from statistics import median

import pytest

from tests.core.backlog.simulation import Simulation, names_in

SEEDS = range(60)


def chains(chance, count):
    return {n: (chance.randrange(n),) for n in range(1, count) if chance.random() < 0.25}


def test_flaky_checks_and_missing_verdicts_blame_no_one():
    for seed in SEEDS:
        chance = random.Random(seed)
        batch = Simulation(
            12, seed, chance.randint(1, 6), after=chains(chance, 12), flaky=0.3, no_verdict=0.2
        ).play()

        assert batch.landed == set(range(12)), seed
        assert set(batch.paid_runs.values()) == {1}, seed
        assert not batch.state.failing, seed


def test_a_check_that_always_fails_one_time_in_five_sends_no_item_back():
    """Three failures in a row, which were once enough, come for one group in 125."""
    for seed in SEEDS:
        batch = Simulation(12, seed, parallel=1, flaky=0.2, most_flakes=1000).play()

        assert (len(batch.landed), set(batch.paid_runs.values())) == (12, {1}), seed


def test_only_the_items_that_break_a_landed_check_go_back():
    for seed in SEEDS:
        chance = random.Random(seed)
        culprits = chance.sample(range(1, 12), 2)
        batch = Simulation(
            12,
            seed,
            chance.randint(1, 8),
            after=dict.fromkeys(culprits, (0,)),
            breaks=dict.fromkeys(culprits, 0),
            flaky=0.2,
            no_verdict=0.1,
        ).play()

        assert batch.landed == set(range(12)), seed
        assert {n for n, runs in batch.paid_runs.items() if runs > 1} == set(culprits), seed
        assert names_in(batch.state.landed_tree) == set(map(str, range(12))), seed
        for item in (batch.items[n] for n in culprits):
            assert [sent.failure.message for sent in item.sent_back] == [
                "merged with the landed items, it fails"
            ]


def test_an_item_is_never_checked_under_another_items_waiver():
    waived = frozenset({1, 2, 5, 9})
    batches = [Simulation(12, seed, 8, waived=waived).play() for seed in range(10)]

    groups = [group for batch in batches for group in batch.groups]
    assert all(batch.landed == set(range(12)) for batch in batches)
    assert all(group <= waived or group.isdisjoint(waived) for group in groups)
    assert max(map(len, groups)) > 1


def test_an_item_that_has_no_retry_left_fails_and_the_others_land():
    batch = Simulation(6, retries=0, after={3: (0,)}, breaks={3: 0}).play()

    assert batch.landed == {0, 1, 2, 4, 5}
    assert batch.items[3].stage == "failed"


@pytest.mark.parametrize("parallel", [1, 4])
def test_a_landed_check_that_fails_for_an_outside_reason_is_left_out_until_it_passes(parallel):
    batch = Simulation(16, parallel=parallel)
    batch.play(until=lambda: 0 in batch.landed)

    batch.outside = {1}
    batch.play(until=lambda: len(batch.landed) >= 8)
    assert "now fails on the landed tree too" in batch.state.failing[1]

    batch.outside = set()
    batch.play()
    assert (len(batch.landed), set(batch.paid_runs.values())) == (16, {1})
    assert not batch.state.failing


def test_nothing_lands_while_the_graphs_check_fails_on_the_landed_tree():
    batch = Simulation(4)
    batch.play(until=lambda: batch.landed)
    batch.outside = {0}

    batch.play(until=lambda: batch.now > 3600)
    assert len(batch.landed) == 1
    assert "now fails where it had passed" in batch.state.waiting.message

    batch.outside = set()
    batch.play()
    assert (len(batch.landed), set(batch.paid_runs.values())) == (4, {1})
    assert batch.state.waiting is None


def test_items_that_never_get_a_verdict_are_skipped_with_their_patches_kept():
    batch = Simulation(2, no_verdict=1).play()

    (kept,) = (item for item in batch.items if item.stage != "landed")
    assert (kept.stage, kept.has_passed) == ("skipped", True)
    assert kept.failure.message == "there was no verdict on it: the mirror is down"
    assert batch.now > 12 * 3600


def test_items_that_add_to_one_changelog_all_land_with_one_retry_allowed():
    for seed in SEEDS:
        count = random.Random(seed).randint(5, 20)
        batch = Simulation(count, seed, retries=1, changelog=frozenset(range(count))).play()

        assert len(batch.landed) == count, seed
    five = Simulation(5, parallel=5, changelog=frozenset(range(5))).play()
    assert five.paid_runs.total() == 9  # each resolves one conflict, except the first


def test_a_duplicate_is_named_makes_no_commit_and_blocks_no_one():
    batch = Simulation(3, same_as={1: 0}, after={2: (1,)}, run_seconds=(5, 5)).play()

    assert batch.landed == {0, 2}
    assert (batch.items[1].stage, batch.items[1].failure.kind) == ("skipped", "duplicate")
    assert 'a duplicate of "0"' in batch.items[1].reason


def test_twenty_items_run_the_suite_at_most_30_times_within_the_time_target():
    batches = [Simulation(20, seed, own_checks=False).play() for seed in SEEDS]

    assert max(batch.suite_runs for batch in batches) + 1 <= 1.5 * 20  # and once on the base
    assert median(batch.now for batch in batches) + 5 <= 2.2 * 7 * 5


def test_one_item_at_a_time_needs_no_merge_and_no_second_check():
    assert Simulation(10, parallel=1, own_checks=False).play().suite_runs == 10

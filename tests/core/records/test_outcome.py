import pytest

from retinue.core.records.outcome import LedgerRow, Output, choose_winner
from retinue.core.records.spend import Spend

VALID = ("r:s0", Output(content="yes"))


def row(status):
    edge = {"edge": "e", "from": "a", "to": "b", "traversal": 1, "outcome": "delivered"}
    return LedgerRow(**edge, worker_id=status and "r:s0", status=status, reason="why")


@pytest.mark.parametrize("trouble", ["deadline", "budget-exhausted", "driver-failed", "edge-cap"])
def test_a_valid_output_wins_whatever_ends_the_run_after_it(trouble):
    assert choose_winner(VALID, {trouble: ""}, [row("done")], Spend()).out == VALID[1]


def test_only_a_cancel_overrides_a_valid_output():
    assert (
        choose_winner(VALID, {"deadline": "", "cancelled": ""}, [], Spend()).reason == "cancelled"
    )


@pytest.mark.parametrize(
    ("failure_reasons", "statuses", "reason"),
    [
        (["budget-exhausted", "history-limit", "deadline"], [], "deadline"),
        (["budget-exhausted", "history-limit"], [], "history-limit"),
        (["edge-cap", "driver-failed", "budget-exhausted"], ["down"], "budget-exhausted"),
        (["edge-cap", "driver-failed"], ["down"], "driver-failed"),
        (["edge-cap"], ["down"], "edge-cap"),
        ([], ["down", "down"], "all-children-down"),
        ([], [None], "no-children-spawned"),
        ([], ["down", "done"], "no-result-selected"),
    ],
)
def test_the_reason_is_the_first_that_applies(failure_reasons, statuses, reason):
    result = choose_winner(
        None, dict.fromkeys(failure_reasons, "detail"), [*map(row, statuses)], Spend()
    )

    assert result.reason == reason
    assert result.detail

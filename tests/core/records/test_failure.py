import pytest

from retinue.core.payloads.delegation import DelegationResult
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.spend import Spend


@pytest.mark.parametrize(
    ("status", "kind", "message", "output"),
    [
        ("done", "check", "the check's command exited with status 1", "a\nb"),
        ("done", "check", "the budget is spent, says the reply", ""),
        ("down", "setup", "workspace.setup[0], `make`, exited 2", "no rule"),
        ("down", "budget", "the budget is spent (perWorker.maxTurns)", ""),
        ("down", "error", "the sandbox's machine is lost", ""),
        ("cancelled", "cancelled", "the run was cancelled", ""),
        (None, "edge-cap", "traversal-cap-exhausted (max 2)", ""),
    ],
)
def test_a_stored_reason_is_read_as_the_failure_that_gives_it(status, kind, message, output):
    failure = Failure(kind=kind, message=message, output=output)
    assert stored_failure(failure.reason, status) == failure


@pytest.mark.parametrize(
    ("status", "valid", "kind"),
    [("done", True, "passed"), ("done", False, "failed"), ("down", False, "no-verdict")],
)
def test_only_a_job_that_was_judged_has_a_verdict(status, valid, kind):
    assert DelegationResult(status=status, valid=valid, spent=Spend()).verdict.kind == kind


def test_a_recorded_failure_counts_and_not_the_words_of_its_reason():
    result = DelegationResult.down("workspace.setup[0] is what the agent said", Spend())
    assert result.verdict.failure.kind == "error"

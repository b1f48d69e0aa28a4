"""Find a rejected key or an unknown model in an outcome, so that it is reported first."""

from retinue.core.records.failure import Failure
from retinue.core.records.outcome import NoWinner, Outcome
from retinue.core.records.text import one_line


def access_error(outcome: Outcome) -> str | None:
    """One line on the first such error, if the run has no winner."""
    result = outcome.result
    if not isinstance(result, NoWinner):
        return None
    failures = [(f'node "{row.to}": ', row.failure) for row in outcome.ledger]
    if result.reason == "driver-failed":
        failures.insert(0, ("", result.failure))
    for where, failure in failures:
        if failure and failure.kind == "model-access":
            return one_line(where + failure.message, 400)
    return None


def with_access_error_first(outcome: Outcome, of_lead: str | None) -> Outcome:
    """Without this, a limit that the failing workers used up would be the only reason given."""
    result = outcome.result
    if not isinstance(result, NoWinner):
        return outcome
    kinds = [row.failure_kind for row in outcome.ledger if row.worker_id]
    if of_lead and result.reason == "driver-failed":
        failure = Failure(kind="model-access", message=of_lead)
        result = result.model_copy(update={"failure": failure})
    elif (error := access_error(outcome)) and not (
        result.reason == "all-children-down" and kinds[-1] == "model-access"  # it says so already
    ):
        result = result.model_copy(update={"detail": f"{error}\n{result.detail}"})
    return outcome.model_copy(update={"result": result})

"""Reading the failure of an activity or a child workflow."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from retinue.core.payloads.run import INVALID_GRAPH


def cause_of(error: FailureError) -> BaseException:
    return (error.cause or error) if isinstance(error, ActivityError) else error


def kind_of(error: FailureError) -> str | None:
    cause = cause_of(error)
    return cause.type if isinstance(cause, ApplicationError) else None


def reason_of(error: FailureError) -> str:
    cause = cause_of(error)
    return cause.message if isinstance(cause, FailureError) else str(cause)


@contextmanager
def failing_the_run() -> Iterator[None]:
    """Before the lead's first turn there is no outcome yet, so an error fails the workflow."""
    try:
        yield
    except FailureError as error:
        of_input = kind_of(error) in (INVALID_GRAPH, "BadInput", "WorkspaceError")
        kind = INVALID_GRAPH if of_input else "Unavailable"
        raise ApplicationError(reason_of(error), type=kind, non_retryable=True) from None

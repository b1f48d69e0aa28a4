"""Waiting for a workflow that is not a child of the current execution."""

from retinue.core.payloads.delegation import DelegationResult
from retinue.core.records.outcome import NoWinner, Winner
from retinue.core.records.record import Record


class WaitForWorkflowInput(Record):
    """The input of the activity that waits for another workflow to close."""

    workflow_id: str
    first_run_id: str


class RunEnd(Record):
    """`result` is None if the `GraphRun` left no outcome, and `reason` then says why."""

    result: Winner | NoWinner | None = None
    reason: str = ""


class WorkerEnd(Record):
    """`result` is None if the `Delegation` was ended from outside, and `reason` then says how."""

    worker_id: str
    result: DelegationResult | None = None
    reason: str = ""

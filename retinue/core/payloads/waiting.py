"""Waiting for another workflow, and telling others of a wait or an end."""

from typing import Literal

from retinue.core.payloads.delegation import DelegationResult
from retinue.core.records.record import Record
from retinue.core.records.waits import ModelWait

Event = Literal["ended", "needs-person", "waits-for-credit", "waits-for-budget", "waits"]


class WaitForWorkflowInput(Record):
    """The input of the activity that waits for another workflow to close."""

    workflow_id: str
    first_run_id: str


class WorkerEnd(Record):
    """`result` is None if the `Delegation` was ended from outside, and `reason` then says how."""

    worker_id: str
    result: DelegationResult | None = None
    reason: str = ""


class WorkerWaits(Record):
    """The argument of a run's signal `worker_waits`. With no `wait`, the worker goes on."""

    worker_id: str
    wait: ModelWait | None


class Notification(Record):
    """What is posted to `notify_url`, except for `once`."""

    event: Event
    id: str  # of the run or the batch
    text: str
    once: str = ""

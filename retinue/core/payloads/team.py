"""The workers of a run that are queued or running."""

from typing import Literal

from pydantic import Field

from retinue.core.budget.account import Amounts
from retinue.core.payloads.agent import WorkerMessage
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.records.record import Record, State


class Quota(Record):
    """At most `most` of the workers whose requests have this `name` may start."""

    name: str
    most: int


class WorkerRequest(Record):
    """A worker to start. `Team` sets the `worker_id` and the `ceiling` of `delegation`."""

    key: str  # the caller's name for it, unique in the run
    delegation: DelegationInput
    ceiling: Amounts | None = None  # None: the pool's default
    quota: Quota | None = None
    background: bool = False  # it gets its id when it is queued, and not when it is admitted


class WorkerRefusal(Record):
    """Why a worker was never started."""

    kind: Literal["quota", "budget", "stopped"]
    reason: str


class WorkerState(State):
    """A worker that has not ended."""

    key: str
    node: str
    task: str  # its start only
    worker_id: str | None = None
    request: WorkerRequest | None  # None once it is admitted
    unsent: list[WorkerMessage] = Field(default_factory=list)  # they wait for it to start
    cancelled: str | None = None  # why, if it was


class ChildState(State):
    """A `Delegation` that has started and not ended."""

    execution: str  # the Temporal run id of its first execution
    detached: bool = False  # in version 2: it was told to outlive the run's execution


class SharingState(State):
    """A run's shared sandboxes, and the running workers that use them."""

    owners: dict[str, str] = Field(default_factory=dict)  # the running ones' ids, by name
    owners_started: int = 0
    folders: dict[str, str] = Field(default_factory=dict)  # by worker id
    joined: dict[str, str] = Field(default_factory=dict)  # the owners' ids, by worker id
    warnings: list[str] = Field(default_factory=list)  # of the owners that have ended


class TeamState(State):
    """The state of a run's workers. It survives continue-as-new."""

    workers: dict[str, WorkerState] = Field(default_factory=dict)  # by key, in the order asked
    ids_given: int = 0
    started: dict[str, int] = Field(default_factory=dict)  # by quota name

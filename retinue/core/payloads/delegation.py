"""The input and the result of the `Delegation` workflow."""

from typing import Any

from pydantic import model_validator

from retinue.core.budget.account import Amounts
from retinue.core.graph.models.sandbox import SandboxOptions
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.checks import (
    CheckFailed,
    CheckPassed,
    CheckVerdict,
    Evidence,
    NoVerdict,
)
from retinue.core.payloads.deployment import Backend, DeploymentConfig
from retinue.core.payloads.jobs import (
    AgentJob,
    CheckJob,
    Checks,
    CommandJob,
    Job,
    MergeJob,
    SandboxJob,
)
from retinue.core.payloads.patches import Parents, PatchSummary, Picked
from retinue.core.payloads.workspace import Base
from retinue.core.records.concerns import Concern, Waiver
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.outcome import LedgerRow, Output, WorkerStatus
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.review import Review
from retinue.core.records.spend import Spend
from retinue.core.records.ticket import Ticket


class Sharing(Record):
    """A worker's place in a shared sandbox."""

    name: str  # its node's `sharedSandbox`
    folder: str  # the name of the folder with its worktree and home


class DelegationInput(Record):
    """The input of a `Delegation`: its job, and where and within which limits it runs."""

    job: Job
    ticket: Ticket | None = None  # of the run; the launcher adds it as the job starts
    run_id: str
    run_execution: str = ""  # the Temporal run id of the run's first execution
    worker_id: str
    node: str
    row: LedgerRow | None = None  # in a flow: the edge that started it, for the journal
    ceiling: Amounts
    budget_key: str = "perWorker"  # the graph key that `ceiling` comes from, for messages
    run_deadline: float | None
    time_limit: float | None
    batch_id: str = ""  # if the run is an item, which has `run_time_limit` and no `run_deadline`
    run_time_limit: float | None = None
    sandbox: SandboxOptions
    sharing: Sharing | None = None
    base: Base | None
    setup: tuple[str, ...]
    backend: Backend
    terms: DeploymentConfig
    # After continue-as-new: a `DelegationState`, which cannot be imported here.
    state: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_stored(cls, data: Any) -> Any:
        return with_job(data) if isinstance(data, dict) and "job" not in data else data

    @property
    def outlasts_its_sandbox(self) -> bool:
        """Whether the work goes on in a new sandbox if its own stops, as after hours of sleep.

        A shared sandbox only keeps its files then, so that its workers' patches can be collected.
        """
        has_fixed_end = self.run_deadline or self.sandbox.max_lifetime_seconds
        works = isinstance(self.job, AgentJob | CommandJob | SandboxJob)
        return self.terms.version >= 3 and works and bool(self.batch_id or not has_fixed_end)

    def admitted(self, worker_id: str, ceiling: Amounts) -> "DelegationInput":
        return self.model_copy(update={"worker_id": worker_id, "ceiling": ceiling})

    def starting(self, job: Job, ticket: Ticket | None) -> "DelegationInput":
        return self.model_copy(update={"job": job, "ticket": ticket})


def with_job(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON of an input of versions 1 and 2, which had the fields of every job."""

    def fields_of(model: type[Record]) -> dict[str, Any]:
        keys = (field.alias for field in model.model_fields.values())
        return {key: stored[key] for key in keys if key in stored}

    # The oldest histories record no role. In them, only a lead has no check.
    role = stored.get("role") or ("worker" if stored.get("check") else "lead")
    if role == "check" and stored.get("merge"):
        in_place = stored.get("checksWhereItMerges", False)
        job = fields_of(MergeJob) | {"kind": "merge", "checksInPlace": in_place}
    elif role == "check":
        job = fields_of(CheckJob) | {"kind": "check"}
    elif stored.get("command"):
        job = fields_of(CommandJob) | {"kind": "command"}
    else:
        job = fields_of(AgentJob) | {"kind": "agent", "role": role}
    job["task"] = {"text": stored.get("task")}
    job["parents"] = fields_of(Parents) | {"start": stored.get("merge") or stored.get("startFrom")}
    job["checks"] = fields_of(Checks) | {"extra": stored.get("extraChecks", [])}
    return fields_of(DelegationInput) | {"job": job}


class DelegationResult(Record):
    """The result of a `Delegation`."""

    status: WorkerStatus
    valid: bool = False
    reason: str | None = None
    failure: Failure | None = None  # earlier releases stored only `reason`; read it by `verdict`
    output: Output | None = None
    patch: BlobRef | None = None
    log: BlobRef | None = None  # the last page of an agent CLI's transcript
    spent: Spend
    warnings: tuple[str, ...] = ()
    changes: PatchSummary | None = None  # of `patch`, if it was judged
    evidence: Evidence | None = None  # of a command check
    concerns: tuple[Concern, ...] = ()  # all that were raised, waived or not
    waivers: tuple[Waiver, ...] = ()  # of those concerns
    failed_check: int | None = None  # the index in `extra_checks`
    conflicts: tuple[str, ...] = ()  # of the merge that it started from
    picked: tuple[Picked, ...] = ()  # for each change of a `PickJob`
    conversation: SavedConversation | None = None
    whole_reply: str | None = None  # if it was asked for, and `output` has only part of it
    review: Review | None = None  # a reviewer's

    @classmethod
    def down(cls, message: str, spent: Spend) -> "DelegationResult":
        """For a delegation that could not start, or that ended with no result of its own."""
        failure = Failure(kind="error", message=message)
        return cls(status="down", reason=failure.reason, failure=failure, spent=spent)

    @property
    def verdict(self) -> CheckVerdict:
        if self.valid:
            return CheckPassed(reason=self.reason)
        failure = self.failure or stored_failure(self.reason or "", self.status)
        return CheckFailed(failure=failure) if self.status == "done" else NoVerdict(failure=failure)

    @property
    def row_failure(self) -> Failure | None:
        verdict = self.verdict
        return None if isinstance(verdict, CheckPassed) else verdict.failure.shortened()

    @property
    def reply(self) -> str:
        return self.whole_reply or (self.output.content if self.output else "")

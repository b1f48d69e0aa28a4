"""What the journal says. Kinds and fields may be added; none may be renamed or removed."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from retinue.core.graph.models.budget import Budget
from retinue.core.graph.outline import Outline
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.checks import Evidence, Stage
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.origin import FollowUp
from retinue.core.payloads.patches import PatchSummary
from retinue.core.payloads.status import Approval
from retinue.core.payloads.workspace import Base
from retinue.core.records.concerns import Concern, Waiver
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import LedgerRow, Outcome, Output, WorkerStatus
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.review import Review
from retinue.core.records.spend import Spend
from retinue.core.records.ticket import Ticket

Ending = Literal["completed", "cancelled", "failed", "terminated", "timed-out"]


class Event(Record):
    """The base of all journal entries."""

    at: datetime
    worker_id: str  # `<run>:lead` for events of the lead and of the whole run


class Started(Event):
    """The run started. The fields are empty if the input was not a graph."""

    kind: Literal["started"] = "started"
    graph: str = ""
    node: str = ""
    harness: str = ""
    task: str = ""
    budget: Budget = Field(default_factory=Budget)
    repo: str | None = None
    checks: tuple[str, ...] = ()  # what a winner has passed, in words
    follows: FollowUp | None = None
    spent_before: Spend = Field(Spend(), exclude_if=lambda spent: spent == Spend())  # on a retry
    ticket: Ticket | None = Field(None, exclude_if=lambda ticket: ticket is None)
    is_flow: bool = False  # then it has no lead, so `node` and `harness` are empty
    outline: Outline = Field(default_factory=Outline)
    inherited: BlobRef | None = None  # accepted work of other runs that it started from


class Pinned(Event):
    """The commit that the run's sandboxes start from."""

    kind: Literal["pinned"] = "pinned"
    base: Base


class Scripted(Event):
    """Every agent of the run gets a scripted model, so nothing is paid."""

    kind: Literal["scripted"] = "scripted"


class Spawned(Event):
    """A worker was started."""

    kind: Literal["spawned"] = "spawned"
    node: str
    harness: str
    task: str
    row: LedgerRow | None = None  # in a flow or a map: the edge that started it
    checks_only: bool = False  # it merges or checks, with no agent, and has no row in the ledger
    read_only: bool = False  # its patch is the one that it was given
    # The name of the shared sandbox that it works in or, with an id such as `shared0`, owns.
    shared_sandbox: str | None = Field(None, exclude_if=lambda name: name is None)


class Routed(Event):
    """A row of a flow's ledger that started no worker, such as a finish or a gate's decision."""

    kind: Literal["routed"] = "routed"
    row: LedgerRow


class GateOpened(Event):
    """A gate began to wait for a person."""

    kind: Literal["gate"] = "gate"
    gate: WaitingGate


class Refused(Event):
    """A request to start a worker was refused."""

    kind: Literal["refused"] = "refused"
    row: LedgerRow


class Step(Event):
    """One of Retinue's own activities started, such as creating a sandbox."""

    kind: Literal["step"] = "step"
    doing: str


class Said(Record):
    """One message that was sent to the model."""

    role: str  # system, user or tool
    text: str
    tool: str | None = None


class Told(Event):
    """A model turn began, with these messages new to the model."""

    kind: Literal["told"] = "told"
    number: int
    messages: tuple[Said, ...]


class Asked(Record):
    """A tool call that the model requested."""

    tool: str
    arguments: str | BlobRef


class Turn(Event):
    """The model answered. A long answer is in `message`, as the JSON that the model sent."""

    kind: Literal["turn"] = "turn"
    number: int
    text: str
    message: BlobRef | None = None
    calls: tuple[Asked, ...]
    spend: Spend
    error: str | None = None


class Compacted(Event):
    """The conversation was shortened: old tool output was dropped, or a summary was written."""

    kind: Literal["compacted"] = "compacted"
    tokens_before: int
    tokens_after: int
    summary: str | None = None
    spend: Spend


class Call(Event):
    """A host tool, or a `cli-base` worker's own, began to run."""

    kind: Literal["call"] = "call"
    call_id: str
    tool: str
    arguments: str | BlobRef
    on_host: bool


class Result(Event):
    """A tool call returned."""

    kind: Literal["result"] = "result"
    call_id: str
    tool: str
    text: str
    whole: BlobRef | None = None
    is_error: bool = False
    on_host: bool


class Waiting(Event):
    """A tool call began to wait for approval."""

    kind: Literal["approval"] = "approval"
    approval: Approval


class Ruled(Event):
    """A tool call was approved or denied."""

    kind: Literal["ruling"] = "ruling"
    call_id: str
    tool: str
    approved: bool
    by: str
    reason: str


class Steered(Event):
    """The agent `worker_id` was sent a message."""

    kind: Literal["steered"] = "steered"
    text: str
    by: Literal["user", "lead"] = "user"


class Spent(Event):
    """What this agent's own model calls have cost so far."""

    kind: Literal["spent"] = "spent"
    total: Spend


class Progress(Event):
    """An agent CLI's latest action, and the last page of its transcript.

    Only the latest is kept.
    """

    kind: Literal["progress"] = "progress"
    doing: str
    log: BlobRef | None


class Printed(Event):
    """The output so far of an install, a setup or a check. `step` tells one agent's logs apart."""

    kind: Literal["printed"] = "printed"
    step: str
    doing: str = ""
    log: BlobRef | None = None


class Checked(Event):
    """A check gave its verdict."""

    kind: Literal["checked"] = "checked"
    valid: bool
    reason: str | None
    stage: Stage = "patch"
    evidence: Evidence | None = None


class Settled(Event):
    """A worker ended. `spent` is None for a delegation that was ended from outside."""

    kind: Literal["settled"] = "settled"
    status: WorkerStatus
    valid: bool = False
    reason: str | None = None
    failure: Failure | None = Field(None, exclude_if=lambda failure: failure is None)
    output: Output | None = None
    patch: BlobRef | None = None
    log: BlobRef | None = None
    spent: Spend | None = None
    warnings: tuple[str, ...] = ()
    conversation: SavedConversation | None = None
    changes: PatchSummary | None = None
    evidence: Evidence | None = None
    waivers: tuple[Waiver, ...] = Field((), exclude_if=lambda given: not given)
    failed_check: int | None = None  # set if an extra check failed, such as an item's own
    review: Review | None = Field(None, exclude_if=lambda review: review is None)
    concerns: tuple[Concern, ...] = Field((), exclude_if=lambda found: not found)


class Cancelling(Event):
    """Someone asked to cancel the run."""

    kind: Literal["cancelling"] = "cancelling"


class Ended(Event):
    """A run that failed, was terminated or timed out has a `detail` and no `outcome`."""

    kind: Literal["ended"] = "ended"
    state: Ending
    outcome: Outcome | None = None
    detail: str = ""


Entry = Annotated[
    Started
    | Pinned
    | Scripted
    | Spawned
    | Routed
    | GateOpened
    | Refused
    | Step
    | Told
    | Turn
    | Compacted
    | Call
    | Result
    | Waiting
    | Ruled
    | Steered
    | Spent
    | Progress
    | Printed
    | Checked
    | Settled
    | Cancelling
    | Ended,
    Field(discriminator="kind"),
]

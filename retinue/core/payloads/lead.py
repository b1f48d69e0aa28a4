"""What a run with a lead records of its workers, and what the lead can learn about them."""

from typing import Any

from pydantic import Field, model_validator

from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.flow import FlowState
from retinue.core.payloads.patches import Revision
from retinue.core.records.concerns import Concern, Waiver
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import LedgerRow, Output, Reason
from retinue.core.records.record import BlobRef, Record, State
from retinue.core.records.spend import Spend


class OpenSpawn(State):
    """A spawn whose worker has not ended."""

    row: LedgerRow
    start_from: BlobRef | None = None
    parents: tuple[str, ...] = ()  # the workers whose patches it starts from
    in_background: bool = False  # the lead was told that it runs, and must be told of its end


class RunningMaps(State):
    """The maps that run over one worker's result."""

    is_awaited: bool  # by a blocking spawn
    flow: FlowState = Field(default_factory=FlowState)
    joins: list[dict[str, str | bool | None]] = Field(default_factory=list)  # as the lead is told
    ended: bool = False
    error: str | None = None


class LeadState(State):
    """The state of a lead's delegations. It survives continue-as-new."""

    rows: list[LedgerRow | None] = Field(default_factory=list)  # in the order asked; None if open
    open: dict[int, OpenSpawn] = Field(default_factory=dict)  # by position in `rows`
    asked: dict[str, int] = Field(default_factory=dict)  # by edge id
    revisions: dict[str, Revision] = Field(default_factory=dict)  # for startFrom, by worker id
    # By node: its last worker that left a conversation, and that conversation.
    conversations: dict[str, tuple[str, SavedConversation]] = Field(default_factory=dict)
    maps: dict[str, RunningMaps] = Field(default_factory=dict)  # by their source's worker id
    replied: bool = False  # an agent CLI lead waits to be woken
    first_valid: tuple[str, Output] | None = None
    # Of the first valid output. Until there is one, of the last output that was judged.
    concerns: tuple[Concern, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    last_ending: Failure | None = None  # of the last worker, which may have asked or given up
    # Reported as the no-winner reason. They do not stop the run.
    failure_reasons: dict[Reason, str] = Field(default_factory=dict)
    exhausted_edges: list[str] = Field(default_factory=list)
    ledger_bytes: int = 0

    @model_validator(mode="before")
    @classmethod
    def _read_stored(cls, data: Any) -> Any:
        return with_revisions(data) if isinstance(data, dict) and "patches" in data else data


def with_revisions(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON of a `LeadState` of version 2, which kept patches and parents apart."""
    revisions = {
        name: {"id": name, "patch": patch, "parents": stored["parents"].get(name, [])}
        for name, patch in stored["patches"].items()
    }
    others = {key: value for key, value in stored.items() if key not in ("patches", "parents")}
    return others | {"revisions": revisions}


class DiffRequest(Record):
    """The part of a worker's patch that the lead wants to read."""

    patch: BlobRef | None
    path: str | None  # only this file, or the files in this folder
    offset: int


class ObserveWorkerInput(ActivityInput):
    """The input of the activity that reads a worker's progress, reply or diff."""

    worker_id: str
    ended: bool
    diff: DiffRequest | None = None  # in place of its progress or its reply


class WorkerProgress(Record):
    """The answer to a `Delegation`'s query `progress`."""

    spent: Spend
    recent: tuple[str, ...]  # its last tool calls, the latest last
    unread: int


class Observation(Record):
    """Only the fields that apply are set."""

    tokens: int | None = None
    recent: tuple[str, ...] | None = None
    unread_messages: int | None = None
    reply: str | None = None
    diff: str | None = None
    next_offset: int | None = None

"""The payloads of a run's queries and updates."""

from datetime import datetime

from pydantic import Field

from retinue.core.graph.models.budget import Budget
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.gates import WaitingGate
from retinue.core.records.outcome import LedgerRow
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line


class Approval(Record):
    """A host tool call that waits for a person. `arguments` is JSON text, in a blob if long."""

    call_id: str
    worker_id: str
    tool: str
    arguments: str | BlobRef


class Decision(Record):
    """The argument of the `approve` and `deny` updates."""

    call_id: str
    by: str = Field("", max_length=200)
    reason: str = Field("", max_length=4000)


class ApprovalResult(Decision):
    """A person's decision to approve or deny a tool call."""

    approved: bool


class RunningWorker(Record):
    """A running worker, as the `status` query lists it."""

    worker_id: str
    node: str
    task: str  # its start only


class Status(Record):
    """The answer to the `status` query. A worker's spend is added to `spent` when it ends."""

    run_id: str
    graph: str
    budget: Budget
    deadline: float | None
    spent: Spend
    reserved_tokens: int
    reserved_usd: float
    running: tuple[RunningWorker, ...]
    ledger: tuple[LedgerRow, ...]
    approvals: tuple[Approval, ...]
    gates: tuple[WaitingGate, ...] = ()


class Summary(Record):
    """What a list of runs shows. It is the run's memo `summary`."""

    graph: str
    started_at: datetime | None = None  # of its first execution
    backend: str | None = None
    result: str | None = None  # `winner`, or the reason why there is none
    spent: Spend | None = None


def name_of(graph: Graph) -> str:
    return one_line(graph.name or "+".join(node.id for node in graph.nodes), 60)

"""All that a run knows about its flow. `workflows.flow` has the functions that change it."""

from typing import Literal

from pydantic import Field

from retinue.core.budget.account import Amounts
from retinue.core.graph.models.routing import Ending
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.patches import Revision
from retinue.core.payloads.review import CheckFindings
from retinue.core.records.concerns import Concern, Waiver
from retinue.core.records.failure import AgentEnding, Failure
from retinue.core.records.outcome import LedgerRow, Output, Reason, StopEdge
from retinue.core.records.record import BlobRef, Record, State
from retinue.core.records.review import Review
from retinue.core.records.spend import Spend

# A visit's place in the flow, whatever the timing: its distance from the entry, its edge's
# position in the file, that edge's traversal, and the target's position in a fork.
Order = tuple[int, ...]


class Report(Record):
    """How one visit of a node or a gate ended."""

    node: str
    ending: Ending
    reply: str  # kept as text, so that no JSON of an agent's can pass for a blob reference
    reason: str | None = None
    failure: Failure | None = None
    worker_id: str | None = None
    order: Order = ()
    heads: tuple[str, ...] = ()  # the revisions that it passes on; none means the base
    after_writer: bool = False  # it, or a node before it, was allowed to change files
    is_review: bool = False  # it could change nothing, so its result is about the patch it saw
    findings: CheckFindings | None = None  # of a node that another one reviews


class ItemResult(Record):
    """How one item of a map ended. A failed one has a `reason`."""

    index: int
    item: str  # as JSON
    outcome: Literal["delivered", "down", "invalid", "empty", "refused", AgentEnding]
    reply: str = ""
    reason: str | None = None
    heads: tuple[str, ...] = ()
    after_writer: bool = False


class NodeInput(Record):
    """What a visit is told, beside the run's task."""

    task: str | None = None  # an entry's own, as JSON
    item: str | None = None  # a map's item, as JSON
    sources: tuple[Report, ...] = ()
    evidence: tuple[Report, ...] = ()
    items: tuple[ItemResult, ...] | None = None  # for a map's join


class Visit(State):
    """A node, a gate or a map that an edge has led to, and that has not been routed onward."""

    id: str
    kind: Literal["node", "gate", "map"]
    name: str  # of the node or the gate, or the id of the map's edge
    scope: str
    order: Order
    row: LedgerRow
    brief: NodeInput
    heads: tuple[str, ...] = ()
    after_writer: bool = False
    directive: str | None = None
    resume: SavedConversation | None = None
    started: bool = False
    question: WaitingGate | None = None  # set while a gate waits for its answer
    # It has ended, and is routed as soon as no earlier visit can affect the choice of its edge.
    report: Report | None = None
    conversation: SavedConversation | None = None


class FlowFailure(Record):
    """Why a flow has no winner, or why a map's item failed."""

    reason: Reason
    detail: str
    stopped: StopEdge | None = None
    failure: Failure | None = None


class MapState(State):
    """A map that is running. Its items are started in the order of the list."""

    scope: str
    items: list[str]  # as JSON
    started: int = 0
    results: list[ItemResult] = Field(default_factory=list)


class FlowScope(State):
    """The flow itself, or the nested flow of one item of a map."""

    id: str = ""
    map_edge: str | None = None  # for an item: the id of the map's edge
    map_visit: str | None = None
    index: int | None = None
    prefix: Order = ()  # puts its rows in their place in the ledger
    visits: dict[str, Visit] = Field(default_factory=dict)
    traversals: dict[str, int] = Field(default_factory=dict)  # by edge id, refused ones included
    latest: dict[str, Report] = Field(default_factory=dict)  # the last valid report, by node
    refusals: dict[str, Report] = Field(default_factory=dict)  # the last one, by reviewer
    conversations: dict[str, SavedConversation] = Field(default_factory=dict)  # by node
    arrivals: dict[str, list[Report]] = Field(default_factory=dict)  # at a join, by member
    outputs: list[Report] = Field(default_factory=list)
    left_out: list[Report] = Field(default_factory=list)  # invalid endings of last nodes
    failure: FlowFailure | None = None
    # For an item with an `itemBudget`:
    spent: Spend = Field(default_factory=Spend)
    reserved: dict[str, Amounts] = Field(default_factory=dict)  # by visit id
    deadline: float | None = None


class Passed(Record):
    """A node's own check that a patch has passed."""

    node: str
    patch: BlobRef | None
    concerns: tuple[Concern, ...] = ()
    waivers: tuple[Waiver, ...] = ()  # the user's


class FlowState(State):
    """All the state of a running flow. It survives continue-as-new."""

    scopes: dict[str, FlowScope] = Field(default_factory=dict)  # the flow's own has the id ""
    maps: dict[str, MapState] = Field(default_factory=dict)  # by visit id
    start: BlobRef | None = None  # the patch that the run continues from
    revisions: dict[str, Revision] = Field(default_factory=dict)
    authors: dict[str, str] = Field(default_factory=dict)  # worker ids, by revision
    rows: list[tuple[Order, LedgerRow]] = Field(default_factory=list)  # sorted
    exhausted_edges: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    ledger_bytes: int = 0
    unnoted: list[LedgerRow] = Field(default_factory=list)  # rows that the journal still lacks
    passed: Passed | None = None  # the most recent one
    review: Review | None = None  # the most recent one
    # The waivers in the reviews that approved a patch, by its digest.
    waived: dict[str, tuple[Waiver, ...]] = Field(default_factory=dict)
    # Of the last patch that was judged.
    concerns: tuple[Concern, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    winner: tuple[str, Output] | None = None

    @property
    def gates(self) -> tuple[WaitingGate, ...]:
        """The questions that wait for a person, in the order of the flow."""
        scope = self.scopes.get("")
        visits = scope.visits.values() if scope and not scope.failure else ()
        return tuple(v.question for v in sorted(visits, key=lambda v: v.order) if v.question)

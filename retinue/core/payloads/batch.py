"""A batch's input, its state, and the inputs and results of its activities."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field, model_validator

from retinue.core.budget.account import Amounts
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.part import Part
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.batch_changes import BatchBudget, ChangeRecord
from retinue.core.payloads.checks import ExtraCheck
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.origin import RunOrigin
from retinue.core.payloads.patches import Merge
from retinue.core.payloads.run import RunConfig
from retinue.core.payloads.workspace import Base
from retinue.core.records.batch import ItemStatus
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.outcome import Output
from retinue.core.records.record import BlobRef, Record, State
from retinue.core.records.spend import Spend
from retinue.core.records.ticket import Ticket

BATCH_WORKFLOW = "GraphBatch"
ITEM_WAITS = "item_waits"  # a signal
DEFAULT_PARALLEL = 4
DEFAULT_RETRIES = 2
_KEPT_REPORTS = 1000

# Before an item has its final status:
#   waiting   it has not run, or it goes back to its author
#   running   its GraphRun is open
#   queued    it passed, and waits for its turn to be merged
#   merged    the merged tree passed its checks; the earlier items' own checks have yet to run
Stage = ItemStatus | Literal["waiting", "running", "queued", "merged"]


class Item(Record):
    """One ticket of a backlog."""

    id: str
    task: str
    check: str | None = None
    after: tuple[str, ...] = ()
    params: dict[str, Any] = Field(default_factory=dict)
    title: str | None = None  # the tracker's. `task` starts with it
    issue: str | None = None  # as in `Ticket`
    notes: tuple[str, ...] = ()  # for a person: what was left out when the item was read

    @property
    def ticket(self) -> Ticket:
        return Ticket(text=self.task, id=self.id, title=self.title, issue=self.issue)


class BatchInput(Part):
    """The input of `GraphBatch`. `items` may be a reference to them, as a JSON array."""

    graph: dict[str, Any]
    items: BlobRef | list[Any]
    budget: BatchBudget = Field(default_factory=BatchBudget)
    parallel: int = Field(DEFAULT_PARALLEL, ge=1, le=256, strict=True)
    merge: bool = Field(True, strict=True)
    # How often an item goes back to its author from the merge queue.
    retries: int = Field(DEFAULT_RETRIES, ge=0, le=10, strict=True)
    from_: str | None = Field(None, alias="from")  # an earlier batch, whose landed items are kept
    origin: RunOrigin | None = None  # the base and its check's result, if they are known already


class Backlog(Record):
    """The graph and the items, in the blob store. Everything else names an item by its index."""

    graph: dict[str, Any]
    items: tuple[Item, ...]
    checks: tuple[ExtraCheck, ...]  # each distinct one, which everything else names by its index
    checks_of: tuple[tuple[int, ...], ...]  # by item. The graph's command, if any, comes first
    budgets: dict[int, Amounts]  # the graph's, with each item's params


class BatchPlan(Record):
    """What the workflow needs to know of a valid input. It holds no item's text."""

    backlog: BlobRef
    graph: Graph  # as the first item has it
    after: dict[int, tuple[int, ...]]
    checks_of: tuple[tuple[int, ...], ...]  # as in the backlog
    caps: Amounts
    ceiling: Amounts  # of one item, over all its runs
    ceilings: dict[int, Amounts] = Field(default_factory=dict)  # where params make it another
    parallel: int
    merge: bool
    retries: int


class Wait(Record):
    """What an item's open run waits for."""

    kind: Literal["gate", "approval", "credit"]
    message: str = ""


class ItemWaits(Record):
    """The argument of the signal `item_waits`. With no `wait`, the run goes on."""

    run_id: str
    wait: Wait | None


class SentBack(Record):
    """Why an item went back to its author after the run `run_id`."""

    run_id: str | None  # None: it had not run
    failure: Failure | None = None
    request: str = ""  # a person's answer or request


class Alone(Record):
    """An item on a tree with only the items that it comes after. It passed if nothing failed."""

    items: tuple[int, ...]  # by index, in the order of merging. The item itself is the last
    trees: tuple[BlobRef | None, ...] = ()  # after each of them
    failure: Failure | None = None


class ItemState(State):
    """An item that has started. Patches are against the batch's base."""

    index: int
    id: str = ""
    stage: Stage = "waiting"
    reason: str | None = None
    run_ids: tuple[str, ...] = ()
    execution: str = ""  # the Temporal run id of its last run's first execution
    spent: Spend = Field(default_factory=Spend)
    merge_base: BlobRef | None = None  # the tree of other items that its last run started from
    patch: BlobRef | None = None  # what its last run made of that tree
    output: Output | None = None
    checks: tuple[str, ...] = ()  # those that it passed, in words
    tree: BlobRef | None = None  # the batch's tree once this item is merged
    report: BlobRef | None = None  # the JUnit report of the graph's check on `tree`
    start_report: BlobRef | None = None  # the JUnit report of that check on `merge_base`
    position: int | None = None  # in the order of merging
    outdated: bool = False  # `merge_base` holds an item that has since gone back to its author
    broken: tuple[int, ...] = ()  # other items' checks that it has broken, and must now pass
    failure: Failure | None = None
    base: Base | None = None  # of its patches, if that is no longer the batch's
    has_passed: bool = False  # `patch` passed in its run, so merging it needs no model call
    sent_back: tuple[SentBack, ...] = ()  # the last few times
    waits_for: Wait | None = None
    alone: Alone | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_stored(cls, data: Any) -> Any:
        """Version 2 recorded a failure as text."""
        if isinstance(data, dict) and data.get("reason") and not data.get("failure"):
            return data | {"failure": stored_failure(data["reason"])}
        return data


class BatchState(State):
    """All that a `GraphBatch` needs to continue as new."""

    plan: BatchPlan
    config: RunConfig | None = None
    base: Base | None = None
    stages: list[Stage]  # by index
    active: dict[int, ItemState] = Field(default_factory=dict)  # started, and not yet final
    queue: list[int] = Field(default_factory=list)
    merged: list[int] = Field(default_factory=list)  # in order, on top of `landed_tree`
    first_tree: BlobRef | None = None  # what an earlier batch had landed
    landed_tree: BlobRef | None = None
    landed_count: int = 0
    reports: dict[int, BlobRef] = Field(default_factory=dict)  # by check: the last that landed
    finished: list[ItemState] = Field(default_factory=list)  # those that are in no page yet
    pages: list[BlobRef] = Field(default_factory=list)  # each is a JSON array of `ItemState`
    spent: Spend = Field(default_factory=Spend)
    reserved: dict[int, Amounts] = Field(default_factory=dict)
    no_more_runs: str | None = None  # why
    checks_started: int = 0

    @property
    def children(self) -> list[str]:
        """As it continues as new: the ids of the runs that are open."""
        return [self.active[index].run_ids[-1] for index in self.reserved]

    def keep_reports(self, landed: Iterable[ItemState]) -> None:
        new = self.reports_of(landed)
        older = [each for each in self.reports.items() if each[0] not in new]
        self.reports = dict([*older, *new.items()][-_KEPT_REPORTS:])

    def reports_of(self, items: Iterable[ItemState]) -> dict[int, BlobRef]:
        """The items' JUnit reports, by the index of the check that made each."""
        return {self.plan.checks_of[it.index][0]: it.report for it in items if it.report}


class BatchProgress(Record):
    """The memo `progress`. Its values in history let a reader follow a batch with no host."""

    backlog: BlobRef
    pages: tuple[BlobRef, ...] = ()  # only in an execution's first memo
    base: Base | None = None  # only in an execution's first memo
    caps: Amounts
    merge: bool
    items: tuple[ItemState, ...]  # those that changed
    landed_tree: BlobRef | None
    spent: Spend  # by the runs that have ended
    no_more_runs: str | None = None
    version: int = 2  # of the workflow. Version 2 did not record it
    waiting: Failure | None = None  # why the merge queue has no verdict
    warnings: tuple[str, ...] = ()
    changes: tuple[ChangeRecord, ...] = ()


class PrepareItemInput(ActivityInput):
    """The input of the activity that prepares the run of one batch item."""

    backlog: BlobRef
    item: ItemState
    share: Amounts | None  # what the run may spend; None when no run is to start
    reports: dict[int, BlobRef] = Field(default_factory=dict)  # of the checks that it has broken
    pages: tuple[BlobRef, ...] = ()  # without merging: where the items in its `after` are


class PreparedItem(Record):
    """A batch item's graph and checks, ready to run."""

    id: str
    graph: Graph
    checks: tuple[ExtraCheck, ...]
    conversations: dict[str, SavedConversation] = Field(default_factory=dict)  # by node
    dependencies: Merge | None = None
    ticket: Ticket | None = None


class LoadChecksInput(ActivityInput):
    """The input of the activity that loads some of a backlog's checks."""

    backlog: BlobRef
    checks: tuple[int, ...]
    reports: dict[int, BlobRef]  # by check


class ReadRunInput(ActivityInput):
    """The input of the activity that reads the result of an item's run."""

    run_id: str


class StoreItemsInput(ActivityInput):
    """The input of the activity that puts item states in the blob store."""

    items: tuple[ItemState, ...]


class FinishBatchInput(ActivityInput):
    """The input of the activity that builds a batch's outcome."""

    progress: BatchProgress

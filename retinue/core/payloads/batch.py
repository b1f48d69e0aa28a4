"""A batch's input, its state, and the inputs and results of its activities."""

from typing import Any, Literal

from pydantic import Field, model_validator

from retinue.core.budget.account import Amounts
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.part import Part
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.batch_changes import BatchBudget, Change, ChangeRecord
from retinue.core.payloads.cases import Case, Grade
from retinue.core.payloads.checks import BaseResult, ExtraCheck, Resolves
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.origin import RunOrigin, Unreviewed
from retinue.core.payloads.patches import Merge
from retinue.core.payloads.run import RunConfig
from retinue.core.payloads.workspace import Base
from retinue.core.records.batch import ItemStatus
from retinue.core.records.concerns import ConcernKind
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.outcome import Output
from retinue.core.records.record import BlobRef, Record, State
from retinue.core.records.spend import Spend
from retinue.core.records.ticket import Ticket

BATCH_WORKFLOW = "GraphBatch"
ITEM_WAITS = "item_waits"  # a signal
DEFAULT_PARALLEL = 4
DEFAULT_RETRIES = 2
PAGE_ITEMS = 100  # item states that are stored, loaded or merged together

# Before an item has its final status:
#   waiting   it has not run, it goes back to its author, or it waits for budget
#   running   its GraphRun is open
#   queued    it passed, and waits for its turn to be merged
#   merged    it is in the group whose merged tree is being checked
Stage = ItemStatus | Literal["waiting", "running", "queued", "merged"]
UNFINISHED = ("waiting", "running", "queued", "merged")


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
    cases: BlobRef | None = None  # of an eval: a JSON array with a `Case` for each item


class Backlog(Record):
    """The graph and the items, in the blob store. Everything else names an item by its index."""

    graph: dict[str, Any]
    items: tuple[Item, ...]
    cases: tuple[Case, ...] = ()  # of an eval, by item. Each has its own graph
    checks: tuple[ExtraCheck, ...]  # each distinct one, which everything else names by its index
    checks_of: tuple[tuple[int, ...], ...]  # by item. The graph's command, if any, comes first
    budgets: dict[int, Amounts]  # the graph's, with each item's params
    default_budget: Amounts = Field(default_factory=dict)  # of an item, beside the graph's
    warnings: tuple[str, ...] = ()  # what was left out when the items were read


class BatchPlan(Record):
    """What the workflow needs to know of a valid input. It holds no item's text."""

    backlog: BlobRef
    graph: Graph  # as the item `first` has it
    first: int = 0
    after: dict[int, tuple[int, ...]]
    checks_of: tuple[tuple[int, ...], ...]  # as in the backlog
    caps: Amounts
    ceiling: Amounts  # of one item, over all its runs. It is the graph's budget
    ceilings: dict[int, Amounts] = Field(default_factory=dict)  # where params make it another
    parallel: int
    merge: bool
    retries: int
    warnings: tuple[str, ...] = ()  # the last few of the backlog's
    is_eval: bool = False
    with_tests: tuple[int, ...] = ()  # an eval's cases that may be graded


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
    at_merge: bool = False  # the merge queue sent it back
    request: str = ""  # a person's answer or request


class Alone(Record):
    """An item on a tree with only the items that it comes after. It passed if nothing failed."""

    items: tuple[int, ...]  # by index, in the order of merging. The item itself is the last
    trees: tuple[BlobRef | None, ...] = ()  # after each of them
    failure: Failure | None = None


class Shortage(Record):
    """A run that the batch gave less than the item's ceiling, and that stopped for lack of it."""

    share: Amounts  # only in the unit that it lacked
    spent: Spend


class Work(Record):
    """What a run made of an item, while the item goes on with other work. See `ItemState`."""

    run_id: str
    base: Base | None
    merge_base: BlobRef | None
    patch: BlobRef | None
    sent_back: tuple[SentBack, ...]
    output: Output | None
    checks: tuple[str, ...]
    waived: tuple[ConcernKind, ...]
    failure: Failure | None  # None: it passed


class ItemState(State):
    """An item that has started. Patches are against the batch's base."""

    index: int
    id: str = ""
    stage: Stage = "waiting"
    failure: Failure | None = None  # why it failed, was skipped, or waits
    sent_back: tuple[SentBack, ...] = ()  # the last few times
    # Its runs. The last is the one that its work comes from
    run_ids: tuple[str, ...] = ()
    execution: str = ""  # the Temporal run id of its last run, once that has started
    waits_for: Wait | None = None
    spent: Spend = Field(default_factory=Spend)
    spent_before_retry: Spend | None = None  # a person's retry gives it its ceiling again
    shortage: Shortage | None = None
    # Its work
    base: Base | None = None  # of its patches, if that is no longer the batch's
    merge_base: BlobRef | None = None  # the tree of other items that its last run started from
    patch: BlobRef | None = None  # what its last run made of that tree
    # The conflicts that are marked in `patch`, until a run has told a model of them
    unread_conflicts: tuple[str, ...] = Field((), exclude_if=lambda conflicts: not conflicts)
    outdated: bool = False  # `merge_base` holds an item that was taken out while this one ran
    has_passed: bool = False  # `patch` passed in its run, so merging it needs no model call
    output: Output | None = None
    checks: tuple[str, ...] = ()  # those that it passed, in words
    waived: tuple[ConcernKind, ...] = ()
    own_report: BlobRef | None = None  # the JUnit report of the graph's check on `patch`
    # A retry of an item that had passed. If it fails, the item takes its earlier work again
    before_retry: Work | None = Field(None, exclude_if=lambda work: work is None)
    failed_retry: Work | None = Field(None, exclude_if=lambda work: work is None)
    # In the merge queue. Times are in seconds since the epoch
    queued_at: float = 0
    returns: int = 0  # how many of its `retries` it has used
    conflicts: tuple[str, ...] = ()  # the paths in which it conflicted with the landed items
    resolves: Resolves | None = None
    broken: tuple[int, ...] = ()  # other items' checks that it has broken, and must now pass
    keeps_place: bool = False  # it had landed, and the items after it wait for its new result
    delays: int = 0  # tries in a row that gave no verdict
    delayed_since: float = 0
    not_before: float = 0
    # Once it has landed
    position: int | None = None  # in the order of landing. It is kept while it is merged again
    tree: BlobRef | None = None  # the batch's tree with this item and those before it
    ends_group: bool = False  # `tree` itself was checked
    report: BlobRef | None = None  # the JUnit report of the graph's check on its group's tree
    alone: Alone | None = None
    # In an eval
    grade: Grade | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_stored(cls, data: Any) -> Any:
        """Version 2 recorded a failure as text, and only the stage of an item that had passed."""
        if not isinstance(data, dict):
            return data
        if data.get("reason") and not data.get("failure"):
            data = data | {"failure": stored_failure(data["reason"])}
        if data.get("stage") in ("queued", "merged", "landed", "passed"):
            data = {key: it for key, it in data.items() if key != "has_passed"}
            data["hasPassed"] = True
        return data

    @property
    def reason(self) -> str | None:
        if not self.failure and self.failed_retry and (failure := self.failed_retry.failure):
            return f"its retry failed, so its earlier result stays: {failure.reason}"
        return self.failure.reason if self.failure else None

    @property
    def needs_grade(self) -> bool:
        """For an eval's case with tests."""
        has_ended = self.stage in ("passed", "failed", "needs-input")
        return has_ended and not (self.grade and self.grade.is_final)

    @property
    def requests(self) -> list[str]:
        """What a person has added to its task, oldest first."""
        return [each.request for each in self.sent_back if each.request]


class FailedCheck(Record):
    """`check` is its index in the backlog, or None for a graph's check function."""

    check: int | None
    failure: Failure


class Candidate(State):
    """An item in the group that is being checked."""

    index: int
    tree: BlobRef | None  # the landed tree, with this item and those before it in the group
    failures: int = 0  # of checks on `tree`
    failed: FailedCheck | None = None  # the last of them
    # Runs of the failed check where it had passed: on the landed tree, or else on the item's own.
    control_failures: int = 0
    control_passed: bool = False


class BatchState(State):
    """All that a `GraphBatch` needs to continue as new."""

    version: int = 2  # of the workflow. Version 2 did not record it
    plan: BatchPlan
    config: RunConfig | None = None
    base: Base | None = None
    base_result: BaseResult | None = None
    changes: list[ChangeRecord] = Field(default_factory=list)  # the latest
    # Items. One that has started is in `active` or `finished`, or else in the last page that has it
    stages: list[Stage | Literal["duplicate"]]  # by index
    active: dict[int, ItemState] = Field(default_factory=dict)  # not yet final
    finished: list[ItemState] = Field(default_factory=list)
    pages: list[BlobRef] = Field(default_factory=list)  # each is a JSON array of `ItemState`
    unloaded: list[int] = Field(default_factory=list)  # not final, and so far only in a page
    # The budget
    spent: Spend = Field(default_factory=Spend)
    reserved: dict[int, Amounts] = Field(default_factory=dict)  # for each open run
    spent_to_pass: Spend = Field(default_factory=Spend)  # by the items that have passed
    passed_count: int = 0
    no_more_runs: str | None = None  # why
    # The merge queue
    queue: list[int] = Field(default_factory=list)  # an item leaves it when it lands
    group: list[Candidate] = Field(default_factory=list)
    landed_tree: BlobRef | None = None
    landed_count: int = 0
    last_landed: list[tuple[str, BlobRef | None]] = Field(default_factory=list)  # id and patch
    reports: dict[int, BlobRef] = Field(default_factory=dict)  # by check: the last that landed
    failing: dict[int, str] = Field(default_factory=dict)  # checks that fail on the landed tree
    left_out: list[int] = Field(default_factory=list)  # those of them that this group does not run
    waiting: Failure | None = None  # why the last merge or check gave no verdict
    check_seconds: float = 0  # how long the last check took
    checks_started: int = 0
    to_check_alone: list[int] = Field(default_factory=list)
    to_grade: list[int] = Field(default_factory=list)  # an eval's cases whose runs have ended

    @property
    def children(self) -> list[str]:
        """As it continues as new: the ids of the runs that are open."""
        return [self.active[index].run_ids[-1] for index in self.reserved]


class BatchProgress(Record):
    """The memo `progress`. Its values in history let a reader follow a batch with no host."""

    backlog: BlobRef
    caps: Amounts
    merge: bool
    items: tuple[ItemState, ...]  # those that changed
    landed_tree: BlobRef | None
    spent: Spend  # by the runs that have ended
    no_more_runs: str | None = None
    version: int = 2  # of the workflow. Version 2 did not record it
    first: int = 0  # as in the plan
    parallel: int = DEFAULT_PARALLEL
    retries: int = DEFAULT_RETRIES
    checks_started: int = 0
    waiting: Failure | None = None  # why the merge queue has no verdict
    warnings: tuple[str, ...] = ()
    # With `whole`, `pages` and `items` hold every item that has started. The rest is only set then.
    whole: bool = False
    pages: tuple[BlobRef, ...] = ()
    base: Base | None = None
    base_result: BaseResult | None = None
    changes: tuple[ChangeRecord, ...] = ()


class ChangeBatchInput(ActivityInput):
    """The input of the activity that applies a change. `base` is the new one of a rebase."""

    state: BatchState
    change: Change
    base: Base | None = None


class ChangedBatch(Record):
    """The state after a change, or None if the change did nothing, and what to tell its sender."""

    state: BatchState | None
    note: str


class PrepareItemInput(ActivityInput):
    """The input of the activity that prepares the run of one batch item."""

    backlog: BlobRef
    item: ItemState
    share: Amounts  # what the run may spend
    reports: dict[int, BlobRef] = Field(default_factory=dict)  # of the checks that it has broken
    pages: tuple[BlobRef, ...] = ()  # without merging: where the items in its `after` are


class PreparedItem(Record):
    """A batch item's graph and checks, ready to run."""

    id: str
    graph: Graph
    checks: tuple[ExtraCheck, ...]
    conversations: dict[str, SavedConversation] = Field(default_factory=dict)  # by node
    dependencies: Merge | None = None
    patch: BlobRef | None = None  # what its first run starts from, in `eval --upstream`
    ticket: Ticket
    unreviewed: Unreviewed | None = None


class WaitForItemInput(Record):
    """The input of the activity that waits for an item's run, and reads how it ended."""

    backlog: BlobRef
    item: ItemState
    share: Amounts


class ItemResult(Record):
    """How an item's run ended. It passed if there is no `failure`."""

    spent: Spend = Field(default_factory=Spend)
    patch: BlobRef | None  # the winner's, or else the work that the next run goes on from
    failure: Failure | None = None
    ran_short: bool = False  # it used up its share, and reached no other limit
    no_verdict: bool = False  # its workspace could not be prepared, so nothing was judged
    # It changed nothing and passed every check, having looked at this file of the landed items.
    already_in: str | None = None
    output: Output | None = None
    checks: tuple[str, ...] = ()
    waived: tuple[ConcernKind, ...] = ()
    report: BlobRef | None = None


class LoadChecksInput(ActivityInput):
    """The input of the activity that loads an item's graph, and some of the backlog's checks."""

    backlog: BlobRef
    item: int
    checks: tuple[int, ...]
    reports: dict[int, BlobRef]  # by check


class LoadedChecks(Record):
    graph: Graph  # with no task
    checks: tuple[ExtraCheck, ...]


class LoadItemsInput(ActivityInput):
    """The input of the activity that reads item states from pages."""

    pages: tuple[BlobRef, ...]
    indexes: tuple[int, ...]


class StoreItemsInput(ActivityInput):
    """The input of the activity that puts item states in the blob store."""

    items: tuple[ItemState, ...]


class MovePatchesInput(ActivityInput):
    """The input of the activity that gives the same trees as patches against another base."""

    old: Base
    new: Base
    patches: tuple[BlobRef | None, ...]


class FinishBatchInput(ActivityInput):
    """The input of the activity that builds a batch's outcome."""

    progress: BatchProgress

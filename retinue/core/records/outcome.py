"""How a run ended, and the rule that decides it."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from pydantic import Field

from retinue.core.records.concerns import Concern, Waiver
from retinue.core.records.failure import Failure, FailureKind, stored_failure
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.review import Review
from retinue.core.records.spend import Spend

# In order of precedence.
Reason = Literal[
    "cancelled",
    "needs-input",  # the detail is the agent's question
    "gave-up",  # the detail is the agent's reason
    "deadline",
    "history-limit",
    "install-failed",
    "setup-failed",
    "base-check-failed",
    "budget-exhausted",
    "driver-failed",
    "stopped",
    "unrouted",
    "edge-cap",
    "all-children-down",
    "no-children-spawned",
    "no-result-selected",
]
WorkerStatus = Literal["done", "down", "cancelled"]


class Output(Record):
    """What a worker delivered.

    In an outcome, a long `content` is cut in the middle and `whole_content` refers to all of it.
    A check always gets it whole.
    """

    content: str
    patch: BlobRef | None = None
    whole_content: BlobRef | None = Field(None, exclude_if=lambda ref: ref is None)


class Verdict(Record):
    """A check's answer. The lead reads the `reason`."""

    valid: bool
    reason: str | None = None

    def __init__(self, valid: bool, reason: str | None = None, **newer: object) -> None:
        super().__init__(valid=valid, reason=reason)


class MapPhase(Record):
    """The part of a map that a ledger row is about. `index` is the item's place in the list."""

    phase: Literal["expand", "item", "join"]
    index: int | None = None


class GateResult(Record):
    """A person's answer to a gate."""

    choice: str
    by: str
    comment: str = ""


def _is_none(value: object) -> bool:
    return value is None


class LedgerRow(Record):
    """One traversal of an edge. With no worker, it has no `worker_id`, `status` or `valid`.

    The `patch` of a gate or of a `readOnly` node is the one that it was given.
    """

    edge: str
    from_: str = Field(alias="from")
    to: str
    traversal: int
    worker_id: str | None = None
    outcome: Literal["delivered", "unpropagated", "failed"]
    status: WorkerStatus | None = None
    valid: bool | None = None
    reason: str | None = None
    spent: Spend = Field(default_factory=Spend)
    patch: BlobRef | None = None
    warnings: tuple[str, ...] = ()
    continuity: Literal["fresh", "resume"] | None = Field(None, exclude_if=_is_none)
    map: MapPhase | None = Field(None, exclude_if=_is_none)
    decision: GateResult | None = Field(None, exclude_if=_is_none)
    failure: Failure | None = Field(None, exclude_if=_is_none)  # shortened; `reason` has more

    @property
    def failure_kind(self) -> FailureKind | None:
        if self.failure or self.valid or not self.reason:
            return self.failure.kind if self.failure else None
        return stored_failure(self.reason, self.status).kind


class Winner(Record):
    """The result of a run that produced a valid output."""

    kind: Literal["winner"] = "winner"
    worker_id: str
    out: Output
    spent_total: Spend


class StopEdge(Record):
    """The edge to `{stop: reason}` that ended a flow, and the node or gate that it leaves."""

    edge: str
    at: str
    worker_id: str | None
    reason: str


class NoWinner(Record):
    """The result of a run that produced no valid output, with the reason."""

    kind: Literal["no-winner"] = "no-winner"
    reason: Reason
    detail: str
    spent_total: Spend
    stopped: StopEdge | None = Field(None, exclude_if=_is_none)
    failure: Failure | None = Field(None, exclude_if=_is_none)  # what last went wrong, if known


class Outcome(Record):
    """How a run ended: its result, ledger and warnings."""

    run_id: str
    result: Winner | NoWinner = Field(discriminator="kind")
    ledger: tuple[LedgerRow, ...] = ()
    exhausted_edges: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # The commands of the check's `lint` that fail on the base, and so judged nothing.
    left_out_linters: tuple[str, ...] = Field((), exclude_if=lambda found: not found)
    # Of the winner's patch. With no winner, of the last patch that was judged.
    concerns: tuple[Concern, ...] = Field((), exclude_if=lambda found: not found)
    waivers: tuple[Waiver, ...] = Field((), exclude_if=lambda given: not given)
    # The review of the winner's patch. With no winner, the last review.
    review: Review | None = Field(None, exclude_if=_is_none)


def choose_winner(
    first_valid: tuple[str, Output] | None,
    failure_reasons: Mapping[Reason, str],
    ledger: Sequence[LedgerRow],
    spent: Spend,
) -> Winner | NoWinner:
    """The result of a run, from its first valid output and what went wrong on the way."""
    if first_valid and "cancelled" not in failure_reasons:
        return Winner(worker_id=first_valid[0], out=first_valid[1], spent_total=spent)
    details = dict([_plain_ending(ledger)]) | dict(failure_reasons)
    reason = next(reason for reason in get_args(Reason) if reason in details)
    return NoWinner(reason=reason, detail=details[reason], spent_total=spent)


def blame_setup(outcome: Outcome) -> Outcome:
    """If every worker failed in `workspace.setup`, report that, and not the limit it led to."""
    result, order = outcome.result, get_args(Reason)
    rows = [row for row in outcome.ledger if row.status in ("done", "down")]
    if isinstance(result, Winner) or order.index(result.reason) <= order.index("setup-failed"):
        return outcome
    if not rows or any(row.failure_kind != "setup" for row in rows):
        return outcome
    blamed = NoWinner(
        reason="setup-failed", detail=rows[-1].reason or "", spent_total=result.spent_total
    )
    return outcome.model_copy(update={"result": blamed})


def _plain_ending(ledger: Sequence[LedgerRow]) -> tuple[Reason, str]:
    workers = [row for row in ledger if row.worker_id]
    if not workers:
        return (
            "no-children-spawned",
            "the lead ended without delegating, and its own reply cannot win",
        )
    if finished := [row for row in workers if row.status == "done"]:
        last = finished[-1]
        return "no-result-selected", f"no output passed the check; {last.worker_id}: {last.reason}"
    last = workers[-1]
    return "all-children-down", f"every worker failed; {last.worker_id}: {last.reason}"

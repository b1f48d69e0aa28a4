"""The ledger of a run with a lead, and its first valid output. Pure functions of `LeadState`."""

from collections.abc import Mapping

from retinue.core.graph.models.graph import Edge
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.lead import LeadState, OpenSpawn
from retinue.core.payloads.patches import Revision
from retinue.core.payloads.team import WorkerRefusal
from retinue.core.records.failure import Failure, FailureKind
from retinue.core.records.outcome import LedgerRow
from retinue.core.records.record import BlobRef
from retinue.core.records.text import MAX_REASON_BYTES, cut, json_size, one_line

MAX_BYTES = 1_000_000  # the outcome must fit in one payload
_ROW_BYTES = 500  # beside its texts
_REFUSALS: dict[str, FailureKind] = {
    "quota": "edge-cap",
    "budget": "budget",
    "stopped": "cancelled",
}


def open_row(
    state: LeadState, edge: Edge, start_from: BlobRef | None, parents: tuple[str, ...] = ()
) -> int:
    """Keep a place in the ledger for a spawn. Returns its position."""
    traversal = state.asked[edge.id] = state.asked.get(edge.id, 0) + 1
    row = {"edge": edge.id, "from": edge.from_, "to": edge.to, "traversal": traversal}
    state.open[len(state.rows)] = OpenSpawn(
        row=LedgerRow.model_validate(row | {"outcome": "unpropagated"}),
        start_from=start_from,
        parents=parents,
    )
    state.rows.append(None)
    return len(state.rows) - 1


def status(state: LeadState, running: Mapping[int, str | None]) -> str:
    """One line for each worker, for a lead whose conversation no longer holds their results."""
    lines = [
        f"- {row.worker_id} ({row.to}): {row.status}, {'valid' if row.valid else 'invalid'}"
        + (f": {one_line(row.reason, 200)}" if row.reason else "")
        for row in state.rows
        if row and row.worker_id
    ]
    lines += [f"- {running.get(at)} ({each.row.to}): running" for at, each in state.open.items()]
    return "\n".join(lines)


def record_refusal(state: LeadState, position: int, refusal: WorkerRefusal, cap: int) -> LedgerRow:
    """`cap` is the `maxTraversals` of the spawn's edge."""
    row = state.open.pop(position).row
    if refusal.kind == "quota":
        state.failure_reasons["edge-cap"] = f"{row.edge} was used up (maxTraversals {cap})"
        if row.edge not in state.exhausted_edges:
            state.exhausted_edges.append(row.edge)
    elif refusal.kind == "budget":
        state.failure_reasons["budget-exhausted"] = refusal.reason
    failure = Failure(kind=_REFUSALS[refusal.kind], message=refusal.reason).shortened()
    return _close(
        state, position, row.model_copy(update={"reason": refusal.reason, "failure": failure})
    )


def record_result(
    state: LeadState,
    position: int,
    worker_id: str,
    result: DelegationResult,
    *,
    may_win: bool,
    start: BlobRef | None = None,
) -> LedgerRow:
    """`start` is the patch that the run continues from."""
    spawn = state.open.pop(position)
    # With no patch after a failure, it is the run's start, not a removal of its parents' changes.
    has_parents = result.status == "done" or result.patch or spawn.start_from
    parents = spawn.parents if has_parents else ()
    record_revision(state, worker_id, result, spawn.start_from or start, parents)
    if may_win and result.valid and result.output and not state.first_valid:
        state.first_valid = (worker_id, result.output)
    return _close(state, position, delivered(spawn.row, worker_id, result))


def record_revision(
    state: LeadState,
    worker_id: str,
    result: DelegationResult,
    start: BlobRef | None,
    parents: tuple[str, ...],
) -> None:
    """A worker that failed before its patch was collected leaves `start`."""
    patch = result.patch or (None if result.status == "done" else start)
    state.revisions[worker_id] = Revision(id=worker_id, patch=patch, parents=parents)


def delivered(row: LedgerRow, worker_id: str, result: DelegationResult) -> LedgerRow:
    """`row`, filled in with its worker's result."""
    return row.model_copy(
        update={
            "outcome": "delivered",
            "worker_id": worker_id,
            "status": result.status,
            "valid": result.valid,
            "reason": result.reason and cut(result.reason, MAX_REASON_BYTES),
            "failure": result.row_failure,
            "spent": result.spent,
            "patch": result.patch,
            "warnings": result.warnings,
        }
    )


def size_of(row: LedgerRow) -> int:
    return _ROW_BYTES + json_size((row.edge, row.worker_id, row.reason, row.warnings))


def _close(state: LeadState, position: int, row: LedgerRow) -> LedgerRow:
    state.rows[position] = row
    state.ledger_bytes += size_of(row)
    return row

"""The result of a finished run or batch, where the Temporal UI shows it with no host.

The UI gets Current Details by a query, which needs a host. It reads the timeline's labels and the
memo from the server.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence

from temporalio import workflow

from retinue.core.payloads.batch import BatchState
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.outcome import LedgerRow, Outcome, Winner
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line

_ROWS = 20  # a list of workflows carries each one's memo, so it must stay small


async def of_run(outcome: Outcome) -> None:
    result = outcome.result
    if isinstance(result, Winner):
        headline, detail = f"Winner: {result.worker_id.rpartition(':')[2]}", result.out.content
    else:
        headline, detail = f"No winner: {result.reason}", result.detail
    earlier = len(outcome.ledger) - _ROWS
    rows = [f"{earlier} earlier rows"] * (earlier > 0) + list(map(_row, outcome.ledger[-_ROWS:]))
    await _record(headline, detail, result.spent_total, rows)


async def of_batch(state: BatchState, outcome: BatchOutcome | None) -> None:
    """A cancelled batch has no outcome."""
    good = "landed" if state.plan.merge else "passed"
    headline = f"{Counter[str](state.stages)[good]} of {len(state.stages)} {good}"
    if outcome and outcome.items:
        items = [(it.id, str(it.status), it.reason) for it in outcome.items]
        counts = Counter(status for _, status, _ in items)
    else:  # only the latest items are in the workflow's state
        items = [(it.id, it.stage, it.reason) for it in (*state.finished, *state.active.values())]
        counts = Counter[str](state.stages)
    items.sort(key=lambda item: item[1] == good)
    rows = [_with(f"{name} {status}", reason) for name, status, reason in items[:_ROWS]]
    if left := len(state.stages) - len(rows):
        rows.append(f"and {left} more")
    detail = ", ".join(f"{count} {status}" for status, count in counts.items())
    await _record(headline if outcome else f"Cancelled: {headline}", detail, state.spent, rows)


async def _record(headline: str, detail: str, spent: Spend, ledger: Sequence[str]) -> None:
    """`headline` holds none of an agent's text, since the UI may render a label as Markdown."""
    said = {"detail": one_line(detail, 500), "spent": _spent(spent), "ledger": ledger}
    # The UI sorts a memo by its keys, and this one comes first.
    workflow.upsert_memo({"conclusion": {"verdict": headline, **said}})
    # A timer is the cheapest event that has a label. The workflow ends without waiting for it.
    asyncio.ensure_future(workflow.sleep(1, summary=headline))  # noqa: RUF006
    await asyncio.sleep(0)


def _row(row: LedgerRow) -> str:
    if row.decision:
        return one_line(f"{row.to}: {row.decision.by} chose {row.decision.choice}", 200)
    if row.worker_id is None:
        went = "went on to" if row.outcome == "delivered" else "did not start"
        return _with(f"{row.from_} {went} {row.to}", row.reason)
    ending = ("passed" if row.valid else "failed") if row.status == "done" else row.status
    name = row.worker_id.rpartition(":")[2]
    return _with(f"{name} {row.to} {ending}, {_spent(row.spent)}", row.reason)


def _with(text: str, reason: str | None) -> str:
    return one_line(f"{text}: {reason}" if reason else text, 200)


def _spent(spent: Spend) -> str:
    return f"{spent.tokens.total:,} tokens" + (f", ${spent.usd:,.4f}" if spent.usd else "")

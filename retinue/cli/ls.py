"""`retinue ls`."""

from datetime import UTC, datetime

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from retinue.cli.render import output
from retinue.core.errors import BadInput
from retinue.core.payloads.batch import BATCH_WORKFLOW
from retinue.core.payloads.status import Summary
from retinue.core.records.record import Record
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.runtime.client.connection import connect
from retinue.runtime.client.run_handle import WORKFLOW

_STATES = {
    WorkflowExecutionStatus.CANCELED: "cancelled",
    WorkflowExecutionStatus.TIMED_OUT: "timed-out",
}


class ListedRun(Record):
    run_id: str
    graph: str | None
    state: str
    result: str | None
    spent: Spend | None
    started_at: datetime
    ended_at: datetime | None


async def list_runs(settings: Settings, where: str | None, limit: int, as_json: bool) -> None:
    client = (await connect(Home(settings))).client
    query = f"WorkflowType IN ('{WORKFLOW}', '{BATCH_WORKFLOW}')"
    query += " AND ExecutionStatus != 'ContinuedAsNew'"
    query += f" AND ({where})" if where else ""
    try:
        found = [await _listed(each) async for each in client.list_workflows(query, limit=limit)]
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise BadInput(f"--where is not a query that Temporal takes: {error}") from None
        raise
    if as_json:
        output.print_json(found)
    elif found:
        header = ("run", "graph", "result", "tokens", "cost", "started", "took")
        output.print_lines(*output.columns([header, *map(_cells, found)]))
    else:
        output.print_lines("No runs.")


async def _listed(run: WorkflowExecution) -> ListedRun:
    summary: Summary | None = await run.memo_value("summary", None, type_hint=Summary)
    status = run.status or WorkflowExecutionStatus.RUNNING
    return ListedRun(
        run_id=run.id,
        graph=summary and summary.graph,
        state=_STATES.get(status, status.name.lower()),
        result=summary and summary.result,
        spent=summary and summary.spent,
        started_at=(summary and summary.started_at) or run.start_time,
        ended_at=run.close_time,
    )


def _cells(run: ListedRun) -> tuple[str, ...]:
    spent, took = run.spent, (run.ended_at or datetime.now(UTC)) - run.started_at
    return (
        one_line(run.run_id, 200),
        one_line(run.graph or "-", 24),
        run.result or run.state,
        f"{spent.tokens.total:,}" if spent else "-",
        f"${spent.usd:,.4f}" if spent and spent.usd is not None else "-",
        f"{run.started_at.astimezone():%b %d %H:%M}",
        output.duration(took.total_seconds()),
    )

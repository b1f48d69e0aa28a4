"""`retinue ls`."""

from datetime import UTC, datetime

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from retinue.cli import report
from retinue.errors import BadInput
from retinue.graph.record import Record
from retinue.graph.spend import Spend
from retinue.graph.status import Summary
from retinue.graph.text import one_line
from retinue.runtime.home import Home
from retinue.runtime.runs import WORKFLOW
from retinue.runtime.settings import Settings
from retinue.runtime.temporal import connect

_STATES = {
    WorkflowExecutionStatus.CANCELED: "cancelled",
    WorkflowExecutionStatus.TIMED_OUT: "timed-out",
}


class Listed(Record):
    run_id: str
    graph: str | None
    state: str
    result: str | None
    spent: Spend | None
    started_at: datetime
    ended_at: datetime | None


async def list_runs(settings: Settings, where: str | None, limit: int, as_json: bool) -> None:
    client = (await connect(Home(settings))).client
    query = f"WorkflowType = '{WORKFLOW}'" + (f" AND ({where})" if where else "")
    try:
        found = [await _listed(each) async for each in client.list_workflows(query, limit=limit)]
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise BadInput(f"--where is not a query that Temporal takes: {error}") from None
        raise
    if as_json:
        report.print_json(found)
    elif found:
        header = ("run", "graph", "result", "tokens", "cost", "started", "took")
        report.print_lines(*report.columns([header, *map(_cells, found)]))
    else:
        report.print_lines("No runs.")


async def _listed(run: WorkflowExecution) -> Listed:
    summary: Summary | None = await run.memo_value("summary", None, type_hint=Summary)
    status = run.status or WorkflowExecutionStatus.RUNNING
    return Listed(
        run_id=run.id,
        graph=summary and summary.graph,
        state=_STATES.get(status, status.name.lower()),
        result=summary and summary.result,
        spent=summary and summary.spent,
        started_at=run.start_time,
        ended_at=run.close_time,
    )


def _cells(run: Listed) -> tuple[str, ...]:
    spent, took = run.spent, (run.ended_at or datetime.now(UTC)) - run.started_at
    return (
        one_line(run.run_id, 200),
        one_line(run.graph or "-", 24),
        run.result or run.state,
        f"{spent.tokens.total:,}" if spent else "-",
        f"${spent.usd:,.4f}" if spent and spent.usd is not None else "-",
        f"{run.started_at.astimezone():%b %d %H:%M}",
        report.duration(took.total_seconds()),
    )

"""Finding runs and batches: by id, in an exported file, or as a list."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.errors import BadInput
from retinue.core.payloads.batch import BATCH_WORKFLOW
from retinue.core.payloads.bot import BOT_WORKFLOW, TICKET_WORKFLOW
from retinue.core.payloads.status import Summary
from retinue.core.records.record import Record
from retinue.core.records.spend import Spend
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal import reading
from retinue.journal.archive import Archive
from retinue.journal.batch_view import BatchView
from retinue.journal.entries import Entry
from retinue.journal.view import View
from retinue.runtime.client import run_handle
from retinue.runtime.client.batch_handle import Batch, is_batch
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.client.run_handle import WORKFLOW, Run
from retinue.runtime.client.waiting import Waiting, waiting_in
from retinue.storage.agent_log import BlobSource
from retinue.storage.blobs.store import BlobStore


@dataclass(frozen=True)
class OpenedRun:
    """A run's journal and blobs, from Temporal or from an exported file."""

    journal: list[Entry]
    view: View
    blobs: BlobSource
    temporal: Temporal | None  # None for a file

    @property
    def link(self) -> str | None:
        return self.temporal.link(self.view.run_id) if self.temporal else None

    async def batches(self, only: str | None, *, follow: bool) -> AsyncGenerator[list[Entry], None]:
        if follow and self.temporal and not self.view.ended:
            async for batch in reading.follow(self.temporal.client, self.view.run_id, only=only):
                yield batch
        else:  # one agent after another reads better than all of them in order of time
            order = {name: place for place, name in enumerate(self.view.workers)}
            yield sorted(self.journal, key=lambda entry: order.get(entry.worker_id, -1))


@dataclass(frozen=True)
class OpenedBatch:
    """A batch's state and blobs, from Temporal or from an exported file."""

    view: BatchView
    blobs: BlobSource
    source: Temporal | Archive

    @property
    def link(self) -> str | None:
        return self.source.link(self.view.batch_id) if isinstance(self.source, Temporal) else None

    async def run(self, run_id: str) -> OpenedRun:
        """One of its items' runs. The journal is empty if that has passed Temporal's retention."""
        if isinstance(self.source, Archive):
            journal = await self.source.journal(run_id)
            return OpenedRun(journal, View(run_id, journal), self.blobs, None)
        known = await run_handle.describe_run(run_id, self.source)
        journal = await reading.read(self.source.client, run_id) if known else []
        return OpenedRun(journal, View(run_id, journal), self.blobs, self.source)


async def open_named(settings: Settings, name: str) -> OpenedRun:
    opened = await open_run_or_batch(settings, name)
    if isinstance(opened, OpenedBatch):
        batch_id = opened.view.batch_id
        raise BadInput(f'"{batch_id}" is a batch; name the run of one item, as {batch_id}.ITEM')
    return opened


async def open_run_or_batch(settings: Settings, name: str) -> OpenedRun | OpenedBatch:
    if is_export(name):
        archive = Archive(Path(name))
        if view := archive.batch():
            return OpenedBatch(view, archive, archive)
        journal = await archive.journal()
        return OpenedRun(journal, View(archive.id, journal), archive, None)
    home = Home(settings)
    return await open_in_temporal(name, await connect(home), home.blobs())


async def open_in_temporal(
    name: str, temporal: Temporal, blobs: BlobStore
) -> OpenedRun | OpenedBatch:
    """It also opens the workflow of `retinue check`, which reads as a run with no agent."""
    described = await describe_workflow(name, temporal)
    kind = described and described.workflow_type
    if kind == BATCH_WORKFLOW:
        return OpenedBatch(await Batch(name, temporal, blobs).view(), blobs, temporal)
    if kind == "GraphCheck":
        return await opened_run(Run(name, temporal, blobs))
    return await opened_run(await run_handle.find_run(name, temporal, blobs))


async def opened_run(run: Run) -> OpenedRun:
    journal = list(await run.journal())
    return OpenedRun(journal, View(run.id, journal), run.blobs, run.temporal)


async def find(settings: Settings, run_id: str) -> Run:
    home = Home(settings)
    return await run_handle.find_run(run_id, await connect(home), home.blobs())


async def find_run_or_batch(settings: Settings, name: str) -> Run | Batch:
    home = Home(settings)
    temporal = await connect(home)
    if await is_batch(name, temporal):
        return Batch(name, temporal, home.blobs())
    return await run_handle.find_run(name, temporal, home.blobs())


def is_export(name: str) -> bool:
    """A run may well share its name with some other file, such as its graph."""
    try:
        with open(name, "rb") as file:
            return name.endswith(".zip") or file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


_RUNS_AND_BATCHES = (WORKFLOW, BATCH_WORKFLOW)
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
    waiting: Waiting | None  # for a host, or for a model provider


async def recent_runs(settings: Settings, where: str | None, limit: int) -> list[ListedRun]:
    home = Home(settings)
    temporal = await connect(home)
    kinds = (*_RUNS_AND_BATCHES, BOT_WORKFLOW, TICKET_WORKFLOW)
    found = await recent_executions(temporal, where, limit, kinds)
    return [await listed(each, home, temporal) for each in found]


async def recent_executions(
    temporal: Temporal, where: str | None, limit: int, kinds: Sequence[str] = _RUNS_AND_BATCHES
) -> list[WorkflowExecution]:
    """The open ones, then the latest. A batch that was changed after its end is listed once."""
    query = f"WorkflowType IN ({', '.join(map(repr, kinds))})"
    query += " AND ExecutionStatus != 'ContinuedAsNew'"
    query += f" AND ({where})" if where else ""
    found: dict[str, WorkflowExecution] = {}
    try:
        async for each in temporal.client.list_workflows(query, page_size=min(limit, 1000)):
            found.setdefault(each.id, each)
            if len(found) == limit:
                break
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise BadInput(f"--where is not a query that Temporal takes: {error}") from None
        raise
    return list(found.values())


async def listed(run: WorkflowExecution, home: Home, temporal: Temporal) -> ListedRun:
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
        waiting=await waiting_in(run, home, temporal),
    )

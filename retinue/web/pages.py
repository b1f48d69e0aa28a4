"""What the pages show, read from Temporal no more often than is needed."""

import asyncio
import itertools
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError

from retinue.core.errors import RetinueError, Unavailable
from retinue.core.payloads.batch import BATCH_WORKFLOW
from retinue.host.config.home import Home
from retinue.journal.reports.batches import ItemReport, Report
from retinue.journal.reports.issues import IssueReport
from retinue.journal.reports.needs import Need, by_urgency
from retinue.runtime.client.bots import recent_issues
from retinue.runtime.client.connection import connect
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.client.lookup import recent_executions
from retinue.runtime.client.reports import Reports

ROOM = 600_000  # characters of diffs, output and transcripts on the page of a run or an item
_LISTED = 30
_KEPT = 100  # reports
_RECENT = timedelta(days=7)
_ANSWER = timedelta(seconds=5)


@dataclass(frozen=True)
class Page:
    """A report, and a number that changes whenever it is read again."""

    report: Report
    version: int
    closed_execution: str | None  # while this is its workflow's last, the report cannot change
    fresh_until: float


@dataclass(frozen=True)
class Row:
    """A run or a batch in the list. One that cannot be read has a `problem` and no page."""

    execution: WorkflowExecution
    page: Page | None
    problem: str = ""

    @property
    def is_current(self) -> bool:
        """Work that was cancelled, or that ended long ago, no longer asks for attention."""
        ended, status = self.execution.close_time, self.execution.status
        is_recent = ended is None or datetime.now(UTC) - ended < _RECENT
        return is_recent and status != WorkflowExecutionStatus.CANCELED


@dataclass(frozen=True)
class Overview:
    """The first page."""

    rows: list[Row]
    issues: list[IssueReport]  # of bots

    @property
    def needs(self) -> list[Need]:
        reports = (row.page.report for row in self.rows if row.page and row.is_current)
        return by_urgency([need for report in reports for need in report.needs])

    @property
    def version(self) -> int:
        versions = (row.page.version if row.page else row.problem for row in self.rows)
        return hash((*versions, *self.issues))


class Pages:
    """Shared by all requests, so that two open tabs cost no more than one."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._reports: Reports | None = None
        self._pages: dict[tuple[str, bool], Page] = {}
        self._reading = defaultdict[tuple[str, bool], asyncio.Lock](asyncio.Lock)
        self._versions = itertools.count()

    async def reports(self, *, reconnect: bool = False) -> Reports:
        """Connecting starts the embedded server, so a page that only updates must not do it."""
        if self._reports:
            try:
                await self._reports.temporal.client.service_client.check_health(timeout=_ANSWER)
            except RPCError as error:
                if not reconnect:
                    raise Unavailable(f"Temporal does not answer: {error}") from None
            else:
                return self._reports
        self._reports = Reports(self.home, await connect(self.home))
        return self._reports

    async def overview(self, reports: Reports) -> Overview:
        async def row(execution: WorkflowExecution) -> Row:
            try:
                return Row(execution, await self._page(reports, execution.id, execution, False))
            except RetinueError as error:
                return Row(execution, None, str(error))

        found = await recent_executions(reports.temporal, "ParentWorkflowId IS NULL", _LISTED)
        issues = await recent_issues(reports.temporal, limit=_LISTED)
        return Overview(await asyncio.gather(*map(row, found)), issues)

    async def page(self, reports: Reports, name: str) -> Page:
        """Of a run, a batch or an item."""
        known = self._pages.get((name, True))
        owner = owner_of(known.report) if known else name
        return await self._page(
            reports, name, await describe_workflow(owner, reports.temporal), True
        )

    def forget(self) -> None:
        """After an action, so that the next update shows what it did."""
        self._pages = {key: page for key, page in self._pages.items() if page.closed_execution}

    async def _page(
        self, reports: Reports, name: str, owner: WorkflowExecution | None, whole: bool
    ) -> Page:
        key = name, whole
        closed = owner.run_id if owner and owner.close_time else None
        async with self._reading[key]:
            began, known = time.monotonic(), self._pages.get(key)
            if known and known.closed_execution == closed and (closed or began < known.fresh_until):
                return known
            is_batch = owner and owner.id == name and owner.workflow_type == BATCH_WORKFLOW
            report = await reports.of(name, None if not whole else 0 if is_batch else ROOM)
            # Long histories are read less often, to leave the machine to the work itself.
            ended = time.monotonic()
            pause = min(max(3 * (ended - began), 1), 10)
            self._pages.pop(key, None)
            page = self._pages[key] = Page(report, next(self._versions), closed, ended + pause)
            if len(self._pages) > _KEPT:
                del self._pages[next(iter(self._pages))]
            return page


def owner_of(report: Report) -> str:
    """The id of the run or the batch that a host serves."""
    return report.batch.batch_id if isinstance(report, ItemReport) else report.name

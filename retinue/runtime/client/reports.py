"""The view model of a run, a batch or an item, from Temporal or from an exported file."""

from temporalio.client import WorkflowExecutionDescription
from temporalio.service import RPCError

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.batch import BATCH_WORKFLOW
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.host.server_errors import workflow_not_found
from retinue.journal import reading
from retinue.journal.archive import Archive
from retinue.journal.batch import read_batch
from retinue.journal.batch_view import BatchView
from retinue.journal.entries import Entry
from retinue.journal.reports import batches
from retinue.journal.reports.batches import BatchReport, ItemReport, Report
from retinue.journal.reports.needs import Need
from retinue.journal.reports.runs import RunReport, read_run
from retinue.journal.reports.steps import Step, command
from retinue.journal.view import View
from retinue.repo.workspaces.diffs import Diffs
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.client.lookup import OpenedBatch, OpenedRun, is_export, open_in_temporal
from retinue.runtime.client.lookup import open_run_or_batch as open_by_name
from retinue.runtime.client.waiting import waiting_in

_KEPT_JOURNALS = 3_000


class Reports:
    """Reads from Temporal. It keeps what cannot change, so reading again is quick."""

    def __init__(self, home: Home, temporal: Temporal) -> None:
        self.home, self.temporal = home, temporal
        self.diffs = Diffs(home.blobs())
        self._ended: dict[str, list[Entry]] = {}  # items' runs, without their workers' entries
        self._views: dict[str, tuple[object, BatchView]] = {}  # each with the end of its history

    async def of(self, name: str, room: int | None = 0) -> Report:
        """`name` is that of a run, a batch or an item. See `batches.read_batch` for `room`."""
        described = await describe_workflow(name, self.temporal)
        if described and described.workflow_type == BATCH_WORKFLOW:
            view = await self._view(described)
            report = await batches.read_batch(view, self.journal_of, self.diffs, room)
            report.waiting = await self._waiting(described)
            return report
        if found := await self.find_item(name, must=not described):
            batch, view, item_id = found
            item = await batches.read_item(view, item_id, self.journal_of, self.diffs, room or 0)
            item.waiting = None if item.is_final else await self._waiting(batch)
            return item
        opened = await open_in_temporal(name, self.temporal, self.home.blobs())
        assert isinstance(opened, OpenedRun)
        run = await report_of_run(opened, self.diffs, room or 0)
        if described and (waiting := await self._waiting(described)):
            run.needs.insert(0, waiting)
        return run

    async def find_item(
        self, name: str, *, must: bool = False
    ) -> tuple[WorkflowExecutionDescription, BatchView, str] | None:
        """The batch and the item's id, if `name` is BATCH.ITEM or one of that item's runs.

        With `must`, a batch that has no such item is an error.
        """
        for at in (index for index in range(len(name) - 1, 0, -1) if name[index] == "."):
            batch = await describe_workflow(name[:at], self.temporal)
            if batch and batch.workflow_type == BATCH_WORKFLOW:
                view = await self._view(batch)
                of_run = (it.index for it in view.progress.items if name in it.run_ids)
                if (index := next(of_run, None)) is not None:
                    return batch, view, view.backlog.items[index].id
                if must:
                    return batch, view, view.item(name[at + 1 :]).item.id
        return None

    async def journal_of(self, run_id: str, whole: bool) -> list[Entry]:
        if not whole and run_id in self._ended:
            return self._ended[run_id]
        try:
            journal = await reading.read(
                self.temporal.client, run_id, only=None if whole else run_id
            )
        except RPCError as error:
            if workflow_not_found(error):  # it has expired, or is about to start
                return []
            raise Unavailable(f"Temporal could not look up {run_id}: {error}") from None
        if not whole and any(entry.kind == "ended" for entry in journal):
            if len(self._ended) >= _KEPT_JOURNALS:
                del self._ended[next(iter(self._ended))]
            self._ended[run_id] = journal
        return journal

    async def _view(self, batch: WorkflowExecutionDescription) -> BatchView:
        end = batch.run_id, batch.history_length
        if batch.id not in self._views or self._views[batch.id][0] != end:
            view = await read_batch(self.temporal.client, self.diffs.blobs, batch.id)
            self._views[batch.id] = end, view
        return self._views[batch.id][1]

    async def _waiting(self, work: WorkflowExecutionDescription) -> Need | None:
        if (waiting := await waiting_in(work, self.home, self.temporal)) is None:
            return None
        if waiting.state != "no host":
            return Need("waiting", work.id, "It waits for the model provider", text=waiting.message)
        resume = Step("resume", work.id, command("resume", work.id), "host it", work.run_id)
        return Need("waiting", work.id, "It has no host", text=waiting.message, steps=[resume])


async def open_report(
    settings: Settings, name: str, room: int | None = 0
) -> tuple[Report, str | None]:
    """`name` may also be an exported file. The second value is its link to the Temporal UI."""
    if not is_export(name):
        reports = Reports(home := Home(settings), await connect(home))
        report = await reports.of(name, room)
        return report, reports.temporal.link(workflow_of(report))
    opened = await open_by_name(settings, name)
    diffs = Diffs(opened.blobs)
    if not isinstance(opened, OpenedBatch):
        return await report_of_run(opened, diffs, room or 0, source=name), None
    archive = opened.source
    assert isinstance(archive, Archive)

    async def journal_of(run_id: str, _: bool) -> list[Entry]:
        return await archive.journal(run_id)

    return await batches.read_batch(opened.view, journal_of, diffs, room, source=name), None


async def report_of_run(
    run: OpenedRun, diffs: Diffs, room: int, source: str | None = None
) -> RunReport:
    view: View = run.view
    if view.started is None:
        raise BadInput(f'the run "{view.run_id}" has no recorded start')
    return await read_run(view, run.journal, diffs, room, source=source)


def workflow_of(report: Report) -> str:
    """The id of the workflow that does its work."""
    if isinstance(report, ItemReport):
        return report.current.name if report.current else report.batch.batch_id
    assert isinstance(report, RunReport | BatchReport)
    return report.name

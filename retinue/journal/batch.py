"""Reading a batch from Temporal's history and the blob store. It needs no host."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import suppress

from pydantic import TypeAdapter
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowHistoryEventFilterType,
)
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.batch import BATCH_WORKFLOW, Backlog, BatchProgress, ItemState
from retinue.core.payloads.run import INVALID_GRAPH
from retinue.core.records.record import BlobRef
from retinue.journal.batch_view import BatchView
from retinue.journal.chain import next_execution
from retinue.journal.decoding import Decoder, Unreadable, attributes_of
from retinue.journal.reading import PASSING
from retinue.storage.agent_log import BlobSource

PAGE = TypeAdapter(tuple[ItemState, ...])
_LIST_LAG_SECONDS = 30
_ENDINGS = {
    "workflow_execution_completed": "completed",
    "workflow_execution_canceled": "cancelled",
    "workflow_execution_terminated": "terminated",
    "workflow_execution_timed_out": "timed-out",
    "workflow_execution_failed": "failed",
}


async def items_in(pages: Iterable[BlobRef], blobs: BlobSource) -> list[ItemState]:
    return [item for page in pages for item in PAGE.validate_json(await blobs.get(page))]


class BatchReader:
    """Folds the progress that a `GraphBatch` records. Each execution begins with all of it."""

    def __init__(self, batch_id: str, blobs: BlobSource) -> None:
        self.ended: str | None = None
        self.changed: tuple[ItemState, ...] = ()  # by the last event
        self.continues: str | None = None  # the run id of the execution that this one goes on from
        self._id, self._blobs = batch_id, blobs
        self._backlog: Backlog | None = None
        self._progress: BatchProgress | None = None
        self._pages: tuple[BlobRef, ...] = ()
        self._paged: dict[int, ItemState] = {}
        self._newer: dict[int, ItemState] = {}  # than their pages
        self._stored_options: dict[str, int] = {}

    @property
    def view(self) -> BatchView | None:
        """None until the batch has validated its input."""
        if self._backlog is None or self._progress is None:
            return None
        whole = {"items": tuple((self._paged | self._newer).values()), "pages": ()}
        options = self._stored_options if self._progress.version < 3 else {}
        progress = self._progress.model_copy(update=whole | options)
        return BatchView(
            batch_id=self._id, backlog=self._backlog, progress=progress, ended=self.ended
        )

    async def take(self, progress: BatchProgress) -> None:
        earlier = self._progress
        if earlier is None or earlier.backlog != progress.backlog:
            self._backlog = Backlog.model_validate_json(await self._blobs.get(progress.backlog))
        if progress.whole:
            self._newer = {}
            if progress.pages[: len(self._pages)] != self._pages:  # a change has rewritten them
                self._pages, self._paged = (), {}
        for item in await items_in(progress.pages[len(self._pages) :], self._blobs):
            self._paged[item.index] = item
            self._newer.pop(item.index, None)
        self._pages = progress.pages or self._pages
        self._newer |= {item.index: item for item in progress.items}
        self.changed = progress.items
        if earlier and not progress.whole:
            kept = {"base_result": earlier.base_result, "changes": earlier.changes}
            progress = progress.model_copy(update=kept | {"base": progress.base or earlier.base})
        self._progress = progress

    async def read(self, event: HistoryEvent, decoder: Decoder) -> bool:
        """Returns whether the view has changed."""
        kind, said = attributes_of(event)
        if kind == "workflow_execution_started":
            if said.workflow_type.name != BATCH_WORKFLOW:
                raise BadInput(f'"{self._id}" is a {said.workflow_type.name}, and not a batch')
            await self._read_input(said.input.payloads, decoder)
            # An execution that no host has taken up yet has only the memo that it inherited.
            fields = said.memo.fields
        elif kind == "workflow_properties_modified":
            fields = said.upserted_memo.fields
        else:
            self.ended = _ENDINGS.get(kind)
            if self.ended == "failed" and self.continues is None:
                of_input = said.failure.application_failure_info.type == INVALID_GRAPH
                raise (BadInput if of_input else Unavailable)(await decoder.reason(said.failure))
            return self.ended is not None
        if "progress" in fields:
            await self.take(await decoder.value([fields["progress"]], BatchProgress))
        return "progress" in fields

    async def _read_input(self, payloads: Sequence[Payload], decoder: Decoder) -> None:
        with suppress(Unreadable):  # any client may start a batch, with any input
            match await decoder.value(payloads[-1:], object) if payloads else None:
                case {"continues": str(run_id)}:
                    self.continues = run_id
                case {"plan": dict(given)} | dict(given):  # version 2 recorded these only here
                    options = {key: given.get(key) for key in ("parallel", "retries")}
                    self._stored_options = {k: it for k, it in options.items() if type(it) is int}


async def _read_execution(
    client: Client, blobs: BlobSource, batch_id: str, run_id: str | None
) -> BatchReader:
    reader, decoder = BatchReader(batch_id, blobs), Decoder(client.data_converter, batch_id)
    async for event in client.get_workflow_handle(batch_id, run_id=run_id).fetch_history_events():
        await reader.read(event, decoder)
    return reader


async def ended_executions(client: Client, batch_id: str, named: str) -> list[str]:
    """The run ids of a batch's executions that have ended, the latest first.

    Temporal's list lags, and a batch that went on from an earlier execution would lose work. So
    each that it calls running is looked up, and so is the one that a client has `named`.
    """
    found = await _listed(client, batch_id)
    unsure = [each.run_id for each in found if each.status == WorkflowExecutionStatus.RUNNING]
    unsure += [named] if named else []
    while unsure:
        handle = client.get_workflow_handle(batch_id, run_id=unsure.pop())
        try:
            found.append(await handle.describe())
        except RPCError as error:
            if error.status in PASSING:
                raise
            continue
        if found[-1].status == WorkflowExecutionStatus.CONTINUED_AS_NEW:
            only_last = WorkflowHistoryEventFilterType.CLOSE_EVENT
            events = await handle.fetch_history(event_filter_type=only_last)
            unsure.append(next_execution(events.events[-1]))
    unended = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
    ended = sorted((it for it in found if it.status not in unended), key=lambda it: it.start_time)
    return list(dict.fromkeys(each.run_id for each in reversed(ended)))


async def _listed(client: Client, batch_id: str) -> list[WorkflowExecution]:
    """A batch's executions, once Temporal's list has caught up with the start of the latest."""
    is_plain = not set(batch_id) & set("'\"\\")  # a query on SQLite finds no other id
    query = f"WorkflowId = '{batch_id}'" if is_plain else f"WorkflowType = '{BATCH_WORKFLOW}'"
    latest = await client.get_workflow_handle(batch_id).describe()
    with suppress(TimeoutError):
        async with asyncio.timeout(_LIST_LAG_SECONDS):
            while True:
                found = [each async for each in client.list_workflows(query) if each.id == batch_id]
                if any(each.run_id == latest.run_id for each in found):
                    return found
                await asyncio.sleep(0.1)
    raise Unavailable(f'Temporal does not list "{batch_id}" yet; try again in a moment')


async def read_ended_batch(
    client: Client, blobs: BlobSource, batch_id: str, named: str
) -> BatchView:
    """The batch as the last of its ended executions recorded it."""
    for run_id in await ended_executions(client, batch_id, named):
        if view := (await _read_execution(client, blobs, batch_id, run_id)).view:
            return view
    raise BadInput(f'there is no ended batch "{batch_id}" to go on from')


async def read_batch(client: Client, blobs: BlobSource, batch_id: str) -> BatchView:
    try:
        reader = await _read_execution(client, blobs, batch_id, None)
        if reader.view is None and reader.continues is not None:  # it has recorded nothing yet
            earlier = await read_ended_batch(client, blobs, batch_id, reader.continues)
            return earlier if reader.ended else earlier.model_copy(update={"ended": None})
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise BadInput(f'there is no batch "{batch_id}"') from None
        raise Unavailable(f"Temporal does not answer: {error}") from None
    if view := reader.view:
        return view
    if reader.ended:
        raise Unavailable(f'the batch "{batch_id}" ended ({reader.ended}) before it had begun')
    raise Unavailable(f'the batch "{batch_id}" has not begun; is a host running?')


async def follow_batch(
    client: Client, blobs: BlobSource, batch_id: str
) -> AsyncGenerator[BatchReader, None]:
    """The same reader after each change, until the batch has ended."""
    reader, decoder = BatchReader(batch_id, blobs), Decoder(client.data_converter, batch_id)
    while not reader.ended:  # each turn reads the latest execution
        try:
            handle = client.get_workflow_handle(batch_id)
            async for event in handle.fetch_history_events(wait_new_event=True):
                if await reader.read(event, decoder):
                    yield reader
        except RPCError as error:
            if error.status not in PASSING:
                raise Unavailable(f"Temporal refused to look up {batch_id}: {error}") from None
            await asyncio.sleep(0.25)

"""Reading a batch from Temporal's history and the blob store. It needs no host."""

import asyncio
from collections.abc import AsyncGenerator, Iterable

from pydantic import TypeAdapter
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.batch import BATCH_WORKFLOW, Backlog, BatchProgress, ItemState
from retinue.core.payloads.run import INVALID_GRAPH
from retinue.core.records.record import BlobRef
from retinue.journal.batch_view import BatchView
from retinue.journal.decoding import Decoder, attributes_of
from retinue.journal.reading import PASSING
from retinue.storage.agent_log import BlobSource

PAGE = TypeAdapter(tuple[ItemState, ...])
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
        self._id, self._blobs = batch_id, blobs
        self._backlog: Backlog | None = None
        self._progress: BatchProgress | None = None
        self._items: dict[int, ItemState] = {}
        self._pages_read = 0

    @property
    def view(self) -> BatchView | None:
        """None until the batch has validated its input."""
        if self._backlog is None or self._progress is None:
            return None
        whole = {"items": tuple(self._items.values()), "pages": ()}
        progress = self._progress.model_copy(update=whole)
        return BatchView(
            batch_id=self._id, backlog=self._backlog, progress=progress, ended=self.ended
        )

    async def take(self, progress: BatchProgress) -> None:
        if self._backlog is None:
            self._backlog = Backlog.model_validate_json(await self._blobs.get(progress.backlog))
        new_pages = progress.pages[self._pages_read :]
        self._pages_read += len(new_pages)
        for item in (*await items_in(new_pages, self._blobs), *progress.items):
            self._items[item.index] = item
        self.changed = progress.items
        base = progress.base or (self._progress and self._progress.base)
        self._progress = progress.model_copy(update={"base": base})

    async def read(self, event: HistoryEvent, decoder: Decoder) -> bool:
        """Returns whether the view has changed."""
        kind, said = attributes_of(event)
        if kind == "workflow_execution_started":
            if said.workflow_type.name != BATCH_WORKFLOW:
                raise BadInput(f'"{self._id}" is a {said.workflow_type.name}, and not a batch')
            # An execution that no host has taken up yet has only the memo that it inherited.
            fields = said.memo.fields
        elif kind == "workflow_properties_modified":
            fields = said.upserted_memo.fields
        else:
            self.ended = _ENDINGS.get(kind)
            if self.ended == "failed":
                of_input = said.failure.application_failure_info.type == INVALID_GRAPH
                raise (BadInput if of_input else Unavailable)(await decoder.reason(said.failure))
            return self.ended is not None
        if "progress" in fields:
            await self.take(await decoder.value([fields["progress"]], BatchProgress))
        return "progress" in fields


async def read_batch(client: Client, blobs: BlobSource, batch_id: str) -> BatchView:
    reader, decoder = BatchReader(batch_id, blobs), Decoder(client.data_converter, batch_id)
    try:
        async for event in client.get_workflow_handle(batch_id).fetch_history_events():
            await reader.read(event, decoder)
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

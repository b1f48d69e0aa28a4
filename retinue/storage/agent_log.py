"""An agent CLI's transcript, kept as a chain of pages in the blob store while it runs."""

import time
from collections.abc import AsyncIterator
from typing import Protocol

from retinue.core.records.agent import AgentEvent
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.text import cut
from retinue.storage.blobs.store import BlobStore

_PAGE = 1 << 20
_ENTRY = 256 << 10
_WHOLE = 256 << 20
_SECONDS = 2  # the longest delay before `logs --follow` can see an entry


class BlobSource(Protocol):
    """Where blobs are read from: a blob store, or an exported run."""

    async def get(self, ref: BlobRef) -> bytes: ...


class Page(Record):
    """One blob of an agent's transcript, linked to the page before it."""

    before: BlobRef | None
    start: int  # how many entries the pages before hold
    entries: tuple[AgentEvent, ...]


class AgentLog:
    """Writes an agent CLI's transcript to the blob store, page by page."""

    def __init__(self, blobs: BlobStore) -> None:
        self.last_page: BlobRef | None = None
        self._blobs = blobs
        self._entries: list[AgentEvent] = []
        self._start = self._size = self._stored = 0
        self._turned = time.monotonic()

    async def continue_from(self, last_page: BlobRef) -> None:
        page = Page.model_validate_json(await self._blobs.get(last_page))
        self.last_page, self._start = last_page, page.start + len(page.entries)

    def add(self, entry: AgentEvent) -> None:
        if self._stored > _WHOLE:
            return
        self._entries.append(entry.model_copy(update={"text": cut(entry.text, _ENTRY)}))
        self._size += len(self._entries[-1].text) + 50
        if self._stored + self._size > _WHOLE:
            self._entries.append(
                AgentEvent(kind="note", text="The log ends here, at its limit of 256 MiB.")
            )

    async def save(self, *, now: bool = False) -> None:
        due = now or self._size > _PAGE or time.monotonic() - self._turned > _SECONDS
        if self._entries and due:
            page = Page(before=self.last_page, start=self._start, entries=tuple(self._entries))
            self.last_page = await self._blobs.put(page.model_dump_json().encode())
            self._start += len(self._entries)
            self._stored += self._size
            self._entries, self._size, self._turned = [], 0, time.monotonic()


async def pages(blobs: BlobSource, last: BlobRef | None) -> AsyncIterator[tuple[BlobRef, Page]]:
    """A log's pages, from the last to the first."""
    while last:
        page = Page.model_validate_json(await blobs.get(last))
        yield last, page
        last = page.before


async def entries(
    blobs: BlobSource, last: BlobRef | None, *, skip: int = 0
) -> AsyncIterator[AgentEvent]:
    """A log's entries in order, without the first `skip`."""
    refs = []
    async for ref, page in pages(blobs, last):
        refs.append(ref)
        if page.start <= skip:
            break
    for ref in reversed(refs):
        page = Page.model_validate_json(await blobs.get(ref))
        for entry in page.entries[max(skip - page.start, 0) :]:
            yield entry

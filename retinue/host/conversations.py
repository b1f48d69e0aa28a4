"""Load and save the built-in loop's conversations, which are chains of pages in the blob store."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace

from retinue.core.payloads.model import ConversationInput
from retinue.core.records.record import BlobRef
from retinue.models.conversation import (
    Conversation,
    ConversationPage,
    header_for,
    without_images,
)
from retinue.storage.blobs.store import BlobStore

_KEPT = 256  # beyond this many, one that has been idle for a minute is dropped
_IDLE_SECONDS = 60


class ConversationStore:
    """Keeps the latest state of each conversation in memory, so that a turn reads no blob."""

    def __init__(self) -> None:
        self._cache: dict[BlobRef, tuple[Conversation, float]] = {}  # by last page, oldest first

    async def open(self, blobs: BlobStore, args: ConversationInput) -> Conversation:
        """The stored conversation with the new messages after it."""
        new = [message for message in args.new if isinstance(message, dict)]
        if not args.model.images:
            new = [without_images(message) for message in new]
        header = header_for(args.model, args.tools)
        if args.after is None:
            return Conversation(header, tuple(new))
        cached = self._cache.pop(args.after, None)
        conversation = cached[0] if cached else await _load(blobs, args.after)
        if new and new[0]["role"] == "system":
            conversation = conversation.resumed(header, new.pop(0), takes_images=args.model.images)
        return conversation.appended(new)

    async def save(self, blobs: BlobStore, conversation: Conversation, *, keep: bool) -> BlobRef:
        """Store what is new, and return the last page. `keep` says that a turn will follow."""
        page = await blobs.put(conversation.next_page().model_dump_json().encode())
        if keep:
            saved = replace(conversation, last_page=page, saved=len(conversation.messages))
            self._cache[page] = saved, time.monotonic()
        while len(self._cache) > _KEPT:
            oldest, (_, used) = next(iter(self._cache.items()))
            if time.monotonic() - used < _IDLE_SECONDS:
                break
            del self._cache[oldest]
        return page


async def _load(blobs: BlobStore, last: BlobRef) -> Conversation:
    pages = [page async for page in _pages(blobs, last)][::-1]
    assert pages[0].header is not None
    messages = tuple(message for page in pages for message in page.messages)
    return Conversation(pages[0].header, messages, last, len(messages))


async def _pages(blobs: BlobStore, last: BlobRef | None) -> AsyncIterator[ConversationPage]:
    while last:
        page = ConversationPage.model_validate_json(await blobs.get(last))
        yield page
        last = page.before

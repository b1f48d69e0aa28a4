"""The blobs that a workflow needs: all that its history and its heartbeats refer to."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from google.protobuf.message import Message
from pydantic import ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHistory
from temporalio.converter import PayloadCodec

from retinue.core.payloads.agent import SavedConversation
from retinue.core.records.record import BlobRef
from retinue.journal.decoding import Unreadable
from retinue.models.conversation import ConversationPage, images_in
from retinue.storage.agent_log import BlobSource
from retinue.storage.blobs.store import BlobMissing

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


class References:
    """Collects blob references by their JSON shape, so it also finds those of a newer release."""

    def __init__(self, codec: PayloadCodec | None) -> None:
        self.blobs: set[BlobRef] = set()
        self.logs: set[BlobRef] = set()  # each is the last of a chain of pages
        self._conversations: set[BlobRef] = set()  # the last page of each conversation
        self._item_pages: set[BlobRef] = set()
        self._codec = codec

    async def add_history(self, history: WorkflowHistory) -> None:
        first, *rest = history.events
        with suppress(Unreadable, RecursionError):  # any client may start a run, with any input
            await self.add(first, history.workflow_id)
        for event in rest:
            await self.add(event, history.workflow_id)

    async def add(self, message: Message, workflow_id: str) -> None:
        for payload in _payloads(message):
            self._find(await self._plain(payload, workflow_id))

    async def add_nested(self, blobs: BlobSource) -> None:
        """Add what the conversations, and a batch's pages and cases, found so far refer to.

        Either may have begun in another workflow, whose history may be gone.
        """
        for items in list(self._item_pages):
            with suppress(BlobMissing, ValueError):
                self._find(json.loads(await blobs.get(items)))
        pending, seen = list(self._conversations), set[BlobRef]()
        while pending:
            if (ref := pending.pop()) in seen:
                continue
            seen.add(ref)
            with suppress(BlobMissing, ValidationError):
                page = ConversationPage.model_validate_json(await blobs.get(ref))
                self.blobs.update(images_in(page.messages))
                pending += filter(None, [page.before])
        self.blobs |= seen

    async def _plain(self, payload: Payload, workflow_id: str) -> object:
        if self._codec:
            with suppress(Exception):  # Temporal writes some payloads itself, with no codec
                (payload,) = await self._codec.decode([payload])
        if not payload.data:
            return None
        with suppress(ValueError, RecursionError):
            if payload.metadata.get("encoding") == b"json/plain":
                return json.loads(payload.data)
        raise Unreadable(
            f'the history of "{workflow_id}" holds a payload that is not JSON. '
            "If its hosts have a payload codec, set RETINUE_CODEC here too"
        )

    def _find(self, value: object, key: str = "") -> None:
        match value:
            case {"digest": str(digest), "size": int(size)} if _DIGEST.fullmatch(digest):
                self.blobs.add(ref := BlobRef(digest=digest, size=size))
                if key == "log":
                    self.logs.add(ref)
                elif key in ("pages", "backlog", "cases"):
                    self._item_pages.add(ref)
            case {"harness": str(), "lastPage": dict(page)}:
                with suppress(ValidationError):
                    saved = SavedConversation.model_validate(value)
                    self._conversations.update(filter(None, [saved.last_page]))
                self._find(page)
            case dict():
                for name, inner in value.items():
                    self._find(inner, name)
            case list():
                for inner in value:
                    self._find(inner, key if key == "pages" else "")


def _payloads(value: object) -> Iterator[Payload]:
    if isinstance(value, Payload):
        yield value
    elif isinstance(value, Message):
        for field, inner in value.ListFields():
            if not field.message_type:
                continue
            many = inner.values() if isinstance(inner, Mapping) else inner
            for each in [inner] if isinstance(inner, Message) else many:
                yield from _payloads(each)

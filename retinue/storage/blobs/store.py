"""What every blob store does."""

from collections.abc import AsyncIterable, AsyncIterator
from datetime import datetime
from typing import Protocol

from retinue.core.errors import Unavailable
from retinue.core.records.record import BlobRef


class StoreUnavailable(Unavailable):
    """The store is full or cannot be reached, which may pass."""


class BlobMissing(Unavailable):
    """The store does not hold a blob that a run refers to."""


class BlobStore(Protocol):
    """Stores content that is too large for history, under its digest."""

    async def put(self, content: bytes | AsyncIterable[bytes]) -> BlobRef:
        """Store content durably. Storing it again resets its age, so that `gc` keeps it."""

    async def get(self, ref: BlobRef) -> bytes: ...

    def stream(self, ref: BlobRef) -> AsyncIterator[bytes]:
        """The content in pieces of at most 4 MiB."""

    def entries(self) -> AsyncIterator[tuple[BlobRef, datetime]]:
        """Every blob, with the time at which it was last stored."""

    async def delete(self, ref: BlobRef) -> None: ...

    async def identity(self) -> str:
        """A random id kept in the store, by which hosts tell whether they share it."""

    async def register_namespace(self, namespace_id: str) -> None:
        """Record that a Temporal namespace uses the store, so `gc` must read its histories."""

    async def namespaces(self) -> set[str]: ...

    async def forget_namespace(self, namespace_id: str) -> None: ...

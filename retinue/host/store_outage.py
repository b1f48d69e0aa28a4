"""Waiting out an outage of the blob store, so that it delays an activity and loses nothing."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from datetime import datetime
from typing import TypeVar

import structlog
from temporalio import activity

from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.records.record import BlobRef
from retinue.core.redaction import redact
from retinue.host.heartbeats import end_wait, report_wait
from retinue.models.retries import DEFAULT_RETRIES
from retinue.storage.blobs.store import BlobStore, StoreUnavailable

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 8

_longest_outage: ContextVar[float] = ContextVar("longest_outage")

log = structlog.get_logger()


def limit_store_waits(args: object) -> None:
    """Set how long the current activity waits: while its sandbox or its deadline may last."""
    seconds = DEFAULT_RETRIES.longest_outage
    if isinstance(box := getattr(args, "box", None), SandboxRef):
        seconds = box.lifetime
    elif deadline := getattr(args, "deadline", None):
        seconds = deadline - time.time()
    _longest_outage.set(seconds)


async def when_store_works(use_store: Callable[[], Awaitable[T]]) -> T:
    """Repeat `use_store` while the store is down. Only a regular activity can wait."""
    limit = _longest_outage.get(None)
    if limit is None or activity.info().is_local:
        return await use_store()
    since, pause = None, _FIRST_PAUSE
    while True:
        try:
            result = await use_store()
        except StoreUnavailable as error:
            reason = redact(str(error))
            if since is None:
                log.warning("waiting for the blob store", reason=reason)
            since = report_wait("the blob store", reason, since)
            if time.time() - since >= limit:
                raise
        else:
            if since is not None:
                end_wait()
            return result
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class WaitingStore:
    """A host's blob store. In an activity, `put` and `get` wait until the store works.

    A stream cannot be repeated here, so for those the interceptor repeats the whole activity.
    """

    def __init__(self, inner: BlobStore) -> None:
        self.inner = inner

    async def put(self, content: bytes | AsyncIterable[bytes]) -> BlobRef:
        if isinstance(content, bytes):
            return await when_store_works(lambda: self.inner.put(content))
        return await self.inner.put(content)

    async def get(self, ref: BlobRef) -> bytes:
        return await when_store_works(lambda: self.inner.get(ref))

    def stream(self, ref: BlobRef) -> AsyncIterator[bytes]:
        return self.inner.stream(ref)

    def entries(self) -> AsyncIterator[tuple[BlobRef, datetime]]:
        return self.inner.entries()

    async def delete(self, ref: BlobRef) -> None:
        await self.inner.delete(ref)

    async def identity(self) -> str:
        return await self.inner.identity()

    async def register_namespace(self, namespace_id: str) -> None:
        await self.inner.register_namespace(namespace_id)

    async def namespaces(self) -> set[str]:
        return await self.inner.namespaces()

    async def forget_namespace(self, namespace_id: str) -> None:
        await self.inner.forget_namespace(namespace_id)

"""Cancelling the runs and batches whose callers have stopped waiting for them."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog

from retinue.core.errors import RetinueError
from retinue.runtime.lifecycle import HostLifecycle

log = structlog.get_logger()


class AwaitedRuns:
    """The runs and batches for which a call of `run_graph`, `Host.run` or `run_batch` waits."""

    def __init__(self, lifecycle: HostLifecycle) -> None:
        self._lifecycle = lifecycle
        self._cancels: set[Callable[[], asyncio.Task[None]]] = set()

    @asynccontextmanager
    async def cancel_if_interrupted(
        self, cancel: Callable[[], Awaitable[object]]
    ) -> AsyncIterator[None]:
        """Await `cancel` once if the body is cancelled, or if `cancel_all` is called meanwhile."""
        start = functools.cache(lambda: asyncio.create_task(self._cancel(cancel)))
        self._cancels.add(start)
        try:
            yield
        except (asyncio.CancelledError, SystemExit, KeyboardInterrupt):
            await start()
            raise
        finally:
            self._cancels.discard(start)

    async def cancel_all(self) -> None:
        if self._cancels:
            await asyncio.wait([start() for start in self._cancels])

    async def _cancel(self, cancel: Callable[[], Awaitable[object]]) -> None:
        await self._lifecycle.restart_if_cancelled()
        try:
            await cancel()
        except RetinueError as error:  # raising it would swallow the caller's cancel
            log.warning("the run may still be open", why=str(error))

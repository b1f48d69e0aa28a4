"""Work that costs money or has effects is not repeated by a host that has already begun it.

When the server restarts, or this host was frozen, Temporal times an attempt out and sends another.
That attempt joins the work of the first, or takes its result.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from temporalio import activity

_KEPT = 512  # finished results
_ORPHANED = 15  # seconds that work goes on with no attempt waiting for it


@dataclass
class _Work:
    task: asyncio.Future[Any]
    waiting: int = 0

    def end_if_orphaned(self) -> None:
        if not self.waiting:
            self.task.cancel()


class Once:
    def __init__(self) -> None:
        self._running: dict[tuple[str | None, str], _Work] = {}
        self._results: dict[tuple[str | None, str], Any] = {}

    async def run(self, start: Callable[[], Awaitable[Any]]) -> Any:
        info = activity.info()
        key = (info.workflow_run_id, info.activity_id)
        if key in self._results:
            return self._results[key]
        if key not in self._running:
            self._running[key] = _Work(asyncio.ensure_future(start()))
            self._running[key].task.add_done_callback(lambda _: self._finished(key))
        work = self._running[key]
        work.waiting += 1
        try:
            return await asyncio.shield(work.task)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and (why.cancel_requested or why.worker_shutdown):
                work.task.cancel()
            else:
                asyncio.get_running_loop().call_later(_ORPHANED, work.end_if_orphaned)
            raise
        finally:
            work.waiting -= 1

    def close(self) -> None:
        for work in self._running.values():
            work.task.cancel()

    def _finished(self, key: tuple[str | None, str]) -> None:
        task = self._running.pop(key).task
        if not task.cancelled() and not task.exception():
            self._results[key] = task.result()
            if len(self._results) > _KEPT:
                del self._results[next(iter(self._results))]

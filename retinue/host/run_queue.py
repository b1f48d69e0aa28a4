"""Limits how many runs are at work on a host, so that a burst of them cannot overload Temporal.

A run has a place only while it has work to do. One that waits for a person, or for other runs,
soon loses it, and goes on later without asking. So no run can keep another waiting for ever.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

IDLE_SECONDS = 5.0  # with no activity, after which a run may be only waiting


class RunQueue:
    """Gives new runs a place, in the order in which they ask."""

    def __init__(self, limit: int, has_tasks_due: Callable[[str], Awaitable[bool]]) -> None:
        self._limit, self._has_tasks_due = limit, has_tasks_due
        self._activities: Counter[str] = Counter()  # that are running, by run
        self._last_seen: dict[str, float] = {}  # of each run that has a place
        self._line = asyncio.Lock()

    def enter(self, run_id: str) -> bool:
        """Take a place, if one is free and no other run waits for it."""
        return run_id in self._last_seen or (not self._line.locked() and self._take(run_id))

    async def wait_to_enter(self, run_id: str) -> None:
        async with self._line:
            while not self._take(run_id):
                if not await self._free_an_idle_place():
                    await asyncio.sleep(0.05)

    def leave(self, run_id: str) -> None:
        """Any thread may call this."""
        self._last_seen.pop(run_id, None)

    @contextmanager
    def working(self, run_id: str) -> Iterator[None]:
        """For the length of one of the run's activities."""
        self._activities[run_id] += 1
        self._last_seen[run_id] = time.monotonic()
        try:
            yield
        finally:
            self._last_seen[run_id] = time.monotonic()
            self._activities[run_id] -= 1
            if not self._activities[run_id]:
                del self._activities[run_id]

    def _take(self, run_id: str) -> bool:
        if len(self._last_seen) < self._limit:
            self._last_seen[run_id] = time.monotonic()
        return run_id in self._last_seen

    async def _free_an_idle_place(self) -> bool:
        for run_id, seen in self._last_seen.copy().items():
            if run_id in self._activities or time.monotonic() - seen < IDLE_SECONDS:
                continue
            # On an overloaded host every run looks idle, and more runs would make that worse.
            if await self._has_tasks_due(run_id):
                self._last_seen[run_id] = time.monotonic()
            elif run_id not in self._activities:
                self.leave(run_id)
                return True
        return False
